//! Quantities and lists, as reports show them.

use spinwire::diagnosis::Limits;

/// In the largest unit that divides it, so that nothing is rounded away.
pub(crate) fn bytes(count: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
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
