//! Reaching the messages of a sender that has no credit.
//!
//! A send without credit waits in its own request, and the sender says `STARVED`. If a receive or
//! probe could match such a send and no credit can be granted, the receiver says `REPLAY`. The
//! sender announces each waiting send in order, and the receiver matches or forgets it. Order holds
//! because nothing is stored during a replay, and only receives that saw all of it may match.
//!
//! Three things keep a long queue from being listed over and over:
//! - a replay skips the sends that every receive has seen already;
//! - it ends early once no receive is left to match;
//! - if only one receive has yet to see the queue, the sender looks its tag up, and lists that send.

use super::Matcher;
use crate::credit::Credit;
use crate::envelope::{ANY_SOURCE, Envelope, Rank};
use crate::peer::{PeerId, Peers};
use crate::tables::{Checked, Step, Tables};
use crate::transport::Transport;
use crate::wire::{Header, flag, kind};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Off,
    /// `REPLAY` is to be sent.
    Due,
    /// Receives from before the horizon may match.
    Running,
    /// It is running, but nothing more may match. `ENOUGH` is to be sent.
    Spent,
    /// `ENOUGH` has been sent.
    Ending,
}

/// Our side of the replays with one peer. Times are those of the [`Matcher`]'s clock.
#[derive(Default)]
pub(crate) struct Replay {
    stage: Stage,
    /// A receive or probe could match a waiting send that no replay has listed for it.
    is_wanted: bool,
    is_for_one_tag: bool,
    /// Sends have been added since the last replay of all of them began.
    has_new_sends: bool,
    /// It changes when a listed send may no longer be waiting.
    epoch: u32,
    /// When this replay began.
    horizon: u64,
    /// It lists every send and has listed none yet, so a receive that is posted now sees all of it.
    is_fresh: bool,
    /// Receives from before this have seen every waiting send that a replay of all has listed.
    seen_by: u64,
}

impl Replay {
    pub fn is_off(&self) -> bool {
        self.stage == Stage::Off
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// What probes have learnt of the peer's waiting sends no longer holds.
    pub fn outdate(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
    }

    /// Lets nothing more match, and says whether the peer is to be told.
    fn spend(&mut self) -> bool {
        let is_running = self.stage == Stage::Running;
        if is_running {
            self.stage = Stage::Spent;
        }
        is_running
    }
}

/// Whether no replay is running or wanted.
pub(super) fn are_all_over(peers: &Peers<'_>) -> bool {
    let is_over = |replay: &Replay| replay.is_off() && !replay.is_wanted;
    peers.starved.iter(peers.table).all(|id| is_over(&peers[PeerId(id)].replay))
}

pub(super) fn end_starvation(peers: &mut Peers<'_>, id: PeerId) {
    peers[id].replay.is_wanted = false;
    peers[id].replay.outdate();
    peers.set_starved(id, false);
}

/// The peer is gone.
pub(crate) fn close(peers: &mut Peers<'_>, id: PeerId) {
    peers[id].replay.stage = Stage::Off;
    end_starvation(peers, id);
    peers.starved_are_due = true;
}

/// A new receive or probe could match what `source` holds back.
#[cold]
pub(crate) fn want(peers: &mut Peers<'_>, source: Rank) {
    let want = |peers: &mut Peers<'_>, id: PeerId| {
        (peers[id].replay.is_wanted, peers.starved_are_due) = (true, true)
    };
    match peers.find(source) {
        _ if source == ANY_SOURCE => peers.for_each(|peers| &peers.starved, want),
        Some(id) if peers[id].is_starved => want(peers, id),
        _ => {}
    }
}

/// An old receive is posted again. It has missed the start of any replay that is running.
pub(super) fn restart_all(peers: &mut Peers<'_>) {
    peers.for_each(|peers| &peers.starved, spend);
    want(peers, ANY_SOURCE);
}

fn spend(peers: &mut Peers<'_>, id: PeerId) {
    if peers[id].replay.spend() {
        peers.mark_busy(id);
    }
}

pub(crate) fn on_starved(
    matcher: &mut Matcher<'_>,
    tables: &mut Tables<'_>,
    id: PeerId,
) -> Checked {
    let is_awaited = matcher.oldest_search(&tables.requests).is_some();
    let (peers, grants) = (&mut tables.peers, &mut matcher.store.grants);
    let peer = &mut peers[id];
    peer.replay.has_new_sends = true;
    // Otherwise a grant is on its way, and the peer will say so again if that is too little.
    if peer.account.granted.messages == 0 {
        peer.counters.peer_starved += u64::from(!peer.is_starved);
        peer.replay.is_wanted |= is_awaited;
        peers.set_starved(id, true);
        peers.starved_are_due = true;
        grants.widen(peers, id, Credit::ANNOUNCEMENT);
    }
    Ok(())
}

