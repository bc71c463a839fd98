//! The launcher's record of who has joined which job. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::protocol::{self, encode};
use crate::gathered::SHADOWED;
use crate::name_ranks;
use spinwire_base::key::Key;
use spinwire_base::message::Rank;

/// No two nodes use the same.
pub(super) type ChannelId = u64;

/// What an endpoint has done.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Deed {
    Joined { rank: Rank, master_port: Option<u16> },
    Published(Vec<u8>),
    TimedOut,
    Withdrew,
    Ended { on_purpose: bool },
}

/// One rank's place in one job.
#[derive(Clone, Copy)]
struct Seat {
    job: u64,
    rank: Rank,
}

/// Every job of one launch. The k-th endpoint of each rank belongs to the k-th job.
pub(super) struct Gathering {
    /// Each job's key is made from it.
    seed: Key,
    /// What follows the key in a welcome.
    near: Vec<u8>,
    seats: BTreeMap<ChannelId, Seat>,
    /// For each rank, how many jobs it has joined.
    joined: Vec<u64>,
    exited: Vec<bool>,
    failed: BTreeSet<Rank>,
    jobs: BTreeMap<u64, Job>,
    /// Messages for the server to send, in order.
    pub outbox: Vec<(ChannelId, Rc<[u8]>)>,
}

struct Job {
    /// The endpoints that are open.
    members: BTreeMap<Rank, ChannelId>,
    /// Those that were closed on purpose.
    closed: BTreeSet<Rank>,
    /// How many ranks have joined, open or not.
    arrivals: usize,
    /// The first that a rank has named.
    master_port: Option<u16>,
    stage: Stage,
}

enum Stage {
    Forming { cards: BTreeMap<Rank, Vec<u8>>, lost: Vec<Rank> },
    Running,
    Failed { refusal: Rc<[u8]> },
}

impl Gathering {
    /// `near` are the ranks on this host.
    pub fn new(size: u32, near: Range<Rank>, seed: Key) -> Self {
        let words = [near.start, near.end - near.start];
        Self {
            seed,
            near: if near == (0..size) { Vec::new() } else { words.as_bytes().into() },
            seats: BTreeMap::new(),
            joined: vec![0; size as usize],
            exited: vec![false; size as usize],
            failed: BTreeSet::new(),
            jobs: BTreeMap::new(),
            outbox: Vec::new(),
        }
    }

    pub fn size(&self) -> u32 {
        self.joined.len() as u32
    }

    pub fn is_running(&self, rank: Rank) -> bool {
        self.exited.get(rank as usize) == Some(&false)
    }

    /// Gives the rank whose endpoint it is, unless that has none.
    pub fn note(&mut self, channel: ChannelId, deed: &Deed) -> Option<Rank> {
        let seat = match deed {
            Deed::Joined { rank, .. } => (*rank < self.size()).then(|| self.join(channel, *rank)),
            Deed::Withdrew | Deed::Ended { .. } => self.seats.remove(&channel),
            _ => self.seats.get(&channel).copied(),
        }?;
        match deed {
            Deed::Joined { master_port, .. } => {
                self.seats.insert(channel, seat);
                let job = master_port.zip(self.jobs.get_mut(&seat.job));
                if job.is_some_and(|(port, job)| *job.master_port.get_or_insert(port) != port) {
                    self.fail(seat.job, SHADOWED);
                }
            }
            Deed::Published(card) => self.publish(seat, card),
            Deed::TimedOut => self.time_out(seat),
            Deed::Withdrew => self.withdraw(seat),
            Deed::Ended { on_purpose } => self.depart(seat, *on_purpose),
        }
        Some(seat.rank)
    }

    /// Nothing more will be heard of these ranks. Gives those that had not exited.
    pub fn lose(&mut self, ranks: Range<Rank>) -> Vec<Rank> {
        let open = self.seats.iter().filter(|(_, seat)| ranks.contains(&seat.rank));
        for channel in Vec::from_iter(open.map(|(&channel, _)| channel)) {
            self.note(channel, &Deed::Ended { on_purpose: false });
        }
        let running = Vec::from_iter(ranks.filter(|&rank| self.is_running(rank)));
        running.iter().for_each(|&rank| self.rank_exited(rank, true));
        running
    }

    fn join(&mut self, channel: ChannelId, rank: Rank) -> Seat {
        let (seat, size) = (Seat { job: self.joined[rank as usize], rank }, self.size());
        let welcome = [self.seed.of_job(seat.job).as_bytes(), &self.near].concat();
        self.joined[rank as usize] += 1;
        let job = self.jobs.entry(seat.job).or_insert_with(|| Job {
            members: BTreeMap::new(),
            closed: BTreeSet::new(),
            arrivals: 0,
            master_port: None,
            stage: Stage::Forming { cards: BTreeMap::new(), lost: Vec::new() },
        });
        job.members.insert(rank, channel);
        job.arrivals += 1;
        let answer = match &job.stage {
            Stage::Failed { refusal } => refusal.clone(),
            _ => encode(protocol::WELCOME, size, &welcome).into(),
        };
        self.outbox.push((channel, answer));
        self.fail_if_deserted(seat.job);
        seat
    }

