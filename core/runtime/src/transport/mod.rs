//! The ways that frames travel, and the router that picks one per peer.

mod carrier;
mod delivery;
mod loopback;
pub(crate) mod ofi;
mod parting;
mod router;
pub(crate) mod selection;
mod setup;
pub(crate) mod shm;
mod tcp;
pub(crate) mod verbs;

use std::sync::Arc;

pub(crate) use carrier::Network;
pub(crate) use parting::{Parting, Undelivered};
pub(crate) use router::Router;
pub(crate) use setup::{LinkContext, Offer, Setup};
pub use spinwire_base::kind::TransportKind;
#[cfg(any(test, fuzzing))]
pub(crate) use tcp::fuzz::STREAM;
pub(crate) use verbs::Pinned;

use crate::settings::Settings;
use crate::sys::Poller;

/// Every transport between hosts. Making one is cheap and has no side effect. Its place in the
/// list is its number in a [`Token`](crate::sys::Token).
pub(crate) fn networks(
    config: &spinwire_engine::Config,
    settings: &Settings,
    poller: &Arc<Poller>,
) -> Vec<Box<dyn Network>> {
    vec![
        Box::new(tcp::Tcp::new(0, poller, settings, config.peer_slots())),
        Box::new(ofi::Ofi::new(1, poller, settings, config.peer_slots())),
        Box::new(verbs::Verbs::new(2, poller, settings, config)),
    ]
}
