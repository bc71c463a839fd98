//! Frames from peers. They are checked here, and nothing here calls the transport, which is busy
//! polling: replies are left for `outbound`.

use super::{Engine, fast_path};
use crate::barrier;
use crate::credit::Credit;
use crate::envelope::{Envelope, Rank};
use crate::lease::Lease;
use crate::matching::Announced;
use crate::memory::{Destination, Source};
use crate::peer::{Departure, Peer, PeerId};
use crate::recv::replay;
use crate::send::{self, spending, stream};
use crate::tables::Checked;
use crate::transport::{Frames, Sink};
use crate::window::{origin, target};
use crate::wire::{Announcement, Header, flag, kind};

pub(super) struct Inbound<'e, 'a>(pub &'e mut Engine<'a>);

impl Sink for Inbound<'_, '_> {
    #[inline(always)]
    fn frame(&mut self, peer: PeerId, header: Header, payload: Source<'_>) {
        if !self.is_heard(peer) {
            return;
        }
        let checked = match header.kind {
            kind::EAGER => self.on_eager(peer, header, payload),
            _ => self.on_control(peer, header, payload),
        };
        if let Err(offence) = checked {
            self.ended(peer, Departure::Misbehaved(offence));
        }
    }

    #[inline(always)]
    fn frames(&mut self, peer: PeerId, frames: &mut impl Frames, limit: u32) -> u32 {
        let posted = &self.0.matcher.posted;
        match posted.is_filed() {
            _ if posted.is_empty() => 0,
            true => fast_path::deliver_short::<true>(self.0, peer, frames, limit),
            false => fast_path::deliver_short::<false>(self.0, peer, frames, limit),
        }
    }

    #[inline(never)]
    fn loan(&mut self, id: PeerId, header: Header, payload: Lease) {
        if !self.is_heard(id) {
            return;
        }
        let Engine { tables, matcher, .. } = self.0;
        let peer = &mut tables.peers[id];
        if !spend(peer, Credit::ANNOUNCEMENT) {
            return self.ended(id, Departure::Misbehaved("it lent a message without credit"));
        }
        let envelope = envelope(peer.rank, header, payload.bytes().len() as u64);
        matcher.admit_loan(tables, id, envelope, payload);
        if tables.peers[id].account.is_low() {
            matcher.store.grants.replenish(&mut tables.peers, id, Credit::NONE);
        }
    }

    fn data_destination(&mut self, peer: PeerId, header: Header) -> Option<Destination<'_>> {
        self.is_heard(peer).then_some(())?;
        let Engine { tables, fetcher, .. } = self.0;
        match fetcher.next_bytes(tables, peer, header.word) {
            Ok(next) => {
                // The bytes of a receive that has a layout come as frames, to be scattered.
                let (slot, bytes) = next.filter(|next| !tables.requests[next.0].has_layout())?;
                Some(
                    self.0.tables.requests[slot]
                        .destination
                        .reborrow()
                        .take(bytes.end)
                        .skip(bytes.start),
                )
            }
            Err(offence) => {
                self.ended(peer, Departure::Misbehaved(offence));
                None
            }
        }
    }

    fn data_landed(&mut self, peer: PeerId, header: Header, len: usize) {
        self.0.fetcher.on_landed(&mut self.0.tables, peer, header.word, len);
    }

    fn exposed(&mut self, peer: PeerId, header: Header) -> Option<Destination<'_>> {
        self.is_heard(peer).then_some(())?;
        let (slot, len) = self.0.fetcher.exposed(&mut self.0.tables, peer, header.word)?;
        Some(self.0.tables.requests[slot].destination.reborrow().take(len))
    }

    fn flushed(&mut self, id: PeerId, ticket: u64) {
        send::waiting::on_flushed(&mut self.0.tables, id, ticket);
        origin::on_flushed(&mut self.0.tables, id, ticket);
        barrier::on_flushed(&mut self.0.tables.peers, id, ticket);
    }

    #[cold]
    fn ended(&mut self, id: PeerId, departure: Departure) {
        if self.is_heard(id) {
            let peers = &mut self.0.tables.peers;
            (peers[id].ending, peers[id].credit) = (Some(departure), Credit::NONE);
            peers[id].spending.stop_drawing();
            peers.mark_busy(id);
        }
    }
}

#[inline(always)]
pub(super) fn envelope(source: Rank, header: Header, len: u64) -> Envelope {
    let Header { word, immediate, channel, .. } = header;
    let has_immediate = header.has(flag::HAS_IMMEDIATE);
    Envelope { tag: word, len, source, immediate, channel, has_immediate }
}

