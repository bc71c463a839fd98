//! Sharing the physical cores out among the ranks.
//!
//! None is left over, so that the kernel can spread a rank's threads, or jobs that run side by side.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The hardware threads that this process may use, by core.
pub(crate) fn allowed() -> Vec<Vec<usize>> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    let allowed = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    physical_cores(Path::new("/sys/devices/system/cpu"), allowed)
}

/// For each rank, the hardware threads of its cores. It is empty if there are too few cores.
pub(super) fn assign(ranks: u32) -> Vec<CpuSet> {
    let sets = shares(&allowed(), ranks as usize).into_iter().map(|threads| {
        let mut set = CpuSet::new();
        threads.iter().for_each(|&cpu| set.set(cpu));
        set
    });
    sets.collect()
}

/// Runs of neighbouring cores, as even as they can be.
fn shares(cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    let start = |rank: usize| rank * cores.len() / ranks;
    let share = |rank| cores[start(rank)..start(rank + 1)].concat();
    (0..if cores.len() < ranks { 0 } else { ranks }).map(share).collect()
}

/// Groups CPUs by core. Those of a package stay together, since they share a cache.
fn physical_cores(sysfs: &Path, cpus: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
    let mut cores: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for cpu in cpus {
        let first_number = |file: &str| -> Option<usize> {
            let text = fs::read_to_string(sysfs.join(format!("cpu{cpu}/topology/{file}"))).ok()?;
            text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        let core = first_number("thread_siblings_list").unwrap_or(cpu);
        cores.entry((first_number("physical_package_id"), core)).or_default().push(cpu);
    }
    cores.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_of_a_core_stay_together_and_packages_fill_in_turn() {
        // Two packages with alternating numbers, each of two cores with two threads.
        let sysfs = tempfile::tempdir().unwrap();
        for cpu in 0..8 {
            let topology = sysfs.path().join(format!("cpu{cpu}/topology"));
            fs::create_dir_all(&topology).unwrap();
            let siblings = format!("{},{}\n", cpu % 4, cpu % 4 + 4);
            fs::write(topology.join("thread_siblings_list"), siblings).unwrap();
            fs::write(topology.join("physical_package_id"), format!("{}\n", cpu % 2)).unwrap();
        }
        assert_eq!(physical_cores(sysfs.path(), 0..8), [[0, 4], [2, 6], [1, 5], [3, 7]]);
        assert_eq!(physical_cores(sysfs.path(), [1, 4, 5].into_iter()), [vec![4], vec![1, 5]]);
    }

    #[test]
    fn every_core_goes_to_one_rank() {
        let cores = Vec::from_iter((0..5).map(|core| vec![core]));
        assert_eq!(shares(&cores, 1), [[0, 1, 2, 3, 4]]);
        assert_eq!(shares(&cores, 2), [vec![0, 1], vec![2, 3, 4]]);
        assert_eq!(shares(&cores, 5), cores);
        assert!(shares(&cores, 6).is_empty());
    }

    #[test]
    fn without_topology_each_cpu_is_a_core() {
        let sysfs = tempfile::tempdir().unwrap();
        assert_eq!(physical_cores(sysfs.path(), 2..4), [[2], [3]]);
    }
}
