//! Calling a peer at each of its contacts in turn.

use std::io;
use std::time::{Duration, Instant};

use spinwire_engine::wire::VERSION;
use spinwire_engine::{Departure, PeerId, PeerState};

use super::contact::Contact;
use super::conversation::{Failure, Refusal};
use super::handshake::{Handshake, Stage};
use super::{Connector, Parts, shortage};
use crate::error::Result;
use crate::key::random;
use crate::peers::Address;
use crate::peers::Unreached;
use crate::peers::address::ANYONE;
use crate::sys::stream;
use crate::transport::TransportKind;

const PAUSE: Duration = Duration::from_millis(10);

/// A listener hangs up when it has too many callers, so one contact gets several tries, each
/// after twice the pause of the last.
const TRIES: u32 = 8;

/// A listener also hangs up on a caller that is slow to greet it, as one is that makes calls
/// rarely. So a retry waits this long for its connection, and greets within the same call.
const PROMPT_CONNECTION: Duration = Duration::from_millis(250);

/// Refusals in favour of another connection, after which that is taken never to end.
const CROSSINGS: u32 = 32;

/// Why a peer is given up before any link was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It has closed, or finished with us.
    Closed,
    /// Nothing answered as an endpoint would.
    Absent,
    /// Something did, and there can be no link.
    Refused,
}

/// A peer that computes answers at all its contacts at once, and the link must then take the best.
struct PutOff {
    contact: Contact,
    serial: u32,
    handshake: Handshake,
}

pub(super) struct Dial {
    address: Address,
    /// Those still to try, the next one last.
    contacts: Vec<Contact>,
    hang_ups: u32,
    crossings: u32,
    /// How often a contact that took the call but said nothing was put off for another.
    silences: u32,
    /// The call to the first such contact, which stays open.
    put_off: Option<PutOff>,
    /// Every failure so far is what a peer that has ended would cause.
    seems_gone: bool,
    /// Some contact has answered, so waiting for the peer to start would not help.
    was_answered: bool,
    /// Nothing needs the link yet.
    is_early: bool,
    pub due: Instant,
}

impl Connector {
    pub(super) fn attend_dials(&mut self, parts: &mut Parts<'_>, now: Instant) -> bool {
        let wanted = std::mem::take(&mut parts.router.wanted);
        for &peer in &wanted {
            if parts.engine.state_of(peer) == PeerState::Connecting {
                self.want(parts, peer, now);
            }
        }
        let is_due = |(peer, dial): (&PeerId, &Dial)| {
            (dial.due <= now && !self.handshake_of.contains_key(peer)).then_some(*peer)
        };
        let due: Vec<_> = self.dials.iter().filter_map(is_due).collect();
        due.iter().for_each(|&peer| self.dial(parts, peer));
        !wanted.is_empty() || !due.is_empty()
    }

    fn want(&mut self, parts: &mut Parts<'_>, peer: PeerId, now: Instant) {
        if peer.0 == parts.engine.config().rank {
            let opened = match self.settings.exclusion(TransportKind::Loopback) {
                Some(exclusion) => Err(exclusion),
                None => parts.prepare_for_link().and_then(|()| parts.router.open_loopback(peer)),
            };
            return match opened {
                Ok(limit) => self.link(parts, peer, TransportKind::Loopback, limit),
                Err(cause) => {
                    self.give_up(parts, peer, Some(format!("self: {cause}")), Verdict::Refused)
                }
            };
        }
        let (address, contacts) = match self.address_of(parts, peer) {
            Ok(Some(address)) => (address.clone(), self.contacts_of(parts, peer, &address)),
            // A guest that is calling us. If that fails, there is nowhere to call back.
            Ok(None) => (self.address.clone(), Vec::new()),
            Err(cause) => {
                return self.give_up(parts, peer, Some(cause.to_string()), Verdict::Refused);
            }
        };
        self.start_dial(peer, address, contacts, now);
    }

    /// Calls a rank that nothing needs yet, on this host only. Unless it is gone, a failure
    /// leaves it as it was.
    pub(super) fn dial_early(&mut self, parts: &mut Parts<'_>, peer: PeerId, now: Instant) {
        if let Ok(Some(address)) = self.address_of(parts, peer) {
            let contacts = Contact::local(&address, &self.settings);
            self.start_dial(peer, address, contacts, now);
            self.dials.entry(peer).and_modify(|dial| dial.is_early = true);
            parts.router.request_socket_poll();
        }
    }

    /// `contacts` are best first.
    fn start_dial(
        &mut self,
        peer: PeerId,
        address: Address,
        mut contacts: Vec<Contact>,
        now: Instant,
    ) {
        contacts.reverse();
        self.dials.insert(
            peer,
            Dial {
                address,
                contacts,
                hang_ups: 0,
                crossings: 0,
                silences: 0,
                put_off: None,
                seems_gone: true,
                was_answered: false,
                is_early: false,
                due: now,
            },
        );
    }

