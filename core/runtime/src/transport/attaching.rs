//! Who has attached which window, and what a carrier does to make that quicker than frames.
//!
//! ```text
//! origin                              target
//!   propose; ATTACH            ->     grant
//!   accept                     <-     the grant
//!   DETACH, when it is done    ->     release
//!                              <-     withdraw; REVOKED, when the window closes
//! ```

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use spinwire_engine::PeerId;
use spinwire_engine::window::{Landing, Memory, Notice, Posted, Terms, Work};

use super::shm::{Copied, Mapped};
use crate::sys::SparseFile;

/// The topics of notices, beside [`Notice::REVOKED`].
pub(crate) mod topic {
    /// Its detail is the key's rights, and its words the key's length, the attachment's number and
    /// the carrier's offer.
    pub const ATTACH: u16 = 1;
    /// Its second word is the attachment's number.
    pub const DETACH: u16 = 2;
    /// Its first word is for the target's program.
    pub const DATA: u16 = 3;
    /// Its window is a group's id, its detail the cause, and its words the number of the first
    /// collective that fails, and the rank of the cause.
    pub const BROKEN: u16 = 4;
    /// The same, and its first word is the number of the collective that the sender waits in.
    pub const ARRIVED: u16 = 5;
}

/// One origin's hold on one window. The origin numbers it, and that is also its lane's number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Attachment {
    /// The other end.
    pub peer: PeerId,
    pub number: u32,
    pub window: u64,
}

/// What a target's carrier gives.
#[derive(Clone, Copy, Default)]
pub(crate) struct Grant {
    /// The carrier's own. All are 0 if the window is reached by frames.
    pub words: [u64; 3],
    /// Its atomics are a device's, and are not atomic with any others.
    pub has_own_atomics: bool,
}

/// A window, as a carrier needs it for a grant.
pub(crate) struct Granted<'a> {
    pub memory: Memory,
    /// Its memory, if that was allocated.
    pub file: Option<BorrowedFd<'a>>,
    /// Some attachment has the processor's atomics, so no device may use its own.
    pub needs_processor: bool,
}

/// How an origin reaches a window.
pub(crate) enum Way {
    /// It is this endpoint's.
    Own,
    Mapped(Mapped),
    Copied(Copied),
    Lane,
    Frames,
}

/// A carrier's part in one-sided access. Closing a link ends all that was made for its peer.
#[allow(unused_variables)]
pub(crate) trait Attaching {
    /// Prepares an attachment, and gives an offer that is not 0; or why it must use frames.
    fn propose(&mut self, attachment: Attachment) -> Result<u64, String>;

    /// Takes up a grant of a window of `len` bytes with these rights.
    fn accept(
        &mut self,
        attachment: Attachment,
        grant: [u64; 3],
        len: u64,
        rights: u8,
    ) -> Result<Way, String>;

    /// Ends what `propose` made, unless that has been done.
    fn abandon(&mut self, number: u32) {}

    /// Whether work that was given up on a lane may yet reach the target after the lane has ended.
    fn has_strays(&self, number: u32) -> bool {
        false
    }

    /// How a lane is used at present.
    fn describe_lane(&self, number: u32) -> Option<String> {
        None
    }

    // See `Transport` for these three.
    fn post(&mut self, lane: u32, slot: u32, offset: u64, work: Work<'static>) -> Posted {
        Posted::Unable
    }

    fn landing(&mut self, lane: u32, slot: u32) -> Landing {
        Landing::Failed
    }

    fn leave_lane(&mut self, lane: u32, slot: u32) -> bool {
        true
    }

    /// Answers an offer, which is untrusted.
    fn grant(
        &mut self,
        attachment: Attachment,
        window: Granted<'_>,
        offer: u64,
    ) -> io::Result<Grant>;

    /// The origin has detached.
    fn release(&mut self, attachment: Attachment);

    /// On return no peer's access touches the window's memory.
    fn withdraw(&mut self, window: u64);

    /// On return no device does atomics of its own on the window.
    fn withdraw_atomics(&mut self, window: u64) {}
}

/// One of our windows that has been attached, or was allocated.
#[derive(Default)]
pub(crate) struct Shared {
    pub file: Option<Arc<SparseFile>>,
    pub needs_processor: bool,
    pub attachments: Vec<Attachment>,
}

impl Shared {
    pub fn granted(&self, memory: Memory) -> Granted<'_> {
        let file = self.file.as_ref().map(|file| file.as_fd());
        Granted { memory, file, needs_processor: self.needs_processor }
    }
}

/// A peer's window that we have attached.
pub(crate) struct Held {
    pub attachment: Attachment,
    pub is_revoked: bool,
    /// How it is reached, in words.
    pub way: String,
}

#[derive(Default)]
pub(crate) struct Attachments {
    /// By name.
    pub shared: HashMap<u64, Shared>,
    /// How many attachments each peer has among those.
    pub counts: HashMap<PeerId, u32>,
    /// By number.
    pub held: HashMap<u32, Held>,
    pub last_number: u32,
    /// The words that [`topic::DATA`] has brought.
    pub data: Vec<u64>,
    pub for_groups: Inbox,
}

/// The notices for groups, each with its sender and its group's id.
#[derive(Default)]
pub(crate) struct Inbox {
    pub notices: Vec<(PeerId, u64, Notice)>,
    pub has_news: bool,
}

impl Attachments {
    pub fn is_revoked(&self, number: u32) -> bool {
        self.held.get(&number).is_some_and(|held| held.is_revoked)
    }

    pub fn note_revoked(&mut self, peer: PeerId, window: u64) {
        let is_it = |it: &&mut Held| (it.attachment.peer, it.attachment.window) == (peer, window);
        self.held.values_mut().filter(is_it).for_each(|held| held.is_revoked = true);
    }

    pub fn remove(&mut self, attachment: Attachment) {
        let shared = self.shared.get_mut(&attachment.window).map(|it| &mut it.attachments);
        let removed = shared.and_then(|all| all.extract_if(.., |it| *it == attachment).next());
        removed.into_iter().for_each(|it| self.uncount(it.peer));
    }

    pub fn uncount(&mut self, peer: PeerId) {
        self.counts.entry(peer).and_modify(|count| *count -= 1);
    }

    pub fn forget_peer(&mut self, peer: PeerId) {
        self.held.retain(|_, held| held.attachment.peer != peer);
        if self.counts.remove(&peer).is_some() {
            self.shared.values_mut().for_each(|it| it.attachments.retain(|it| it.peer != peer));
        }
    }
}

/// The answer to [`topic::ATTACH`].
pub(crate) struct Answer {
    /// The window's address, modulo 8.
    pub skew: u8,
    /// Why nothing was granted: an `errno`, or 0.
    pub failure: i32,
    pub grant: [u64; 3],
}

impl From<Answer> for Terms {
    fn from(Answer { skew, failure, grant: [first, second, third] }: Answer) -> Self {
        [u64::from(skew) | u64::from(failure as u32) << 32, first, second, third]
    }
}

impl From<Terms> for Answer {
    fn from([head, grant @ ..]: Terms) -> Self {
        Self { skew: head as u8 % 8, failure: (head >> 32) as i32, grant }
    }
}

impl Attachment {
    pub fn notice(self, topic: u16, rights: u8, len: u64, offer: u64) -> Notice {
        Notice { topic, detail: rights.into(), words: [len, self.number.into(), offer] }
    }
}
