//! A receive that gets its buffers only once it knows its message: a claim, and then a receive. For
//! a message of several parts it does that for each.

use std::time::Duration;

use spinwire_engine::{ANY_SOURCE, Lease};

use super::transfer::SHORTEST_STALL;
use super::{
    Detach, Envelope, Idle, Interest, Operation, Pattern, Raw, Received, Receiving, RequestId,
    Search, Slot, Writable,
};
use crate::driver::multipart::{self, Next};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Rank, Status};
use crate::progress::Deadline;

/// Nothing announces that there is room for a buffer, so it asks this often.
pub(super) const ROOM_CHECK: Duration = Duration::from_millis(1);

/// How often a receive from any source that waits for a part looks whether the sender is stalled.
const STALL_CHECK: Duration = Duration::from_millis(250);

/// Where a [`Fetch`] gets its buffers.
pub trait Allocate: Send + 'static {
    /// One buffer.
    type Buffer: Writable + Send + 'static;

    /// Whether a timeout must allocate nothing. A message then does not go on arriving afterwards.
    const IS_FRUGAL: bool = false;

    /// A buffer for this message, or `None` if there is no room for one yet.
    fn allocate(&mut self, raw: Raw<'_>, message: &Envelope) -> Result<Option<Self::Buffer>>;

    /// Takes back a buffer whose message went away.
    fn recycle(&mut self, _buffer: Self::Buffer) {}

    /// How to keep a message that is lent where it lies, if that will do.
    fn in_place() -> Option<fn(Lease) -> Self::Buffer> {
        None
    }
}

/// A message, in the buffers that were made for it.
pub struct Fetched<B> {
    /// For a message of several parts, that of its head.
    pub status: Status,
    /// Its bytes, or its head.
    pub buffer: B,
    /// The rest.
    pub parts: Vec<B>,
}

/// Receives a message of any length.
pub struct Fetch<A: Allocate> {
    /// Where it gets its buffers.
    pub allocator: A,
    /// `None` if only a claimed message will do.
    pattern: Option<Pattern>,
    /// For the next piece.
    search: Option<Search>,
    head: Option<Receiving<A::Buffer>>,
    parts: Vec<Receiving<A::Buffer>>,
    /// The length that the latest piece was claimed with.
    claimed_len: u64,
    failure: Option<Error>,
}

impl<A: Allocate> Fetch<A> {
    /// Posts it.
    pub fn new(raw: Raw<'_>, pattern: Pattern, allocator: A) -> Self {
        Self::with(Some(pattern), Search::claim(raw, pattern, Slot::Spare), allocator)
    }

    /// Receives a claimed message.
    pub fn of_claim(status: Status, claim: RequestId, allocator: A) -> Self {
        Self::with(None, Search::found(status, claim), allocator)
    }

    fn with(pattern: Option<Pattern>, search: Search, allocator: A) -> Self {
        let (search, parts) = (Some(search), Vec::new());
        Self { allocator, pattern, search, head: None, parts, claimed_len: 0, failure: None }
    }

    /// The result, if it is a whole message, while that can still be put back.
    pub fn peek(&self) -> Option<Fetched<&A::Buffer>> {
        let latest = self.parts.last().or(self.head.as_ref())?;
        (self.search.is_none() && self.failure.is_none() && latest.failure().is_none())
            .then_some(())?;
        let head = self.head.as_ref()?;
        let parts = self.parts.iter().map(Receiving::buffer).collect::<Option<_>>()?;
        Some(Fetched { status: Status::of(head.envelope()?), buffer: head.buffer()?, parts })
    }

