//! A dissemination barrier among the ranks of the job. Its signals are counted, not matched, so
//! they need no tag, request or credit, and pass any backlog.

use super::Engine;
use super::inbound::Checked;
use super::outbound::Step;
use crate::envelope::Rank;
use crate::memory::Source;
use crate::peer::{PeerId, PeerState};
use crate::transport::{Sent, Transport, Urgency};
use crate::wire::{Header, kind};

#[derive(Default)]
pub(super) struct Barrier {
    /// In this round we signal the rank `1 << round` above us, and hear from the one as far below.
    round: u32,
    signalled: bool,
    broken_by: Option<Rank>,
}

impl Engine<'_> {
    /// Enters the barrier, or goes on with the one that was entered. Gives `Ok` once every rank
    /// has entered it, or the rank whose departure means that they never will.
    pub fn poll_barrier(&mut self, transport: &mut impl Transport) -> Option<Result<(), Rank>> {
        while self.barrier.broken_by.is_none() {
            let Some((to, from)) = self.partners(self.barrier.round) else {
                self.barrier.round = 0;
                return Some(Ok(()));
            };
            if !core::mem::replace(&mut self.barrier.signalled, true) {
                self.peers[to].barrier.to_send += 1;
                self.need(transport, to);
                self.need(transport, from);
                self.serve_now(transport, to);
            }
            let is_gone = |id: PeerId| (self.peers[id].state == PeerState::Gone).then_some(id.0);
            let (sent, heard) = (&self.peers[to].barrier, &self.peers[from].barrier);
            let silent = (heard.arrived == 0).then(|| heard.broken_by.or(is_gone(from)));
            let deaf = (sent.to_send > 0).then(|| sent.broken_by.or(is_gone(to)));
            if let Some(gone) =
                silent.flatten().or(deaf.flatten().filter(|_| is_gone(to).is_some()))
            {
                self.break_barrier(transport, gone);
            } else if silent.is_some() || deaf.is_some() || sent.unflushed.is_some() {
                return None;
            } else {
                self.peers[from].barrier.arrived -= 1;
                (self.barrier.round, self.barrier.signalled) = (self.barrier.round + 1, false);
            }
        }
        self.barrier.broken_by.map(Err)
    }

    /// The rank that an unfinished barrier is waiting to hear from.
    pub fn barrier_awaits(&self) -> Option<Rank> {
        let (to, from) = self.partners(self.barrier.round).filter(|_| self.barrier.signalled)?;
        Some(if self.peers[from].barrier.arrived == 0 { from.0 } else { to.0 })
    }

    fn partners(&self, round: u32) -> Option<(PeerId, PeerId)> {
        let (rank, size, distance) = (self.config.rank, self.config.size, 1 << round);
        (distance < size)
            .then(|| (PeerId((rank + distance) % size), PeerId((rank + size - distance) % size)))
    }

    /// Tells everyone who would wait for us, since they may have no link to the rank that is gone.
    fn break_barrier(&mut self, transport: &mut impl Transport, gone: Rank) {
        self.barrier.broken_by = Some(gone);
        for round in 0.. {
            let Some((to, _)) = self.partners(round) else { break };
            self.peers[to].barrier.to_tell_broken_by = Some(gone);
            self.need(transport, to);
            self.serve_now(transport, to);
        }
    }

    pub(super) fn step_barrier(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let signals = &mut self.peers[id].barrier;
        let header = match signals.to_tell_broken_by {
            _ if signals.to_send > 0 => Header::new(kind::SIGNAL, 0),
            Some(gone) => Header::new(kind::BARRIER_BROKEN, gone.into()),
            None => return Step::Idle,
        };
        match transport.send(id, header, Source::EMPTY, Urgency::MayQueue) {
            Sent::Full => return Step::Blocked,
            Sent::Queued(ticket) => (signals.unflushed, self.flush_due) = (Some(ticket), true),
            Sent::Done => {}
        }
        match signals.to_send {
            0 => signals.to_tell_broken_by = None,
            _ => signals.to_send -= 1,
        }
        Step::Advanced
    }

    pub(super) fn on_signal(&mut self, id: PeerId) -> Checked {
        let arrived = &mut self.peers[id].barrier.arrived;
        // A peer can be in the next barrier, but it cannot leave that one without us.
        if id.0 >= self.config.size || *arrived == 2 {
            return Err("it signalled a barrier out of turn");
        }
        *arrived += 1;
        Ok(())
    }

    pub(super) fn on_barrier_broken(&mut self, id: PeerId, gone: u64) -> Checked {
        if gone >= self.config.size.into() {
            return Err("it blamed a barrier on a rank outside the job");
        }
        self.peers[id].barrier.broken_by = Some(gone as Rank);
        Ok(())
    }
}
