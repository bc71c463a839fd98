//! Messages whose every byte can be checked.

use std::fmt::Debug;
use std::sync::OnceLock;

use spinwire::{Endpoint, ErrorKind, Loan, LoanedMessage, Rank, Request, Status, Tag};

use crate::member::patience;

/// A length that no transport sends eagerly, or in one piece.
pub const LARGE: usize = (1 << 20) + 13;

/// What receive buffers are filled with.
pub const UNTOUCHED: u8 = 0xA5;

/// Bytes after a message's end that must stay as they were.
const MARGIN: usize = 64;
const LONGEST: usize = 5 << 20;
const OFFSETS: usize = 65521;

/// Payloads are windows on this, so making one costs nothing and they have every alignment. Most
/// cases need only its start, and making all of it is slow under emulation.
fn noise(len: usize) -> &'static [u8] {
    const LENGTHS: [usize; 3] = [320 << 10, LARGE + 64, LONGEST];
    static NOISES: [OnceLock<Vec<u64>>; 3] = [const { OnceLock::new() }; 3];
    let size = LENGTHS.iter().position(|&most| len <= most).expect("the message is too long");
    let words = NOISES[size].get_or_init(|| {
        let mut words = vec![0; (LENGTHS[size] + OFFSETS).div_ceil(8)];
        // Xorshift in place: with debug assertions, `fastrand` makes several calls for each word.
        let mut state = 0x9E37_79B9_7F4A_7C15_u64;
        for word in &mut words {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            *word = state;
        }
        words
    });
    // SAFETY: the words live for ever, and have no padding.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), 8 * words.len()) }
}

/// A message that both ends can describe.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// Its tag.
    pub tag: u64,
    /// Its length, up to 5 MiB.
    pub len: usize,
    /// Tells it from others of the same tag and length.
    pub number: usize,
}

impl Message {
    /// The message numbered 0.
    pub const fn new(tag: u64, len: usize) -> Self {
        Self { tag, len, number: 0 }
    }

    /// A message of a stream that mixes every protocol, mostly the small ones.
    pub const fn mixed(tag: u64, number: usize) -> Self {
        const LENGTHS: [usize; 13] = [8, 0, 40, 41, 1, 300, 8, 5000, 24, 20_000, 64, 1000, 16];
        let len = if number % 97 == 5 { 300_000 } else { LENGTHS[number % LENGTHS.len()] };
        Self { tag, len, number }
    }

    /// The same with other bytes.
    pub const fn numbered(self, number: usize) -> Self {
        Self { number, ..self }
    }

    /// Its payload.
    pub fn bytes(&self) -> &'static [u8] {
        let offset = self.number * 257 + self.len % OFFSETS + self.tag as usize % OFFSETS * 31;
        &noise(self.len)[offset % OFFSETS..][..self.len]
    }

    /// A buffer with room to spare for it.
    pub fn buffer(&self) -> Vec<u8> {
        vec![UNTOUCHED; self.len + MARGIN]
    }

    /// Checks that a status describes it.
    #[track_caller]
    pub fn check_status(&self, source: Rank, status: Status) {
        let (got, wanted) = ((status.source, status.tag, status.len), (source, self.tag, self.len));
        assert_eq!(got, wanted, "wrong (source, tag, length) for {self:?}");
    }

    /// Checks the status, and as much of the payload as the buffer holds.
    #[track_caller]
    pub fn check(&self, source: Rank, status: Status, buffer: &[u8]) {
        self.check_status(source, status);
        let len = self.len.min(buffer.len());
        let (got, wanted) = (&buffer[..len], &self.bytes()[..len]);
        if got != wanted {
            let at = got.iter().zip(wanted).position(|(got, wanted)| got != wanted).unwrap();
            panic!("byte {at} of {self:?} is {:#04x}, not {:#04x}", got[at], wanted[at]);
        }
    }

    /// Waits for a receive from [`Checked::post`], which must get this message and no more.
    #[track_caller]
    pub fn arrives(&self, source: Rank, mut receive: Request<'_, Vec<u8>>) {
        let status = receive.wait(patience()).unwrap();
        let buffer = receive.into_buffer();
        self.check(source, status, &buffer);
        assert_untouched(&buffer[self.len..]);
    }
}

