//! One call to a rank's listener, which the kernel there takes even while that rank computes.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;

use super::note::{Note, Purpose};
use crate::connect::admission::is_connected;
use crate::connect::contact::Contact;
use crate::connect::conversation::{Conversation, Failure, Message};
use crate::connect::shortage;
use crate::key::Key;
use crate::launch::Launcher;
use crate::message::Rank;
use crate::peers::Address;
use crate::settings::Settings;
use crate::sys::{Poller, Token, stream};

/// A listener hangs up when it is closing, or has too many callers.
const TRIES: u32 = 4;

/// What a closing rank gives each of several addresses.
const BRIEF_PATIENCE: Duration = Duration::from_millis(300);

/// What calls are made with.
pub struct Caller<'a> {
    pub launcher: &'a mut dyn Launcher,
    pub settings: &'a Settings,
    pub poller: &'a Arc<Poller>,
    pub key: Key,
    /// The places, in ranks' lists of contacts, at which a call has timed out. Hosts are alike, so
    /// those are tried last.
    pub slow: &'a mut Vec<usize>,
}

pub enum Outcome {
    Farewell(Note),
    /// The rank had answered, and the call has ended with no farewell.
    Broke,
    /// Its listener had taken our note, and is gone with no farewell.
    Vanished,
    /// Nothing listens where the rank did, so it has closed or died.
    Absent,
    Unreachable,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Dialling,
    Sent,
    Answered,
}

pub struct Call {
    pub rank: Rank,
    pub stage: Stage,
    pub due: Option<Instant>,
    /// `None` for a call that was taken.
    note: Option<Note>,
    /// Those still to try, the next one last, each with its place in the rank's list.
    contacts: Vec<(usize, Contact)>,
    conversation: Option<Conversation>,
    hang_ups: u32,
    /// A contact had our note when the call was last looked at.
    was_taken: bool,
    /// A contact has refused the call, and not just because it leads back to this host.
    is_refused: bool,
}

impl Caller<'_> {
    pub fn address(&mut self, rank: Rank) -> Option<Address> {
        Address::from_card(&self.launcher.look_up(rank).ok()?).ok()
    }

    pub fn call(&mut self, note: Note) -> Call {
        let contacts = match self.address(note.to) {
            Some(address) if self.launcher.is_near(note.to) => {
                Contact::local(&address, self.settings)
            }
            Some(address) if address.port != 0 => Contact::remote(&address, self.settings),
            // Only a socket in `shm_dir` reaches another network namespace.
            Some(address) => Contact::local(&address, self.settings).split_off(1),
            None => Vec::new(),
        };
        let mut contacts = Vec::from_iter(contacts.into_iter().enumerate().rev());
        contacts.sort_by_key(|(place, _)| !self.slow.contains(place));
        let (due, conversation, hang_ups, was_taken, is_refused) = Default::default();
        Call {
            rank: note.to,
            stage: Stage::Dialling,
            due,
            note: Some(note),
            contacts,
            conversation,
            hang_ups,
            was_taken,
            is_refused,
        }
    }
}

impl Call {
    pub fn taken(rank: Rank, conversation: Conversation) -> Self {
        let (due, note, contacts, hang_ups, was_taken, is_refused) = Default::default();
        Self {
            rank,
            stage: Stage::Answered,
            due,
            note,
            contacts,
            conversation: Some(conversation),
            hang_ups,
            was_taken,
            is_refused,
        }
    }

    pub fn is_news(&self) -> bool {
        self.note.as_ref().is_some_and(|note| note.purpose == Purpose::News)
    }

    pub fn is_ours(&self) -> bool {
        self.note.is_some()
    }

    /// Whether the other host has all that was sent.
    pub fn is_delivered(&self) -> bool {
        let has_arrived =
            |it: &Conversation| it.is_local || stream::unacknowledged(&it.socket) == 0;
        self.stage > Stage::Dialling && self.conversation.as_ref().is_some_and(has_arrived)
    }

