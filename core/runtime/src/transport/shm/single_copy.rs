//! Moves a large payload straight between two processes' buffers, with both of them copying.
//!
//! The receiver describes its buffer in the segment, then reads chunks from the front. The sender,
//! if it is polling, writes chunks from the back. Each takes a chunk by compare-and-swap on one
//! word. The message is delivered when the receiver marks the offer as taken; a sender that
//! withdraws clears the same word, so exactly one of them wins.
//!
//! A sender can be stopped with a chunk in hand. The kernel reads the chunk's target from the
//! segment when the write begins, so the receiver can empty it, and then copy that chunk itself.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use spinwire_engine::wire::Key;
use spinwire_engine::{Destination, Pull, Released, Source};

use super::segment::{OFFERS, Segment};
use crate::sys::{RemoteProcess, scheduler};

const TAKEN: u64 = 1 << 63;

/// Marks the token in the key of a part that is not the payload's last.
const NOT_LAST: u64 = 1 << 62;

/// A few milliseconds of copying.
const PART_BYTES: usize = 16 << 20;

/// What one call reads while the sender has payloads to fetch from us, and so is unlikely to help.
const UNAIDED_BYTES: usize = 1 << 20;

/// Added to `helped` for a chunk that the sender took on and could not write.
const SPOILED: u64 = 1 << 32;

const MOST_CHUNKS: usize = (1 << 24) - 1;

/// Two halves where that is worth two system calls; else small enough to bound a round of progress.
fn chunk_bytes(len: usize) -> usize {
    let bytes = len.div_ceil(2).clamp(16 << 10, 256 << 10).max(len.div_ceil(MOST_CHUNKS));
    bytes.next_multiple_of(4096)
}

/// See [`Transport::part`](spinwire_engine::Transport::part).
pub(in crate::transport) fn part([address, token]: Key, rest: Range<usize>) -> (Key, usize) {
    let end = rest.end.min(rest.start + PART_BYTES);
    let token = if end < rest.end { token | NOT_LAST } else { token & !NOT_LAST };
    ([address.wrapping_add(rest.start as u64), token], end)
}

/// The chunks `front..back` of the pull with this serial number.
#[derive(Clone, Copy)]
struct Unclaimed {
    serial: u16,
    front: usize,
    back: usize,
}

impl Unclaimed {
    fn from_word(word: u64) -> Self {
        let field = |shift: u32| (word >> shift) as usize & MOST_CHUNKS;
        Self { serial: (word >> 48) as u16, front: field(24), back: field(0) }
    }

    fn to_word(self) -> u64 {
        u64::from(self.serial) << 48 | (self.front as u64) << 24 | self.back as u64
    }
}

#[derive(Clone, Copy, Default)]
struct Offered {
    token: u64,
    slot: u32,
    bytes: Source<'static>,
}

/// Our own record of the pull under way; what the segment says of it is not trusted.
struct Pulling {
    slot: u32,
    chunks: usize,
    /// How many we take on at once.
    stride: usize,
    /// We have read the chunks before this one.
    front: usize,
    /// Set once nothing is unclaimed: the sender took on the chunks from here on.
    helper_from: Option<usize>,
    has_failed: bool,
    /// The tick in which we began to wait for the sender, or last looked whether it is stopped.
    looked_at: Option<u64>,
}

pub(super) struct Copier {
    /// The peer, or why we cannot reach its memory.
    pub process: io::Result<RemoteProcess>,
    peer_can_pull: bool,
    offers: [Offered; OFFERS],
    /// A bit for each of `offers`.
    open: u128,
    offers_made: u64,
    pulling: Option<Pulling>,
    /// A pull has ended since the last chance to help, so the next may be about to start.
    has_just_pulled: bool,
    pulls_made: u16,
}

impl Copier {
    pub fn new(process: io::Result<RemoteProcess>, peer_can_pull: bool) -> Self {
        let offers = [Offered::default(); OFFERS];
        Self {
            process,
            peer_can_pull,
            offers,
            open: 0,
            offers_made: 0,
            pulling: None,
            has_just_pulled: false,
            // Close to wrapping, so that tests cross the wrap.
            pulls_made: u16::MAX - 4,
        }
    }

    pub fn open_offers(&self) -> usize {
        self.open.count_ones() as usize
    }

    pub fn offer(&mut self, segment: &Segment, slot: u32, bytes: Source<'static>) -> Option<Key> {
        let index = self.open.trailing_ones() as usize;
        let offer = self.offers.get_mut(index).filter(|_| self.peer_can_pull)?;
        self.offers_made += 1;
        let token = self.offers_made * OFFERS as u64 + index as u64;
        *offer = Offered { token, slot, bytes };
        self.open |= 1 << index;
        // The frame that announces it publishes this.
        segment.ours().offer(token).store(token, Relaxed);
        Some([bytes.as_ptr().expose_provenance() as u64, token])
    }

