//! Short tagged receives that the runtime has not been told of yet.
//!
//! Messages move only during calls, so a receive need not be posted before the next read of a queue.
//! If its message is then the next to come, it goes from the link to the buffer, and its entry to the
//! caller, with no request and no queue. In every other case all deferred receives are first posted,
//! in order, which matches them as if they had been posted at once.

use spinwire::op::Raw;
use spinwire_fabric_abi::*;

use super::operation::describe;
use super::{Entry, Port, Receive, Reports, State, room_for};
use crate::Result;

/// A deep queue gains nothing by waiting, since its messages seldom come in order.
const MOST: usize = 128;

pub(super) struct Deferred {
    /// It never grows.
    receives: Vec<Receive>,
    /// Those before it have ended or been posted.
    first: usize,
}

impl Deferred {
    pub fn new(raw: Raw<'_>) -> Result<Self> {
        // A background thread must know of every receive.
        Ok(Self { receives: room_for(if raw.is_sole() { MOST } else { 0 })?, first: 0 })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.receives.len() - self.first
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.receives.is_empty()
    }

    #[inline(always)]
    fn skip(&mut self, count: usize) {
        self.first += count;
        if self.first == self.receives.len() {
            self.receives.clear();
            self.first = 0;
        }
    }

    /// Takes out the receive with this context.
    pub fn remove(&mut self, context: *mut std::ffi::c_void) -> Option<Receive> {
        let at = self.receives[self.first..].iter().position(|it| it.context == context)?;
        let receive = self.receives.remove(self.first + at);
        self.skip(0);
        Some(receive)
    }
}

impl Port {
    /// Defers a tagged receive if it can, and says whether it did.
    #[inline(always)]
    pub fn defer(&mut self, receive: Receive) -> bool {
        let is_possible = receive.capacity <= Raw::SHORT_BYTES
            && receive.flags & FI_COMPLETION != 0
            && self.deferred.len() < self.unused_requests
            && self.deferred.receives.len() != self.deferred.receives.capacity();
        if is_possible {
            self.deferred.receives.push(receive);
        }
        is_possible
    }

    /// It must come before whatever could take a message from them. It fails if requests run out,
    /// and those that are left stay deferred.
    #[inline(always)]
    pub(super) fn post_deferred(&mut self, reports: &mut Reports) -> Result {
        if self.deferred.is_empty() { Ok(()) } else { self.post_each_deferred(reports) }
    }

    #[inline(never)]
    fn post_each_deferred(&mut self, reports: &mut Reports) -> Result {
        while let Some(&receive) = self.deferred.receives.get(self.deferred.first) {
            match self.post(receive) {
                Ok(()) => {}
                Err(FI_EAGAIN) => return Err(FI_EAGAIN),
                Err(error) => {
                    reports.fail(&self.rx, Entry { fields: receive.entry(), overflow: 0, error });
                }
            }
            self.deferred.skip(1);
        }
        Ok(())
    }

    /// Ends deferred receives for as long as their messages come in order, and counts them.
    ///
    /// # Safety
    /// `out` must have room for `room` entries, which is at least one.
    #[inline(always)]
    unsafe fn end_deferred(&mut self, out: *mut fi_cq_tagged_entry, room: usize) -> usize {
        let (raw, Deferred { receives, first }) = (self.endpoint.raw(), &self.deferred);
        let receives = receives.get(*first..).unwrap_or_default();
        // SAFETY: neither way writes more entries than the room.
        let ended = unsafe {
            match receives {
                // Watching one link is quickest, but would keep any other operation waiting.
                [only] if self.unused_requests == self.requests => {
                    only.try_now(raw, true).map(|entry| out.write(entry)).is_some().into()
                }
                _ => end_in_order(raw, &receives[..receives.len().min(room)], out),
            }
        };
        self.deferred.skip(ended);
        ended
    }
}

/// # Safety
/// `out` must have room for an entry for each receive.
#[inline(never)]
unsafe fn end_in_order(raw: Raw<'_>, receives: &[Receive], out: *mut fi_cq_tagged_entry) -> usize {
    let (mut ended, mut may_wait) = (0, true);
    while let Some(receive) = receives.get(ended) {
        match receive.try_now(raw, false) {
            Some(entry) => {
                // SAFETY: `ended` is the index of a receive.
                unsafe { out.add(ended).write(entry) };
                ended += 1;
            }
            None if ended == 0 && std::mem::take(&mut may_wait) && raw.await_frame() => {}
            None => break,
        }
    }
    ended
}

impl Receive {
    #[inline(always)]
    fn try_now(&self, raw: Raw<'_>, waits: bool) -> Option<fi_cq_tagged_entry> {
        let buffer = self.destination();
        let buf = buffer.as_ptr().cast();
        let message = raw.receive_short_if_ready(&self.pattern, buffer, waits)?;
        let mut fields =
            fi_cq_tagged_entry { buf, flags: self.flags & !FI_COMPLETION, ..self.entry() };
        describe(&mut fields, &message);
        Some(fields)
    }
}

impl State {
    /// The entries of deferred receives, if the queue has no others and the domain has no other
    /// endpoint. After `None` a round of progress is due.
    ///
    /// # Safety
    /// `out` must have room for `room` entries in the queue's format.
    #[inline(always)]
    pub unsafe fn take_deferred(
        &mut self,
        queue: usize,
        out: *mut std::ffi::c_void,
        room: usize,
    ) -> Option<usize> {
        let Self { ports, reports, .. } = self;
        let port = ports.only_mut().filter(|port| !port.deferred.is_empty())?;
        (room > 0 && port.rx.queue == Some(queue)).then_some(())?;
        if port.may_have_news() {
            port.report_news(reports);
        }
        let super::Queue { entries, stride } = reports.queues.get(queue)?;
        (entries.is_empty() && *stride == size_of::<fi_cq_tagged_entry>()).then_some(())?;
        // SAFETY: the format is the tagged one.
        let ended = unsafe { port.end_deferred(out.cast(), room) };
        if ended == 0 {
            _ = port.post_deferred(reports);
            // This has been their wait.
            port.expects_message = false;
            return None;
        }
        reports.count(&port.rx, ended as u64);
        Some(ended)
    }
}
