//! Tells a peer that makes calls, and does not take what we send, from one that computes.

use super::Engine;
use super::inbound::Checked;
use super::outbound::Step;
use crate::peer::{PeerId, PeerState};
use crate::transport::Transport;
use crate::wire::{Header, kind};

impl Engine<'_> {
    /// Has a peer answer in its next call, unless it has been asked already.
    #[doc(hidden)]
    pub fn ping(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        if peer.state != PeerState::Gone && !core::mem::replace(&mut peer.pings.is_unanswered, true)
        {
            peer.pings.to_ask = true;
            self.peers.mark_busy(id);
        }
    }

    /// Whether a peer has made no call since the last [`ping`](Self::ping), as far as we know.
    #[doc(hidden)]
    pub fn awaits_answer(&self, id: PeerId) -> bool {
        self.peers[id].pings.is_unanswered && self.peers[id].state != PeerState::Gone
    }

    pub(super) fn on_ping(&mut self, id: PeerId, is_answer: bool) -> Checked {
        let pings = &mut self.peers[id].pings;
        pings.is_unanswered &= !is_answer;
        pings.to_answer |= !is_answer;
        self.peers.mark_busy(id);
        Ok(())
    }

    pub(super) fn step_pings(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let is_answer = self.peers[id].pings.to_answer;
        if !is_answer && !self.peers[id].pings.to_ask {
            return Step::Idle;
        }
        if !self.emit(transport, id, Header::new(kind::PING, is_answer.into()), &[]) {
            return Step::Blocked;
        }
        let pings = &mut self.peers[id].pings;
        *(if is_answer { &mut pings.to_answer } else { &mut pings.to_ask }) = false;
        Step::Advanced
    }
}