    /// Ends an operation's offer or pull; `None` if it has no offer.
    pub fn release(&mut self, segment: &Segment, slot: u32) -> Option<Released> {
        if self.pulling.as_ref().is_some_and(|pulling| pulling.slot == slot) {
            self.drop_pull(segment);
        }
        let is_it = |&index: &usize| self.open >> index & 1 != 0 && self.offers[index].slot == slot;
        let index = (self.open.trailing_zeros() as usize..OFFERS).find(is_it)?;
        self.open &= !(1 << index);
        let token = std::mem::take(&mut self.offers[index]).token;
        // Pairs with the exchange in `pull`: either its reads came first, or it sees this.
        let was_taken = segment.ours().offer(token).swap(0, AcqRel) == token | TAKEN;
        Some(if was_taken { Released::Taken } else { Released::Untaken })
    }

    /// Writes one chunk of what the peer is pulling from us, and says whether there was one.
    pub fn help(&mut self, segment: &Segment) -> bool {
        // With pulls of our own both cores are busy, and helping only takes the peer's cache lines.
        if std::mem::take(&mut self.has_just_pulled) || self.is_pulling() {
            return false;
        }
        let (true, Ok(process)) = (self.open != 0, &mut self.process) else { return false };
        let pull = segment.theirs();
        // Pairs with the store in `start_pull`.
        let word = pull.unclaimed().load(Acquire);
        let Unclaimed { serial, front, back } = Unclaimed::from_word(word);
        if front >= back {
            return false;
        }
        let token = pull.pulled_offer().load(Relaxed);
        let (address, len) = (pull.pull_address().load(Relaxed), pull.pull_len().load(Relaxed));
        let offer = &self.offers[token as usize % OFFERS];
        let offset =
            (pull.pull_source().load(Relaxed) as usize).wrapping_sub(offer.bytes.as_ptr().addr());
        if offer.token != token {
            return false;
        }
        let bytes = offer.bytes.skip(offset).take(len as usize);
        let chunk = chunk_bytes(bytes.len());
        let start = chunk.saturating_mul(back - 1);
        let (piece, target) = (bytes.skip(start).take(chunk), pull.helper_target());
        target[0].store(address.wrapping_add(start as u64), Relaxed);
        target[1].store(piece.len() as u64, Relaxed);
        pull.helper_thread().store(scheduler::thread_id().into(), Relaxed);
        // If the word is unchanged, the fields were this pull's. Pairs with `claim_front`, and with
        // `stop_pull`, to which it publishes the target.
        if pull.unclaimed().compare_exchange(word, word - 1, AcqRel, Relaxed).is_err() {
            return false;
        }
        let written = process.write(piece, target);
        let count = if written.is_ok() { 1 } else { 1 + SPOILED };
        // Pairs with the load in `help_received`. A pull that was taken back must not count it.
        _ = pull.helped().fetch_update(Release, Relaxed, |helped| {
            (helped >> 48 == u64::from(serial)).then(|| helped.wrapping_add(count))
        });
        self.note(written);
        true
    }

    pub fn is_pulling(&self) -> bool {
        self.pulling.is_some()
    }

    pub fn pull(
        &mut self,
        segment: &Segment,
        slot: u32,
        [address, token]: Key,
        buffer: Destination<'_>,
    ) -> Pull {
        let (is_last, token) = (token & NOT_LAST == 0, token & !NOT_LAST);
        let is_offered = segment.theirs().offer(token).load(Relaxed) == token;
        if self.pulling.is_none() {
            if !is_offered || self.process.is_err() {
                return Pull::Failed;
            }
            self.start_pull(segment, slot, [address, token], &buffer);
        }
        if !is_offered {
            self.stop_pull(segment);
        }
        let chunk = chunk_bytes(buffer.len());
        if let Some(claimed) = self.claim_front(segment) {
            let start = claimed.start * chunk;
            let piece = buffer.skip(start).take(claimed.len() * chunk);
            let from = address.wrapping_add(start as u64);
            let read = self.process.as_mut().ok().map(|process| process.read(from, piece));
            if !read.is_some_and(|read| self.note(read)) {
                self.stop_pull(segment);
            }
            // Pairs with the swap in `release`: if the read saw the buffer reused, this sees why.
            fence(SeqCst);
            if segment.theirs().offer(token).load(Acquire) != token {
                self.drop_pull(segment);
                return Pull::Spoiled;
            }
            return Pull::Advanced;
        }
        let Some(is_whole) = self.help_received(segment) else {
            // The pull then starts again.
            return if self.take_back_from_stopped(segment) {
                Pull::Advanced
            } else {
                Pull::Waiting
            };
        };
        (self.pulling, self.has_just_pulled) = (None, true);
        // Pairs with the swap in `release`.
        let offer = segment.theirs().offer(token);
        let state = if is_last { token | TAKEN } else { token };
        match is_whole && offer.compare_exchange(token, state, AcqRel, Relaxed).is_ok() {
            true => Pull::Done,
            false => Pull::Failed,
        }
    }