    /// Best first.
    fn contacts_of(&self, parts: &mut Parts<'_>, peer: PeerId, address: &Address) -> Vec<Contact> {
        let mut contacts = Vec::new();
        let has_tcp = address.port != 0 && self.settings.uses_networks();
        // A local socket leads only to shared memory.
        let is_pointless = has_tcp && self.settings.exclusion(TransportKind::Shm).is_some();
        if address.id != ANYONE && !is_pointless {
            contacts = Contact::local(address, &self.settings);
        }
        if has_tcp {
            contacts.extend(Contact::remote(address, &self.settings));
        } else if contacts.is_empty() {
            let exclusion = self.settings.exclusion(TransportKind::Tcp).unwrap_or_default();
            parts.router.peers.note(peer, format!("tcp: {exclusion}"));
        }
        contacts
    }

    /// When to put off a contact that has taken our call but says nothing. It may be a stranger,
    /// or the peer may be computing, so the last contact is awaited for good.
    pub(super) fn answer_deadline(&self, peer: PeerId) -> Option<Instant> {
        let dial = self.dials.get(&peer)?;
        let [_, .., Contact::Tcp(_)] = dial.contacts[..] else { return None };
        let laps = dial.silences / dial.contacts.len() as u32;
        Instant::now().checked_add(self.settings.connect_timeout.checked_mul(1 << laps.min(20))?)
    }

    /// What the call that is under way to this peer is waiting for.
    pub fn describe_call(&self, peer: PeerId) -> Option<String> {
        let (contact, handshake) =
            (self.dials.get(&peer)?.contacts.last()?, self.handshake_with(peer)?);
        Some(match handshake.is_connecting() {
            true => {
                format!("{contact}: no answer yet: the host is down, or a firewall drops the call")
            }
            false => {
                format!("{contact}: it took the call; a peer answers only within a call of its own")
            }
        })
    }

    pub(super) fn put_off_dial(&mut self, peer: PeerId, delay: Duration) {
        self.dials.entry(peer).and_modify(|dial| dial.due = Instant::now() + delay);
    }

    pub(super) fn address_of(
        &mut self,
        parts: &mut Parts<'_>,
        peer: PeerId,
    ) -> Result<Option<Address>> {
        match &mut self.launcher {
            Some(launcher) if peer.0 < launcher.size() => {
                let mut address = Address::from_card(&launcher.look_up(peer.0)?)?;
                address.key = self.job_key;
                Ok(Some(address))
            }
            _ => Ok(parts.router.peers.record(peer).address.clone()),
        }
    }

