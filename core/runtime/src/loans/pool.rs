//! Hands out spans of an endpoint's pool, lowest first, so that the same cache lines are reused.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use spinwire_engine::{Engine, Lease, Lent, RequestId, Source};

use super::Loan;
use super::sharing::{Lender, Place};
use crate::sys::SparseFile;

/// How many loans can be out at once.
pub(crate) const MAX_LOANS: usize = 1024;

const LINE: usize = 64;

/// Looking for returned loans reads lines that peers write, so small loans share one look.
const BYTES_PER_LOOK: usize = 16 << 10;
const LOANS_PER_LOOK: usize = 32;

/// What a [`Loan`] keeps alive.
struct Pages {
    file: SparseFile,
    /// By ticket, whether its `Loan` exists.
    held: [AtomicBool; MAX_LOANS],
}

struct Block {
    start: usize,
    end: usize,
    ticket: usize,
    user: User,
}

/// Who has a block, besides the holder of its `Loan`.
enum User {
    Nobody,
    Request(RequestId),
    Peer { lender: Arc<Lender>, receipt: u64 },
}

pub(crate) struct Pool {
    /// With RDMA devices. It is first, so that it ends before the pages can.
    pub registration: Option<Box<dyn Send>>,
    pages: Arc<Pages>,
    /// In order of address. This and `tickets` never grow.
    blocks: Vec<Block>,
    tickets: Vec<usize>,
    /// The search for a gap starts before this block.
    cursor: usize,
    /// How much more may be handed out before looking for returns.
    until_look: usize,
    lenders: Vec<Arc<Lender>>,
    lendings: u64,
}

impl Pool {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let file = SparseFile::map(bytes.next_multiple_of(LINE).max(LINE))?;
        Ok(Self {
            registration: None,
            pages: Arc::new(Pages { file, held: [const { AtomicBool::new(false) }; _] }),
            blocks: Vec::with_capacity(MAX_LOANS),
            tickets: (0..MAX_LOANS).rev().collect(),
            cursor: 0,
            until_look: 0,
            lenders: Vec::new(),
            lendings: 0,
        })
    }

    pub fn bytes(&self) -> Source<'_> {
        let memory = self.pages.file.memory();
        // SAFETY: that is the mapping.
        unsafe { Source::from_raw(memory.start().as_ptr(), memory.len()) }
    }

    /// How many loans are out, and their bytes.
    pub fn usage(&self) -> (usize, usize) {
        (self.blocks.len(), self.blocks.iter().map(|block| block.end - block.start).sum())
    }

    /// `None` if there is no room at present.
    pub fn take(&mut self, len: usize, engine: &Engine<'_>) -> io::Result<Option<Loan>> {
        let span = len.max(1).next_multiple_of(LINE);
        self.until_look = self.until_look.saturating_sub(span.max(BYTES_PER_LOOK / LOANS_PER_LOOK));
        let gap = (self.until_look > 0).then(|| self.find_gap(span)).flatten().or_else(|| {
            self.collect(engine);
            self.find_gap(span)
        });
        let Some((index, start)) = gap else { return Ok(None) };
        self.pages.file.reserve(start + span)?;
        let Some(ticket) = self.tickets.pop() else { return Ok(None) };
        self.blocks.insert(index, Block { start, end: start + span, ticket, user: User::Nobody });
        self.cursor = index + 1;
        self.pages.held[ticket].store(true, Relaxed);
        let bytes = self.bytes().skip(start).take(len);
        let owner = Arc::into_raw(self.pages.clone()).cast();
        // SAFETY: `owner` keeps the bytes mapped until `let_go` takes it back.
        Ok(Some(Loan(unsafe {
            Lease::new(Source::from_raw(bytes.as_ptr(), len), let_go, owner, ticket as u64)
        })))
    }

    /// The index that a new block would have, and its start.
    fn find_gap(&self, span: usize) -> Option<(usize, usize)> {
        let start_at = |index: usize| index.checked_sub(1).map_or(0, |last| self.blocks[last].end);
        let end_at =
            |index| self.blocks.get(index).map_or(self.bytes().len(), |next: &Block| next.start);
        let fits = |&index: &usize| end_at(index) - start_at(index) >= span;
        let index = (self.cursor..=self.blocks.len()).find(fits)?;
        (!self.tickets.is_empty()).then(|| (index, start_at(index)))
    }

    /// Frees the blocks that nobody has any more.
    fn collect(&mut self, engine: &Engine<'_>) {
        (self.cursor, self.until_look) = (0, BYTES_PER_LOOK);
        self.blocks.retain(|block| {
            let is_used = match &block.user {
                User::Nobody => false,
                User::Request(id) => engine.result(*id) == Ok(None),
                User::Peer { lender, receipt } => !lender.has_back(*receipt),
            };
            // Pairs with the store in `let_go`.
            let stays = is_used || self.pages.held[block.ticket].load(Acquire);
            if !stays {
                self.tickets.push(block.ticket);
            }
            stays
        });
    }

    /// Takes back what departed peers had, once they can no longer be reading it.
    pub fn sweep(&mut self, engine: &Engine<'_>) {
        let before = self.lenders.len();
        self.lenders.retain(|lender| !lender.check_for_end());
        if self.lenders.len() < before {
            self.collect(engine);
        }
    }

    fn block_of(&mut self, bytes: Source<'_>) -> Option<&mut Block> {
        let start = bytes.as_ptr().addr().wrapping_sub(self.bytes().as_ptr().addr());
        let index = self.blocks.binary_search_by_key(&start, |block| block.start).ok()?;
        Some(&mut self.blocks[index])
    }

    pub fn owns(&self, loan: Source<'_>) -> bool {
        loan.as_ptr().addr().wrapping_sub(self.bytes().as_ptr().addr()) < self.bytes().len()
    }

    /// Keeps a loan's block until a request has ended, unless a peer has it by now.
    pub fn hold_for(&mut self, loan: Source<'_>, request: RequestId) {
        if let Some(Block { user: user @ (User::Nobody | User::Request(_)), .. }) =
            self.block_of(loan)
        {
            *user = User::Request(request);
        }
    }

    /// `share` passes the descriptors that the peer needs to [`Borrower`](super::Borrower).
    pub fn new_lender(
        &mut self,
        share: impl FnOnce([BorrowedFd<'_>; 3]) -> io::Result<()>,
    ) -> io::Result<Arc<Lender>> {
        let lender = Arc::new(Lender::new(self.pages.file.as_fd(), share)?);
        self.lenders.push(lender.clone());
        Ok(lender)
    }

    /// Gives a loan's block to a peer, if `send` can tell it where that is.
    pub fn lend(
        &mut self,
        lender: &Arc<Lender>,
        bytes: Source<'_>,
        send: impl FnOnce(Place) -> bool,
    ) -> Lent {
        self.lendings += 1;
        let serial = self.lendings * MAX_LOANS as u64;
        let Some(block) = self.block_of(bytes) else { return Lent::Unable };
        let receipt = serial + block.ticket as u64;
        if !send(Place { start: block.start as u64, len: bytes.len() as u64, receipt }) {
            return Lent::Later;
        }
        block.user = User::Peer { lender: lender.clone(), receipt };
        Lent::Done
    }
}

/// # Safety
/// `owner` must be a count on [`Pages`] that is not used again.
unsafe fn let_go(owner: *const (), ticket: u64) {
    // SAFETY: as promised.
    let pages = unsafe { Arc::from_raw(owner.cast::<Pages>()) };
    // Pairs with the load in `collect`.
    pages.held[ticket as usize].store(false, Release);
}
