//! The launcher's end of one endpoint's channel.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{self, Errno};

use super::gathering::ChannelId;
use super::protocol;
use spinwire_sys::socket;

/// By edge, and for room only while it is wanted, so that channels are reported in the order in
/// which they ended.
const READING: EventFlags = EventFlags::IN.union(EventFlags::ET);
const WRITING_TOO: EventFlags = READING.union(EventFlags::OUT);

pub(super) struct Channel {
    pub socket: OwnedFd,
    pub has_joined: bool,
    pub received: Vec<u8>,
    pub unsent: VecDeque<Rc<[u8]>>,
    /// Of the first unsent message.
    bytes_sent: usize,
    interest: EventFlags,
}

impl Channel {
    pub fn new(socket: OwnedFd, epoll: &OwnedFd, id: ChannelId) -> io::Result<Self> {
        epoll::add(epoll, &socket, EventData::new_u64(id), READING)?;
        let (received, unsent) = Default::default();
        Ok(Self { socket, has_joined: false, received, unsent, bytes_sent: 0, interest: READING })
    }

    /// Reads all that has come, and says whether the channel is still good.
    pub fn fill(&mut self) -> bool {
        let mut buffer = [0; 1024];
        // All that an endpoint ever sends is its card and a few headers.
        while self.received.len() <= 2 * protocol::MAX_CARD_BYTES {
            match socket::receive(&self.socket, &mut buffer, drop) {
                Ok(len) => self.received.extend_from_slice(&buffer[..len]),
                Err(cause) => return cause == Errno::AGAIN,
            }
        }
        false
    }

    /// Sends what fits. Only reading decides how a channel ended, since `LEAVE` may be waiting.
    pub fn flush(&mut self, epoll: &OwnedFd, id: ChannelId) {
        while let Some(message) = self.unsent.front() {
            let Ok(len) = socket::send(&self.socket, &message[self.bytes_sent..], &[]) else {
                break;
            };
            self.bytes_sent += len;
            if self.bytes_sent == message.len() {
                self.unsent.pop_front();
                self.bytes_sent = 0;
            }
        }
        let interest = if self.unsent.is_empty() { READING } else { WRITING_TOO };
        if std::mem::replace(&mut self.interest, interest) != interest {
            // It allocates nothing, so cannot fail for a socket that is watched.
            _ = epoll::modify(epoll, &self.socket, EventData::new_u64(id), interest);
        }
    }
}
