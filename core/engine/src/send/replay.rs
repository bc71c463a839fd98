//! The sender's side of a replay; `recv::replay` has the protocol.

use super::withdrawal;
use crate::envelope::Pattern;
use crate::list::List;
use crate::peer::PeerId;
use crate::request::{Queue, Request};
use crate::tables::{Checked, Step, Tables};
use crate::transport::Transport;
use crate::wire::{Header, flag, kind};

/// How far the answer to a peer's `REPLAY` has come.
#[derive(Default)]
pub(crate) struct ReplayCursor {
    is_running: bool,
    /// The waiting send to announce next. With none, only `REPLAYED` remains to be sent.
    next: Option<u32>,
    /// The peer has asked for one send, by its tag.
    is_for_one_tag: bool,
    /// We have told it that sends are waiting, and none was added since.
    has_told_starved: bool,
}

impl ReplayCursor {
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// A send has joined the waiting ones.
    pub fn add(&mut self, slot: u32) {
        self.has_told_starved = false;
        if self.is_running && !self.is_for_one_tag {
            self.next.get_or_insert(slot);
        }
    }

    /// A send is leaving the waiting ones.
    pub fn pass(&mut self, requests: &[Request], slot: u32) {
        if self.next == Some(slot) {
            self.next = List::<Queue>::next(requests, slot).filter(|_| !self.is_for_one_tag);
            // Another send may have that tag, so the peer is to ask again.
            self.has_told_starved &= !self.is_for_one_tag;
        }
    }

    /// The peer has granted credit, and so has forgotten that we were starved.
    pub fn note_credit(&mut self) {
        self.has_told_starved = false;
    }

    /// The peer wants no more. This may have crossed `REPLAYED`.
    pub fn cut_short(&mut self) {
        self.next = None;
    }
}

pub(super) fn tell_starved(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
) -> Step {
    if tables.peers[id].replay_cursor.has_told_starved {
        return Step::Idle;
    }
    tables.step(transport, id, Header::new(kind::STARVED, 0), |tables| {
        tables.peers[id].replay_cursor.has_told_starved = true;
        tables.peers[id].counters.sends_starved += 1;
    })
}

pub(crate) fn on_replay(tables: &mut Tables<'_>, id: PeerId, header: Header) -> Checked {
    let (peer, requests) = (&mut tables.peers[id], &*tables.requests.table);
    if peer.replay_cursor.is_running {
        return Err("it asked for a replay during a replay");
    }
    let is_for_one_tag = header.has(flag::ONE_TAG);
    // The oldest of the newest sends, which are those that `is_old` does not know.
    let first_new = |is_old: &dyn Fn(u32) -> bool| {
        peer.waiting.iter_back(requests).take_while(|&slot| !is_old(slot)).last()
    };
    let next = if is_for_one_tag {
        let index = &mut tables.waiting_sends;
        let pattern_of = |slot: u32| Pattern::exactly(&requests[slot as usize].envelope);
        let unfiled = first_new(&|slot| index.is_filed(slot));
        core::iter::successors(unfiled, |&slot| List::<Queue>::next(requests, slot))
            .for_each(|slot| index.file(slot, pattern_of));
        index.find(&Pattern::new(peer.rank, header.word, 0).on_channel(header.channel), pattern_of)
    } else if header.word != 0 {
        first_new(&|slot| requests[slot as usize].as_send().is_some_and(|send| send.was_replayed))
    } else {
        peer.waiting.first()
    };
    peer.replay_cursor =
        ReplayCursor { is_running: true, next, is_for_one_tag, ..peer.replay_cursor };
    peer.spending.stop_drawing();
    tables.peers.mark_busy(id);
    Ok(())
}

pub(super) fn step(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) -> Step {
    let ReplayCursor { next, is_for_one_tag, .. } = tables.peers[id].replay_cursor;
    if let Some(slot) = next {
        if !withdrawal::announce(tables, transport, slot, flag::REPLAY, None) {
            return Step::Blocked;
        }
        tables.requests.send(slot).was_replayed |= !is_for_one_tag;
        let next = List::<Queue>::next(tables.requests.table, slot).filter(|_| !is_for_one_tag);
        tables.peers[id].replay_cursor.next = next;
        return Step::Advanced;
    }
    let sends_remain = !tables.peers[id].waiting.is_empty();
    tables.step(transport, id, Header::new(kind::REPLAYED, sends_remain.into()), |tables| {
        let cursor = &mut tables.peers[id].replay_cursor;
        // A replay of one tag has not listed the sends that were added meanwhile.
        cursor.has_told_starved = sends_remain && (cursor.has_told_starved || !is_for_one_tag);
        cursor.is_running = false;
    })
}