    /// Starts receiving a claimed piece, unless there is no room for it.
    fn receive(
        &mut self,
        raw: Raw<'_>,
        pattern: Pattern,
        (envelope, claim): (Envelope, RequestId),
    ) -> Result<Option<Receiving<A::Buffer>>> {
        let at_hand = raw.0.with(|driver| {
            let message = Received { envelope, arrival: driver.engine.arrival_of(claim) };
            let lent =
                A::in_place().and_then(|wrap| Some(wrap(driver.engine.borrow_claimed(claim)?)));
            // The sender may be waiting for the credit that this has freed.
            if lent.is_some() && driver.engine.has_work() {
                driver.poll();
            }
            let revived = || Receiving::revive(raw, driver, pattern, claim);
            Ok(lent.map(|buffer| Receiving::done(raw, pattern, message, buffer)).or_else(revived))
        })?;
        let mut piece = match at_hand {
            Some(piece) => piece,
            None => match self.allocator.allocate(raw, &envelope)? {
                Some(buffer) => Receiving::new(raw, pattern, Some(claim), buffer, Slot::Unreported),
                None => return Ok(None),
            },
        };
        if self.takes_any_source() && piece.poll(raw).is_some() {
            raw.0
                .with(|driver| {
                    driver.engine.allow_restart(piece.id());
                    Ok(())
                })
                .unwrap_or_default();
        }
        Ok(Some(piece))
    }

    fn takes_any_source(&self) -> bool {
        self.pattern.is_some_and(|pattern| pattern.source() == ANY_SOURCE)
    }

    /// Whether a piece that has failed so is worth looking for again.
    fn retries(&self, failure: &Error) -> bool {
        self.pattern.is_some() && failure.kind() == ErrorKind::Withdrawn
    }

    /// If it takes any source and the sender went before the head had come, it looks for another
    /// message, and says so. A loss is then reported to the new claim, as to any other.
    fn starts_again(&mut self, raw: Raw<'_>, failure: &Error) -> bool {
        let is_head = self.parts.is_empty();
        is_head && self.takes_any_source() && failure.kind() == ErrorKind::PeerLost && {
            self.head = None;
            self.search_next(raw)
        }
    }

    /// Searches for what it lacks, and says whether it lacks anything.
    fn search_next(&mut self, raw: Raw<'_>) -> bool {
        let head = self.head.as_ref().and_then(Receiving::envelope);
        let latest = self.parts.last().and_then(Receiving::envelope).or(head);
        let pattern = match head.zip(latest).map(|(head, latest)| multipart::next(&head, &latest)) {
            Some(Next::Finish) => None,
            Some(Next::Receive(part)) => Some(part),
            Some(Next::StartAgain) | None => {
                (self.head, self.parts) = (None, Vec::new());
                self.pattern
            }
        };
        self.search = pattern.map(|pattern| Search::claim(raw, pattern, Slot::Spare));
        self.search.is_some()
    }

    fn advance(&mut self, raw: Raw<'_>) -> Result<Option<Interest>> {
        loop {
            if let Some(search) = &mut self.search {
                if let Some(interest) = search.poll(raw) {
                    return Ok(Some(interest));
                }
                let pattern = search.pattern();
                let found = match search.peek().expect("it has a result").map_err(Error::clone) {
                    Ok(found) => found,
                    Err(failure) if self.retries(&failure) && self.search_next(raw) => continue,
                    Err(_) => return Ok(None),
                };
                let Some(piece) = self.receive(raw, pattern, found)? else {
                    return Ok(Some(Interest::after(ROOM_CHECK)));
                };
                (self.search, self.claimed_len) = (None, found.0.len);
                match self.head {
                    None => self.head = Some(piece),
                    Some(_) => self.parts.push(piece),
                }
            }
            let latest = self.parts.last_mut().or(self.head.as_mut()).expect("it has a piece");
            if let Some(interest) = latest.poll(raw) {
                return Ok(Some(interest));
            }
            // A buffer that is not full would show old memory.
            let is_short = latest.envelope().is_some_and(|message| message.len < self.claimed_len);
            let failure =
                latest.failure().cloned().or(is_short.then(|| ErrorKind::Withdrawn.into()));
            if let Some(failure) = failure {
                if self.starts_again(raw, &failure) {
                    continue;
                }
                if !self.retries(&failure) {
                    return if is_short { Err(failure) } else { Ok(None) };
                }
                let mut latest = self.parts.pop().or_else(|| self.head.take());
                if let Some(buffer) = latest.as_mut().and_then(Receiving::take_buffer) {
                    self.allocator.recycle(buffer);
                }
            }
            if !self.search_next(raw) {
                return Ok(None);
            }
        }
    }

    /// Whose head it has.
    fn sender(&self) -> Option<Rank> {
        Some(self.head.as_ref()?.envelope()?.source)
    }

