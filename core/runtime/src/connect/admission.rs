//! Both ends prove that they hold the listener's key.
//!
//! ```text
//! dialer                              listener
//!   Hello: who, to whom, nonce    ->
//!                                 <-  Challenge: nonce
//!   Response: facts               ->
//!                                 <-  Welcome: facts
//! ```
//!
//! Every message after the challenge is [sealed](super::seal). The `Hello` has a proof too, but could
//! be a replay. So it earns no link, only a wait without limit: its sender may be computing.

use std::time::{Duration, Instant};

use spinwire_engine::{PeerId, PeerState};

use super::conversation::{Conversation, Failure, Message, Refusal};
use super::handshake::{Handshake, Stage};
use super::negotiation::Negotiation;
use super::seal::{Greeting, Nonce, Seal};
use super::watch::Note;
use super::{Connector, Parts};
use crate::key::random;
use crate::key::{Key, Proof};
use crate::peers::Address;
use crate::peers::address::ANYONE;
use crate::sys::{Socket, describe_failure, stream};
use crate::transport::selection::Facts;
use crate::transport::{RailTicket, TransportKind};

/// What is awaited.
pub(super) enum Admission {
    /// The socket that we have dialled.
    Connection(Greeting, Key),
    Hello,
    Challenge(Greeting, Key),
    Response(Greeting),
    Welcome(Greeting, Facts),
    /// Nothing more: the call is for the watch.
    Noted(Note),
    /// Nothing more: the call is for a link that is there already.
    Rail(RailTicket),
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
        let conversation = Conversation::new(socket);
        let stage = Stage::Admission(Admission::Connection(greeting, to.key));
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
        if let Stage::Admission(Connection(greeting, key)) = handshake.stage {
            if !is_connected(&handshake.conversation)? {
                return Ok(());
            }
            handshake
                .conversation
                .send(&Message::Hello { greeting, proof: greeting.prove(&key) })?;
            handshake.stage = Stage::Admission(Challenge(greeting, key));
            handshake.due = handshake.peer.and_then(|peer| self.answer_deadline(peer));
        }
        while let Stage::Admission(admission) = &handshake.stage {
            if matches!(admission, Noted(_) | Rail(_)) {
                break;
            }
            let conversation = &mut handshake.conversation;
            let Some(message) = conversation.receive()? else { break };
            handshake.due = None;
            handshake.stage = match (admission, message) {
                (Hello, Message::Hello { greeting, proof }) => {
                    let key = self.check_greeting(parts, &greeting, &proof)?;
                    let challenge = nonce()?;
                    conversation.send(&Message::Challenge(challenge))?;
                    conversation.seal = Some(Seal::new(key, &greeting, challenge, false));
                    self.give_way(parts, &greeting);
                    Stage::Admission(Response(greeting))
                }
                (Hello, Message::Note { note, proof }) => {
                    if !note.is_proved(&self.job_key, &proof)
                        || note.to != parts.engine.config().rank
                    {
                        return Err(Failure::Refusing(Refusal::Mistaken));
                    }
                    Stage::Admission(Noted(note))
                }
                (Hello, Message::Rail(ticket)) => Stage::Admission(Rail(ticket)),
                (&Challenge(greeting, key), Message::Challenge(challenge)) => {
                    conversation.seal = Some(Seal::new(key, &greeting, challenge, true));
                    let mut facts = self.facts(parts, conversation);
                    if greeting.to == ANYONE {
                        let why = "the address was made from a host and a port".into();
                        facts.exclusions.insert(TransportKind::Shm.name().into(), why);
                    }
                    conversation.send(&Message::Response(facts.clone()))?;
                    Stage::Admission(Welcome(greeting, facts))
                }
                (Response(greeting), Message::Response(theirs)) => {
                    let peer = *handshake.peer.insert(self.place_for_caller(parts, greeting)?);
                    let ours = self.facts(parts, conversation);
                    conversation
                        .send(&Message::Welcome { id: self.address.id, facts: ours.clone() })?;
                    negotiate(peer, false, ours, theirs, conversation)?
                }
                (Welcome(greeting, ours), Message::Welcome { id, facts: theirs }) => {
                    let peer = handshake.peer.ok_or_else(Failure::junk)?;
                    if greeting.to == ANYONE {
                        parts.router.peers.add_alias(peer, id);
                    }
                    negotiate(peer, true, ours.clone(), theirs, conversation)?
                }
                _ => return Err(Failure::junk()),
            };
        }
        Ok(())
    }

    /// Gives the key that the caller is to prove.
    fn check_greeting(
        &self,
        parts: &Parts<'_>,
        greeting: &Greeting,
        proof: &Proof,
    ) -> Result<Key, Failure> {
        if ![self.address.id, ANYONE].contains(&greeting.to) {
            return Err(Failure::Refusing(Refusal::Mistaken));
        }
        if greeting.from == self.address.id {
            return Err(Failure::refusing("it is this very endpoint; send to its own rank"));
        }
        let key = if greeting.rank.is_some() { self.job_key } else { self.address.key };
        if !greeting.is_proved(&key, proof) {
            return Err(Failure::refusing(
                "the two ends hold different keys; use the address that the listener gave, or the \
                 text of its setting `key`",
            ));
        }
        // Settling this now frees a descriptor without a further word from the caller.
        match known_caller(parts, greeting) {
            Some(peer) if self.is_crossed(parts, peer, greeting) => {
                Err(Failure::Refusing(Refusal::Crossed))
            }
            _ => Ok(key),
        }
    }

    /// Whether another connection has the right of way. When both ends dial at once, the call from
    /// the lower id stands.
    fn is_crossed(&self, parts: &Parts<'_>, peer: PeerId, greeting: &Greeting) -> bool {
        parts.engine.state_of(peer) == PeerState::Connected
            || self.handshake_with(peer).is_some_and(|rival| {
                rival.is_dialer
                    && !rival.is_connecting()
                    && (self.address.id < greeting.from
                        || matches!(rival.stage, Stage::Negotiation(_)))
            })
    }

    /// Puts off our own call to a caller whose call stands, so that the two take one descriptor. If
    /// the greeting was a replay, this costs only that delay.
    fn give_way(&mut self, parts: &mut Parts<'_>, greeting: &Greeting) {
        let Some(peer) = known_caller(parts, greeting) else { return };
        if self
            .handshake_with(peer)
            .is_some_and(|ours| ours.is_dialer && ours.conversation.seal.is_none())
        {
            self.drop_handshake_with(parts, peer);
        }
        self.put_off_dial(peer, self.settings.connect_timeout);
    }

    /// A caller that we gave way to has hung up.
    pub(super) fn stop_giving_way(&mut self, parts: &Parts<'_>, greeting: &Greeting) {
        known_caller(parts, greeting)
            .into_iter()
            .for_each(|peer| self.put_off_dial(peer, Duration::ZERO));
    }

    /// Finds the place of a caller that has proved the key, and drops any rival connection.
    fn place_for_caller(
        &mut self,
        parts: &mut Parts<'_>,
        greeting: &Greeting,
    ) -> Result<PeerId, Failure> {
        let peer = match (known_caller(parts, greeting), greeting.rank) {
            (Some(peer), _) => peer,
            (None, Some(rank)) => {
                return Err(Failure::refusing(format!("rank {rank} is no other rank of its job")));
            }
            (None, None) => {
                self.place_for_guest(parts, greeting.from).map_err(Failure::refusing)?
            }
        };
        if parts.engine.state_of(peer) == PeerState::Gone {
            return Err(Failure::Refusing(Refusal::Disconnected));
        }
        if self.is_crossed(parts, peer, greeting) {
            return Err(Failure::Refusing(Refusal::Crossed));
        }
        self.drop_handshake_with(parts, peer);
        self.put_off_dial(peer, Duration::ZERO);
        Ok(peer)
    }
}

