//! Operations that need no request: each waits until something is true of the endpoint's peers.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use spinwire_engine::PeerState;

use super::{Detach, Interest, Operation, Raw};
use crate::driver::{Driver, Event};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Rank;
use crate::peers::{Address, Attempt, PeerEvent};

/// Between calls to a server that is not up, at first and at most.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));

pub(crate) type Checked<T> = Result<ControlFlow<T, Interest>>;

pub(super) trait Condition: Send + 'static {
    type Output: Send;

    fn check(&mut self, driver: &mut Driver) -> Checked<Self::Output>;

    /// The error of a timeout.
    fn late(&mut self, driver: &mut Driver) -> Error;

    /// Leaves a result to the next call.
    fn put_back(_driver: &mut Driver, _output: Self::Output) {}
}

pub(super) struct Until<C: Condition> {
    condition: C,
    result: Option<Result<C::Output>>,
}

impl<C: Condition> Until<C> {
    pub fn new(condition: C) -> Self {
        Self { condition, result: None }
    }
}

impl<C: Condition> Operation for Until<C> {
    type Output = C::Output;

    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        if self.result.is_none() {
            self.result = match raw.0.with(|driver| self.condition.check(driver)) {
                Ok(Continue(interest)) => return Some(interest),
                Ok(Break(output)) => Some(Ok(output)),
                Err(error) => Some(Err(error)),
            };
        }
        None
    }

    fn finish(&mut self, _: Raw<'_>) -> Result<C::Output> {
        self.result.take().expect("it has a result")
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        if let Some(Ok(output)) = self.result.take() {
            _ = raw.0.with(|driver| {
                C::put_back(driver, output);
                Ok(())
            });
        }
        None
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        if self.poll(raw).is_none() {
            return Ok(());
        }
        raw.0.with(|driver| Err(self.condition.late(driver)))
    }
}

impl<C: Condition> Detach for Until<C> {}

fn until_peers_change<T>(driver: &Driver) -> Checked<T> {
    Ok(Continue(Event::Peers(driver.peer_changes()).into()))
}

/// See [`Endpoint::barrier`](crate::Endpoint::barrier).
pub fn barrier() -> impl Detach<Output = ()> {
    Until::new(Barrier)
}

struct Barrier;

impl Condition for Barrier {
    type Output = ();

    fn check(&mut self, driver: &mut Driver) -> Checked<()> {
        if std::mem::take(&mut driver.owes_barrier) {
            return Ok(Break(()));
        }
        match driver.engine.poll_barrier(&mut driver.router) {
            Some(passed) => passed.map(Break).map_err(|gone| driver.errors().loss(gone)),
            None => until_peers_change(driver),
        }
    }

    fn late(&mut self, driver: &mut Driver) -> Error {
        let rank = driver.engine.barrier_awaits().unwrap_or(driver.engine.config().rank);
        driver.errors().timeout(format_args!("a barrier, at present for rank {rank}"))
    }

    fn put_back(driver: &mut Driver, (): ()) {
        driver.owes_barrier = true;
    }
}

/// See [`Endpoint::peer_event`](crate::Endpoint::peer_event).
pub fn peer_event() -> impl Detach<Output = PeerEvent> {
    Until::new(NextEvent)
}

struct NextEvent;

impl Condition for NextEvent {
    type Output = PeerEvent;

    fn check(&mut self, driver: &mut Driver) -> Checked<PeerEvent> {
        let event = driver.router.peers.next_event();
        event.map_or_else(|| until_peers_change(driver), |event| Ok(Break(event)))
    }

    fn late(&mut self, driver: &mut Driver) -> Error {
        driver.errors().timeout(format_args!("a peer to connect or go"))
    }

    fn put_back(driver: &mut Driver, event: PeerEvent) {
        driver.router.peers.put_back(event);
    }
}

/// See [`Endpoint::link`](crate::Endpoint::link).
pub fn link(ranks: Vec<Rank>) -> impl Detach<Output = ()> {
    Until::new(Link { ranks, linked: None })
}

struct Link {
    ranks: Vec<Rank>,
    /// How many of the first are linked, once all have been asked.
    linked: Option<usize>,
}

impl Condition for Link {
    type Output = ();

