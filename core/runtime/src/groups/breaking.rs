//! How the members of a group hear that one of them cannot go on.
//!
//! Whoever finds the cause tells all. Whoever then fails tells those that it has links to, so that
//! they blame the cause, and not its own exit. A break has the number of the first collective that
//! it stops: the earlier ones can still end well.

use spinwire_engine::window::{Action, Notice};
use spinwire_engine::{Destination, PeerId, PeerState};

use super::{Group, Groups, Roster};
use crate::driver::Driver;
use crate::message::Rank;
use crate::op::windows::attach::notify;
use crate::transport::attaching::topic;

/// So many notices are kept for groups that we may be about to make.
const MOST_EARLY: usize = 256;

/// Why a group is broken, with a rank of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// It was needed, and is gone.
    Lost(Rank),
    /// Its time ran out in a collective.
    TimedOut(Rank),
    /// It has dropped or cancelled one, or had no memory for it.
    Abandoned(Rank),
    Shrinking(Rank),
    /// It sent what no collective would.
    Garbled(Rank),
}

/// In the order of their numbers in notices.
const CAUSES: [fn(Rank) -> Cause; 5] =
    [Cause::Lost, Cause::TimedOut, Cause::Abandoned, Cause::Shrinking, Cause::Garbled];

impl Cause {
    pub fn rank(self) -> Rank {
        let (Self::Lost(rank)
        | Self::TimedOut(rank)
        | Self::Abandoned(rank)
        | Self::Shrinking(rank)
        | Self::Garbled(rank)) = self;
        rank
    }
}

#[derive(Clone, Copy)]
pub(super) struct Break {
    pub number: u64,
    pub cause: Cause,
    /// We have passed it on.
    pub is_told: bool,
}

/// Tells the other members: all of them, or those that we have a link to or are calling.
pub(super) fn tell(driver: &mut Driver, roster: &Roster, notice: Notice, tells_all: bool) {
    let own = driver.engine.config().rank;
    for rank in roster.members().filter(|&rank| rank != own) {
        let state = driver.engine.state_of(PeerId(rank));
        if matches!(state, PeerState::Connecting | PeerState::Connected)
            || tells_all && state != PeerState::Gone
        {
            notify(driver, (rank, roster.id(), None), Action::Notice(notice, Destination::EMPTY));
        }
    }
    // The program may compute or exit now.
    driver.poll_engine();
}

impl Break {
    pub fn tell(&mut self, driver: &mut Driver, roster: &Roster, tells_all: bool) {
        let rank = self.cause.rank();
        let detail =
            CAUSES.iter().position(|cause| cause(rank) == self.cause).expect("all are listed");
        if !std::mem::replace(&mut self.is_told, true) {
            let notice = Notice {
                topic: topic::BROKEN,
                detail: detail as u16,
                words: [self.number, rank.into(), 0],
            };
            tell(driver, roster, notice, tells_all);
        }
    }
}

/// Hands each notice that has come to its group.
#[inline(always)]
pub(super) fn read_notices(driver: &mut Driver) {
    let inbox = &driver.router.attachments.for_groups;
    if inbox.has_news {
        read_all(driver);
    }
}

#[cold]
fn read_all(driver: &mut Driver) {
    let (inbox, Groups { table: groups, busy, .. }) =
        (&mut driver.router.attachments.for_groups, &mut driver.groups);
    // One that is being served has yet to get its own.
    inbox.has_news = busy.iter().any(|&index| groups[index as usize].is_none());
    inbox.notices.retain(|&(peer, id, notice)| {
        let group = groups.iter_mut().flatten().find(|group| group.roster.id() == id);
        group.map(|group| hand_over(group, peer, notice)).is_none()
    });
    inbox.notices.drain(..inbox.notices.len().saturating_sub(MOST_EARLY));
}

/// Its fields are untrusted.
pub(super) fn hand_over(
    group: &mut Group,
    peer: PeerId,
    Notice { topic, detail, words: [number, rank, _] }: Notice,
) {
    let Some(sender) = group.roster.place_of(peer.0) else { return };
    match CAUSES.get(usize::from(detail)) {
        Some(cause) if topic == topic::BROKEN => {
            group.note_break(Break { number, cause: cause(rank as Rank), is_told: false });
        }
        _ => group.note_arrival(sender, number),
    }
}
