//! The ways that frames travel, and the router that picks one per peer.

mod kind;
mod loopback;
mod network;
mod router;
mod setup;
pub(crate) mod shm;

pub use kind::TransportKind;
pub(crate) use network::Network;
pub(crate) use router::Router;
pub(crate) use setup::{Meeting, Offer, Setup};
