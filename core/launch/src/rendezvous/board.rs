//! An all-gather through named notes, on a board that all ranks can read and write.
//!
//! Rank 0 writes a roll with a fresh nonce. Each rank answers in a note named after that nonce, so
//! rank 0 reads nothing old. The roll lists the nonces of the answers, so no rank believes an old
//! one. A rank removes its answer once it has read the last roll, and rank 0 then removes the rest.
//! No clock is compared and no lock is taken, since shared file systems are poor at both.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Pause;
use super::roll::{self, Answer, Nonce, Roll, Setback, State, Who};
use crate::Deadline;
use crate::detection::Seat;
use crate::gathered::AllGather;
use spinwire_base::error::{Error, Result};
use spinwire_base::message::Rank;

const ROLL: &str = "roll";

/// How long past the deadline, or past a failure, rank 0 leaves the last roll for others to read.
const LINGER: Duration = Duration::from_secs(5);

pub trait Board {
    /// For rank 0: makes it if need be, and empties it.
    fn put_up(&mut self) -> Result<()>;

    /// For the others: says whether it is there, and forgets any earlier one.
    fn find(&mut self) -> Result<bool>;

    fn names(&mut self) -> Result<Vec<String>>;

    fn read(&mut self, name: &str) -> Result<Option<Vec<u8>>>;

    /// A reader sees all of it or none. No two writers may have the same `writer`. Says whether the
    /// board was still there.
    fn write(&mut self, name: &str, writer: Nonce, bytes: &[u8]) -> Result<bool>;

    fn remove(&mut self, name: &str);

    fn take_down(&mut self);

    /// The error for ranks that did not come.
    fn late(&self, ranks: &[Rank]) -> Error;
}

struct Meeting<B> {
    board: B,
    seat: Seat,
    deadline: Deadline,
    follows: Nonce,
}

pub fn meet(board: impl Board + 'static, seat: Seat, deadline: &Deadline) -> Box<dyn AllGather> {
    Box::new(Meeting { board, seat, deadline: deadline.clone(), follows: 0 })
}

impl<B: Board> Meeting<B> {
    fn lead(&mut self, own: &Answer) -> Result<Roll> {
        self.board.put_up()?;
        let Some(roll) = self.collect(own).transpose() else {
            // The board is now the other's.
            let state = State::Refused(Who::Ranks.twins(0));
            return Ok(Roll { state, ..Roll::call(own, [].iter()) });
        };
        self.board.take_down();
        roll
    }

    /// Gives the last roll once the others have read it, or `None` if another rank 0 took over.
    fn collect(&mut self, own: &Answer) -> Result<Option<Roll>> {
        let mut answers = BTreeMap::<String, Answer>::new();
        let (mut came, mut setback) = (BTreeSet::new(), Setback::default());
        setback.note(own);
        let mut roll = Roll::call(own, answers.values());
        self.board.write(ROLL, own.nonce, &roll::encode(&roll))?;
        let mut pause = Pause::new(self.seat.size);
        while roll.is_open() {
            pause.take(&self.deadline)?;
            if !self.has_roll(own)? {
                return Ok(None);
            }
            let mut earlier = std::mem::take(&mut answers);
            for name in self.answered(own)? {
                let answer = match earlier.remove(&name) {
                    None => self.read(&name)?.inspect(|answer| setback.note(answer)),
                    known => known,
                };
                answers.extend(answer.map(|answer| (name, answer)));
            }
            came.extend(answers.values().map(|answer| answer.rank));
            let mut latest = Roll::call(own, answers.values()).excusing(&came);
            setback.close(&mut latest, self.deadline.left().is_zero());
            if latest != roll {
                roll = latest;
                self.board.write(ROLL, own.nonce, &roll::encode(&roll))?;
            }
        }
        let is_complete = matches!(roll.state, State::Complete(_));
        let more = if is_complete { self.deadline.left() } else { Duration::ZERO };
        let (limit, mut pause) = (self.deadline.renewed(more + LINGER), Pause::new(self.seat.size));
        while !self.answered(own)?.is_empty() && !limit.has_passed()? {
            pause.take(&limit)?;
        }
        Ok(self.has_roll(own)?.then_some(roll))
    }

    /// The last roll that counted `own`, if any did. `given` names the answer that is on the board.
    fn follow(&mut self, own: &Answer, given: &mut Option<String>) -> Result<Option<Roll>> {
        let mut believed = None;
        let mut pause = Pause::new(self.seat.size);
        loop {
            if self.board.find()?
                && let Some(roll) = self.read::<Roll>(ROLL)?
            {
                let name = format!("{}{}-{:x}", answer_prefix(roll.round), own.rank, own.nonce);
                if roll.heard.contains(&own.nonce) {
                    believed = Some(roll);
                } else if roll.is_open()
                    && roll.follows == own.follows
                    && given.as_ref() != Some(&name)
                    && self.board.write(&name, own.nonce, &roll::encode(own))?
                {
                    given.replace(name).inspect(|earlier| self.board.remove(earlier));
                }
            }
            let is_over = believed.as_ref().is_some_and(|roll| !roll.is_open());
            if is_over || self.deadline.has_passed()? {
                return Ok(believed);
            }
            pause.take(&self.deadline)?;
        }
    }

    fn read<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        Ok(self.board.read(name)?.and_then(|bytes| roll::decode(&bytes)))
    }

    fn has_roll(&mut self, own: &Answer) -> Result<bool> {
        Ok(self.read::<Roll>(ROLL)?.is_some_and(|roll| roll.round == own.nonce))
    }

    fn answered(&mut self, own: &Answer) -> Result<Vec<String>> {
        let (prefix, names) = (answer_prefix(own.nonce), self.board.names()?);
        Ok(names.into_iter().filter(|name| name.starts_with(&prefix)).collect())
    }
}

impl<B: Board> AllGather for Meeting<B> {
    fn all_gather(&mut self, block: &[u8]) -> Result<Vec<Vec<u8>>> {
        let own = Answer::new(Who::Ranks, self.seat, self.follows, block)?;
        let mut given = None;
        let roll =
            if own.rank == 0 { self.lead(&own).map(Some) } else { self.follow(&own, &mut given) };
        given.inspect(|name| self.board.remove(name));
        let roll = roll?.ok_or_else(|| self.board.late(&[0]))?;
        self.follows = roll.round;
        roll.blocks(self.seat.size, |ranks| self.board.late(ranks))
    }
}

fn answer_prefix(round: Nonce) -> String {
    format!("answer-{round:x}-")
}
