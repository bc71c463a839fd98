//! What one rank knows of which others have closed or died. It does no I/O.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::note::{Note, Purpose};
use crate::message::Rank;

/// A closing rank looks this far back for one to leave word with. So a rank that is further ahead,
/// and absent, may have closed in good order.
pub const REACH: u32 = 64;

/// How long a rank that has stopped listening may take to leave that word.
const SUSPICION: Duration = Duration::from_secs(5);

/// So that a note fits a message. Any one loss ends a receive from any source.
const MOST_LOSSES_TOLD: usize = 700;

pub struct Ring {
    pub own: Rank,
    pub size: u32,
    /// How far ahead the nearest rank is that may still be there.
    ward: u32,
    /// A rank between that one and us could not be reached, and may have been left the word.
    has_blind_spot: bool,
    /// Only those within reach ahead.
    closed: BTreeSet<Rank>,
    lost: BTreeSet<Rank>,
    /// Ranks that are absent, and when that counts as a loss.
    suspects: Vec<(Rank, Instant)>,
    /// How many ranks, going on from `told`, have yet to be sent our losses.
    untold: u32,
    told: Rank,
    /// Losses that the engine has yet to hear of, and the signs of them.
    pub fresh: Vec<(Rank, &'static str)>,
}

impl Ring {
    pub fn new(own: Rank, size: u32) -> Self {
        let (has_blind_spot, closed, lost, suspects, fresh) = Default::default();
        Self {
            own,
            size,
            ward: 1,
            has_blind_spot,
            closed,
            lost,
            suspects,
            untold: 0,
            told: own,
            fresh,
        }
    }

    pub fn ahead(&self, distance: u32) -> Rank {
        ((u64::from(self.own) + u64::from(distance)) % u64::from(self.size)) as Rank
    }

    pub fn is_lost(&self, rank: Rank) -> bool {
        self.lost.contains(&rank)
    }

    fn is_gone(&self, rank: Rank) -> bool {
        self.closed.contains(&rank) || self.is_lost(rank)
    }

    /// The rank that we must watch.
    pub fn ward(&mut self) -> Option<Rank> {
        while self.ward < self.size && self.is_gone(self.ahead(self.ward)) {
            self.ward += 1;
        }
        (self.ward < self.size).then(|| self.ahead(self.ward))
    }

    /// A call to this rank found nothing, or could not be made.
    pub fn pass(&mut self, rank: Rank, is_absent: bool) {
        if self.ward() == Some(rank) {
            self.has_blind_spot |= !is_absent;
            if self.ward <= REACH && !self.has_blind_spot {
                self.suspect(rank);
            }
            self.ward += 1;
        }
    }

    /// It is a loss, unless word comes that it closed.
    pub fn suspect(&mut self, rank: Rank) {
        self.suspects.push((rank, Instant::now() + SUSPICION));
    }

    pub fn lose(&mut self, rank: Rank, spreads: bool, sign: &'static str) {
        if rank < self.size && rank != self.own && !self.closed.contains(&rank) {
            let is_new = self.lost.insert(rank);
            self.fresh.extend(is_new.then_some((rank, sign)));
            if spreads && is_new {
                self.untold = self.size;
            }
        }
    }

    pub fn hear(&mut self, note: &Note) {
        let is_within_reach = |&&rank: &&Rank| {
            rank < self.size
                && (u64::from(rank) + u64::from(self.size - self.own)) % u64::from(self.size)
                    <= REACH.into()
        };
        let closed = Vec::from_iter(note.closed.iter().filter(is_within_reach));
        self.closed.extend(closed);
        for &rank in &note.lost {
            self.lose(rank, false, "another rank saw it fail, or end without closing");
        }
        if note.purpose == Purpose::Farewell && !note.lost.is_empty() {
            self.untold = self.size;
        }
    }

    /// When the next suspect's time is up.
    pub fn verdict_at(&self) -> Option<Instant> {
        self.suspects.first().map(|&(_, at)| at)
    }

    /// Every word that was left with us must have been heard.
    pub fn judge(&mut self, now: Instant) {
        for (rank, _) in Vec::from_iter(self.suspects.extract_if(.., |(_, at)| *at <= now)) {
            self.lose(rank, true, "it has ended, and no rank has word that it closed");
        }
    }

    pub fn next_to_tell(&mut self) -> Option<Rank> {
        while self.untold > 0 {
            (self.untold, self.told) = (self.untold - 1, (self.told + 1) % self.size);
            if self.told != self.own && !self.is_gone(self.told) {
                return Some(self.told);
            }
        }
        None
    }

    pub fn note(&self, purpose: Purpose, to: Rank) -> Note {
        let lost =
            self.lost.iter().take(if purpose == Purpose::News { MOST_LOSSES_TOLD } else { 0 });
        Note { purpose, from: self.own, to, closed: Vec::new(), lost: lost.copied().collect() }
    }

    /// It hands on our losses if we are still telling others of them.
    pub fn farewell(&self, has_failed: bool, is_telling: bool) -> Note {
        let mut note = self.note(Purpose::News, self.own);
        if !is_telling && self.untold == 0 {
            note.lost.clear();
        }
        note.closed.extend(&self.closed);
        if has_failed { &mut note.lost } else { &mut note.closed }.push(self.own);
        Note { purpose: Purpose::Farewell, ..note }
    }
}
