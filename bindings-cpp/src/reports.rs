//! What an endpoint has done, and why.

use std::pin::Pin;

use spinwire::Counters;

use crate::bridge::ffi::Collector;
use crate::endpoint::Core;
use crate::failure::{Result, attempt, contain};

/// Runs an entry point that gives one text.
pub fn report<T: AsRef<[u8]>>(out: Pin<&mut Collector>, body: impl FnOnce() -> Result<T>) -> bool {
    contain(body).map(|text| out.give(text, 0)).is_ok()
}

pub fn version(out: Pin<&mut Collector>) {
    out.give(env!("CARGO_PKG_VERSION"), 0);
}

/// Gives the text, and then the transport's name if there is one.
pub fn explain(core: &Core, rank: u32, mut out: Pin<&mut Collector>) -> bool {
    attempt(|| {
        let explanation = core.explain(rank)?;
        out.as_mut().give(explanation.to_string(), 0);
        explanation.transport().inspect(|kind| out.give(kind.name(), 0));
        Ok(())
    })
}

pub fn dump(core: &Core, out: Pin<&mut Collector>) -> bool {
    report(out, || Ok(core.dump()?))
}

fn list(mut out: Pin<&mut Collector>, read: impl FnOnce() -> spinwire::Result<Counters>) -> bool {
    let Ok(counters) = contain(|| Ok(read()?)) else { return false };
    counters.entries().for_each(|(name, value)| out.as_mut().give(name, value));
    true
}

pub fn counters(core: &Core, out: Pin<&mut Collector>) -> bool {
    list(out, || core.counters())
}

pub fn peer_counters(core: &Core, rank: u32, out: Pin<&mut Collector>) -> bool {
    list(out, || core.peer_counters(rank))
}
