//! Requests that borrow their buffers.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Endpoint, RecvBuffer, Remote, Request, SendBuffer};
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::message::{Rank, Tag};
use crate::op::windows::Ranges;
use crate::op::{Raw, RequestId};

const OTHERS_WINDOW: &str = "the window was attached by another endpoint; use a scope of that one";

/// Starts operations on borrowed buffers. See [`Endpoint::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    raw: Raw<'scope>,
    serial: u64,
    pending: Cell<usize>,
    /// Both lifetimes are invariant, as in `std::thread::Scope`.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Ends a scope's forgotten requests, also when its closure panics.
struct Ending<'a>(Raw<'a>, u64, &'a Cell<usize>);

impl Endpoint {
    /// Runs `body`, in which requests may borrow buffers from outside. None outlives it: one that
    /// was forgotten is ended as if it had been dropped.
    ///
    /// ```
    /// # let ep = spinwire::Endpoint::standalone(&spinwire::Config::new())?;
    /// let (sent, mut received) = ([1.5f64, 2.5], [0f64; 2]);
    /// ep.scope(|scope| {
    ///     let mut receive = scope.irecv(0, 7, &mut received)?;
    ///     scope.isend(0, 7, &sent)?.wait(spinwire::FOREVER)?;
    ///     receive.wait(spinwire::FOREVER)
    /// })?;
    /// assert_eq!(received, sent);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
    ) -> R {
        let serial = self.lock.with(|driver| {
            driver.scopes_made += 1;
            Ok(driver.scopes_made)
        });
        let serial = serial.unwrap_or(0);
        let scope =
            Scope { raw: self.raw(), serial, pending: Cell::new(0), lifetimes: PhantomData };
        let _ending = Ending(scope.raw, serial, &scope.pending);
        body(&scope)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a send.
    #[inline]
    pub fn isend<T: IntoBytes + Immutable>(
        &'scope self,
        dest: Rank,
        tag: u64,
        data: &'scope [T],
    ) -> Result<Request<'scope, &'scope [T]>> {
        // SAFETY: the scope ends the operation before the borrow ends.
        self.adopt(unsafe { Request::send(self.raw, dest, tag, false, data) })
    }

    /// Starts a send that ends only once a receive has the message.
    pub fn issend<T: IntoBytes + Immutable>(
        &'scope self,
        dest: Rank,
        tag: u64,
        data: &'scope [T],
    ) -> Result<Request<'scope, &'scope [T]>> {
        // SAFETY: the scope ends the operation before the borrow ends.
        self.adopt(unsafe { Request::send(self.raw, dest, tag, true, data) })
    }

    /// Starts a receive.
    #[inline]
    pub fn irecv<T: FromBytes + IntoBytes>(
        &'scope self,
        source: Rank,
        tag: impl Into<Tag>,
        buffer: &'scope mut [T],
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        let pattern = tag.into().sent_by(source);
        // SAFETY: the scope ends the operation before the borrow ends.
        self.adopt(unsafe { Request::receive(self.raw, pattern, None, buffer) })
    }

    /// Starts a send from a [`View`](crate::View) or [`Slices`](crate::Slices).
    pub fn isend_view<B: SendBuffer + 'scope>(
        &'scope self,
        dest: Rank,
        tag: u64,
        data: B,
    ) -> Result<Request<'scope, B>> {
        // SAFETY: the scope ends the operation before any borrow ends, and a request that is
        // forgotten leaks what its buffer owns.
        self.adopt(unsafe { Request::send(self.raw, dest, tag, false, data) })
    }

    /// Starts a receive into one of those.
    pub fn irecv_view<B: RecvBuffer + 'scope>(
        &'scope self,
        source: Rank,
        tag: impl Into<Tag>,
        buffer: B,
    ) -> Result<Request<'scope, B>> {
        // SAFETY: as above.
        self.adopt(unsafe { Request::receive(self.raw, tag.into().sent_by(source), None, buffer) })
    }

    /// Starts a [`Remote::put`].
    pub fn iput<T: IntoBytes + Immutable>(
        &'scope self,
        remote: &Remote<'scope>,
        offset: usize,
        data: &'scope [T],
    ) -> Result<Request<'scope, &'scope [T]>> {
        self.check_ownership(remote.raw, OTHERS_WINDOW)?;
        // SAFETY: the scope ends the operation before the borrow ends.
        self.adopt(unsafe { remote.start_put(offset, data, None) })
    }

    /// Starts a [`Remote::get`].
    pub fn iget<T: FromBytes + IntoBytes>(
        &'scope self,
        remote: &Remote<'scope>,
        offset: usize,
        buffer: &'scope mut [T],
    ) -> Result<Request<'scope, &'scope mut [T]>> {
        self.check_ownership(remote.raw, OTHERS_WINDOW)?;
        // SAFETY: the scope ends the operation before the borrow ends.
        self.adopt(unsafe { remote.start_get(Ranges::At(offset), buffer) })
    }

    pub(super) fn check_ownership(&self, owner: Raw<'_>, words: &str) -> Result<()> {
        let is_ours = std::ptr::eq(self.raw.0, owner.0);
        is_ours.then_some(()).ok_or_else(|| Error::new(ErrorKind::InvalidArgument, words))
    }

    #[inline(always)]
    pub(super) fn adopt<B>(
        &'scope self,
        started: Result<Request<'scope, B>, Refused<B>>,
    ) -> Result<Request<'scope, B>> {
        let mut request = started?;
        let id = request.id();
        self.raw.0.with(|driver| {
            driver.scoped[id.slot() as usize] = (self.serial, id.to_bits());
            Ok(())
        })?;
        self.pending.set(self.pending.get() + 1);
        request.scope = Some(&self.pending);
        Ok(request)
    }
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let Self(raw, serial, pending) = *self;
        let mut slot = 0;
        while pending.get() > 0
            && let Ok(Some((scope, id))) = raw.0.with(|driver| Ok(driver.scoped.get(slot).copied()))
        {
            // A request that has ended since is stale, and so is left alone.
            if scope == serial {
                raw.drop_request(RequestId::from_bits(id));
            }
            slot += 1;
        }
    }
}
