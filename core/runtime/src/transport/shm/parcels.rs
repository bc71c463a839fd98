//! Descriptors that come over a link's socket, between the zero bytes that only wake us.
//!
//! The kernel ends a read with the bytes that descriptors were sent with. Those of an attachment are
//! a *label*: its number, seven bits to a byte, with the top bit set in each. A pool's is a zero.

use std::io;
use std::os::fd::OwnedFd;

use crate::sys::Socket;

pub(super) type Files = Vec<io::Result<OwnedFd>>;

const LABEL_BYTES: usize = 5;
const READ_BYTES: usize = 64;

pub(super) fn label(number: u32) -> [u8; LABEL_BYTES] {
    std::array::from_fn(|at| (number >> (7 * at)) as u8 | 0x80)
}

/// The attachments that have been proposed, with their descriptors once those have come.
#[derive(Default)]
pub(super) struct Parcels(Vec<(u32, Option<Files>)>);

impl Parcels {
    pub fn expect(&mut self, number: u32) {
        self.0.push((number, None));
    }

    pub fn awaits(&self, number: u32) -> bool {
        self.0.iter().any(|(known, files)| *known == number && files.is_none())
    }

    pub fn take(&mut self, number: u32) -> Files {
        self.0
            .extract_if(.., |(known, _)| *known == number)
            .find_map(|(_, files)| files)
            .unwrap_or_default()
    }

    /// Reads the socket once. Gives the number of bytes, and descriptors that had no label.
    pub fn read(&mut self, socket: &Socket) -> io::Result<(usize, Files)> {
        let (mut bytes, mut files) = ([0; READ_BYTES + LABEL_BYTES], Files::new());
        let len = socket.receive(&mut bytes[..READ_BYTES], |file| files.push(file))?;
        let had =
            bytes[..len].iter().rev().take(LABEL_BYTES).take_while(|&&byte| byte != 0).count();
        if had == 0 || files.is_empty() {
            return Ok((len, files));
        }
        if had < LABEL_BYTES {
            socket.receive(&mut bytes[len..][..LABEL_BYTES - had], drop)?;
        }
        let is_it = |(known, _): &&mut (u32, _)| label(*known) == bytes[len - had..][..LABEL_BYTES];
        if let Some((_, place)) = self.0.iter_mut().find(is_it) {
            *place = Some(files);
        }
        Ok((len, Files::new()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::sync::Arc;

    use super::*;
    use crate::sys::Poller;

    #[test]
    fn a_label_is_found_after_any_number_of_wake_ups() {
        let [ours, theirs] = Socket::pair(&Arc::new(Poller::new().unwrap()));
        let mut parcels = Parcels::default();
        for wake_ups in 0..2 * READ_BYTES {
            let number = u32::MAX / 200 * wake_ups as u32;
            parcels.expect(number);
            theirs.send_whole(&vec![0; wake_ups], &[]).unwrap();
            theirs.send_whole(&label(number), &[theirs.as_fd()]).unwrap();
            theirs.send_whole(&[0], &[theirs.as_fd(), theirs.as_fd()]).unwrap();
            let reads = std::iter::repeat_with(|| parcels.read(&ours).unwrap());
            let unlabelled = reads.take_while(|read| read.0 > 0).map(|read| read.1.len());
            assert_eq!((unlabelled.sum::<usize>(), parcels.take(number).len()), (2, 1));
        }
    }
}
