//! A link's socket. Its end means the peer's, and it carries the frames that must arrive without
//! further calls when the provider cannot promise that.

#![allow(unsafe_code)]

use std::io::IoSlice;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, sockopt};
use spinwire_engine::Source;

use super::frame::{PREFIX_BYTES, Prefix, parse};
use crate::message::Rank;
use crate::sys::{Socket, stream};
use crate::transport::delivery::{Delivery, Limits};

/// Whenever a socket of this size counts as writable, it has room for a frame.
const SEND_BUFFER: usize = 256 << 10;

/// Any length that a prefix can state fits.
const READ_BUFFER: usize = PREFIX_BYTES + (1 << 16);

pub(super) struct SideSocket {
    delivery: Delivery,
    socket: Socket,
    buffer: Box<[u8]>,
    unread: std::ops::Range<usize>,
    pub may_be_readable: bool,
    pub has_ended: bool,
    /// The peer's host has gone silent. What has come is still to be read.
    is_cut_off: bool,
}

impl SideSocket {
    pub fn new(socket: Socket, limits: &Limits, rank: Rank) -> Result<Self, String> {
        let delivery = limits.adopt(&socket, rank)?;
        _ = sockopt::set_tcp_nodelay(&socket, true);
        _ = sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER);
        let buffer = vec![0; READ_BUFFER].into();
        Ok(Self {
            delivery,
            socket,
            buffer,
            unread: 0..0,
            may_be_readable: true,
            has_ended: false,
            is_cut_off: false,
        })
    }

    /// The next frame, once it is whole. It is good until the next call.
    pub fn peek(&mut self) -> Option<(Prefix, Source<'static>)> {
        if self.front().is_none() && self.may_be_readable {
            self.read();
        }
        self.front()
    }

    fn front(&self) -> Option<(Prefix, Source<'static>)> {
        let unread = &self.buffer[self.unread.clone()];
        // SAFETY: the buffer lives as long as the link, and changes only in `read`.
        parse(unsafe { Source::from_raw(unread.as_ptr(), unread.len()) })
    }

    pub fn consume(&mut self, prefix: &Prefix) {
        self.unread.start += PREFIX_BYTES + usize::from(prefix.len);
    }

    fn read(&mut self) {
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match net::recv(&self.socket, &mut self.buffer[self.unread.end..], RecvFlags::empty()) {
            Err(Errno::AGAIN | Errno::INTR) if !self.is_cut_off => self.may_be_readable = false,
            Ok((0, _)) | Err(_) => (self.may_be_readable, self.has_ended) = (false, true),
            Ok((count, _)) => self.unread.end += count,
        }
    }

    /// Reads and forgets what has come.
    pub fn discard(&mut self) {
        self.unread = 0..0;
        self.read();
    }

    /// How much the kernel took. A failure shows in reading, after the peer's last frames.
    pub fn write(&self, slices: &[IoSlice<'_>]) -> usize {
        net::sendmsg(&self.socket, slices, &mut Default::default(), SendFlags::NOSIGNAL)
            .unwrap_or(0)
    }

    fn state(&self, interest: PollFlags) -> PollFlags {
        let mut asked = [PollFd::new(&self.socket, interest)];
        _ = poll(&mut asked, Some(&Timespec::default()));
        asked[0].revents()
    }

    pub fn has_room(&self) -> bool {
        self.state(PollFlags::OUT) == PollFlags::OUT
    }

    pub fn has_hung_up(&self) -> bool {
        !self.state(PollFlags::RDHUP).is_empty()
    }

    /// Says whether the peer's host has gone silent, which ends the socket.
    pub fn check_host(&mut self, limits: &Limits, now: Instant) -> bool {
        self.is_cut_off |= limits.is_cut_off(&mut self.delivery, &self.socket, now);
        self.may_be_readable |= self.is_cut_off;
        self.is_cut_off
    }

    /// What the peer's host has yet to confirm. Closing before it has could reset the connection,
    /// and lose that.
    pub fn unacknowledged(&self) -> usize {
        if self.socket.is_local() { 0 } else { stream::unacknowledged(&self.socket) }
    }
}
