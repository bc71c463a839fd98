//! The states of a send and of a receive, and the table of their transitions.
//!
//! An eager message needs none of this: its send ends at once, and its receive goes from
//! [`Phase::Posted`] to [`Phase::Ended`].

use super::Queue;
use crate::list::List;
use crate::memory::Source;
use crate::peer::Peer;
use crate::window::Progress;
use crate::wire::Key;

/// What a request is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Free,
    Ended,
    /// A receive has ended for its caller, and its sender is yet to be told.
    OwesReceipt,
    /// A receive waits for a message.
    Posted,
    /// A probe waits for a message.
    Probing,
    /// The caller runs it as a series of other operations.
    Compound,
    /// See [`SendStage`].
    Sending,
    /// See [`RecvStage`].
    Receiving,
    /// See [`Progress`].
    Accessing,
}

/// How a receive is tied to its message. From `Claiming` on, it has no result to give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// It has a buffer, and takes another message if this one is withdrawn.
    #[default]
    Plain,
    /// It has a buffer that was made for this message.
    Bound,
    /// The same, but its caller would start again for a sender that is not stalled.
    Restartable,
    /// It has no buffer, and its caller has not been told of a message.
    Claiming,
    /// It has no buffer, and its caller knows the message.
    Claimed,
    /// It only keeps its message for the next receive.
    Returned,
}

impl Role {
    #[inline(always)]
    pub fn has_result(self) -> bool {
        self < Self::Claiming
    }

    /// Whether it may take another message instead.
    pub fn is_unbound(self) -> bool {
        matches!(self, Self::Plain | Self::Claiming)
    }
}

/// Each row is a stage, the peer's list that holds requests in it, and the stages that may follow.
/// Any stage may be followed by `Done`.
macro_rules! stages {
    ($name:ident { $($(#[$doc:meta])* $stage:ident $(in $list:ident)? => [$($next:ident),*],)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub(crate) enum $name {
            $($(#[$doc])* $stage,)*
        }

        impl $name {
            pub fn list(self, peer: &mut Peer) -> Option<&mut List<Queue>> {
                match self {
                    $(Self::$stage => None$(.or(Some(&mut peer.$list)))?,)*
                }
            }

            pub fn may_become(self, next: Self) -> bool {
                match self {
                    $(Self::$stage => matches!(next, Self::Done $(| Self::$next)*),)*
                }
            }
        }
    };
}

stages!(SendStage {
    #[default]
    New => [Waiting, Unflushed],
    /// It lacks a link, room on the link, or credit.
    Waiting in waiting => [Unflushed, Announced, Releasing],
    /// It went eagerly, and the transport has queued it.
    Unflushed in unflushed => [],
    /// The receiver has its envelope, and has not asked for the payload.
    Announced => [Announced, Streaming, Releasing],
    /// The payload is going out.
    Streaming in streaming => [Announced, Streamed, Releasing],
    /// The payload has gone, and the receipt has yet to come.
    Streamed => [Announced, Releasing],
    /// It ends once the transport has let go of the buffer.
    Releasing in releasing => [Releasing],
    Done => [],
});

stages!(RecvStage {
    #[default]
    New => [Stored, Relayed, Holding, Held, Matched],
    /// A claim on an eager message in the store.
    Stored => [],
    /// It gets its message from a request that has put that back.
    Relayed => [],
    /// A claim on an announcement, which is to tell the sender to hold the payload.
    Holding in replies => [Held, Matched],
    /// A claim on an announcement.
    Held => [Matched],
    /// It has matched an announcement, and is to ask for the payload or pull it.
    Matched in replies => [Accepted, Pulling],
    /// It has asked for the payload.
    Accepted => [Matched, Pulling, Acknowledging],
    /// It reads the sender's memory.
    Pulling in pulls => [Matched, Accepted, Acknowledging],
    /// It has the payload, and is to say so.
    Acknowledging in replies => [],
    Done => [],
});

/// The part of a request that only messages which are not eager need.
pub(crate) enum State {
    Send(Send),
    Recv(Recv),
    Access(Progress),
}

impl Default for State {
    fn default() -> Self {
        Self::Send(Send::default())
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Send {
    pub stage: SendStage,
    pub payload: Source<'static>,
    pub is_synchronous: bool,
    /// It is to be lent if the link can do that.
    pub is_loan: bool,
    /// The transport's number for it while it is queued.
    pub ticket: u64,
    /// What frames call it, once the receiver has been told of it.
    pub name: Option<u64>,
    /// A send whose name comes just before this one was withdrawn, and the peer has yet to be told.
    pub follows_gap: bool,
    /// A replay of all waiting sends has listed it.
    pub was_replayed: bool,
    /// While it waits, its buffer's key for the receiver to pull; later, the receiver's buffer's.
    pub key: Option<Key>,
    /// The receiver may pull the buffer until the send ends.
    pub is_offered: bool,
    /// What frames call the receive that has asked for the payload.
    pub receive: u64,
    /// The bytes that it has asked for, and the offset that has been sent.
    pub len: usize,
    pub moved: usize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Recv {
    pub stage: RecvStage,
    /// What frames call the send.
    pub send: u64,
    /// What frames call this receive, once it has asked for the payload.
    pub name: Option<core::num::NonZeroU64>,
    /// The key of the sender's buffer, or of ours if it `is_exposed`.
    pub key: Option<Key>,
    /// The bytes to move.
    pub len: usize,
    /// The offset that the stream has reached.
    pub moved: usize,
    /// The offset that whole parts of a pull have reached.
    pub pulled: usize,
    /// One bit per tag, modulo 64, of the messages from this peer that matched after this one and
    /// before the next transfer. All bits if a wildcard tag took one.
    pub later_tags: u64,
    /// The count of all matches, up to this one.
    pub matches: u64,
    /// The message's place in the store, or the request at the other end of a relay.
    pub link: Option<u32>,
    /// The announcement came in a replay.
    pub is_replayed: bool,
    /// It has had its first chance to fetch the payload.
    pub has_begun: bool,
    /// An earlier receive gave this message back, and left a record.
    pub resumes: bool,
    /// It counts on bytes that the earlier receive left in the buffer, and has yet to check them.
    pub is_unchecked: bool,
    /// The sender may be writing to the buffer.
    pub is_exposed: bool,
    /// `END` has arrived.
    pub is_streamed: bool,
    /// A pull has overwritten streamed bytes with others, so the stream can no longer deliver.
    pub is_spoiled: bool,
}

impl Recv {
    /// How much of the payload is in the buffer.
    pub fn reached(&self) -> usize {
        self.moved.max(self.pulled)
    }

    /// Whether it has a buffer, and the sender still has part of the payload.
    pub fn is_fetching(&self) -> bool {
        matches!(self.stage, RecvStage::Matched | RecvStage::Accepted | RecvStage::Pulling)
    }
}
