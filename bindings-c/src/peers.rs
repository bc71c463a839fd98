//! Meeting and losing peers without a launcher.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use spinwire::{Address, Endpoint, PeerEvent, Rank};
use spinwire_foreign::peer_event_number;

use crate::arguments::{Output, TextOutput, list, text, timeout};
use crate::codes::{SPW_OK, SPW_PENDING};
use crate::endpoint::{endpoint, spw_endpoint};
use crate::failure::guard;

/// A link to the peer has been made.
pub const SPW_PEER_CONNECTED: u32 = 1;
/// The peer closed, or either end disconnected, in good order.
pub const SPW_PEER_CLOSED: u32 = 2;
/// The peer died or cannot be reached.
pub const SPW_PEER_LOST: u32 = 3;

/// News of a peer.
#[repr(C)]
pub struct spw_event {
    /// Which peer.
    pub rank: u32,
    /// An `SPW_PEER_*` value. Ignore one that you do not know.
    pub kind: u32,
    /// Zeroes, for later versions.
    pub reserved: [u64; 3],
}

impl From<PeerEvent> for spw_event {
    fn from(event: PeerEvent) -> Self {
        let kind = peer_event_number(event.kind);
        Self { rank: event.rank, kind, reserved: [0; 3] }
    }
}

/// Writes the text by which other processes can connect. It is a secret: it carries the key.
///
/// As with `snprintf`, `buf` gets what fits and a NUL, and `*len` the full length without the NUL;
/// `len` may be NULL. Text that does not fit gives `SPW_ERR_TRUNCATED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_address(
    ep: *mut spw_endpoint,
    buf: *mut c_char,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, TextOutput::new(buf, capacity, len)?) };
        out.set(ep.address()?)
    })
}

/// Writes the address of whichever endpoint listens at `host:port` and has `key` as its setting
/// `key`. A host name is looked up now. The outputs are those of `spw_address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_address_from_host(
    host_and_port: *const c_char,
    key: *const c_char,
    buf: *mut c_char,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (host, key, out) = unsafe {
            let host = text(host_and_port, "host_and_port")?;
            (host, text(key, "key")?, TextOutput::new(buf, capacity, len)?)
        };
        out.set(Address::from_host(host, key)?)
    })
}

unsafe fn connect(
    ep: *mut spw_endpoint,
    address: *const c_char,
    timeout_ns: i64,
    out: *mut u32,
    call: fn(&Endpoint, &Address, Option<Duration>) -> spinwire::Result<Rank>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, address, out) =
            unsafe { (endpoint(ep)?, text(address, "address")?, Output::required(out, "out")?) };
        out.set(call(ep, &address.parse::<Address>()?, timeout(timeout_ns)?)?)
    })
}

/// Connects to the endpoint whose `spw_address` this is, and gives the rank to call it by.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_connect(
    ep: *mut spw_endpoint,
    address: *const c_char,
    timeout_ns: i64,
    out: *mut u32,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { connect(ep, address, timeout_ns, out, Endpoint::connect) }
}

/// Like `spw_connect`, but calls again for as long as nothing answers, as before a server is up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_connect_when_up(
    ep: *mut spw_endpoint,
    address: *const c_char,
    timeout_ns: i64,
    out: *mut u32,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { connect(ep, address, timeout_ns, out, Endpoint::connect_when_up) }
}

/// Makes the links to `count` peers now, so that no later small send waits for one. Each peer must
/// make some call meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_link(
    ep: *mut spw_endpoint,
    ranks: *const u32,
    count: usize,
    timeout_ns: i64,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, ranks) = unsafe { (endpoint(ep)?, list(ranks, count, "ranks")?) };
        ep.link(ranks, timeout(timeout_ns)?)?;
        Ok(SPW_OK)
    })
}

/// Closes the link to a peer, after delivering the sends to it that have completed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_disconnect(ep: *mut spw_endpoint, rank: u32) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { endpoint(ep) }?.disconnect(rank)?;
        Ok(SPW_OK)
    })
}

/// Waits for the next news of a peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_peer_event(
    ep: *mut spw_endpoint,
    timeout_ns: i64,
    out: *mut spw_event,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, Output::required(out, "out")?) };
        out.set(ep.peer_event(timeout(timeout_ns)?)?.into())
    })
}

/// Like `spw_peer_event`, but gives `SPW_PENDING` instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_try_peer_event(ep: *mut spw_endpoint, out: *mut spw_event) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (ep, out) = unsafe { (endpoint(ep)?, Output::required(out, "out")?) };
        ep.try_peer_event()?.map_or(Ok(SPW_PENDING), |event| out.set(event.into()))
    })
}
