//! A board in the key-value store that torchrun's agent, or `torch.distributed`, keeps.
//!
//! A request is its kind in one byte, and then strings, each with its length in front. This is the
//! protocol of `TCPStore` from PyTorch 2.2 on. What the store sends is untrusted.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::board::Board;
use super::line::MAGIC;
use super::place::Place;
use super::roll::Nonce;
use crate::{Deadline, cannot_join, late};
use spinwire_base::error::{Error, Result};
use spinwire_base::key::Key;
use spinwire_base::key::random;
use spinwire_base::message::Rank;
use spinwire_sys::{Socket, await_readable, socket, stream};

/// A client's first request: its kind, 0, and a number.
const VALIDATE: [u8; 5] = [0, 0xCE, 0xF7, 0x85, 0x3C];
const SET: u8 = 1;
const COMPARE_SET: u8 = 2;
const DELETE_KEY: u8 = 8;
const APPEND: u8 = 9;

/// The store's own limit.
const MAX_VALUE_BYTES: u64 = 8 << 20;

/// How long the store may take over a request.
const PATIENCE: Duration = Duration::from_secs(30);

/// Asking for a key that is not there ends the connection. Comparing its value with this, which no
/// key holds, gives the value or else this.
const ABSENT: &[u8] = b"?";

/// A store cannot list its keys, so this one logs each `+name` and `-name`, a line each.
const INDEX: &str = "index";

type SealNonce = [u8; 24];

/// What has taken a call to the master's port.
pub enum Listener {
    Store(Box<Store>),
    Root,
    /// Words that complete a sentence about it.
    Other(String),
}

pub struct Store {
    socket: Socket,
    place: Place,
    prefix: String,
    cipher: XChaCha20Poly1305,
    deadline: Deadline,
    /// A request was cut short, so the next answer might be that one's.
    pub is_broken: Rc<Cell<bool>>,
}

impl Store {
    /// `patience` is for the first answer.
    pub fn greet(
        socket: Socket,
        place: &Place,
        job: &str,
        key: Key,
        patience: &Deadline,
    ) -> Result<Listener> {
        _ = rustix::net::sockopt::set_tcp_nodelay(&socket, true);
        let store = Self {
            socket,
            place: place.clone(),
            prefix: format!("/spinwire/{:.16x}/", Sha256::digest(job)),
            cipher: XChaCha20Poly1305::new(&key.prove(&[b"notes in a store"]).into()),
            deadline: patience.clone(),
            is_broken: Rc::default(),
        };
        let (mut len, mut value) = ([0; 8], [0]);
        let question = [&VALIDATE[..], &store.request(COMPARE_SET, "", &[ABSENT, ABSENT])].concat();
        let mut outcome = store.exchange(&question, &mut len);
        if outcome.is_ok() && u64::from_le_bytes(len) == 1 {
            outcome = store.exchange(&[], &mut value);
        }
        patience.has_passed()?;
        Ok(match outcome {
            Ok(()) if value == ABSENT => Listener::Store(Box::new(store)),
            Ok(()) if len == MAGIC => Listener::Root,
            Ok(()) => Listener::Other("is neither PyTorch's store nor spinwire's".into()),
            Err(cause) => Listener::Other(format!("took the call, but {cause}")),
        })
    }

    /// A text that is the same for all who ask this store, and for nobody who asks another.
    pub fn identity(&mut self) -> Result<String> {
        let fresh = random::<u128>()?.to_string();
        let value = self.ask(COMPARE_SET, "identity", &[b"", fresh.as_bytes()])?;
        Ok(String::from_utf8_lossy(&value).into())
    }

    fn request(&self, kind: u8, name: &str, values: &[&[u8]]) -> Vec<u8> {
        let key = format!("{}{name}", self.prefix);
        let mut request = vec![kind];
        for string in [key.as_bytes()].iter().chain(values) {
            request.extend((string.len() as u64).to_le_bytes().iter().chain(*string));
        }
        request
    }

