//! How a link ends. The socket that it was made over stays open beside it: a peer that closes
//! writes there how many frames it has sent, and the socket's end means the peer's. Its keepalives
//! also notice a host that has gone silent.

use std::time::{Duration, Instant};

use spinwire_engine::Departure;

use super::context::DeviceContext;
use super::link::Link;
use super::sender::Fault;
use crate::message::Rank;
use crate::sys::Socket;
use crate::transport::Undelivered;

/// A device may acknowledge a frame a moment before it shows it to us.
const LAST_FRAMES_WAIT: Duration = Duration::from_millis(200);

pub(super) struct SideSocket {
    pub socket: Socket,
    farewell: [u8; 8],
    heard: usize,
    hung_up_at: Option<Instant>,
    /// Once the link is broken: when the device context will have shown all that came before.
    horizon: Option<u64>,
}

impl SideSocket {
    pub fn new(socket: Socket) -> Self {
        Self { socket, farewell: [0; 8], heard: 0, hung_up_at: None, horizon: None }
    }

    pub fn listen(&mut self) {
        while self.hung_up_at.is_none() {
            let mut surplus = [0];
            let room = if self.heard < 8 { &mut self.farewell[self.heard..] } else { &mut surplus };
            match self.socket.receive(room, drop) {
                Ok(0) => return,
                Ok(len) if self.heard < 8 => self.heard += len,
                _ => {
                    self.socket.unwatch();
                    self.hung_up_at = Some(Instant::now());
                }
            }
        }
    }

    /// How many frames the peer had sent, if it has closed on purpose.
    fn last_frame(&self) -> Option<u64> {
        (self.heard == 8).then(|| u64::from_le_bytes(self.farewell))
    }

    /// Whether nothing that we send will be read.
    fn is_deaf(&self) -> bool {
        self.heard > 0 || self.hung_up_at.is_some()
    }
}

impl Link {
    #[inline(always)]
    pub fn is_ending(&self) -> bool {
        self.sender.fault.is_some()
            || self.side_socket.as_ref().is_some_and(|side_socket| {
                side_socket.hung_up_at.is_some()
                    || side_socket.last_frame().is_some_and(|last| last <= self.read)
            })
    }

    /// How the link has ended, once every frame that will ever come has been read.
    #[cold]
    pub fn departure(&mut self, context: &DeviceContext) -> Option<Departure> {
        let side_socket = self.side_socket.as_mut()?;
        if let Some(Fault::Offence(offence)) = self.sender.fault {
            return Some(Departure::Misbehaved(offence));
        }
        side_socket.listen();
        if side_socket.last_frame().is_some_and(|last| last <= self.read) {
            return Some(Departure::Closed);
        }
        let just_hung_up = side_socket.hung_up_at.is_some_and(|at| at.elapsed() < LAST_FRAMES_WAIT);
        if just_hung_up && side_socket.last_frame().is_some() {
            return None;
        }
        let horizon = *side_socket.horizon.get_or_insert(context.horizon());
        let is_drained = context.taken >= horizon && self.mailbox.peek(self.read).is_none();
        is_drained.then_some(Departure::Lost)
    }

    /// Whether work that needs only the two devices can still be done. If not, the link is ending.
    pub fn is_device_working(&mut self, is_overdue: bool) -> bool {
        let Some(side_socket) = &mut self.side_socket else { return false };
        side_socket.listen();
        let device = self.sender.pair.device();
        device.take_events();
        if device.is_dead() {
            self.sender.fail(Fault::DeviceFailed);
        }
        if is_overdue {
            self.sender.fail(Fault::Stuck);
        }
        self.sender.fault.is_none() && side_socket.hung_up_at.is_none()
    }

    /// Waits until the peer's device has all that was sent, and says whether it has.
    pub fn await_delivery(&mut self, limit: Duration) -> bool {
        let start = Instant::now();
        while !self.has_delivered() {
            if !self.is_device_working(start.elapsed() > limit) {
                return false;
            }
            std::thread::yield_now();
        }
        true
    }

    pub fn say_farewell(&self) {
        if let Some(side_socket) = &self.side_socket {
            _ = side_socket.socket.send_whole(&self.sent.to_le_bytes(), &[]);
        }
    }

    /// What a peer that is still there may lack.
    pub fn undelivered(&self, rank: Rank) -> Option<Undelivered> {
        let (count, is_cut_off) = (self.sent - self.read_by_peer, self.sender.fault.is_some());
        let is_heard = self.side_socket.as_ref().is_some_and(|side_socket| !side_socket.is_deaf());
        (is_heard && count > 0).then_some(Undelivered { rank, count, unit: "frames", is_cut_off })
    }

    /// Whether all that was sent has reached the peer's device, or there is no hope or need of it.
    pub fn has_delivered(&mut self) -> bool {
        self.sender.fault.is_some()
            || self.side_socket.as_ref().is_none_or(SideSocket::is_deaf)
            || self.read_by_peer == self.sent
            || self.sender.settle(self.sender.posted, self.terms.mailbox)
            || self.sender.fault.is_some()
    }
}
