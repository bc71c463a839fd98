//! Sends what each busy peer is owed, as far as its link has room.

use super::Engine;
use super::inbound::Inbound;
use crate::peer::{PeerId, PeerState};
use crate::recv::replay;
use crate::send::{spending, stream, waiting, withdrawal};
use crate::tables::Step;
use crate::transport::Transport;
use crate::window::{Traffic, origin, target};
use crate::{barrier, ping};

/// Bounds a round of progress: each kind of work gets this many steps per peer.
const STEPS_PER_ROUND: usize = 64;

#[derive(Default)]
struct Round {
    advanced: bool,
    unfinished: bool,
}

impl Round {
    /// Repeats `step`, and says whether its work is all done.
    #[inline(always)]
    fn repeat(&mut self, mut step: impl FnMut() -> Step) -> bool {
        for _ in 0..STEPS_PER_ROUND {
            let step = step();
            self.advanced |= matches!(step, Step::Advanced | Step::Yielded);
            match step {
                Step::Idle => return true,
                Step::Advanced => {}
                Step::Yielded | Step::Blocked => break,
            }
        }
        self.unfinished = true;
        false
    }
}

#[inline(never)]
pub(super) fn serve_all(engine: &mut Engine<'_>, transport: &mut impl Transport) -> bool {
    let Engine { tables, matcher, .. } = engine;
    if core::mem::take(&mut tables.peers.starved_are_due) {
        matcher.store.grants.reclaim_idle_credit(&mut tables.peers, transport);
        replay::serve_starved(matcher, &mut tables.peers);
    }
    let mut advanced = false;
    let mut next = tables.peers.busy.first();
    while let Some(peer) = next.map(PeerId) {
        next = engine.tables.peers.next_busy(peer);
        advanced |= serve(engine, transport, peer);
    }
    if core::mem::take(&mut engine.tables.needs_flush) {
        transport.flush(&mut Inbound(engine));
        engine.release_buffers(transport);
        advanced = true;
    }
    // Serving one peer can make work for another, or the flush can find a link dead.
    advanced | engine.tables.peers.starved_are_due
}

/// Sends a peer's frames without waiting for the next round of progress.
pub(super) fn serve_now(engine: &mut Engine<'_>, transport: &mut impl Transport, peer: PeerId) {
    engine.tables.peers.mark_busy(peer);
    if engine.tables.peers[peer].ending.is_none() {
        serve(engine, transport, peer);
    }
}

fn serve(engine: &mut Engine<'_>, transport: &mut impl Transport, id: PeerId) -> bool {
    if let Some(departure) = engine.tables.peers[id].ending {
        engine.end_peer(transport, id, departure);
        return true;
    }
    let mut round = Round::default();
    if engine.tables.peers[id].state == PeerState::Connected {
        round = match engine.tables.windows.traffic.get(id.index()) {
            Some(&mut Traffic { first_turn, .. }) => take_turns(engine, transport, id, first_turn),
            None => serve_messages(engine, transport, id),
        };
    }
    let Engine { tables, matcher, .. } = engine;
    if !round.unfinished && tables.peers[id].pulls.is_empty() {
        tables.peers.mark_quiet(id);
    }
    let has_settled = !matcher.returned.is_empty() && matcher.settle_returned(tables);
    round.advanced | has_settled
}

/// Messages, answers and accesses can each keep a link full for ever, so one that has found no room
/// goes first the next time.
#[inline(never)]
fn take_turns(
    engine: &mut Engine<'_>,
    transport: &mut impl Transport,
    id: PeerId,
    first: u8,
) -> Round {
    let (mut all, mut passed_over) = (Round::default(), None);
    for turn in (first..first + 3).map(|turn| turn % 3) {
        let (tables, mut round) = (&mut engine.tables, Round::default());
        match turn {
            0 => round = serve_messages(engine, transport, id),
            1 => _ = round.repeat(|| target::step(tables, transport, id)),
            _ => {
                round.repeat(|| origin::step_lanes(tables, transport, id));
                round.repeat(|| origin::step(tables, transport, id));
                round.unfinished |= !tables.windows.with(id).posted.is_empty();
            }
        }
        passed_over = passed_over.or((round.unfinished && !round.advanced).then_some(turn));
        all.advanced |= round.advanced;
        all.unfinished |= round.unfinished;
    }
    engine.tables.windows.with(id).first_turn = passed_over.unwrap_or((first + 1) % 3);
    all
}

#[inline(always)]
fn serve_messages(engine: &mut Engine<'_>, transport: &mut impl Transport, id: PeerId) -> Round {
    let (Engine { tables, matcher, fetcher, .. }, mut round) = (engine, Round::default());
    round.repeat(|| withdrawal::step_releases(tables, transport, id));
    round.repeat(|| fetcher.step_pulls(tables, transport, id));
    // Whatever matched in a replay must be accepted before its sender gets credit or replays
    // again, and a withdrawal should precede later messages.
    if round.repeat(|| fetcher.step_replies(tables, transport, id))
        && round.repeat(|| withdrawal::step_gaps(tables, transport, id))
    {
        spending::stop_withholding(&mut tables.peers[id]);
        if round.repeat(|| matcher.store.grants.step(tables, transport, id)) {
            round.repeat(|| replay::step(matcher, tables, transport, id));
        }
        round.repeat(|| spending::step(tables, transport, id));
        round.repeat(|| fetcher.step_holds(tables, transport, id));
        round.repeat(|| ping::step(tables, transport, id));
        round.repeat(|| barrier::step(tables, transport, id));
        round.repeat(|| waiting::step(tables, transport, id));
        round.repeat(|| stream::step(tables, transport, id));
    }
    round
}
