//! Meeting and losing peers without a launcher. The header keeps an address as its text.

use std::pin::Pin;

use spinwire::{Address, PeerEvent};

use crate::bridge::ffi::{Answer, Collector};
use crate::endpoint::Core;
use crate::failure::{Result, ask, attempt, fetch};
use crate::reports::report;
use crate::types::{Text, duration};

fn parse(text: &Text) -> Result<Address> {
    Ok(text.as_str("address")?.parse()?)
}

pub fn address(core: &Core, out: Pin<&mut Collector>) -> bool {
    report(out, || Ok(core.address()?.to_string()))
}

pub fn address_parse(text: &Text, out: Pin<&mut Collector>) -> bool {
    report(out, || Ok(parse(text)?.to_string()))
}

pub fn address_from_host(host_and_port: &Text, key: &Text, out: Pin<&mut Collector>) -> bool {
    report(out, || {
        Ok(Address::from_host(host_and_port.as_str("host")?, key.as_str("key")?)?.to_string())
    })
}

pub fn address_from_bytes(bytes: &Text, out: Pin<&mut Collector>) -> bool {
    report(out, || Ok(Address::from_bytes(bytes.bytes())?.to_string()))
}

pub fn address_to_bytes(text: &Text, out: Pin<&mut Collector>) -> bool {
    report(out, || Ok(parse(text)?.to_bytes()))
}

pub fn connect(core: &Core, address: &Text, timeout: i64, out: &mut u32) -> bool {
    fetch(out, || Ok(core.connect(&parse(address)?, duration(timeout))?))
}

pub fn connect_when_up(core: &Core, address: &Text, timeout: i64, out: &mut u32) -> bool {
    fetch(out, || Ok(core.connect_when_up(&parse(address)?, duration(timeout))?))
}

pub unsafe fn link(core: &Core, ranks: *const u32, count: usize, timeout: i64) -> bool {
    // SAFETY: the header passes a span, whose start is null only if it is empty.
    let ranks = if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(ranks, count) } };
    attempt(|| Ok(core.link(ranks, duration(timeout))?))
}

pub fn disconnect(core: &Core, rank: u32) -> bool {
    attempt(|| Ok(core.disconnect(rank)?))
}

/// Its rank, and the number of its kind in peers.hpp.
fn numbers(event: PeerEvent) -> (u32, u32) {
    (event.rank, spinwire_foreign::peer_event_number(event.kind))
}

pub fn peer_event(core: &Core, timeout: i64, rank: &mut u32, kind: &mut u32) -> bool {
    attempt(|| {
        (*rank, *kind) = numbers(core.peer_event(duration(timeout))?);
        Ok(())
    })
}

pub fn try_peer_event(core: &Core, rank: &mut u32, kind: &mut u32) -> Answer {
    ask(|| Ok(core.try_peer_event()?.map(|event| (*rank, *kind) = numbers(event)).is_some()))
}
