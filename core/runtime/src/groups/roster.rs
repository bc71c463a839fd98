//! Who a group's members are. This never changes, so handles share it.

use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use spinwire_engine::collective::{Call, Signature};
use zerocopy::IntoBytes;

use super::WORLD;
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::message::Rank;

/// The members of a group.
#[derive(Clone, Debug)]
pub struct Roster {
    rank: Rank,
    size: u32,
    /// `None` for the world.
    details: Option<Arc<Details>>,
}

#[derive(Debug)]
struct Details {
    id: u64,
    number: u32,
    members: Vec<Rank>,
    /// Each member's own number for the group.
    numbers: OnceLock<Vec<u32>>,
}

impl Roster {
    pub(crate) fn of_world(rank: Rank, size: u32) -> Self {
        Self { rank, size, details: None }
    }

    /// `members` are ranks of the job, and `own` is one of them.
    pub(crate) fn new(id: u64, number: u32, members: Vec<Rank>, own: Rank) -> Self {
        let rank =
            members.iter().position(|&member| member == own).expect("we are a member") as Rank;
        let size = members.len() as u32;
        Self {
            rank,
            size,
            details: Some(Arc::new(Details { id, number, members, numbers: OnceLock::new() })),
        }
    }

    /// Ours in the group.
    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of members.
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// A member's rank in the job.
    pub fn job_rank(&self, member: Rank) -> Result<Rank> {
        let words =
            || format!("the group has no rank {member}; its ranks are 0 to {}", self.size - 1);
        (member < self.size)
            .then(|| self.at(member as usize))
            .ok_or_else(|| Error::new(ErrorKind::InvalidRank, words()))
    }

    /// The same for one that is known to be a member.
    pub(crate) fn at(&self, member: usize) -> Rank {
        self.details.as_ref().map_or(member as Rank, |details| details.members[member])
    }

    /// The ranks of all in the job.
    pub fn members(&self) -> impl ExactSizeIterator<Item = Rank> + Clone {
        (0..self.size as usize).map(|member| self.at(member))
    }

    pub(super) fn place_of(&self, job_rank: Rank) -> Option<usize> {
        self.members().position(|member| member == job_rank)
    }

    /// The same on all members, and unlike that of any other group.
    pub(super) fn id(&self) -> u64 {
        self.details.as_ref().map_or(WORLD.into(), |details| details.id)
    }

    /// An id for what is made from this group, in a way that `words` describe.
    pub(crate) fn derive(&self, way: &str, words: impl IntoIterator<Item = u64>) -> u64 {
        let start = Sha256::new_with_prefix(self.id().as_bytes()).chain_update(way);
        let digest =
            words.into_iter().fold(start, |digest, word| digest.chain_update(word.as_bytes()));
        u64::from_le_bytes(*digest.finalize().first_chunk().expect("it is longer"))
    }

    /// What we call the group in the tags of its messages to us. Each member chooses its own, so no
    /// two groups of an endpoint can have the same.
    pub(super) fn number(&self) -> u32 {
        self.details.as_ref().map_or(WORLD, |details| details.number)
    }

    pub(super) fn number_at(&self, member: Rank) -> u32 {
        let numbers = |details: &Arc<Details>| {
            details.numbers.get().expect("it has been made")[member as usize]
        };
        self.details.as_ref().map_or(WORLD, numbers)
    }

    pub(crate) fn set_numbers(&self, numbers: impl Iterator<Item = u32>) {
        self.details.as_ref().inspect(|details| _ = details.numbers.set(numbers.collect()));
    }

    pub(super) fn check(&self, call: &Call<'_>, driver: &mut Driver) -> Result<Signature> {
        call.signature(self.rank as usize, self.size as usize).map_err(|misuse| {
            let words = format_args!("{} is refused: {misuse}", call.kind);
            driver.errors().worded(ErrorKind::InvalidArgument, words)
        })
    }
}
