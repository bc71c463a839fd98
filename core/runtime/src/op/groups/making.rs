//! The operations that make a group from another.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::sync::Arc;

use spinwire_engine::layout::Layout;

use super::{Call, Collecting, Joined, Kind, Roster};
use crate::driver::{Driver, Event};
use crate::error::{Error, ErrorKind, Result};
use crate::groups::{self, Cause, Ranks};
use crate::in_flight::InFlight;
use crate::message::Rank;
use crate::op::{Detach, Interest, Operation, Raw, Slot};
use crate::progress::Lock;

/// Stands for no colour.
const NO_COLOR: i64 = -1;

enum Stage {
    /// The members exchange their colours and keys, under this number.
    Sorting(Collecting<Box<[[i64; 2]]>>, u64),
    Agreeing,
    SettingUp(Joined),
    Over(Result<Option<Joined>>),
}

struct Making {
    lock: Arc<Lock>,
    /// The place of the group that it is made from.
    index: u32,
    parent: Roster,
    stage: Stage,
}

/// Each is for the threads that may use the endpoint, and so is its result.
impl Joined {
    /// See [`Group::split`](crate::Group::split).
    pub fn split(
        &self,
        color: Option<u32>,
        key: i64,
    ) -> impl Detach<Output = Option<Joined>> + use<> {
        let choices = vec![[color.map_or(NO_COLOR, i64::from), key]; self.roster.size() as usize];
        let mut choices = InFlight::new(choices.into_boxed_slice());
        // SAFETY: the collective keeps the box, and nothing else uses that meanwhile.
        let output = unsafe {
            let room = choices.destination();
            Layout::contiguous(room.as_ptr(), room.len())
        };
        let started = self.lock.with(|driver| {
            let number = groups::with(driver, self.index, |_, group| Ok(group.next_number()))?;
            let call = Call { output, is_split: true, ..Call::new(Kind::Allgather) };
            groups::start(driver, self.index, call, Slot::Spare).map(|id| (id, number))
        });
        self.making(match started {
            Ok((id, number)) => {
                Stage::Sorting(Collecting::holding(self.raw(), id, choices), number)
            }
            Err(error) => {
                drop(choices.into_inner());
                Stage::Over(Err(error))
            }
        })
    }

    /// See [`Group::subgroup`](crate::Group::subgroup).
    pub fn subgroup(&self, ranks: &[Rank]) -> impl Detach<Output = Joined> + use<> {
        let made = self.check_list(ranks).and_then(|members| {
            let list = self.roster.derive("list", ranks.iter().map(|&rank| rank.into()));
            let earlier = self.lock.with(|driver| Ok(driver.groups.count_making(list)))?;
            self.making(Stage::Agreeing).join(
                self.roster.derive("subgroup", [list, earlier]),
                members,
                None,
            )
        });
        Certain(self.making(made.map_or_else(|error| Stage::Over(Err(error)), Stage::SettingUp)))
    }

    /// See [`Group::shrink`](crate::Group::shrink). The group must outlast the operation.
    pub fn shrink(self: &Arc<Self>) -> impl Detach<Output = Joined> + use<> {
        Keeping(Certain(self.making(Stage::Agreeing)), self.clone())
    }

    fn making(&self, stage: Stage) -> Making {
        Making { lock: self.lock.clone(), index: self.index, parent: self.roster.clone(), stage }
    }

    /// Gives the ranks that a list has in the job.
    fn check_list(&self, ranks: &[Rank]) -> Result<Vec<Rank>> {
        let members =
            ranks.iter().map(|&rank| self.roster.job_rank(rank)).collect::<Result<_>>()?;
        let (mut seen, own) = (HashSet::new(), self.roster.rank());
        let words = match ranks.iter().find(|&rank| !seen.insert(rank)) {
            Some(twice) => format!("the list has rank {twice} twice; name each member once"),
            None if !seen.contains(&own) => {
                format!("the list lacks this rank, {own}; only a new group's members make it")
            }
            None => return Ok(members),
        };
        Err(Error::new(ErrorKind::InvalidArgument, words))
    }
}

impl Making {
    /// Adds a group of these ranks of the job, with our number for it if we have one.
    fn join(&self, id: u64, members: Vec<Rank>, number: Option<u32>) -> Result<Joined> {
        let (index, roster) = self.lock.with(|driver| {
            let number = number.unwrap_or_else(|| driver.groups.new_number());
            let roster = Roster::new(id, number, members, driver.engine.config().rank);
            Ok((groups::add(driver, roster.clone())?, roster))
        })?;
        Ok(Joined { lock: self.lock.clone(), index, roster })
    }

    fn sort(&self, choices: &[[i64; 2]], number: u64) -> Result<Stage> {
        let [color, _] = choices[self.parent.rank() as usize];
        if color == NO_COLOR {
            return Ok(Stage::Over(Ok(None)));
        }
        let mut members =
            Vec::from_iter(self.parent.members().zip(choices).filter(|it| it.1[0] == color));
        members.sort_by_key(|(_, [_, key])| *key);
        let id = self.parent.derive("split", [number, color as u64]);
        self.join(id, members.into_iter().map(|(rank, _)| rank).collect(), None)
            .map(Stage::SettingUp)
    }

