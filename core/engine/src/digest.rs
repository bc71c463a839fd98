//! Tells whether a buffer still starts with the bytes that an earlier receive left in it.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::layout::Spread;
use crate::memory::Destination;

const BLOCK: usize = 4096;

/// The hashes of the start of a buffer. The last block has its own, so that the digest can grow.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Digest {
    pub len: usize,
    /// The hash of the blocks before the last, each seeded with the one before.
    body: u64,
    last_block: u64,
}

impl Digest {
    /// The digest of `bytes`, which start with the bytes of this one.
    pub fn extended(self, bytes: Spread<'_>) -> Self {
        if bytes.len() <= self.len {
            return self;
        }
        let (start, end) = (last_block_start(self.len), last_block_start(bytes.len()));
        let mut room = [0; BLOCK];
        let blocks = (start..end).step_by(BLOCK);
        let body = blocks.fold(self.body, |seed, at| hash(&mut room, bytes.skip(at), seed));
        Self { len: bytes.len(), body, last_block: hash(&mut room, bytes.skip(end), 0) }
    }

    /// A quick look, at the last block alone.
    pub fn seems_to_start(&self, buffer: Spread<'_>) -> bool {
        let block = buffer.take(self.len).skip(last_block_start(self.len));
        self.len == 0 || hash(&mut [0; BLOCK], block, 0) == self.last_block
    }

    pub fn starts(&self, buffer: Spread<'_>) -> bool {
        Self::default().extended(buffer.take(self.len)) == *self
    }
}

fn last_block_start(len: usize) -> usize {
    len.saturating_sub(1) / BLOCK * BLOCK
}

/// Hashes the first block of `bytes`.
fn hash(room: &mut [u8; BLOCK], bytes: Spread<'_>, seed: u64) -> u64 {
    let len = bytes.len().min(BLOCK);
    bytes.copy_to(Destination::from(&mut room[..]));
    // The caller may have freed the buffer and got it back, so the compiler must not know its bytes.
    let room = core::hint::black_box(room);
    xxh3_64_with_seed(&room[..len], seed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Source;

    fn all(bytes: &[u8]) -> Spread<'_> {
        Source::from(bytes).into()
    }

    #[test]
    fn growing_in_any_steps_gives_a_digest_that_sees_any_change() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes: std::vec::Vec<u8> = (0..5 * BLOCK).map(|_| random.u8(..)).collect();
        let mut digest = Digest::default();
        for len in [1, 100, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK, 4 * BLOCK + 7] {
            digest = digest.extended(all(&bytes[..len]));
            assert!(digest.starts(all(&bytes)) && digest.seems_to_start(all(&bytes)));
            for at in [0, len / 2, len - 1] {
                bytes[at] ^= 1;
                assert!(!digest.starts(all(&bytes)), "byte {at} of {len}");
                assert_eq!(digest.seems_to_start(all(&bytes)), at < last_block_start(len));
                bytes[at] ^= 1;
            }
        }
    }
}
