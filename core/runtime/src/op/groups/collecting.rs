//! A collective, tied to its buffers.
#![allow(unsafe_code)]

use spinwire_engine::RequestId;

use super::{Call, Joined};
use crate::error::{Refused, Result};
use crate::groups::{self, Cause};
use crate::in_flight::InFlight;
use crate::message::Status;
use crate::op::{Detach, Interest, Operation, Raw, Sending, Slot};

/// A collective that owns what keeps its buffers. The others cannot do without it, so backing out of
/// it breaks its group.
pub struct Collecting<K> {
    id: RequestId,
    sending: Sending<K>,
}

impl<K> Collecting<K> {
    /// # Safety
    /// All that the call refers to must last for as long as `keeper` does, even if that is leaked; or
    /// else until the collective has ended.
    pub unsafe fn start(
        group: &Joined,
        call: Call<'_>,
        keeper: K,
        slot: Slot,
    ) -> Result<Self, Refused<K>> {
        // SAFETY: the transfer keeps the keeper until the request has ended, or else for ever.
        match unsafe { group.start(call, slot) } {
            Ok(id) => Ok(Self::of(group.raw(), id, keeper)),
            Err(error) => Err(Refused::new(error, keeper)),
        }
    }

    /// Takes over a collective that has been started.
    pub fn of(raw: Raw<'_>, id: RequestId, keeper: K) -> Self {
        Self::holding(raw, id, InFlight::new(keeper))
    }

    pub(crate) fn holding(raw: Raw<'_>, id: RequestId, keeper: InFlight<K>) -> Self {
        Self { id, sending: Sending::holding(raw, 0, id, keeper) }
    }

    /// Its request.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The keeper, once, if the collective has ended.
    pub fn take_keeper(&mut self) -> Option<K> {
        self.sending.take_buffer()
    }

    /// Lets the collective go on without an owner.
    pub fn leave(&mut self, raw: Raw<'_>)
    where
        K: Send + 'static,
    {
        self.sending.leave(raw);
    }
}

impl<K> Operation for Collecting<K> {
    type Output = Status;

    #[inline(always)]
    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.sending.poll(raw)
    }

    #[inline(always)]
    fn finish(&mut self, raw: Raw<'_>) -> Result<Status> {
        self.sending.finish(raw).map_err(groups::as_timeout)
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.sending.cancel(raw)
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        _ = raw.0.with(|driver| {
            groups::give_up(driver, self.id, Cause::TimedOut);
            Ok(())
        });
        self.sending.expire(raw)
    }
}

impl<K: Send + 'static> Detach for Collecting<K> {
    fn detach(&mut self, raw: Raw<'_>) {
        self.sending.detach(raw);
    }
}