    fn is_stalled(&self, raw: Raw<'_>) -> bool {
        let is_stalled = |rank| matches!(raw.0.with(|it| Ok(it.engine.is_stalled(rank))), Ok(true));
        self.sender().is_some_and(is_stalled)
    }

    /// The head goes last, so that no other receive finds it before its parts.
    fn put_back(&mut self, raw: Raw<'_>) {
        self.search.take().iter_mut().for_each(|search| search.detach(raw));
        self.parts.drain(..).rev().chain(self.head.take()).for_each(|mut piece| piece.detach(raw));
    }
}

impl<A: Allocate> Operation for Fetch<A> {
    type Output = Fetched<A::Buffer>;

    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        if self.failure.is_some() {
            return None;
        }
        let mut advanced = self.advance(raw);
        // A new claim prefers another sender's message, and otherwise takes this one again.
        if matches!(advanced, Ok(Some(_))) && self.takes_any_source() && self.is_stalled(raw) {
            self.put_back(raw);
            self.search_next(raw);
            advanced = self.advance(raw);
        }
        match advanced {
            Ok(Some(interest)) if self.takes_any_source() && self.sender().is_some() => {
                // A sender announces each part only once the one before it has gone.
                if let Some(sender) = self.sender().filter(|_| self.search.is_some()) {
                    _ = raw.0.with(|driver| {
                        driver.engine.expect_message(sender);
                        Ok(())
                    });
                }
                Some(interest.or(Interest::after(STALL_CHECK)))
            }
            Ok(interest) => interest,
            Err(failure) => {
                self.failure = Some(failure);
                self.search.take().iter_mut().for_each(|search| search.detach(raw));
                None
            }
        }
    }

    fn finish(&mut self, raw: Raw<'_>) -> Result<Self::Output> {
        if let Some(failure) = self.failure.clone() {
            // The message is not at fault, and another receive may have room for it.
            self.put_back(raw);
            return Err(failure);
        }
        let (head, mut parts) = (self.head.take(), std::mem::take(&mut self.parts));
        self.search.take().map(|mut search| search.finish(raw)).transpose()?;
        parts.last_mut().map(|latest| latest.finish(raw)).transpose()?;
        let mut head = head.expect("it has a piece");
        let status = head.finish(raw)?;
        let take = |piece: &mut Receiving<A::Buffer>| piece.take_buffer().expect("it has ended");
        Ok(Fetched { status, buffer: take(&mut head), parts: parts.iter_mut().map(take).collect() })
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        let shared = self.head.as_mut().filter(|_| A::Buffer::IS_SHARED);
        let in_use = shared.and_then(|head| head.cancel(raw));
        if in_use.is_none() {
            self.put_back(raw);
        }
        in_use
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        let waits_for_message = self.search.as_ref().is_some_and(|it| it.peek().is_none());
        if let Some(search) = self.search.as_mut().filter(|_| waits_for_message) {
            if let Err(late) = search.expire(raw) {
                self.put_back(raw);
                return Err(late);
            }
            // It may have found a message that waits at its sender, which a retry could not keep.
            let (deadline, mut idle) = (Deadline::new(Some(SHORTEST_STALL)), Idle::default());
            while let Some(interest) = self.poll(raw) {
                if !raw.block(interest, deadline.time_left(), &mut idle) {
                    break;
                }
            }
        }
        if self.poll(raw).is_none() {
            return Ok(());
        }
        if let Some(head) = self.head.as_mut().filter(|_| A::IS_FRUGAL) {
            return head.expire(raw);
        }
        let (lacks_room, len) = (self.search.as_ref().and_then(Search::peek), self.claimed_len);
        let late = raw.0.with(|driver| {
            Ok(match lacks_room {
                Some(Ok((message, _))) => driver.errors().lack_of_loans(message.len as usize),
                _ => driver.errors().timeout(format_args!("the rest of a message of {len} bytes")),
            })
        });
        self.put_back(raw);
        Err(late?)
    }
}

impl<A: Allocate> Detach for Fetch<A> {
    fn detach(&mut self, raw: Raw<'_>) {
        self.put_back(raw);
    }
}
