//! A link's send queue. Few requests ask for a completion, and each that does retires all before it.

#![allow(unsafe_code)]

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use spinwire_engine::Source;
use zerocopy::FromZeros;

use super::abi::{self, SendWr, Sge, Wc};
use super::budget::Plan;
use super::costs::least_time;
use super::library::Library;
use super::objects::Block;
use super::queue_pair::QueuePair;

/// In a request's identifier, above its number and the outbox's position.
const IS_BULK: u64 = 1 << 63;

/// Why a link cannot go on.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    Completion(u32),
    Refused(i32),
    DeviceFailed,
    Stuck,
    Offence(&'static str),
}

impl Fault {
    /// The first fault stands, unless it would hide an offence, which alone stops delivery.
    fn following(self, earlier: Option<Self>) -> Self {
        match (earlier, self) {
            (Some(first @ Self::Offence(_)), _) => first,
            (None, _) | (_, Self::Offence(_)) => self,
            (Some(first), _) => first,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Completion(status) => {
                let name = Library::get().map_or("", |library| library.status_name(status));
                write!(f, "the device reported \"{name}\" (status {status})")
            }
            Self::Refused(code) => {
                write!(f, "the device refused a request: {}", io::Error::from_raw_os_error(code))
            }
            Self::DeviceFailed => write!(f, "the device failed or was removed"),
            Self::Stuck => write!(f, "the device neither finished a request nor failed it"),
            Self::Offence(offence) => f.write_str(offence),
        }
    }
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    #[inline(always)]
    pub fn at(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Verb {
    /// With these 32 bits beside the bytes.
    Send(u32),
    Write(Remote),
    Read(Remote),
    /// Adds this to a word.
    Add(Remote, u64),
    /// Stores the second value in a word that holds the first.
    Exchange(Remote, u64, u64),
}

impl Verb {
    /// It points to the spans, so is good only while they are.
    #[inline(always)]
    pub fn request(self, spans: &[Sge], flags: u32) -> SendWr {
        let (opcode, immediate, remote) = match self {
            Self::Send(immediate) => (abi::WR_SEND_WITH_IMM, immediate, Remote::default()),
            Self::Write(remote) => (abi::WR_RDMA_WRITE, 0, remote),
            Self::Read(remote) => (abi::WR_RDMA_READ, 0, remote),
            Self::Add(remote, _) => (abi::WR_ATOMIC_FETCH_AND_ADD, 0, remote),
            Self::Exchange(remote, ..) => (abi::WR_ATOMIC_CMP_AND_SWP, 0, remote),
        };
        let (rkey_or_operand, swap, atomic_rkey) = match self {
            Self::Add(_, value) => (value, 0, remote.key),
            Self::Exchange(_, expected, value) => (expected, value, remote.key),
            _ => (remote.key.into(), 0, 0),
        };
        SendWr {
            sg_list: spans.as_ptr(),
            num_sge: spans.len() as _,
            opcode,
            send_flags: flags,
            imm_data: immediate.to_be(),
            remote_addr: remote.address,
            rkey_or_operand,
            swap,
            atomic_rkey,
            ..FromZeros::new_zeroed()
        }
    }
}

pub(super) struct Sender {
    /// First, so that it is destroyed before the outbox.
    pub pair: Arc<QueuePair>,
    pub outbox: Block,
    depth: u64,
    /// Requests so far; those known to be over; and those up to the last that asked to be told.
    pub posted: u64,
    pub retired: u64,
    signalled: u64,
    /// The same three for the outbox's bytes. They wrap.
    filled: u32,
    freed: u32,
    filled_at_signal: u32,
    pub bulk_retired: u64,
    pub completions: u64,
    pub fault: Option<Fault>,
    reaped: [Wc; 8],
}

impl Sender {
    pub fn new(pair: Arc<QueuePair>, plan: Plan) -> io::Result<Self> {
        Ok(Self {
            outbox: Block::new(pair.device(), plan.outbox, abi::ACCESS_LOCAL_WRITE)?,
            pair,
            depth: plan.send_depth() as u64,
            posted: 0,
            retired: 0,
            signalled: 0,
            filled: 0,
            freed: 0,
            filled_at_signal: 0,
            bulk_retired: 0,
            completions: 0,
            fault: None,
            reaped: FromZeros::new_zeroed(),
        })
    }

    #[cold]
    pub fn fail(&mut self, fault: Fault) {
        self.fault = Some(fault.following(self.fault));
    }

    pub fn awaits_completion(&self) -> bool {
        self.retired < self.signalled
    }

    /// Takes the completions that are there, and says whether there were any.
    pub fn reap(&mut self) -> bool {
        let before = self.completions;
        while self.fault.is_none() {
            let Some(completions) = self.pair.completions.poll(&mut self.reaped) else {
                self.fault = Some(Fault::DeviceFailed);
                break;
            };
            for completion in completions {
                self.completions += 1;
                if completion.status != abi::WC_SUCCESS {
                    self.fault = Some(Fault::Completion(completion.status));
                    break;
                }
                let number = (completion.wr_id >> 32) as u16;
                self.retired += u64::from(number.wrapping_sub(self.retired as u16));
                self.freed = completion.wr_id as u32;
                self.bulk_retired += u64::from(completion.wr_id & IS_BULK != 0);
            }
            if completions.len() < self.reaped.len() {
                break;
            }
        }
        self.completions != before
    }

    /// The outbox's bytes that a copy of this length takes, with those that it skips at the wrap.
    #[inline(always)]
    fn footprint(&self, len: usize) -> usize {
        let capacity = self.outbox.memory.len();
        let (left, len) =
            (capacity - (self.filled as usize & (capacity - 1)), len.next_multiple_of(64));
        if len <= left { len } else { left + len }
    }

    /// Whether there is room for this many requests, one of which copies `len` bytes. If not, a
    /// completion will come.
    #[inline(always)]
    pub fn has_room(&mut self, requests: u64, len: usize) -> bool {
        let bytes = if len <= self.pair.inline { 0 } else { self.footprint(len) };
        let fits = |this: &Self| {
            this.posted - this.retired + requests <= this.depth
                && this.filled.wrapping_sub(this.freed) as usize + bytes <= this.outbox.memory.len()
        };
        (fits(self) || (self.reap() && fits(self))) && self.fault.is_none()
    }

    /// Sends or writes a copy of two pieces. There must be room.
    #[inline(always)]
    pub fn post_copy(&mut self, verb: Verb, first: Source<'_>, second: Source<'_>) {
        let len = first.len() + second.len();
        if len <= self.pair.inline {
            let span = |piece: Source<'_>| Sge {
                addr: piece.as_ptr() as u64,
                length: piece.len() as u32,
                lkey: 0,
            };
            let spans = [span(first), span(second)];
            // Some devices read a length of zero as 2 GiB.
            let (from, to) = (usize::from(first.is_empty()), 2 - usize::from(second.is_empty()));
            let flags = if len > 0 { abi::SEND_INLINE } else { 0 };
            // SAFETY: inline bytes are copied during the call.
            return unsafe { self.post(verb, &spans[from..to], flags, 0) };
        }
        self.filled = self.filled.wrapping_add(self.footprint(len) as u32);
        let start = self.filled.wrapping_sub(len.next_multiple_of(64) as u32);
        let offset = start as usize & (self.outbox.memory.len() - 1);
        let mut room = self.outbox.room(offset, len);
        room.fill(first);
        room.skip(first.len()).fill(second);
        // SAFETY: the outbox outlives the queue pair.
        unsafe { self.post(verb, &[self.outbox.span(offset, len)], 0, 0) }
    }

    /// Writes part of a large payload, and counts it in `bulk_retired` once that is over. There
    /// must be room.
    ///
    /// # Safety
    /// The span must stay registered and readable until then, or until the link is halted.
    pub unsafe fn post_bulk(&mut self, span: Sge, to: Remote) {
        // SAFETY: as the caller promises.
        unsafe { self.post(Verb::Write(to), &[span], abi::SEND_SIGNALED, IS_BULK) }
    }

    /// Reads, and asks for a completion. There must be room.
    ///
    /// # Safety
    /// The span must lie in a block of the link.
    pub unsafe fn post_read(&mut self, span: Sge, from: Remote) {
        // SAFETY: a link's blocks outlive its queue pair's work.
        unsafe { self.post(Verb::Read(from), &[span], abi::SEND_SIGNALED, 0) }
    }

    /// How long a request takes to post, by a few empty writes. The queue must be new.
    pub fn time_posting(&mut self, anywhere: Remote) -> Duration {
        let post = || {
            // SAFETY: there are no spans.
            unsafe { self.post(Verb::Write(anywhere), &[], 0, 0) };
            Some(())
        };
        least_time(post).unwrap_or_default()
    }

    /// Sees to it that a completion will retire the first `requests`, by an empty write if need
    /// be, and says whether they are retired already.
    pub fn settle(&mut self, requests: u64, anywhere: Remote) -> bool {
        self.reap();
        if self.signalled < requests && self.has_room(1, 0) {
            // SAFETY: there are no spans.
            unsafe { self.post(Verb::Write(anywhere), &[], abi::SEND_SIGNALED, 0) }
        }
        self.retired >= requests
    }

    /// # Safety
    /// As for [`QueuePair::post`].
    #[inline(always)]
    unsafe fn post(&mut self, verb: Verb, spans: &[Sge], mut flags: u32, mark: u64) {
        self.posted += 1;
        let unsignalled_bytes = self.filled.wrapping_sub(self.filled_at_signal) as usize;
        if flags & abi::SEND_SIGNALED != 0
            || self.posted - self.signalled >= self.depth / 4
            || unsignalled_bytes >= self.outbox.memory.len() / 4
        {
            flags |= abi::SEND_SIGNALED;
            (self.signalled, self.filled_at_signal) = (self.posted, self.filled);
        }
        let wr_id = mark | u64::from(self.posted as u16) << 32 | u64::from(self.filled);
        let mut request = SendWr { wr_id, ..verb.request(spans, flags) };
        // SAFETY: as the caller promises.
        match unsafe { self.pair.post(&mut request) } {
            0 => {}
            code => self.fail(Fault::Refused(code.saturating_abs())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Fault::*;

    #[test]
    fn no_other_fault_hides_an_offence() {
        assert!(matches!(Offence("late").following(Some(Completion(12))), Offence("late")));
        assert!(matches!(Offence("late").following(Some(Offence("first"))), Offence("first")));
        assert!(matches!(Stuck.following(Some(Offence("first"))), Offence("first")));
        assert!(matches!(Stuck.following(Some(Completion(12))), Completion(12)));
    }
}