/// Checks that a buffer, or the rest of one, was not written to.
#[track_caller]
pub fn assert_untouched(buffer: &[u8]) {
    let is_untouched = buffer.chunks(4096).all(|chunk| *chunk == [UNTOUCHED; 4096][..chunk.len()]);
    assert!(is_untouched, "bytes were written where none belong");
}

/// Checks that a call failed in the given way.
#[track_caller]
pub fn assert_fails<T: Debug>(result: spinwire::Result<T>, kind: ErrorKind) -> spinwire::Error {
    match result {
        Err(error) if error.kind() == kind => error,
        other => panic!("expected {kind:?}, got {other:?}"),
    }
}

/// Operations that must succeed.
pub trait Checked {
    /// Sends a message.
    fn put(&self, dest: Rank, message: Message);
    /// Starts to send a message.
    fn start(&self, dest: Rank, message: Message) -> Request<'_, &'static [u8]>;
    /// Starts a receive with room for `len` bytes and a margin.
    fn post(&self, source: Rank, tag: impl Into<Tag>, len: usize) -> Request<'_, Vec<u8>>;
    /// Receives by source and tag, and must get this message.
    fn get(&self, source: Rank, message: Message);
    /// Receives by a pattern, and must get this message from `sender`.
    fn get_by(&self, source: Rank, tag: impl Into<Tag>, sender: Rank, message: Message);
    /// Takes a loan, and fills it with a message.
    fn filled(&self, message: Message) -> Loan;
    /// Sends a message as a loan.
    fn lend(&self, dest: Rank, message: Message);
    /// Receives in place by source and tag, and must get this message.
    fn get_in_place(&self, source: Rank, message: Message) -> LoanedMessage;
    /// Sends a loan and receives one in place, with a peer that does the same.
    fn swap_loans(&self, peer: Rank, message: Message) -> LoanedMessage;
    /// Waits for requests.
    fn finish<'a, B>(&'a self, requests: impl IntoIterator<Item = Request<'a, B>>);
}

impl Checked for Endpoint {
    #[track_caller]
    fn put(&self, dest: Rank, message: Message) {
        self.send(dest, message.tag, message.bytes(), patience()).unwrap();
    }

    #[track_caller]
    fn start(&self, dest: Rank, message: Message) -> Request<'_, &'static [u8]> {
        self.isend(dest, message.tag, message.bytes()).map_err(spinwire::Error::from).unwrap()
    }

    #[track_caller]
    fn post(&self, source: Rank, tag: impl Into<Tag>, len: usize) -> Request<'_, Vec<u8>> {
        let buffer = vec![UNTOUCHED; len + MARGIN];
        self.irecv(source, tag, buffer).map_err(spinwire::Error::from).unwrap()
    }

    #[track_caller]
    fn get(&self, source: Rank, message: Message) {
        self.get_by(source, message.tag, source, message);
    }

    #[track_caller]
    fn get_by(&self, source: Rank, tag: impl Into<Tag>, sender: Rank, message: Message) {
        let mut buffer = message.buffer();
        let status = self.recv(source, tag, &mut buffer[..], patience()).unwrap();
        message.check(sender, status, &buffer);
        assert_untouched(&buffer[message.len..]);
    }

    #[track_caller]
    fn filled(&self, message: Message) -> Loan {
        let mut loan = self.loan(message.len + 7, patience()).unwrap();
        assert_eq!(loan.as_ptr().addr() % 64, 0);
        loan.truncate(message.len);
        loan.copy_from_slice(message.bytes());
        loan
    }

    #[track_caller]
    fn lend(&self, dest: Rank, message: Message) {
        self.send_loan(dest, message.tag, self.filled(message), patience()).unwrap();
    }

    #[track_caller]
    fn get_in_place(&self, source: Rank, message: Message) -> LoanedMessage {
        let got = self.recv_loan(source, message.tag, patience()).unwrap();
        assert_eq!((got.len(), got.as_ptr().addr() % 64), (message.len, 0));
        message.check(source, got.status(), &got);
        got
    }

    #[track_caller]
    fn swap_loans(&self, peer: Rank, message: Message) -> LoanedMessage {
        let mut send = self.isend_loan(peer, message.tag, self.filled(message)).unwrap();
        let got = self.get_in_place(peer, message);
        send.wait(patience()).unwrap();
        got
    }

    #[track_caller]
    fn finish<'a, B>(&'a self, requests: impl IntoIterator<Item = Request<'a, B>>) {
        self.wait_all(&mut Vec::from_iter(requests), patience()).unwrap();
    }
}
