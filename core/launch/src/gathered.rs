//! A job made from an all-gather, which is all that any launcher but `spinwire run` has to offer.
//!
//! There are two rounds. The first tells each rank the job's key and whether all share a host, which
//! it must know before it listens. The second carries the cards. A rank that fails says so in its
//! next round, so nobody waits for it. After that the launcher is not needed again.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::detection::{Master, Seat};
use super::{Launcher, Start, cannot_join, name_ranks};
use spinwire_base::error::{ErrorKind, Result};
use spinwire_base::key::Key;
use spinwire_base::key::random;
use spinwire_base::message::Rank;
use spinwire_sys::host;

/// The most that a rank gives to one round.
pub(super) const MAX_BLOCK_BYTES: usize = 510;

pub(super) const SHADOWED: &str = "RANK and WORLD_SIZE repeat the launcher's numbers, but the ranks' MASTER_ADDR and MASTER_PORT \
     lead to different places, so they may be of different inner jobs; set SPINWIRE_RANK and \
     SPINWIRE_SIZE, or unset WORLD_SIZE";

/// A block's first byte. That of a good one is also the version of this protocol.
const FAILED: u8 = 0;
const GOOD: u8 = 1;

pub(super) trait AllGather {
    /// Gives this rank's block, and returns every rank's in order. They are secrets.
    fn all_gather(&mut self, block: &[u8]) -> Result<Vec<Vec<u8>>>;
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Introduction {
    rank: U32,
    size: U32,
    place: [u8; 16],
    /// Rank 0's becomes the job's.
    key: Key,
}

/// Follows an introduction, if `RANK` and `WORLD_SIZE` were taken for a copy of the launcher's
/// numbers. They may instead be an inner launcher's, which happen to be equal for this rank.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Shadow {
    port: U16,
    /// Its inner job, if it is of one, is all on this host.
    is_local: u8,
}

impl Shadow {
    fn of(master: &Master) -> Self {
        let is_loopback = master.host == "localhost" || master.host.starts_with("127.");
        Self { port: master.port.into(), is_local: (is_loopback || master.is_one_node).into() }
    }
}

/// Meets the other ranks around the making of the endpoint.
pub(super) fn join<T>(
    seat: Seat,
    exchange: &mut dyn AllGather,
    start: Result<Start<T>>,
) -> Result<T> {
    let introduced = start.and_then(|mut start| {
        start.fault.take().filter(|_| seat.size > 1).map_or(Ok(()), Err)?;
        let (rank, size) = (seat.rank.into(), seat.size.into());
        let own = Introduction { rank, size, place: place()?, key: random()? };
        let shadow = start.shadowed_master.as_ref().map(Shadow::of);
        let shadow = shadow.as_ref().map_or(&[][..], Shadow::as_bytes);
        Ok((start, [own.as_bytes(), shadow].concat()))
    });
    let (start, blocks) = round(seat, exchange, introduced)?;
    let read = |(rank, block): (Rank, Vec<u8>)| match Introduction::read_from_prefix(&block) {
        Ok((theirs, rest)) if theirs.rank == rank && theirs.size == seat.size => {
            Ok((theirs, Shadow::read_from_bytes(rest).ok()))
        }
        Ok((Introduction { rank: theirs, size, .. }, _)) => Err(cannot_join(format!(
            "rank {rank} of {} takes itself for rank {theirs} of {size}; give each process its \
             own rank and the same size, and gather in the order of the ranks",
            seat.size
        ))),
        Err(_) => Err(garbled(rank)),
    };
    let all = (0..).zip(blocks).map(read).collect::<Result<Vec<_>>>()?;
    refuse_shadowed_jobs(&all)?;
    let own_place = all[seat.rank as usize].0.place;
    let near = all.iter().map(|(theirs, _)| theirs.place == own_place).collect();

    let cards = Arc::new(Cards::default());
    let launcher = Gathered { seat, near, key: all[0].0.key, cards: cards.clone() };
    let started = start.with(Some(Box::new(launcher)));
    let started = started.map(|made| (made, cards.own.get().cloned().unwrap_or_default()));
    let (made, all) = round(seat, exchange, started)?;
    cards.all.get_or_init(|| all);
    Ok(made)
}

