//! Small messages over shared memory, with none of the work that other cases need. Each function
//! either does the whole job or changes nothing.

use std::time::Instant;

use spinwire_engine::{Destination, Engine, Envelope, Lease, Outgoing, Pattern, PeerId, RequestId};

use super::Driver;
use crate::transport::shm::Watched;

/// How long a receive watches the rings before it is posted: some microseconds.
const SPINS: u32 = 64;

/// The same on a crowded core.
const YIELDS: u32 = 16;

impl Driver {
    /// [`progress`](Self::progress) that does not read the clock after a round that found work. It
    /// skips that at most every other time, so that a steady stream cannot keep new peers out.
    #[inline(always)]
    pub fn progress_fast(&mut self) {
        self.has_skipped_clock = self.poll() && !self.has_skipped_clock;
        if !self.has_skipped_clock {
            self.poll_sockets_if_due();
        }
    }

    /// On a crowded core, lets others have a few turns. Says whether a frame has come meanwhile,
    /// which [`receive_fast`](Self::receive_fast) may be able to take.
    pub fn yield_for_frame(&mut self, pattern: &Pattern) -> bool {
        let is_idle = self.crowding.is_crowded()
            && self.router.polls_only_rings()
            && !self.groups.is_busy()
            && self.engine.is_idle_for(pattern)
            && !self.router.shm.await_frame(1);
        let Some(since) = is_idle.then(Instant::now).filter(|&now| self.crowding.may_yield(now))
        else {
            return false;
        };
        let yields = (1..=YIELDS).find(|_| {
            std::thread::yield_now();
            self.router.shm.await_frame(1) || self.router.shm.doorbell_has_rung()
        });
        self.crowding.note_yields(since, yields.unwrap_or(YIELDS));
        yields.is_some()
    }

    /// Says whether a frame comes through a ring soon, unless there is other work.
    #[inline(always)]
    pub fn await_frame(&mut self) -> bool {
        self.router.polls_only_rings()
            && !self.engine.has_work()
            && self.router.shm.await_frame(SPINS / 2)
    }

    #[inline(always)]
    pub fn send_fast(&mut self, message: &Outgoing<'_>) -> Option<()> {
        // A program that only sends must still let peers connect.
        self.engine
            .send_if_ready(&mut self.router.shm, message)
            .then(|| _ = self.poll_sockets_if_due())
    }

    /// [`send_fast`](Self::send_fast) by any transport that can finish a send at once.
    #[inline(always)]
    pub fn send_at_once(&mut self, message: Outgoing<'_>) -> bool {
        let Self { engine, router, .. } = self;
        let queues = engine.peer_id(message.dest).is_some_and(|peer| router.prefers_queueing(peer));
        let is_sent = !queues && engine.try_send(router, message) == Ok(true);
        if is_sent {
            self.poll_sockets_if_due();
        }
        is_sent
    }

    #[inline(always)]
    pub fn start_send_fast(&mut self, message: &Outgoing<'_>) -> Option<RequestId> {
        self.engine.start_send_if_ready(&mut self.router.shm, message)
    }

    /// Copies the next frame straight into `buffer`, if it comes soon and is the one wanted. If it
    /// `may_spoil`, the caller will post this receive at once after `None`, and get that frame.
    #[inline(always)]
    pub fn receive_fast(
        &mut self,
        pattern: &Pattern,
        buffer: &mut Destination<'_>,
        may_spoil: bool,
    ) -> Option<Envelope> {
        self.receive_next(pattern, buffer, may_spoil, true)
    }

    /// [`receive_fast`](Self::receive_fast), which looks only once unless it `waits`.
    #[inline(always)]
    pub fn receive_next(
        &mut self,
        pattern: &Pattern,
        buffer: &mut Destination<'_>,
        may_spoil: bool,
        waits: bool,
    ) -> Option<Envelope> {
        self.watch(
            pattern,
            waits,
            #[inline(always)]
            |engine, peer, mut frames| {
                frames.may_spoil = may_spoil;
                engine.intercept(peer, &mut frames, pattern, buffer)
            },
        )
    }

    /// The same for a message that is lent, and is to be read where it lies.
    pub fn borrow_fast(&mut self, pattern: &Pattern) -> Option<(Envelope, Lease)> {
        self.watch(pattern, true, |engine, peer, mut frames| {
            let borrower = frames.borrower()?;
            engine.intercept_loan(peer, &mut frames, pattern, |place| borrower.lease(place.read()?))
        })
    }

    /// Lets `intercept` wait for the frames of the one peer that a receive's message could come from.
    #[inline(always)]
    fn watch<T>(
        &mut self,
        pattern: &Pattern,
        waits: bool,
        intercept: impl FnOnce(&mut Engine<'static>, PeerId, Watched<'_>) -> Option<T>,
    ) -> Option<T> {
        self.poll_sockets_if_due();
        let Self { engine, router, .. } = self;
        if !(router.polls_only_rings() && engine.may_intercept(pattern)) {
            return None;
        }
        let spins = if !waits || self.crowding.is_crowded() { 1 } else { SPINS };
        let (peer, frames) = router.shm.watch(|| engine.peer_id(pattern.source()), spins)?;
        let taken = intercept(engine, peer, frames)?;
        if engine.has_work() {
            self.poll_engine();
        }
        Some(taken)
    }
}
