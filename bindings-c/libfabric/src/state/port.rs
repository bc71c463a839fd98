//! A libfabric endpoint: a spinwire endpoint, and what libfabric remembers of each operation.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{CStr, c_int, c_void};
use std::fmt::Write;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use spinwire::op::{Completion, Envelope, Grace, Outcome};
use spinwire::{ANY_SOURCE, Address, Endpoint, Error, ErrorKind, Rank, RequestId};
use spinwire_fabric_abi::*;

use super::inject::{Copied, Copies};
use super::{Entry, Receive, Reports, Side};
use crate::Result;
use crate::library::{is_logging, log, refuse};
use crate::settings::Settings;
use crate::state::room_for;

pub struct Port {
    /// First, so that it closes before the copies that it may point to are freed.
    pub endpoint: Endpoint,
    pub tx: Side,
    pub rx: Side,
    pub caps: u64,
    pub book: Option<usize>,
    pub min_multi_recv: usize,
    /// By `fi_addr_t`.
    pub(super) routes: Vec<Route>,
    /// Also those whose names have been removed.
    peers: BTreeSet<Rank>,
    /// By the slot of the request.
    operations: Vec<Operation>,
    pub(super) copies: Copies,
    /// Untagged receives in order, from the first multi-receive buffer on.
    pub(super) held: VecDeque<Receive>,
    /// The first of them has a request.
    pub(super) is_filling: bool,
    /// A receive has been posted since the last wait for one.
    pub(super) expects_message: bool,
    has_lacked_requests: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Route {
    /// `ANY_SOURCE` if the address is not in use.
    pub rank: Rank,
    /// Since when injects have been refused, with nothing taken.
    pub stalled_since: Option<Instant>,
}

impl Route {
    const UNUSED: Self = Self { rank: ANY_SOURCE, stalled_since: None };
}

#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub id: RequestId,
    pub context: *mut c_void,
    /// Those of its entry, and `FI_COMPLETION` if it is to have one. 0 once it has ended.
    pub flags: u64,
    /// A receive's room.
    pub buffer: *mut u8,
    pub capacity: usize,
    pub copy: Option<Copied>,
}

/// Tagged and untagged messages never match each other.
#[inline(always)]
pub(super) fn channel(flags: u64) -> u8 {
    u8::from(flags & FI_MSG != 0)
}

/// Adds what a message says about itself to its receive's entry.
#[inline(always)]
pub(super) fn describe(fields: &mut fi_cq_tagged_entry, message: &Envelope) {
    (fields.len, fields.tag) = (message.len as usize, message.tag);
    fields.data = message.immediate.into();
    fields.flags |= if message.has_immediate { FI_REMOTE_CQ_DATA } else { 0 };
}

/// Logs an error of the runtime, and gives libfabric's number for it.
#[cold]
pub(super) fn translate(call: &CStr, error: &Error) -> c_int {
    let code = match error.kind() {
        ErrorKind::NoFreeRequest => FI_EAGAIN,
        ErrorKind::PeerLost => FI_ECONNRESET,
        ErrorKind::Limit => FI_ENOSPC,
        ErrorKind::Closed | ErrorKind::Forked => FI_EOPBADSTATE,
        ErrorKind::System => FI_EIO,
        _ => FI_EINVAL,
    };
    refuse(code, call, format_args!("{error}"))
}

impl Port {
    pub fn open(caps: u64, send_flags: u64, receive_flags: u64) -> Result<Self> {
        let failed = |error| translate(c"fi_endpoint", &error);
        let Settings { config, requests } = Settings::read().map_err(failed)?;
        Ok(Self {
            endpoint: Endpoint::standalone(&config).map_err(failed)?,
            tx: Side { default_flags: send_flags, ..Side::default() },
            rx: Side { default_flags: receive_flags, ..Side::default() },
            caps,
            book: None,
            min_multi_recv: 64,
            routes: Vec::new(),
            peers: BTreeSet::new(),
            operations: room_for(requests)?,
            // The other half is left for the receives that may be needed to unblock them.
            copies: Copies::new(requests.div_ceil(2))?,
            held: VecDeque::with_capacity(64),
            is_filling: false,
            expects_message: false,
            has_lacked_requests: false,
        })
    }

