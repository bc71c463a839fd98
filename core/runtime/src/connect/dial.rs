//! Calling a peer at each of its contacts in turn.

use std::io;
use std::time::{Duration, Instant};

use spinwire_engine::wire::VERSION;
use spinwire_engine::{Departure, PeerId, PeerState};

use super::contact::Contact;
use super::conversation::{Failure, Refusal};
use super::{Address, Connector, Parts};
use crate::error::Result;
use crate::sys::describe_failure;
use crate::transport::TransportKind;

const PAUSE: Duration = Duration::from_millis(10);

/// A listener hangs up when it has too many callers, so one contact gets several tries, each
/// after twice the pause of the last.
const TRIES: u32 = 8;

pub(super) struct Dial {
    address: Address,
    /// Those still to try, the next one last.
    contacts: Vec<Contact>,
    hang_ups: u32,
    /// Something answered, so the peer is not simply gone.
    was_answered: bool,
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
            (dial.due <= now && !self.meetings.contains_key(peer)).then_some(*peer)
        };
        let due: Vec<_> = self.dials.iter().filter_map(is_due).collect();
        due.iter().for_each(|&peer| self.dial(parts, peer));
        !wanted.is_empty() || !due.is_empty()
    }

    fn want(&mut self, parts: &mut Parts<'_>, peer: PeerId, now: Instant) {
        if peer.0 == parts.engine.config().rank {
            let opened = match self.settings.exclusion(TransportKind::Loopback) {
                Some(exclusion) => Err(exclusion),
                None => parts.router.open_loopback(peer),
            };
            return match opened {
                Ok(limit) => self.link(parts, peer, TransportKind::Loopback, limit),
                Err(cause) => {
                    self.give_up(parts, peer, Some(format!("self: {cause}")), Departure::Lost)
                }
            };
        }
        let (address, contacts) = match self.address_of(parts, peer) {
            Ok(Some(address)) => (address.clone(), Contact::all(&address, &self.settings)),
            // A guest that is calling us. If that fails, there is nowhere to call back.
            Ok(None) => (self.address.clone(), Vec::new()),
            Err(cause) => {
                return self.give_up(parts, peer, Some(cause.to_string()), Departure::Lost);
            }
        };
        let contacts = contacts.into_iter().rev().collect();
        self.dials
            .insert(peer, Dial { address, contacts, hang_ups: 0, was_answered: false, due: now });
    }

    fn address_of(&mut self, parts: &mut Parts<'_>, peer: PeerId) -> Result<Option<Address>> {
        match &mut self.launcher {
            Some(launcher) if peer.0 < launcher.size() => {
                let mut address = Address::from_bytes(&launcher.look_up(peer.0)?)?;
                address.key = self.address.key;
                Ok(Some(address))
            }
            _ => Ok(parts.router.roster.story(peer).address.clone()),
        }
    }

    fn dial(&mut self, parts: &mut Parts<'_>, peer: PeerId) {
        while let Some(dial) = self.dials.get_mut(&peer) {
            let Some(contact) = dial.contacts.last() else {
                // A rank that is not there may have closed. If it died, the launcher will say so.
                let will_be_told = self.launcher.as_ref().is_some_and(|launcher| {
                    peer.0 < launcher.size() && launcher.loss_notices().is_some()
                });
                let is_absent = will_be_told && !dial.was_answered;
                let how = if is_absent { Departure::Closed } else { Departure::Lost };
                return self.give_up(parts, peer, None, how);
            };
            let cause = match contact.dial(&self.poller) {
                Ok(socket) => {
                    let address = dial.address.clone();
                    return self.greet(parts, peer, socket, &address);
                }
                // Its backlog is full.
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    return dial.due = Instant::now() + PAUSE;
                }
                Err(cause) => cause,
            };
            let words = match cause.kind() {
                io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {
                    "nothing listens there: the peer has ended, or is on another host or in another \
                     network namespace (to share memory across namespaces, set shm_dir to a \
                     directory that both see)"
                        .into()
                }
                _ => describe_failure("connect", &cause),
            };
            parts.router.roster.note(peer, format!("{contact}: {words}"));
            dial.contacts.pop();
        }
    }

    /// A handshake that we began has failed.
    pub(super) fn on_dial_failure(
        &mut self,
        parts: &mut Parts<'_>,
        peer: PeerId,
        failure: Failure,
    ) {
        let Some(dial) = self.dials.get_mut(&peer) else { return };
        let words = match failure {
            Failure::Refused(Refusal::Crossed) => return dial.due = Instant::now() + PAUSE,
            Failure::Refused(Refusal::Disconnected) => {
                let words = "the peer has disconnected from this rank".into();
                return self.give_up(parts, peer, Some(words), Departure::Closed);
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
        (dial.hang_ups, dial.was_answered) = (0, true);
        if let Some(contact) = dial.contacts.pop() {
            parts.router.roster.note(peer, format!("{contact}: {words}"));
        }
    }

    fn give_up(
        &mut self,
        parts: &mut Parts<'_>,
        peer: PeerId,
        why: Option<String>,
        how: Departure,
    ) {
        self.dials.remove(&peer);
        why.into_iter().for_each(|words| parts.router.roster.note(peer, words));
        parts.engine.disconnect(parts.router, peer, how);
    }
}
