//! What every protocol works on: the requests, the peers, and the lists that join them.

use crate::counters::Counters;
use crate::matching::Buckets;
use crate::memory::Source;
use crate::peer::{PeerId, Peers};
use crate::request::{RecvStage, Requests, SendStage};
use crate::send::Packer;
use crate::transport::{Sent, Transport, Urgency};
use crate::window::Windows;
use crate::wire::Header;

/// Describes how a peer broke the protocol.
pub(crate) type Checked = Result<(), &'static str>;

/// What one attempt at one kind of work for a peer came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// There is none, or it awaits a frame from the peer.
    Idle,
    Advanced,
    /// It advanced, and has had its share of this round.
    Yielded,
    /// It awaits the transport.
    Blocked,
}

pub(crate) struct Tables<'a> {
    pub requests: Requests<'a>,
    pub peers: Peers<'a>,
    /// The transport may hold queued frames.
    pub needs_flush: bool,
    /// Counts the pieces of large payloads that have been moved.
    pub payload_steps: u64,
    /// The waiting sends that a replay has had to search, by destination, channel and tag.
    pub waiting_sends: Buckets<'a>,
    pub windows: Windows<'a>,
    pub packer: Packer<'a>,
}

impl Tables<'_> {
    /// Adds a peer's counters to a total.
    pub fn add_counters(&self, total: Counters, id: PeerId) -> Counters {
        let total = self.peers[id].counters.added_to(total);
        self.windows.traffic.peek(id.index()).map_or(total, |it| it.counts.added_to(total))
    }

    /// Sends a frame that no operation's end depends on, and says whether it was taken.
    pub fn emit(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        header: Header,
        payload: &[u8],
    ) -> bool {
        self.offer(transport, peer, header, payload.into()).is_some()
    }

    /// Sends a frame, unless the link is full.
    pub fn offer(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        header: Header,
        payload: Source<'_>,
    ) -> Option<Sent> {
        let sent = transport.send(peer, header, payload, Urgency::MayQueue);
        self.needs_flush |= matches!(sent, Sent::Queued(_));
        (sent != Sent::Full).then_some(sent)
    }

    /// [`emit`](Self::emit) for a frame with no payload, and `then` if it was taken.
    pub fn step(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
        header: Header,
        then: impl FnOnce(&mut Self),
    ) -> Step {
        if !self.emit(transport, peer, header, &[]) {
            return Step::Blocked;
        }
        then(self);
        Step::Advanced
    }

    /// Moves a send to a stage, and to the back of that stage's list.
    pub fn set_send_stage(&mut self, slot: u32, stage: SendStage) {
        let old = core::mem::replace(&mut self.requests.send(slot).stage, stage);
        debug_assert!(old.may_become(stage), "a send went from {old:?} to {stage:?}");
        let (id, table) = (self.requests[slot].peer, &mut *self.requests.table);
        let peer = &mut self.peers[id];
        if old == SendStage::Waiting {
            peer.replay_cursor.pass(table, slot);
            self.waiting_sends.forget(slot);
        }
        old.list(peer).into_iter().for_each(|list| list.remove(table, slot));
        stage.list(peer).into_iter().for_each(|list| list.push(table, slot));
    }

    /// The same for a receive. Every list of receives is work for the next round of progress.
    pub fn set_recv_stage(&mut self, slot: u32, stage: RecvStage) {
        let old = core::mem::replace(&mut self.requests.recv(slot).stage, stage);
        debug_assert!(old.may_become(stage), "a receive went from {old:?} to {stage:?}");
        let (id, table) = (self.requests[slot].peer, &mut *self.requests.table);
        let peer = &mut self.peers[id];
        old.list(peer).into_iter().for_each(|list| list.remove(table, slot));
        if stage.list(peer).map(|list| list.push(table, slot)).is_some() {
            self.peers.mark_busy(id);
        }
    }
}
