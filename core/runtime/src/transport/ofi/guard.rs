//! Undoes what libfabric and the libraries behind it do to a process while they start.

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, mem, ptr};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The PSM libraries take the signals for crashes as they are loaded, unless these are set.
const VARIABLES: [&str; 2] = ["IPATH_NO_BACKTRACE", "HFI_NO_BACKTRACE"];

/// How the variables start that providers set for their own libraries, such as `PSM2_MULTI_EP`.
const THEIR_PREFIXES: [&str; 4] = ["PSM", "HFI_", "IPATH_", "FI_"];

/// What providers have set. They get it back under each guard, and nobody else sees it.
type Stash = Vec<(OsString, OsString)>;

/// While it lives, the environment suits libfabric. Afterwards that, the signal handlers and the
/// thread's processors are as they were.
pub(super) struct Guard {
    handlers: Vec<(libc::c_int, libc::sigaction)>,
    processors: Option<CpuSet>,
    /// The names of the variables that were there.
    before: Vec<OsString>,
    suggested: Vec<OsString>,
    stash: MutexGuard<'static, Stash>,
}

impl Guard {
    pub fn new() -> Self {
        static STASH: Mutex<Stash> = Mutex::new(Vec::new());
        let stash = STASH.lock().unwrap_or_else(PoisonError::into_inner);
        let handlers = (1..=libc::SIGRTMAX()).filter_map(|signal| Some((signal, handler(signal)?)));
        let mut guard = Self {
            handlers: handlers.collect(),
            processors: sched_getaffinity(None).ok(),
            before: env::vars_os().map(|(name, _)| name).collect(),
            suggested: Vec::new(),
            stash,
        };
        VARIABLES.into_iter().for_each(|name| guard.suggest(name, "1"));
        guard.stash.clone().into_iter().for_each(|(name, value)| guard.suggest(name, value));
        guard
    }

    /// Sets a variable, unless the user has.
    pub fn suggest(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        if env::var_os(&name).is_none() {
            // SAFETY: Rust's own readers take a lock. C code that reads the environment in another
            // thread at this moment is not excluded, which docs/ofi.md states, with the remedy.
            unsafe { env::set_var(&name, value) };
            self.suggested.push(name.as_ref().into());
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        for (signal, before) in &self.handlers {
            if handler(*signal).is_some_and(|now| now.sa_sigaction != before.sa_sigaction) {
                // SAFETY: this is what the process had.
                unsafe { libc::sigaction(*signal, before, ptr::null_mut()) };
            }
        }
        if let Some(before) = self.processors.filter(|&it| sched_getaffinity(None) != Ok(it)) {
            _ = sched_setaffinity(None, &before);
        }
        let is_theirs = |name: &OsStr| {
            THEIR_PREFIXES.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
        };
        for (name, value) in
            env::vars_os().filter(|(name, _)| is_theirs(name) && !self.before.contains(name))
        {
            // SAFETY: as for setting it.
            unsafe { env::remove_var(&name) };
            if !self.suggested.contains(&name) {
                self.stash.push((name, value));
            }
        }
    }
}

fn handler(signal: libc::c_int) -> Option<libc::sigaction> {
    // SAFETY: zeroes are a valid action, and the call only reads the present one.
    unsafe {
        let mut action = mem::zeroed();
        (libc::sigaction(signal, ptr::null(), &mut action) == 0).then_some(action)
    }
}
