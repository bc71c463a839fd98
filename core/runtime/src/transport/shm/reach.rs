//! The origin's end of an attachment on one host.

#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use spinwire_engine::window::{Memory, Update};
use spinwire_engine::wire::Header;
use spinwire_engine::{Destination, Outcome, Source};
use zerocopy::IntoBytes;

use super::control::{Control, Standing};
use super::errand::{Bytes, LONGEST_SHARE, Reply, SHORT, topic};
use crate::sys::{Mapping, RemoteProcess, scheduler};

/// Below this, asking the target to copy half costs more than it saves.
const SHARED_FROM: usize = 64 << 10;

/// An allocated window, which is reached by loads and stores.
pub(crate) struct Mapped {
    memory: Memory,
    control: Control,
    mapping: Mapping,
}

impl Mapped {
    /// `mapping` must have `len` bytes, and be writable if the rights include that.
    pub(super) fn new(mapping: Mapping, control: Control, len: u64, rights: u8) -> Self {
        assert!(len <= mapping.len() as u64);
        // SAFETY: the mapping has these bytes, and is kept beside the result.
        let memory = unsafe { Memory::new(mapping.start().as_ptr(), len, rights) };
        Self { memory, control, mapping }
    }

    #[inline(always)]
    pub fn standing(&self) -> Standing {
        self.control.standing()
    }

    /// Its memory, which stays when the window is closed.
    pub fn into_mapping(self) -> Mapping {
        self.mapping
    }

    /// It is good for as long as `self`.
    #[inline(always)]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }
}

/// Exposed memory, which is reached by single copy or by errands.
pub(crate) struct Copied {
    control: Control,
    number: u32,
    address: u64,
    state: Mutex<State>,
}

struct State {
    target: RemoteProcess,
    errands: u64,
    /// The target may not have come across the last of them.
    is_doubted: bool,
    is_denied: bool,
}

/// The one thread that is using an attachment's gates.
pub(crate) struct Copier<'a> {
    window: &'a Copied,
    state: MutexGuard<'a, State>,
}

/// A buffer to put from, or to get into.
pub(crate) enum Span<'a> {
    From(Source<'a>),
    To(Destination<'a>),
}

impl Span<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::From(bytes) => bytes.len(),
            Self::To(room) => room.len(),
        }
    }

    pub fn part(&mut self, start: usize, len: usize) -> Span<'_> {
        match self {
            Self::From(bytes) => Span::From(bytes.skip(start).take(len)),
            Self::To(room) => Span::To(room.reborrow().skip(start).take(len)),
        }
    }
}

/// A note for the ring.
pub(crate) struct Errand {
    pub(super) header: Header,
    words: Bytes,
    len: usize,
}

impl Errand {
    pub(super) fn payload(&self) -> Source<'_> {
        self.words.as_bytes()[..self.len].into()
    }
}

/// Why a copy was not made.
pub(crate) enum Uncopied {
    Ended(Standing),
    /// The system no longer allows it, so frames must serve.
    Denied,
    Failed(io::Error),
}

impl Copied {
    pub(super) fn new(control: Control, number: u32, address: u64, target: RemoteProcess) -> Self {
        let state = Mutex::new(State { target, errands: 0, is_doubted: false, is_denied: false });
        Self { control, number, address, state }
    }

    #[inline(always)]
    pub fn standing(&self) -> Standing {
        self.control.standing()
    }

    /// `None` once single copy has been denied.
    pub fn copier(&self) -> Option<Copier<'_>> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        (!state.is_denied).then_some(Copier { window: self, state })
    }
}

