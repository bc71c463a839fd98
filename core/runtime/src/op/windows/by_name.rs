//! Windows that are never attached, for the libfabric provider: its keys are names that its caller
//! may choose, and its accesses go by frames, which the target checks.

#![allow(unsafe_code)]

use spinwire_engine::window::{Access, Action, Memory, Notice};
use spinwire_engine::{Destination, RequestId};

use super::{Rights, opened};
use crate::driver::requests;
use crate::error::Result;
use crate::message::Rank;
use crate::op::{Raw, Slot};
use crate::transport::attaching::topic;

impl Raw<'_> {
    /// Opens a window.
    ///
    /// # Safety
    /// What peers access of the span must be plain data, until the window or the endpoint is closed.
    pub unsafe fn open_window(
        self,
        name: u64,
        start: *mut u8,
        len: u64,
        rights: Rights,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.0
            .with(|driver| opened::open(driver, name, unsafe { Memory::new(start, len, rights.0) }))
    }

    /// On return no peer touches its memory.
    pub fn close_window(self, name: u64) {
        _ = self.0.with(|driver| {
            opened::close(driver, name);
            Ok(())
        });
    }

    /// Starts an access.
    pub fn access(self, target: Rank, window: u64, action: Action<'static>) -> Result<RequestId> {
        let access = Access { target, window, lane: None, action };
        self.0.with(|driver| requests::access(driver, access, Slot::Reported))
    }

    /// What gives a word to a target's [`take_data`](Self::take_data), after earlier puts.
    pub fn data_notice(data: u64) -> Action<'static> {
        Action::Notice(
            Notice { topic: topic::DATA, detail: 0, words: [data, 0, 0] },
            Destination::EMPTY,
        )
    }

    /// Hands over each word that has come.
    #[inline(always)]
    pub fn take_data(self, take: impl FnMut(u64)) {
        let has_any = self.0.if_sole(|driver| Some(!driver.router.attachments.data.is_empty()));
        if has_any != Some(false) {
            let all = self.0.with(|driver| Ok(std::mem::take(&mut driver.router.attachments.data)));
            all.into_iter().flatten().for_each(take);
        }
    }
}