    /// Undoes a rank's latest join, unless the job has been formed.
    fn withdraw(&mut self, seat @ Seat { rank, .. }: Seat) {
        let joined = &mut self.joined[rank as usize];
        match self.jobs.get_mut(&seat.job) {
            Some(Job { stage: Stage::Forming { cards, .. }, members, arrivals, .. })
                if *joined == seat.job + 1 =>
            {
                cards.remove(&rank);
                members.remove(&rank);
                (*arrivals, *joined) = (*arrivals - 1, seat.job);
                self.fail_if_deserted(seat.job);
            }
            _ => self.depart(seat, false),
        }
    }

    fn publish(&mut self, seat: Seat, card: &[u8]) {
        let size = self.size();
        let Some(job) = self.jobs.get_mut(&seat.job) else { return };
        let Stage::Forming { cards, lost } = &mut job.stage else { return };
        cards.insert(seat.rank, encode(protocol::CARD, seat.rank, card));
        if cards.len() == size as usize {
            let cards: Vec<u8> = cards.values().flatten().copied().collect();
            let mut news = encode(protocol::CARDS, size, &cards);
            news.extend(lost.iter().flat_map(|&rank| encode(protocol::LOST, rank, &[])));
            job.stage = Stage::Running;
            self.broadcast(seat.job, news.into());
        }
    }

    fn time_out(&mut self, seat: Seat) {
        let Some(cards) = self.cards(seat.job) else { return };
        let missing: Vec<_> = (0..self.size()).filter(|rank| !cards.contains_key(rank)).collect();
        let why = format!(
            "{} of {} under `spinwire run` had not called init{} when rank {} stopped waiting; \
             call it on every rank, or raise the setting `start_timeout`",
            name_ranks(&missing),
            self.size(),
            which_time(seat.job),
            seat.rank
        );
        self.fail(seat.job, &why);
    }

    /// An endpoint has ended, on purpose or not.
    fn depart(&mut self, seat: Seat, on_purpose: bool) {
        let (Seat { rank, .. }, size) = (seat, self.joined.len());
        let Some(job) = self.jobs.get_mut(&seat.job) else { return };
        job.members.remove(&rank);
        let is_over = job.members.is_empty() && job.arrivals == size;
        match &mut job.stage {
            Stage::Forming { cards, .. } if !cards.contains_key(&rank) => {
                self.fail(seat.job, &format!("rank {rank} failed during init; see its own error"));
            }
            _ if on_purpose && !self.failed.contains(&rank) => _ = job.closed.insert(rank),
            Stage::Forming { lost, .. } => lost.push(rank),
            Stage::Running => self.broadcast(seat.job, encode(protocol::LOST, rank, &[]).into()),
            Stage::Failed { .. } => {}
        }
        if is_over {
            self.jobs.remove(&seat.job);
        }
    }

    /// The process that was started for `rank` has ended, so it will join no further job.
    pub fn rank_exited(&mut self, rank: Rank, has_failed: bool) {
        self.exited[rank as usize] = true;
        if has_failed {
            self.failed.insert(rank);
            let left = self
                .jobs
                .iter_mut()
                .filter_map(|(&number, job)| job.closed.remove(&rank).then_some(number));
            for job in left.collect::<Vec<_>>() {
                self.broadcast(job, encode(protocol::LOST, rank, &[]).into());
            }
        }
        let awaiting = self.jobs.range(self.joined[rank as usize]..);
        for job in awaiting.map(|(&job, _)| job).collect::<Vec<_>>() {
            self.fail_if_deserted(job);
        }
    }

    fn fail_if_deserted(&mut self, job: u64) {
        let deserted =
            |&rank: &Rank| self.exited[rank as usize] && self.joined[rank as usize] <= job;
        let deserters: Vec<_> = (0..self.size()).filter(deserted).collect();
        if !deserters.is_empty() {
            let why = format!(
                "{} exited without calling init{}; every rank under `spinwire run` must call it",
                name_ranks(&deserters),
                which_time(job)
            );
            self.fail(job, &why);
        }
    }

    /// The cards so far, if the job is still forming.
    fn cards(&self, job: u64) -> Option<&BTreeMap<Rank, Vec<u8>>> {
        match &self.jobs.get(&job)?.stage {
            Stage::Forming { cards, .. } => Some(cards),
            _ => None,
        }
    }

    /// Refuses those who wait for a job that is forming, and those who come to it later.
    fn fail(&mut self, job: u64, why: &str) {
        if let Some(Job { stage: stage @ Stage::Forming { .. }, .. }) = self.jobs.get_mut(&job) {
            let refusal: Rc<[u8]> = encode(protocol::REFUSED, 0, why.as_bytes()).into();
            *stage = Stage::Failed { refusal: refusal.clone() };
            self.broadcast(job, refusal);
        }
    }

    fn broadcast(&mut self, job: u64, message: Rc<[u8]>) {
        let members = self.jobs[&job].members.values();
        self.outbox.extend(members.map(|&channel| (channel, message.clone())));
    }
}

fn which_time(job: u64) -> String {
    if job == 0 { String::new() } else { format!(" {} times", job + 1) }
}
