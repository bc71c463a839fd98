//! The life of one socket, from dialling or accepting until it carries a link or fails.

use std::io;
use std::time::Instant;

use rustix::event::epoll::EventFlags;
use spinwire_engine::PeerId;

use super::admission::Admission;
use super::conversation::{Conversation, Failure, Message, Refusal};
use super::dial::Verdict;
use super::negotiation::Negotiation;
use super::{Connector, Parts};
use crate::sys::{Token, describe_failure};
use crate::transport::TransportKind;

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
        matches!(self.stage, Stage::Admission(Admission::Connection(..)))
    }

    pub fn is_ungreeted(&self) -> bool {
        matches!(self.stage, Stage::Admission(Admission::Hello))
    }

    fn watch(&self, serial: u32) -> Result<(), Failure> {
        let events = if self.is_connecting() { EventFlags::OUT } else { EventFlags::IN };
        let watched = self.conversation.socket.watch_for(Token::Handshake(serial), events);
        watched.map_err(|cause| Failure::Because(describe_failure("watch a socket", &cause)))
    }
}

impl Connector {
    /// The one handshake that stands for a peer.
    pub(super) fn handshake_with(&self, peer: PeerId) -> Option<&Handshake> {
        self.handshakes.get(self.handshake_of.get(&peer)?)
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
        self.handshake_of.extend(handshake.peer.map(|peer| (peer, serial)));
        self.handshakes.insert(serial, handshake);
        self.advance(parts, serial);
    }

    /// Takes every step that needs no further word from the peer.
    pub(super) fn advance(&mut self, parts: &mut Parts<'_>, serial: u32) {
        let Some(mut handshake) = self.handshakes.remove(&serial) else {
            return self.take_up_again(parts, serial);
        };
        let was_connecting = handshake.is_connecting();
        let mut admitted = self.admit(parts, &mut handshake);
        if let Stage::Admission(Admission::Noted(note)) = &handshake.stage {
            return self.with_watch(parts, |watch, caller| {
                watch.take(caller, handshake.conversation, note)
            });
        }
        if let Stage::Admission(Admission::Rail(ticket)) = handshake.stage {
            if let Some(tcp) = parts.router.setup(TransportKind::Tcp) {
                tcp.adopt_rail(ticket, handshake.conversation.socket);
            }
            return;
        }
        if was_connecting && !handshake.is_connecting() {
            admitted = admitted.and_then(|()| handshake.watch(serial));
        }
        let outcome = admitted.and_then(|()| match &mut handshake.stage {
            Stage::Negotiation(negotiation) => {
                let conversation = &mut handshake.conversation;
                negotiation.advance(
                    parts.router,
                    conversation,
                    &mut handshake.due,
                    &mut self.transit,
                )
            }
            Stage::Admission(_) => Ok(None),
        });
        match (outcome, handshake.peer) {
            (Err(failure), _) => self.fail(parts, handshake, failure),
            (Ok(Some(transport)), Some(peer)) => {
                self.handshake_of.remove(&peer);
                let socket = handshake.conversation.socket;
                socket.unwatch();
                let rank = parts.engine.rank_of(peer);
                let adopted = parts.prepare_for_link().and_then(|()| {
                    let setup = parts.router.setup(transport).ok_or_else(String::new)?;
                    setup.adopt(peer, rank, socket)
                });
                match adopted {
                    Ok(limit) => self.link(parts, peer, transport, limit),
                    // The peer believes in the link, so there is no trying another.
                    Err(cause) => {
                        parts.router.setup(transport).into_iter().for_each(|it| it.abandon(peer));
                        _ = parts.engine.connect(parts.router, rank);
                        self.give_up(
                            parts,
                            peer,
                            Some(format!("{transport}: {cause}")),
                            Verdict::Refused,
                        );
                    }
                }
            }
            (Ok(_), peer) => {
                self.handshake_of.extend(peer.map(|peer| (peer, serial)));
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
                match late.peer {
                    Some(peer) if !late.is_connecting() => {
                        self.on_silence(parts, peer, serial, late)
                    }
                    _ => {
                        self.fail(parts, late, Failure::Unreachable(io::ErrorKind::TimedOut.into()))
                    }
                }
            }
        }
        !due.is_empty()
    }

    /// Hangs up on the handshake that stands for `peer`.
    pub(super) fn drop_handshake_with(&mut self, parts: &mut Parts<'_>, peer: PeerId) {
        let handshake =
            self.handshake_of.remove(&peer).and_then(|serial| self.handshakes.remove(&serial));
        if let Some(Handshake { stage: Stage::Negotiation(negotiation), .. }) = handshake {
            negotiation.abandon(parts.router);
        }
    }

    fn fail(&mut self, parts: &mut Parts<'_>, mut handshake: Handshake, mut failure: Failure) {
        let refusal = match &mut failure {
            Failure::Refusing(refusal) if !handshake.is_dialer => {
                Some(std::mem::replace(refusal, Refusal::Crossed))
            }
            Failure::Congested(_) if !handshake.is_dialer => Some(Refusal::Busy),
            // The prefix alone tells it our version.
            Failure::OtherVersion(_) if !handshake.is_dialer => {
                Some(Refusal::Because(String::new()))
            }
            _ => None,
        };
        refusal.map(|refusal| handshake.conversation.send(&Message::Refusal(refusal)));
        match &handshake.stage {
            Stage::Negotiation(negotiation) => negotiation.abandon(parts.router),
            Stage::Admission(Admission::Response(greeting)) => {
                self.stop_giving_way(parts, greeting)
            }
            Stage::Admission(_) => {}
        }
        let Some(peer) = handshake.peer else { return };
        self.handshake_of.remove(&peer);
        let record = parts.router.peers.record(peer);
        if handshake.is_dialer {
            self.on_dial_failure(parts, peer, failure);
        } else if record.id.is_some() && record.address.is_none() {
            // A guest that only called us has nowhere to be called back.
            self.give_up(parts, peer, None, Verdict::Refused);
        }
    }
}
