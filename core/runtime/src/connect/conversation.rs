//! The messages of a handshake, and how they cross a socket.
//!
//! Each is a prefix, whose layout no version may change, and then JSON.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use serde::{Deserialize, Serialize};
use spinwire_engine::wire::VERSION;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Facts;
use crate::key::Proof;
use crate::message::Rank;
use crate::sys::Socket;

const MAGIC: [u8; 8] = *b"spinwire";
const MAX_BODY: usize = 8192;
const MAX_DESCRIPTORS: usize = 2;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Prefix {
    magic: [u8; 8],
    version: U16,
    len: U16,
}

pub(super) type Nonce = [u8; 16];

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Hello {
        greeting: Greeting,
        proof: Proof,
    },
    Challenge(Nonce),
    Response {
        proof: Proof,
        facts: Facts,
    },
    Welcome {
        /// The listener's, which the dialer may not have known.
        id: u64,
        proof: Proof,
        facts: Facts,
    },
    Refusal(Refusal),
    /// How one step of making a link went at the sender's end.
    Step(Result<serde_json::Value, String>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Greeting {
    pub from: u64,
    pub to: u64,
    /// The dialer's rank, if it is calling a rank of its own job.
    pub rank: Option<Rank>,
    pub nonce: Nonce,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Refusal {
    /// Another connection between the two has the right of way.
    Crossed,
    /// The listener is not the endpoint that was asked for.
    Mistaken,
    /// The listener has finished with this rank.
    Disconnected,
    /// The cause and the remedy.
    Because(String),
}

/// Why a handshake ended early.
pub(super) enum Failure {
    /// No connection was made.
    Unreachable(io::Error),
    /// A connection was made, but nothing has answered in time.
    Unanswered,
    HungUp,
    OtherVersion(u16),
    /// The peer refused us.
    Refused(Refusal),
    /// We refuse the peer, and tell it why.
    Refusing(Refusal),
    /// Nothing that the peer needs to be told.
    Because(String),
}

impl Failure {
    pub fn junk() -> Self {
        Self::Because("what answered does not follow spinwire's protocol".into())
    }
}

pub(super) struct Conversation {
    pub socket: Socket,
    received: Vec<u8>,
    /// Those that came with the last message.
    pub descriptors: Vec<io::Result<OwnedFd>>,
}

impl Conversation {
    pub fn new(socket: Socket) -> Self {
        Self { socket, received: Vec::new(), descriptors: Vec::new() }
    }

    pub fn send(&self, message: &Message) -> Result<(), Failure> {
        self.send_with(message, &[])
    }

    pub fn send_with(
        &self,
        message: &Message,
        files: &[io::Result<OwnedFd>],
    ) -> Result<(), Failure> {
        let body = serde_json::to_vec(message).expect("messages are plain data");
        if body.len() > MAX_BODY {
            return Err(Failure::Because(format!("a handshake message is over {MAX_BODY} bytes")));
        }
        let prefix =
            Prefix { magic: MAGIC, version: VERSION.into(), len: (body.len() as u16).into() };
        let files: Vec<_> = files.iter().flatten().map(AsFd::as_fd).collect();
        let sent = self.socket.send_whole(&[prefix.as_bytes(), &body].concat(), &files);
        sent.map_err(|_| Failure::HungUp)
    }

    /// The next message, once it is whole. It reads no further, since frames may follow.
    pub fn receive(&mut self) -> Result<Option<Message>, Failure> {
        if self.received.is_empty() {
            self.descriptors.clear();
        }
        loop {
            let (have, need) = (self.received.len(), self.bytes_needed()?);
            if have == need {
                let message = serde_json::from_slice(&self.received[size_of::<Prefix>()..]);
                self.received.clear();
                return message.map(Some).map_err(|_| Failure::junk());
            }
            self.received.resize(need, 0);
            let read = self.socket.receive(&mut self.received[have..], |file| {
                if self.descriptors.len() < MAX_DESCRIPTORS {
                    self.descriptors.push(file);
                }
            });
            let read = read.map_err(|_| Failure::HungUp)?;
            self.received.truncate(have + read);
            if read == 0 {
                return Ok(None);
            }
        }
    }

    fn bytes_needed(&self) -> Result<usize, Failure> {
        if !MAGIC.iter().zip(&self.received).all(|(expected, byte)| expected == byte) {
            return Err(Failure::junk());
        }
        match Prefix::read_from_prefix(&self.received) {
            Err(_) => Ok(size_of::<Prefix>()),
            Ok((prefix, _)) if prefix.version != VERSION => {
                Err(Failure::OtherVersion(prefix.version.get()))
            }
            Ok((prefix, _)) if usize::from(prefix.len) > MAX_BODY => Err(Failure::junk()),
            Ok((prefix, _)) => Ok(size_of::<Prefix>() + usize::from(prefix.len)),
        }
    }
}
