//! The memory that a group's algorithms use, and the one future that runs them all, so that no call
//! allocates.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{compiler_fence, fence};
use std::task::{Context, Poll, Waker};

use spinwire_engine::PeerId;
use spinwire_engine::collective::{
    Board, Brief, Call, Desk, Disagreement, Hosts, Limits, Member, Vectors,
};
use spinwire_engine::layout::Spread;

use crate::error::{Error, Result};
use crate::sys::Mapping;
use crate::transport::shm::Shm;

pub(super) const LIMITS: Limits = Limits::USUAL;

/// How long a call watches the boards before it takes a request: some microseconds.
const POLLS: u32 = 256;

/// The boards of our host, in the order of their owners.
#[derive(Default)]
pub(super) struct Boards {
    pub mappings: Vec<Mapping>,
    pub owners: Vec<PeerId>,
    pub own: usize,
    /// All owners can have their cores fenced by a member that is about to sleep.
    pub can_fence: bool,
    /// There are two, and both can be written.
    pub are_writable_pair: bool,
}

struct Site {
    rank: usize,
    hosts: (Vec<u32>, usize),
    boards: Boards,
    starts: Vec<*mut u8>,
    /// By board, the request for waking that we have last met; or for our own, last made.
    wakings: Vec<Cell<u32>>,
    steps: Cell<u32>,
    publications: Cell<u32>,
    is_in_place: Cell<bool>,
    desk: Desk,
    tables: Vec<Cell<usize>>,
    scratch: Mapping,
    vectors: Vectors,
    call: Cell<Option<Call<'static>>>,
    result: Cell<Option<Result<(), Disagreement>>>,
}

pub(super) struct Runner {
    site: Rc<Site>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

fn vectors() -> Vectors {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: that has just been checked.
        return unsafe { Vectors::avx2() };
    }
    Vectors::default()
}

impl Site {
    #[inline(always)]
    fn board(&self) -> Option<Board<'_>> {
        // SAFETY: we keep the mappings, which have that size, start at a page, and are as they say.
        (!self.starts.is_empty()).then(|| unsafe {
            Board::new(&self.starts, self.boards.own, &self.steps, LIMITS.cell)
                .with_common_line(self.boards.are_writable_pair)
        })
    }

    fn member(&self) -> Member<'_> {
        let half = self.scratch.len() / 2;
        // SAFETY: we keep the mapping, and only the algorithms use it.
        let scratch = unsafe { Spread::from_raw(self.scratch.start().as_ptr(), 2 * half) };
        Member {
            rank: self.rank,
            hosts: Hosts::new(&self.hosts.0, self.hosts.1),
            board: self.board(),
            publications: &self.publications,
            desk: &self.desk,
            work: scratch.part(0, half),
            spare: scratch.part(half, half),
            tables: &self.tables,
            is_in_place: &self.is_in_place,
            limits: &LIMITS,
            vectors: self.vectors,
        }
    }

    /// Call it after publishing.
    #[inline(always)]
    fn wake_sleepers(&self, board: &Board<'_>, shm: &mut Shm) {
        // A sleeper's `membarrier` turns this into a full fence whenever it matters.
        compiler_fence(SeqCst);
        for (place, met) in self.wakings.iter().enumerate() {
            if board.waking_request(place) != met.get() {
                return self.wake_if_last(shm);
            }
        }
    }

    /// Nobody can go on until all have published.
    #[cold]
    fn wake_if_last(&self, shm: &mut Shm) {
        // Pairs with itself: of two that publish last, at least one sees the other.
        fence(SeqCst);
        let Some(board) = self.board().filter(|board| board.awaited().next().is_none()) else {
            return;
        };
        for (place, met) in self.wakings.iter().enumerate() {
            let request = board.waking_request(place);
            if met.replace(request) != request {
                shm.wake(self.boards.owners[place]);
            }
        }
    }
}