    fn start_pull(
        &mut self,
        segment: &Segment,
        slot: u32,
        [address, token]: Key,
        buffer: &Destination<'_>,
    ) {
        let chunk = chunk_bytes(buffer.len());
        let chunks = buffer.len().div_ceil(chunk);
        let stride = if self.open == 0 { 1 } else { (UNAIDED_BYTES / chunk).max(1) };
        self.pulls_made = self.pulls_made.wrapping_add(1);
        self.pulling = Some(Pulling {
            slot,
            chunks,
            stride,
            front: 0,
            helper_from: None,
            has_failed: false,
            looked_at: None,
        });
        let pull = segment.ours();
        pull.pulled_offer().store(token, Relaxed);
        pull.pull_address().store(buffer.as_ptr().expose_provenance() as u64, Relaxed);
        pull.pull_source().store(address, Relaxed);
        pull.pull_len().store(buffer.len() as u64, Relaxed);
        pull.helped().store(u64::from(self.pulls_made) << 48, Relaxed);
        // The first stride is ours from the start. Pairs with the load in `help`.
        let unclaimed =
            Unclaimed { serial: self.pulls_made, front: stride.min(chunks), back: chunks };
        pull.unclaimed().store(unclaimed.to_word(), Release);
    }

    fn claim_front(&mut self, segment: &Segment) -> Option<Range<usize>> {
        let pulling = self.pulling.as_mut().filter(|pulling| pulling.helper_from.is_none())?;
        let index = pulling.front;
        let mut end = pulling.chunks.min(index + pulling.stride);
        let advance = |word| {
            let unclaimed = Unclaimed::from_word(word);
            end = end.min(unclaimed.back);
            (index < end).then(|| Unclaimed { front: end, ..unclaimed }.to_word())
        };
        // Pairs with the exchange in `help`.
        let claim = || segment.ours().unclaimed().fetch_update(AcqRel, Acquire, advance).is_ok();
        if index < pulling.chunks && (index == 0 || claim()) {
            pulling.front = end;
            return Some(index..end);
        }
        pulling.helper_from = Some(index);
        None
    }

    /// Fails the pull under way. The sender can take on no more of it.
    pub fn stop_pull(&mut self, segment: &Segment) {
        let Some(pulling) = &mut self.pulling else { return };
        pulling.has_failed = true;
        // Pairs with the exchange in `help`.
        let back = Unclaimed::from_word(segment.ours().unclaimed().swap(0, AcqRel)).back;
        pulling.helper_from.get_or_insert(back.min(pulling.chunks));
    }

    /// Forgets a pull whose sender has ended the offer, and so has stopped writing.
    fn drop_pull(&mut self, segment: &Segment) {
        self.stop_pull(segment);
        self.pulling = None;
    }

    /// Once the sender no longer writes to our buffer, whether the payload is whole.
    pub fn help_received(&self, segment: &Segment) -> Option<bool> {
        let Some(pulling) = &self.pulling else { return Some(false) };
        let owed = pulling.chunks - pulling.helper_from?;
        // Pairs with the addition in `help`.
        let helped = segment.ours().helped().load(Acquire) % (1 << 48);
        ((helped % SPOILED) as usize >= owed).then_some(helped < SPOILED && !pulling.has_failed)
    }

    /// Forgets the pull if its sender is stopped, after which that writes nothing more for it.
    pub fn take_back_from_stopped(&mut self, segment: &Segment) -> bool {
        let (Some(pulling), Ok(process)) = (&mut self.pulling, &self.process) else { return false };
        let (tick, pull) = (scheduler::tick(), segment.ours());
        let is_stopped = || process.is_stopped(pull.helper_thread().load(Relaxed) as u32);
        if pulling.looked_at.replace(tick).is_none_or(|last| last == tick) || !is_stopped() {
            return false;
        }
        // Pairs with the exchange in `help`. The system calls below order the store.
        pull.unclaimed().swap(0, AcqRel);
        pull.helper_target()[1].store(0, SeqCst);
        // A stopped thread is not inside a write, and its next one will find nothing to do.
        self.pulling.take_if(|_| is_stopped()).is_some()
    }

    /// Says whether a copy worked. A bad address fails one message; anything else is for good.
    fn note(&mut self, copied: io::Result<()>) -> bool {
        let Err(cause) = copied else { return true };
        if cause.raw_os_error() != Some(libc::EFAULT) {
            self.process = Err(cause);
        }
        false
    }
}
