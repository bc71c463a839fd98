//! The ways that frames travel.

mod kind;

pub use kind::TransportKind;