impl Runner {
    /// `hosts` has a filled table, and the number of hosts.
    pub fn new(rank: usize, hosts: (Vec<u32>, usize), boards: Boards) -> Result<Self> {
        let size = Hosts::new(&hosts.0, hosts.1).size();
        let scratch = Mapping::private(2 * LIMITS.scratch_bytes(size));
        let site = Rc::new(Site {
            rank,
            hosts,
            starts: boards.mappings.iter().map(|mapping| mapping.start().as_ptr()).collect(),
            wakings: vec![Cell::new(0); boards.mappings.len()],
            boards,
            steps: Cell::new(0),
            publications: Cell::new(0),
            is_in_place: Cell::new(false),
            desk: Desk::default(),
            tables: vec![Cell::new(0); Limits::tables_len(size)],
            scratch: scratch.map_err(|cause| Error::system("map a group's scratch", cause))?,
            vectors: vectors(),
            call: Cell::new(None),
            result: Cell::new(None),
        });
        let ours = site.clone();
        let future = Box::pin(async move {
            let member = ours.member();
            loop {
                let call = poll_fn(|_| ours.call.take().map_or(Poll::Pending, Poll::Ready)).await;
                ours.result.set(Some(member.run(&call).await));
            }
        });
        Ok(Self { site, future })
    }

    pub fn member(&self) -> Member<'_> {
        self.site.member()
    }

    pub fn desk(&self) -> &Desk {
        &self.site.desk
    }

    /// The last call must have had its result.
    pub fn begin(&self, call: Call<'static>) {
        self.site.call.set(Some(call));
    }

    /// Says whether it has moved on its board, and gives the call's result once.
    pub fn resume(&mut self, shm: &mut Shm) -> (bool, Option<Result<(), Disagreement>>) {
        let site = &*self.site;
        let before = (site.publications.get(), site.steps.get());
        _ = self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        if let Some(board) = site.board().filter(|_| site.publications.get() != before.0) {
            site.wake_sleepers(&board, shm);
        }
        ((site.publications.get(), site.steps.get()) != before, site.result.take())
    }

    /// Carries out a call if all members are on our host, and that takes a moment. After `false` it
    /// must be the next to [begin](Self::begin), unless it fails its checks. `meanwhile` runs before it waits.
    #[inline(always)]
    pub fn try_now(
        &self,
        call: &Call<'_>,
        may_spin: bool,
        shm: &mut Shm,
        meanwhile: impl FnOnce(),
    ) -> bool {
        let site = &*self.site;
        let Some(board) = site.board().filter(|_| site.hosts.1 == 1) else { return false };
        let polls = if may_spin { POLLS } else { 1 };
        match Brief::of(call, &board, site.vectors) {
            Some(brief) => brief.try_now(
                &board,
                polls,
                #[inline(always)]
                || {
                    site.wake_sleepers(&board, shm);
                    meanwhile();
                },
            ),
            None => {
                meanwhile();
                self.try_any(call, polls, shm)
            }
        }
    }

    #[inline(never)]
    fn try_any(&self, call: &Call<'_>, polls: u32, shm: &mut Shm) -> bool {
        let site = &*self.site;
        site.board().is_some_and(|board| {
            Member::try_now(&board, site.vectors, call, polls, || site.wake_sleepers(&board, shm))
        })
    }

    /// If we wait on the board: asks to be woken, and says whether the others can be fenced.
    pub fn request_waking(&self) -> Option<bool> {
        let board = self.site.board().filter(|board| board.awaited().next().is_some())?;
        let own = &self.site.wakings[self.site.boards.own];
        own.set(own.get().wrapping_add(1));
        board.request_waking(own.get());
        Some(self.site.boards.can_fence)
    }

    /// The members that we wait for on the board.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        let member = self.member();
        let on_host = member.hosts.members_of(member.hosts.host_of(member.rank));
        member.board.into_iter().flat_map(Board::awaited).map(|place| on_host[place] as usize)
    }
}
