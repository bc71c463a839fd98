//! Proofs of holding the key, which never crosses the socket.

use serde::{Deserialize, Serialize};
use spinwire_engine::wire::VERSION;

use crate::key::{Key, Proof};
use crate::message::Rank;

pub(super) type Nonce = [u8; 16];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Greeting {
    pub from: u64,
    pub to: u64,
    /// The dialer's rank, if it is calling a rank of its own job.
    pub rank: Option<Rank>,
    pub nonce: Nonce,
}

/// Proves each message after the challenge. A proof covers the message, its place among its sender's,
/// which end that is, the greeting and both nonces. So nobody on the path can change, drop, repeat
/// or reflect anything that the two ends agree on.
pub(super) struct Seal {
    key: Key,
    context: Vec<u8>,
    is_dialer: bool,
    sent: u32,
    received: u32,
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("messages are plain data")
}

impl Greeting {
    /// It could be a replay, since the listener has had no say in it.
    pub fn prove(&self, key: &Key) -> Proof {
        key.prove(&[b"hello", &json(self)])
    }

    pub fn is_proved(&self, key: &Key, proof: &Proof) -> bool {
        key.accepts(&[b"hello", &json(self)], proof)
    }
}

impl Seal {
    pub fn new(key: Key, greeting: &Greeting, challenge: Nonce, is_dialer: bool) -> Self {
        Self {
            key,
            context: json(&(VERSION, greeting, challenge)),
            is_dialer,
            sent: 0,
            received: 0,
        }
    }

    /// The proof of our next message. Call [`note_sent`](Self::note_sent) once that has left.
    pub fn prove(&self, message: &impl Serialize) -> Proof {
        self.key.prove(&[&self.context, &json(&(self.is_dialer, self.sent, message))])
    }

    pub fn note_sent(&mut self) {
        self.sent = self.sent.wrapping_add(1);
    }

    /// Checks the peer's next message.
    pub fn accepts(&mut self, message: &impl Serialize, proof: &Proof) -> bool {
        let place = self.received;
        self.received = place.wrapping_add(1);
        self.key.accepts(&[&self.context, &json(&(!self.is_dialer, place, message))], proof)
    }
}
