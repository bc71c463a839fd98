//! The traffic that is timed. Rank 0 leads and keeps the time.

use std::fmt;
use std::time::{Duration, Instant};

use spinwire::Endpoint;

use super::Outcome;
use crate::units;

pub(super) const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

/// Messages of this length may come by single copy, and a link needs time to settle on a way.
const LARGE: usize = 256 << 10;
const LONGEST: usize = 1 << 20;

const LEAST_BATCHES: usize = 6;

const DATA: u64 = 0;
const CONTROL: u64 = 1;

#[derive(Clone, Copy)]
enum Shape {
    /// Each message is written before it is sent and read on arrival, since a way of sending can
    /// leave its cost to the program.
    RoundTrip,
    Stream,
    Exchange,
}

#[derive(Clone, Copy)]
pub(super) struct Case(Shape, usize);

pub(super) const CASES: [Case; 14] = [
    Case(Shape::RoundTrip, 8),
    Case(Shape::RoundTrip, 256),
    Case(Shape::RoundTrip, 1 << 10),
    Case(Shape::RoundTrip, 4 << 10),
    Case(Shape::RoundTrip, 16 << 10),
    Case(Shape::RoundTrip, 64 << 10),
    Case(Shape::Stream, 8),
    Case(Shape::Stream, 256),
    Case(Shape::Stream, 2 << 10),
    Case(Shape::Stream, 16 << 10),
    Case(Shape::Exchange, 4 << 10),
    Case(Shape::RoundTrip, LARGE),
    Case(Shape::Stream, LONGEST),
    Case(Shape::Exchange, LONGEST),
];

/// Seconds for a batch of each case.
pub(super) type Times = [f64; CASES.len()];

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = match self.0 {
            Shape::RoundTrip => "a round trip",
            Shape::Stream => "a stream",
            Shape::Exchange => "an exchange",
        };
        write!(f, "{shape} of {}", units::bytes(self.1 as u64))
    }
}

pub(super) fn time_all(endpoint: &Endpoint) -> Outcome<Times> {
    let peer = 1 - endpoint.rank();
    let mut side = Side { endpoint, peer, sent: vec![1; LONGEST], received: vec![1; LONGEST] };
    let mut times = [0.0; CASES.len()];
    for (time, case) in times.iter_mut().zip(CASES) {
        *time = side.time(case)?;
    }
    Ok(times)
}

struct Side<'a> {
    endpoint: &'a Endpoint,
    peer: u32,
    sent: Vec<u8>,
    received: Vec<u8>,
}

impl Side<'_> {
    fn leads(&self) -> bool {
        self.peer == 1
    }

    fn time(&mut self, case: Case) -> Outcome<f64> {
        let spell = Duration::from_micros(if case.1 >= LARGE { 6000 } else { 1500 });
        let (started, mut times) = (Instant::now(), Vec::new());
        loop {
            let mut goes_on = [u8::from(times.len() < LEAST_BATCHES || started.elapsed() < spell)];
            self.pass(self.leads(), &mut goes_on)?;
            if goes_on == [0] {
                // The first half warms the link up.
                return Ok(units::median(times.drain(times.len() / 2..)).unwrap_or_default());
            }
            let before = Instant::now();
            self.batch(case)?;
            self.pass(!self.leads(), &mut [0])?;
            times.push(before.elapsed().as_secs_f64());
        }
    }

    fn pass(&self, sends: bool, byte: &mut [u8; 1]) -> spinwire::Result<()> {
        match sends {
            true => self.endpoint.send(self.peer, CONTROL, byte, PATIENCE),
            false => self.endpoint.recv(self.peer, CONTROL, byte, PATIENCE).map(drop),
        }
    }

    fn batch(&mut self, Case(shape, len): Case) -> Outcome<()> {
        let (endpoint, peer, leads) = (self.endpoint, self.peer, self.leads());
        let (sent, received) = (&mut self.sent[..len], &mut self.received[..len]);
        let repeats = match shape {
            Shape::Stream => (LONGEST / len).clamp(4, 1024),
            _ => (LARGE / len).clamp(4, 64),
        };
        for turn in 0..repeats {
            match shape {
                Shape::Stream if leads => endpoint.send(peer, DATA, sent, PATIENCE)?,
                Shape::Stream => _ = endpoint.recv(peer, DATA, received, PATIENCE)?,
                Shape::Exchange => {
                    endpoint.sendrecv(peer, DATA, sent, peer, DATA, received, PATIENCE)?;
                }
                Shape::RoundTrip => {
                    for sends in [leads, !leads] {
                        if sends {
                            sent.fill(turn as u8);
                            endpoint.send(peer, DATA, sent, PATIENCE)?;
                            continue;
                        }
                        endpoint.recv(peer, DATA, received, PATIENCE)?;
                        if received[0] != turn as u8 || received[1..] != received[..len - 1] {
                            return Err(format!("{len} bytes came changed; suspect memory").into());
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