    fn check(&mut self, driver: &mut Driver) -> Checked<()> {
        for &rank in self.ranks.iter().filter(|_| self.linked.is_none()) {
            driver.errors().place_of(rank)?;
            _ = driver.engine.connect(&mut driver.router, rank);
        }
        let linked = self.linked.get_or_insert(0);
        while let Some(&rank) = self.ranks.get(*linked) {
            let Driver { engine, router, .. } = &*driver;
            // One that was linked and has closed since may have had nothing more to wait for.
            match engine.peer_id(rank) {
                Some(peer) if engine.is_ready(peer) && !router.peers.is_lost(peer) => *linked += 1,
                Some(peer) if engine.state_of(peer) != PeerState::Gone => {
                    return until_peers_change(driver);
                }
                _ => return Err(driver.errors().loss(rank)),
            }
        }
        Ok(Break(()))
    }

    fn late(&mut self, driver: &mut Driver) -> Error {
        let rank = self.ranks[self.linked.unwrap_or(0)];
        driver
            .errors()
            .timeout(format_args!("a link to rank {rank}, which needs it to make a call"))
    }
}

/// See [`Endpoint::connect`](crate::Endpoint::connect). If it `retries`, it calls again for as long
/// as nothing answers.
pub fn connect(address: Address, retries: bool) -> impl Detach<Output = Rank> {
    let (call_at, pause) = (Instant::now(), PAUSES.0);
    Until::new(Connect { address, retries, attempt: None, call_at, pause, last_reasons: None })
}

struct Connect {
    address: Address,
    retries: bool,
    attempt: Option<(Rank, Attempt)>,
    call_at: Instant,
    pause: Duration,
    last_reasons: Option<String>,
}

/// The lines that say why an address led to no link.
fn reasons(notes: &[String]) -> String {
    notes.iter().flat_map(|note| ["\n  ", note]).collect()
}

impl Condition for Connect {
    type Output = Rank;

    fn check(&mut self, driver: &mut Driver) -> Checked<Rank> {
        let (rank, attempt) = match &self.attempt {
            Some(attempt) => attempt.clone(),
            None if Instant::now() < self.call_at => {
                return Ok(Continue(Event::Time(self.call_at).into()));
            }
            None => self.attempt.insert(driver.add_peer(&self.address, false)?).clone(),
        };
        if let Some(unreached) = attempt.get() {
            let reasons = reasons(&unreached.notes);
            if !(unreached.is_absent && self.retries) {
                let words = format!("the peer at this address cannot be reached{reasons}");
                return Err(Error::new(ErrorKind::PeerLost, words));
            }
            (self.attempt, self.last_reasons) = (None, Some(reasons));
            (self.call_at, self.pause) =
                (Instant::now() + self.pause, PAUSES.1.min(2 * self.pause));
            return Ok(Continue(Event::Time(self.call_at).into()));
        }
        let is_wanted = driver.engine.connect(&mut driver.router, rank).is_ok();
        let peer = driver.engine.peer_id(rank);
        // It may have connected, sent and closed, all within one round.
        let record = peer.and_then(|peer| driver.router.peers.find(peer));
        if record.is_some_and(|record| record.transport.is_some()) {
            Ok(Break(rank))
        } else if is_wanted && peer.is_some_and(|it| driver.engine.state_of(it) != PeerState::Gone)
        {
            until_peers_change(driver)
        } else {
            Err(driver.errors().loss(rank))
        }
    }

    fn late(&mut self, driver: &mut Driver) -> Error {
        let words = match &self.last_reasons {
            Some(reasons) => format!("no server came up at this address in time{reasons}"),
            None => {
                let peer = self.attempt.as_ref().and_then(|(rank, _)| driver.engine.peer_id(*rank));
                let record = peer.and_then(|peer| driver.router.peers.find(peer));
                let mut notes = record.map(|record| record.notes.clone()).unwrap_or_default();
                notes.extend(peer.and_then(|peer| driver.connector.describe_call(peer)));
                format!(
                    "timed out waiting for the peer at this address to answer{}",
                    reasons(&notes)
                )
            }
        };
        Error::new(ErrorKind::Timeout, words)
    }
}
