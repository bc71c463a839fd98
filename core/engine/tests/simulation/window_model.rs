//! What must be true of windows: each attachment's accesses, done one by one on a plain vector.

use std::ops::Range as Span;

use spinwire_engine::Outcome;
use spinwire_engine::window::{READ, Range, Update, Verb, WRITE};
use zerocopy::IntoBytes;

use crate::history::POISON;
use crate::windows::{Attachment, COUNTER, Deed, Record, Window};
use crate::world::World;

/// A part of an access, which the target allows or refuses as a whole.
#[derive(Clone, Copy)]
pub enum Part {
    Put(Range),
    Get(Range),
    Update(usize, Update),
}

impl Part {
    pub fn span(&self) -> Span<usize> {
        let (offset, len) = match *self {
            Self::Put(range) | Self::Get(range) => (range.offset, range.len),
            Self::Update(offset, update) => (offset, if update.is_wide { 8 } else { 4 }),
        };
        offset..offset.saturating_add(len)
    }

    pub fn refusal(&self, window: &Window) -> Option<Outcome> {
        let (span, needs) = match self {
            Self::Get(_) | Self::Update(_, Update { verb: Verb::Load, .. }) => (self.span(), READ),
            Self::Update(_, update) if update.fetches => (self.span(), READ | WRITE),
            _ => (self.span(), WRITE),
        };
        if window.rights & needs != needs {
            Some(Outcome::NotPermitted)
        } else if span.end > window.initial.len() {
            Some(Outcome::OutOfBounds)
        } else {
            let is_misaligned = matches!(self, Self::Update(..)) && span.start % span.len() != 0;
            is_misaligned.then_some(Outcome::Misaligned)
        }
    }
}

impl Deed {
    pub fn parts(&self) -> Vec<Part> {
        match self {
            Self::Put { ranges, signal, .. } => {
                let swap =
                    |value| Update { fetches: false, ..Update::new(Verb::Swap, 8, value, 0) };
                let signal = signal.map(|it| Part::Update(it.offset, swap(it.value)));
                ranges.iter().copied().map(Part::Put).chain(signal).collect()
            }
            Self::Get(ranges) => ranges.iter().copied().map(Part::Get).collect(),
            &Self::Atomic(offset, update) => vec![Part::Update(offset, update)],
            Self::Flush | Self::Notice(_) => vec![],
        }
    }
}

impl Record {
    pub fn outcome(&self) -> Option<Outcome> {
        self.result.map(|result| result.outcome)
    }
}

macro_rules! updated {
    ($word:ty, $signed:ty, $old:expr, $update:expr) => {{
        let (old, value) = ($old as $word, $update.value as $word);
        u64::from(match $update.verb {
            Verb::Load => old,
            Verb::Add => old.wrapping_add(value),
            Verb::Swap => value,
            Verb::CompareSwap => [old, value][usize::from(old == $update.expected as $word)],
            Verb::Multiply => old.wrapping_mul(value),
            Verb::Min => old.min(value),
            Verb::Max => old.max(value),
            Verb::SignedMin => (old as $signed).min(value as $signed) as $word,
            Verb::SignedMax => (old as $signed).max(value as $signed) as $word,
            Verb::And => old & value,
            Verb::Or => old | value,
            Verb::Xor => old ^ value,
            Verb::LogicalAnd => <$word>::from(old.min(value) > 0),
            Verb::LogicalOr => <$word>::from(old.max(value) > 0),
            Verb::LogicalXor => old.min(1) ^ value.min(1),
        })
    }};
}

pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// What is known of an access's effect.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Nothing,
    Whole,
    /// Any part, but before later accesses.
    Doubtful,
    /// Any part, at any time.
    Late,
}

#[derive(Clone, Copy, PartialEq)]
enum Byte {
    Is(u8),
    Unknown,
    Unknowable,
}

fn agree(model: &[Byte], bytes: &[u8]) -> bool {
    model.iter().zip(bytes).all(|(&known, &byte)| !matches!(known, Byte::Is(it) if it != byte))
}

impl World {
    fn attachment_of(&self, record: &Record) -> (&Attachment, &Window) {
        let attachment = &self.attachments[record.attachment];
        (attachment, &self.windows[attachment.window])
    }

    fn is_honest(&self, attachment: &Attachment) -> bool {
        self.net.liar.is_none_or(|liar| liar != attachment.node && liar != attachment.target.node)
    }

    fn effect(&self, record: &Record) -> Effect {
        let is_atomic = matches!(record.deed, Deed::Atomic(..));
        match record.outcome() {
            Some(Outcome::Cancelled) => Effect::Nothing,
            Some(Outcome::NoWindow) if is_atomic => Effect::Nothing,
            None | Some(Outcome::TimedOut | Outcome::PeerLost | Outcome::NoWindow) => {
                let has_lane = self.attachments[record.attachment].lane.is_some();
                if has_lane && record.result.is_some() { Effect::Late } else { Effect::Doubtful }
            }
            _ => Effect::Whole,
        }
    }

