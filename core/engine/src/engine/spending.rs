//! The sender's side of credit: getting it, asking for more, and giving back what is not needed.

use super::Engine;
use super::inbound::Checked;
use super::outbound::Step;
use crate::credit::Credit;
use crate::peer::{Asking, Listing, PeerId};
use crate::transport::Transport;
use crate::wire::{Header, flag, kind};

/// A message of up to this length that lacks cells asks for them, and is announced only if its
/// receiver has none. An announced send would wait for its receive.
const SMALL_MESSAGE: usize = 8 << 10;

/// A caller that retries `try_send` asks for credit again after this many tries.
const TRIES_PER_REQUEST: u8 = 64;

impl Engine<'_> {
    pub(super) fn on_credit(&mut self, id: PeerId, header: Header) -> Checked {
        let (peer, credit) = (&mut self.peers[id], Credit::from_word(header.word));
        if peer.listing != Listing::Off && credit != Credit::NONE {
            return Err("it granted credit during a replay");
        }
        let spending = &mut peer.spending;
        if header.has(flag::DEPOSITED) {
            spending.draws = Some(Credit::from_immediate(header.immediate));
        } else {
            let held = spending.withheld.as_mut().unwrap_or(&mut peer.credit);
            *held = held.checked_add(credit).ok_or("it granted impossible credit")?;
        }
        if header.has(flag::AWAITED) {
            let is_denied = header.has(flag::DENIED) && !peer.waiting.is_empty();
            spending.asking = if is_denied { Asking::Denied } else { Asking::No };
        } else if credit.cells > 0 && spending.asking == Asking::Denied {
            spending.asking = Asking::No;
        }
        (spending.has_opened, spending.refused_tries) = (true, 0);
        peer.told_starved &= credit.messages == 0;
        if !peer.waiting.is_empty() {
            self.peers.mark_busy(id);
        }
        Ok(())
    }

    /// Draws on the peer's deposit unless our credit covers `cost`, and says whether it now does.
    pub(super) fn draw(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        cost: Credit,
    ) -> bool {
        let peer = &mut self.peers[id];
        if !peer.credit.covers(cost)
            && let Some(usual) = peer.spending.draws
            && peer.spending.withheld.is_none()
        {
            let wanted = usual.at_least(cost).above(peer.credit);
            peer.credit
                .add(Credit::from_pair(transport.draw(id, wanted.to_pair())).at_most(wanted));
        }
        peer.credit.covers(cost)
    }

    /// For the first waiting send, which lacks cells. `None` if it is to be announced.
    pub(super) fn await_cells(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        len: usize,
    ) -> Option<Step> {
        match self.peers[id].spending.asking {
            _ if len > SMALL_MESSAGE => None,
            Asking::Denied => None,
            Asking::Asked => Some(Step::Idle),
            Asking::No => {
                let header = Header::new(kind::WANTS_CREDIT, len as u64);
                if !self.emit(transport, id, header.with_flag(flag::AWAITED, true), &[]) {
                    return Some(Step::Blocked);
                }
                self.peers[id].spending.asking = Asking::Asked;
                Some(Step::Advanced)
            }
        }
    }

    /// A try leaves no waiting send behind, so it has to ask for credit itself. The first failure
    /// asks for nothing, because its caller is likely to go on with an ordinary send.
    pub(super) fn ask_for_credit(
        &mut self,
        transport: &mut impl Transport,
        id: PeerId,
        len: usize,
    ) {
        let tries = self.peers[id].spending.refused_tries;
        let header = Header::new(kind::WANTS_CREDIT, len as u64);
        if tries != 1 || self.emit(transport, id, header, &[]) {
            self.peers[id].spending.refused_tries = (tries + 1) % TRIES_PER_REQUEST;
        }
    }

    pub(super) fn on_recall(&mut self, id: PeerId, kept: Credit) -> Checked {
        self.peers[id].spending.recalled = Some(kept);
        self.peers.mark_busy(id);
        Ok(())
    }

    pub(super) fn step_returning(&mut self, transport: &mut impl Transport, id: PeerId) -> Step {
        let peer = &self.peers[id];
        let Some(kept) = peer.spending.recalled else { return Step::Idle };
        let unused = peer.credit.above(kept);
        if unused != Credit::NONE && peer.waiting.is_empty() {
            if !self.emit(transport, id, Header::new(kind::RETURN, unused.to_word()), &[]) {
                return Step::Blocked;
            }
            self.peers[id].credit.subtract(unused);
        }
        self.peers[id].spending.recalled = None;
        Step::Advanced
    }
}
