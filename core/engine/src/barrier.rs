//! A dissemination barrier among the ranks of the job. Its signals are counted, not matched, so
//! they need no tag, request or credit, and pass any backlog.

use crate::config::Config;
use crate::envelope::Rank;
use crate::memory::Source;
use crate::peer::{PeerId, PeerState, Peers};
use crate::tables::{Checked, Step, Tables};
use crate::transport::{Sent, Transport, Urgency};
use crate::wire::{Header, kind};

pub(crate) struct Barrier {
    rank: Rank,
    size: u32,
    /// In this round we signal the rank `1 << round` above us, and hear from the one as far below.
    round: u32,
    has_signalled: bool,
    broken_by: Option<Rank>,
}

/// The barrier's traffic with one peer.
#[derive(Default)]
pub(crate) struct Signals {
    arrived: u8,
    to_send: u8,
    /// The rank that the peer says is gone. It counts once the signals before it are used.
    broken_by: Option<Rank>,
    to_tell_broken_by: Option<Rank>,
    /// The ticket of a signal that the transport has queued.
    unflushed: Option<u64>,
}

impl Barrier {
    pub fn new(&Config { rank, size, .. }: &Config) -> Self {
        Self { rank, size, round: 0, has_signalled: false, broken_by: None }
    }

    pub fn poll(
        &mut self,
        tables: &mut Tables<'_>,
        transport: &mut impl Transport,
    ) -> Option<Result<(), Rank>> {
        while self.broken_by.is_none() {
            let Some((to, from)) = self.partners(self.round) else {
                self.round = 0;
                return Some(Ok(()));
            };
            if !core::mem::replace(&mut self.has_signalled, true) {
                tables.peers[to].barrier.to_send += 1;
                send_soon(tables, transport, to);
                tables.peers.need(transport, from);
            }
            let peers = &tables.peers;
            let is_gone = |id: PeerId| (peers[id].state == PeerState::Gone).then_some(id.0);
            let (sent, heard) = (&peers[to].barrier, &peers[from].barrier);
            let silent = (heard.arrived == 0).then(|| heard.broken_by.or(is_gone(from)));
            let deaf = (sent.to_send > 0).then(|| sent.broken_by.or(is_gone(to)));
            if let Some(gone) =
                silent.flatten().or(deaf.flatten().filter(|_| is_gone(to).is_some()))
            {
                self.break_for(gone, tables, transport);
            } else if silent.is_some() || deaf.is_some() || sent.unflushed.is_some() {
                return None;
            } else {
                tables.peers[from].barrier.arrived -= 1;
                (self.round, self.has_signalled) = (self.round + 1, false);
            }
        }
        self.broken_by.map(Err)
    }

    /// The rank that an unfinished barrier is waiting to hear from.
    pub fn awaits(&self, peers: &Peers<'_>) -> Option<Rank> {
        let (to, from) = self.partners(self.round).filter(|_| self.has_signalled)?;
        Some(if peers[from].barrier.arrived == 0 { from.0 } else { to.0 })
    }

    fn partners(&self, round: u32) -> Option<(PeerId, PeerId)> {
        let (rank, size, distance) = (self.rank, self.size, 1 << round);
        (distance < size)
            .then(|| (PeerId((rank + distance) % size), PeerId((rank + size - distance) % size)))
    }

    /// Tells everyone who would wait for us, since they may have no link to the rank that is gone.
    fn break_for(&mut self, gone: Rank, tables: &mut Tables<'_>, transport: &mut impl Transport) {
        self.broken_by = Some(gone);
        for (to, _) in (0..).map_while(|round| self.partners(round)) {
            tables.peers[to].barrier.to_tell_broken_by = Some(gone);
            send_soon(tables, transport, to);
        }
    }
}

/// Sends what a peer is owed now, or else in a later round of progress.
fn send_soon(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) {
    tables.peers.need(transport, id);
    while tables.peers[id].is_linked() {
        match step(tables, transport, id) {
            Step::Idle => return,
            Step::Blocked => break,
            Step::Advanced | Step::Yielded => {}
        }
    }
    tables.peers.mark_busy(id);
}

pub(crate) fn step(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) -> Step {
    let signals = &mut tables.peers[id].barrier;
    let header = match signals.to_tell_broken_by {
        _ if signals.to_send > 0 => Header::new(kind::SIGNAL, 0),
        Some(gone) => Header::new(kind::BARRIER_BROKEN, gone.into()),
        None => return Step::Idle,
    };
    match transport.send(id, header, Source::EMPTY, Urgency::MayQueue) {
        Sent::Full => return Step::Blocked,
        Sent::Queued(ticket) => (signals.unflushed, tables.needs_flush) = (Some(ticket), true),
        Sent::Done => {}
    }
    match signals.to_send {
        0 => signals.to_tell_broken_by = None,
        _ => signals.to_send -= 1,
    }
    tables.peers.changes += 1;
    Step::Advanced
}

/// Frames up to `ticket` need no further call.
pub(crate) fn on_flushed(peers: &mut Peers<'_>, id: PeerId, ticket: u64) {
    if peers[id].barrier.unflushed.take_if(|signal| *signal <= ticket).is_some() {
        peers.changes += 1;
    }
}

pub(crate) fn on_signal(peers: &mut Peers<'_>, id: PeerId) -> Checked {
    // A peer can be in the next barrier, but it cannot leave that one without us.
    if !peers.is_rank(id) || peers[id].barrier.arrived == 2 {
        return Err("it signalled a barrier out of turn");
    }
    peers[id].barrier.arrived += 1;
    peers.changes += 1;
    Ok(())
}

pub(crate) fn on_broken(peers: &mut Peers<'_>, id: PeerId, gone: u64) -> Checked {
    let gone = Rank::try_from(gone).ok().filter(|&gone| peers.is_rank(PeerId(gone)));
    peers[id].barrier.broken_by =
        Some(gone.ok_or("it blamed a barrier on a rank outside the job")?);
    peers.changes += 1;
    Ok(())
}
