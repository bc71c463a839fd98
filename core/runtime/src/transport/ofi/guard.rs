//! Undoes what libfabric and the libraries behind it do to a process while they start.

#![allow(unsafe_code)]

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, mem, ptr};

/// Providers can be told these things only through the environment.
const VARIABLES: [(&str, &str); 3] = [
    // The PSM libraries take the signals for crashes as they are loaded.
    ("IPATH_NO_BACKTRACE", "1"),
    ("HFI_NO_BACKTRACE", "1"),
    // The default monitor patches `munmap`. Without one, no registration is cached.
    ("FI_MR_CACHE_MONITOR", "disabled"),
];

/// While it lives, the environment suits libfabric. Afterwards that and the signal handlers are
/// as they were.
pub(super) struct Guard {
    handlers: Vec<(libc::c_int, libc::sigaction)>,
    added: Vec<&'static str>,
    _turn: MutexGuard<'static, ()>,
}

impl Guard {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let handlers = (1..=libc::SIGRTMAX()).filter_map(|signal| Some((signal, handler(signal)?)));
        let mut guard = Self { handlers: handlers.collect(), added: Vec::new(), _turn };
        VARIABLES.into_iter().for_each(|(name, value)| guard.suggest(name, value));
        guard
    }

    pub fn has_set(&self, name: &str) -> bool {
        self.added.contains(&name)
    }

    /// Sets a variable, unless the user has.
    pub fn suggest(&mut self, name: &'static str, value: &str) {
        if env::var_os(name).is_none() {
            // SAFETY: Rust's own readers take a lock. C code that reads the environment in another
            // thread at this moment is not excluded, which docs/ofi.md states, with the remedy.
            unsafe { env::set_var(name, value) };
            self.added.push(name);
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
        for name in &self.added {
            // SAFETY: as for setting it.
            unsafe { env::remove_var(name) };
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
