//! The life of one socket, from dialling or accepting until it carries a link or fails.

use std::io;
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use spinwire_engine::{Departure, PeerId};

use super::admission::Admission;
use super::conversation::{Conversation, Failure, Message, Refusal};
use super::negotiation::Negotiation;
use super::{Connector, Parts};
use crate::sys::{Alarm, Socket, Token, describe_failure};

/// Callers that have yet to prove the key, beyond one for each rank of the job. A further one
/// takes the place of the oldest.
const MAX_STRANGERS: usize = 64;

const ACCEPTS_PER_ROUND: usize = 16;

pub(super) struct Handshake {
    pub conversation: Conversation,
    pub is_dialer: bool,
    /// A caller has none until it has proved the key.
    pub peer: Option<PeerId>,
    pub stage: Stage,
    /// When it needs attention even if nothing arrives.
    pub due: Option<Instant>,
}

pub(super) enum Stage {
    Admission(Admission),
    Negotiation(Box<Negotiation>),
}

impl Handshake {
    pub fn is_connecting(&self) -> bool {
        matches!(self.stage, Stage::Admission(Admission::Connection(_)))
    }

    fn watch(&self, serial: u32) -> Result<(), Failure> {
        let events = if self.is_connecting() { EventFlags::OUT } else { EventFlags::IN };
        let watched = self.conversation.socket.watch_for(Token::Handshake(serial), events);
        watched.map_err(|cause| Failure::Because(describe_failure("watch a socket", &cause)))
    }
}

impl Connector {
    pub(super) fn accept(&mut self, parts: &mut Parts<'_>, listener: usize) {
        for _ in 0..ACCEPTS_PER_ROUND {
            match self.listeners.get(listener).map(|listener| listener.socket.accept()) {
                Some(Ok(socket)) => self.hear_caller(parts, socket),
                Some(Err(cause)) if cause.raw_os_error() == Some(libc::EMFILE) => {
                    return self.turn_away(listener, &cause);
                }
                _ => return,
            }
        }
    }

    fn hear_caller(&mut self, parts: &mut Parts<'_>, socket: Socket) {
        let strangers = self.handshakes.len() - self.meetings.len();
        if strangers >= MAX_STRANGERS + parts.engine.config().size as usize {
            // One that has not even sent a good greeting goes first.
            let strangers = self.handshakes.iter().filter(|(_, other)| other.peer.is_none());
            let age = |serial: u32| self.last_serial.wrapping_sub(serial);
            let oldest =
                strangers.max_by_key(|&(&serial, other)| (other.due.is_some(), age(serial)));
            oldest.map(|(&serial, _)| serial).and_then(|serial| self.handshakes.remove(&serial));
        }
        let handshake = Handshake {
            conversation: Conversation::new(socket),
            is_dialer: false,
            peer: None,
            stage: Stage::Admission(Admission::Hello),
            due: Instant::now().checked_add(self.settings.handshake_timeout),
        };
        self.begin(parts, handshake);
    }

    fn turn_away(&mut self, listener: usize, cause: &io::Error) {
        self.spare_descriptor = None;
        if let Ok(socket) = self.listeners[listener].socket.accept() {
            let words = describe_failure("accept a connection", cause);
            _ = Conversation::new(socket).send(&Message::Refusal(Refusal::Because(words)));
        }
        self.spare_descriptor = Alarm::new().ok();
    }

    /// Takes charge of a new handshake.
    pub(super) fn begin(&mut self, parts: &mut Parts<'_>, handshake: Handshake) {
        self.last_serial = self.last_serial.wrapping_add(1);
        while self.handshakes.contains_key(&self.last_serial) {
            self.last_serial = self.last_serial.wrapping_add(1);
        }
        let serial = self.last_serial;
        if let Err(failure) = handshake.watch(serial) {
            return self.fail(parts, handshake, failure);
        }
        self.meetings.extend(handshake.peer.map(|peer| (peer, serial)));
        self.handshakes.insert(serial, handshake);
        self.advance(parts, serial);
    }