/// Grants credit to starved peers, or else has those replay whose sends could match.
pub(crate) fn serve_starved(matcher: &mut Matcher<'_>, peers: &mut Peers<'_>) {
    peers.for_each(
        |peers| &peers.starved,
        |peers, id| {
            // Otherwise each receive that frees one envelope would cost two frames.
            let is_urgent = peers[id].replay.is_wanted || peers[id].account.has_no_window();
            let needs = if is_urgent { Credit::ANNOUNCEMENT } else { Credit::NONE };
            matcher.store.grants.grant(peers, id, needs);
            let replay = &mut peers[id].replay;
            if replay.is_wanted && replay.is_off() {
                replay.stage = Stage::Due;
                peers.mark_busy(id);
            }
        },
    );
}

pub(crate) fn step(
    matcher: &Matcher<'_>,
    tables: &mut Tables<'_>,
    transport: &mut impl Transport,
    id: PeerId,
) -> Step {
    match tables.peers[id].replay.stage {
        Stage::Due => {
            let header = request(matcher, tables, id);
            tables.step(transport, id, header, |tables| {
                let peer = &mut tables.peers[id];
                let replay = &mut peer.replay;
                (replay.stage, replay.horizon) = (Stage::Running, matcher.now());
                (replay.is_wanted, replay.is_for_one_tag) = (false, header.has(flag::ONE_TAG));
                replay.is_fresh = !replay.is_for_one_tag && header.word == 0;
                replay.has_new_sends &= replay.is_for_one_tag;
                peer.counters.replays += 1;
            })
        }
        Stage::Spent => tables.step(transport, id, Header::new(kind::ENOUGH, 0), |tables| {
            tables.peers[id].replay.stage = Stage::Ending
        }),
        Stage::Off | Stage::Running | Stage::Ending => Step::Idle,
    }
}

/// The `REPLAY` that asks for the fewest sends.
fn request(matcher: &Matcher<'_>, tables: &Tables<'_>, id: PeerId) -> Header {
    let Replay { seen_by, has_new_sends, .. } = tables.peers[id].replay;
    let seen_by = if matcher.reposted_at() < seen_by { seen_by } else { 0 };
    let searches = || matcher.newest_searches(&tables.requests);
    let others_need_all = has_new_sends && searches().any(|(since, _)| since < seen_by);
    let mut new = searches().filter(|&(since, _)| since >= seen_by);
    match (new.next(), new.next()) {
        (None, _) => Header::new(kind::REPLAY, (seen_by > 0).into()),
        (Some((_, pattern)), None) if !others_need_all && pattern.has_exact_tag() => {
            let (tag, channel) = pattern.tag_and_channel();
            Header { channel, ..Header::new(kind::REPLAY, tag) }.with_flag(flag::ONE_TAG, true)
        }
        _ => Header::new(kind::REPLAY, 0),
    }
}

pub(crate) fn on_announcement(
    matcher: &mut Matcher<'_>,
    tables: &mut Tables<'_>,
    id: PeerId,
    envelope: Envelope,
    send: u64,
) -> Checked {
    let replay = &mut tables.peers[id].replay;
    // Otherwise a receive that is retried with a short timeout would always be too new.
    if core::mem::take(&mut replay.is_fresh) {
        replay.horizon = matcher.now();
    }
    let Replay { stage, horizon, is_for_one_tag, seen_by, .. } = *replay;
    match stage {
        Stage::Running => {}
        Stage::Spent | Stage::Ending => return Ok(()),
        Stage::Off | Stage::Due => return Err("it replayed a message unasked"),
    }
    // One send that is listed alone may have passed others, which a receive that is older than the
    // one that asked would have to take first.
    let is_first_to_see = is_for_one_tag && matcher.reposted_at() < seen_by;
    let times = if is_first_to_see { seen_by } else { 0 }..horizon;
    if !matcher.admit_replayed(tables, id, (envelope, send), times, is_for_one_tag) {
        // It is owed to a receive that may not match now, so no other may take a later message.
        // The next replay serves them all.
        let replay = &mut tables.peers[id].replay;
        (replay.is_wanted, replay.has_new_sends) = (true, true);
        spend(&mut tables.peers, id);
    } else if !is_for_one_tag
        && matcher.oldest_search(&tables.requests).is_none_or(|at| at >= horizon)
    {
        spend(&mut tables.peers, id);
    }
    Ok(())
}

pub(crate) fn on_replayed(
    matcher: &mut Matcher<'_>,
    peers: &mut Peers<'_>,
    id: PeerId,
    sends_remain: bool,
) -> Checked {
    let replay = &mut peers[id].replay;
    replay.seen_by = match core::mem::take(&mut replay.stage) {
        Stage::Off | Stage::Due => return Err("it ended a replay that was not running"),
        Stage::Running if replay.is_for_one_tag => replay.seen_by,
        Stage::Running => replay.horizon,
        Stage::Spent | Stage::Ending => 0,
    };
    if !sends_remain {
        end_starvation(peers, id);
    }
    peers.starved_are_due = true;
    matcher.probes.drop_unasked(peers);
    Ok(())
}
