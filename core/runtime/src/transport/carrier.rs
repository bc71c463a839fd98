//! Transports between hosts. They cost microseconds, so an indirect call does not matter.

use std::sync::Arc;
use std::time::Instant;

use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{Data, Destination, PeerId, Released, Sent, Sink, Source, Urgency};

use super::{Parting, Pinned, Setup, TransportKind, Undelivered};

/// [`Transport`](spinwire_engine::Transport), whose rules hold here too, plus what sleeping and
/// closing need.
#[allow(unused_variables)]
pub(crate) trait Network: Setup + Send {
    fn kind(&self) -> TransportKind;

    fn send(&mut self, peer: PeerId, header: Header, payload: Source<'_>, urgency: Urgency)
    -> Sent;

    /// Whether [`Urgency::Now`] costs so much that a send which can wait should not ask for it.
    fn prefers_queueing(&self) -> bool {
        false
    }

    fn send_data(&mut self, peer: PeerId, data: Data<'_>) -> usize;

    fn poll(&mut self, sink: &mut dyn Sink) -> bool;

    fn flush(&mut self, sink: &mut dyn Sink) {}

    fn close(&mut self, peer: PeerId, parting: Parting);

    fn expose(&mut self, peer: PeerId, slot: u32, buffer: Destination<'_>) -> Option<Key> {
        None
    }

    fn revoke(&mut self, peer: PeerId, slot: u32) -> bool {
        false
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        Released::Untaken
    }

    /// The user means to use this memory again and again.
    fn register(&mut self, pinned: &Arc<Pinned>) {}

    /// Why a link that is about to be closed has failed, if there is more to say than that it ended.
    fn failure(&self, peer: PeerId) -> Option<String> {
        None
    }

    /// Whether [`poll`](Self::poll) is worth a call on every round of progress. It is asked again
    /// after every other call. A network that says no relies on its descriptors alone.
    fn wants_polling(&self) -> bool;

    /// A descriptor that it watches under [`Token::Network`](crate::sys::Token) is ready.
    fn on_ready(&mut self, detail: u32);

    /// Called every few milliseconds during progress, and when its deadline has passed.
    fn on_tick(&mut self, now: Instant) {}

    /// When it needs a call even if no descriptor is ready.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Arranges that anything which a later `poll` would find, and room on any link that was
    /// full, makes a watched descriptor ready. `poll` is called once more before sleeping.
    fn request_waking(&mut self);

    /// Whether closed links still need calls to deliver what was sent on them.
    fn is_lingering(&self) -> bool;

    /// What closed links have failed to deliver, or have yet to.
    fn undelivered(&self) -> Vec<Undelivered>;
}