/// The place of the peer that a greeting claims to come from, if that has one.
fn known_caller(parts: &Parts<'_>, greeting: &Greeting) -> Option<PeerId> {
    let config = parts.engine.config();
    match greeting.rank {
        Some(rank) => (rank < config.size && rank != config.rank).then_some(PeerId(rank)),
        None => parts.router.peers.guest(greeting.from),
    }
}

pub(super) fn is_connected(
    Conversation { socket, is_local, .. }: &Conversation,
) -> Result<bool, Failure> {
    if !is_local && !stream::await_room(socket, Duration::ZERO) {
        return Ok(false);
    }
    stream::outcome(socket).map(|()| true).map_err(Failure::Unreachable)
}

fn negotiate(
    peer: PeerId,
    is_dialer: bool,
    ours: Facts,
    theirs: Facts,
    conversation: &Conversation,
) -> Result<Stage, Failure> {
    if !conversation.is_local {
        // While our window is full, the peer hears only our keepalives, so they must suit it too.
        stream::keep_alive(&conversation.socket, ours.peer_timeout.min(theirs.peer_timeout))
            .map_err(|cause| Failure::Because(describe_failure("turn on keepalives", &cause)))?;
    }
    Ok(Stage::Negotiation(Negotiation::new(peer, is_dialer, ours, theirs, conversation)))
}