    /// Does an attachment's accesses in order, and checks what each that is done has read.
    fn replay(&self, attachment: &Attachment, effect: impl Fn(usize) -> Effect) -> Vec<Byte> {
        let window = &self.windows[attachment.window];
        let mut model = Vec::from_iter(window.initial.iter().copied().map(Byte::Is));
        model[COUNTER].fill(Byte::Unknowable);
        for &at in &attachment.accesses {
            let (record, effect) = (&self.accesses[at], effect(at));
            if effect == Effect::Nothing || record.is_forged {
                continue;
            }
            let is_done = record.outcome() == Some(Outcome::Done);
            for part in record.deed.parts().iter().take_while(|it| it.refusal(window).is_none()) {
                let place = &mut model[part.span()];
                let new = match *part {
                    Part::Put(Range { start, len, .. }) => {
                        Some(record.bytes[start..][..len].into())
                    }
                    Part::Get(Range { start, .. }) => {
                        assert!(!is_done || agree(place, &record.bytes[start..]), "get {at}");
                        continue;
                    }
                    Part::Update(_, update) => {
                        let is_right = !is_done || !update.fetches || agree(place, &record.bytes);
                        assert!(is_right, "atomic {at} found a wrong value");
                        after(place, &update)
                    }
                };
                for (index, byte) in place.iter_mut().enumerate() {
                    *byte = match &new {
                        _ if effect == Effect::Late || *byte == Byte::Unknowable => {
                            Byte::Unknowable
                        }
                        Some(new) if effect == Effect::Whole => Byte::Is(new[index]),
                        _ => Byte::Unknown,
                    };
                }
            }
        }
        model
    }

    /// A put's bytes must be in the window now; for a flush, those of all earlier puts.
    fn check_in_place(&self, at: usize) {
        let (attachment, window) = self.attachment_of(&self.accesses[at]);
        if window.is_spoiled || !self.is_honest(attachment) {
            return;
        }
        let is_flush = matches!(self.accesses[at].deed, Deed::Flush);
        let model = self.replay(attachment, |other| {
            let record = &self.accesses[other];
            let is_covered = is_flush && other < at;
            let is_open_put = record.result.is_none() && matches!(record.deed, Deed::Put { .. });
            match self.effect(record) {
                _ if other == at || is_covered && is_open_put => Effect::Whole,
                Effect::Whole if !is_covered => Effect::Doubtful,
                effect => effect,
            }
        });
        let region = attachment.region.clone();
        assert!(agree(&model[region.clone()], &window.bytes()[region]), "{at} is not in place");
    }

    /// Whoever sees a signal finds its put in place.
    pub fn check_signals(&mut self) {
        for at in 0..self.accesses.len() {
            let record = &self.accesses[at];
            if let Deed::Put { signal: Some(signal), .. } = record.deed
                && !record.is_signalled
                && let Some(rest) = self.attachment_of(record).1.bytes().get(signal.offset..)
                && rest.starts_with(signal.value.as_bytes())
            {
                self.check_in_place(at);
                self.accesses[at].is_signalled = true;
            }
        }
    }

    /// For an access that has just ended.
    pub fn check_result(&self, at: usize) {
        let record = &self.accesses[at];
        let ((attachment, window), result) = (self.attachment_of(record), record.result.unwrap());
        let parts = record.deed.parts();
        if let Deed::Get(ranges) = &record.deed {
            let mut rest = record.bytes.clone();
            ranges.iter().for_each(|range| rest[range.start..][..range.len].fill(POISON));
            assert!(rest.iter().all(|&byte| byte == POISON), "get {at} wrote between its ranges");
        }
        if !self.is_honest(attachment) {
            return;
        }
        let is_answered = match &record.deed {
            Deed::Put { is_confirmed, .. } => *is_confirmed,
            Deed::Get(ranges) => !ranges.is_empty(),
            Deed::Atomic(..) | Deed::Flush => true,
            Deed::Notice(_) => false,
        };
        let is_absent = record.is_forged || record.came_after_close && attachment.lane.is_none();
        let verdict = match parts.iter().find_map(|part| part.refusal(window)) {
            _ if !is_answered => Outcome::Done,
            _ if is_absent => Outcome::NoWindow,
            refusal => refusal.unwrap_or(Outcome::Done),
        };
        let ends = [attachment.target.end, self.net.ends[attachment.target.end].remote];
        let is_right = match result.outcome {
            Outcome::Cancelled | Outcome::TimedOut => record.has_backed_out,
            Outcome::PeerLost => ends.iter().any(|&end| self.net.ends[end].closed.is_some()),
            Outcome::NoWindow if window.last.is_some() => !matches!(record.deed, Deed::Notice(_)),
            outcome => outcome == verdict,
        };
        assert!(is_right, "{:?} ended as {:?}", record.deed, result.outcome);
        assert_eq!(result.envelope.source, attachment.target.rank);
        match record.deed {
            _ if result.outcome != Outcome::Done => {}
            Deed::Flush | Deed::Put { is_confirmed: true, .. } => self.check_in_place(at),
            Deed::Atomic(_, update) => {
                assert_eq!(result.envelope.tag, word(&record.bytes));
                assert!(update.fetches || result.envelope.tag == 0, "it read without asking to");
            }
            Deed::Notice(notice) => {
                let head = u64::from(notice.topic) << 16 | u64::from(notice.detail);
                assert_eq!(record.bytes, [head.as_bytes(), notice.words.as_bytes()].concat());
            }
            _ => {}
        }
    }

