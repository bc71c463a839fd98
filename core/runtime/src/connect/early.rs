//! Linking the ranks of a small job on one host while all are still in `init`, so that no first send
//! has to wait for its receiver.
//!
//! Each pair is dialled by one end. Nothing here is an error: a pair that gets no link makes it on
//! first use, and the failure is reported then. Only a rank that is gone already is a loss.

use std::time::{Duration, Instant};

use spinwire_engine::{PeerId, PeerState};

use super::{Connector, Parts};
use crate::transport::TransportKind;

const LARGEST_JOB: u32 = 64;

/// Set in the id of an endpoint that links early. Ranks' settings and limits may differ.
pub(super) const ID_BIT: u64 = 1;

/// More would only queue at the peers, and hold descriptors in transit.
const DIALS_AT_ONCE: usize = 4;

/// With no news for this long for each rank, a peer may be unable to dial us, so we dial it.
const STALL_PER_RANK: Duration = Duration::from_millis(10);

pub(crate) struct EarlyLinks {
    /// Neighbours first, since the first links get the largest rings.
    pending: Vec<Pending>,
    news_at: Instant,
}

struct Pending {
    peer: PeerId,
    is_our_turn: bool,
    was_dialled: bool,
}

impl Connector {
    pub(super) fn can_link_early(&self) -> bool {
        let size =
            self.launcher.as_ref().filter(|job| job.is_on_one_host()).map_or(0, |job| job.size());
        (2..=LARGEST_JOB).contains(&size)
            && self.settings.exclusion(TransportKind::Shm).is_none()
            // The links must not take descriptors that the program needs.
            && self.poller.has_spare_descriptors(2 * size as usize + 16)
    }

    /// Every rank gives the same answer.
    pub(super) fn all_link_early(&mut self, parts: &mut Parts<'_>) -> bool {
        (0..parts.engine.config().size).all(|rank| {
            let address = self.address_of(parts, PeerId(rank)).ok().flatten();
            address.is_some_and(|address| address.id & ID_BIT != 0)
        })
    }

    /// `None` if there are none to make.
    pub fn early_links(&mut self, parts: &mut Parts<'_>) -> Option<EarlyLinks> {
        (self.address.id & ID_BIT != 0).then_some(())?;
        let spinwire_engine::Config { rank, size, .. } = *parts.engine.config();
        let mut pending: Vec<Pending> = Vec::new();
        for distance in 1..=size / 2 {
            for (other, is_above) in [(rank + distance, true), (rank + size - distance, false)] {
                let peer = PeerId(other % size);
                let is_our_turn = if 2 * distance == size { rank < peer.0 } else { is_above };
                let address = self.address_of(parts, peer).ok().flatten();
                if address.is_some_and(|address| address.id & ID_BIT != 0)
                    && pending.last().is_none_or(|last| last.peer != peer)
                {
                    pending.push(Pending { peer, is_our_turn, was_dialled: false });
                }
            }
        }
        Some(EarlyLinks { pending, news_at: Instant::now() })
    }

    /// Starts the calls that are due, and says whether there is nothing more to wait for.
    pub fn link_early(&mut self, parts: &mut Parts<'_>, links: &mut EarlyLinks) -> bool {
        let (now, before) = (Instant::now(), links.pending.len());
        let is_under_way = |this: &Self, peer| {
            this.dials.contains_key(&peer) || this.handshake_of.contains_key(&peer)
        };
        links.pending.retain(|&Pending { peer, was_dialled, .. }| {
            match parts.engine.state_of(peer) {
                PeerState::Connected => !parts.engine.is_ready(peer),
                PeerState::Gone => false,
                _ => {
                    let has_failed = parts
                        .router
                        .peers
                        .find(peer)
                        .is_some_and(|record| !record.notes.is_empty());
                    is_under_way(self, peer) || !(was_dialled || has_failed)
                }
            }
        });
        if links.pending.len() < before {
            links.news_at = now;
        }
        let stalled_for = now - links.news_at;
        let is_stalled = stalled_for > STALL_PER_RANK * (4 + parts.engine.config().size);
        for Pending { peer, is_our_turn, was_dialled } in &mut links.pending {
            if (is_stalled || *is_our_turn && self.dials.len() < DIALS_AT_ONCE)
                && parts.engine.state_of(*peer) == PeerState::Idle
                && !is_under_way(self, *peer)
            {
                *was_dialled = true;
                self.dial_early(parts, *peer, now);
            }
        }
        // A rank that is stopped must not hold the others for good.
        links.pending.is_empty() || stalled_for > self.settings.handshake_timeout
    }
}
