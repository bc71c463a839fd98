//! Where an algorithm leaves the transfers that it needs, for whoever polls it to carry out.
#![allow(unsafe_code)]

use core::cell::{Cell, RefCell, RefMut};
use core::future::poll_fn;
use core::task::Poll;

use crate::layout::Spread;
use crate::request::RequestId;

/// How many transfers a member has under way at most.
pub(super) const WINDOW: usize = 16;

/// A message to or from another member. Those between two members match in order.
#[derive(Debug)]
pub struct Transfer {
    /// Its rank in the group.
    pub member: usize,
    /// Otherwise it is a receive.
    pub is_send: bool,
    /// Good for as long as the algorithm's future is, which must so outlast the transfer.
    pub bytes: Spread<'static>,
    /// A shorter message will do.
    pub may_be_short: bool,
    /// Whoever polls moves it on.
    pub state: State,
}

/// How far a [`Transfer`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It has yet to start.
    Wanted,
    /// It has this request.
    Started(RequestId),
    /// It has moved so many bytes.
    Done(usize),
    /// The other member is gone. Only an agreement is polled after that.
    Lost,
}

/// One member's, for one group.
#[derive(Debug, Default)]
pub struct Desk {
    transfers: RefCell<heapless::Vec<Transfer, WINDOW>>,
    /// The hosts whose members are known to have come to this collective: the first, and how many.
    pub(super) heard: Cell<(usize, usize)>,
}

impl Desk {
    /// The transfers that the algorithm waits for.
    pub fn transfers(&self) -> RefMut<'_, [Transfer]> {
        RefMut::map(self.transfers.borrow_mut(), |all| &mut all[..])
    }

    /// Forgets those of a future that has been dropped.
    pub fn clear(&self) {
        self.transfers.borrow_mut().clear();
    }

    pub(super) fn post(&self, member: usize, is_send: bool, bytes: Spread<'_>, may_be_short: bool) {
        // SAFETY: only the lifetime changes. Every algorithm settles before its bytes go.
        let bytes = unsafe { core::mem::transmute::<Spread<'_>, Spread<'static>>(bytes) };
        let transfer = Transfer { member, is_send, bytes, may_be_short, state: State::Wanted };
        self.transfers.borrow_mut().push(transfer).expect("it settles in time");
    }

    /// Both ends know the length, so no bytes need no message.
    pub(super) fn send(&self, member: usize, bytes: Spread<'_>) {
        if !bytes.is_empty() {
            self.post(member, true, bytes, false);
        }
    }

    pub(super) fn receive(&self, member: usize, room: Spread<'_>) {
        if !room.is_empty() {
            self.post(member, false, room, false);
        }
    }

    /// Waits for every transfer, and shows each to `each`.
    pub(super) fn settle_with(&self, mut each: impl FnMut(&Transfer)) -> impl Future<Output = ()> {
        poll_fn(move |_| {
            let mut all = self.transfers.borrow_mut();
            if all.iter().any(|it| matches!(it.state, State::Wanted | State::Started(_))) {
                return Poll::Pending;
            }
            all.iter().for_each(&mut each);
            all.clear();
            Poll::Ready(())
        })
    }

    pub(super) fn settle(&self) -> impl Future<Output = ()> {
        self.settle_with(|_| {})
    }

    pub(super) fn is_full(&self) -> bool {
        self.transfers.borrow().len() + 2 > WINDOW
    }

    /// Makes room for a send and a receive. Members that wait like this cannot deadlock if all post
    /// their transfers in one common order.
    pub(super) async fn make_room(&self) {
        if self.is_full() {
            self.settle().await;
        }
    }
}