    pub fn address(&self) -> Result<Address> {
        self.endpoint.address().map_err(|error| translate(c"fi_getname", &error))
    }

    /// The link is made on first use.
    pub(super) fn add_route(&mut self, index: usize, address: &Address) -> Result {
        let added = self.endpoint.raw().add_peer(address);
        let rank = added.map_err(|error| translate(c"fi_av_insert", &error))?;
        self.peers.insert(rank);
        self.routes.resize(self.routes.len().max(index + 1), Route::UNUSED);
        self.routes[index] = Route { rank, stalled_since: None };
        Ok(())
    }

    pub(super) fn remove_route(&mut self, index: usize) {
        if let Some(route) = self.routes.get_mut(index) {
            *route = Route::UNUSED;
        }
    }

    #[inline(always)]
    pub(super) fn rank_at(&self, address: fi_addr_t) -> Result<Rank> {
        match self.routes.get(address as usize) {
            Some(route) if route.rank != ANY_SOURCE => Ok(route.rank),
            _ => Err(unknown_address(address)),
        }
    }

    #[inline(always)]
    pub(super) fn remember(&mut self, operation: Operation) {
        let slot = operation.id.slot() as usize;
        if slot >= self.operations.len() {
            self.add_slots(slot + 1);
        }
        self.operations[slot] = operation;
    }

    #[cold]
    fn add_slots(&mut self, count: usize) {
        let (id, context, buffer) = (RequestId::from_bits(0), null_mut(), null_mut());
        self.operations
            .resize(count, Operation { id, context, flags: 0, buffer, capacity: 0, copy: None });
    }

    /// The error number for an operation that could not start.
    #[cold]
    pub(super) fn refusal(&mut self, error: Error) -> c_int {
        // The caller tries again in a loop, so this one is logged only once.
        let lacks_requests = error.kind() == ErrorKind::NoFreeRequest;
        if lacks_requests && std::mem::replace(&mut self.has_lacked_requests, true) {
            return FI_EAGAIN;
        }
        translate(c"transfer", &error)
    }

    #[inline(always)]
    pub fn progress(&mut self, reports: &mut Reports) {
        self.endpoint.raw().poll();
        while let Some((id, completion)) = self.endpoint.raw().take_next() {
            self.report(reports, id, completion);
        }
        if !self.held.is_empty() && !self.is_filling {
            self.post_held();
        }
    }

    /// Watches shared memory for about a microsecond, once after receives have been posted, and
    /// says whether something came. An MPI's own loop is too long to notice that promptly.
    #[inline(always)]
    pub fn await_message(&mut self) -> bool {
        std::mem::take(&mut self.expects_message) && self.endpoint.raw().await_frame()
    }

    #[inline(always)]
    fn report(&mut self, reports: &mut Reports, id: RequestId, completion: Completion) {
        let operation = &mut self.operations[id.slot() as usize];
        let flags = std::mem::take(&mut operation.flags);
        let mut fields =
            fi_cq_tagged_entry { op_context: operation.context, flags, ..Default::default() };
        let is_plain = completion.outcome == Outcome::Done && operation.copy.is_none();
        if flags & FI_RECV != 0 {
            fields.buf = operation.buffer.cast();
            describe(&mut fields, &completion.envelope);
        }
        if is_plain && flags & FI_MULTI_RECV == 0 {
            reports.succeed(if flags & FI_RECV != 0 { &self.rx } else { &self.tx }, fields);
        } else {
            // A fresh copy, so that this one can stay in registers.
            self.report_in_general(reports, id, fi_cq_tagged_entry { ..fields }, completion);
        }
    }

