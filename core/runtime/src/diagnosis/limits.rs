//! The limits of this process, which under a scheduler often differ from the login shell's.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

/// `None` is unlimited.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// In bytes.
    pub locked_memory: Option<u64>,
    /// How many may be open.
    pub descriptors: Option<u64>,
    /// In bytes. Segments are anonymous, so the control group bounds them, and `/dev/shm` does not.
    pub shared_memory: Option<u64>,
    /// Those that it may run on.
    pub cpus: Vec<u32>,
}

impl Limits {
    pub(super) fn gather() -> Self {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self {
            locked_memory: getrlimit(Resource::Memlock).current,
            descriptors: getrlimit(Resource::Nofile).current,
            shared_memory: memory_limit(Path::new("/sys/fs/cgroup"), &groups),
            cpus: crate::sys::host::allowed_cpus().into_iter().map(|cpu| cpu as u32).collect(),
        }
    }
}

/// The tightest limit of the process's control groups, of either version, and their ancestors.
fn memory_limit(mount: &Path, groups: &str) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let file = match controllers {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let ancestors = Path::new(group.trim_start_matches('/')).ancestors();
        let files = ancestors.map(|group| mount.join(controllers).join(group).join(file));
        files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok()).min()
    };
    // Version 1 writes "no limit" as the largest multiple of a page.
    groups.lines().filter_map(limit).min().filter(|&bytes| bytes < 1 << 62)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_limits_memory() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/memory.max", "1048576\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/job/memory.limit_in_bytes", "4096\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let limit = |groups| memory_limit(mount.path(), groups);
        assert_eq!(limit("0::/job/step\n"), Some(1 << 20));
        assert_eq!(limit("5:cpu:/\n4:memory:/job\n"), Some(4096));
        assert_eq!(limit("4:memory:/\n0::/\n"), None);
    }
}
