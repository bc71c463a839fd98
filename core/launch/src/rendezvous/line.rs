//! A connection for meeting, which admits only those who hold a key, and hides what they say.
//!
//! Each end first sends spinwire's prefix and a nonce. Then come frames, each a length and sealed
//! bytes. The first is empty, and shows that its sender has the key.

use std::collections::VecDeque;
use std::fmt;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit};
use rustix::io::Errno;
use spinwire_engine::wire::VERSION;

use spinwire_base::key::Key;
use spinwire_sys::{Socket, socket, stream};

pub const MAGIC: &[u8] = b"spinwire";

type Nonce = [u8; 16];

const GREETING_BYTES: usize = MAGIC.len() + 2 * size_of::<u16>() + size_of::<Nonce>();
const TAG_BYTES: usize = 16;

/// More than the cards of the largest job take.
const MAX_FRAME_BYTES: usize = 1 << 28;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    HungUp,
    Silent,
    Junk,
    OtherVersion(u16),
    OtherKey,
}

pub struct Line {
    pub socket: Socket,
    key: Key,
    is_caller: bool,
    nonce: Nonce,
    cipher: Option<ChaCha20Poly1305>,
    frames_sent: u64,
    frames_received: u64,
    received: Vec<u8>,
    /// Messages that wait for the other end's nonce.
    unsealed: Vec<Vec<u8>>,
    unsent: VecDeque<u8>,
}

impl Line {
    pub fn new(socket: Socket, key: Key, is_caller: bool, nonce: Nonce) -> Self {
        let len = size_of::<Nonce>() as u16;
        Self {
            socket,
            key,
            is_caller,
            nonce,
            cipher: None,
            frames_sent: 0,
            frames_received: 0,
            received: Vec::new(),
            unsealed: vec![Vec::new()],
            unsent: [MAGIC, &VERSION.to_le_bytes(), &len.to_le_bytes(), &nonce].concat().into(),
        }
    }

    pub fn is_proved(&self) -> bool {
        self.frames_received > 0
    }

    /// Queues a message, to leave with [`flush`](Self::flush).
    pub fn send(&mut self, message: &[u8]) {
        let Some(cipher) = &self.cipher else { return self.unsealed.push(message.into()) };
        let sealed = cipher.encrypt(&count(self.is_caller, self.frames_sent).into(), message);
        let sealed = sealed.expect("the message is short enough");
        self.frames_sent += 1;
        self.unsent.extend((sealed.len() as u32).to_le_bytes().into_iter().chain(sealed));
    }

    /// Says whether all has left. A failure shows in receiving.
    pub fn flush(&mut self) -> bool {
        while !self.unsent.is_empty() {
            match socket::send(&self.socket, self.unsent.as_slices().0, &[]) {
                Ok(len) => drop(self.unsent.drain(..len)),
                Err(Errno::AGAIN) => return false,
                Err(_) => self.unsent.clear(),
            }
        }
        true
    }

    pub fn is_delivered(&self) -> bool {
        self.unsent.is_empty() && stream::unacknowledged(&self.socket) == 0
    }

    pub fn receive(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let mut chunk = [0; 16 << 10];
        loop {
            if self.cipher.is_none() {
                self.read_greeting()?;
            }
            match self.read_frame()? {
                Some(_) if self.frames_received == 1 => continue,
                Some(message) => return Ok(Some(message)),
                None => {}
            }
            match socket::receive(&self.socket, &mut chunk, drop) {
                Ok(len) => self.received.extend_from_slice(&chunk[..len]),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH) => {
                    return Err(Fault::Silent);
                }
                Err(_) => return Err(Fault::HungUp),
            }
        }
    }

    fn read_greeting(&mut self) -> Result<(), Fault> {
        if !MAGIC.iter().zip(&self.received).all(|(expected, byte)| expected == byte) {
            return Err(Fault::Junk);
        }
        match self
            .received
            .get(MAGIC.len()..)
            .and_then(<[u8]>::first_chunk)
            .map(|&it| u16::from_le_bytes(it))
        {
            Some(version) if version != VERSION => return Err(Fault::OtherVersion(version)),
            _ if self.received.len() < GREETING_BYTES => return Ok(()),
            _ => {}
        }
        let theirs = Vec::from_iter(self.received.drain(..GREETING_BYTES));
        let mut nonces = [&self.nonce[..], &theirs[GREETING_BYTES - size_of::<Nonce>()..]];
        nonces.rotate_left(self.is_caller.into());
        let key = self.key.prove(&[b"a line to a root", nonces[0], nonces[1]]);
        self.cipher = Some(ChaCha20Poly1305::new(&key.into()));
        std::mem::take(&mut self.unsealed).iter().for_each(|message| self.send(message));
        // Even one with another key is to learn that.
        self.flush();
        Ok(())
    }

    fn read_frame(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let Some((cipher, (&len, rest))) =
            self.cipher.as_ref().zip(self.received.split_first_chunk())
        else {
            return Ok(None);
        };
        let len = u32::from_le_bytes(len) as usize;
        if len > if self.is_proved() { MAX_FRAME_BYTES } else { TAG_BYTES } {
            return Err(Fault::Junk);
        }
        let Some(sealed) = rest.get(..len) else { return Ok(None) };
        let opened = cipher.decrypt(&count(!self.is_caller, self.frames_received).into(), sealed);
        let message =
            opened.map_err(|_| if self.is_proved() { Fault::Junk } else { Fault::OtherKey })?;
        self.received.drain(..size_of::<u32>() + len);
        self.frames_received += 1;
        Ok(Some(message))
    }
}

/// The cipher's nonce for a frame.
fn count(is_callers: bool, frame: u64) -> [u8; 12] {
    let mut nonce = [u8::from(is_callers); 12];
    nonce[..8].copy_from_slice(&frame.to_le_bytes());
    nonce
}

/// It completes a sentence about the other end.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HungUp => write!(f, "hung up"),
            Self::Silent => write!(f, "went silent"),
            Self::Junk => write!(f, "does not speak as a meeting of spinwire's does"),
            Self::OtherVersion(theirs) => write!(
                f,
                "speaks wire version {theirs} and we speak {VERSION}, so one end needs another \
                 release of spinwire"
            ),
            Self::OtherKey => write!(
                f,
                "is of another job or user, or the two ends hold different keys (the setting `key`)"
            ),
        }
    }
}
