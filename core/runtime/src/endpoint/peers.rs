//! Gaining, losing and asking about peers.

use std::time::Duration;

use spinwire_engine::Counters;

use super::Endpoint;
use crate::driver::{Driver, Explanation};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Rank;
use crate::op::{self, Idle};
use crate::peers::{Address, PeerEvent};

/// How often a rank that waits in `init` for its links looks for a stall.
const STALL_CHECK: Duration = Duration::from_millis(20);

impl Endpoint {
    /// What another process needs in order to [`connect`](Self::connect) to this endpoint.
    /// From this call on, the endpoint listens on TCP too.
    pub fn address(&self) -> Result<Address> {
        self.lock.with(|driver| driver.connector.address())
    }

    /// Connects to an endpoint, which must make some call meanwhile, and gives the rank by which
    /// it is known here. While they stay connected the same address gives the same rank. After a
    /// timeout the attempt goes on, and calling again waits for it. A failure leaves no trace.
    pub fn connect(&self, address: &Address, timeout: Option<Duration>) -> Result<Rank> {
        self.raw().run(&mut op::connect(address.clone(), false), timeout)
    }

    /// [`connect`](Self::connect) to a server that may not be up yet. It calls again for as long as
    /// nothing answers. A refusal, as of a wrong key, is an error at once.
    pub fn connect_when_up(&self, address: &Address, timeout: Option<Duration>) -> Result<Rank> {
        self.raw().run(&mut op::connect(address.clone(), true), timeout)
    }

    /// Makes the links to these peers now, so that no later small send waits for one. Each peer must
    /// make some call meanwhile, as this one is. After a timeout the attempts go on.
    ///
    /// The ranks of a job of up to 64 on one host are linked from the start.
    pub fn link(&self, ranks: &[Rank], timeout: Option<Duration>) -> Result<()> {
        self.raw().run(&mut op::link(ranks.to_vec()), timeout)
    }

    /// Makes the links that `init` promises.
    pub(super) fn link_early(&self) -> Result<()> {
        let mut links = self.lock.with(|driver| {
            let (connector, mut parts) = driver.connector();
            connector.watch_ranks(&mut parts);
            Ok(connector.early_links(&mut parts))
        })?;
        let mut is_over = |driver: &mut Driver| {
            let (connector, mut parts) = driver.connector();
            let is_linked =
                links.as_mut().is_none_or(|links| connector.link_early(&mut parts, links));
            (is_linked && connector.is_watching()).then_some(())
        };
        let mut idle = Idle::default();
        while self.lock.wait(Some(STALL_CHECK), &mut idle, &|_| {}, &mut is_over)?.is_none() {}
        Ok(())
    }

    /// Ends the link to a peer for good. Sends that have completed still arrive; pending
    /// operations with it end as [`ErrorKind::PeerLost`].
    pub fn disconnect(&self, rank: Rank) -> Result<()> {
        self.lock.with(|driver| match driver.errors().place_of(rank) {
            _ if rank == self.rank => {
                let words = "an endpoint cannot disconnect from itself; close it instead";
                Err(Error::new(ErrorKind::InvalidRank, words))
            }
            Err(error) if error.kind() == ErrorKind::PeerLost => Ok(()),
            place => place.map(|peer| driver.disconnect(peer)),
        })
    }

    /// Waits for a peer to connect or go. Events are kept in order until they are asked for; past
    /// two for each possible peer, or 1,024 if that is more, the oldest are dropped.
    pub fn peer_event(&self, timeout: Option<Duration>) -> Result<PeerEvent> {
        self.raw().run(&mut op::peer_event(), timeout)
    }

    /// [`peer_event`](Self::peer_event) without waiting.
    pub fn try_peer_event(&self) -> Result<Option<PeerEvent>> {
        self.lock.with(|driver| {
            driver.progress();
            Ok(driver.router.peers.next_event())
        })
    }

    /// Which transport carries a peer's messages, and why no other does.
    pub fn explain(&self, rank: Rank) -> Result<Explanation> {
        self.lock.with(|driver| driver.errors().explain(rank))
    }

    /// Totals over all peers, past and present.
    pub fn counters(&self) -> Result<Counters> {
        self.lock.with(|driver| Ok(driver.engine.counters()))
    }

    /// Totals for one peer.
    pub fn peer_counters(&self, rank: Rank) -> Result<Counters> {
        self.lock.with(|driver| {
            driver.errors().place_of(rank).map(|peer| driver.engine.counters_of(peer))
        })
    }

    /// Lists the posted receives, unmatched messages, unfinished sends and starved peers.
    pub fn dump(&self) -> Result<String> {
        self.lock.with(|driver| Ok(driver.errors().dump()))
    }
}
