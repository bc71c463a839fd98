//! Tells a peer that makes calls, and does not take what we send, from one that computes.

use crate::peer::PeerId;
use crate::tables::{Step, Tables};
use crate::transport::Transport;
use crate::wire::{Header, kind};

/// The pings with one peer.
#[derive(Default)]
pub(crate) struct Pings {
    to_ask: bool,
    to_answer: bool,
    is_unanswered: bool,
}

impl Pings {
    /// Says whether a ping is to be sent, which it is not while one is unanswered.
    pub fn ask(&mut self) -> bool {
        let is_new = !core::mem::replace(&mut self.is_unanswered, true);
        self.to_ask |= is_new;
        is_new
    }

    pub fn is_unanswered(&self) -> bool {
        self.is_unanswered
    }

    pub fn hear(&mut self, is_answer: bool) {
        self.is_unanswered &= !is_answer;
        self.to_answer |= !is_answer;
    }
}

pub(crate) fn step(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) -> Step {
    let Pings { to_ask, to_answer: is_answer, .. } = tables.peers[id].pings;
    if !is_answer && !to_ask {
        return Step::Idle;
    }
    tables.step(transport, id, Header::new(kind::PING, is_answer.into()), |tables| {
        let pings = &mut tables.peers[id].pings;
        *(if is_answer { &mut pings.to_answer } else { &mut pings.to_ask }) = false;
    })
}
