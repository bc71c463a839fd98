//! How processes ended, and what the job's status is.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use super::say;

/// When many ranks fail together, the first few tell the story.
const MOST_REPORTED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Exit(u8),
    Signal(i32),
}

impl Ending {
    /// As a shell would give it.
    pub fn status(self) -> u8 {
        match self {
            Self::Exit(status) => status,
            Self::Signal(number) => 128 + number as u8,
        }
    }

    /// From what `waitpid` gave.
    pub fn of(wait_status: i32) -> Self {
        let status = ExitStatus::from_raw(wait_status);
        status.signal().map_or(Self::Exit(status.code().unwrap_or_default() as u8), Self::Signal)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exit(status) => write!(f, "exited with status {status}"),
            Self::Signal(number) => write!(f, "was killed by {}", signal_name(number)),
        }
    }
}

pub(super) fn signal_name(number: i32) -> String {
    macro_rules! names {
        ($($name:ident)+) => {
            match number {
                $(libc::$name => format!("signal {number} ({})", stringify!($name)),)+
                _ => format!("signal {number}"),
            }
        };
    }
    names!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV
           SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGSYS)
}

pub(super) struct Failure {
    /// Who failed, and how.
    pub words: String,
    pub ending: Ending,
    /// The first sign of it. A rank that fails because its peer died can exit before that peer
    /// has, but its endpoint ends later.
    pub began: Instant,
}

/// The ranks that failed of their own accord.
#[derive(Default)]
pub(super) struct Failures {
    unreported: Vec<Failure>,
    first_status: Option<u8>,
}

impl Failures {
    pub fn add(&mut self, failure: Failure) {
        self.unreported.push(failure);
    }

    /// Forgets the unreported failures with this ending, and says whether there were any.
    pub fn excuse(&mut self, ending: Ending) -> bool {
        self.unreported.extract_if(.., |failure| failure.ending == ending).count() > 0
    }

    /// Says which ranks have failed since the last time, the likeliest cause first.
    pub fn report(&mut self) {
        self.unreported.sort_by_key(|failure| failure.began);
        for Failure { words, ending, .. } in self.unreported.iter().take(MOST_REPORTED) {
            self.first_status.get_or_insert(ending.status());
            say(words);
        }
        if let more @ 1.. = self.unreported.len().saturating_sub(MOST_REPORTED) {
            say(format!("and {more} more failed"));
        }
        self.unreported.clear();
    }

    /// That of the first failure reported.
    pub fn status(&self) -> Option<u8> {
        self.first_status
    }
}
