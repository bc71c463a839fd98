//! Collectives among the members of a group.
//!
//! Each begins with a *roll call*, whose pattern depends on none of its arguments. That shows
//! whether all members have made the same call, and carries the data if there is little. Members of
//! one host meet on their *boards* in shared memory; the first of them is the host's *leader*, and
//! leaders meet by messages.
//!
//! The algorithms are futures that do no I/O. They leave the transfers that they need on a
//! [`Desk`], and are polled again when those have ended.
//!
//! This is for spinwire's own runtime, and may change in any version.

mod agreement;
mod board;
mod brief;
mod call;
mod desk;
mod element;
mod half;
mod hosts;
mod kernels;
mod levels;
mod local;
mod member;
mod movement;
mod roll;
mod slices;
mod tree;

pub use board::Board;
pub use brief::Brief;
pub use call::{Call, Kind, Misuse, Signature};
pub use desk::{Desk, State, Transfer};
pub use element::{Element, Op};
pub use hosts::Hosts;
pub use kernels::Vectors;
pub use member::{Limits, Member};
pub use roll::Disagreement;
