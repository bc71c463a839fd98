//! The host: what it is, and where to run on it.

use std::fs;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::results::Machine;

pub fn describe(pinned_to: Vec<usize>) -> Machine {
    let system = rustix::system::uname();
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let values = |key: &'static str| {
        let pairs = info.lines().filter_map(|line| line.split_once(':'));
        pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
    };
    let architecture = system.machine().to_string_lossy();
    Machine {
        cpu: values("model name").next().unwrap_or(&architecture).into(),
        cpu_count: values("processor").count(),
        kernel: system.release().to_string_lossy().into(),
        pinned_to,
    }
}

/// Pins this thread within the CPUs that it is allowed, and says where. The leader takes the first
/// and the follower one on another core, if there is one.
pub fn pin(is_leader: bool) -> Result<usize> {
    let allowed = sched_getaffinity(None).context("cannot read the CPU affinity")?;
    let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let (&first, rest) = cpus.split_first().context("no CPU is allowed")?;
    let core_of = |cpu: usize| {
        fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok()
    };
    let apart = || rest.iter().find(|cpu| core_of(**cpu) != core_of(first)).or(rest.first());
    let cpu = if is_leader { first } else { apart().copied().unwrap_or(first) };

    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).with_context(|| format!("cannot pin to CPU {cpu}"))?;
    Ok(cpu)
}
