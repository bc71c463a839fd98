//! The processes above this one, and the variables that each was started with.

use std::fs;

pub(super) struct Ancestor {
    /// Cut to 15 bytes by the kernel.
    pub name: String,
    /// Entries of `NAME=value`, each ended by a zero. There are none for another user's process.
    pub environment: Vec<u8>,
}

impl Ancestor {
    /// As [`Variables::text`](super::Variables::text) would give it there.
    pub fn variable(&self, name: &str) -> Option<String> {
        let mut entries = self.environment.split(|&byte| byte == 0);
        let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).trim().to_owned()).filter(|value| !value.is_empty())
    }
}

/// The parent first, and as far up as `/proc` shows.
pub(super) fn of_this_process() -> Vec<Ancestor> {
    let field = |status: &str, name: &str| {
        status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
    };
    let status = |process: &str| {
        fs::read(format!("/proc/{process}/status"))
            .ok()
            .map(|it| String::from_utf8_lossy(&it).into_owned())
    };
    // Not `getppid`, since `/proc` may be that of another PID namespace.
    let mut next = status("self").and_then(|status| field(&status, "PPid:"));
    let ancestors = std::iter::from_fn(|| {
        let process = next.take()?;
        let status = status(&process)?;
        next = field(&status, "PPid:");
        let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        Some(Ancestor { name: field(&status, "Name:")?, environment })
    });
    ancestors.collect()
}
