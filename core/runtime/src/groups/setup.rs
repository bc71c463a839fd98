//! How a new group finds out which members share a host, and gives those their boards.
//!
//! All exchange a card. Those whose cards name the same host attach each other's boards, which are
//! windows until then. All then tell whether that worked. A host on which it did not counts as one
//! host for each of its members, so no guess can make a group wrong.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use spinwire_engine::PeerId;
use spinwire_engine::collective::{Board, Call, Hosts, Kind};
use spinwire_engine::layout::Layout;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Roster;
use super::runner::{Boards, LIMITS, Runner};
use crate::driver::Driver;
use crate::error::Result;
use crate::op::windows::{Key, Rights, attach, opened};
use crate::settings::ReductionOrder;
use crate::sys::{Mapping, SparseFile, host, scheduler};
use crate::transport::TransportKind;
use crate::transport::attaching::Way;

const BOARD_BYTES: usize = Board::bytes(LIMITS.cell);

/// What a member says of itself. Those of others are untrusted.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Card {
    /// 0 if it has no board.
    host: u64,
    key: Key,
    number: u32,
    can_be_fenced: u16,
    needs_rank_order: u16,
}

enum Stage {
    New,
    Greeting,
    /// Each asking is for one of the others on our host.
    Attaching(Vec<(usize, attach::Asking)>),
    Confirming,
}

pub(super) struct Setup {
    stage: Stage,
    cards: Vec<Card>,
    /// By member, the first whose card names the same host.
    leaders: Vec<usize>,
    /// By member, 1 if it has all the boards of its host.
    confirmations: Vec<u8>,
    /// Our board, and its name as a window.
    own: Option<(u64, Arc<SparseFile>)>,
    others: HashMap<usize, Mapping>,
}

/// What a setup needs next.
pub(super) enum Next {
    Run(Call<'static>),
    Wait,
    /// It is over, and the group is to use this.
    Finish(Result<Runner>),
}

/// A runner for which each member has a host of its own.
pub(super) fn flat_runner(roster: &Roster) -> Result<Runner> {
    Runner::new(roster.rank() as usize, hosts_of(roster, |member| member), Boards::default())
}

fn hosts_of(roster: &Roster, leader_of: impl Fn(usize) -> usize) -> (Vec<u32>, usize) {
    let mut table = vec![0; Hosts::table_len(roster.size() as usize)];
    let count = Hosts::fill(&mut table, leader_of);
    (table, count)
}

/// What the others may do to a board. A group of two has a line that both write.
fn rights(roster: &Roster) -> Rights {
    if roster.size() == 2 { Rights::READ | Rights::WRITE } else { Rights::READ }
}

/// An allgather in place.
fn exchange<T: FromBytes + IntoBytes>(all: &mut [T]) -> Next {
    // SAFETY: the group keeps its setup, which leaves these alone, until the call has ended.
    let output = unsafe { Layout::contiguous(all.as_mut_ptr().cast(), size_of_val(all)) };
    Next::Run(Call { output, ..Call::new(Kind::Allgather) })
}

impl Setup {
    pub fn new() -> Self {
        let (cards, leaders, confirmations, others) = Default::default();
        Self { stage: Stage::New, cards, leaders, confirmations, own: None, others }
    }

    /// Whether all members are known to have come.
    pub fn is_complete(&self) -> bool {
        !matches!(self.stage, Stage::New | Stage::Greeting)
    }

    /// Call it first, and then whenever it has no call running.
    pub fn next(&mut self, driver: &mut Driver, roster: &Roster) -> Next {
        let (rank, size) = (roster.rank() as usize, roster.size() as usize);
        match &mut self.stage {
            Stage::New => {
                self.cards = vec![Card::new_zeroed(); size];
                self.cards[rank] = self.own_card(driver, roster);
                self.stage = Stage::Greeting;
                exchange(&mut self.cards)
            }
            Stage::Greeting => {
                roster.set_numbers(self.cards.iter().map(|card| card.number));
                self.find_leaders(roster);
                if self.leaders.iter().copied().eq(0..size) {
                    return self.finish(driver, roster);
                }
                let others = self.on_our_host(rank).filter(|&member| member != rank);
                let ask = |member: usize| {
                    (member, attach::Asking::new(roster.at(member), self.cards[member].key))
                };
                self.stage = Stage::Attaching(others.map(ask).collect());
                self.next(driver, roster)
            }
            Stage::Attaching(askings) => {
                askings.retain_mut(|(member, asking)| match asking.check(driver) {
                    Ok(Continue(_)) => true,
                    Ok(Break(reached)) => {
                        attach::detach(driver, roster.at(*member), reached.attachment);
                        if let Way::Mapped(mapped) = reached.way
                            && mapped.memory().len() >= BOARD_BYTES as u64
                            && Rights::from_bits(mapped.memory().rights().into()).ok()
                                == Some(rights(roster))
                        {
                            self.others.insert(*member, mapped.into_mapping());
                        }
                        false
                    }
                    // If it is gone, the next exchange finds that.
                    Err(_) => false,
                });
                if !askings.is_empty() {
                    return Next::Wait;
                }
                self.confirmations = vec![0; size];
                self.confirmations[rank] =
                    (self.others.len() + 1 == self.on_our_host(rank).count()).into();
                self.stage = Stage::Confirming;
                exchange(&mut self.confirmations)
            }
            Stage::Confirming => self.finish(driver, roster),
        }
    }

