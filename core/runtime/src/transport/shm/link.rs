//! One peer over shared memory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use spinwire_engine::ring::Channel;
use spinwire_engine::wire::{Header, Key};
use spinwire_engine::{
    Departure, Destination, Frames, Lent, PeerId, Pull, Released, Sent, Sink, Source,
};

use zerocopy::IntoBytes;

use super::chooser::Chooser;
use super::control::Standing;
use super::deposit::Deposit;
use super::doorbell::Doorbell;
use super::errand::Errands;
use super::parcels::{self, Parcels};
use super::segment::Segment;
use super::selector::Way;
use super::single_copy::Copier;
use crate::loans::{Borrower, Lender, Pool};
use crate::settings::SingleCopy;
use crate::sys::{RemoteProcess, Socket, await_readable, describe_failure};
use crate::transport::Parting;

const FRAMES_PER_POLL: u32 = 32;

/// How long a peer that has broken the protocol gets to finish writing to one of our buffers.
const PATIENCE_WITH_LIARS: Duration = Duration::from_secs(1);

/// The answers to an offer of a pool of loans.
const POOL_MAPPED: u64 = 1;
const POOL_REFUSED: u64 = 2;

const DAMAGED: Departure = Departure::Misbehaved("it damaged the shared ring");

#[repr(C, align(64))]
pub(in crate::transport) struct Link {
    pub(super) channel: Channel,
    /// The last poll found a frame.
    is_flowing: bool,
    has_streamed: bool,
    pub(super) was_used: bool,
    pub(super) is_polled: bool,
    has_hung_up: bool,
    is_damaged: bool,
    single_copy: SingleCopy,
    payload_limit: usize,
    socket: Socket,
    doorbell: Doorbell,
    segment: Segment,
    chooser: Chooser,
    copier: Copier,
    /// Each is made for the first loan in its direction, or says why it could not be.
    lender: Option<io::Result<Arc<Lender>>>,
    borrower: Option<io::Result<Arc<Borrower>>>,
    pub(super) errands: Errands,
    pub(super) parcels: Parcels,
}

impl Link {
    /// `channel` must be the segment's own.
    pub(super) fn new(
        (segment, channel): (Segment, Channel),
        socket: Socket,
        doorbell: Doorbell,
        copier: Copier,
        single_copy: SingleCopy,
        payload_limit: usize,
    ) -> Self {
        Self {
            channel,
            is_flowing: false,
            has_streamed: false,
            was_used: true,
            is_polled: false,
            has_hung_up: false,
            is_damaged: false,
            single_copy,
            payload_limit,
            socket,
            doorbell,
            chooser: Chooser::new(segment.side),
            segment,
            copier,
            lender: None,
            borrower: None,
            errands: Errands::default(),
            parcels: Parcels::default(),
        }
    }

    #[inline(always)]
    pub fn send(&mut self, header: Header, payload: Source<'_>) -> Sent {
        if !self.channel.send(header, payload) {
            return Sent::Full;
        }
        self.tell_peer();
        Sent::Done
    }

    /// Call after writing anything that the peer may be waiting for.
    #[inline(always)]
    fn tell_peer(&self) {
        if self.channel.attention().peer_needs_waking() {
            self.wake_peer();
        }
    }

    #[cold]
    pub(super) fn wake_peer(&self) {
        // A socket that is full or closed needs no further byte.
        _ = self.socket.send_whole(&[0], &[]);
        self.doorbell.ring();
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, peer: PeerId, sink: &mut impl Sink) -> bool {
        // Looking past a lone frame would wait for a cache line that the writer holds.
        let limit = if self.is_flowing { FRAMES_PER_POLL } else { 1 };
        if !self.channel.await_frame() {
            self.is_flowing = false;
            return false;
        }
        let mut frames = sink.frames(peer, &mut self.channel, limit);
        while frames < limit {
            let mut owes_reply = false;
            let received = self.channel.receive(
                #[inline(always)]
                |header, payload| {
                    if header.is_for_transport() {
                        owes_reply = take_own(
                            (&self.borrower, &mut self.errands),
                            (peer, header, payload),
                            sink,
                        );
                        return;
                    }
                    sink.frame(peer, header, payload);
                    if header.is_data() {
                        self.chooser.on_ring_data(payload.len());
                        self.has_streamed = true;
                        // The writer is waiting for this room.
                        frames = limit;
                    } else if header.ends_data() {
                        self.chooser.on_ring_end(self.segment.lead());
                    }
                },
            );
            if owes_reply {
                self.send_reply();
                break;
            }
            match received {
                Ok(true) => frames += 1,
                Ok(false) => break,
                Err(_) => {
                    sink.ended(peer, DAMAGED);
                    return true;
                }
            }
        }
        self.is_flowing = true;
        self.after_reading();
        true
    }

