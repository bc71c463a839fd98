//! A member's handle to its group.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use spinwire_engine::{ANY_SOURCE, Pattern, RequestId};

use super::{Call, Collecting, Roster};
use crate::driver::Driver;
use crate::error::Result;
use crate::groups::{self, WORLD};
use crate::message::{Rank, Tag};
use crate::op::{Raw, Slot};
use crate::progress::Lock;
use crate::sys::scheduler;

/// Dropping it frees the group, once the collectives that have been started have ended. It may
/// outlive its endpoint, and is for the threads that may use that.
pub struct Joined {
    pub(super) lock: Arc<Lock>,
    pub(super) index: u32,
    pub(super) roster: Roster,
}

impl Joined {
    pub(crate) fn world(lock: &Arc<Lock>, rank: Rank, size: u32) -> Self {
        Self { lock: lock.clone(), index: WORLD, roster: Roster::of_world(rank, size) }
    }

    /// Its endpoint.
    #[inline(always)]
    pub fn raw(&self) -> Raw<'_> {
        Raw::new(&self.lock)
    }

    /// Its members.
    #[inline(always)]
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Which way its collectives go.
    pub fn explain(&self) -> Result<String> {
        self.lock.with(|driver| groups::with(driver, self.index, |_, group| Ok(group.explain())))
    }

    /// What a receive within the group accepts.
    #[inline]
    pub fn pattern(&self, source: Rank, tag: Tag) -> Result<Pattern> {
        if source == ANY_SOURCE {
            self.lock.with(|driver| {
                driver.groups.watch_members(&self.roster);
                Ok(())
            })?;
        }
        self.roster.pattern(source, tag)
    }

    /// Sees a collective to its end.
    #[inline(always)]
    pub fn perform(&self, call: Call<'_>, timeout: Option<Duration>) -> Result<()> {
        if self.try_now(&call) { Ok(()) } else { self.run(call, timeout) }
    }

    /// Carries out a collective if that takes a moment, and says whether it did. If not, the others may
    /// have its input already, so the very same call must be started next, under a spare request.
    #[inline(never)]
    pub fn try_now(&self, call: &Call<'_>) -> bool {
        let done = self.lock.fast(
            true,
            #[inline(always)]
            |driver| {
                let Driver { groups, router, crowding, .. } = driver;
                let group = groups.get(self.index)?;
                // The clock is read while our step travels.
                let mut tick = 0;
                let meanwhile = || tick = scheduler::tick();
                group
                    .try_now(call, !crowding.is_crowded(), &mut router.shm, meanwhile)
                    .then_some(())?;
                // A program that does nothing else must still let peers connect.
                if tick != driver.router.sockets_polled_at() {
                    driver.poll_sockets();
                }
                Some(())
            },
        );
        done.is_some()
    }

    #[inline(never)]
    fn run(&self, call: Call<'_>, timeout: Option<Duration>) -> Result<()> {
        // SAFETY: this returns only once the collective has ended, and a panic closes the endpoint.
        let mut collecting = unsafe { Collecting::start(self, call, (), Slot::Spare) }?;
        self.raw().run(&mut collecting, timeout).map(drop)
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// All that the call refers to must last until the request has ended, or the endpoint is closed.
    pub unsafe fn start(&self, call: Call<'_>, slot: Slot) -> Result<RequestId> {
        // SAFETY: only the lifetime differs, for which the caller answers.
        let call = unsafe { std::mem::transmute::<Call<'_>, Call<'static>>(call) };
        self.lock.with(|driver| groups::start(driver, self.index, call, slot))
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        if self.index != WORLD {
            _ = self.lock.with(|driver| {
                groups::with(driver, self.index, |driver, group| {
                    group.free(driver);
                    Ok(())
                })
            });
        }
    }
}