    fn ask(&mut self, kind: u8, name: &str, values: &[&[u8]]) -> Result<Vec<u8>> {
        let (request, mut number) = (self.request(kind, name, values), [0; 8]);
        let answer_len = if matches!(kind, SET | APPEND) { 0 } else { number.len() };
        self.deadline = Deadline::after(PATIENCE, None);
        let value = self.exchange(&request, &mut number[..answer_len]).and_then(|()| {
            let len = if kind == COMPARE_SET { u64::from_le_bytes(number) } else { 0 };
            if len > MAX_VALUE_BYTES {
                return Err(io::Error::other("its answer makes no sense"));
            }
            let mut value = vec![0; len as usize];
            self.exchange(&[], &mut value).map(|()| value)
        });
        self.is_broken.set(value.is_err());
        value.map_err(|cause| {
            cannot_join(format!(
                "PyTorch's store at {} failed: {cause}; see the output of torchrun, or of rank 0, \
                 on that node",
                self.place
            ))
        })
    }

    fn exchange(&self, mut request: &[u8], mut answer: &mut [u8]) -> io::Result<()> {
        while !request.is_empty() || !answer.is_empty() {
            let moved = match request.is_empty() {
                _ if self.is_broken.get() => Err(Errno::CONNRESET),
                false => {
                    socket::send(&self.socket, request, &[]).map(|len| request = &request[len..])
                }
                true => socket::receive(&self.socket, answer, drop)
                    .map(|len| answer = &mut std::mem::take(&mut answer)[len..]),
            };
            match moved {
                Ok(()) => {}
                Err(Errno::AGAIN | Errno::INTR) if self.deadline.has_passed().unwrap_or(true) => {
                    return Err(io::Error::other("it does not answer"));
                }
                Err(Errno::AGAIN | Errno::INTR) if request.is_empty() => {
                    await_readable([self.socket.as_fd()], Some(self.deadline.slice()));
                }
                Err(Errno::AGAIN | Errno::INTR) => {
                    _ = stream::await_room(&self.socket, self.deadline.slice())
                }
                Err(_) => return Err(io::Error::other("it hung up")),
            }
        }
        Ok(())
    }

    fn get(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.ask(COMPARE_SET, name, &[ABSENT, ABSENT])?).filter(|value| value != ABSENT))
    }

    fn log(&mut self, sign: char, name: &str) -> Result<()> {
        self.ask(APPEND, INDEX, &[format!("{sign}{name}\n").as_bytes()]).map(drop)
    }
}

impl Board for Store {
    fn put_up(&mut self) -> Result<()> {
        self.take_down();
        Ok(())
    }

    fn find(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn names(&mut self) -> Result<Vec<String>> {
        let (log, mut names) = (self.get(INDEX)?.unwrap_or_default(), BTreeSet::new());
        for line in String::from_utf8_lossy(&log).lines() {
            match line.strip_prefix('+') {
                Some(name) => names.insert(name.to_owned()),
                None => names.remove(line.trim_start_matches('-')),
            };
        }
        Ok(names.into_iter().collect())
    }

    fn read(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(value) = self.get(name)? else { return Ok(None) };
        let parts = value.split_first_chunk::<{ size_of::<SealNonce>() }>();
        let opened = parts.and_then(|(nonce, rest)| self.cipher.decrypt(nonce.into(), rest).ok());
        opened.map(Some).ok_or_else(|| {
            cannot_join(format!(
                "the ranks that meet in PyTorch's store at {} hold different keys; give all the \
                 same setting `key`, or none",
                self.place
            ))
        })
    }

    fn write(&mut self, name: &str, _: Nonce, bytes: &[u8]) -> Result<bool> {
        let nonce: SealNonce = random()?;
        let sealed = self.cipher.encrypt(&nonce.into(), bytes).expect("the note is short enough");
        self.ask(SET, name, &[&[&nonce, &*sealed].concat()])?;
        self.log('+', name).map(|()| true)
    }

    fn remove(&mut self, name: &str) {
        // The last is answered, so that neither is lost if this process then hangs up.
        _ = self.log('-', name).and_then(|()| self.ask(DELETE_KEY, name, &[]));
    }

    fn take_down(&mut self) {
        for name in self.names().into_iter().flatten().chain([INDEX.into()]) {
            _ = self.ask(DELETE_KEY, &name, &[]);
        }
    }

    fn late(&self, ranks: &[Rank]) -> Error {
        late(ranks, &format!("in PyTorch's store at {}", self.place), "")
    }
}