    #[inline(always)]
    pub(super) fn watch(&mut self, spins: u32) -> Watched<'_> {
        Watched { link: self, spins, may_spoil: false }
    }

    #[inline(always)]
    fn after_reading(&mut self) {
        self.was_used = true;
        if self.channel.publish_progress() {
            self.tell_peer();
        }
    }

    /// Takes wake-up bytes and descriptors off the socket, and says how many bytes that was; `None`
    /// if it has just been found to have ended.
    pub(super) fn read_socket(&mut self) -> Option<usize> {
        if self.has_hung_up {
            return Some(0);
        }
        let read = self.parcels.read(&self.socket);
        self.has_hung_up = read.is_err();
        let (len, pool) = read.ok()?;
        if !pool.is_empty() && self.borrower.is_none() {
            self.accept_pool(pool);
        }
        Some(len)
    }

    /// Passes an attachment's descriptors.
    pub(super) fn send_parcel(&self, number: u32, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.socket.send_whole(&parcels::label(number), files)
    }

    /// The peer, or why we cannot reach its memory.
    pub(super) fn process(&self) -> Result<&RemoteProcess, &io::Error> {
        self.copier.process.as_ref()
    }

    #[inline(never)]
    fn send_reply(&mut self) {
        // If the ring is full, the origin finds the result in the control page.
        if let Some(reply) = self.errands.owed.take() {
            self.send(reply.header(), reply.bytes.as_bytes().into());
        }
    }

    #[cold]
    fn accept_pool(&mut self, files: Vec<io::Result<OwnedFd>>) {
        let files = files.into_iter().collect::<io::Result<_>>();
        let is_mapped = self.borrower.insert(files.and_then(Borrower::attach)).is_ok();
        let answer = if is_mapped { POOL_MAPPED } else { POOL_REFUSED };
        // Pairs with the load in `lend`.
        self.segment.ours().pool_answer().store(answer, Release);
        self.tell_peer();
    }

    #[cold]
    fn offer_pool(&self, pool: &mut Pool) -> io::Result<Arc<Lender>> {
        let lender = pool.new_lender(|files| self.socket.send_whole(&[0], &files))?;
        self.doorbell.ring();
        Ok(lender)
    }

    /// The first loan waits for the peer to map the pool, so that a failure there loses nothing.
    pub fn lend(&mut self, pool: &mut Pool, header: Header, payload: Source<'_>) -> Lent {
        // A shortage of descriptors may have passed.
        let is_passing = |cause: &io::Error| {
            matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ETOOMANYREFS))
        };
        if self.lender.as_ref().is_none_or(|lender| lender.as_ref().is_err_and(is_passing)) {
            self.lender = Some(self.offer_pool(pool));
        }
        let Some(Ok(lender)) = &self.lender else { return Lent::Unable };
        // Pairs with the store in `accept_pool`.
        let lent = match self.segment.theirs().pool_answer().load(Acquire) {
            0 => Lent::Later,
            POOL_MAPPED => pool.lend(lender, payload, |place| {
                self.channel.send(header, Source::from(place.as_bytes()))
            }),
            _ => Lent::Unable,
        };
        if lent == Lent::Done {
            self.tell_peer();
        }
        lent
    }

    /// Says whether the ring has just been found to hold garbage, which ends the link.
    pub(super) fn inspect(&mut self) -> bool {
        let is_news = !self.is_damaged && !self.has_hung_up && !self.channel.looks_sound();
        self.is_damaged |= is_news;
        is_news
    }

    pub(super) fn departure(&self) -> Departure {
        // Pairs with the store in `close`.
        match self.segment.theirs().closed().load(Acquire) {
            _ if self.is_damaged => DAMAGED,
            1 => Departure::Closed,
            _ => Departure::Lost,
        }
    }

    pub(super) fn has_streamed(&mut self) -> bool {
        std::mem::take(&mut self.has_streamed)
    }

    pub(super) fn has_offers(&self) -> bool {
        self.copier.open_offers() > 0
    }

    pub(super) fn offer(&mut self, slot: u32, buffer: Source<'static>) -> Option<Key> {
        self.copier.offer(&self.segment, slot, buffer)
    }

    pub(super) fn release(&mut self, slot: u32) -> Option<Released> {
        self.copier.release(&self.segment, slot)
    }

    pub(super) fn help(&mut self) -> bool {
        let helped = self.copier.help(&self.segment);
        if helped {
            self.tell_peer();
        }
        helped
    }

    pub fn prefers_pull(&mut self, len: usize) -> bool {
        self.copier.process.is_ok()
            && (self.single_copy == SingleCopy::Always
                || self.chooser.choose(len, self.segment.lead()) == Way::Pull)
    }

    pub fn pull(&mut self, slot: u32, key: Key, buffer: Destination<'_>) -> Pull {
        if !self.copier.is_pulling() {
            self.chooser.on_pull_start();
        }
        let len = buffer.len();
        let pull = self.copier.pull(&self.segment, slot, key, buffer);
        if pull == Pull::Done {
            self.chooser.on_pull_end(len, self.segment.lead());
        }
        pull
    }

    pub fn our_deposit(&self) -> Deposit<'_> {
        Deposit(self.segment.ours().deposit())
    }

    pub fn their_deposit(&self) -> Deposit<'_> {
        Deposit(self.segment.theirs().deposit())
    }

    pub(super) fn mapped_bytes(&self) -> usize {
        self.segment.size.bytes()
    }

    pub(super) fn describe(&self) -> String {
        let size = self.segment.size;
        let large = match &self.copier.process {
            _ if self.single_copy == SingleCopy::Never => {
                "through the ring, as single_copy is never".into()
            }
            Ok(_) if self.single_copy == SingleCopy::Always => "by single copy".into(),
            Ok(_) => "by single copy or through the ring, whichever measures faster".into(),
            Err(cause) => format!(
                "through the ring, as process_vm_readv cannot reach the peer ({cause}); it needs \
                 the same PID namespace, and permission from seccomp and kernel.yama.ptrace_scope"
            ),
        };
        let (kib, limit) = (size.bytes() >> 10, self.payload_limit);
        let mut text = format!("{kib} KiB shared; messages over {limit} bytes come {large}");
        if let Some(Err(cause)) = &self.borrower {
            text +=
                &format!("; its loans are copied, as we {}", describe_failure("map them", cause));
        }
        if let Some(Err(cause)) = &self.lender {
            text += &format!("; our loans are copied, as we {}", describe_failure("lend", cause));
        } else if self.segment.theirs().pool_answer().load(Acquire) == POOL_REFUSED {
            text += "; our loans are copied, as it cannot map them, and its own `explain` says why";
        }
        text
    }

    /// Gives the number of offers that were still open.
    pub(super) fn close(mut self: Box<Self>, parting: Parting) -> usize {
        self.lender.iter().flatten().for_each(|lender| lender.unlink());
        self.borrower.iter().flatten().for_each(|borrower| borrower.unlink());
        self.errands.served.iter_mut().for_each(|served| served.end(Standing::Unlinked));
        self.copier.stop_pull(&self.segment);
        let started = Instant::now();
        // A sender that runs is done with its chunk within microseconds.
        while self.copier.help_received(&self.segment).is_none() && !self.has_hung_up {
            if self.copier.take_back_from_stopped(&self.segment)
                || parting == Parting::Expel && started.elapsed() > PATIENCE_WITH_LIARS
            {
                break;
            }
            await_readable([self.socket.as_fd()], Some(Duration::from_micros(100)));
            self.read_socket();
        }
        // Pairs with the load in `departure`.
        self.segment.ours().closed().store(matches!(parting, Parting::Close(_)).into(), Release);
        self.copier.open_offers()
    }
}