impl Copier<'_> {
    fn errand(&self, topic: u16, small: usize, offset: usize, bytes: Source<'_>) -> Option<Errand> {
        // Pairs with the store in `on_note`. One stale note is all that a computing target gets.
        let seen = || self.window.control.errands_seen().load(Acquire);
        let may_ask = !self.state.is_doubted || seen() == self.state.errands;
        let header = Header::note(topic, small as u8, self.window.number, offset as u64);
        let mut words = Bytes::default();
        let len = Destination::from(words.as_mut_bytes()).fill(bytes);
        may_ask.then_some(Errand { header, words, len })
    }

    /// The errand for a put or a get, if that is short and the target is not known to be away.
    pub fn short_errand(&self, offset: usize, span: &Span<'_>) -> Option<Errand> {
        match span {
            _ if span.len() > SHORT => None,
            Span::From(bytes) => self.errand(topic::PUT, 0, offset, *bytes),
            Span::To(room) => self.errand(topic::GET, room.len(), offset, Source::EMPTY),
        }
    }

    pub fn atomic_errand(&self, offset: usize, update: &Update) -> Option<Errand> {
        let words = [update.code().into(), update.value, update.expected];
        self.errand(topic::ATOMIC, 0, offset, words.as_bytes().into())
    }

    /// An errand has gone into the ring.
    pub fn note_asked(&mut self) {
        (self.state.errands, self.state.is_doubted) = (self.state.errands + 1, true);
    }

    /// Says whether a reply is that of the latest errand.
    #[inline(always)]
    pub fn takes(&mut self, reply: &Reply) -> bool {
        let is_it = (reply.attachment, reply.errand) == (self.window.number, self.state.errands);
        self.state.is_doubted = !is_it;
        is_it
    }

    /// Says whether the latest errand will now never be run.
    pub fn take_back(&self) -> bool {
        let (turn, end) = (self.window.control.turn(), 2 * self.state.errands);
        // Pairs with the exchange in `on_note`.
        turn.compare_exchange(end - 2, end, AcqRel, Relaxed).is_ok()
    }

    /// What the latest errand came to, once the target has run it.
    pub fn result(&mut self) -> Option<(Outcome, Bytes)> {
        is_settled(&self.window.control, self.state.errands).then_some(())?;
        self.state.is_doubted = false;
        let [verdict, bytes @ ..] = self.window.control.reply().map(|word| word.load(Relaxed));
        Some((Outcome::from_code(verdict as u32).unwrap_or(Outcome::NotPermitted), bytes))
    }

    /// Copies a span. `ask` puts an errand in the ring if it can, for the target to copy a share.
    pub fn copy(
        &mut self,
        offset: usize,
        mut span: Span<'_>,
        mut ask: impl FnMut(&Errand) -> bool,
    ) -> Result<(), Uncopied> {
        for start in (0..span.len()).step_by(2 * LONGEST_SHARE) {
            let (mut round, offset) = (span.part(start, 2 * LONGEST_SHARE), offset + start);
            let half =
                if round.len() < SHARED_FROM { round.len() } else { round.len().div_ceil(2) };
            let share = self.share_errand(offset + half, round.part(half, LONGEST_SHARE));
            let is_shared = share.is_some_and(|errand| ask(&errand));
            if is_shared {
                self.note_asked();
            }
            let own = self.copy_alone(offset, round.part(0, half));
            // Even after a failure, since the target may be using the buffer.
            let is_helped = is_shared && !self.take_back() && self.await_share();
            own?;
            if !is_helped && half < round.len() {
                self.copy_alone(offset + half, round.part(half, LONGEST_SHARE))?;
            }
        }
        Ok(())
    }

    fn share_errand(&self, offset: usize, span: Span<'_>) -> Option<Errand> {
        let (topic, start, len) = match span {
            _ if span.len() == 0 => return None,
            Span::From(bytes) => (topic::SHARE_PUT, bytes.as_ptr(), bytes.len()),
            Span::To(room) => (topic::SHARE_GET, room.as_ptr().cast_const(), room.len()),
        };
        let errand = self.errand(topic, 0, offset, (len as u64).as_bytes().into())?;
        self.window.control.buffer_gate().set_span(start.expose_provenance() as u64, len);
        Some(errand)
    }

    /// Says whether the target has copied its share.
    fn await_share(&mut self) -> bool {
        let (control, errands) = (&self.window.control, self.state.errands);
        control.buffer_gate().await_copy(&mut self.state.target, || is_settled(control, errands));
        self.result().is_some_and(|(verdict, _)| verdict == Outcome::Done)
    }

    fn copy_alone(&mut self, offset: usize, span: Span<'_>) -> Result<(), Uncopied> {
        let (control, target) = (&self.window.control, &mut self.state.target);
        let gate = control.window_gate();
        gate.set_span(self.window.address.wrapping_add(offset as u64), span.len());
        gate.enter(scheduler::thread_id());
        let copied = match span {
            _ if control.standing() != Standing::Open => Err(io::ErrorKind::NotFound.into()),
            Span::From(bytes) => target.write(bytes, gate.span),
            Span::To(room) => target.read_at(gate.span, room),
        };
        gate.leave();
        copied.map_err(|cause| match (control.standing(), cause.raw_os_error()) {
            (Standing::Open, Some(libc::EFAULT | libc::ENOMEM)) => Uncopied::Failed(cause),
            (Standing::Open, Some(libc::ESRCH)) => Uncopied::Ended(Standing::Unlinked),
            (Standing::Open, _) => {
                self.state.is_denied = true;
                Uncopied::Denied
            }
            (standing, _) => Uncopied::Ended(standing),
        })
    }
}

fn is_settled(control: &Control, errand: u64) -> bool {
    // Pairs with the store in `on_note`.
    control.turn().load(Acquire) == 2 * errand
}
