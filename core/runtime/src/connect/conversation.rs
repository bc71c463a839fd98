//! The messages of a handshake, and how they cross a socket.
//!
//! Each is a prefix, whose layout no version may change, and then JSON.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use serde::{Deserialize, Serialize};
use spinwire_engine::wire::VERSION;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::seal::{Greeting, Nonce, Seal};
use super::watch::Note;
use crate::key::Proof;
use crate::sys::Socket;
use crate::transport::RailTicket;
use crate::transport::selection::Facts;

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

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Hello {
        greeting: Greeting,
        proof: Proof,
    },
    Challenge(Nonce),
    Response(Facts),
    Welcome {
        /// The listener's, which the dialer may not have known.
        id: u64,
        facts: Facts,
    },
    Refusal(Refusal),
    /// How one step of making a link went at the sender's end.
    Step(Result<serde_json::Value, String>),
    /// Asks whether the peer is making calls.
    Ping,
    Pong,
    /// In place of a greeting, from a rank that wants no link.
    Note {
        note: Note,
        proof: Proof,
    },
    /// In place of a greeting: the socket is to be a further rail of a link.
    Rail(RailTicket),
}

/// A message after the challenge.
#[derive(Serialize, Deserialize)]
struct Sealed<M> {
    proof: Proof,
    message: M,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Refusal {
    /// Another connection between the two has the right of way.
    Crossed,
    /// The listener is not the endpoint that was asked for.
    Mistaken,
    /// The listener has finished with this rank.
    Disconnected,
    /// The listener cannot pass descriptors at present.
    Busy,
    /// The cause and the remedy.
    Because(String),
}

/// Why a handshake ended early.
pub(super) enum Failure {
    /// No connection was made.
    Unreachable(io::Error),
    HungUp,
    /// Too many descriptors are in transit, which will pass.
    Congested(io::Error),
    OtherVersion(u16),
    /// The peer refused us.
    Refused(Refusal),
    /// We refuse the peer, and tell it why.
    Refusing(Refusal),
    /// Nothing that the peer needs to be told.
    Because(String),
}

impl Failure {
    pub fn refusing(words: impl Into<String>) -> Self {
        Self::Refusing(Refusal::Because(words.into()))
    }

    pub fn junk() -> Self {
        Self::Because("what answered does not follow spinwire's protocol".into())
    }
}

pub(super) fn framed(body: &[u8]) -> Vec<u8> {
    let prefix = Prefix { magic: MAGIC, version: VERSION.into(), len: (body.len() as u16).into() };
    [prefix.as_bytes(), body].concat()
}

/// The first bytes on a socket that is dialled for a further rail.
pub(super) fn rail_call(ticket: RailTicket) -> Vec<u8> {
    framed(&serde_json::to_vec(&Message::Rail(ticket)).expect("messages are plain data"))
}

pub(super) struct Conversation {
    pub socket: Socket,
    pub is_local: bool,
    pub seal: Option<Seal>,
    received: Vec<u8>,
    /// Those that came with the last message.
    pub descriptors: Vec<io::Result<OwnedFd>>,
}

impl Conversation {
    pub fn new(socket: Socket) -> Self {
        Self {
            is_local: socket.is_local(),
            socket,
            seal: None,
            received: Vec::new(),
            descriptors: Vec::new(),
        }
    }

    pub fn send(&mut self, message: &Message) -> Result<(), Failure> {
        self.send_with(message, &[])
    }

    pub fn send_with(
        &mut self,
        message: &Message,
        files: &[io::Result<OwnedFd>],
    ) -> Result<(), Failure> {
        match self.write(message, files) {
            // It may have said why before it hung up.
            Err(Failure::HungUp) => Err(self.receive().err().unwrap_or(Failure::HungUp)),
            written => written,
        }
    }

    /// Whatever has come stays unread, even if this fails.
    pub fn write(
        &mut self,
        message: &Message,
        files: &[io::Result<OwnedFd>],
    ) -> Result<(), Failure> {
        let body = match &self.seal {
            Some(seal) => serde_json::to_vec(&Sealed { proof: seal.prove(message), message }),
            None => serde_json::to_vec(message),
        };
        let body = body.expect("messages are plain data");
        if body.len() > MAX_BODY {
            return Err(Failure::Because(format!("a handshake message is over {MAX_BODY} bytes")));
        }
        let files: Vec<_> = files.iter().flatten().map(AsFd::as_fd).collect();
        match self.socket.send_whole(&framed(&body), &files) {
            Ok(()) => {
                self.seal.iter_mut().for_each(Seal::note_sent);
                Ok(())
            }
            Err(cause) if cause.raw_os_error() == Some(libc::ETOOMANYREFS) => {
                Err(Failure::Congested(cause))
            }
            Err(_) => Err(Failure::HungUp),
        }
    }

    /// The next message, once it is whole. It reads no further, since frames may follow. A refusal
    /// is a failure.
    pub fn receive(&mut self) -> Result<Option<Message>, Failure> {
        if self.received.is_empty() {
            self.descriptors.clear();
        }
        loop {
            let (have, need) = (self.received.len(), self.bytes_needed()?);
            if have == need {
                let message = self.open();
                self.received.clear();
                return match message? {
                    // Only the peer itself may say that it has finished with us.
                    Message::Refusal(Refusal::Disconnected) if self.seal.is_none() => {
                        Err(Failure::junk())
                    }
                    Message::Refusal(refusal) => Err(Failure::Refused(refusal)),
                    message => Ok(Some(message)),
                };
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

    fn open(&mut self) -> Result<Message, Failure> {
        let body = &self.received[size_of::<Prefix>()..];
        let Some(seal) = &mut self.seal else {
            return serde_json::from_slice(body).map_err(|_| Failure::junk());
        };
        let Sealed { proof, message } =
            serde_json::from_slice(body).map_err(|_| Failure::junk())?;
        if !seal.accepts(&message, &proof) {
            return Err(Failure::refusing(
                "a message of the handshake lacks the key's proof, so the two ends hold different keys \
                 or something between them changed it; check the address, and any proxy on the path",
            ));
        }
        Ok(message)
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