    /// Takes every step that needs no further word from the peer.
    pub(super) fn advance(&mut self, parts: &mut Parts<'_>, serial: u32) {
        let Some(mut handshake) = self.handshakes.remove(&serial) else { return };
        let was_connecting = handshake.is_connecting();
        let mut admitted = self.admit(parts, &mut handshake);
        if was_connecting && !handshake.is_connecting() {
            admitted = admitted.and_then(|()| handshake.watch(serial));
        }
        let outcome = admitted.and_then(|()| match &mut handshake.stage {
            Stage::Negotiation(negotiation) => {
                negotiation.advance(parts.router, &mut handshake.conversation, &mut handshake.due)
            }
            Stage::Admission(_) => Ok(None),
        });
        match (outcome, handshake.peer) {
            (Err(failure), _) => self.fail(parts, handshake, failure),
            (Ok(Some(transport)), Some(peer)) => {
                self.meetings.remove(&peer);
                let socket = handshake.conversation.socket;
                socket.unwatch();
                match parts.router.setup(transport).map(|setup| setup.adopt(peer, socket)) {
                    Some(Ok(limit)) => self.link(parts, peer, transport, limit),
                    // The peer believes in the link, so there is no trying another.
                    failed => {
                        let cause = failed.and_then(Result::err).unwrap_or_default();
                        parts.router.roster.note(peer, format!("{transport}: {cause}"));
                        parts.engine.disconnect(parts.router, peer, Departure::Lost);
                        self.forget_departed(parts);
                    }
                }
            }
            (Ok(_), peer) => {
                self.meetings.extend(peer.map(|peer| (peer, serial)));
                self.handshakes.insert(serial, handshake);
            }
        }
    }

    pub(super) fn attend_handshakes(&mut self, parts: &mut Parts<'_>, now: Instant) -> bool {
        let is_due = |handshake: &Handshake| handshake.due.is_some_and(|due| due <= now);
        let due = self.handshakes.iter().filter(|(_, handshake)| is_due(handshake));
        let due: Vec<_> = due.map(|(&serial, _)| serial).collect();
        for &serial in &due {
            // It may have spoken while we were computing.
            self.advance(parts, serial);
            let is_late =
                |left: &Handshake| is_due(left) && matches!(left.stage, Stage::Admission(_));
            if self.handshakes.get(&serial).is_some_and(is_late)
                && let Some(late) = self.handshakes.remove(&serial)
            {
                let failure = match late.is_connecting() {
                    true => Failure::Unreachable(io::ErrorKind::TimedOut.into()),
                    false => Failure::Unanswered,
                };
                self.fail(parts, late, failure);
            }
        }
        !due.is_empty()
    }

    /// Hangs up on the handshake that stands for `peer`.
    pub(super) fn drop_meeting(&mut self, parts: &mut Parts<'_>, peer: PeerId) {
        let handshake =
            self.meetings.remove(&peer).and_then(|serial| self.handshakes.remove(&serial));
        if let Some(Handshake { stage: Stage::Negotiation(negotiation), .. }) = handshake {
            negotiation.abandon(parts.router);
        }
    }

    fn fail(&mut self, parts: &mut Parts<'_>, handshake: Handshake, mut failure: Failure) {
        let refusal = match &mut failure {
            Failure::Refusing(refusal) if !handshake.is_dialer => {
                Some(std::mem::replace(refusal, Refusal::Crossed))
            }
            // The prefix alone tells it our version.
            Failure::OtherVersion(_) if !handshake.is_dialer => {
                Some(Refusal::Because(String::new()))
            }
            _ => None,
        };
        refusal.map(|refusal| handshake.conversation.send(&Message::Refusal(refusal)));
        if let Stage::Negotiation(negotiation) = &handshake.stage {
            negotiation.abandon(parts.router);
        }
        let Some(peer) = handshake.peer else { return };
        self.meetings.remove(&peer);
        let story = parts.router.roster.story(peer);
        if handshake.is_dialer {
            self.on_dial_failure(parts, peer, failure);
        } else if story.id.is_some() && story.address.is_none() {
            // A guest that nobody has heard of yet gives its place back.
            parts.engine.disconnect(parts.router, peer, Departure::Closed);
            self.forget_departed(parts);
        }
    }
}
