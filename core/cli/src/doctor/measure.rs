//! Times one path for a moment, and checks the bytes that cross it.

use std::ops::DerefMut;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spinwire::{Endpoint, Error, ErrorKind, Rank, Tag};

const SMALL: usize = 8;
const LARGE: usize = 1 << 20;

/// Lengths that take each protocol of each transport, and how often each is checked. A verbs ring
/// opens only after many short messages.
const CHECKS: [(usize, usize); 6] =
    [(SMALL, 40), (200, 4), (4 << 10, 2), (32 << 10, 2), (200 << 10, 1), (LARGE, 1)];

/// How long each size is timed for, after at least `LEAST_ROUNDS`.
const SPELL: Duration = Duration::from_millis(50);
const LEAST_ROUNDS: usize = 3;

/// The follower answers `AGAIN` briefly, sends `ECHO` back whole, and stops at `DONE`. `tree` has
/// the tags above these.
const AGAIN: u64 = 0;
const ECHO: u64 = 1;
const DONE: u64 = 2;
const ANY_STEP: Tag = Tag::masked(0, 3);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Speed {
    /// Half the median round trip of 8 bytes.
    pub microseconds: f64,
    /// Of 1 MiB messages, one at a time.
    pub gigabytes_per_second: f64,
}

/// Registered buffers show what a path itself can carry.
#[derive(Clone, Copy)]
pub(super) enum Buffers {
    Plain,
    Registered,
}

impl Buffers {
    fn make(self, endpoint: &Endpoint, bytes: Vec<u8>) -> Box<dyn DerefMut<Target = [u8]>> {
        match self {
            Self::Plain => Box::new(bytes),
            Self::Registered => Box::new(endpoint.register(bytes)),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Deadline(pub Instant);

impl Deadline {
    pub fn left(self) -> Option<Duration> {
        Some(self.0.saturating_duration_since(Instant::now()))
    }
}

/// Completes "the peer ...".
pub(super) fn words(error: Error) -> String {
    match error.kind() {
        ErrorKind::Timeout => {
            "did not answer in time; see whether it runs, or raise --timeout".into()
        }
        _ => error.to_string(),
    }
}

pub(super) fn lead(
    endpoint: &Endpoint,
    peer: Rank,
    buffers: Buffers,
    deadline: Deadline,
) -> Result<Speed, String> {
    let word = |index: u32| index.wrapping_mul(0x9e37_79b9).to_le_bytes();
    let sent = buffers.make(endpoint, (0..(LARGE / 4) as u32).flat_map(word).collect());
    let mut answer = buffers.make(endpoint, vec![0u8; LARGE]);
    let exchange = |tag, bytes: &[u8], answer: &mut [u8]| {
        endpoint.send(peer, tag, bytes, deadline.left()).map_err(words)?;
        endpoint.recv(peer, tag, answer, deadline.left()).map_err(words)
    };
    let lengths = CHECKS.into_iter().flat_map(|(len, times)| std::iter::repeat_n(len, times));
    for (turn, len) in lengths.enumerate() {
        // Other bytes each time, so that stale ones do not pass.
        let bytes = &sent[(turn + 1).min(LARGE - len)..][..len];
        answer[..len].fill(0xff);
        if exchange(ECHO, bytes, &mut answer)?.len != len || answer[..len] != *bytes {
            return Err(format!("sent {len} bytes back changed; suspect a device or memory"));
        }
    }
    let mut median_seconds = |len| {
        let (started, mut times) = (Instant::now(), Vec::new());
        while times.len() < LEAST_ROUNDS || started.elapsed() < SPELL {
            let before = Instant::now();
            exchange(AGAIN, &sent[..len], &mut answer)?;
            times.push(before.elapsed());
        }
        times.sort();
        Ok::<_, String>(times[times.len() / 2].as_secs_f64().max(1e-9))
    };
    let microseconds = median_seconds(SMALL)? * 1e6 / 2.0;
    let gigabytes_per_second = LARGE as f64 / median_seconds(LARGE)? / 1e9;
    exchange(DONE, &[], &mut answer)?;
    Ok(Speed { microseconds, gigabytes_per_second })
}

pub(super) fn follow(
    endpoint: &Endpoint,
    peer: Rank,
    buffers: Buffers,
    deadline: Deadline,
) -> Result<(), String> {
    let mut buffer = buffers.make(endpoint, vec![0u8; LARGE]);
    loop {
        let status =
            endpoint.recv(peer, ANY_STEP, &mut buffer[..], deadline.left()).map_err(words)?;
        let len = if status.tag == ECHO { status.len } else { status.len.min(SMALL) };
        endpoint.send(peer, status.tag, &buffer[..len], deadline.left()).map_err(words)?;
        if status.tag == DONE {
            return Ok(());
        }
    }
}
