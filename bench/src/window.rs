//! Many operations in flight. Unlike the safe API it lets receives share a buffer, as they do in
//! the OSU tests.

use std::cell::Cell;
use std::marker::PhantomData;

use anyhow::Result;
use spinwire::op::{Destination, Outgoing, Pattern, Raw, RequestId, Source};
use spinwire::{Endpoint, FOREVER, Rank};

/// Its buffers live for `'a`, and it exists only inside [`complete`], which ends every operation.
pub struct Window<'a> {
    raw: Raw<'a>,
    /// Keeps `'a` from being shortened to admit a buffer that dies early.
    _invariant: PhantomData<&'a mut &'a ()>,
    pending: &'a mut Vec<RequestId>,
}

/// Waits for all that `post` starts. `scratch` is empty, and only saves an allocation.
#[inline(always)]
pub fn complete<'a>(
    endpoint: &'a Endpoint,
    scratch: &'a mut Vec<RequestId>,
    post: impl FnOnce(&mut Window<'a>) -> Result<()>,
) -> Result<()> {
    let mut window = Window { raw: endpoint.raw(), _invariant: PhantomData, pending: scratch };
    post(&mut window)?;
    window.raw.wait_all(window.pending.iter().copied(), FOREVER)?;
    for id in window.pending.iter() {
        window.raw.take(*id)?;
    }
    window.pending.clear();
    Ok(())
}

impl<'a> Window<'a> {
    #[inline(always)]
    pub fn send(&mut self, dest: Rank, tag: u64, message: &'a [u8]) -> Result<()> {
        // SAFETY: the bytes outlive the window, which ends the operation.
        let payload = unsafe { Source::from_raw(message.as_ptr(), message.len()) };
        self.pending.push(self.raw.isend(Outgoing::new(dest, tag, payload))?);
        Ok(())
    }

    #[inline(always)]
    pub fn recv(&mut self, source: Rank, tag: u64, room: &'a [Cell<u8>]) -> Result<()> {
        // SAFETY: the bytes outlive the window, which ends the operation, and being cells they may
        // be written through a shared reference. Callers read them only after `complete`.
        let room = unsafe { Destination::from_raw(room.as_ptr().cast_mut().cast(), room.len()) };
        self.pending.push(self.raw.irecv(Pattern::new(source, tag, 0), room)?);
        Ok(())
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        // Only a failure leaves any. Those already taken are stale, which is harmless.
        for id in self.pending.drain(..) {
            let _ = self.raw.give_up(id);
        }
    }
}
