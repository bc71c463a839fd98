//! The one interface of every transport.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{
    Data, Destination, Lent, PeerId, Pull, Released, Sent, Sink, Source, Urgency,
};

use super::attaching::Attaching;
use super::{Parting, Pinned, Setup, TransportKind, Undelivered};
use crate::loans::Pool;

/// Has links of one kind. This is [`Transport`](spinwire_engine::Transport), whose rules hold here
/// too, plus what sleeping and closing need. No method waits for a peer.
///
/// A span that is `'static` here is good until `release` of its slot, or `close`.
#[allow(unused_variables)]
pub(crate) trait Carrier: Send {
    fn kind(&self) -> TransportKind;

    /// How it makes links, unless it needs no handshake.
    fn setup(&mut self) -> Option<&mut dyn Setup> {
        None
    }

    /// How it reaches windows, unless only by frames.
    fn attaching(&mut self) -> Option<&mut dyn Attaching> {
        None
    }

    fn send(&mut self, peer: PeerId, header: Header, payload: Source<'_>, urgency: Urgency)
    -> Sent;

    /// Whether [`Urgency::Now`] costs so much that a send which can wait should not ask for it.
    fn prefers_queueing(&self) -> bool {
        false
    }

    fn send_data(&mut self, peer: PeerId, data: Data<'static>) -> usize {
        /// Short enough that both ends of a ring copy at once.
        const PIECE_BYTES: usize = 32 << 10;
        let piece = data.bytes.take(data.payload_limit.min(PIECE_BYTES));
        match self.send(peer, data.header, piece, Urgency::Now) {
            Sent::Full => 0,
            _ => piece.len(),
        }
    }

    fn lend(&mut self, peer: PeerId, pool: &mut Pool, header: Header, payload: Source<'_>) -> Lent {
        Lent::Unable
    }

    /// Whether [`poll`](Self::poll) is worth a call on every round of progress. It is asked again
    /// after every other call. One that says no relies on its descriptors alone.
    fn wants_polling(&self) -> bool {
        false
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        false
    }

    fn flush(&mut self, sink: &mut dyn Sink) {}

    // Remote writes.

    fn expose(&mut self, peer: PeerId, slot: u32, buffer: Destination<'static>) -> Option<Key> {
        None
    }

    fn revoke(&mut self, peer: PeerId, slot: u32) -> bool {
        false
    }

    // Remote reads.

    fn offer(&mut self, peer: PeerId, slot: u32, buffer: Source<'static>) -> Option<Key> {
        None
    }

    fn prefers_pull(&mut self, peer: PeerId, len: usize) -> bool {
        true
    }

    fn part(&mut self, key: Key, rest: Range<usize>) -> Option<(Key, usize)> {
        None
    }

    fn pull(&mut self, peer: PeerId, slot: u32, key: Key, buffer: Destination<'_>) -> Pull {
        Pull::Failed
    }

    // Giving buffers back.

    fn may_release(&mut self, peer: PeerId, slot: u32) -> bool {
        true
    }

    fn stop_landing(&mut self, peer: PeerId) -> bool {
        true
    }

    fn release(&mut self, peer: PeerId, slot: u32) -> Released {
        Released::Untaken
    }

    /// The user means to use this memory again and again.
    fn register(&mut self, pinned: &Arc<Pinned>) {}

    // Sleeping.

    /// A descriptor that it watches under [`Token::Carrier`](crate::sys::Token) is ready.
    fn on_ready(&mut self, detail: u32) {}

    /// Called every few milliseconds during progress, and when its deadline has passed.
    fn on_tick(&mut self, now: Instant) {}

    /// When it needs a call even if no descriptor is ready.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Arranges that anything which a later `poll` would find, and room on any link that was
    /// full, makes a watched descriptor ready. `poll` is called once more before sleeping.
    fn request_waking(&mut self) {}

    // Ending links.

    /// Why a link that is about to be closed has failed, if there is more to say than that it ended.
    fn failure(&self, peer: PeerId) -> Option<String> {
        None
    }

    fn close(&mut self, peer: PeerId, parting: Parting) {}

    /// Whether closed links still need calls to deliver what was sent on them.
    fn is_lingering(&self) -> bool {
        false
    }

    /// What closed links have failed to deliver, or have yet to.
    fn undelivered(&self) -> Vec<Undelivered> {
        Vec::new()
    }
}
