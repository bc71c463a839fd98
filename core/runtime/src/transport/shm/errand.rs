//! What an origin asks of a target that is polling, since that beats a system call of its own.
//!
//! An errand is a note in the ring. Whichever end moves the turn first has it: the target to run
//! it, or the origin to take it back and copy by itself. So the target never needs to call.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use spinwire_engine::window::{Memory, Update, WRITE};
use spinwire_engine::wire::Header;
use spinwire_engine::{Destination, Outcome, Source};
use zerocopy::IntoBytes;

use super::control::{Control, Standing};
use crate::sys::{RemoteProcess, scheduler};

/// The longest put or get that travels in the ring.
pub(super) const SHORT: usize = size_of::<Bytes>();
/// The most that the target copies for one errand.
pub(super) const LONGEST_SHARE: usize = 512 << 10;

pub(super) type Bytes = [u64; 4];

/// The topics of notes. Each has the attachment's number, and an offset.
pub(super) mod topic {
    /// Carries the bytes.
    pub const PUT: u16 = 0;
    /// Its small number is the length.
    pub const GET: u16 = 1;
    /// Carries the update's code and its operands.
    pub const ATOMIC: u16 = 2;
    /// The target copies from or to the origin's buffer. Each carries the length.
    pub const SHARE_PUT: u16 = 3;
    pub const SHARE_GET: u16 = 4;
    /// Has the errand's number in place of an offset, and the verdict. Carries the result.
    pub const REPLY: u16 = 5;
}

/// What an errand came to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reply {
    pub attachment: u32,
    pub errand: u64,
    pub verdict: Outcome,
    pub bytes: Bytes,
}

impl Reply {
    pub(super) fn header(&self) -> Header {
        Header::note(topic::REPLY, self.verdict.code() as u8, self.attachment, self.errand)
    }
}

/// The target's end of an attachment.
pub(super) struct Served {
    pub number: u32,
    pub window: u64,
    pub memory: Memory,
    pub control: Control,
    /// Unless the window is mapped.
    pub origin: Option<RemoteProcess>,
    pub errands: u64,
}

/// A link's attachments.
#[derive(Default)]
pub(super) struct Errands {
    /// By number.
    pub served: Vec<Served>,
    /// The latest that has come.
    pub reply: Reply,
    /// The one that is about to be sent.
    pub owed: Option<Reply>,
}

impl Errands {
    pub fn place(&self, number: u32) -> Result<usize, usize> {
        self.served.binary_search_by_key(&number, |served| served.number)
    }

    /// Takes a note, and gives the reply to send. One that makes no sense is ignored, as the window
    /// may have been closed.
    #[inline(never)]
    pub fn on_note(&mut self, header: Header, payload: Source<'_>) -> Option<Reply> {
        let (topic, small, attachment, word) = header.as_note()?;
        if topic == topic::REPLY {
            let verdict = Outcome::from_code(small.into())?;
            self.reply = Reply { attachment, errand: word, verdict, bytes: payload.read()? };
            return None;
        }
        let place = self.place(attachment).ok()?;
        let served = &mut self.served[place];
        served.errands += 1;
        let (errand, mut bytes) = (served.errands, Bytes::default());
        let is_share = matches!(topic, topic::SHARE_PUT | topic::SHARE_GET);
        if is_share {
            served.control.buffer_gate().enter(scheduler::thread_id());
        }
        // Pairs with the origin's exchange in `take_back`.
        let claimed =
            served.control.turn().compare_exchange(2 * errand - 2, 2 * errand - 1, AcqRel, Relaxed);
        let ran = claimed.ok().map(|_| served.run((topic, small, word), payload, &mut bytes));
        let verdict = ran.map(|ran| ran.err().unwrap_or_default());
        if let Some(verdict) = verdict {
            let words = [verdict.code().into()].into_iter().chain(bytes);
            served
                .control
                .reply()
                .into_iter()
                .zip(words)
                .for_each(|(place, word)| place.store(word, Relaxed));
            // Pairs with the load in `is_settled`.
            served.control.turn().store(2 * errand, Release);
        }
        // Pairs with the load in `may_ask`.
        served.control.errands_seen().store(errand, Release);
        verdict.filter(|_| !is_share).map(|verdict| Reply { attachment, errand, verdict, bytes })
    }
}

impl Served {
    fn run(
        &mut self,
        (topic, small, offset): (u16, u8, u64),
        payload: Source<'_>,
        result: &mut Bytes,
    ) -> Result<(), Outcome> {
        const SENSELESS: Outcome = Outcome::NotPermitted;
        match topic {
            topic::PUT => self.memory.put(offset, payload),
            topic::GET => {
                self.memory.get(offset, Destination::from(result.as_mut_bytes()).take(small.into()))
            }
            topic::ATOMIC => {
                let [code, operands @ ..]: [u64; 3] = payload.read().ok_or(SENSELESS)?;
                let update = Update::from_code(code as u32, operands).ok_or(SENSELESS)?;
                self.memory.update(offset, &update).map(|old| result[0] = old)
            }
            _ => {
                let len =
                    payload.read().filter(|&len| len <= LONGEST_SHARE as u64).ok_or(SENSELESS)?;
                let (origin, gate) =
                    (self.origin.as_mut().ok_or(SENSELESS)?, self.control.buffer_gate());
                let copied = if topic == topic::SHARE_PUT {
                    let start = self.memory.locate(offset, len, WRITE)?;
                    // SAFETY: the span is in an open window that peers may write.
                    origin.read_at(gate.span, unsafe { Destination::from_raw(start, len as usize) })
                } else {
                    origin.write(self.memory.source(offset, len)?, gate.span)
                };
                copied.map_err(|_| SENSELESS)
            }
        }
    }

    /// On return the origin copies nothing more.
    pub fn end(&mut self, standing: Standing) {
        self.control.end(standing);
        if let Some(origin) = &mut self.origin {
            let gate = self.control.window_gate();
            gate.await_copy(origin, || !gate.is_in_use());
        }
    }
}
