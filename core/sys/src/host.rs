//! Which host this is.

use std::fs;
use std::path::Path;

pub fn host_name() -> String {
    read("/proc/sys/kernel/hostname").unwrap_or_else(|| "an unnamed host".into())
}

/// The same for all processes on one running kernel, whatever their namespaces.
pub fn kernel_id() -> Option<String> {
    read("/proc/sys/kernel/random/boot_id")
}

/// The same for two threads only if they share a kernel and a network namespace. Host names prove
/// neither. It takes `/proc` to tell.
pub fn place() -> Option<String> {
    let network = fs::read_link("/proc/thread-self/ns/net").ok()?;
    Some(format!("{} {}", kernel_id()?, network.display()))
}

/// The processors that this thread may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// The text of a file of `/proc` or `/sys`, if it has any.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}