/// Takes a message's cost from its sender's grant, and says whether that had so much.
#[inline(always)]
fn spend(peer: &mut Peer, cost: Credit) -> bool {
    let is_covered = peer.account.granted.covers(cost);
    if is_covered {
        peer.account.granted.subtract(cost);
    }
    is_covered
}

impl Inbound<'_, '_> {
    #[inline(always)]
    fn is_heard(&self, id: PeerId) -> bool {
        self.0.tables.peers.table.get(id.index()).is_some_and(Peer::is_linked)
    }

    #[inline(always)]
    fn on_eager(&mut self, id: PeerId, header: Header, payload: Source<'_>) -> Checked {
        let Engine { tables, matcher, .. } = self.0;
        let peer = &mut tables.peers[id];
        if payload.len() > peer.payload_limit || !spend(peer, Credit::eager(payload.len())) {
            return Err("it sent a message that was longer than agreed, or without credit");
        }
        let (is_low, envelope) =
            (peer.account.is_low(), envelope(peer.rank, header, payload.len() as u64));
        matcher.admit_eager(tables, id, envelope, payload);
        if is_low {
            matcher.store.grants.replenish(&mut tables.peers, id, Credit::NONE);
        }
        Ok(())
    }

    #[inline(never)]
    fn on_control(&mut self, id: PeerId, header: Header, payload: Source<'_>) -> Checked {
        let (Engine { tables, matcher, fetcher, .. }, word) = (&mut *self.0, header.word);
        let peers = &mut tables.peers;
        match header.kind {
            kind::DATA => fetcher.on_data(tables, id, word, payload),
            kind::ANNOUNCE => self.on_announce(id, header, payload),
            kind::ACCEPT => stream::on_accept(tables, id, header, payload),
            kind::WITHDRAW => self.0.receiver().on_withdraw(id, word, payload),
            kind::ACCESS => target::on_access(tables, id, header, payload),
            kind::WRITE => target::on_write(tables, id, word, payload),
            kind::ANSWER => origin::on_answer(tables, id, header, payload),
            _ if !payload.is_empty() => Err("it sent a control frame with a payload"),
            kind::HOLD => stream::on_hold(tables, id, word),
            kind::END => fetcher.on_end(tables, id, word),
            kind::RECEIVED => stream::on_received(tables, id, word),
            kind::CREDIT => spending::on_credit(peers, id, header),
            kind::RECALL => spending::on_recall(peers, id, Credit::from_word(word)),
            kind::RETURN => matcher.store.grants.on_return(peers, id, Credit::from_word(word)),
            kind::WANTS_CREDIT => matcher.store.grants.on_wants_credit(peers, id, header),
            kind::STARVED => replay::on_starved(matcher, tables, id),
            kind::REPLAY => send::replay::on_replay(tables, id, header),
            kind::REPLAYED => replay::on_replayed(matcher, peers, id, word != 0),
            kind::ENOUGH => {
                peers[id].replay_cursor.cut_short();
                Ok(())
            }
            kind::PING => {
                peers[id].pings.hear(word != 0);
                peers.mark_busy(id);
                Ok(())
            }
            kind::SIGNAL => barrier::on_signal(peers, id),
            kind::BARRIER_BROKEN => barrier::on_broken(peers, id, word),
            _ => Err("it sent a frame of an unknown kind"),
        }
    }

    fn on_announce(&mut self, id: PeerId, header: Header, payload: Source<'_>) -> Checked {
        let Announcement { len, send, key } =
            payload.read().ok_or("it sent an announcement of the wrong length")?;
        if len > 1 << 63 {
            return Err("it announced a message of over 2^63 bytes");
        }
        let Engine { tables, matcher, .. } = self.0;
        let peer = &mut tables.peers[id];
        let envelope = envelope(peer.rank, header, len);
        if header.has(flag::REPLAY) {
            return replay::on_announcement(matcher, tables, id, envelope, send);
        }
        if !spend(peer, Credit::ANNOUNCEMENT) {
            return Err("it announced a message without credit");
        }
        let needs = match header.has(flag::SHORT_OF_CELLS) {
            true => Credit::eager(len.min(peer.payload_limit as u64) as usize),
            false => Credit::NONE,
        };
        let announced = Announced { send, key: header.has(flag::HAS_KEY).then_some(key) };
        let arrival = matcher.tick();
        matcher.admit_announcement(tables, id, (envelope, arrival), announced);
        if needs != Credit::NONE || tables.peers[id].account.is_low() {
            // No send waits for this grant, so it stays within the window.
            matcher.store.grants.widen(&mut tables.peers, id, needs);
            matcher.store.grants.grant(&mut tables.peers, id, Credit::NONE);
        }
        Ok(())
    }
}
