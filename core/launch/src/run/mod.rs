//! Both ends of the protocol between `spinwire run` and its ranks.
//!
//! Every rank inherits one socket, the door. Each `init` passes a fresh channel through it, so a
//! process can have many endpoints, and the launcher sees each one end. A process whose parent
//! closed the door connects to the launcher's abstract socket instead. Neither way serves alone:
//! Python's `subprocess` closes descriptors, and a new network namespace hides abstract sockets.
//!
//! What ranks do becomes events. The launchers of all `nodes` get the same events in the same order,
//! so each keeps the same `gathering`, and answers its own ranks from that.

mod channel;
mod client;
mod door;
pub(crate) mod fuzz;
mod gathering;
mod nodes;
mod protocol;
pub mod server;
#[cfg(test)]
mod tests;

pub(super) use client::Client;
pub(super) use protocol::Ticket;
pub(super) use spinwire_base::variables::TICKET as TICKET_VARIABLE;