    fn own_card(&mut self, driver: &mut Driver, roster: &Roster) -> Card {
        let settings = &driver.connector.settings;
        let mut card = Card {
            number: roster.number(),
            can_be_fenced: scheduler::accept_remote_fences().into(),
            needs_rank_order: (settings.reduction_order == ReductionOrder::Ranks).into(),
            ..Card::new_zeroed()
        };
        let place = if settings.shm_dir.is_some() { host::kernel_id() } else { host::place() };
        let rights = rights(roster);
        // Without a board we only lose speed, as `explain` shows.
        if let Some(place) =
            place.filter(|_| roster.size() > 1 && settings.ban(TransportKind::Shm).is_none())
            && let Ok(file) = opened::allocate_file(BOARD_BYTES, rights)
            && let Ok(name) = opened::share(driver, &file, BOARD_BYTES, rights)
        {
            (card.host, card.key) =
                (roster.derive(&place, []) | 1, Key::new(name, BOARD_BYTES, rights));
            self.own = Some((name, file));
        }
        card
    }

    fn find_leaders(&mut self, roster: &Roster) {
        // For each host, the leader that takes further members, and how many it has.
        let mut open = HashMap::new();
        let leader_of = |(member, card): (usize, &Card)| {
            let (leader, count) = open.entry(card.host).or_insert((member, 0));
            if card.host == 0 || *count == LIMITS.most_on_host() {
                (*leader, *count) = (member, 0);
            }
            *count += 1;
            *leader
        };
        self.leaders = self.cards.iter().enumerate().map(leader_of).collect();
        self.keep_order(roster);
    }

    /// Gives up the boards if a member asks for the order of ranks, and they would change it.
    fn keep_order(&mut self, roster: &Roster) {
        let (table, count) = hosts_of(roster, |member| self.leaders[member]);
        if self.cards.iter().any(|card| card.needs_rank_order != 0)
            && !Hosts::new(&table, count).keeps_order()
        {
            self.leaders = (0..self.cards.len()).collect();
        }
    }

    fn on_our_host(&self, rank: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.leaders.len()).filter(move |&member| self.leaders[member] == self.leaders[rank])
    }

    fn finish(&mut self, driver: &mut Driver, roster: &Roster) -> Next {
        let rank = roster.rank() as usize;
        let mut has_failed = vec![false; self.leaders.len()];
        for (&leader, &confirmation) in self.leaders.iter().zip(&self.confirmations) {
            has_failed[leader] |= confirmation != 1;
        }
        for (member, leader) in self.leaders.iter_mut().enumerate() {
            *leader = if has_failed[*leader] { member } else { *leader };
        }
        self.keep_order(roster);
        let (members, mut boards) = (Vec::from_iter(self.on_our_host(rank)), Boards::default());
        let own = self.end(driver).and_then(Arc::into_inner).map(SparseFile::into_memory);
        if let Some(own) = own.filter(|_| members.len() > 1) {
            self.others.insert(rank, own);
            boards = Boards {
                mappings: members.iter().filter_map(|member| self.others.remove(member)).collect(),
                owners: members.iter().map(|&member| PeerId(roster.at(member))).collect(),
                own: members.partition_point(|&member| member < rank),
                can_fence: members.iter().all(|&member| self.cards[member].can_be_fenced != 0),
                are_writable_pair: rights(roster) != Rights::READ,
            };
        }
        Next::Finish(Runner::new(rank, hosts_of(roster, |member| self.leaders[member]), boards))
    }

    /// Ends all that it has begun, and gives our board. Those who have mapped that keep it.
    pub fn end(&mut self, driver: &mut Driver) -> Option<Arc<SparseFile>> {
        if let Stage::Attaching(askings) = &mut self.stage {
            askings.drain(..).for_each(|(_, mut asking)| asking.give_up(driver));
        }
        let (name, file) = self.own.take()?;
        opened::close(driver, name);
        Some(file)
    }
}
