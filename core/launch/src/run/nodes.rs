//! The launchers of one job, on one node or several.
//!
//! They meet at node 0, as ranks meet at a root, and keep their lines. Each sends its events there,
//! and node 0 passes all of them on in one order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use serde::{Deserialize, Serialize};

use super::TICKET_VARIABLE;
use super::gathering::{ChannelId, Deed};
use crate::detection::Seat;
use crate::gathered::{AllGather, place};
use crate::rendezvous::{LineId, Lines, Place, Root, Who};
use crate::{Deadline, Interrupt, SIZE_VARIABLE, cannot_join};
use spinwire_base::error::{Error, ErrorKind, Result};
use spinwire_base::key::Key;
use spinwire_base::key::random;
use spinwire_base::message::Rank;
use spinwire_base::settings::{Config, Rendezvous, Settings};

/// What a launcher's command line asks for.
pub struct Plan<'a> {
    /// On this node.
    pub ranks: u32,
    /// How many nodes there are.
    pub nodes: u32,
    /// Which of them this is.
    pub node: u32,
    /// Node 0's host and port.
    pub rendezvous: Option<&'a str>,
}

/// What every launcher of the job must hear of.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Report {
    /// A rank's process has ended.
    Exited {
        /// The rank.
        rank: Rank,
        /// Its process id, on its own node.
        process: i32,
        /// As `waitpid` gave it.
        wait_status: i32,
    },
    /// A launcher was sent a signal.
    Signalled {
        /// The launcher's node.
        node: u32,
        /// The signal's number.
        signal: i32,
    },
    /// A launcher is ending its ranks because one of the job's has failed.
    Ending,
    /// A launcher has ended or been cut off before its ranks.
    NodeLost {
        /// The launcher's node.
        node: u32,
        /// How many of its ranks had not exited.
        running: u32,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Event {
    Deed(ChannelId, Deed),
    Report(Report),
}

#[derive(Serialize, Deserialize)]
struct Node {
    ranks: u32,
    host: String,
    place: [u8; 16],
    /// Node 0's serves.
    seed: [u8; 16],
}

/// One launcher's view of all.
pub struct Nodes {
    pub(super) own: u32,
    pub(super) seed: Key,
    all: Vec<Node>,
    lines: Option<Lines>,
    /// The node at the other end of each line that is open.
    neighbours: BTreeMap<LineId, u32>,
    unsent: Vec<Event>,
    /// Batches that node 0 has been sent, and has yet to pass on.
    unconfirmed: VecDeque<Vec<Event>>,
}

impl Nodes {
    /// Waits for the other launchers, if there are any. Settings that describe another job are refused.
    pub fn meet(plan: &Plan<'_>, interrupt: Interrupt) -> Result<Self> {
        let settings = Config::new().resolve();
        let mut nodes = Self::alone(plan.ranks)?;
        match root(plan, settings.as_ref().ok())? {
            // A fault in the settings is for the ranks to report, if they use any.
            None => {}
            Some(place) => {
                let (settings, seat) = (settings?, Seat { rank: plan.node, size: plan.nodes });
                let deadline = Deadline::after(settings.start_timeout, Some(interrupt));
                let key = settings.key.unwrap_or(Key::public("spinwire run"));
                let mut root = Root::new(place, Who::Nodes, key, seat, &settings, &deadline)?;
                let own = serde_json::to_vec(&nodes.all[0]).expect("it has only numbers and text");
                let blocks = root.all_gather(&own)?;
                let all = blocks.iter().map(|block| serde_json::from_slice(block).ok());
                nodes.all = all.collect::<Option<_>>().ok_or_else(|| {
                    cannot_join("a launcher's answer makes no sense; use one release on all nodes")
                })?;
                let (lines, neighbours) = root.into_lines();
                (nodes.own, nodes.seed) = (plan.node, Key(nodes.all[0].seed));
                (nodes.lines, nodes.neighbours) = (Some(lines), neighbours);
            }
        }
        let size = nodes.all.iter().fold(0u32, |size, node| size.saturating_add(node.ranks));
        let fits = Settings::default().engine(0, size).validate();
        fits.map_err(|why| cannot_join(format!("the nodes have {size} ranks in all, but {why}")))?;
        refuse_another_size(size).map(|()| nodes)
    }

    pub(super) fn alone(ranks: u32) -> Result<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let own = Node { ranks, host, place: place()?, seed: random()? };
        let (lines, neighbours, unsent, unconfirmed) = Default::default();
        Ok(Self {
            own: 0,
            seed: Key(own.seed),
            all: vec![own],
            lines,
            neighbours,
            unsent,
            unconfirmed,
        })
    }

    /// Such as "node 1 (its host name)". It is `None` in a job of one node.
    pub fn name(&self, node: u32) -> Option<String> {
        let host = &self.all.get(node as usize).filter(|_| self.all.len() > 1)?.host;
        Some(format!("node {node} ({})", host.escape_debug()))
    }

    /// The node that starts this rank.
    pub fn node_of(&self, rank: Rank) -> u32 {
        (0..self.all.len() as u32).find(|&node| self.ranks_of(node).contains(&rank)).unwrap_or(0)
    }

    pub(super) fn size(&self) -> u32 {
        self.all.iter().map(|node| node.ranks).sum()
    }

    pub(super) fn ranks_of(&self, node: u32) -> Range<Rank> {
        let first = |node: usize| self.all.iter().take(node).map(|node| node.ranks).sum();
        first(node as usize)..first(node as usize + 1)
    }

    /// The ranks that are known to be on this host.
    pub(super) fn near(&self) -> Range<Rank> {
        let is_one_host = self.all.iter().all(|node| node.place == self.all[0].place);
        if is_one_host { 0..self.size() } else { self.ranks_of(self.own) }
    }

    /// Readable while [`exchange`](Self::exchange) has something to do.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.lines.as_ref().map(Lines::as_fd)
    }

    pub(super) fn submit(&mut self, event: Event) {
        self.unsent.push(event);
    }

    /// Sends what was submitted, and gives the events whose place in the order is now known.
    pub(super) fn exchange(&mut self) -> Vec<Event> {
        let unsent = std::mem::take(&mut self.unsent);
        let Some(lines) = self.lines.as_mut().filter(|_| !self.neighbours.is_empty()) else {
            return unsent;
        };
        let mut ordered = Vec::new();
        if !unsent.is_empty() {
            lines.send(self.neighbours.keys(), &(self.own, &unsent));
            match self.own {
                0 => ordered = unsent,
                _ => self.unconfirmed.push_back(unsent),
            }
        }
        let lost = |node| Event::Report(Report::NodeLost { node, running: 0 });
        while let Ok(Some((line, batch))) = lines.next::<(u32, Vec<Event>)>() {
            let (from, events) = match (batch, self.own) {
                (Ok(batch), _) => batch,
                (Err(_), 0) => (0, self.neighbours.remove(&line).map(lost).into_iter().collect()),
                // With node 0, all news of the others ends.
                (Err(_), own) => {
                    self.neighbours.clear();
                    let others = (0..self.all.len() as u32).filter(|&node| node != own);
                    (0, others.map(lost).chain(self.unconfirmed.drain(..).flatten()).collect())
                }
            };
            if self.own == 0 {
                lines.send(self.neighbours.keys(), &(from, &events));
            } else if from == self.own {
                self.unconfirmed.pop_front();
            }
            ordered.extend(events);
        }
        ordered
    }
}