    /// Sends a last note on a call that has begun.
    pub fn end_with(self, note: &Note, key: &Key) {
        if let Some(mut conversation) = self.conversation.filter(|_| self.stage > Stage::Dialling) {
            _ = conversation.send(&Note { to: self.rank, ..note.clone() }.message(key));
        }
    }

    /// Takes every step that needs no waiting. The call is over once it has an outcome.
    pub fn advance(&mut self, caller: &mut Caller<'_>, token: Token) -> Option<Outcome> {
        loop {
            let failure = match self.step(caller, token) {
                Ok(outcome) => {
                    self.was_taken |= self.stage == Stage::Sent;
                    return outcome;
                }
                Err(_) if self.stage == Stage::Answered => return Some(Outcome::Broke),
                Err(failure) => failure,
            };
            (self.stage, self.conversation, self.due) = (Stage::Dialling, None, None);
            let is_refused = match failure {
                Failure::HungUp if self.hang_ups < TRIES => {
                    self.hang_ups += 1;
                    continue;
                }
                Failure::Unreachable(cause) if is_passing(&cause) => {
                    self.due = Some(Instant::now() + 10 * shortage::PAUSE);
                    return None;
                }
                Failure::Unreachable(cause) if cause.kind() == ErrorKind::TimedOut => {
                    let place = self.contacts.last().map(|&(place, _)| place);
                    caller.slow.extend(place.filter(|place| !caller.slow.contains(place)));
                    false
                }
                Failure::Unreachable(cause) => {
                    matches!(cause.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound)
                }
                // Another endpoint has its port now.
                Failure::Refused(_) => {
                    self.was_taken = false;
                    true
                }
                _ => false,
            };
            self.hang_ups = 0;
            let contact = self.contacts.pop();
            if is_refused && contact.is_some_and(|(_, contact)| !leads_back(&contact)) {
                self.is_refused = true;
                self.contacts.retain(|(place, _)| !caller.slow.contains(place));
            }
        }
    }

    fn step(&mut self, caller: &Caller<'_>, token: Token) -> Result<Option<Outcome>, Failure> {
        let conversation = match (&mut self.conversation, self.contacts.last()) {
            (Some(conversation), _) => conversation,
            (None, None) if self.is_refused => {
                return Ok(Some(if self.was_taken { Outcome::Vanished } else { Outcome::Absent }));
            }
            (None, None) => return Ok(Some(Outcome::Unreachable)),
            (none, Some((_, contact))) => {
                let socket =
                    contact.dial(caller.poller, caller.settings).map_err(Failure::Unreachable)?;
                socket.watch_for(token, EventFlags::OUT).map_err(Failure::Unreachable)?;
                let is_hurried =
                    self.note.as_ref().is_some_and(|note| note.purpose == Purpose::Farewell);
                let is_brief = is_hurried && self.contacts.len() > 1;
                let patience =
                    if is_brief { BRIEF_PATIENCE } else { caller.settings.connect_timeout };
                self.due = Instant::now().checked_add(patience);
                none.insert(Conversation::new(socket))
            }
        };
        if let (Stage::Dialling, Some(note)) = (self.stage, &self.note) {
            if !is_connected(conversation)? {
                let is_late = self.due.is_some_and(|due| due <= Instant::now());
                return if is_late {
                    Err(Failure::Unreachable(ErrorKind::TimedOut.into()))
                } else {
                    Ok(None)
                };
            }
            conversation.send(&note.message(&caller.key))?;
            (self.stage, self.due) = (Stage::Sent, None);
        }
        conversation.socket.watch(token).map_err(Failure::Unreachable)?;
        while let Some(message) = conversation.receive()? {
            match message {
                Message::Pong => self.stage = Stage::Answered,
                Message::Note { note, proof } if note.is_proved(&caller.key, &proof) => {
                    return Ok(Some(Outcome::Farewell(note)));
                }
                _ => return Err(Failure::junk()),
            }
        }
        Ok(None)
    }
}

/// A rank on another host may have an address that this one has too.
fn leads_back(contact: &Contact) -> bool {
    matches!(contact, Contact::Tcp(place) if stream::is_own(place))
}

/// A full backlog, or a lack of descriptors.
fn is_passing(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE))
}
