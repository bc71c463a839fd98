//! `spinwire run`.
//!
//! It is two processes, so that whichever is killed, the other ends the job. The front is the one
//! that the user started, and passes signals on. Its child, the supervisor, starts the ranks and
//! serves them. Both adopt orphans, so nothing that a rank starts can slip away. All stay in the
//! caller's process group, which leaves the terminal and job control as they are for any program.

pub(crate) mod cores;
mod front;
mod meeting;
mod outcome;
mod signals;
mod spawn;
mod supervisor;
mod tagging;
mod tree;

use std::ffi::OsString;
use std::fmt::Display;
use std::time::Duration;

/// The exit status when the launcher itself fails, as with `env` and `timeout`.
const LAUNCHER_FAILED: u8 = 125;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many ranks to start on this node; -np is the same
    #[arg(short = 'n', long, alias = "np", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=65536))]
    ranks: u32,

    /// How many nodes the job has; start this command on each
    #[arg(long, alias = "nnodes", value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=65536))]
    nodes: u32,

    /// Which of them this is, from 0
    #[arg(long, value_name = "K")]
    node_rank: Option<u32>,

    /// Where the nodes meet: node 0's host, and a free port
    #[arg(long, value_name = "HOST:PORT")]
    rendezvous: Option<String>,

    /// Put each rank's number in front of its lines of output
    #[arg(long)]
    tag_output: bool,

    /// Do not give each rank cores of its own
    #[arg(long)]
    no_bind: bool,

    /// When a rank fails, let the others live on
    #[arg(long)]
    keep_going: bool,

    /// How long ranks have to exit, once told to, before they are killed
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = spinwire_launch::server::parse_duration)]
    grace: Duration,

    /// The program that each rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Why the launcher cannot go on.
struct Fatal {
    status: u8,
    words: String,
}

impl Fatal {
    fn new(words: impl Display) -> Self {
        Self { status: LAUNCHER_FAILED, words: words.to_string() }
    }

    /// Says what happened, and gives the exit status.
    fn report(self) -> u8 {
        say(self.words);
        self.status
    }
}

/// Words a failed system call. `action` completes "cannot ...".
fn cannot<E: Display>(action: &str) -> impl FnOnce(E) -> Fatal {
    move |cause| Fatal::new(format!("cannot {action}: {cause}"))
}

fn say(words: impl Display) {
    crate::say("run", words);
}

pub(crate) fn run(options: &Options) -> u8 {
    front::run(options).unwrap_or_else(Fatal::report)
}
