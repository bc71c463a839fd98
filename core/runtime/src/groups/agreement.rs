//! Runs the engine's agreement on who is left. It outlasts a call that times out, so that the next
//! can go on with it.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use spinwire_engine::Destination;
use spinwire_engine::collective::{Desk, State};
use zerocopy::IntoBytes;

use super::{Roster, transfers};
use crate::driver::Driver;
use crate::message::Rank;

/// By member, whether it is alive, and its number for the new group.
type Lists = (Vec<u8>, Vec<u32>);

pub(super) struct Agreement {
    tag: u64,
    desk: Rc<Desk>,
    /// Until it is over.
    future: Option<Pin<Box<dyn Future<Output = Lists>>>>,
    lists: Cell<Lists>,
}

/// What the members of a group have agreed on.
pub(crate) struct Survivors {
    pub id: u64,
    /// Their ranks in the job, and their numbers for the new group.
    pub members: Vec<(Rank, u32)>,
}

impl Agreement {
    /// The group has had so many before. `number` is ours for the new one.
    pub fn new(roster: &Roster, earlier: u64, number: u32) -> Self {
        let (rank, size, desk) =
            (roster.rank() as usize, roster.size() as usize, Rc::<Desk>::default());
        let ours = desk.clone();
        let future = Box::pin(async move {
            let (mut alive, mut spare, mut numbers) =
                (vec![0u8; size], vec![0u8; size], vec![number; size]);
            let [list, greetings, spare] =
                [&mut alive[..], numbers.as_mut_bytes(), &mut spare[..]].map(Destination::from);
            ours.agree(rank, list.into(), greetings.into(), spare.into()).await;
            (alive, numbers)
        });
        Self {
            tag: roster.derive("agreement", [earlier]),
            desk,
            future: Some(future),
            lists: Cell::default(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.future.is_none()
    }

    /// Says whether it has moved on.
    pub fn advance(&mut self, driver: &mut Driver, roster: &Roster, is_given_up: bool) -> bool {
        let mut has_moved = false;
        if is_given_up {
            return self.future.take_if(|_| transfers::stop(driver, &self.desk)).is_some();
        }
        while let Some(future) = &mut self.future {
            let progress = transfers::advance(driver, &self.desk, roster, self.tag);
            has_moved |= progress.has_moved;
            if progress.is_pending {
                break;
            }
            if let std::task::Poll::Ready(lists) =
                future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                (self.future, has_moved) = (None, true);
                self.lists.set(lists);
                driver.groups.changes += 1;
            }
        }
        has_moved
    }

    pub fn awaited(&self) -> Vec<usize> {
        let transfers = self.desk.transfers();
        transfers
            .iter()
            .filter(|it| matches!(it.state, State::Started(_)))
            .map(|it| it.member)
            .collect()
    }

    /// It is over.
    pub fn survivors(self, roster: &Roster) -> Survivors {
        let (alive, numbers) = self.lists.into_inner();
        let all = roster.members().zip(numbers).zip(alive);
        let members =
            Vec::from_iter(all.filter(|&(_, is_alive)| is_alive == 1).map(|(member, _)| member));
        let words = members.iter().map(|&(rank, _)| rank.into()).chain([self.tag]);
        Survivors { id: roster.derive("shrink", words), members }
    }
}
