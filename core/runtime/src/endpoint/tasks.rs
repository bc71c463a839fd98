//! The endpoint for async programs.

use std::fmt;
use std::future::Future;
use std::sync::Arc;

use zerocopy::FromZeros;

use super::eager::drive;
use super::future::{Pending, in_thread};
use super::{Endpoint, RecvBuffer, SendBuffer, SharedEndpoint};
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::loans::{Loan, LoanedMessage};
use crate::message::{Rank, Status, Tag};
use crate::op::{
    self, Allocate, Destination, Detach, Envelope, Exchange, Fetch, InPool, Outgoing, Raw,
    Receiving, Search, Sending, Slot, Source, Writable,
};
use crate::peers::{Address, PeerEvent};

/// An endpoint whose operations are futures, for any executor. Clones share it, and it closes with
/// the last clone or future.
///
/// An operation starts when it is made, not when it is first polled, so messages and receives keep
/// the order of the calls. Its future owns its buffers. Dropping the future never waits: a send is
/// withdrawn, so that its peer gets all of it or none, and a receive leaves its message to the next
/// one. For a timeout, use the executor's. Any number of operations may be open.
///
/// ```
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// let ep = spinwire::Endpoint::init()?.into_async()?;
/// let receiver = tokio::spawn(ep.recv_vec(spinwire::ANY_SOURCE, 7));
/// ep.send(ep.rank(), 7, vec![1u8; 1 << 20]).await?;
/// let (status, bytes) = receiver.await.unwrap()?;
/// assert_eq!((status.source, bytes.len()), (ep.rank(), 1 << 20));
/// # Ok::<(), spinwire::Error>(())
/// # }).unwrap();
/// ```
#[derive(Clone)]
pub struct AsyncEndpoint(pub(super) Arc<SharedEndpoint>);

impl Endpoint {
    /// Makes it an endpoint for tasks. That starts one thread, which makes progress and wakes them.
    pub fn into_async(self) -> Result<AsyncEndpoint> {
        let shared = self.into_shared();
        shared.background.start(&shared.lock, true)?;
        Ok(AsyncEndpoint(Arc::new(shared)))
    }
}

/// Pairs a result with the buffers that it was for.
fn with_buffer<B>(result: Result<Status>, buffer: Option<B>) -> Result<(Status, B), Refused<B>> {
    let buffer = buffer.expect("the operation has ended");
    match result {
        Ok(status) => Ok((status, buffer)),
        Err(error) => Err(Refused::new(error, buffer)),
    }
}

impl AsyncEndpoint {
    /// The endpoint itself, for the calls that never wait, and for threads.
    pub fn endpoint(&self) -> &SharedEndpoint {
        &self.0
    }

    /// This endpoint's rank in its job.
    pub fn rank(&self) -> Rank {
        self.0.rank()
    }

    /// The number of ranks in its job.
    pub fn size(&self) -> u32 {
        self.0.size()
    }

