//! Meeting the launchers of the job's other nodes.

use std::io::PipeReader;
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use spinwire::ErrorKind;
use spinwire_launch::server::{Nodes, Plan};

use super::outcome::{Ending, signal_name};
use super::signals::Received;
use super::{Fatal, Options, cannot};

/// As for any fault in the command line.
const MISUSED: u8 = 2;

pub(super) fn meet(options: &Options, front: &PipeReader) -> Result<Nodes, Fatal> {
    let node = options.node_rank.or((options.nodes == 1).then_some(0)).ok_or_else(|| Fatal {
        status: MISUSED,
        words: format!("give each of the {} nodes its own --node-rank, from 0", options.nodes),
    })?;
    let plan = Plan {
        ranks: options.ranks,
        nodes: options.nodes,
        node,
        rendezvous: options.rendezvous.as_deref(),
    };
    let (front, ending) =
        (front.try_clone().map_err(cannot("copy a pipe"))?, Arc::new(OnceLock::new()));
    let heard = ending.clone();
    let is_interrupted = move || {
        if poll(&mut [PollFd::new(&front, PollFlags::IN)], Some(&Timespec::default())) == Ok(1) {
            match Received::read(&front) {
                Ok(received) if !received.ends_the_job() => {}
                received => _ = heard.set(received.map_or(libc::SIGKILL, |it| it.signal.as_raw())),
            }
        }
        heard.get().is_some()
    };
    Nodes::meet(&plan, Arc::new(is_interrupted)).map_err(|error| match ending.get() {
        Some(&signal) => Fatal {
            status: Ending::Signal(signal).status(),
            words: format!("no longer waiting for the other nodes, on {}", signal_name(signal)),
        },
        None if error.kind() == ErrorKind::Settings => {
            Fatal { status: MISUSED, words: error.to_string() }
        }
        None => Fatal::new(error),
    })
}
