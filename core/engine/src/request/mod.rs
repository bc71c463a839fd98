//! Operations: their names, results and states.

mod state;
mod table;

pub(crate) use state::{Phase, Recv, RecvStage, Role, Send, SendStage, State};
pub(crate) use table::Requests;

use crate::envelope::{Envelope, Pattern};
use crate::list::{Links, lane};
use crate::memory::Destination;
use crate::peer::PeerId;
use crate::window::Progress;

/// Names one operation. Once its result has been taken the name is stale, and is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RequestId(u64);

impl RequestId {
    /// The name as a number, which is never 0.
    #[inline(always)]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits). Any number is safe.
    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// A number below the limit on requests that no other open operation has.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn slot(self) -> u32 {
        self.0 as u32
    }
}

/// Why an operation was not started, or a request not accepted. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// No peer has ever had this rank.
    UnknownRank,
    /// Every request is in use.
    NoFreeRequest,
    /// The request was never made, is of the wrong kind, or its result has been taken.
    StaleRequest,
    /// The peer is gone. Only [`Engine::try_send`](crate::Engine::try_send) says so; a request ends with the news.
    PeerGone,
    /// [`Engine::try_send`](crate::Engine::try_send) takes only what fits one frame.
    TooLong {
        /// The longest payload of a frame to this peer.
        limit: usize,
    },
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It did all that was asked.
    #[default]
    Done,
    /// The message was longer than the buffer, which holds its start.
    Truncated,
    /// It was cancelled, and nothing was sent or consumed.
    Cancelled,
    /// It was given up. A receive has consumed nothing; a send arrives whole or not at all.
    TimedOut,
    /// The sender withdrew the matched message, and matching again would break the order.
    Withdrawn,
    /// The peer is gone.
    PeerLost,
    /// The target has no open window of that name.
    #[doc(hidden)]
    NoWindow,
    /// The access does not lie within the window.
    #[doc(hidden)]
    OutOfBounds,
    /// The window lacks a right that the access needs.
    #[doc(hidden)]
    NotPermitted,
    /// A collective has failed, for a reason that its runtime keeps.
    #[doc(hidden)]
    Failed,
    /// The address of an atomic or a signal is not a multiple of its length.
    #[doc(hidden)]
    Misaligned,
}

impl Outcome {
    /// Those that a target can give, by their numbers in frames.
    const VERDICTS: [Self; 5] =
        [Self::Done, Self::NoWindow, Self::OutOfBounds, Self::NotPermitted, Self::Misaligned];

    /// Its number as a target's verdict.
    #[doc(hidden)]
    pub fn code(self) -> u32 {
        Self::VERDICTS.iter().position(|&verdict| verdict == self).unwrap_or(1) as u32
    }

    /// The reverse of [`code`](Self::code).
    #[doc(hidden)]
    pub fn from_code(code: u32) -> Option<Self> {
        Self::VERDICTS.get(code as usize).copied()
    }
}

/// The result of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// How it ended.
    pub outcome: Outcome,
    /// The message. After [`Outcome::PeerLost`], `source` is the peer.
    pub envelope: Envelope,
}

impl Completion {
    /// The result of an operation that did all that was asked.
    pub const fn done(envelope: Envelope) -> Self {
        Self { outcome: Outcome::Done, envelope }
    }
}

/// Ordered so that an eager operation touches only the first two cache lines.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Request {
    /// Odd while the caller holds the request, so that no name is 0 and a stale one never fits.
    generation: u32,
    /// What is to happen at its end; see [`Requests`].
    at_end: u8,
    pub role: Role,
    pub phase: Phase,
    pub outcome: Outcome,
    pub queue: Links,
    pub side: Links,
    /// It is empty if the request has a layout, which keeps that off every path for short messages.
    pub destination: Destination<'static>,
    pub pattern: Pattern,

    pub envelope: Envelope,
    /// Its place in the order of posting; once it has ended, in the order of ending.
    pub order: u64,
    /// The matched message's place in the order of arrival.
    pub arrival: u64,
    pub aside: Links,
    pub peer: PeerId,
    /// The transport may use the buffer until it is told to release it.
    pub in_transport: bool,

    pub state: State,
}

static_assertions::const_assert_eq!(size_of::<Request>(), 256);

lane!(
    /// The free stack, the posted receives or probes, or the peer's list that its stage names.
    Queue: Request.queue
);
lane!(
    /// A peer's transfers or announced sends, or the completion queue.
    Side: Request.side
);
lane!(
    /// The messages that were put back.
    Aside: Request.aside
);

impl Request {
    #[inline(always)]
    fn is_held_as(&self, id: RequestId) -> bool {
        u64::from(self.generation) == id.0 >> 32 && self.generation & 1 == 1
    }

    /// Whether its buffer is not contiguous; see [`Requests::with_buffer`].
    #[inline(always)]
    pub fn has_layout(&self) -> bool {
        self.at_end & table::HAS_LAYOUT != 0
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended | Phase::OwesReceipt)
    }

    #[inline(always)]
    pub fn completion(&self) -> Completion {
        Completion { outcome: self.outcome, envelope: self.envelope }
    }

    /// The name of the send that a posted claim waits for, if a replay has listed that.
    pub fn listed_send(&self) -> Option<u64> {
        match &self.state {
            State::Recv(recv) if !self.role.is_unbound() => Some(recv.send),
            _ => None,
        }
    }

    /// Its state, if it is an open send.
    pub fn as_send(&self) -> Option<&Send> {
        match &self.state {
            State::Send(send) if self.phase == Phase::Sending => Some(send),
            _ => None,
        }
    }

    /// Its state, if it is an open access.
    pub fn as_access(&self) -> Option<&Progress> {
        match &self.state {
            State::Access(access) if self.phase == Phase::Accessing => Some(access),
            _ => None,
        }
    }

    /// Its state, if it is a receive that has a message and not yet its payload.
    pub fn as_recv(&self) -> Option<&Recv> {
        match &self.state {
            State::Recv(recv) if self.phase == Phase::Receiving => Some(recv),
            _ => None,
        }
    }
}
