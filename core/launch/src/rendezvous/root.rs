//! An all-gather through rank 0, which listens at a known host and port.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Pause;
use super::line::Fault;
use super::lines::{LineId, Lines};
use super::place::Place;
use super::roll::{Answer, Nonce, Roll, Setback, State, Who};
use crate::detection::Seat;
use crate::gathered::{AllGather, garbled};
use crate::{Deadline, cannot_join, late, name_all};
use spinwire_base::error::{Error, Result};
use spinwire_base::key::Key;
use spinwire_base::message::Rank;
use spinwire_base::settings::Settings;

/// How long past the deadline a rank may take to learn who is missing.
const LINGER: Duration = Duration::from_secs(5);

pub struct Root {
    lines: Lines,
    /// For rank 0, all others once they have met. For those, rank 0.
    members: BTreeMap<LineId, Rank>,
    place: Place,
    who: Who,
    seat: Seat,
    connect_timeout: Duration,
    deadline: Deadline,
    follows: Nonce,
}

impl Root {
    pub(crate) fn new(
        place: Place,
        who: Who,
        key: Key,
        seat: Seat,
        settings: &Settings,
        deadline: &Deadline,
    ) -> Result<Self> {
        let mut lines = Lines::new(key, settings.peer_timeout)?;
        if seat.rank == 0 {
            lines.listen(&place, seat.size)?;
        }
        let (connect_timeout, deadline) = (settings.connect_timeout, deadline.clone());
        Ok(Self {
            lines,
            members: BTreeMap::new(),
            place,
            who,
            seat,
            connect_timeout,
            deadline,
            follows: 0,
        })
    }

    /// For those who stay in touch after they have met.
    pub fn into_lines(self) -> (Lines, BTreeMap<LineId, Rank>) {
        (self.lines, self.members)
    }

    fn lead(&mut self, own: &Answer) -> Result<Roll> {
        let mut answers = BTreeMap::<LineId, Answer>::new();
        let (mut came, mut setback) = (BTreeSet::new(), Setback::default());
        setback.note(own);
        let roll = loop {
            let is_late = self.deadline.has_passed()?;
            let mut is_due = is_late || setback.time_left().is_some();
            let mut left = None;
            while let Some((id, answer)) = self.lines.next::<Answer>()? {
                let Ok(answer) = answer else {
                    answers.remove(&id);
                    left = left.or(self.members.remove(&id));
                    continue;
                };
                setback.note(&answer);
                is_due |= !came.insert(answer.rank) || answer.conflict(own).is_some();
                // A rank answers again at its own deadline, to learn who is missing.
                if answer.follows == own.follows && answers.insert(id, answer).is_some() {
                    self.lines.send([&id], &Roll::call(own, answers.values()).excusing(&came));
                }
            }
            if is_due || left.is_some() || answers.len() + 1 >= self.seat.size as usize {
                let mut roll = Roll::call(own, answers.values()).excusing(&came);
                setback.close(&mut roll, is_late);
                match left {
                    Some(rank) => {
                        break Roll { state: State::Refused(self.deserted(rank)), ..roll };
                    }
                    None if !roll.is_open() => break roll,
                    None => {}
                }
            }
            self.lines
                .wait(self.deadline.slice().min(setback.time_left().unwrap_or(Duration::MAX)));
        };
        if self.members.is_empty() {
            self.members = answers.iter().map(|(&id, answer)| (id, answer.rank)).collect();
            // Before anybody goes on, who may next call this port for another purpose.
            self.lines.keep_only(|id| answers.contains_key(id));
        }
        self.lines.send(self.members.keys(), &roll);
        Ok(roll)
    }

