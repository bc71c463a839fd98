//! Operations: every call that may wait, as steps that never do.
//!
//! Making an operation submits it. Its owner then [polls](Operation::poll) it, and in between waits
//! for its [`Interest`]: a blocking call in [`Raw::run`], a future by a waker, and an event loop by
//! a word in the completion queue. Until the result has been taken, cancelling loses nothing.
//!
//! This module is the API for spinwire's own bindings. It may change in any version.

mod exchange;
mod fetch;
mod flush;
pub mod groups;
mod layouts;
mod loans;
mod raw;
mod search;
mod transfer;
mod until;
mod waiting;
pub mod windows;

use std::time::{Duration, Instant};

pub use exchange::Exchange;
pub use fetch::{Allocate, Fetch, Fetched};
pub use flush::{Grace, flush};
pub use loans::{InPool, loan};
pub use raw::Raw;
pub use search::Search;
pub use spinwire_engine::layout::{Axis, COPIED_AXES, Layout, Piece};
pub use spinwire_engine::{
    Completion, Destination, Envelope, Outcome, Outgoing, Pattern, RequestId, Source,
};
pub use transfer::{Parts, Receiving, Sending};
pub use until::{barrier, connect, link, peer_event};

pub use crate::driver::Closing;
use crate::driver::Event;
pub use crate::driver::detached::Received;
pub use crate::driver::multipart::HEADS;
pub use crate::driver::requests::Slot;
use crate::error::Result;
pub use crate::in_flight::{Readable, Writable};
pub use crate::loans::Loaned;
pub use crate::progress::Idle;
pub use crate::sys::{at_exit, warn};
pub use crate::transport::Registration;

/// A call that may have to wait. Pass every method the endpoint that it was made for.
pub trait Operation {
    /// What it gives.
    type Output;

    /// Takes every step that needs no waiting. `None` means that it has its result.
    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest>;

    /// Takes the result, once it has one.
    fn finish(&mut self, raw: Raw<'_>) -> Result<Self::Output>;

    /// Backs out in any state, and leaves a message or the news of a loss to the next receive. It
    /// never waits. If a peer is still using the program's buffer, it says when to call it again.
    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest>;

    /// Backs out at a deadline, which waits for the program's buffer if it must. `Ok` means that
    /// the operation has a result after all.
    fn expire(&mut self, raw: Raw<'_>) -> Result<()>;
}

/// An operation that owns all that it uses, so that its owner can go at any time.
pub trait Detach: Operation + Send + 'static {
    /// [`cancel`](Operation::cancel) that leaves to the endpoint whatever is still in use.
    fn detach(&mut self, raw: Raw<'_>) {
        self.cancel(raw);
    }
}

/// What an operation waits for before its next step.
#[derive(Clone, Copy, Debug)]
pub struct Interest([Option<Event>; 2]);

impl Interest {
    /// The end of a request.
    pub fn in_request(id: RequestId) -> Self {
        Event::Request(id).into()
    }

    /// For what nothing announces.
    fn after(pause: Duration) -> Self {
        Event::Time(Instant::now() + pause).into()
    }

    /// The first event of this, or of `other`.
    fn or(self, other: Self) -> Self {
        Self([self.0[0], other.0[0]])
    }

    fn events(self) -> impl Iterator<Item = Event> {
        self.0.into_iter().flatten()
    }
}

impl From<Event> for Interest {
    fn from(event: Event) -> Self {
        Self([Some(event), None])
    }
}
