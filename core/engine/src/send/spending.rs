//! The sender's side of credit: getting it, asking for more, and giving back what is not needed.

use crate::credit::Credit;
use crate::peer::{Peer, PeerId, Peers};
use crate::tables::{Checked, Step, Tables};
use crate::transport::Transport;
use crate::wire::{Header, flag, kind};

/// A message of up to this length that lacks cells asks for them, and is announced only if its
/// receiver has none. An announced send would wait for its receive.
const SMALL_MESSAGE: usize = 8 << 10;

/// A caller that retries `try_send` asks for credit again after this many tries.
const TRIES_PER_REQUEST: u8 = 64;

/// Whether the first waiting send, which is small and lacks cells, has asked for them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Asking {
    #[default]
    No,
    Asked,
    /// The peer has no room, so the sends that wait now are announced.
    Denied,
}

/// Our credit with a peer, beyond what we may spend.
#[derive(Default)]
pub(crate) struct Spending {
    /// The first `CREDIT` has come.
    has_opened: bool,
    asking: Asking,
    /// Tries to send that have lacked credit, since the peer last granted some.
    refused_tries: u8,
    /// How much to hold after drawing on the deposit, unless that is out of bounds at present.
    draws: Option<Credit>,
    /// The peer has asked for all but this much.
    recalled: Option<Credit>,
    /// Stands in for `Peer::credit` while a withdrawal awaits the link, so that no message passes it.
    withheld: Option<Credit>,
}

impl Spending {
    pub fn has_opened(&self) -> bool {
        self.has_opened
    }

    /// A later deposit must not be spent before the frames that precede it have been heard.
    pub fn stop_drawing(&mut self) {
        self.draws = None;
    }

    /// A send has joined the waiting ones.
    pub(super) fn note_waiting(&mut self, is_first: bool) {
        self.refused_tries = 0;
        if is_first && self.asking == Asking::Denied {
            self.asking = Asking::No;
        }
    }
}

/// Lets no message go until [`stop_withholding`].
pub(super) fn withhold(peer: &mut Peer) {
    peer.spending.withheld.get_or_insert(core::mem::take(&mut peer.credit));
}

pub(crate) fn stop_withholding(peer: &mut Peer) {
    peer.credit = peer.spending.withheld.take().unwrap_or(peer.credit);
}

pub(crate) fn on_credit(peers: &mut Peers<'_>, id: PeerId, header: Header) -> Checked {
    peers.changes += u64::from(!peers[id].spending.has_opened);
    let (peer, credit) = (&mut peers[id], Credit::from_word(header.word));
    if peer.replay_cursor.is_running() && credit != Credit::NONE {
        return Err("it granted credit during a replay");
    }
    let spending = &mut peer.spending;
    if header.has(flag::DEPOSITED) {
        spending.draws = Some(Credit::from_immediate(header.immediate));
    } else {
        let held = spending.withheld.as_mut().unwrap_or(&mut peer.credit);
        *held = held.checked_add(credit).ok_or("it granted impossible credit")?;
    }
    if header.has(flag::AWAITED) {
        let is_denied = header.has(flag::DENIED) && !peer.waiting.is_empty();
        spending.asking = if is_denied { Asking::Denied } else { Asking::No };
    } else if credit.cells > 0 && spending.asking == Asking::Denied {
        spending.asking = Asking::No;
    }
    (spending.has_opened, spending.refused_tries) = (true, 0);
    if credit.messages > 0 {
        peer.replay_cursor.note_credit();
    }
    if !peer.waiting.is_empty() {
        peers.mark_busy(id);
    }
    Ok(())
}

/// Draws on the peer's deposit unless our credit covers `cost`, and says whether it now does.
pub(super) fn draw(
    peer: &mut Peer,
    transport: &mut impl Transport,
    id: PeerId,
    cost: Credit,
) -> bool {
    if !peer.credit.covers(cost)
        && let Some(usual) = peer.spending.draws
        && peer.spending.withheld.is_none()
    {
        let wanted = usual.at_least(cost).above(peer.credit);
        peer.credit.add(Credit::from_pair(transport.draw(id, wanted.to_pair())).at_most(wanted));
    }
    peer.credit.covers(cost)
}

/// For the first waiting send, which lacks cells. `None` if it is to be announced.
pub(super) fn await_cells(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
    len: usize,
) -> Option<Step> {
    match tables.peers[id].spending.asking {
        _ if len > SMALL_MESSAGE => None,
        Asking::Denied => None,
        Asking::Asked => Some(Step::Idle),
        Asking::No => {
            let header = Header::new(kind::WANTS_CREDIT, len as u64).with_flag(flag::AWAITED, true);
            Some(tables.step(transport, id, header, |tables| {
                tables.peers[id].spending.asking = Asking::Asked
            }))
        }
    }
}

/// A try leaves no waiting send behind, so it has to ask for credit itself. The first failure asks
/// for nothing, because its caller is likely to go on with an ordinary send.
pub(super) fn ask_for_credit(
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
    len: usize,
) {
    let tries = tables.peers[id].spending.refused_tries;
    if tries != 1 || tables.emit(transport, id, Header::new(kind::WANTS_CREDIT, len as u64), &[]) {
        tables.peers[id].spending.refused_tries = (tries + 1) % TRIES_PER_REQUEST;
    }
}

pub(crate) fn on_recall(peers: &mut Peers<'_>, id: PeerId, kept: Credit) -> Checked {
    peers[id].spending.recalled = Some(kept);
    peers.mark_busy(id);
    Ok(())
}

/// Answers a `RECALL`.
pub(crate) fn step(tables: &mut Tables<'_>, transport: &mut impl Transport, id: PeerId) -> Step {
    let peer = &tables.peers[id];
    let Some(kept) = peer.spending.recalled else { return Step::Idle };
    let unused = peer.credit.above(kept);
    if unused != Credit::NONE && peer.waiting.is_empty() {
        if !tables.emit(transport, id, Header::new(kind::RETURN, unused.to_word()), &[]) {
            return Step::Blocked;
        }
        tables.peers[id].credit.subtract(unused);
    }
    tables.peers[id].spending.recalled = None;
    Step::Advanced
}