    /// For the end of a run.
    pub fn check_windows(&self) {
        assert!(self.accesses.iter().all(|it| it.buffer.is_poisoned()), "a late or stray write");
        for (at, window) in self.windows.iter().enumerate() {
            window.check_nothing_else_was_written();
            if window.is_spoiled || self.net.liar == Some(window.node) {
                continue;
            }
            let mut model = Vec::from_iter(window.initial.iter().copied().map(Byte::Is));
            let attached = self.attachments.iter().filter(|it| it.window == at);
            let honest = Vec::from_iter(attached.filter(|it| self.is_honest(it)));
            for &attachment in &honest {
                let region = attachment.region.clone();
                // Checks the reads, for which every earlier put that is done has arrived.
                self.replay(attachment, |at| self.effect(&self.accesses[at]));
                let is_whole = window.last.is_none()
                    && [attachment.node, window.node].iter().all(|&it| self.is_sound(it));
                let own = self.replay(attachment, |at| {
                    let record = &self.accesses[at];
                    let may_be_lost = matches!(record.deed, Deed::Put { is_confirmed: false, .. });
                    match self.effect(record) {
                        Effect::Whole if may_be_lost && !is_whole => Effect::Doubtful,
                        effect => effect,
                    }
                });
                model[region.clone()].copy_from_slice(&own[region]);
            }
            if window.rights == READ | WRITE {
                self.check_counter(window, &honest);
                model[COUNTER].fill(Byte::Unknown);
            }
            assert!(agree(&model, window.bytes()), "window {at} holds wrong bytes");
        }
        (0..self.nodes.len()).for_each(|node| self.check_access_counts(node));
    }

    /// Each addition happens at most once, and finds a value that no other has found.
    fn check_counter(&self, window: &Window, attachments: &[&Attachment]) {
        let records = attachments.iter().flat_map(|it| &it.accesses).map(|&at| &self.accesses[at]);
        let additions = records.filter(|it| matches!(it.deed, Deed::Atomic(0, _)) && !it.is_forged);
        let possible = Vec::from_iter(additions.filter(|it| self.effect(it) != Effect::Nothing));
        let done = possible.iter().filter(|it| it.outcome() == Some(Outcome::Done));
        let mut found = Vec::from_iter(done.map(|it| word(&it.bytes)));
        found.sort_unstable();
        found.push(word(&window.bytes()[COUNTER]));
        assert!(found.is_sorted_by(|a, b| a < b), "the counter went {found:?}");
        assert!(found[found.len() - 1] <= possible.len() as u64, "an atomic took effect twice");
    }

    fn check_access_counts(&self, node: usize) {
        let mut counts = [0; 5];
        let own = self.accesses.iter().filter(|it| self.attachments[it.attachment].node == node);
        for record in own.filter(|it| it.outcome() == Some(Outcome::Done)) {
            let bytes = |ranges: &[Range]| ranges.iter().map(|it| it.len as u64).sum::<u64>();
            let more = match &record.deed {
                Deed::Put { ranges, .. } => [1, bytes(ranges), 0, 0, 0],
                Deed::Get(ranges) => [0, 0, 1, bytes(ranges), 0],
                Deed::Atomic(..) => [0, 0, 0, 0, 1],
                Deed::Flush | Deed::Notice(_) => [0; 5],
            };
            counts = std::array::from_fn(|at| counts[at] + more[at]);
        }
        let its = self.nodes[node].engine.counters();
        assert_eq!([its.puts, its.bytes_put, its.gets, its.bytes_got, its.atomics], counts);
    }
}

/// The bytes that an atomic leaves, if they can be known.
fn after(place: &[Byte], update: &Update) -> Option<Vec<u8>> {
    let known = place.iter().map(|&byte| if let Byte::Is(it) = byte { Some(it) } else { None });
    let old = known.collect::<Option<Vec<u8>>>().map(|bytes| word(&bytes));
    let old = old.or((update.verb == Verb::Swap).then_some(0))?;
    let new = match update.is_wide {
        true => updated!(u64, i64, old, update),
        false => updated!(u32, i32, old, update),
    };
    Some(new.to_le_bytes().into())
}
