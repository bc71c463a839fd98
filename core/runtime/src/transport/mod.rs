//! The ways that frames travel, and the router that picks one per peer.

pub(crate) mod attaching;
mod carrier;
mod delivery;
mod loopback;
mod notices;
pub(crate) mod ofi;
mod parting;
mod pieces;
mod registration;
mod router;
pub(crate) mod selection;
mod setup;
pub(crate) mod shm;
mod stripes;
mod tcp;
pub(crate) mod verbs;

pub(crate) use carrier::Carrier;
pub(crate) use parting::{Parting, Undelivered};
pub use registration::Registration;
pub(crate) use router::Router;
pub(crate) use setup::{LinkContext, Offer, RailTicket, Setup};
pub use spinwire_base::kind::TransportKind;
#[cfg(any(test, fuzzing))]
pub(crate) use tcp::fuzz::STREAM;
pub(crate) use verbs::Pinned;