    /// Sends a message, and gives the buffer back once that needs no further call to arrive.
    pub fn send<B: SendBuffer + Send + 'static>(
        &self,
        dest: Rank,
        tag: u64,
        buffer: B,
    ) -> impl Future<Output = Result<B, Refused<B>>> + Send + use<B> {
        self.send_message(Outgoing::new(dest, tag, Source::EMPTY), buffer)
    }

    /// Sends a message, and gives the buffer back once a receive has it.
    pub fn ssend<B: SendBuffer + Send + 'static>(
        &self,
        dest: Rank,
        tag: u64,
        buffer: B,
    ) -> impl Future<Output = Result<B, Refused<B>>> + Send + use<B> {
        let mut message = Outgoing::new(dest, tag, Source::EMPTY);
        message.synchronous = true;
        self.send_message(message, buffer)
    }

    pub(super) fn send_message<B: SendBuffer + Send + 'static>(
        &self,
        message: Outgoing<'static>,
        buffer: B,
    ) -> impl Future<Output = Result<B, Refused<B>>> + Send + use<B> {
        let mut pending = self.start(|raw| Sending::new(raw, message, buffer, Slot::Spare));
        async move {
            let sent = (&mut pending).await;
            with_buffer(sent, pending.operation.take_buffer()).map(|(_, buffer)| buffer)
        }
    }

    /// Receives a message from `source`, or [`ANY_SOURCE`](crate::ANY_SOURCE), into a buffer.
    pub fn recv<B: RecvBuffer + Send + 'static, T: Into<Tag>>(
        &self,
        source: Rank,
        tag: T,
        buffer: B,
    ) -> impl Future<Output = Result<(Status, B), Refused<B>>> + Send + use<B, T> {
        self.receive(tag.into().sent_by(source), buffer)
    }

    pub(super) fn receive<B: RecvBuffer + Send + 'static>(
        &self,
        pattern: op::Pattern,
        buffer: B,
    ) -> impl Future<Output = Result<(Status, B), Refused<B>>> + Send + use<B> {
        let mut pending = self.start(|raw| Receiving::new(raw, pattern, None, buffer, Slot::Spare));
        async move { with_buffer((&mut pending).await, pending.operation.take_buffer()) }
    }

    /// Receives a message of any length.
    pub fn recv_vec<T: Into<Tag>>(
        &self,
        source: Rank,
        tag: T,
    ) -> impl Future<Output = Result<(Status, Vec<u8>)>> + Send + use<T> {
        let pattern = tag.into().sent_by(source);
        let fetch = drive(self.start(|raw| Fetch::new(raw, pattern, OnHeap)));
        async move { fetch.await.map(|message| (message.status, message.buffer.0)) }
    }

    /// See [`Endpoint::sendrecv`]. It gives both buffers back.
    #[expect(clippy::type_complexity, reason = "an alias would hide what it gives back")]
    pub fn sendrecv<S, R, T>(
        &self,
        dest: Rank,
        send_tag: u64,
        data: S,
        source: Rank,
        recv_tag: T,
        buffer: R,
    ) -> impl Future<Output = Result<(Status, (S, R)), Refused<(S, R)>>> + Send + use<S, R, T>
    where
        S: SendBuffer + Send + 'static,
        R: RecvBuffer + Send + 'static,
        T: Into<Tag>,
    {
        let send = (Outgoing::new(dest, send_tag, Source::EMPTY), data);
        let pattern = recv_tag.into().sent_by(source);
        let mut pending = self.start(|raw| Exchange::new(raw, send, pattern, buffer, Slot::Spare));
        async move { with_buffer((&mut pending).await, pending.operation.take_buffers()) }
    }

    /// Waits for a message, and describes it without receiving it.
    pub fn probe<T: Into<Tag>>(
        &self,
        source: Rank,
        tag: T,
    ) -> impl Future<Output = Result<Status>> + Send + use<T> {
        let pattern = tag.into().sent_by(source);
        let probe = self.start(|raw| Search::probe(raw, pattern));
        async move { probe.await.map(|(status, _)| status) }
    }

    /// See [`Endpoint::loan`].
    pub fn loan(&self, len: usize) -> impl Future<Output = Result<Loan>> + Send + use<> {
        self.start(|_| op::loan(len))
    }

    /// See [`Endpoint::send_loan`].
    pub fn send_loan(
        &self,
        dest: Rank,
        tag: u64,
        loan: Loan,
    ) -> impl Future<Output = Result<(), Refused<Loan>>> + Send + use<> {
        let mut pending = self.start(|raw| Sending::of_loan(raw, dest, tag, loan, Slot::Spare));
        async move {
            let Err(error) = (&mut pending).await else { return Ok(()) };
            Err(Refused::new(error, pending.operation.take_unsent().expect("it has failed")))
        }
    }

    /// See [`Endpoint::recv_loan`].
    pub fn recv_loan<T: Into<Tag>>(
        &self,
        source: Rank,
        tag: T,
    ) -> impl Future<Output = Result<LoanedMessage>> + Send + use<T> {
        let pattern = tag.into().sent_by(source);
        let fetch = drive(self.start(|raw| Fetch::new(raw, pattern, InPool)));
        async move { fetch.await.map(LoanedMessage::from) }
    }

    /// Waits until every rank of the job has called this. If the future is dropped, the next call
    /// goes on with the same barrier. One task at a time may wait for it.
    pub fn barrier(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.start(|_| op::barrier())
    }

    /// See [`Endpoint::connect`].
    pub fn connect(&self, address: &Address) -> impl Future<Output = Result<Rank>> + Send + use<> {
        self.start(|_| op::connect(address.clone(), false))
    }

    /// See [`Endpoint::connect_when_up`].
    pub fn connect_when_up(
        &self,
        address: &Address,
    ) -> impl Future<Output = Result<Rank>> + Send + use<> {
        self.start(|_| op::connect(address.clone(), true))
    }

    /// See [`Endpoint::link`].
    pub fn link(&self, ranks: &[Rank]) -> impl Future<Output = Result<()>> + Send + use<> {
        self.start(|_| op::link(ranks.to_vec()))
    }

    /// Waits for a peer to connect or go.
    pub fn peer_event(&self) -> impl Future<Output = Result<PeerEvent>> + Send + use<> {
        self.start(|_| op::peer_event())
    }

    /// [`Endpoint::try_close`] on a thread of its own, since it may wait for a peer that computes.
    /// Dropping the last clone closes too, but waits on the thread that drops it.
    pub fn close(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let endpoint = self.0.clone();
        in_thread(move || endpoint.try_close())
    }

    fn start<O: Detach>(&self, submit: impl FnOnce(Raw<'_>) -> O) -> Pending<O> {
        Pending::new(self.0.clone(), submit(self.0.raw()))
    }
}

impl fmt::Debug for AsyncEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncEndpoint").field(&**self.0).finish()
    }
}

struct OnHeap;

/// Not a plain `Vec`, so that it is never taken for the buffer of a cancelled `recv`.
struct Exact(Vec<u8>);

#[allow(unsafe_code)]
// SAFETY: the room is that of the `Vec`.
unsafe impl Writable for Exact {
    fn destination(&mut self) -> Destination<'_> {
        self.0.destination()
    }
}

impl Allocate for OnHeap {
    type Buffer = Exact;

    fn allocate(
        &mut self,
        _: Raw<'_>,
        &Envelope { len, source, .. }: &Envelope,
    ) -> Result<Option<Exact>> {
        let bytes = usize::try_from(len).ok().and_then(|len| u8::new_vec_zeroed(len).ok());
        let words = || {
            format!("no memory for {len} bytes from rank {source}; claim and discard the message")
        };
        Ok(Some(Exact(bytes.ok_or_else(|| Error::new(ErrorKind::System, words()))?)))
    }
}
