//! What the ranks tell rank 0 in one round, and what it tells them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cannot_join;
use crate::detection::Seat;
use crate::gathered::{failure, garbled};
use spinwire_base::error::Result;
use spinwire_base::key::random;
use spinwire_base::message::Rank;

const FORMAT: u32 = 1;

/// Random, and made for one round by one process, so nothing that is older can contain it.
pub type Nonce = u64;

/// Those who meet. The launchers of `spinwire run` do so as ranks would.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Who {
    #[default]
    Ranks,
    Nodes,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    #[serde(default)]
    who: Who,
    pub rank: Rank,
    size: u32,
    pub nonce: Nonce,
    /// Rank 0's nonce in the round before, or 0. It keeps the rounds of two attempts apart.
    pub follows: Nonce,
    block: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Roll {
    /// Rank 0's nonce.
    pub round: Nonce,
    pub follows: Nonce,
    /// The answers that it counts. A rank believes only a roll that has its own.
    pub heard: Vec<Nonce>,
    pub state: State,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum State {
    Missing(Vec<Rank>),
    /// Rank 0 has stopped waiting for these.
    Late(Vec<Rank>),
    Refused(String),
    Complete(Vec<String>),
}

impl Answer {
    pub fn new(who: Who, Seat { rank, size }: Seat, follows: Nonce, block: &[u8]) -> Result<Self> {
        Ok(Self { who, rank, size, nonce: random()?, follows, block: BASE64.encode(block) })
    }

    /// Why this answer cannot be of the job whose rank 0 gave `leader`.
    pub fn conflict(&self, leader: &Self) -> Option<String> {
        let Self { who, rank, size, .. } = *self;
        let advice = "and give jobs that start together different places to meet";
        match who {
            _ if who != leader.who => Some(format!(
                "a rank and a `spinwire run` have come to one meeting; start all nodes alike, {advice}"
            )),
            _ if size == leader.size && rank < size => None,
            Who::Ranks => Some(format!(
                "rank {rank} takes the size for {size}, and rank 0 for {}; give all the same size, \
                 {advice}",
                leader.size
            )),
            Who::Nodes => Some(format!(
                "node {rank} has --nodes {size}, and node 0 has {}; give all the same, {advice}",
                leader.size
            )),
        }
    }
}

impl Roll {
    /// Rank 0, whose answer is `own`, counts the others'.
    pub fn call<'a>(own: &'a Answer, others: impl Iterator<Item = &'a Answer>) -> Self {
        let (mut blocks, mut heard, mut fault) = (BTreeMap::new(), Vec::new(), None);
        for answer in [own].into_iter().chain(others).filter(|it| it.follows == own.follows) {
            heard.push(answer.nonce);
            fault = fault.or_else(|| answer.conflict(own));
            if blocks.insert(answer.rank, &answer.block).is_some() {
                fault = fault.or_else(|| Some(own.who.twins(answer.rank)));
            }
        }
        let state = match fault {
            Some(words) => State::Refused(words),
            None if blocks.len() == own.size as usize => {
                State::Complete(blocks.into_values().cloned().collect())
            }
            None => State::Missing((0..own.size).filter(|it| !blocks.contains_key(it)).collect()),
        };
        Self { round: own.nonce, follows: own.follows, heard, state }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Missing(_))
    }

    /// Ranks that came, and have given up waiting, are not to blame while others never came.
    pub fn excusing(mut self, came: &BTreeSet<Rank>) -> Self {
        if let State::Missing(ranks) = &mut self.state
            && !ranks.iter().all(|rank| came.contains(rank))
        {
            ranks.retain(|rank| !came.contains(rank));
        }
        self
    }

    /// Every rank's block. `late` words the error for ranks that are missing.
    pub fn blocks(
        &self,
        size: u32,
        late: impl Fn(&[Rank]) -> crate::Error,
    ) -> Result<Vec<Vec<u8>>> {
        match &self.state {
            State::Missing(ranks) | State::Late(ranks) => Err(late(ranks)),
            State::Refused(words) => Err(cannot_join(words)),
            State::Complete(blocks) if blocks.len() == size as usize => {
                let decode = |(rank, block)| BASE64.decode(block).map_err(|_| garbled(rank));
                (0..).zip(blocks).map(decode).collect()
            }
            State::Complete(_) => Err(garbled(0)),
        }
    }
}

/// The first rank to say that it cannot start. The rest get a moment to come and hear of it.
#[derive(Default)]
pub struct Setback(Option<(Instant, String)>);

impl Setback {
    /// It is less than the time for which that rank stays.
    const MOMENT: Duration = Duration::from_secs(2);

    pub fn note(&mut self, answer: &Answer) {
        let words = || failure(&[answer.rank], &BASE64.decode(&answer.block).ok()?);
        self.0 = self.0.take().or_else(|| Some((Instant::now() + Self::MOMENT, words()?)));
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.0.as_ref().map(|(due, _)| due.saturating_duration_since(Instant::now()))
    }

    /// Ends a roll that is open, if the moment has passed or it `is_late` anyway.
    pub fn close(&self, roll: &mut Roll, is_late: bool) {
        match (&self.0, &mut roll.state) {
            (Some((due, words)), State::Missing(_)) if is_late || *due <= Instant::now() => {
                roll.state = State::Refused(words.clone());
            }
            (None, State::Missing(ranks)) if is_late => {
                roll.state = State::Late(std::mem::take(ranks))
            }
            _ => {}
        }
    }
}

impl Who {
    pub fn noun(self) -> &'static str {
        if self == Self::Ranks { "rank" } else { "node" }
    }

    pub fn twins(self, number: u32) -> String {
        let (noun, own) = (self.noun(), if self == Self::Ranks { "rank" } else { "--node-rank" });
        format!(
            "two processes take themselves for {noun} {number}; give each its own {own}, end what \
             is left of an earlier job, and give jobs that start together different places to meet \
             (the setting `rendezvous`)"
        )
    }
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&(FORMAT, message)).expect("it has only numbers and text")
}

/// `None` for what is damaged, or of another format.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (format, message): (u32, T) = serde_json::from_slice(bytes).ok()?;
    (format == FORMAT).then_some(message)
}
