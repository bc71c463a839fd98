//! The launcher's record of who has joined which job. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use zerocopy::IntoBytes;

use super::protocol::{self, encode};
use crate::error::Result;
use crate::job::name_ranks;
use crate::key::Key;
use crate::message::Rank;

pub(super) type ChannelId = u64;

/// One rank's place in one job.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    job: u64,
    pub rank: Rank,
}

/// Every job of one launch. The k-th endpoint of each rank belongs to the k-th job.
pub(super) struct Gathering {
    /// For each rank, how many jobs it has joined.
    joined: Vec<u64>,
    exited: Vec<bool>,
    failed: BTreeSet<Rank>,
    jobs: BTreeMap<u64, Job>,
    /// Messages for the server to send, in order.
    pub outbox: Vec<(ChannelId, Rc<[u8]>)>,
}

struct Job {
    key: Key,
    /// The endpoints that are open.
    members: BTreeMap<Rank, ChannelId>,
    /// Those that were closed on purpose.
    closed: BTreeSet<Rank>,
    /// How many ranks have joined, open or not.
    arrivals: usize,
    stage: Stage,
}

enum Stage {
    Forming { cards: BTreeMap<Rank, Vec<u8>>, lost: Vec<Rank> },
    Running,
    Failed { refusal: Rc<[u8]> },
}

impl Gathering {
    pub fn new(size: u32) -> Self {
        let size = size as usize;
        let (joined, exited) = (vec![0; size], vec![false; size]);
        Self { joined, exited, failed: BTreeSet::new(), jobs: BTreeMap::new(), outbox: Vec::new() }
    }

    pub fn size(&self) -> u32 {
        self.joined.len() as u32
    }

    /// `rank` must be below the size.
    pub fn join(&mut self, channel: ChannelId, rank: Rank) -> Result<Seat> {
        let (seat, size) = (Seat { job: self.joined[rank as usize], rank }, self.size());
        let key = crate::sys::random()?;
        self.joined[rank as usize] += 1;
        let job = self.jobs.entry(seat.job).or_insert_with(|| Job {
            key,
            members: BTreeMap::new(),
            closed: BTreeSet::new(),
            arrivals: 0,
            stage: Stage::Forming { cards: BTreeMap::new(), lost: Vec::new() },
        });
        job.members.insert(rank, channel);
        job.arrivals += 1;
        let answer = match &job.stage {
            Stage::Failed { refusal } => refusal.clone(),
            _ => encode(protocol::WELCOME, size, job.key.as_bytes()).into(),
        };
        self.outbox.push((channel, answer));
        self.fail_if_deserted(seat.job);
        Ok(seat)
    }

    pub fn publish(&mut self, seat: Seat, card: &[u8]) {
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

    pub fn time_out(&mut self, seat: Seat) {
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
    pub fn depart(&mut self, seat: Seat, on_purpose: bool) {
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
