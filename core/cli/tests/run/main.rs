//! `spinwire run`, with real processes.

mod ending;
mod endpoints;
mod job;
mod starting;
