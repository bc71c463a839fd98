//! The traffic patterns. Both processes run the same function. They match those of the
//! comparison's C driver.

use std::cell::Cell;

use anyhow::{Result, ensure};
use spinwire::op::RequestId;
use spinwire::{ANY_SOURCE, FOREVER};

use crate::case::{Case, MAX_DEPTH};
use crate::pair::Link;
use crate::payload::{self, Buffer};
use crate::window;

// The deep cases take the tags below these.
const DATA_TAG: u64 = MAX_DEPTH as u64;
const REPLY_TAG: u64 = DATA_TAG + 1;
pub const CONTROL_TAG: u64 = DATA_TAG + 2;

const WINDOW: usize = 64;
/// Checked messages need a buffer each, so large ones get a shorter window.
const CHECKED_WINDOW_BYTES: usize = 32 << 20;
const DEEP_MESSAGE_BYTES: usize = 8;

/// One case at one size, ready to run.
pub struct Traffic<'a> {
    link: Link<'a>,
    case: Case,
    size: usize,
    check: bool,
    window: usize,
    /// From one message of a window to the next; 0 if they share a buffer.
    stride: usize,
    outgoing: Buffer,
    incoming: Buffer,
    sent: u64,
    received: u64,
    scratch: Vec<RequestId>,
}

impl<'a> Traffic<'a> {
    pub fn new(link: Link<'a>, case: Case, size: usize, check: bool) -> Result<Self> {
        let (size, window, stride) = match case {
            Case::Latency | Case::Used => (size, 1, 0),
            Case::Deep | Case::DeepWild => (DEEP_MESSAGE_BYTES, size, DEEP_MESSAGE_BYTES),
            _ if check => (size, (CHECKED_WINDOW_BYTES / size.max(1)).clamp(1, WINDOW), size),
            _ => (size, WINDOW, 0),
        };
        let len = (window - 1) * stride + size;
        Ok(Self {
            link,
            case,
            size,
            check,
            window,
            stride,
            outgoing: Buffer::new(len)?,
            incoming: Buffer::new(len)?,
            sent: 0,
            received: 0,
            scratch: Vec::with_capacity(2 * window),
        })
    }

    /// Runs the pattern `repeats` times, and returns the number of messages that counts as.
    pub fn run(&mut self, repeats: u64) -> Result<u64> {
        let leads = self.link.is_leader;
        let directions = match self.case {
            Case::Latency | Case::Used => {
                (0..repeats).try_for_each(|_| self.round_trip())?;
                2
            }
            Case::Rate | Case::Bandwidth => {
                for _ in 0..repeats {
                    self.exchange_windows(leads, !leads)?;
                    acknowledge(self.link)?;
                }
                1
            }
            Case::Bidirectional => {
                (0..repeats).try_for_each(|_| self.exchange_windows(true, true))?;
                acknowledge(self.link)?;
                2
            }
            Case::Deep | Case::DeepWild => {
                let step = if leads { Self::send_last_first } else { Self::receive_at_depth };
                (0..repeats).try_for_each(|_| step(self))?;
                acknowledge(self.link)?;
                1
            }
        };
        Ok(directions * self.window as u64 * repeats)
    }

    fn round_trip(&mut self) -> Result<()> {
        if self.link.is_leader {
            self.send_one()?;
            self.receive_one()
        } else {
            self.receive_one()?;
            self.send_one()
        }
    }

    #[inline(always)]
    fn send_one(&mut self) -> Result<()> {
        if self.check {
            self.fill_window();
        } else if self.case == Case::Used {
            self.sent += 1;
            self.outgoing.bytes().fill(self.sent as u8);
        }
        Ok(self.link.endpoint.send(self.link.peer, DATA_TAG, self.outgoing.bytes(), FOREVER)?)
    }

    #[inline(always)]
    fn receive_one(&mut self) -> Result<()> {
        self.link.endpoint.recv(self.link.peer, DATA_TAG, self.incoming.bytes(), FOREVER)?;
        if self.check {
            self.verify_window()?;
        } else if self.case == Case::Used {
            self.received += 1;
            let is_whole = payload::is_all(self.incoming.bytes(), self.received as u8);
            ensure!(is_whole, "a message of {} bytes arrived damaged", self.size);
        }
        Ok(())
    }

    fn exchange_windows(&mut self, sends: bool, receives: bool) -> Result<()> {
        if self.check && sends {
            self.fill_window();
        }
        let Self { link: Link { endpoint, peer, .. }, size, window: count, stride, .. } = *self;
        let outgoing = &*self.outgoing.bytes();
        let incoming = Cell::from_mut(self.incoming.bytes()).as_slice_of_cells();
        window::complete(endpoint, &mut self.scratch, |window| {
            for index in 0..if receives { count } else { 0 } {
                window.recv(peer, DATA_TAG, &incoming[index * stride..][..size])?;
            }
            for index in 0..if sends { count } else { 0 } {
                window.send(peer, DATA_TAG, &outgoing[index * stride..][..size])?;
            }
            Ok(())
        })?;
        if self.check && receives { self.verify_window() } else { Ok(()) }
    }

    fn send_last_first(&mut self) -> Result<()> {
        if self.check {
            self.fill_window();
        }
        acknowledge(self.link)?;
        for (tag, message) in self.outgoing.bytes().chunks_exact(self.size).enumerate().rev() {
            self.link.endpoint.send(self.link.peer, tag as u64, message, FOREVER)?;
        }
        Ok(())
    }

    fn receive_at_depth(&mut self) -> Result<()> {
        let Self { link, size, case, .. } = *self;
        let incoming = Cell::from_mut(self.incoming.bytes()).as_slice_of_cells();
        window::complete(link.endpoint, &mut self.scratch, |window| {
            for (tag, room) in incoming.chunks_exact(size).enumerate() {
                let is_wild = case == Case::DeepWild && tag % 2 == 1;
                window.recv(if is_wild { ANY_SOURCE } else { link.peer }, tag as u64, room)?;
            }
            acknowledge(link)
        })?;
        if self.check { self.verify_window() } else { Ok(()) }
    }

    fn fill_window(&mut self) {
        for index in 0..self.window {
            self.sent += 1;
            let message = &mut self.outgoing.bytes()[index * self.stride..][..self.size];
            payload::fill(message, self.sent);
        }
    }

    fn verify_window(&mut self) -> Result<()> {
        for index in 0..self.window {
            self.received += 1;
            let message = &self.incoming.bytes()[index * self.stride..][..self.size];
            payload::verify(message, self.received)?;
        }
        Ok(())
    }
}

/// The leader waits until the follower has come this far.
pub fn acknowledge(link: Link<'_>) -> Result<()> {
    if link.is_leader {
        link.endpoint.recv(link.peer, REPLY_TAG, &mut [0u8; 0], FOREVER)?;
    } else {
        link.endpoint.send(link.peer, REPLY_TAG, &[0u8; 0], FOREVER)?;
    }
    Ok(())
}
