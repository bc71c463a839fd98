//! An all-gather through rank 0, which listens at a known host and port.
//!
//! It runs on ordinary standalone endpoints, which admit only those who hold the setting `key`.
//! Links are not encrypted and the blocks carry the job's own key, so each message is sealed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Pause;
use super::roll::{self, Answer, Nonce, Roll};
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::job::detection::Seat;
use crate::job::gathered::{AllGather, garbled};
use crate::job::{cannot_join, late, time_left};
use crate::key::Key;
use crate::settings::Settings;
use crate::sys::random;
use crate::{ANY_SOURCE, Address, Endpoint, Rank};

const TAG: u64 = 0;

/// How long past the deadline the ranks may take to learn who is missing.
const LINGER: Duration = Duration::from_secs(5);

/// More than a message takes for each rank that it speaks of.
const BYTES_PER_RANK: usize = 2048;

/// For callers that have no rank in the job, who are then told so.
const SPARE_PLACES: u32 = 16;

type SealNonce = [u8; 24];

pub struct Root {
    endpoint: Endpoint,
    place: String,
    key: Key,
    seat: Seat,
    deadline: Instant,
    follows: Nonce,
}

impl Root {
    pub fn new(
        host: &str,
        port: u16,
        seat: Seat,
        settings: &Settings,
        deadline: Instant,
    ) -> Result<Self> {
        let place = format!("{host}:{port}");
        let key = settings.key.ok_or_else(|| {
            cannot_join(format!(
                "meeting at {place} needs a secret; give every rank the same SPINWIRE_KEY, made \
                 with `openssl rand -hex 16`"
            ))
        })?;
        let settings = match seat.rank {
            0 => settings.for_meeting(Some(port), seat.size.saturating_add(SPARE_PLACES)),
            _ => settings.for_meeting(None, SPARE_PLACES),
        };
        let endpoint = Driver::start_with(settings, None).and_then(Endpoint::around);
        let endpoint = endpoint.map_err(|cause| {
            cannot_join(format!("cannot meet at {place}, which `rendezvous` names: {cause}"))
        })?;
        Ok(Self { endpoint, place, key, seat, deadline, follows: 0 })
    }

    fn lead(&self, own: &Answer) -> Result<Roll> {
        let mut answers = BTreeMap::<Rank, Answer>::new();
        let mut came = BTreeSet::new();
        let mut roll = loop {
            if answers.len() + 1 >= self.seat.size as usize || Instant::now() >= self.deadline {
                let roll = Roll::call(own, answers.values()).excusing(&came);
                if !roll.is_open() || Instant::now() >= self.deadline {
                    break roll;
                }
            }
            match self.receive::<Answer>(ANY_SOURCE, self.deadline) {
                Ok((guest, answer)) if answer.follows == own.follows => {
                    came.insert(answer.rank);
                    // A rank answers again at its own deadline, to learn who is missing.
                    if answers.insert(guest, answer).is_some() {
                        let roll = Roll::call(own, answers.values()).excusing(&came);
                        _ = self.send(guest, &roll, Instant::now() + LINGER);
                    }
                }
                Err(error) if error.kind() == ErrorKind::PeerLost => {
                    error.status().map(|status| answers.remove(&status.source));
                }
                Err(error) if !matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Startup) => {
                    return Err(error);
                }
                _ => {}
            }
        };
        roll.stop_waiting();
        let limit = self.deadline + LINGER;
        for &guest in answers.keys() {
            // One that does not get it is missed in the next round, or is a lost peer.
            _ = self.send(guest, &roll, limit);
        }
        Ok(roll)
    }

    /// Rank 0 may not listen yet, or may still be ending an earlier meeting, so this tries again.
    fn follow(&self, own: &Answer) -> Result<Roll> {
        let mut pause = Pause::new(self.seat.size);
        let mut clearest = None;
        loop {
            let cause = match self.answer(own) {
                Ok(roll) => return Ok(roll),
                Err(cause) => cause,
            };
            // The last attempt is cut short by the deadline, so an earlier one says more.
            let cause = clearest.filter(|_| cause.kind() == ErrorKind::Timeout).unwrap_or(cause);
            if Instant::now() >= self.deadline || own.follows != 0 {
                return Err(self.late(&[0], &format!("; the last attempt said: {cause}")));
            }
            clearest = Some(cause);
            pause.take();
        }
    }

    fn answer(&self, own: &Answer) -> Result<Roll> {
        let address = Address::at_host(&self.place, self.key)?;
        let root = self.endpoint.connect(&address, Some(time_left(self.deadline)))?;
        let ask = |deadline| {
            self.send(root, own, deadline)?;
            self.receive::<Roll>(root, deadline)
        };
        let (_, roll) = match ask(self.deadline) {
            Err(error) if error.kind() == ErrorKind::Timeout => ask(Instant::now() + LINGER),
            outcome => outcome,
        }?;
        if roll.heard.contains(&own.nonce) { Ok(roll) } else { Err(garbled(0)) }
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.key.prove(&[b"meeting at a root"]).into())
    }

    fn send(&self, peer: Rank, message: &impl Serialize, deadline: Instant) -> Result<()> {
        let nonce: SealNonce = random()?;
        let sealed = self.cipher().encrypt(&nonce.into(), &*roll::encode(message));
        let bytes = [&nonce, &*sealed.expect("the message is short enough")].concat();
        self.endpoint.send(peer, TAG, &bytes, Some(time_left(deadline)))
    }

    fn receive<T: DeserializeOwned>(&self, peer: Rank, deadline: Instant) -> Result<(Rank, T)> {
        let claim = self.endpoint.claim(peer, TAG, Some(time_left(deadline)))?;
        let most = BYTES_PER_RANK * self.seat.size as usize;
        let mut bytes = vec![0u8; claim.status().len.min(most)];
        let source = claim.status().source;
        // One that is cut short or lost does not open.
        _ = claim.recv(&mut bytes);
        let parts = bytes.split_first_chunk::<{ size_of::<SealNonce>() }>();
        let opened = parts.and_then(|(nonce, rest)| self.cipher().decrypt(nonce.into(), rest).ok());
        Ok((source, opened.and_then(|it| roll::decode(&it)).ok_or_else(|| garbled(0))?))
    }

    fn late(&self, ranks: &[Rank], more: &str) -> Error {
        let advice = format!("; all need the same `rendezvous` and `key`{more}");
        late(ranks, &format!("at the root {}", self.place), &advice)
    }
}

impl AllGather for Root {
    fn all_gather(&mut self, block: &[u8]) -> Result<Vec<Vec<u8>>> {
        let own = Answer::new(self.seat, self.follows, block)?;
        let roll = if own.rank == 0 { self.lead(&own) } else { self.follow(&own) }?;
        self.follows = roll.round;
        roll.blocks(self.seat.size, |ranks| self.late(ranks, ""))
    }
}
