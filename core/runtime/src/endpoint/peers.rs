//! Gaining, losing and asking about peers.

use std::time::Duration;

use spinwire_engine::{Counters, PeerState};

use super::Endpoint;
use crate::connect::{Address, PeerEvent};
use crate::driver::Explanation;
use crate::error::{Error, ErrorKind, Result};
use crate::message::Rank;

impl Endpoint {
    /// What another process needs in order to [`connect`](Self::connect) to this endpoint.
    /// From this call on, the endpoint listens on TCP too.
    pub fn address(&self) -> Result<Address> {
        self.gate.enter()?.connector.address()
    }

    /// Connects to an endpoint, which must make some call meanwhile, and gives the rank by which
    /// it is known here. While they stay connected the same address gives the same rank. After a
    /// timeout the attempt goes on, and calling again waits for it.
    pub fn connect(&self, address: &Address, timeout: Option<Duration>) -> Result<Rank> {
        let mut access = self.gate.enter()?;
        let rank = access.add_peer(address)?;
        let linked = access.wait(timeout, |driver| {
            let wanted = driver.engine.connect(&mut driver.router, rank);
            let Some(peer) = driver.engine.peer_id(rank) else { return Some(false) };
            // It may have connected, sent and closed, all within one round.
            let was_linked =
                driver.router.roster.find(peer).is_some_and(|story| story.transport.is_some());
            (was_linked || wanted.is_err() || driver.engine.state_of(peer) == PeerState::Gone)
                .then_some(was_linked)
        })?;
        match linked {
            Some(true) => Ok(rank),
            Some(false) => Err(access.loss(rank)),
            None => {
                Err(access.timeout(format_args!("a peer to answer; it does so only within a call")))
            }
        }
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
        let event = access.wait(timeout, |driver| driver.router.roster.next_event())?;
        event.ok_or_else(|| access.timeout(format_args!("a peer to connect or go")))
    }

    /// [`peer_event`](Self::peer_event) without waiting.
    pub fn try_peer_event(&self) -> Result<Option<PeerEvent>> {
        let driver = &mut *self.gate.enter()?;
        driver.progress();
        Ok(driver.router.roster.next_event())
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
