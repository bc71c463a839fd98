//! Taking calls, within limits on those who have yet to prove the key.

use std::io;
use std::time::Instant;

use super::admission::Admission;
use super::conversation::{Conversation, Message, Refusal};
use super::handshake::{Handshake, Stage};
use super::{Connector, Parts, shortage};
use crate::sys::{Alarm, Socket, Token, describe_failure};

/// Callers that have yet to prove the key, beyond one for each possible peer.
const SPARE_CALLERS: usize = 64;

const ACCEPTS_PER_ROUND: usize = 16;

/// The kernel's default.
const LONGEST_BACKLOG: usize = 4096;

impl Connector {
    pub(super) fn accept(&mut self, parts: &mut Parts<'_>, listener: usize) {
        self.accept_up_to(parts, listener, ACCEPTS_PER_ROUND);
    }

    /// Takes every call that is waiting, and says whether there were the descriptors for that.
    pub(super) fn accept_all(&mut self, parts: &mut Parts<'_>) -> bool {
        (0..self.listeners.len())
            .for_each(|listener| self.accept_up_to(parts, listener, LONGEST_BACKLOG));
        let ungreeted = self.handshakes.iter().filter(|(_, caller)| caller.is_ungreeted());
        for serial in Vec::from_iter(ungreeted.map(|(&serial, _)| serial)) {
            self.advance(parts, serial);
        }
        self.listens_again_at.is_none()
    }

    fn accept_up_to(&mut self, parts: &mut Parts<'_>, listener: usize, most: usize) {
        for _ in 0..most {
            if !self.may_open_socket() {
                // The callers wait in the kernel's queue.
                self.listeners.iter().for_each(|listener| listener.socket.unwatch());
                return self.listens_again_at = Some(Instant::now() + shortage::PAUSE);
            }
            match self.listeners.get(listener).map(|listener| listener.socket.accept()) {
                Some(Ok(socket)) => self.hear_caller(parts, socket),
                Some(Err(cause)) if cause.raw_os_error() == Some(libc::EMFILE) => {
                    return self.turn_away(listener, &cause);
                }
                _ => return,
            }
        }
    }

    pub(super) fn listen_again(&mut self, now: Instant) {
        if self.listens_again_at.take_if(|at| *at <= now).is_some() {
            for (index, listener) in (0..).zip(&self.listeners) {
                if listener.socket.watch(Token::Listener(index)).is_err() {
                    self.listens_again_at = Some(now + shortage::PAUSE);
                }
            }
        }
    }

    fn hear_caller(&mut self, parts: &mut Parts<'_>, socket: Socket) {
        let config = parts.engine.config();
        // A guest on this host greets in the call in which it dials, so silent ones need no room.
        let is_mute = |caller: &Handshake| caller.is_ungreeted() && caller.conversation.is_local;
        self.limit_callers(SPARE_CALLERS + config.size as usize, is_mute);
        self.limit_callers(SPARE_CALLERS + config.peer_slots() as usize, |caller| {
            caller.peer.is_none()
        });
        let handshake = Handshake {
            conversation: Conversation::new(socket),
            is_dialer: false,
            peer: None,
            stage: Stage::Admission(Admission::Hello),
            due: Instant::now().checked_add(self.settings.handshake_timeout),
        };
        self.begin(parts, handshake);
    }

    /// Makes room for one more caller of a kind, by dropping the oldest. One that has not even sent
    /// a good greeting goes first.
    fn limit_callers(&mut self, limit: usize, is_of_kind: impl Fn(&Handshake) -> bool) {
        let callers = || self.handshakes.iter().filter(|(_, caller)| is_of_kind(caller));
        if self.handshakes.len() < limit || callers().count() < limit {
            return;
        }
        let age = |serial: u32| self.last_serial.wrapping_sub(serial);
        let oldest =
            callers().max_by_key(|&(&serial, caller)| (caller.is_ungreeted(), age(serial)));
        oldest.map(|(&serial, _)| serial).and_then(|serial| self.handshakes.remove(&serial));
    }

    fn turn_away(&mut self, listener: usize, cause: &io::Error) {
        self.spare_descriptor = None;
        if let Ok(socket) = self.listeners[listener].socket.accept() {
            let words = describe_failure("accept a connection", cause);
            _ = Conversation::new(socket).send(&Message::Refusal(Refusal::Because(words)));
        }
        self.spare_descriptor = Alarm::new().ok();
    }
}
