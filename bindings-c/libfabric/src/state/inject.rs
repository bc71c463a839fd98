//! An inject that cannot leave at once.
//!
//! A copy moves only during later calls, which a sender that goes on to compute does not make. So
//! the inject is refused for a while, and the caller tries again. But refusing it for good could
//! deadlock: only a send with a request can pass the messages that fill its receiver's pool.

use std::time::{Duration, Instant};

use spinwire::{ErrorKind, Rank};
use spinwire_fabric_abi::*;

use super::copies::Copied;
use super::{Port, Reports, Send};
use crate::Result;
use crate::offer::{INJECT_BYTES, RECEIPTED};

/// How long a peer may take nothing before injects to it are copied.
const PATIENCE: Duration = Duration::from_millis(1);
const PATIENCE_FOR_LINK: Duration = Duration::from_millis(100);

impl Port {
    #[inline(never)]
    pub(super) fn inject_slowly(
        &mut self,
        reports: &mut Reports,
        rank: Rank,
        send: Send,
    ) -> Result {
        if send.flags & RECEIPTED == 0 {
            match self.endpoint.raw().try_send(send.to(rank)) {
                Ok(true) => {
                    self.note_sent(reports, &send);
                    return Ok(());
                }
                Ok(false) if self.is_patient(rank, send.dest) => return Err(FI_EAGAIN),
                Ok(false) => {}
                // Too long for one frame of this link.
                Err(error) if error.kind() == ErrorKind::Limit => {}
                Err(error) => return Err(self.refusal(error)),
            }
        }
        let bytes = iovec {
            iov_base: send.payload.as_ptr().cast_mut().cast(),
            iov_len: send.payload.len(),
        };
        // SAFETY: a payload is readable, and the copy is freed once its send has ended.
        let (copy, payload) = unsafe { self.copies.gather(&[bytes], INJECT_BYTES, send.dest) }?;
        self.start_send(rank, Send { payload, ..send }, Some(copy))?;
        self.injects_copied += 1;
        Ok(())
    }

    fn is_patient(&mut self, rank: Rank, dest: fi_addr_t) -> bool {
        let now = Instant::now();
        let since = *self.routes[dest as usize].stalled_since.get_or_insert(now);
        now - since < if self.endpoint.raw().is_linked(rank) { PATIENCE } else { PATIENCE_FOR_LINK }
    }

    /// The peer is taking messages again, so further injects can wait for it.
    pub(super) fn release_copy(&mut self, copy: Copied) {
        self.copies.free(copy);
        self.routes[copy.route as usize].stalled_since = None;
    }
}
