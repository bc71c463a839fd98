//! An inject that cannot leave at once.
//!
//! A copy moves only during later calls, which a sender that goes on to compute does not make. So
//! the inject is refused for a while, and the caller tries again. But refusing it for good could
//! deadlock: only a send with a request can pass the messages that fill its receiver's pool.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use spinwire::op::Source;
use spinwire::{ErrorKind, Rank};
use spinwire_fabric_abi::*;

use super::{Port, Reports, Send};
use crate::Result;
use crate::library::refuse;
use crate::offer::{CONFIRMED, INJECT_BYTES};

/// How long a peer may take nothing before injects to it are copied.
const PATIENCE: Duration = Duration::from_millis(1);
const PATIENCE_FOR_LINK: Duration = Duration::from_millis(100);

/// Room for copies. Its pages are not touched until they are needed.
pub(super) struct Copies {
    /// Never grows, so the copies stay where they are.
    room: Vec<MaybeUninit<[u8; INJECT_BYTES]>>,
    free: Vec<u32>,
    limit: usize,
    pub made: u64,
    has_run_out: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Copied {
    place: u32,
    route: u32,
}

impl Copies {
    pub fn new(limit: usize) -> Result<Self> {
        Ok(Self {
            room: super::room_for(limit)?,
            free: super::room_for(limit)?,
            limit,
            made: 0,
            has_run_out: false,
        })
    }

    pub fn in_use(&self) -> usize {
        self.room.len() - self.free.len()
    }

    /// The copy lasts until its place is freed.
    fn make(&mut self, payload: Source<'_>) -> Option<(u32, Source<'static>)> {
        if self.free.is_empty() && self.room.len() < self.limit {
            self.free.push(self.room.len() as u32);
            self.room.push(MaybeUninit::uninit());
        }
        let (place, len) = (self.free.pop()?, payload.len().min(INJECT_BYTES));
        // SAFETY: the place is within `room`, holds `len` bytes, and no operation uses it.
        unsafe {
            let start = self.room.as_mut_ptr().add(place as usize).cast::<u8>();
            start.copy_from_nonoverlapping(payload.as_ptr(), len);
            Some((place, Source::from_raw(start, len)))
        }
    }
}

impl Port {
    #[inline(never)]
    pub(super) fn inject_slowly(
        &mut self,
        reports: &mut Reports,
        rank: Rank,
        send: Send,
    ) -> Result {
        if send.flags & CONFIRMED == 0 {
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
        let Some((place, payload)) = self.copies.make(send.payload) else {
            if !std::mem::replace(&mut self.copies.has_run_out, true) {
                let (limit, remedy) = (self.copies.limit, "raise the setting `requests`");
                let why = format_args!("{limit} injects wait for receives; if stuck, {remedy}");
                return Err(refuse(FI_EAGAIN, c"inject", why));
            }
            return Err(FI_EAGAIN);
        };
        let copy = Copied { place, route: send.dest as u32 };
        let started = self.start_send(rank, Send { payload, ..send }, Some(copy));
        match started {
            Ok(()) => self.copies.made += 1,
            Err(_) => self.copies.free.push(place),
        }
        started
    }

    fn is_patient(&mut self, rank: Rank, dest: fi_addr_t) -> bool {
        let now = Instant::now();
        let since = *self.routes[dest as usize].stalled_since.get_or_insert(now);
        now - since < if self.endpoint.raw().is_linked(rank) { PATIENCE } else { PATIENCE_FOR_LINK }
    }

    /// The peer is taking messages again, so further injects can wait for it.
    pub(super) fn release_copy(&mut self, copy: Copied) {
        self.copies.free.push(copy.place);
        self.routes[copy.route as usize].stalled_since = None;
    }
}
