//! What ranks that watch each other say.

use serde::{Deserialize, Serialize};

use crate::connect::conversation::Message;
use crate::key::{Key, Proof};
use crate::message::Rank;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// The call stays open, and its end without a farewell is a loss, to either end.
    Watch,
    /// The sender is closing. Its losses are for the recipient to spread.
    Farewell,
    News,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    pub purpose: Purpose,
    pub from: Rank,
    pub to: Rank,
    pub closed: Vec<Rank>,
    pub lost: Vec<Rank>,
}

impl Note {
    pub fn message(&self, key: &Key) -> Message {
        Message::Note { proof: key.prove(&[b"note", &self.bytes()]), note: self.clone() }
    }

    pub fn is_proved(&self, key: &Key, proof: &Proof) -> bool {
        key.accepts(&[b"note", &self.bytes()], proof)
    }

    fn bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a note is plain data")
    }
}
