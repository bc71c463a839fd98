//! Receives, multi-receive buffers, peeks and claims.
//!
//! A multi-receive buffer is one receive after another, each into the room that is left. Untagged
//! receives that come after it are held back until it is full, so that they cannot overtake it.

use std::ffi::c_void;

use spinwire::op::{Destination, Pattern};
use spinwire::{ANY_SOURCE, Rank, RequestId};
use spinwire_fabric_abi::*;

use super::operation::{Operation, describe};
use super::port::channel;
use super::{Entry, Port, Reports};
use crate::Result;
use crate::library::refuse;

#[derive(Clone, Copy)]
pub struct Receive {
    buffer: *mut u8,
    pub(super) capacity: usize,
    pub(super) pattern: Pattern,
    pub(super) context: *mut c_void,
    /// Those of its entry, and `FI_COMPLETION` if it is to have one.
    pub(super) flags: u64,
    pub(super) is_cancelled: bool,
}

/// A message that a peek has set aside. It lies in the caller's `fi_context`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Claim {
    request: u64,
    // For the entry of a discard.
    tag: u64,
    len: usize,
    data: u32,
    has_data: u32,
}

const _: () = assert!(size_of::<Claim>() <= size_of::<fi_context>());

impl Receive {
    #[inline(always)]
    pub(super) fn destination(&self) -> Destination<'static> {
        // SAFETY: the caller of `Port::prepare` has promised it.
        unsafe { Destination::from_raw(self.buffer, self.capacity) }
    }

    #[inline(always)]
    fn operation(&self, id: RequestId) -> Operation {
        let Self { buffer, capacity, context, flags, .. } = *self;
        Operation { id, context, flags, buffer, capacity, copy: None }
    }

    #[inline(always)]
    pub(super) fn entry(&self) -> fi_cq_tagged_entry {
        fi_cq_tagged_entry { op_context: self.context, flags: self.flags, ..Default::default() }
    }
}

impl Port {
    /// `flags` are the call's, with `FI_MSG` or `FI_TAGGED`. `None` if the source is unknown.
    ///
    /// # Safety
    /// The buffer must be writable until the operation's end is reported or the endpoint closes.
    #[inline(always)]
    pub unsafe fn prepare(
        &self,
        buffer: iovec,
        source: fi_addr_t,
        (tag, ignore): (u64, u64),
        context: *mut c_void,
        flags: u64,
    ) -> Option<Receive> {
        let is_directed = source != FI_ADDR_UNSPEC && self.caps & FI_DIRECTED_RECV != 0;
        let source: Rank = if is_directed { self.find_rank(source)? } else { ANY_SOURCE };
        let kept = if flags & FI_MSG != 0 { FI_MSG | FI_MULTI_RECV } else { FI_TAGGED };
        Some(Receive {
            buffer: buffer.iov_base.cast(),
            capacity: buffer.iov_len,
            pattern: Pattern::new(source, tag, ignore).on_channel(channel(flags)),
            context,
            flags: FI_RECV | self.rx.forced_flags | flags & (kept | FI_COMPLETION),
            is_cancelled: false,
        })
    }

    #[inline(always)]
    pub(super) fn post(&mut self, receive: Receive) -> Result {
        let posted = self.endpoint.raw().irecv(receive.pattern, receive.destination());
        let id = posted.map_err(|error| self.refusal(error))?;
        self.remember(receive.operation(id));
        self.expects_message = true;
        Ok(())
    }

    #[inline(always)]
    pub fn post_tagged(&mut self, reports: &mut Reports, receive: Receive) -> Result {
        if self.defer(receive) {
            return Ok(());
        }
        self.post_deferred(reports)?;
        self.post(receive)
    }

    #[inline(never)]
    pub fn post_untagged(&mut self, receive: Receive) -> Result {
        let is_multiple = receive.flags & FI_MULTI_RECV != 0;
        if !is_multiple && self.held.is_empty() {
            return self.post(receive);
        }
        if is_multiple && receive.pattern.source() != ANY_SOURCE {
            let why = format_args!("FI_MULTI_RECV takes any source; pass FI_ADDR_UNSPEC");
            return Err(refuse(FI_EINVAL, c"fi_recvmsg", why));
        }
        self.held.push_back(receive);
        self.post_held();
        Ok(())
    }

