//! The protocols. Each file adds one part of [`Engine`].

mod backlog;
mod barrier;
mod cancel;
mod flow;
mod granting;
mod inbound;
mod loans;
mod membership;
mod outbound;
mod ping;
mod probe;
mod receive;
mod rendezvous;
mod resume;
mod send;
mod shortcut;
mod spending;
mod withdrawal;

use core::mem::MaybeUninit;

pub use backlog::Backlog;
pub use resume::Overtime;
pub use send::Outgoing;

use crate::arena::Arena;
use crate::config::{Config, ConfigError};
use crate::counters::Counters;
use crate::credit::Pool;
use crate::matching::{Posted, Unexpected};
use crate::peer::Peers;
use crate::request::{Completion, RequestId, Requests};
use crate::transport::Transport;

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
    /// The peer is gone. Only [`Engine::try_send`] says so; a request ends with the news.
    PeerGone,
    /// [`Engine::try_send`] takes only what fits one frame.
    TooLong {
        /// The longest payload of a frame to this peer.
        limit: usize,
    },
}

/// One rank's matching, flow control and protocols.
///
/// Start operations with [`send`](Self::send) and [`receive`](Self::receive), call
/// [`progress`](Self::progress) until [`take_result`](Self::take_result) has their results, and
/// report links with [`connected`](Self::connected). No call blocks. Pass the same transport to
/// every call.
pub struct Engine<'a> {
    requests: Requests<'a>,
    peers: Peers<'a>,
    posted: Posted<'a>,
    pool: Pool,
    /// Numbers postings and arrivals.
    clock: u64,
    /// Matches so far, which tells a receive from any source whether it has been overtaken.
    matches: u64,
    /// When an old receive was last posted again.
    reposted_at: u64,
    /// Something has changed that may let a starved peer go on.
    starved_peers_due: bool,
    /// Some peer has less credit than it could use, so idle peers are to give theirs up.
    reclaim_due: bool,
    /// Some receive waits for a payload that it could also pull.
    may_hurry: bool,
    /// The transport may hold queued frames.
    flush_due: bool,
    unexpected: Unexpected<'a>,
    scouts: probe::Scouts,
    paused: resume::PausedTransfers,
    barrier: barrier::Barrier,
    /// The counters of guests whose places have been reused.
    retired: Counters,
    config: Config,
}

impl<'a> Engine<'a> {
    /// Makes an engine in `arena`, which needs [`Config::arena_bytes`] bytes.
    pub fn new(config: Config, arena: &'a mut [MaybeUninit<u8>]) -> Result<Self, ConfigError> {
        config.validate()?;
        let (needed, given) = (config.arena_bytes(), arena.len());
        if given < needed {
            return Err(ConfigError::ArenaTooSmall { needed, given });
        }
        let arena = &mut Arena::new(arena);
        Ok(Self {
            requests: Requests::new(arena, config.requests),
            peers: Peers::new(arena, config.size, config.peer_slots()),
            posted: Posted::new(arena, config.requests),
            pool: Pool::new(&config),
            clock: 1,
            matches: 0,
            reposted_at: 0,
            starved_peers_due: false,
            reclaim_due: false,
            may_hurry: false,
            flush_due: false,
            unexpected: Unexpected::new(arena, config.unmatched_messages, config.cells()),
            scouts: probe::Scouts::new(),
            paused: resume::PausedTransfers::new(),
            barrier: barrier::Barrier::default(),
            retired: Counters::default(),
            config,
        })
    }

    /// The sizes that it was made with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Does a bounded amount of work, and says whether there was any. After `false`, nothing
    /// changes until the transport has news or the caller starts something.
    #[inline(always)]
    pub fn progress(&mut self, transport: &mut impl Transport) -> bool {
        let arrived = transport.poll(&mut inbound::Inbound(self));
        if arrived {
            self.release_buffers(transport);
        }
        if self.peers.busy.is_empty() && !self.starved_peers_due && !self.flush_due {
            return arrived;
        }
        self.serve_peers(transport) | arrived
    }

    /// Whether the engine has something to do that needs no news from the transport, or that the
    /// transport has so far had no room for.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !self.peers.busy.is_empty() || self.starved_peers_due || self.flush_due
    }

    /// The operation's result if it has ended, which leaves the request open.
    #[inline(always)]
    pub fn result(&self, id: RequestId) -> Result<Option<Completion>, Refusal> {
        let request = self.requests.held(id).ok_or(Refusal::StaleRequest)?;
        if request.awaits_buffer {
            return Err(Refusal::StaleRequest);
        }
        let completion = || Completion { outcome: request.outcome, envelope: request.envelope };
        Ok(request.has_ended().then(completion))
    }

    /// The operation's result if it has ended, after which the request is stale.
    #[inline(always)]
    pub fn take_result(&mut self, id: RequestId) -> Result<Option<Completion>, Refusal> {
        let result = self.result(id)?;
        if result.is_some() {
            self.requests.let_go(id.slot());
        }
        Ok(result)
    }

    /// The next reported operation that has ended, oldest first. Each is named once, and stays
    /// open until its result is taken.
    pub fn next_completion(&mut self) -> Option<RequestId> {
        self.requests.next_completion()
    }

    /// [`next_completion`](Self::next_completion) and its result, after which the request is stale.
    #[inline(always)]
    pub fn take_next(&mut self) -> Option<(RequestId, Completion)> {
        let id = self.requests.next_completion()?;
        let request = &self.requests[id.slot()];
        let completion = Completion { outcome: request.outcome, envelope: request.envelope };
        self.requests.let_go(id.slot());
        Some((id, completion))
    }

    /// How many operations have ended so far. While it stands still, no result is new.
    #[inline(always)]
    pub fn operations_ended(&self) -> u64 {
        self.requests.ended
    }

    /// The request that the caller holds in `slot`, if any.
    pub fn request_in(&self, slot: u32) -> Option<RequestId> {
        let id = (slot < self.config.requests).then(|| self.requests.id(slot))?;
        self.requests.held(id).map(|_| id)
    }

    #[inline(always)]
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock - 1
    }
}