/// A link's frames, each waited for in up to `spins` polls.
pub(crate) struct Watched<'a> {
    link: &'a mut Link,
    spins: u32,
    /// A receive that comes to nothing may leave bytes of the next frame in its buffer.
    pub may_spoil: bool,
}

impl Watched<'_> {
    /// What makes leases of the peer's loans, once it has lent any.
    pub fn borrower(&self) -> Option<Arc<Borrower>> {
        self.link.borrower.iter().flatten().next().cloned()
    }
}

impl Frames for Watched<'_> {
    #[inline(always)]
    fn next_if<T>(&mut self, take: impl FnOnce(Header, Source<'_>) -> Option<T>) -> Option<T> {
        let taken = self.link.channel.receive_soon_if(self.spins, take).ok().flatten()?;
        self.link.after_reading();
        Some(taken)
    }

    #[inline(always)]
    fn next_short_if<T>(
        &mut self,
        longest: usize,
        take: impl FnOnce(Header, Source<'_>) -> Option<T>,
    ) -> Option<T> {
        let taken = self.link.channel.receive_short_if(self.spins, longest, take)?;
        self.link.after_reading();
        Some(taken)
    }

    #[inline(always)]
    fn next_into<T>(
        &mut self,
        buffer: &mut Destination<'_>,
        accept: impl FnOnce(Header, usize) -> Option<T>,
    ) -> Option<T> {
        let taken = self.link.channel.copy_soon_if(self.spins, self.may_spoil, buffer, accept)?;
        self.link.after_reading();
        Some(taken)
    }
}

/// Takes a loan or a note, and says whether that calls for a reply.
#[inline(never)]
fn take_own(
    (borrower, errands): (&Option<io::Result<Arc<Borrower>>>, &mut Errands),
    (peer, header, payload): (PeerId, Header, Source<'_>),
    sink: &mut impl Sink,
) -> bool {
    if !header.is_loan() {
        errands.owed = errands.on_note(header, payload);
        return errands.owed.is_some();
    }
    let borrower = borrower.iter().flatten().next();
    match borrower.and_then(|borrower| borrower.lease(payload.read()?)) {
        Some(lease) => sink.loan(peer, header, lease),
        None => sink.ended(peer, Departure::Misbehaved("it lent memory outside its pool")),
    }
    false
}