    /// What finds no free request is tried again in the next round of progress.
    #[inline(never)]
    pub(super) fn post_held(&mut self) {
        while !self.is_filling
            && let Some(&first) = self.held.front()
            && self.post(first).is_ok()
        {
            self.is_filling = first.flags & FI_MULTI_RECV != 0;
            if !self.is_filling {
                self.held.pop_front();
            }
        }
    }

    /// A receive into the first held buffer has ended. Only the buffer's last entry keeps the flag.
    pub(super) fn advance_buffer(&mut self, entry: &mut Entry) {
        let (first, used) = (&mut self.held[0], entry.fields.len);
        (first.buffer, first.capacity) = (first.buffer.wrapping_add(used), first.capacity - used);
        if first.is_cancelled || first.capacity < self.min_multi_recv.max(1) {
            // The caller must learn that the buffer is its own again.
            entry.fields.flags |= FI_COMPLETION;
            self.held.pop_front();
        } else {
            entry.fields.flags &= !FI_MULTI_RECV;
        }
        self.is_filling = false;
        self.post_held();
    }

    pub(super) fn cancel_unposted(&mut self, reports: &mut Reports, context: *mut c_void) {
        let at = self.held.iter().position(|receive| receive.context == context);
        let held = at.and_then(|at| self.held.remove(at));
        if let Some(receive) = held.or_else(|| self.deferred.remove(context)) {
            let entry = Entry { fields: receive.entry(), overflow: 0, error: FI_ECANCELED };
            reports.fail(&self.rx, entry);
        }
    }

    /// `FI_PEEK`, perhaps with `FI_CLAIM` or `FI_DISCARD`. Gives the claim, if one is now held.
    pub fn peek(
        &mut self,
        reports: &mut Reports,
        receive: Receive,
        flags: u64,
    ) -> Result<Option<Claim>> {
        self.post_deferred(reports)?;
        let claims = flags & (FI_CLAIM | FI_DISCARD) != 0;
        let found = self.endpoint.raw().look(receive.pattern, claims);
        let found = found.map_err(|error| self.refusal(error))?;
        let error = found.map_or(FI_ENOMSG, |(completion, _)| self.error_of(&completion));
        // A peek receives nothing, so no counter counts it.
        let side = super::Side { counter: None, ..self.rx };
        let mut fields = receive.entry();
        let Some((completion, claim)) = found.filter(|_| error == 0) else {
            reports.fail(&side, Entry { fields, overflow: 0, error });
            return Ok(None);
        };
        describe(&mut fields, &completion.envelope);
        reports.succeed(&side, fields);
        match claim {
            Some(claim) if flags & FI_DISCARD != 0 => self.discard(claim).map(|()| None),
            _ => Ok(claim.map(|claim| Claim {
                request: claim.to_bits(),
                tag: fields.tag,
                len: fields.len,
                data: fields.data as u32,
                has_data: completion.envelope.has_immediate.into(),
            })),
        }
    }

    /// `FI_CLAIM` after the peek, perhaps with `FI_DISCARD`.
    pub fn redeem(
        &mut self,
        reports: &mut Reports,
        receive: Receive,
        Claim { request, tag, len, data, has_data }: Claim,
        flags: u64,
    ) -> Result {
        let claim = RequestId::from_bits(request);
        if flags & FI_DISCARD != 0 {
            let mut fields = fi_cq_tagged_entry { tag, len, data: data.into(), ..receive.entry() };
            fields.flags |= if has_data != 0 { FI_REMOTE_CQ_DATA } else { 0 };
            return self.discard(claim).map(|()| reports.succeed(&self.rx, fields));
        }
        let started = self.endpoint.raw().irecv_claimed(claim, receive.destination());
        started.map_err(|error| self.refusal(error))?;
        self.remember(receive.operation(claim));
        Ok(())
    }

    fn discard(&mut self, claim: RequestId) -> Result {
        self.endpoint.raw().discard(claim).map_err(|error| self.refusal(error))
    }
}
