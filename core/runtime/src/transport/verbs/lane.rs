//! An origin's queue pairs to one window.
//!
//! A stale key ends the queue pair that it is used on, so each attachment has pairs of its own, and
//! the link is not harmed. Atomics have the second, since a target may take back just those.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use spinwire_engine::window::{Posted, Update, Verb as Change, Work};
use spinwire_engine::{Destination, PeerId, Source};
use zerocopy::{FromZeros, IntoBytes};

use super::abi::{self, Wc};
use super::context::ARRIVALS;
use super::hold::Hold;
use super::link::Terms;
use super::objects::{Block, Channel};
use super::pinned::Pins;
use super::queue_pair::{QueuePair, Receives};
use super::sender::{Fault, Remote, Verb};
use crate::transport::pieces::{PIECES, Pieces};

const BOUNCE_BYTES: usize = 4096;
/// Backing out waits for at most this many bytes of each piece to cross.
const LONGEST_PIECE: usize = 1 << 20;
const DATA: usize = 0;
const ATOMICS: usize = 1;
/// It is no link's, so an event only ends a sleep.
const LABEL: usize = ARRIVALS - 1;

/// What a piece needs until it completes.
#[derive(Default)]
enum Task {
    #[default]
    None,
    Copy,
    Lent(#[expect(dead_code, reason = "held for its drop")] Hold),
    Signal,
    Add,
    /// The device has only 64-bit adding and exchanging, so this exchanges until its guess of the
    /// whole word at `address` is right. The operand lies `shift` bits up in that.
    Exchange {
        update: Update,
        address: u64,
        shift: u32,
        guess: u64,
    },
}

/// What the target has granted.
#[derive(Clone, Copy, Default)]
pub(super) struct Target {
    pub address: u64,
    pub len: u64,
    /// By queue pair. `None` if that is not, or no longer, to be used.
    pub keys: [Option<u32>; 2],
}

pub(super) struct Lane {
    /// First, so that they are destroyed before the memory that they use.
    pub pairs: [QueuePair; 2],
    bounce: Block,
    tasks: [Task; PIECES],
    pub pieces: Pieces,
    pub peer: PeerId,
    pub target: Target,
    /// A failure after which nobody knows whether an atomic or a signal took effect.
    pub fault: Option<Fault>,
    /// How many reads, writes and atomics the device has done.
    pub tally: [u64; 3],
}

pub(super) fn new_pairs(channel: &Arc<Channel>, depth: usize) -> io::Result<[QueuePair; 2]> {
    let new = || QueuePair::new(channel, Receives::None, depth, LABEL);
    Ok([new()?, new()?])
}

impl Lane {
    pub fn new(peer: PeerId, channel: &Arc<Channel>) -> io::Result<Self> {
        Ok(Self {
            pairs: new_pairs(channel, PIECES)?,
            bounce: Block::new(&channel.device, PIECES * BOUNCE_BYTES, abi::ACCESS_LOCAL_WRITE)?,
            tasks: Default::default(),
            pieces: Pieces::default(),
            peer,
            target: Target::default(),
            fault: None,
            tally: [0; 3],
        })
    }

    /// A buffer in `work` must last until its piece has completed, or the lane is dropped.
    pub fn post(
        &mut self,
        pins: &Pins,
        terms: &Terms,
        slot: u32,
        offset: u64,
        work: Work<'static>,
    ) -> Posted {
        self.reap();
        let pair = if matches!(work, Work::Atomic(_)) { ATOMICS } else { DATA };
        let Some(key) = self.target.keys[pair] else { return Posted::Unable };
        if matches!(work, Work::Drain) {
            return if self.pieces.is_busy() { Posted::Full } else { Posted::Taken(0) };
        }
        let Some(index) = self.pieces.free().filter(|_| self.fault.is_none()) else {
            return Posted::Full;
        };
        let (place, start) = (
            Remote { address: self.target.address.wrapping_add(offset), key },
            index * BOUNCE_BYTES,
        );
        let longest = LONGEST_PIECE.min(terms.max_write);
        let lend = |bytes: Source<'_>, access| {
            let bytes = Some(bytes.take(longest)).filter(|it| it.len() > BOUNCE_BYTES)?;
            // SAFETY: it is an access's buffer, which the engine keeps while a piece is lent it.
            let hold = unsafe {
                Hold::new(self.pairs[DATA].device(), pins, bytes, access, terms.register_from)
            }?;
            let span = abi::Sge {
                addr: bytes.as_ptr() as u64,
                length: bytes.len() as u32,
                lkey: hold.keys.local,
            };
            Some((span, Task::Lent(hold)))
        };
        let mut copy_to = Destination::EMPTY;
        let (verb, (span, task)) = match work {
            Work::Write(bytes) => (
                Verb::Write(place),
                lend(bytes, 0).unwrap_or_else(|| {
                    let len = self.bounce.room(start, BOUNCE_BYTES).fill(bytes);
                    (self.bounce.span(start, len), Task::Copy)
                }),
            ),
            Work::Read(room) => (
                Verb::Read(place),
                lend(room.as_source(), abi::ACCESS_LOCAL_WRITE).unwrap_or_else(|| {
                    copy_to = room.take(BOUNCE_BYTES);
                    (self.bounce.span(start, copy_to.len()), Task::Copy)
                }),
            ),
            Work::Signal(value) => {
                self.bounce.room(start, 8).fill(value.as_bytes().into());
                (Verb::Write(place), (self.bounce.span(start, 8), Task::Signal))
            }
            Work::Atomic(update) if update.is_wide && update.verb == Change::Add => {
                (Verb::Add(place, update.value), (self.bounce.span(start, 8), Task::Add))
            }
            Work::Atomic(update) => {
                let (address, shift) = (place.address & !7, 8 * (place.address % 8) as u32);
                // No device can reach such a word, so all its atomics are the processor's.
                if address < self.target.address
                    || address - self.target.address + 8 > self.target.len
                {
                    return Posted::Unable;
                }
                let guess = update.expected << shift;
                let task = Task::Exchange { update, address, shift, guess };
                (
                    exchange(&update, Remote { address, key }, shift, guess),
                    (self.bounce.span(start, 8), task),
                )
            }
            Work::Drain | Work::Leave => return Posted::Unable,
        };
        self.pieces.start(index, slot, copy_to, matches!(task, Task::Lent(_)));
        self.tasks[index] = task;
        self.start(pair, index, verb, span);
        Posted::Taken(span.length as usize)
    }