fn refuse_shadowed_jobs(all: &[(Introduction, Option<Shadow>)]) -> Result<()> {
    let shadows = || all.iter().filter_map(|(theirs, shadow)| Some((theirs, shadow.as_ref()?)));
    let ports = BTreeSet::from_iter(shadows().map(|(_, shadow)| shadow.port.get()));
    let local = shadows().filter(|(_, shadow)| shadow.is_local != 0);
    if ports.len() > 1 || BTreeSet::from_iter(local.map(|(it, _)| it.place)).len() > 1 {
        return Err(cannot_join(SHADOWED));
    }
    Ok(())
}

/// Gathers the bytes that come with a success, or fails on every rank if one has failed.
fn round<T>(
    seat: Seat,
    exchange: &mut dyn AllGather,
    outcome: Result<(T, Vec<u8>)>,
) -> Result<(T, Vec<Vec<u8>>)> {
    let (value, bytes) = outcome.inspect_err(|error| {
        let words = error.message().bytes().take(MAX_BLOCK_BYTES - 1);
        // This rank's own failure matters more than any in telling of it.
        _ = exchange.all_gather(&[FAILED].into_iter().chain(words).collect::<Vec<_>>());
    })?;
    assert!(bytes.len() < MAX_BLOCK_BYTES, "a card fits in a block");
    let blocks = exchange.all_gather(&[&[GOOD], &bytes[..]].concat())?;
    assert_eq!(blocks.len(), seat.size as usize, "each rank has a block");
    let has_failed = |rank: &Rank| blocks[*rank as usize].first() == Some(&FAILED);
    let failed: Vec<_> = (0..seat.size).filter(has_failed).collect();
    if let Some(&first) = failed.first() {
        let words = failure(&failed, &blocks[first as usize]).unwrap_or_default();
        return Err(cannot_join(words));
    }
    let open = |(rank, block): (Rank, &Vec<u8>)| match block.split_first() {
        Some((&GOOD, bytes)) => Ok(bytes.to_vec()),
        _ => Err(garbled(rank)),
    };
    Ok((value, (0..).zip(&blocks).map(open).collect::<Result<_>>()?))
}

/// Words for ranks that could not start, if the block of the first says so.
pub(super) fn failure(ranks: &[Rank], block: &[u8]) -> Option<String> {
    let words =
        String::from_utf8_lossy(block.strip_prefix(&[FAILED])?).replace(char::is_control, " ");
    Some(format!("{} could not start; rank {} says: {words}", name_ranks(ranks), ranks.first()?))
}

pub(super) fn garbled(rank: Rank) -> crate::Error {
    cannot_join(format!(
        "what came from rank {rank} makes no sense; use the same release of spinwire on every \
         rank, and let all make their endpoints in the same order"
    ))
}

/// Where it is unknown it is random, so that the ranks count as far apart.
pub(super) fn place() -> Result<[u8; 16]> {
    let Some(place) = host::place() else { return random() };
    Ok(Sha256::digest(place)[..16].try_into().expect("it is 16 bytes long"))
}

#[derive(Default)]
struct Cards {
    own: OnceLock<Vec<u8>>,
    all: OnceLock<Vec<Vec<u8>>>,
}

struct Gathered {
    seat: Seat,
    /// By rank.
    near: Vec<bool>,
    key: Key,
    cards: Arc<Cards>,
}

impl Launcher for Gathered {
    fn rank(&self) -> Rank {
        self.seat.rank
    }

    fn size(&self) -> u32 {
        self.seat.size
    }

    fn is_on_one_host(&self) -> bool {
        !self.near.contains(&false)
    }

    fn is_near(&self, rank: Rank) -> bool {
        self.near.get(rank as usize) == Some(&true)
    }

    fn job_key(&self) -> Option<Key> {
        Some(self.key)
    }

    fn publish(&mut self, card: &[u8]) -> Result<()> {
        self.cards.own.get_or_init(|| card.to_vec());
        Ok(())
    }

    /// [`join`] gathers the cards once the endpoint is whole, and before anything can use it.
    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    fn look_up(&mut self, rank: Rank) -> Result<Vec<u8>> {
        let card = self.cards.all.get().and_then(|all| all.get(rank as usize));
        card.cloned().ok_or(ErrorKind::InvalidRank.into())
    }
}
