//! Starting a send.

use std::ffi::c_void;

use spinwire::op::{Outgoing, Raw, Source};
use spinwire::{ANY_SOURCE, Rank};
use spinwire_fabric_abi::*;

use super::copies::Copied;
use super::operation::{Operation, Sequel};
use super::port::channel;
use super::{Port, Reports};
use crate::Result;
use crate::offer::{CONFIRMED, INJECT_BYTES, RECEIPTED};

#[derive(Clone, Copy)]
pub struct Send {
    /// With `FI_INJECT` it lasts only for the call.
    pub payload: Source<'static>,
    pub dest: fi_addr_t,
    pub tag: u64,
    pub data: u64,
    pub context: *mut c_void,
    /// The call's, with `FI_MSG` or `FI_TAGGED`.
    pub flags: u64,
}

impl Send {
    #[inline(always)]
    pub(super) fn to(&self, rank: Rank) -> Outgoing<'static> {
        let mut message = Outgoing::new(rank, self.tag, self.payload);
        message.has_immediate = self.flags & FI_REMOTE_CQ_DATA != 0;
        message.immediate = if message.has_immediate { self.data as u32 } else { 0 };
        message.channel = channel(self.flags);
        message.synchronous = self.flags & CONFIRMED != 0;
        message
    }

    #[inline(always)]
    pub(super) fn entry(&self) -> fi_cq_tagged_entry {
        let flags = FI_SEND | self.flags & (FI_MSG | FI_TAGGED | FI_COMPLETION);
        fi_cq_tagged_entry { op_context: self.context, flags, ..Default::default() }
    }
}

impl Port {
    #[inline(always)]
    pub fn send(&mut self, reports: &mut Reports, send: Send) -> Result {
        let rank = self.rank_at(send.dest)?;
        let is_inject = send.flags & FI_INJECT != 0;
        if is_inject && send.payload.len() > INJECT_BYTES {
            return Err(FI_EMSGSIZE);
        }
        // The slow paths get a fresh copy, so that this one can stay in registers.
        if self.endpoint.raw().send_if_ready(&send.to(rank)) {
            self.note_sent(reports, &send);
            Ok(())
        } else if is_inject {
            self.inject_slowly(reports, rank, Send { ..send })
        } else {
            self.send_slowly(reports, rank, Send { ..send })
        }
    }

    /// [`send`](Self::send), if the message is short and leaves at once.
    #[inline(always)]
    pub fn send_short(&mut self, reports: &mut Reports, send: Send) -> Option<()> {
        let route = self.routes.get_mut(send.dest as usize)?;
        let is_sent = send.payload.len() <= Raw::SHORT_BYTES
            && route.rank != ANY_SOURCE
            && self.endpoint.raw().send_if_ready(&send.to(route.rank));
        is_sent.then(|| {
            route.stalled_since = None;
            reports.succeed(&self.tx, send.entry());
        })
    }

    #[inline(always)]
    pub(super) fn note_sent(&mut self, reports: &mut Reports, send: &Send) {
        self.routes[send.dest as usize].stalled_since = None;
        reports.succeed(&self.tx, send.entry());
    }

    #[inline(never)]
    fn send_slowly(&mut self, reports: &mut Reports, rank: Rank, send: Send) -> Result {
        // A network may keep a started send for the next call. Nobody waits for one that has no
        // entry, such as Open MPI's answer to a synchronous send, so that call may be far off.
        let is_urgent =
            send.flags & (FI_COMPLETION | RECEIPTED) == 0 && send.payload.len() <= INJECT_BYTES;
        if is_urgent && matches!(self.endpoint.raw().try_send(send.to(rank)), Ok(true)) {
            self.note_sent(reports, &send);
            return Ok(());
        }
        self.start_send(rank, send, None)
    }

    /// Sends a copy of any number of buffers but one.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(never)]
    pub unsafe fn send_gathered(
        &mut self,
        reports: &mut Reports,
        send: Send,
        buffers: &[iovec],
    ) -> Result {
        let rank = self.rank_at(send.dest)?;
        let most = if send.flags & FI_INJECT != 0 { INJECT_BYTES } else { usize::MAX };
        // SAFETY: as promised. The copy is freed once the send no longer needs it.
        let (copy, payload) = unsafe { self.copies.gather(buffers, most, send.dest) }?;
        let send = Send { payload, ..send };
        if !self.endpoint.raw().send_if_ready(&send.to(rank)) {
            return self.start_send(rank, send, Some(copy));
        }
        self.copies.free(copy);
        self.note_sent(reports, &send);
        Ok(())
    }

    pub(super) fn start_send(&mut self, rank: Rank, send: Send, copy: Option<Copied>) -> Result {
        let id = self.endpoint.raw().isend(send.to(rank)).map_err(|error| {
            copy.into_iter().for_each(|copy| self.copies.free(copy));
            self.refusal(error)
        })?;
        self.remember(Operation { copy, ..Operation::new(id, send.context, send.entry().flags) });
        if send.flags & RECEIPTED == FI_TRANSMIT_COMPLETE {
            self.follow(id, rank, Sequel::Receipt(send.payload.len()));
        }
        Ok(())
    }
}
