//! `spinwire run`, with real processes.

mod ending;
mod job;
mod starting;
