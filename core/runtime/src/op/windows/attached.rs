//! A peer's window: the checks of every access, and the choice of its way.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use spinwire_engine::window::{Access, Action, READ, Range, Ranges, Update, WRITE};
use spinwire_engine::{Destination, Envelope, Outcome, RequestId, Source};

use super::attach::detach;
use super::direct;
use super::key::Contents;
use crate::driver::{Driver, requests};
use crate::error::{ErrorKind, Result};
use crate::message::Rank;
use crate::op::{Raw, Sending, Slot};
use crate::progress::Lock;
use crate::transport::attaching::{Attachment, Way};
use crate::transport::shm::Standing;

/// Dropping it detaches it, and accesses that have been started go on. It may outlive its endpoint,
/// and is for the threads that may use that.
pub struct Attached {
    pub(super) lock: Arc<Lock>,
    pub(super) rank: Rank,
    pub(super) attachment: Attachment,
    len: u64,
    rights: u8,
    /// The window's address, modulo 8.
    skew: u8,
    pub(super) way: ManuallyDrop<Way>,
}

/// What became of an access.
pub enum Deferred {
    /// It has been carried out. An atomic found this value.
    Done(u64),
    /// It has this request, for [`Sending::of_access`].
    Started(RequestId),
}

impl Attached {
    pub(super) fn new(
        lock: &Arc<Lock>,
        rank: Rank,
        attachment: Attachment,
        (key, skew): (Contents, u8),
        way: Way,
    ) -> Self {
        let (lock, way) = (lock.clone(), ManuallyDrop::new(way));
        Self { lock, rank, attachment, len: key.len, rights: key.rights, skew, way }
    }