    #[inline(never)]
    fn report_in_general(
        &mut self,
        reports: &mut Reports,
        id: RequestId,
        fields: fi_cq_tagged_entry,
        completion: Completion,
    ) {
        let Operation { capacity, copy, .. } = self.operations[id.slot() as usize];
        let mut entry = Entry { fields, overflow: 0, error: self.error_of(&completion) };
        entry.fields.len = match entry.error {
            0 => fields.len,
            FI_ETRUNC => capacity,
            _ => 0,
        };
        if entry.error == FI_ETRUNC {
            entry.overflow = fields.len - capacity;
        }
        if let Some(copy) = copy {
            self.release_copy(copy);
        }
        if fields.flags & FI_MULTI_RECV != 0 {
            self.advance_buffer(&mut entry);
        }
        let side = if fields.flags & FI_RECV != 0 { &self.rx } else { &self.tx };
        match entry.error {
            0 => reports.succeed(side, entry.fields),
            _ => reports.fail(side, entry),
        }
    }

    pub(super) fn error_of(&self, completion: &Completion) -> c_int {
        match completion.outcome {
            Outcome::Done => 0,
            Outcome::Truncated => FI_ETRUNC,
            Outcome::Cancelled => FI_ECANCELED,
            Outcome::PeerLost => {
                if is_logging(FI_LOG_WARN)
                    && let Ok(why) = self.endpoint.explain(completion.envelope.source)
                {
                    log(FI_LOG_WARN, c"transfer", format_args!("{why}"));
                }
                FI_ECONNRESET
            }
            _ => FI_EIO,
        }
    }

    /// Cancels one operation with this context, unless it has ended or is too far along.
    pub fn cancel(&mut self, reports: &mut Reports, context: *mut c_void) {
        let is_named = |operation: &&Operation| {
            operation.flags != 0 && operation.context == context && operation.copy.is_none()
        };
        match self.operations.iter().find(is_named) {
            Some(operation) if operation.flags & FI_MULTI_RECV != 0 => {
                // If this message is too far along, it is the buffer's last.
                self.held[0].is_cancelled = true;
                _ = self.endpoint.raw().cancel(operation.id);
            }
            Some(operation) => _ = self.endpoint.raw().cancel(operation.id),
            None => self.cancel_held(reports, context),
        }
    }

    /// Delivers what was injected, which has no completion that the caller could have waited for.
    /// `others` makes progress on the domain's other endpoints.
    pub fn close(mut self, mut others: impl FnMut()) {
        let mut grace = None;
        while self.copies.in_use() > 0 && self.endpoint.progress().is_ok() {
            while let Some((id, _)) = self.endpoint.raw().take_next() {
                if let Some(copy) = self.operations[id.slot() as usize].copy {
                    self.release_copy(copy);
                }
            }
            if self.copies.in_use() > 0
                && grace.get_or_insert_with(Grace::start).is_over(self.endpoint.raw())
            {
                break;
            }
            others();
            std::thread::sleep(Duration::from_micros(50));
        }
        if is_logging(FI_LOG_INFO) {
            log(FI_LOG_INFO, c"fi_close", format_args!("counters:{}", self.counters()));
        }
    }

    fn counters(&self) -> String {
        let mut links = BTreeMap::new();
        for &rank in &self.peers {
            let explained = self.endpoint.explain(rank);
            if let Some(transport) = explained.ok().and_then(|why| why.transport()) {
                *links.entry(transport.name()).or_insert(0) += 1;
            }
        }
        let mut text = String::new();
        let counters = self.endpoint.counters().unwrap_or_default();
        for (name, value) in counters.entries().chain([("injects_copied", self.copies.made)]) {
            _ = write!(text, " {name}={value}");
        }
        for (transport, count) in links {
            _ = write!(text, " links_{transport}={count}");
        }
        text
    }
}

#[cold]
fn unknown_address(address: fi_addr_t) -> c_int {
    refuse(FI_EINVAL, c"transfer", format_args!("{address} is not in the address vector"))
}
