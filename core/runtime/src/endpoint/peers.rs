//! Gaining, losing and asking about peers.

use std::time::Duration;

use spinwire_engine::{Counters, PeerState};

use super::Endpoint;
use super::wait::Deadline;
use crate::driver::{Driver, Explanation};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Rank;
use crate::peers::Address;
use crate::peers::PeerEvent;

/// Between calls to a server that is not up, at first and at most.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));

/// How often a rank that waits in `init` for its links looks for a stall.
const STALL_CHECK: Duration = Duration::from_millis(20);

/// The lines that say why an address led to no link.
fn reasons(notes: &[String]) -> String {
    notes.iter().flat_map(|note| ["\n  ", note]).collect()
}

impl Endpoint {
    /// What another process needs in order to [`connect`](Self::connect) to this endpoint.
    /// From this call on, the endpoint listens on TCP too.
    pub fn address(&self) -> Result<Address> {
        self.gate.enter()?.connector.address()
    }

    /// Connects to an endpoint, which must make some call meanwhile, and gives the rank by which
    /// it is known here. While they stay connected the same address gives the same rank. After a
    /// timeout the attempt goes on, and calling again waits for it. A failure leaves no trace.
    pub fn connect(&self, address: &Address, timeout: Option<Duration>) -> Result<Rank> {
        self.connect_by(address, timeout, false)
    }

    /// [`connect`](Self::connect) to a server that may not be up yet. It calls again for as long as
    /// nothing answers. A refusal, as of a wrong key, is an error at once.
    pub fn connect_when_up(&self, address: &Address, timeout: Option<Duration>) -> Result<Rank> {
        self.connect_by(address, timeout, true)
    }

    fn connect_by(
        &self,
        address: &Address,
        timeout: Option<Duration>,
        retries: bool,
    ) -> Result<Rank> {
        let (mut access, deadline) = (self.gate.enter()?, Deadline::new(timeout));
        let (mut pause, mut last_reasons) = (PAUSES.0, None);
        loop {
            let (rank, attempt) = access.add_peer(address, false)?;
            let linked = access.wait(deadline.time_left(), |driver| {
                if attempt.get().is_some() {
                    return Some(false);
                }
                let wanted = driver.engine.connect(&mut driver.router, rank);
                let Some(peer) = driver.engine.peer_id(rank) else { return Some(false) };
                // It may have connected, sent and closed, all within one round.
                let was_linked =
                    driver.router.peers.find(peer).is_some_and(|record| record.transport.is_some());
                (was_linked || wanted.is_err() || driver.engine.state_of(peer) == PeerState::Gone)
                    .then_some(was_linked)
            })?;
            match (linked, attempt.get()) {
                (Some(true), _) => return Ok(rank),
                (_, Some(unreached)) if unreached.is_absent && retries => {
                    last_reasons = Some(reasons(&unreached.notes))
                }
                (_, Some(unreached)) => {
                    let words = format!(
                        "the peer at this address cannot be reached{}",
                        reasons(&unreached.notes)
                    );
                    return Err(Error::new(ErrorKind::PeerLost, words));
                }
                (Some(false), None) => return Err(access.loss(rank)),
                (None, None) if last_reasons.is_some() => break,
                (None, None) => {
                    let peer = access.engine.peer_id(rank);
                    let record = peer.and_then(|peer| access.router.peers.find(peer));
                    let mut notes = record.map(|record| record.notes.clone()).unwrap_or_default();
                    notes.extend(peer.and_then(|peer| access.connector.describe_call(peer)));
                    let words = format!(
                        "timed out waiting for the peer at this address to answer{}",
                        reasons(&notes)
                    );
                    return Err(Error::new(ErrorKind::Timeout, words));
                }
            }
            access.wait(Some(deadline.at_most(pause)), |_| None::<()>)?;
            if deadline.has_passed() {
                break;
            }
            pause = PAUSES.1.min(2 * pause);
        }
        let words = format!(
            "no server came up at this address in time{}",
            last_reasons.unwrap_or_default()
        );
        Err(Error::new(ErrorKind::Timeout, words))
    }

