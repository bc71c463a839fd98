//! Both ends prove that they hold the listener's key, which never crosses the socket.
//!
//! ```text
//! dialer                              listener
//!   Hello: who, to whom, nonce    ->
//!                                 <-  Challenge: nonce
//!   Response: proof, facts        ->
//!                                 <-  Welcome: proof, facts
//! ```
//!
//! A proof is an HMAC of its role, the greeting and both nonces. The `Hello` has one too. That one
//! could be a replay, so all it earns is patience: its sender may be computing.

use std::time::{Duration, Instant};

use rustix::net::sockopt;
use spinwire_engine::{PeerId, PeerState};

use super::address::ANYONE;
use super::conversation::{Conversation, Failure, Greeting, Message, Nonce, Refusal};
use super::handshake::{Handshake, Stage};
use super::negotiation::Negotiation;
use super::{Address, Connector, Facts, Parts};
use crate::key::{Key, Proof};
use crate::sys::{Socket, random, stream};
use crate::transport::TransportKind;

/// What is awaited.
pub(super) enum Admission {
    /// The socket that we have dialled.
    Connection(Transcript),
    Hello,
    Challenge(Transcript),
    Response(Transcript),
    Welcome(Transcript, Facts),
}

#[derive(Clone, Copy)]
pub(super) struct Transcript {
    pub key: Key,
    pub greeting: Greeting,
    pub challenge: Nonce,
}

impl Transcript {
    fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&(self.greeting, self.challenge)).expect("greetings are plain data")
    }

    pub fn prove(&self, role: &str) -> Proof {
        self.key.prove(&[role.as_bytes(), &self.bytes()])
    }

    fn check(&self, role: &str, proof: &Proof) -> Result<(), Failure> {
        if self.key.accepts(&[role.as_bytes(), &self.bytes()], proof) {
            return Ok(());
        }
        Err(refusing(
            "the two ends hold different keys; use the address that the listener gave, or the text \
             of its setting `key`",
        ))
    }
}

fn refusing(words: impl Into<String>) -> Failure {
    Failure::Refusing(Refusal::Because(words.into()))
}

fn nonce() -> Result<Nonce, Failure> {
    random().map_err(|cause| Failure::Because(cause.to_string()))
}

impl Connector {
    /// Opens a handshake on a socket that we have dialled.
    pub(super) fn greet(
        &mut self,
        parts: &mut Parts<'_>,
        peer: PeerId,
        socket: Socket,
        to: &Address,
    ) {
        let nonce = match nonce() {
            Ok(nonce) => nonce,
            Err(failure) => return self.on_dial_failure(parts, peer, failure),
        };
        let config = parts.engine.config();
        let rank = (peer.0 < config.size).then_some(config.rank);
        let greeting = Greeting { from: self.address.id, to: to.id, rank, nonce };
        let transcript = Transcript { key: to.key, greeting, challenge: Nonce::default() };
        let conversation = Conversation::new(socket);
        let stage = Stage::Admission(Admission::Connection(transcript));
        let due = Instant::now().checked_add(self.settings.connect_timeout);
        self.begin(
            parts,
            Handshake { conversation, is_dialer: true, peer: Some(peer), stage, due },
        );
    }

