//! Message buffers, and contents that show whether they arrived whole.

use anyhow::{Context, Result, bail};

const PAGE: usize = 4096;

/// Heap memory that starts on a page and has been touched, as in the OSU tests.
pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn new(len: usize) -> Result<Self> {
        let mut storage = Vec::<u8>::new();
        storage.try_reserve_exact(len + PAGE).context("no memory for the message buffers")?;
        let start = storage.as_ptr().addr().wrapping_neg() % PAGE;
        storage.resize(start + len, 0x5a);
        Ok(Self { storage, start })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

/// Differs with the message and with the place in it, so that stale or moved bytes show.
fn word(sequence: u64, index: usize) -> [u8; 8] {
    let mixed = (sequence ^ (index as u64).rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).to_le_bytes()
}

pub fn fill(message: &mut [u8], sequence: u64) {
    let (words, tail) = message.as_chunks_mut::<8>();
    for (index, bytes) in words.iter_mut().enumerate() {
        *bytes = word(sequence, index);
    }
    tail.copy_from_slice(&word(sequence, words.len())[..tail.len()]);
}

pub fn verify(message: &[u8], sequence: u64) -> Result<()> {
    let (words, tail) = message.as_chunks::<8>();
    let wrong = (0..words.len()).find(|index| words[*index] != word(sequence, *index));
    let wrong_tail = || (!word(sequence, words.len()).starts_with(tail)).then_some(words.len());
    match wrong.or_else(wrong_tail) {
        Some(index) => {
            bail!("a message of {} bytes arrived damaged near byte {}", message.len(), index * 8)
        }
        None => Ok(()),
    }
}

/// Reads every byte as fast as the CPU can: equal to itself one byte on means all equal.
pub fn is_all(message: &[u8], byte: u8) -> bool {
    message.split_first().is_none_or(|(first, rest)| *first == byte && message.starts_with(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_wrong_byte_is_noticed() {
        for len in [1, 7, 8, 9, 100] {
            let mut message = vec![0; len];
            fill(&mut message, 5);
            verify(&message, 5).unwrap();
            verify(&message, 6).unwrap_err();
            let mut uniform = vec![3; len];
            assert!(is_all(&uniform, 3));
            for at in 0..len {
                message[at] ^= 1;
                uniform[at] ^= 1;
                verify(&message, 5).unwrap_err();
                assert!(!is_all(&uniform, 3));
                message[at] ^= 1;
                uniform[at] ^= 1;
            }
        }
    }

    #[test]
    fn moved_blocks_are_noticed() {
        let mut message = vec![0; 2 * PAGE];
        fill(&mut message, 1);
        message.rotate_left(PAGE);
        verify(&message, 1).unwrap_err();
    }
}