    /// Makes the links to these peers now, so that no later small send waits for one. Each peer must
    /// make some call meanwhile, as this one is. After a timeout the attempts go on.
    ///
    /// The ranks of a job of up to 64 on one host are linked from the start.
    pub fn link(&self, ranks: &[Rank], timeout: Option<Duration>) -> Result<()> {
        let mut access = self.gate.enter()?;
        for &rank in ranks {
            let driver = &mut *access;
            driver.place_of(rank)?;
            _ = driver.engine.connect(&mut driver.router, rank);
        }
        let mut rest = ranks;
        let gone = access.wait(timeout, |driver| {
            while let [rank, later @ ..] = rest {
                // One that was linked and has closed since may have had nothing more to wait for.
                match driver.engine.peer_id(*rank) {
                    Some(peer)
                        if driver.engine.is_ready(peer) && !driver.router.peers.is_lost(peer) =>
                    {
                        rest = later
                    }
                    Some(peer) if driver.engine.state_of(peer) != PeerState::Gone => return None,
                    _ => return Some(Some(*rank)),
                }
            }
            Some(None)
        })?;
        match gone {
            Some(gone) => gone.map_or(Ok(()), |rank| Err(access.loss(rank))),
            None => Err(access.timeout(format_args!(
                "a link to rank {}, which needs it to make a call",
                rest[0]
            ))),
        }
    }

    /// Ends `init`.
    pub(super) fn linked_early(self) -> Result<Self> {
        let mut access = self.gate.enter()?;
        let (connector, mut parts) = access.connector();
        connector.watch_ranks(&mut parts);
        let mut links = connector.early_links(&mut parts);
        let mut is_over = |driver: &mut Driver| {
            let (connector, mut parts) = driver.connector();
            let is_linked =
                links.as_mut().is_none_or(|links| connector.link_early(&mut parts, links));
            (is_linked && connector.is_watching()).then_some(())
        };
        while is_over(&mut access).is_none()
            && access.wait(Some(STALL_CHECK), &mut is_over)?.is_none()
        {}
        drop(access);
        Ok(self)
    }

    /// Ends the link to a peer for good. Sends that have completed still arrive; pending
    /// operations with it end as [`ErrorKind::PeerLost`].
    pub fn disconnect(&self, rank: Rank) -> Result<()> {
        let driver = &mut *self.gate.enter()?;
        if rank == self.rank {
            let words = "an endpoint cannot disconnect from itself; close it instead";
            return Err(Error::new(ErrorKind::InvalidRank, words));
        }
        match driver.place_of(rank) {
            Ok(peer) => driver.disconnect(peer),
            Err(error) if error.kind() == ErrorKind::PeerLost => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Waits for a peer to connect or go. Events are kept in order until they are asked for; past
    /// two for each possible peer, or 1,024 if that is more, the oldest are dropped.
    pub fn peer_event(&self, timeout: Option<Duration>) -> Result<PeerEvent> {
        let mut access = self.gate.enter()?;
        let event = access.wait(timeout, |driver| driver.router.peers.next_event())?;
        event.ok_or_else(|| access.timeout(format_args!("a peer to connect or go")))
    }

    /// [`peer_event`](Self::peer_event) without waiting.
    pub fn try_peer_event(&self) -> Result<Option<PeerEvent>> {
        let driver = &mut *self.gate.enter()?;
        driver.progress();
        Ok(driver.router.peers.next_event())
    }

    /// Which transport carries a peer's messages, and why no other does.
    pub fn explain(&self, rank: Rank) -> Result<Explanation> {
        self.gate.enter()?.explain(rank)
    }

    /// Totals over all peers, past and present.
    pub fn counters(&self) -> Result<Counters> {
        Ok(self.gate.enter()?.engine.counters())
    }

    /// Totals for one peer.
    pub fn peer_counters(&self, rank: Rank) -> Result<Counters> {
        let driver = &mut *self.gate.enter()?;
        driver.place_of(rank).map(|peer| driver.engine.counters_of(peer))
    }

    /// Lists the posted receives, unmatched messages, unfinished sends and starved peers.
    pub fn dump(&self) -> Result<String> {
        Ok(self.gate.enter()?.dump())
    }
}