fn refuse(words: String) -> Error {
    Error::new(ErrorKind::Settings, words)
}

/// Where the launchers meet, if there are several.
fn root(plan: &Plan<'_>, settings: Option<&Settings>) -> Result<Option<Place>> {
    let is_root = |rendezvous: &Rendezvous| matches!(rendezvous, Rendezvous::Root { .. });
    let set = settings.filter(|settings| is_root(&settings.rendezvous));
    let given = plan.rendezvous.map(|text| {
        Rendezvous::parse(text.trim()).ok().filter(is_root).ok_or_else(|| {
            refuse(format!(
                "--rendezvous cannot be {text:?}; write node 0's host and a port up to 65535, such \
                 as `node7:7000` or `[fd00::7]:7000`"
            ))
        })
    });
    let (given, &Plan { nodes, node, .. }) = (given.transpose()?, plan);
    let (rendezvous, origin) = match (&given, set) {
        _ if node >= nodes => Err(refuse(format!(
            "--node-rank is {node} and --nodes is {nodes}; nodes count from 0, and must be below \
             their number"
        )))?,
        (Some(given), Some(set)) if *given != set.rendezvous => Err(refuse(format!(
            "{}, but --rendezvous names another place; leave out one of them",
            set.cite("rendezvous")
        )))?,
        (None, Some(set)) if nodes == 1 && !is_nested() => Err(refuse(format!(
            "{}, which is for a job that meets at a root, but this one has one node; give --nodes \
             and --node-rank, or unset it",
            set.cite("rendezvous")
        )))?,
        _ if nodes == 1 => return Ok(None),
        (Some(given), _) => (given, "--rendezvous"),
        (None, Some(set)) => (&set.rendezvous, "`rendezvous`"),
        (None, None) => Err(refuse(format!(
            "a job of {nodes} nodes needs --rendezvous, with node 0's host and a free port"
        )))?,
    };
    let Rendezvous::Root { host, port } = rendezvous else { unreachable!("it was checked") };
    Ok(Some(Place::new(host, *port, origin)))
}

/// Within another `spinwire run`, the variables are that one's.
fn is_nested() -> bool {
    std::env::var_os(TICKET_VARIABLE).is_some_and(|ticket| !ticket.is_empty())
}

/// A size of 1 only says to heed no outer launcher.
fn refuse_another_size(size: u32) -> Result<()> {
    let set = std::env::var(SIZE_VARIABLE).unwrap_or_default();
    if is_nested()
        || set.trim().is_empty()
        || set.trim().parse().is_ok_and(|set: u32| [1, size].contains(&set))
    {
        return Ok(());
    }
    Err(refuse(format!(
        "{SIZE_VARIABLE} is {set:?}, but this job has {size} ranks; unset it, or give the -n and \
         --nodes that make that size"
    )))
}