    /// Its endpoint.
    #[inline(always)]
    pub fn raw(&self) -> Raw<'_> {
        Raw::new(&self.lock)
    }

    /// The window's owner.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The window's length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "an empty window is like any other")]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Puts bytes, and returns once they are free.
    #[inline(always)]
    pub fn put(&self, offset: usize, bytes: Source<'_>, timeout: Option<Duration>) -> Result<()> {
        match direct::put_quickly(self, offset, bytes) {
            Some(_) => Ok(()),
            None => self.run(Action::put(bytes, Ranges::At(offset), None), timeout).map(drop),
        }
    }

    /// Fills `room`.
    #[inline(always)]
    pub fn get(
        &self,
        offset: usize,
        mut room: Destination<'_>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        match direct::get_quickly(self, offset, room.reborrow()) {
            Some(_) => Ok(()),
            None => self.run(Action::Get(room, Ranges::At(offset)), timeout).map(drop),
        }
    }

    /// Carries out an atomic, and gives the word's old value.
    #[inline(always)]
    pub fn update(&self, offset: usize, update: Update, timeout: Option<Duration>) -> Result<u64> {
        match direct::update_quickly(self, offset, update) {
            Some(old) => Ok(old),
            None => self.run(Action::Atomic(offset, update, Destination::EMPTY), timeout),
        }
    }

    /// Waits until earlier puts are in place.
    #[inline(always)]
    pub fn flush(&self, timeout: Option<Duration>) -> Result<()> {
        match direct::flush_quickly(self) {
            Some(_) => Ok(()),
            None => self.run(Action::Flush, timeout).map(drop),
        }
    }

    /// Sees any access to its end. An atomic gives the word's old value.
    #[inline(always)]
    pub fn perform(&self, mut action: Action<'_>, timeout: Option<Duration>) -> Result<u64> {
        direct::quickly(self, &mut action).map_or_else(|| self.run(action, timeout), Ok)
    }

    #[inline(never)]
    fn run(&self, action: Action<'_>, timeout: Option<Duration>) -> Result<u64> {
        // SAFETY: this returns only once the access has ended, and a panic closes the endpoint.
        match self.begin_slowly(unsafe { erased(action) }, timeout)? {
            Deferred::Done(old) => Ok(old),
            Deferred::Started(id) => {
                let mut access = Sending::of_access(self.raw(), self.rank, id, ());
                self.raw().run(&mut access, timeout).map(|status| status.old())
            }
        }
    }

    /// The part of [`perform`](Self::perform) that does not wait for the target's calls. The spans
    /// must be good until the access has ended.
    pub fn begin(
        &self,
        mut action: Action<'static>,
        timeout: Option<Duration>,
    ) -> Result<Deferred> {
        let old = direct::quickly(self, &mut action);
        old.map_or_else(|| self.begin_slowly(action, timeout), |old| Ok(Deferred::Done(old)))
    }

    fn begin_slowly(
        &self,
        mut action: Action<'static>,
        timeout: Option<Duration>,
    ) -> Result<Deferred> {
        self.check(&action)?;
        match direct::carry_out(self, &mut action, Some(timeout))? {
            Some(old) => Ok(Deferred::Done(old)),
            None => self.submit(action, Slot::Spare).map(Deferred::Started),
        }
    }

    /// Starts any access under a request. Its spans must be good until that has ended.
    #[inline(never)]
    pub fn start(&self, mut action: Action<'static>) -> Result<RequestId> {
        self.check(&action)?;
        if matches!(*self.way, Way::Lane | Way::Frames) {
            return self.submit(action, Slot::Reported);
        }
        // First, so that a lack of requests leaves the window as it is.
        let id = self.lock.with(|driver| requests::reserve(driver, Slot::Reported))?;
        let result = direct::carry_out(self, &mut action, None);
        self.lock.with(|driver| {
            let mut envelope = Envelope::default();
            (envelope.source, envelope.len) = (self.rank, action.len());
            envelope.tag = result.as_ref().map_or(0, |old| old.unwrap_or(0));
            driver.engine.end_compound(id, Outcome::Done, envelope);
            if !matches!(result, Ok(Some(_))) {
                _ = driver.engine.take_result(id);
            }
            Ok(())
        })?;
        result?.map_or_else(|| self.submit(action, Slot::Reported), |_| Ok(id))
    }

    fn submit(&self, action: Action<'static>, slot: Slot) -> Result<RequestId> {
        let Attachment { number, window, .. } = self.attachment;
        let lane = matches!(*self.way, Way::Lane).then_some(number);
        self.lock.with(|driver| {
            // A put by frames has no answer, so only what has arrived can tell that it is in vain.
            driver.poll_sockets_if_due();
            self.check_standing(driver)?;
            requests::access(driver, Access { target: self.rank, window, lane, action }, slot)
        })
    }

    /// Fails if the target is known to be gone, or to have closed the window.
    pub(super) fn check_standing(&self, driver: &mut Driver) -> Result<()> {
        let standing = match &*self.way {
            Way::Mapped(mapped) => mapped.standing(),
            Way::Copied(copied) => copied.standing(),
            _ if driver.router.attachments.is_revoked(self.attachment.number) => Standing::Revoked,
            _ => Standing::Open,
        };
        let is_linked =
            driver.engine.one_sided().counts_if_linked(self.attachment.peer, self.rank).is_some();
        self.conclude(driver, if is_linked { standing } else { Standing::Unlinked })
    }

    pub(super) fn conclude(&self, driver: &mut Driver, standing: Standing) -> Result<()> {
        match standing {
            Standing::Open => Ok(()),
            Standing::Revoked => Err(driver.errors().no_window(self.rank)),
            Standing::Unlinked => {
                // The socket tells how it went.
                driver.poll_sockets();
                Err(driver.errors().loss(self.rank))
            }
        }
    }

    /// Refuses an access unless all of it is allowed.
    fn check(&self, action: &Action<'_>) -> Result<()> {
        let check = |offset: usize, len: usize, needs: u8, alignment: usize| {
            let outcome = match offset.checked_add(len) {
                _ if self.rights & needs != needs => Outcome::NotPermitted,
                end if end.is_none_or(|end| end as u64 > self.len) => Outcome::OutOfBounds,
                _ if (offset % 8 + usize::from(self.skew)) & (alignment - 1) != 0 => {
                    Outcome::Misaligned
                }
                _ => return Ok(()),
            };
            self.lock.with(|driver| {
                Err(driver.errors().misuse(outcome, Some(self.rank), (offset, len), self.len))
            })
        };
        let check_all = |ranges: Ranges<'_>, room: usize, needs| {
            ranges.iter(room).try_for_each(|Range { offset, start, len }| {
                if start.checked_add(len).is_none_or(|end| end > room) {
                    let words = format_args!("a range of {len} bytes from {start} does not lie within the buffer of {room}");
                    return self.lock.with(|driver| Err(driver.errors().worded(ErrorKind::InvalidArgument, words)));
                }
                check(offset, len, needs, 1)
            })
        };
        match action {
            Action::Put { bytes, ranges, signal, .. } => {
                check_all(*ranges, bytes.len(), WRITE)?;
                signal.map_or(Ok(()), |signal| check(signal.offset, 8, WRITE, 8))
            }
            Action::Get(room, ranges) => check_all(*ranges, room.len(), READ),
            Action::Atomic(offset, update, _) => {
                check(*offset, update.bytes(), update.needs(), update.bytes())
            }
            Action::Flush | Action::Notice(..) => Ok(()),
        }
    }
}

/// # Safety
/// The result must not be used after the spans' own lifetime.
unsafe fn erased(action: Action<'_>) -> Action<'static> {
    // SAFETY: only the lifetime differs, for which the caller answers.
    unsafe { std::mem::transmute(action) }
}

impl Drop for Attached {
    fn drop(&mut self) {
        _ = self.lock.with(|driver| {
            detach(driver, self.rank, self.attachment);
            Ok(())
        });
        // A forked child does not have the mappings, and may have others at their addresses.
        if !self.lock.is_inherited() {
            // SAFETY: nothing uses the field after this.
            unsafe { ManuallyDrop::drop(&mut self.way) };
        }
    }
}
