//! Messages within a group. They have a channel of their own, and their tag has the receiver's
//! number for the group above the program's. Their immediate data is the sender's rank in it.

use spinwire_engine::{ANY_SOURCE, Engine, Outgoing, Pattern, PeerId, Source};

use super::{Groups, Roster};
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::message::{GROUP_CHANNEL, Rank, Tag};

/// The groups that have had a receive from any source.
#[derive(Default)]
pub(super) struct Wildcards {
    groups: Vec<Watched>,
    /// The changes of peers as of which that holds.
    changes: Option<u64>,
}

struct Watched {
    roster: Roster,
    /// A member that has died.
    lost: Option<Rank>,
    /// It is watched only for as long as receives outlive it.
    is_freed: bool,
}

impl Watched {
    fn has_tag(&self, tag: u64) -> bool {
        tag >> 32 == u64::from(self.roster.number())
    }
}

impl Wildcards {
    pub fn forget(&mut self, engine: &Engine<'_>, number: u32) {
        self.groups.iter_mut().for_each(|it| it.is_freed |= it.roster.number() == number);
        self.prune(engine);
    }

    fn prune(&mut self, engine: &Engine<'_>) {
        self.groups.retain(|it| {
            !it.is_freed || engine.has_wildcards(GROUP_CHANNEL, |tag| it.has_tag(tag))
        });
    }
}

impl Groups {
    /// Has this group's receives from any source fail while a member is dead and no message matches.
    pub fn watch_members(&mut self, roster: &Roster) {
        if !self.wildcards.groups.iter().any(|it| it.roster.number() == roster.number()) {
            self.wildcards.groups.push(Watched {
                roster: roster.clone(),
                lost: None,
                is_freed: false,
            });
            self.wildcards.changes = None;
        }
    }
}

pub(super) fn fail_wildcards(driver: &mut Driver) {
    let Driver { engine, router, groups: Groups { wildcards, .. }, .. } = driver;
    let has_changed =
        wildcards.changes.replace(engine.peer_changes()) != Some(engine.peer_changes());
    for group in &mut wildcards.groups {
        if has_changed && group.lost.is_none() {
            group.lost = group.roster.members().find(|&rank| router.peers.is_lost(PeerId(rank)));
        }
        if let Some(rank) = group.lost {
            engine.fail_wildcards(GROUP_CHANNEL, |tag| group.has_tag(tag), rank);
        }
    }
    wildcards.prune(engine);
}

#[inline(always)]
fn in_group(number: u32, tag: u64) -> Result<u64> {
    let words = || format!("the tag {tag} is too high; within a group, tags have 32 bits");
    let tag = u32::try_from(tag).map_err(|_| Error::new(ErrorKind::Limit, words()))?;
    Ok(u64::from(number) << 32 | u64::from(tag))
}

impl Roster {
    /// A message to a member.
    #[inline]
    pub fn message<'a>(&self, dest: Rank, tag: u64, payload: Source<'a>) -> Result<Outgoing<'a>> {
        let mut message =
            Outgoing::new(self.job_rank(dest)?, in_group(self.number_at(dest), tag)?, payload);
        (message.channel, message.immediate) = (GROUP_CHANNEL, self.rank());
        Ok(message)
    }

    /// For any source, the group's members must be [watched](Groups::watch_members).
    #[inline]
    pub(crate) fn pattern(&self, source: Rank, tag: Tag) -> Result<Pattern> {
        let source = if source == ANY_SOURCE { source } else { self.job_rank(source)? };
        let (value, ignore) = tag.parts();
        let tag = in_group(self.number(), value)?;
        Ok(Pattern::new(source, tag, ignore & u64::from(u32::MAX)).on_channel(GROUP_CHANNEL))
    }
}
