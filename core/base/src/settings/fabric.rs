//! The values of the settings for rails and RDMA fabrics.

use std::time::Duration;

use super::value::{self, Parsed, Show};

/// The most paths that a link can have.
pub const MAX_RAILS: usize = 8;

/// A device retries for at least 4 microseconds times 7, and nobody waits for over an hour.
const RETRY_TIMES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(3600);

/// A value, or `auto` to leave the choice to the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auto<T>(pub Option<T>);

/// A P_Key without its membership bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition(pub u16);

fn auto<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Auto<T>> {
    match text.eq_ignore_ascii_case("auto") {
        true => Ok(Auto(None)),
        false => parse(text).map(Some).map(Auto).map_err(|advice| advice + ", or `auto`"),
    }
}

/// In decimal, or in hexadecimal after `0x`.
fn number(text: &str, least: u32, most: u32) -> Parsed<u32> {
    let text = text.to_lowercase();
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |hex| u32::from_str_radix(hex, 16));
    let within = parsed.ok().filter(|number| (least..=most).contains(number));
    within.ok_or_else(|| format!("write a whole number from {least} to {most}"))
}

pub(super) fn rails(text: &str) -> Parsed<Auto<u32>> {
    auto(text, |text| number(text, 1, MAX_RAILS as u32))
}

pub(super) fn partition(text: &str) -> Parsed<Auto<Partition>> {
    auto(text, |text| {
        let base = number(text, 1, u16::MAX.into()).map(|key| key as u16 & 0x7fff);
        // Decimal is how TOML's `0x8001` reaches us, but `8001`, as in `ib0.8001`, is hexadecimal.
        let lacks_prefix = text.len() == 4 && text.starts_with(['8', '9']);
        let partition = base.ok().filter(|&base| base != 0 && !lacks_prefix).map(Partition);
        partition.ok_or_else(|| "write a P_Key such as `0x8001`, with its `0x`".into())
    })
}

pub(super) fn service_level(text: &str) -> Parsed<u32> {
    number(text, 0, 15)
}

pub(super) fn traffic_class(text: &str) -> Parsed<Auto<u32>> {
    auto(text, |text| number(text, 0, u8::MAX.into()))
}

pub(super) fn retry_time(text: &str) -> Parsed<Auto<Duration>> {
    auto(text, |text| {
        let time = value::duration(text).ok().filter(|time| RETRY_TIMES.contains(time));
        time.ok_or_else(|| "write a time from `1ms` to `1h`".into())
    })
}

pub(super) fn size(text: &str) -> Parsed<Auto<u32>> {
    auto(text, value::size)
}

impl<T: Show> Show for Auto<T> {
    fn show(&self) -> String {
        self.0.as_ref().map_or("auto".into(), Show::show)
    }
}

impl Show for Partition {
    fn show(&self) -> String {
        format!("{:#06x}", self.0)
    }
}
