//! Meeting through an all-gather function of the caller's.

use std::fmt::Display;

use super::detection::Seat;
use super::gathered::{self, AllGather, MAX_BLOCK_BYTES};
use super::{Make, Start, cannot_join};
use spinwire_base::error::{Error, ErrorKind, Result};
use spinwire_base::message::Rank;
use spinwire_base::settings::{Config, Settings};

/// The caller gathers pieces of one length: a block's length, the block, and zeroes.
const PIECE_BYTES: usize = size_of::<u16>() + MAX_BLOCK_BYTES;

struct Supplied<F> {
    size: u32,
    function: F,
}

pub fn join_by<T, E: Display>(
    config: &Config,
    rank: Rank,
    size: u32,
    function: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    make: Make<T>,
) -> Result<T> {
    let invalid = |words| Err(Error::new(ErrorKind::InvalidArgument, words));
    if rank >= size {
        return invalid(format!("rank {rank} is not below the size, {size}; count ranks from 0"));
    }
    if let Err(cause) = Settings::default().engine(rank, size).validate() {
        return invalid(cause.to_string());
    }
    let start = config.resolve().map(|settings| Start::new(settings, make, None));
    gathered::join(Seat { rank, size }, &mut Supplied { size, function }, start)
}

impl<E: Display, F: FnMut(&[u8], &mut [u8]) -> Result<(), E>> AllGather for Supplied<F> {
    fn all_gather(&mut self, block: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut own = [&(block.len() as u16).to_le_bytes(), block].concat();
        own.resize(PIECE_BYTES, 0);
        let mut all = vec![0; PIECE_BYTES * self.size as usize];
        (self.function)(&own, &mut all)
            .map_err(|cause| cannot_join(format!("the all-gather function failed: {cause}")))?;
        let unpack = |(rank, piece): (Rank, &[u8])| {
            let len = usize::from(u16::from_le_bytes([piece[0], piece[1]]));
            let block = piece[2..].get(..len).filter(|block| !block.is_empty());
            block.map(<[u8]>::to_vec).ok_or_else(|| {
                cannot_join(format!(
                    "the all-gather function did not deliver the bytes of rank {rank}; it must \
                     put every rank's one after another, in the order of the ranks"
                ))
            })
        };
        (0..).zip(all.chunks(PIECE_BYTES)).map(unpack).collect()
    }
}