    /// Answers what has arrived, until the handshake has passed admission.
    pub(super) fn admit(
        &mut self,
        parts: &mut Parts<'_>,
        handshake: &mut Handshake,
    ) -> Result<(), Failure> {
        use Admission::*;
        if let Stage::Admission(Connection(transcript)) = handshake.stage {
            let Handshake { conversation, .. } = handshake;
            let socket = &conversation.socket;
            if !socket.is_local() && !stream::await_room(socket, Duration::ZERO) {
                return Ok(());
            }
            let connected = sockopt::socket_error(socket).and_then(|outcome| outcome);
            connected.map_err(|cause| Failure::Unreachable(cause.into()))?;
            let Transcript { greeting, .. } = transcript;
            conversation.send(&Message::Hello { greeting, proof: transcript.prove("hello") })?;
            handshake.stage = Stage::Admission(Challenge(transcript));
            handshake.due = handshake.peer.and_then(|peer| self.answer_deadline(peer));
        }
        while let Stage::Admission(admission) = &handshake.stage {
            let conversation = &mut handshake.conversation;
            let Some(message) = conversation.receive()? else { break };
            handshake.stage = match (admission, message) {
                (Hello, Message::Hello { greeting, proof }) => {
                    if ![self.address.id, ANYONE].contains(&greeting.to) {
                        return Err(Failure::Refusing(Refusal::Mistaken));
                    }
                    if greeting.from == self.address.id {
                        return Err(refusing("it is this very endpoint; send to its own rank"));
                    }
                    let key = if greeting.rank.is_some() { self.job_key } else { self.address.key };
                    let mut transcript = Transcript { key, greeting, challenge: Nonce::default() };
                    transcript.check("hello", &proof)?;
                    transcript.challenge = nonce()?;
                    conversation.send(&Message::Challenge(transcript.challenge))?;
                    handshake.due = None;
                    Stage::Admission(Response(transcript))
                }
                (&Challenge(transcript), Message::Challenge(challenge)) => {
                    let transcript = Transcript { challenge, ..transcript };
                    handshake.due = None;
                    let (proof, mut facts) =
                        (transcript.prove("dialer"), self.facts(parts, conversation));
                    if transcript.greeting.to == ANYONE {
                        let why = "the address was made from a host and a port".into();
                        facts.exclusions.insert(TransportKind::Shm.name().into(), why);
                    }
                    conversation.send(&Message::Response { proof, facts: facts.clone() })?;
                    Stage::Admission(Welcome(transcript, facts))
                }
                (Response(transcript), Message::Response { proof, facts: theirs }) => {
                    transcript.check("dialer", &proof)?;
                    let peer =
                        *handshake.peer.insert(self.place_for_caller(parts, &transcript.greeting)?);
                    let (proof, ours) =
                        (transcript.prove("listener"), self.facts(parts, conversation));
                    conversation.send(&Message::Welcome {
                        id: self.address.id,
                        proof,
                        facts: ours.clone(),
                    })?;
                    Stage::Negotiation(Negotiation::new(peer, false, ours, theirs, conversation))
                }
                (Welcome(transcript, ours), Message::Welcome { id, proof, facts: theirs }) => {
                    transcript.check("listener", &proof)?;
                    let peer = handshake.peer.ok_or_else(Failure::junk)?;
                    if transcript.greeting.to == ANYONE {
                        parts.router.roster.add_alias(peer, id);
                    }
                    Stage::Negotiation(Negotiation::new(
                        peer,
                        true,
                        ours.clone(),
                        theirs,
                        conversation,
                    ))
                }
                (_, Message::Refusal(refusal)) => return Err(Failure::Refused(refusal)),
                _ => return Err(Failure::junk()),
            };
        }
        Ok(())
    }

    /// Finds the caller's place, and settles which connection stands if there are two.
    fn place_for_caller(
        &mut self,
        parts: &mut Parts<'_>,
        greeting: &Greeting,
    ) -> Result<PeerId, Failure> {
        let config = parts.engine.config();
        let peer = match greeting.rank {
            Some(rank) if rank < config.size && rank != config.rank => PeerId(rank),
            Some(rank) => return Err(refusing(format!("rank {rank} is no other rank of its job"))),
            None => self.place_for_guest(parts, greeting.from).map_err(refusing)?,
        };
        let rival = self.meetings.get(&peer).and_then(|serial| self.handshakes.get(serial));
        // When both ends dial at once, the call from the lower id stands.
        let ours_stands = rival.is_some_and(|rival| {
            rival.is_dialer
                && !rival.is_connecting()
                && (self.address.id < greeting.from || matches!(rival.stage, Stage::Negotiation(_)))
        });
        match parts.engine.state_of(peer) {
            PeerState::Gone => Err(Failure::Refusing(Refusal::Disconnected)),
            state if state == PeerState::Connected || ours_stands => {
                Err(Failure::Refusing(Refusal::Crossed))
            }
            _ => {
                self.drop_meeting(parts, peer);
                Ok(peer)
            }
        }
    }
}