    fn dial(&mut self, parts: &mut Parts<'_>, peer: PeerId) {
        if !self.may_open_socket() {
            return self.put_off_dial(peer, shortage::PAUSE);
        }
        while let Some(dial) = self.dials.get_mut(&peer) {
            let Some(contact) = dial.contacts.last() else {
                // A rank that is not there may have closed. If it died, the launcher will say so.
                let will_be_told = self.launcher.as_ref().is_some_and(|launcher| {
                    peer.0 < launcher.size() && launcher.loss_notices().is_some()
                });
                // No rank closes before those that it links in `init` have been through it.
                let has_died = !will_be_told && dial.seems_gone && dial.is_early;
                let verdict = match dial.was_answered {
                    _ if will_be_told && dial.seems_gone => Verdict::Closed,
                    true => Verdict::Refused,
                    false => Verdict::Absent,
                };
                let address = dial.address.clone();
                let left_out = if verdict == Verdict::Absent {
                    self.addresses_left_out(&address)
                } else {
                    None
                };
                self.give_up(parts, peer, left_out, verdict);
                if has_died {
                    parts.engine.disconnect(parts.router, peer, Departure::Lost);
                }
                return;
            };
            let cause = match contact.dial(&self.poller, &self.settings) {
                Ok(socket) => {
                    if dial.hang_ups > 1 && !socket.is_local() {
                        stream::await_room(&socket, PROMPT_CONNECTION);
                    }
                    let address = dial.address.clone();
                    return self.greet(parts, peer, socket, &address);
                }
                // Its backlog is full.
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    return dial.due = Instant::now() + PAUSE;
                }
                Err(cause) => cause,
            };
            self.on_dial_failure(parts, peer, Failure::Unreachable(cause));
        }
    }

    /// A contact has taken our call and says nothing, so the next is tried.
    pub(super) fn on_silence(
        &mut self,
        parts: &mut Parts<'_>,
        peer: PeerId,
        serial: u32,
        handshake: Handshake,
    ) {
        self.handshake_of.remove(&peer);
        let Some(dial) = self.dials.get_mut(&peer) else { return };
        let Some(contact) = dial.contacts.pop() else { return };
        let words = "it took the call but has not answered; the peer may be computing";
        parts.router.peers.note(peer, format!("{contact}: {words}"));
        dial.silences += 1;
        dial.contacts.insert(0, contact.clone());
        dial.put_off.get_or_insert(PutOff { contact, serial, handshake });
    }

    /// Goes back to a call that was put off, if that is what has something to say.
    pub(super) fn take_up_again(&mut self, parts: &mut Parts<'_>, serial: u32) {
        let is_it = |put_off: &mut PutOff| put_off.serial == serial;
        let found = self
            .dials
            .iter_mut()
            .find_map(|(&peer, dial)| Some((peer, dial.put_off.take_if(is_it)?)));
        let Some((peer, PutOff { contact, mut handshake, .. })) = found else { return };
        if self
            .handshake_with(peer)
            .is_some_and(|other| matches!(other.stage, Stage::Negotiation(_)))
        {
            return;
        }
        self.drop_handshake_with(parts, peer);
        if let Some(dial) = self.dials.get_mut(&peer) {
            dial.contacts.retain(|other| *other != contact);
            dial.contacts.push(contact);
        }
        handshake.due = self.answer_deadline(peer);
        self.begin(parts, handshake);
    }

    /// A handshake that we began has failed.
    pub(super) fn on_dial_failure(
        &mut self,
        parts: &mut Parts<'_>,
        peer: PeerId,
        failure: Failure,
    ) {
        let Some(dial) = self.dials.get_mut(&peer) else { return };
        let mut is_absent = false;
        // A forwarder takes the call and hangs up, while nothing listens behind it.
        dial.was_answered |= !matches!(failure, Failure::Unreachable(_) | Failure::HungUp);
        let words = match failure {
            Failure::Unreachable(cause) => {
                let Some(contact) = dial.contacts.pop() else { return };
                let is_absent = matches!(
                    cause.kind(),
                    io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound
                );
                (dial.hang_ups, dial.seems_gone) = (0, dial.seems_gone && is_absent);
                // An answer has given the cause, and the peer may have ended for that reason since.
                if dial.was_answered && is_absent {
                    return;
                }
                let address = dial.address.clone();
                let words = self.explain_unreachable(peer, &address, &contact, is_absent, &cause);
                return parts.router.peers.note(peer, format!("{contact}: {words}"));
            }
            Failure::Congested(_) | Failure::Refused(Refusal::Busy) => {
                // Callers that came back together would fill the way again.
                let jitter = random::<u8>().unwrap_or(0) % 16;
                return dial.due = Instant::now() + shortage::PAUSE * (1 + u32::from(jitter)) / 4;
            }
            Failure::Refused(Refusal::Crossed) if dial.crossings < CROSSINGS => {
                dial.crossings += 1;
                return dial.due = Instant::now() + PAUSE * dial.crossings;
            }
            Failure::Refused(Refusal::Crossed) => {
                "the peer already has a link to this endpoint; use the rank of that one".into()
            }
            Failure::Refused(Refusal::Mistaken) => {
                is_absent = true;
                "another endpoint answered: the one wanted has ended, or this address leads to \
                 another host from here"
                    .into()
            }
            Failure::Refused(Refusal::Disconnected) => {
                let words = "the peer has disconnected from this rank".into();
                return self.give_up(parts, peer, Some(words), Verdict::Closed);
            }
            Failure::HungUp if dial.hang_ups < TRIES => {
                // The first retry is at once: it finds out whether the peer has just ended.
                dial.due = Instant::now() + PAUSE * ((1 << dial.hang_ups) - 1);
                return dial.hang_ups += 1;
            }
            Failure::HungUp => "the peer keeps hanging up; it may have too many callers".into(),
            Failure::OtherVersion(theirs) => format!(
                "the peer speaks wire version {theirs} and we speak {VERSION}; use the same \
                 release of spinwire at both ends"
            ),
            Failure::Refused(Refusal::Because(words)) => format!("the peer refused: {words}"),
            Failure::Refusing(Refusal::Because(words)) | Failure::Because(words) => words,
            Failure::Refusing(_) => "we hung up".into(),
        };
        (dial.hang_ups, dial.seems_gone) = (0, dial.seems_gone && is_absent);
        if let Some(contact) = dial.contacts.pop() {
            parts.router.peers.note(peer, format!("{contact}: {words}"));
        }
    }

    pub(super) fn give_up(
        &mut self,
        parts: &mut Parts<'_>,
        peer: PeerId,
        why: Option<String>,
        verdict: Verdict,
    ) {
        self.dials.remove(&peer);
        let peers = &mut parts.router.peers;
        why.into_iter().for_each(|words| peers.note(peer, words));
        let is_rank = peer.0 < parts.engine.config().size;
        let record = peers.record(peer);
        if !is_rank && !record.is_named {
            let notes = std::mem::take(&mut record.notes);
            _ = record.attempt.set(Unreached { notes, is_absent: verdict == Verdict::Absent });
            parts.engine.forget_guest(parts.router, peer);
            parts.router.peers.forget(peer);
        } else if !is_rank || parts.engine.state_of(peer) != PeerState::Idle {
            let how = if verdict == Verdict::Closed { Departure::Closed } else { Departure::Lost };
            parts.engine.disconnect(parts.router, peer, how);
        }
        self.forget_departed(parts);
    }
}
