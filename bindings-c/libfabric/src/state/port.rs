//! A libfabric endpoint: a spinwire endpoint, its routes, and where it reports.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{CStr, c_int};
use std::fmt::Write;
use std::time::{Duration, Instant};

use spinwire::op::Grace;
use spinwire::{ANY_SOURCE, Address, Endpoint, Error, ErrorKind, Rank};
use spinwire_fabric_abi::*;

use super::copies::Copies;
use super::deferred::Deferred;
use super::operation::{Operation, Sequel};
use super::{Receive, Reports, Side};
use crate::Result;
use crate::library::{is_logging, log, refuse};
use crate::offer::ONE_SIDED;
use crate::place::Place;
use crate::settings::Settings;
use crate::state::room_for;

pub struct Port {
    /// First, so that it closes before the copies that it may point to are freed.
    pub endpoint: Endpoint,
    pub tx: Side,
    pub rx: Side,
    /// What the default flags of `tx` mean for a send.
    pub send_flags: u64,
    pub read_counter: Option<usize>,
    pub write_counter: Option<usize>,
    pub caps: u64,
    pub book: Option<usize>,
    pub min_multi_recv: usize,
    /// By `fi_addr_t`.
    pub(super) routes: Vec<Route>,
    /// Also those whose names have been removed.
    peers: BTreeSet<Rank>,
    /// By the slot of the request.
    pub(super) operations: Vec<Operation>,
    /// The same, for those that have one.
    pub(super) sequels: Vec<(Rank, Sequel)>,
    /// The setting, and how many of them no operation has. Claims are not counted.
    pub(super) requests: usize,
    pub(super) unused_requests: usize,
    pub(super) deferred: Deferred,
    pub(super) copies: Copies,
    pub(super) injects_copied: u64,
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

/// Tagged and untagged messages never match each other.
#[inline(always)]
pub(super) fn channel(flags: u64) -> u8 {
    u8::from(flags & FI_MSG != 0)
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
    pub fn open(caps: u64, place: Place, send_flags: u64, receive_flags: u64) -> Result<Self> {
        let failed = |error| translate(c"fi_endpoint", &error);
        let Settings { mut config, requests, .. } = Settings::read().map_err(failed)?;
        place.apply_to(&mut config).map_err(failed)?;
        let endpoint = Endpoint::standalone(&config).map_err(failed)?;
        let mut port = Self {
            deferred: Deferred::new(endpoint.raw())?,
            endpoint,
            requests,
            unused_requests: requests,
            tx: Side::default(),
            rx: Side { default_flags: receive_flags, ..Side::default() },
            send_flags: 0,
            read_counter: None,
            write_counter: None,
            caps,
            book: None,
            min_multi_recv: 64,
            routes: Vec::new(),
            peers: BTreeSet::new(),
            operations: room_for(requests)?,
            sequels: room_for(requests)?,
            injects_copied: 0,
            // The other half is left for the receives that may be needed to unblock them.
            copies: Copies::new(requests.div_ceil(2))?,
            held: VecDeque::with_capacity(64),
            is_filling: false,
            expects_message: false,
            has_lacked_requests: false,
        };
        port.set_transmit_flags(send_flags);
        Ok(port)
    }

    pub fn set_transmit_flags(&mut self, flags: u64) {
        (self.tx.default_flags, self.send_flags) = (flags, flags);
        // MPICH asks for this on account of its writes, and its sends must not wait for receives.
        if self.caps & ONE_SIDED != 0 && flags & FI_DELIVERY_COMPLETE != 0 {
            self.send_flags = flags & !FI_DELIVERY_COMPLETE | FI_TRANSMIT_COMPLETE;
        }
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
    pub(super) fn find_rank(&self, address: fi_addr_t) -> Option<Rank> {
        self.routes.get(address as usize).map(|route| route.rank).filter(|&rank| rank != ANY_SOURCE)
    }

    #[inline(always)]
    pub(super) fn rank_at(&self, address: fi_addr_t) -> Result<Rank> {
        self.find_rank(address).ok_or_else(|| unknown_address(address))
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
        // What finds no free request is tried again in the next round.
        _ = self.post_deferred(reports);
        self.endpoint.raw().poll();
        if self.may_have_news() {
            self.report_news(reports);
        }
    }

    #[inline(always)]
    pub(super) fn may_have_news(&self) -> bool {
        self.unused_requests != self.requests || self.remote_access() != 0 || !self.held.is_empty()
    }

    /// Reports what has happened in the runtime, with no progress.
    #[inline(never)]
    pub(super) fn report_news(&mut self, reports: &mut Reports) {
        while let Some((id, completion)) = self.endpoint.raw().take_next() {
            self.report(reports, id, completion);
        }
        if self.remote_access() != 0 {
            self.report_data(reports);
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

    /// Delivers what was injected, which has no completion that the caller could have waited for.
    /// `others` makes progress on the domain's other endpoints.
    pub fn close(mut self, mut others: impl FnMut()) {
        let mut grace = None;
        while !self.copies.is_empty() && self.endpoint.progress().is_ok() {
            while let Some((id, _)) = self.endpoint.raw().take_next() {
                if let Some(copy) = self.operations[id.slot() as usize].copy {
                    self.release_copy(copy);
                }
            }
            if !self.copies.is_empty()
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
        for (name, value) in counters.entries().chain([("injects_copied", self.injects_copied)]) {
            _ = write!(text, " {name}={value}");
        }
        for (transport, count) in links {
            _ = write!(text, " links_{transport}={count}");
        }
        text
    }
}

#[cold]
pub fn unknown_address(address: fi_addr_t) -> c_int {
    refuse(FI_EINVAL, c"transfer", format_args!("{address} is not in the address vector"))
}
