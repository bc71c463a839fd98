//! Quantities and lists, as reports show them.

use std::collections::BTreeSet;

use spinwire::diagnosis::{Limits, PortReport};

/// How many hosts, or values of one limit, a line names.
pub(crate) const LISTED: usize = 4;

/// In the largest unit that divides it, so that nothing is rounded away.
pub(crate) fn bytes(count: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(shift, _)| count != 0 && count.trailing_zeros() >= shift) {
        Some((shift, unit)) => format!("{} {unit}", count >> shift),
        None => format!("{count} bytes"),
    }
}

/// Numbers that are in order, as in `0,4-7`.
pub(crate) fn ranges(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|number, next| number + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// The name and the value of each limit but the CPUs.
pub(crate) fn limits(limits: &Limits) -> [(&'static str, String); 3] {
    let shown = |limit: Option<String>| limit.unwrap_or_else(|| "unlimited".into());
    [
        ("locked memory", shown(limits.locked_memory.map(bytes))),
        ("descriptors", shown(limits.descriptors.map(|count| count.to_string()))),
        ("shared memory", shown(limits.shared_memory.map(bytes))),
    ]
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Each one once.
pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}

pub(crate) fn abridge(mut items: impl Iterator<Item = String>, separator: &str) -> String {
    let listed = items.by_ref().take(LISTED).collect::<Vec<_>>().join(separator);
    match items.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

pub(crate) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

pub(crate) fn rate(port: &PortReport) -> String {
    format!("{} Gb/s", f64::from(port.megabits_per_second) / 1000.0)
}
