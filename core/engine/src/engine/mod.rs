//! [`Engine`], which joins the parts. Its methods only hand each call to the part that it concerns:
//! here for progress and results, and in `operations`, `membership` and `fast_path`. Frames come in
//! through `inbound`, and go out through `outbound`.

mod backlog;
mod fast_path;
mod inbound;
mod membership;
mod one_sided;
mod operations;
mod outbound;
mod spreads;

use core::mem::MaybeUninit;

pub use backlog::Backlog;
pub use one_sided::OneSided;
pub use operations::Posting;

use crate::arena::Arena;
use crate::barrier::Barrier;
use crate::config::{Config, ConfigError};
use crate::envelope::Rank;
use crate::matching::Buckets;
use crate::peer::{PeerId, Peers};
use crate::recv::back_out::Receiver;
use crate::recv::{Fetcher, Matcher, fetch};
use crate::request::{Completion, Phase, Refusal, RequestId, Requests, Role};
use crate::send::Packer;
use crate::tables::Tables;
use crate::transport::Transport;
use crate::window::Windows;

/// One rank's matching, flow control and protocols.
///
/// Start operations with [`send`](Self::send) and [`receive`](Self::receive), call
/// [`progress`](Self::progress) until [`take_result`](Self::take_result) has their results, and
/// report links with [`connected`](Self::connected). No call blocks. Pass the same transport to
/// every call.
pub struct Engine<'a> {
    tables: Tables<'a>,
    matcher: Matcher<'a>,
    fetcher: Fetcher,
    barrier: Barrier,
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
        let mut tables = Tables {
            requests: Requests::new(arena, &config),
            peers: Peers::new(arena, config.size, config.peer_slots()),
            needs_flush: false,
            payload_steps: 0,
            waiting_sends: Buckets::new(arena, config.request_slots()),
            windows: Windows::new(arena, &config),
            packer: Packer::new(arena, &config),
        };
        tables.peers.quiet_channel = config.quiet_channel;
        let (matcher, barrier) = (Matcher::new(arena, &config), Barrier::new(&config));
        Ok(Self { tables, matcher, fetcher: Fetcher::default(), barrier, config })
    }

    /// The sizes that it was made with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether [`post`](Self::post) has a spare request to take.
    #[doc(hidden)]
    pub fn has_spare_request(&self) -> bool {
        self.tables.requests.has_spare()
    }

    /// Whether other calls have a request to take.
    #[doc(hidden)]
    #[inline(always)]
    pub fn has_free_request(&self) -> bool {
        !self.tables.requests.is_full()
    }

    /// Raises the number of spare requests, when none is free. The requests move to `arena`, which
    /// needs [`Config::growth_bytes`] bytes, and leave the arena of any earlier call.
    #[doc(hidden)]
    pub fn grow(&mut self, spare_requests: u32, arena: &'a mut [MaybeUninit<u8>]) {
        assert!(spare_requests > self.config.spare_requests && !self.has_spare_request());
        self.config.spare_requests = spare_requests;
        let (arena, slots) = (&mut Arena::new(arena), self.config.request_slots());
        self.tables.requests.relocate(arena, &self.config);
        // Sends are filed again when a replay needs that.
        self.tables.waiting_sends = Buckets::new(arena, slots);
        self.matcher.posted.relocate(arena, slots);
        self.matcher.probes.waiting.relocate(arena, slots);
    }

    /// Does a bounded amount of work, and says whether there was any. After `false`, nothing
    /// changes until the transport has news or the caller starts something.
    #[inline(always)]
    pub fn progress(&mut self, transport: &mut impl Transport) -> bool {
        let arrived = transport.poll(&mut inbound::Inbound(self));
        if arrived {
            self.release_buffers(transport);
        }
        if !self.has_work() {
            return arrived;
        }
        outbound::serve_all(self, transport) | arrived
    }

    /// Whether the engine has something to do that needs no news from the transport, or that the
    /// transport has so far had no room for.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        let Tables { peers, needs_flush, .. } = &self.tables;
        !peers.busy.is_empty() || peers.starved_are_due || *needs_flush
    }

    /// Stops waiting for senders to stream payloads that could be pulled instead. Call it when
    /// progress has stood still for a while: the senders may be computing.
    pub fn hurry(&mut self) -> bool {
        self.fetcher.hurry(&mut self.tables)
    }

    /// Whether it is worth calling [`pass_stalled`](Self::pass_stalled).
    #[doc(hidden)]
    pub fn may_stall(&self) -> bool {
        self.fetcher.may_stall()
    }

    /// Has a sender count as stalled unless another of its messages is received soon.
    #[doc(hidden)]
    pub fn expect_message(&mut self, rank: Rank) {
        if let Some(id) = self.tables.peers.find(rank) {
            let peer = &mut self.tables.peers[id];
            peer.owes_after = Some(peer.counters.messages_received);
            self.fetcher.watch_for_stalls();
        }
    }

    /// Whether [`pass_stalled`](Self::pass_stalled) has found this sender stalled.
    #[doc(hidden)]
    pub fn is_stalled(&self, rank: Rank) -> bool {
        fetch::is_stalled(&self.tables.peers, rank)
    }

    /// Call it at intervals. A sender that has sent none of a payload for two of them is stalled,
    /// and receives from any source then prefer other senders.
    #[doc(hidden)]
    pub fn pass_stalled(&mut self, transport: &mut impl Transport) {
        self.matcher.has_stalls = self.fetcher.look_for_stalls(&mut self.tables);
        let mut next = self.tables.peers.active.first().filter(|_| self.matcher.has_stalls);
        while let Some(id) = next.map(PeerId) {
            next = self.tables.peers.next_active(id);
            self.receiver().pass_stalled(transport, id);
        }
    }

    /// The operation's result if it has ended, which leaves the request open.
    #[inline(always)]
    pub fn result(&self, id: RequestId) -> Result<Option<Completion>, Refusal> {
        let request = self.tables.requests.held(id).filter(|request| request.role.has_result());
        let request = request.ok_or(Refusal::StaleRequest)?;
        Ok(request.has_ended().then(|| request.completion()))
    }

    /// The operation's result if it has ended, after which the request is stale.
    #[inline(always)]
    pub fn take_result(&mut self, id: RequestId) -> Result<Option<Completion>, Refusal> {
        let result = self.result(id)?;
        if result.is_some() {
            self.tables.requests.let_go(id.slot());
        }
        Ok(result)
    }

    /// The next reported operation that has ended, oldest first. Each is named once, and stays
    /// open until its result is taken.
    pub fn next_completion(&mut self) -> Option<RequestId> {
        self.tables.requests.next_completion()
    }

    /// [`next_completion`](Self::next_completion) and its result, after which the request is stale.
    #[inline(always)]
    pub fn take_next(&mut self) -> Option<(RequestId, Completion)> {
        let requests = &mut self.tables.requests;
        let id = requests.next_completion()?;
        let completion = requests[id.slot()].completion();
        requests.let_go(id.slot());
        Some((id, completion))
    }

    /// Keeps an operation out of the completions from now on.
    #[doc(hidden)]
    pub fn stop_reporting(&mut self, id: RequestId) {
        if self.tables.requests.held(id).is_some() {
            self.tables.requests.set_reported(id.slot(), false);
        }
    }

    /// Has [`next_event`](Self::next_event) give the request's slot, once, when it ends, when a
    /// claim gets a message, or when a message that it has put back is passed on. Take all events
    /// before calling this.
    #[doc(hidden)]
    pub fn watch(&mut self, id: RequestId) {
        if self.tables.requests.held(id).is_some() {
            self.tables.requests.watch(id.slot());
        }
    }

    /// Whether what [`watch`](Self::watch) waits for has happened, or the request is stale.
    #[doc(hidden)]
    #[inline(always)]
    pub fn has_news(&self, id: RequestId) -> bool {
        self.tables.requests.held(id).is_none_or(|request| match request.role {
            Role::Claiming => request.phase != Phase::Posted,
            Role::Claimed => true,
            Role::Returned => false,
            _ => request.has_ended(),
        })
    }

    /// Whether [`next_event`](Self::next_event) has one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn has_events(&self) -> bool {
        self.tables.requests.has_events()
    }

    /// The slot of a [watched](Self::watch) request that has had news, oldest first.
    #[doc(hidden)]
    pub fn next_event(&mut self) -> Option<u32> {
        self.tables.requests.next_event()
    }

    /// How many operations have ended so far. While it stands still, no result is new.
    #[inline(always)]
    pub fn operations_ended(&self) -> u64 {
        self.tables.requests.ended
    }

    /// While it stands still, no large payload is moving.
    #[doc(hidden)]
    pub fn payload_steps(&self) -> u64 {
        self.tables.payload_steps
    }

    /// The request that the caller holds in `slot`, if any.
    pub fn request_in(&self, slot: u32) -> Option<RequestId> {
        let requests = &self.tables.requests;
        let id = (slot < self.config.request_slots()).then(|| requests.id(slot))?;
        requests.held(id).map(|_| id)
    }

    /// What it is holding. Looking takes time in proportion to that, and to the number of links.
    pub fn backlog(&self) -> Backlog<'_, 'a> {
        Backlog(self)
    }

    /// Its windows, and accesses to those of peers.
    #[doc(hidden)]
    #[inline(always)]
    pub fn one_sided(&mut self) -> OneSided<'_, 'a> {
        OneSided(self)
    }

    fn receiver(&mut self) -> Receiver<'_, 'a> {
        Receiver {
            tables: &mut self.tables,
            matcher: &mut self.matcher,
            fetcher: &mut self.fetcher,
        }
    }

    /// Does the releases that arriving frames have called for.
    #[inline(always)]
    fn release_buffers(&mut self, transport: &mut impl Transport) {
        #[inline(never)]
        fn release(transport: &mut impl Transport, peer: PeerId, slot: u32) {
            transport.release(peer, slot);
        }
        while let Some((peer, slot)) = self.tables.requests.next_release() {
            release(transport, peer, slot);
        }
    }
}