    /// Runs `check` on a group. Until that gives something, it is to wait for a change.
    fn check<T>(
        &self,
        index: u32,
        mut check: impl FnMut(&mut Driver, &mut groups::Group) -> Option<T>,
    ) -> Result<Result<T, Interest>> {
        self.lock.with(|driver| {
            if let Some(found) =
                groups::with(driver, index, |driver, group| Ok(check(driver, group)))?
            {
                return Ok(Ok(found));
            }
            // What the look has started may have ended at once.
            let is_new = driver.groups.get(index).is_some_and(|group| group.is_idle());
            Ok(Err(Event::Peers(driver.peer_changes().wrapping_sub(is_new.into())).into()))
        })
    }

    /// Gives what to wait for, unless it has gone on to another stage.
    fn step(&mut self, raw: Raw<'_>) -> Result<Option<Interest>> {
        self.stage = match &mut self.stage {
            Stage::Sorting(collecting, number) => {
                if let Some(interest) = collecting.poll(raw) {
                    return Ok(Some(interest));
                }
                collecting.finish(raw)?;
                let (choices, number) = (collecting.take_keeper().expect("it has ended"), *number);
                self.sort(&choices, number)?
            }
            Stage::Agreeing => match self.check(self.index, |driver, group| group.agree(driver))? {
                Err(interest) => return Ok(Some(interest)),
                Ok(survivors) => {
                    let own = self.parent.at(self.parent.rank() as usize);
                    let words =
                        "the others have lost their links to this rank, and go on without it";
                    let found = survivors.members.iter().find(|member| member.0 == own);
                    let &(_, number) =
                        found.ok_or_else(|| Error::new(ErrorKind::PeerLost, words))?;
                    let (members, numbers): (_, Vec<_>) = survivors.members.into_iter().unzip();
                    // Its setup is left to its first collective, as it could fail for only some.
                    let group = self.join(survivors.id, members, Some(number))?;
                    group.roster.set_numbers(numbers.into_iter());
                    Stage::Over(Ok(Some(group)))
                }
            },
            &mut Stage::SettingUp(Joined { index, .. }) => {
                match self.check(index, |_, group| group.make())? {
                    Err(interest) => return Ok(Some(interest)),
                    Ok(made) => match std::mem::replace(&mut self.stage, Stage::Agreeing) {
                        Stage::SettingUp(group) => Stage::Over(made.map(|()| Some(group))),
                        _ => unreachable!("it has just been matched"),
                    },
                }
            }
            Stage::Over(_) => return Ok(None),
        };
        Ok(None)
    }
}

impl Operation for Making {
    type Output = Option<Joined>;

    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        while !matches!(self.stage, Stage::Over(_)) {
            match self.step(raw) {
                Ok(None) => {}
                Ok(interest) => return interest,
                Err(error) => self.stage = Stage::Over(Err(error)),
            }
        }
        None
    }

    fn finish(&mut self, _: Raw<'_>) -> Result<Option<Joined>> {
        match std::mem::replace(&mut self.stage, Stage::Over(Err(ErrorKind::Cancelled.into()))) {
            Stage::Over(result) => result.map_err(groups::as_timeout),
            _ => unreachable!("it has a result"),
        }
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        if let Stage::Sorting(collecting, _) = &mut self.stage {
            collecting.detach(raw);
        }
        self.stage = Stage::Over(Err(ErrorKind::Cancelled.into()));
        None
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        while self.poll(raw).is_some() {
            match &mut self.stage {
                Stage::Sorting(collecting, _) => collecting.expire(raw)?,
                Stage::SettingUp(group) => {
                    return self.lock.with(|driver| {
                        groups::with(driver, group.index, |driver, group| {
                            let cause = Cause::TimedOut(driver.engine.config().rank);
                            group.break_from(driver, 0, cause);
                            Err(groups::as_timeout(group.describe(driver, cause)))
                        })
                    });
                }
                _ => {
                    return self.lock.with(|driver| {
                        let ranks = groups::with(driver, self.index, |_, group| {
                            Ok(group.agreement_awaits())
                        })?;
                        let words = format!(
                            "timed out waiting for {} to call shrink; calling it again goes on",
                            Ranks(ranks)
                        );
                        Err(Error::new(ErrorKind::Timeout, words))
                    });
                }
            }
        }
        Ok(())
    }
}

impl Detach for Making {}

/// A making that cannot end without a group.
struct Certain(Making);

/// An operation, and what must outlast it.
struct Keeping<O>(O, #[expect(dead_code, reason = "held for its drop")] Arc<Joined>);

macro_rules! forward {
    ($($type:ty: $finish:expr),*) => {$(
        impl Operation for $type {
            type Output = Joined;

            fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
                self.0.poll(raw)
            }

            fn finish(&mut self, raw: Raw<'_>) -> Result<Joined> {
                self.0.finish(raw).map($finish)
            }

            fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
                self.0.cancel(raw)
            }

            fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
                self.0.expire(raw)
            }
        }

        impl Detach for $type {}
    )*};
}
forward!(Certain: |group| group.expect("we are a member"), Keeping<Certain>: |group| group);
