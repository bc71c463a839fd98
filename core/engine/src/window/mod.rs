//! One-sided access to a peer's memory.
//!
//! A *target* opens a window under a name. An *origin* makes *accesses* to it: by frames, which the
//! target's engine carries out, or on a *lane*, where the transport needs no help from that engine.
//!
//! This is for spinwire's own runtime, and may change in any version.

mod access;
mod memory;
pub(crate) mod origin;
mod table;
pub(crate) mod target;
mod update;

pub use crate::counters::AccessCounts;
pub use access::{Access, Action, Notice, Range, Ranges, Signal, Terms};
pub(crate) use access::{Op, Progress};
pub use memory::{Memory, READ, WRITE};
pub use table::Unopened;
pub(crate) use table::{Traffic, Windows};
pub use update::{Update, Verb};

use crate::memory::{Destination, Source};

/// How many answers a target may owe one origin.
pub(crate) const DEPTH: usize = 16;

/// A step of an access, for [`Transport::post`](crate::Transport::post).
#[derive(Debug)]
pub enum Work<'a> {
    /// Writes the start of these bytes.
    Write(Source<'a>),
    /// Fills the start of this room.
    Read(Destination<'a>),
    /// Writes a word, after all that was posted before.
    Signal(u64),
    /// An atomic.
    Atomic(Update),
    /// Is taken once nothing is under way.
    Drain,
    /// The lane will not be named again.
    Leave,
}

/// What became of some [`Work`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// So many of its bytes are under way.
    Taken(usize),
    /// Try again after polling.
    Full,
    /// It has to go by frames.
    Unable,
    /// The target has closed the window.
    Revoked,
}

/// How all that an access has posted stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    /// Some is under way.
    Busy,
    /// All is in place. An atomic found this value.
    Done(u64),
    /// None is under way, and the access has to start again. An atomic has had no effect.
    Failed,
}