    /// Rank 0 may not listen yet, or may have been interrupted and come again, so this tries again.
    fn follow(&mut self, own: &Answer) -> Result<Roll> {
        let (mut pause, mut was_there) = (Pause::new(self.seat.size), false);
        loop {
            let line = match self.members.first_key_value() {
                Some((&id, _)) => Ok(id),
                None => match self.place.call(
                    &self.lines.poller,
                    self.connect_timeout,
                    &self.deadline,
                )? {
                    Ok(socket) => Ok(self.lines.add(socket, true)?),
                    Err(words) => Err(words),
                },
            };
            let cause = match line.map(|id| (id, self.ask(id, own))) {
                Ok((id, asked)) => match asked? {
                    Some(Ok(roll)) => {
                        self.members.insert(id, 0);
                        return Ok(roll);
                    }
                    Some(Err(_)) if own.follows != 0 => return Err(cannot_join(self.deserted(0))),
                    Some(Err(fault @ (Fault::HungUp | Fault::Silent))) => {
                        was_there |= self.lines.was_proved;
                        format!("what listens there took the call and {fault}")
                    }
                    Some(Err(fault)) => {
                        let (place, origin) = (&self.place, self.place.origin);
                        return Err(cannot_join(format!(
                            "cannot meet at {place}, which {origin} names: what listens there {fault}"
                        )));
                    }
                    None => "what listens there took the call, and does not answer".into(),
                },
                Err(words) => words,
            };
            if self.deadline.has_passed()? {
                return Err(if was_there {
                    cannot_join(self.deserted(0))
                } else {
                    self.late(&[0], Some(cause))
                });
            }
            pause.take(&self.deadline)?;
        }
    }

    /// `None` if nothing came in time.
    fn ask(&mut self, id: LineId, own: &Answer) -> Result<Option<Result<Roll, Fault>>> {
        let ask = |lines: &mut Lines, deadline: Deadline| {
            lines.send([&id], own);
            deadline.wait(|slice| {
                lines.wait(slice);
                Ok(lines.next::<Roll>()?.map(|(_, roll)| roll))
            })
        };
        let patience = self.deadline.left().max(Duration::from_millis(200));
        let mut answer = ask(&mut self.lines, self.deadline.renewed(patience))?;
        if answer.is_none() && self.lines.is_proved(id) {
            answer = ask(&mut self.lines, self.deadline.renewed(LINGER))?;
        }
        match &answer {
            Some(Ok(roll))
                if matches!(roll.state, State::Complete(_)) && !roll.heard.contains(&own.nonce) =>
            {
                Err(garbled(0))
            }
            _ => Ok(answer),
        }
    }

    fn deserted(&self, rank: Rank) -> String {
        format!("{} {rank} left the meeting at {}; see its own output", self.who.noun(), self.place)
    }

    /// `cause` is what a caller knows of why it has not reached the root.
    fn late(&self, ranks: &[Rank], cause: Option<String>) -> Error {
        let is_root = self.seat.rank == 0;
        let doubt = || {
            self.place
                .doubt()
                .map(|words| format!("{} 0 must run there, but {words}", self.who.noun()))
        };
        let cause = cause.or(self.lines.turned_away.clone()).or_else(|| is_root.then(doubt)?);
        let cause = cause.map(|words| format!("; {words}")).unwrap_or_default();
        let way = format!("at the root {}, which {} names,", self.place, self.place.origin);
        match self.who {
            Who::Ranks => late(ranks, &way, &cause),
            Who::Nodes => cannot_join(format!(
                "{} did not come to meet {way} within `start_timeout`; start `spinwire run` on \
                 every node, or raise that setting{cause}",
                name_all("node", ranks)
            )),
        }
    }
}

impl AllGather for Root {
    fn all_gather(&mut self, block: &[u8]) -> Result<Vec<Vec<u8>>> {
        let own = Answer::new(self.who, self.seat, self.follows, block)?;
        let roll = if own.rank == 0 { self.lead(&own) } else { self.follow(&own) }?;
        self.follows = roll.round;
        roll.blocks(self.seat.size, |ranks| self.late(ranks, None))
    }
}
