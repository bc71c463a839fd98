//! News of deaths between ranks that have no link, where the launcher gives none.
//!
//! The ranks form a `ring`, and each keeps a `call` open to the next few. One that ends with no
//! farewell is a death, and whoever sees that calls every rank to tell it. Nothing is relayed, since
//! any rank may be computing.
//!
//! When a rank is gone, the one before it goes on to the next. That may be gone too, so a closing
//! rank leaves word with the nearest live ranks before it, with all such words that it holds itself.

mod call;
mod note;
mod ring;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(super) use call::Caller;
use call::{Call, Outcome, Stage};
pub(super) use note::Note;
use note::Purpose;
use ring::{REACH, Ring};

use super::conversation::{Conversation, Message};
use crate::message::Rank;
use crate::sys::Token;

/// Up to this size, every pair has a call, so no news waits for a third rank.
const SMALL_JOB: u32 = 16;

/// In a larger job, each rank calls so many, and is called by as many.
const NEIGHBOURS: u32 = 2;

const NEWS_AT_ONCE: usize = 8;

/// How long `init` waits for those calls. They go on afterwards.
const OPENING_TIME: Duration = Duration::from_secs(2);

/// How many ranks a closing one leaves word with, so that one death loses none.
const KEEPERS: usize = 2;

/// How long a close may take to leave its word. It must be well within the ring's suspicion.
const PARTING_TIME: Duration = Duration::from_secs(2);

/// A rank that has neither answered a call nor hung up after this long is computing, not closing.
const ANSWER_TIME: Duration = Duration::from_millis(20);

pub(super) struct Watch {
    pub ring: Ring,
    calls: BTreeMap<u32, Call>,
    last_serial: u32,
    /// How many calls are still to come in `init`, and until when.
    awaited: u32,
    opens_by: Instant,
}

impl Watch {
    pub fn start(caller: &mut Caller<'_>) -> Self {
        let (own, size) = (caller.launcher.rank(), caller.launcher.size());
        let neighbours = if size <= SMALL_JOB { size / 2 } else { NEIGHBOURS };
        let mut watch = Self {
            ring: Ring::new(own, size),
            calls: BTreeMap::new(),
            last_serial: 0,
            awaited: neighbours,
            opens_by: Instant::now() + OPENING_TIME,
        };
        for distance in 1..=neighbours {
            watch.call(caller, Purpose::Watch, watch.ring.ahead(distance));
        }
        watch.attend(caller);
        watch
    }

    pub fn is_open(&self) -> bool {
        let is_answered = |call: &Call| call.stage == Stage::Answered;
        self.awaited == 0 && self.calls.values().all(is_answered) || Instant::now() >= self.opens_by
    }

    /// Takes a call whose note has the key's proof.
    pub fn take(&mut self, caller: &mut Caller<'_>, mut conversation: Conversation, note: &Note) {
        self.ring.hear(note);
        if note.purpose != Purpose::News {
            _ = conversation.write(&Message::Pong, &[]);
        }
        if note.purpose == Purpose::Watch {
            self.awaited = self.awaited.saturating_sub(1);
            self.add(caller, Call::taken(note.from, conversation));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.calls.values().filter_map(|call| call.due).chain(self.ring.verdict_at()).min()
    }

    /// Makes the calls that are due.
    pub fn attend(&mut self, caller: &mut Caller<'_>) {
        let now = Instant::now();
        let due = self.calls.iter().filter(|(_, call)| call.due.is_some_and(|due| due <= now));
        for serial in Vec::from_iter(due.map(|(&serial, _)| serial)) {
            self.advance(caller, serial);
        }
        while let Some(ward) = self.ring.ward()
            && !self
                .calls
                .values()
                .any(|call| call.rank == ward && call.is_ours() && !call.is_news())
        {
            self.call(caller, Purpose::Watch, ward);
        }
        while self.calls.values().filter(|call| call.is_news()).count() < NEWS_AT_ONCE
            && let Some(rank) = self.ring.next_to_tell()
        {
            self.call(caller, Purpose::News, rank);
        }
    }

    pub fn advance(&mut self, caller: &mut Caller<'_>, serial: u32) {
        let Some(mut call) = self.calls.remove(&serial) else { return };
        let rank = call.rank;
        match call.advance(caller, Token::Watch(serial)) {
            None if call.is_news() && call.stage > Stage::Dialling => {}
            None => _ = self.calls.insert(serial, call),
            Some(_) if call.is_news() => {}
            Some(Outcome::Farewell(note)) => {
                self.ring.hear(&note);
                self.ring.pass(rank, true);
            }
            Some(Outcome::Broke) => {
                self.ring.lose(rank, true, "it failed, or ended without closing")
            }
            Some(Outcome::Unreachable) if self.follows_a_loss_on_its_host(caller, rank) => {
                self.ring.lose(rank, true, "its host has gone silent");
            }
            // It was called as the ward, so no rank between us is left to judge better.
            Some(Outcome::Vanished) if self.ring.ward() == Some(rank) => {
                self.ring.suspect(rank);
                self.ring.pass(rank, true);
            }
            Some(outcome) => self.ring.pass(rank, matches!(outcome, Outcome::Absent)),
        }
    }

    /// Tells the ranks that watch us, and leaves word with the nearest before us. We must have stopped
    /// listening, having taken every call.
    pub fn leave(mut self, caller: &mut Caller<'_>, has_failed: bool) {
        for serial in Vec::from_iter(self.calls.keys().copied()) {
            self.advance(caller, serial);
        }
        let farewell = self.ring.farewell(has_failed, self.calls.values().any(Call::is_news));
        self.calls.into_values().for_each(|call| call.end_with(&farewell, &caller.key));
        let (until, size) = (Instant::now() + PARTING_TIME, self.ring.size);
        let before = (1..size.min(REACH + 1)).map(|distance| self.ring.ahead(size - distance));
        let keepers = before.filter(|&to| {
            !self.ring.is_lost(to) && leave_word(caller, Note { to, ..farewell.clone() }, until)
        });
        keepers.take(KEEPERS).for_each(drop);
    }

    fn call(&mut self, caller: &mut Caller<'_>, purpose: Purpose, rank: Rank) {
        let call = caller.call(self.ring.note(purpose, rank));
        self.add(caller, call);
    }

    fn add(&mut self, caller: &mut Caller<'_>, call: Call) {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.calls.insert(self.last_serial, call);
        self.advance(caller, self.last_serial);
    }

    fn follows_a_loss_on_its_host(&self, caller: &mut Caller<'_>, rank: Rank) -> bool {
        let before = rank.checked_sub(1).unwrap_or(self.ring.size - 1);
        let mut hosts =
            |rank| caller.address(rank).map(|address| address.hosts).filter(|it| !it.is_empty());
        self.ring.is_lost(before) && hosts(rank).is_some_and(|its| hosts(before) == Some(its))
    }
}

/// Says whether it is left, or the time is up.
fn leave_word(caller: &mut Caller<'_>, note: Note, until: Instant) -> bool {
    let (mut call, mut delivered_at) = (caller.call(note), None);
    let mut pause = Duration::from_micros(50);
    loop {
        let (outcome, now) = (call.advance(caller, Token::Watch(0)), Instant::now());
        delivered_at = call.is_delivered().then(|| delivered_at.unwrap_or(now));
        let is_kept = delivered_at.is_some_and(|at| now - at >= ANSWER_TIME);
        if call.stage == Stage::Answered || is_kept || now >= until {
            return true;
        }
        if outcome.is_some() {
            return false;
        }
        std::thread::sleep(pause);
        pause = (2 * pause).min(ANSWER_TIME / 4);
    }
}
