//! One extra rail: a queue pair that only writes chunks.
//!
//! That a write has completed means only that the peer's device has it. The frame that ends the
//! payload goes by another device, and could be seen first. So each write is followed by a read,
//! which the peer's device answers only once the write is in memory.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use zerocopy::FromZeros;

use super::abi::{self, SendWr, Sge, Wc};
use super::device::Device;
use super::mailbox::{NONCE, PAGE};
use super::objects::{Block, Channel};
use super::path::Path;
use super::queue_pair::{QueuePair, Receives};
use super::sender::{Fault, Remote, Verb};
use crate::transport::stripes::CHUNKS_PER_RAIL;

/// A device that has been silent for so long is asked whether it is still there.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(100);

pub(super) struct Rail {
    /// First, so that it is destroyed before the pages.
    pub pair: QueuePair,
    /// The peer reads the first page, and our own reads land in the second.
    pub pages: Block,
    /// There is one once it is connected.
    pub path: Option<Path>,
    /// Reads so far, and those that have come back. The first tests the path.
    posted: u32,
    answered: u32,
    waiting_since: Instant,
}

impl Rail {
    pub fn new(channel: &Arc<Channel>, nonce: u64) -> io::Result<Self> {
        let access = abi::ACCESS_LOCAL_WRITE | abi::ACCESS_REMOTE_READ;
        let mut pages = Block::new(&channel.device, 2 * PAGE, access)?;
        pages.room(NONCE, 8).fill(nonce.to_ne_bytes()[..].into());
        let pair = QueuePair::new(channel, Receives::None, 2 * CHUNKS_PER_RAIL + 1, 0)?;
        Ok(Self { pair, pages, path: None, posted: 0, answered: 0, waiting_since: Instant::now() })
    }

    pub fn device(&self) -> &Arc<Device> {
        self.pair.device()
    }

    pub fn is_waiting(&self) -> bool {
        self.posted != self.answered
    }

    /// Reads all of the peer's page, which takes packets of the full size.
    pub fn start_trial(&mut self) -> Result<(), Fault> {
        // SAFETY: there is no write.
        unsafe { self.post(None, PAGE) }
    }

    /// # Safety
    /// The span must stay registered and readable until [`reap`](Self::reap) has counted it, or
    /// the queue pair is halted.
    pub unsafe fn write(&mut self, span: Sge, to: Remote) -> Result<(), Fault> {
        // SAFETY: as the caller promises.
        unsafe { self.post(Some((span, to)), 8) }
    }

    /// Posts both requests with one doorbell.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    unsafe fn post(&mut self, write: Option<(Sge, Remote)>, read_len: usize) -> Result<(), Fault> {
        let page = self.path.as_ref().ok_or(Fault::Refused(libc::ENOTCONN))?.page;
        let (landing, payload) = ([self.pages.span(PAGE, read_len)], write.map(|it| [it.0]));
        let mut read = Verb::Read(page).request(&landing, abi::SEND_SIGNALED);
        let mut first = match write.zip(payload.as_ref()) {
            Some(((_, to), spans)) => {
                SendWr { next: &raw mut read, ..Verb::Write(to).request(spans, 0) }
            }
            None => read,
        };
        if !self.is_waiting() {
            self.waiting_since = Instant::now();
        }
        // SAFETY: the pages outlive the queue pair, and the caller vouches for the payload.
        match unsafe { self.pair.post(&mut first) } {
            0 => self.posted = self.posted.wrapping_add(1),
            code => return Err(Fault::Refused(code.saturating_abs())),
        }
        Ok(())
    }

    /// If more reads have come back: how many chunks have landed in all. The count wraps.
    pub fn reap(&mut self) -> Result<Option<u32>, Fault> {
        let Some(path) = self.path.as_ref().filter(|_| self.is_waiting()) else { return Ok(None) };
        let mut room: [Wc; CHUNKS_PER_RAIL] = FromZeros::new_zeroed();
        let completions = self.pair.completions.poll(&mut room).ok_or(Fault::DeviceFailed)?;
        if let Some(failed) = completions.iter().find(|it| it.status != abi::WC_SUCCESS) {
            return Err(Fault::Completion(failed.status));
        }
        if completions.is_empty() {
            let silence = self.waiting_since.elapsed();
            if silence > SUSPICIOUS_SILENCE {
                self.device().take_events();
            }
            return match silence > path.patience() {
                _ if self.device().is_dead() => Err(Fault::DeviceFailed),
                true => Err(Fault::Stuck),
                false => Ok(None),
            };
        }
        if self.pages.bytes(PAGE + NONCE, 8).read() != Some(path.nonce) {
            return Err(Fault::Offence("the bytes that came were not the peer's"));
        }
        self.answered = self.answered.wrapping_add(completions.len() as u32);
        self.waiting_since = Instant::now();
        Ok(Some(self.answered.wrapping_sub(1)))
    }
}