    fn start(&mut self, pair: usize, index: usize, verb: Verb, span: abi::Sge) {
        let is_inline =
            matches!(verb, Verb::Write(_)) && span.length as usize <= self.pairs[pair].inline;
        let (flags, spans) =
            (abi::SEND_SIGNALED | if is_inline { abi::SEND_INLINE } else { 0 }, [span]);
        let mut request = abi::SendWr { wr_id: index as u64, ..verb.request(&spans, flags) };
        // SAFETY: the span is in the bounce buffer or in a hold, both of which outlive the request.
        match unsafe { self.pairs[pair].post(&mut request) } {
            0 => {}
            code => return self.give_up(pair, Fault::Refused(code)),
        }
        self.tally[match verb {
            Verb::Read(_) => 0,
            Verb::Write(_) => 1,
            _ => 2,
        }] += 1;
    }

    /// Takes the completions that are there.
    pub fn reap(&mut self) {
        for pair in [DATA, ATOMICS] {
            if !self.tasks.iter().any(|task| task.pair() == Some(pair)) || self.fault.is_some() {
                continue;
            }
            let mut room = [Wc::new_zeroed(); PIECES];
            let Some(completions) = self.pairs[pair].completions.poll(&mut room) else {
                self.fault = Some(Fault::DeviceFailed);
                return;
            };
            for &Wc { wr_id, status, .. } in completions {
                match status {
                    abi::WC_SUCCESS => {
                        self.complete(wr_id as usize);
                        continue;
                    }
                    // Only a refusal shows that a request, and so all behind it, had no effect.
                    abi::WC_REM_ACCESS_ERR | abi::WC_REM_INV_REQ_ERR => self.stop(pair),
                    _ => self.give_up(pair, Fault::Completion(status)),
                }
                break;
            }
        }
    }

    fn complete(&mut self, index: usize) {
        let bounced = self.bounce.bytes(index * BOUNCE_BYTES, BOUNCE_BYTES);
        let found = bounced.take(8).read().unwrap_or_default();
        match (std::mem::take(&mut self.tasks[index]), self.target.keys[ATOMICS]) {
            (Task::None, _) => {}
            (Task::Add, _) => self.pieces.complete_atomic(index, found),
            (Task::Exchange { update, address, shift, guess }, key) => {
                let (old, new) = change(&update, shift, found);
                if found == guess || new == found || !self.pieces.is_wanted(index) {
                    return self.pieces.complete_atomic(index, old);
                }
                let Some(key) = key else { return self.pieces.fail(index) };
                self.tasks[index] = Task::Exchange { update, address, shift, guess: found };
                let verb = exchange(&update, Remote { address, key }, shift, found);
                self.start(ATOMICS, index, verb, self.bounce.span(index * BOUNCE_BYTES, 8));
            }
            _ => self.pieces.complete(index, bounced),
        }
    }

    /// Reads and writes can be done again by frames. An atomic or a signal must not be done twice.
    fn give_up(&mut self, pair: usize, fault: Fault) {
        let is_once_only =
            |task: &Task| task.pair() == Some(pair) && !matches!(task, Task::Copy | Task::Lent(_));
        match self.tasks.iter().any(is_once_only) {
            true => self.fault = Some(fault),
            false => self.stop(pair),
        }
    }

    /// Gives up a queue pair, whose work is then done by frames.
    fn stop(&mut self, pair: usize) {
        self.pairs[pair].halt();
        self.target.keys[pair] = None;
        for index in 0..PIECES {
            if self.tasks[index].pair() == Some(pair) {
                self.tasks[index] = Task::None;
                self.pieces.fail(index);
            }
        }
    }
}

impl Task {
    fn pair(&self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Copy | Self::Lent(_) | Self::Signal => Some(DATA),
            Self::Add | Self::Exchange { .. } => Some(ATOMICS),
        }
    }
}

/// The operand's old value within a whole word, and what the word is to become.
fn change(update: &Update, shift: u32, word: u64) -> (u64, u64) {
    let mask = u64::MAX >> (64 - 8 * update.bytes());
    let old = word >> shift & mask;
    (old, word & !(mask << shift) | update.applied_to(old) << shift)
}

fn exchange(update: &Update, place: Remote, shift: u32, guess: u64) -> Verb {
    Verb::Exchange(place, guess, change(update, shift, guess).1)
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.pairs.iter().for_each(QueuePair::halt);
    }
}
