//! Groups of ranks. Their collectives are in `collectives`.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::future::Pending;
use super::{AsyncEndpoint, Endpoint, Request, Scope, SharedEndpoint};
use crate::error::{Refused, Result};
use crate::in_flight::InFlight;
use crate::message::Rank;
use crate::op::groups::{Call, Collecting, Joined};
use crate::op::{Detach, Raw, Slot};

/// Some of a job's ranks, numbered from 0, with collectives and messages of their own.
///
/// Every member must call the same collectives in the same order. If one dies, or its time runs out,
/// the group is broken: its collectives fail on every member, and [`shrink`](Self::shrink) gives a
/// new one. Clones are the same group, which is freed with the last. Errors name ranks of the job.
///
/// ```
/// use spinwire::{FOREVER, InPlace, Op};
///
/// let ep = spinwire::Endpoint::init()?;
/// let mut total = [f64::from(ep.rank()) + 1.0];
/// ep.world().allreduce(InPlace, &mut total, Op::Sum, FOREVER)?;
/// assert_eq!(total, [f64::from(ep.size() * (ep.size() + 1) / 2)]);
/// # Ok::<(), spinwire::Error>(())
/// ```
#[derive(Clone)]
pub struct Group<'a> {
    pub(super) raw: Raw<'a>,
    pub(super) joined: Arc<Joined>,
}

/// Starts a group's collectives on borrowed buffers. See [`Scope::group`].
pub struct ScopedGroup<'scope, 'env> {
    pub(super) scope: &'scope Scope<'scope, 'env>,
    pub(super) group: Group<'scope>,
}

/// A [`Group`] whose collectives are futures, as for an [`AsyncEndpoint`]. Each starts when it is
/// made. Dropping one before its end breaks the group, since the other members cannot do without it.
#[derive(Clone)]
pub struct AsyncGroup {
    pub(super) endpoint: Arc<SharedEndpoint>,
    pub(super) joined: Arc<Joined>,
}

impl Endpoint {
    /// The group of all the job's ranks. Its first collective makes its links and its shared memory.
    pub fn world(&self) -> Group<'_> {
        Group { raw: self.raw(), joined: self.world.clone() }
    }

    /// # Safety
    /// Only the threads that may use the endpoint may use the result, and what is made from it.
    #[doc(hidden)]
    pub unsafe fn join_world(&self) -> &Arc<Joined> {
        &self.world
    }
}

impl AsyncEndpoint {
    /// See [`Endpoint::world`].
    pub fn world(&self) -> AsyncGroup {
        AsyncGroup { endpoint: self.0.clone(), joined: self.0.world().joined }
    }
}

impl<'scope, 'env> Scope<'scope, 'env> {
    /// For starting the collectives of one of the endpoint's groups.
    pub fn group(&'scope self, group: &Group<'scope>) -> Result<ScopedGroup<'scope, 'env>> {
        self.check_ownership(
            group.raw,
            "the group is another endpoint's; use a scope of that one",
        )?;
        Ok(ScopedGroup { scope: self, group: group.clone() })
    }
}

impl<'a> Group<'a> {
    /// This member's rank in the group.
    pub fn rank(&self) -> Rank {
        self.joined.roster().rank()
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        self.joined.roster().size()
    }

    /// The members' ranks in the job, in the order of their ranks in the group.
    pub fn members(&self) -> impl ExactSizeIterator<Item = Rank> + Clone {
        self.joined.roster().members()
    }

    /// Which way its collectives go, in one line.
    pub fn explain(&self) -> Result<String> {
        self.joined.explain()
    }

    /// Makes a group for each colour, of the members that give it, in the order of their keys and then
    /// of their ranks. It is a collective. A member that gives no colour gets no group.
    pub fn split(
        &self,
        color: Option<u32>,
        key: i64,
        timeout: Option<Duration>,
    ) -> Result<Option<Self>> {
        Ok(self.raw.run(&mut self.joined.split(color, key), timeout)?.map(|it| self.beside(it)))
    }

    /// Makes a group of these members, in this order. Only they call it, all with the same list.
    pub fn subgroup(&self, ranks: &[Rank], timeout: Option<Duration>) -> Result<Self> {
        self.raw.run(&mut self.joined.subgroup(ranks), timeout).map(|it| self.beside(it))
    }

    /// Makes a group of the members that are alive, all of which must call it. They get the same
    /// group, also if more die meanwhile; such a member may then be in it, and break it at once.
    ///
    /// It breaks this group, if that is not broken yet. After a timeout, calling it again goes on.
    pub fn shrink(&self, timeout: Option<Duration>) -> Result<Self> {
        self.raw.run(&mut self.joined.shrink(), timeout).map(|it| self.beside(it))
    }

    fn beside(&self, joined: Joined) -> Self {
        Self { raw: self.raw, joined: Arc::new(joined) }
    }

    /// # Safety
    /// If the request is forgotten, the buffers' bytes must last until the collective has ended.
    pub(super) unsafe fn start<B>(
        &self,
        buffers: B,
        describe: impl for<'c> FnOnce(&'c mut B) -> Result<Call<'c>>,
    ) -> Result<Request<'a, B>, Refused<B>> {
        // SAFETY: the request holds the buffers until the collective ends, or the caller does.
        Request::start(self.raw, buffers, |held| unsafe {
            self.joined.start(describe(held.get_mut())?, Slot::Reported)
        })
    }
}

impl AsyncGroup {
    /// The group itself, for the calls that never wait, and for threads.
    pub fn group(&self) -> Group<'_> {
        Group { raw: self.endpoint.raw(), joined: self.joined.clone() }
    }

    /// This member's rank in the group.
    pub fn rank(&self) -> Rank {
        self.joined.roster().rank()
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        self.joined.roster().size()
    }

    /// See [`Group::split`].
    pub fn split(
        &self,
        color: Option<u32>,
        key: i64,
    ) -> impl Future<Output = Result<Option<Self>>> + Send + use<> {
        let (endpoint, made) = (
            self.endpoint.clone(),
            Pending::new(self.endpoint.clone(), self.joined.split(color, key)),
        );
        async move { Ok(made.await?.map(|joined| Self { endpoint, joined: Arc::new(joined) })) }
    }

    /// See [`Group::subgroup`].
    pub fn subgroup(&self, ranks: &[Rank]) -> impl Future<Output = Result<Self>> + Send + use<> {
        self.make(self.joined.subgroup(ranks))
    }

    /// See [`Group::shrink`]. If the future is dropped, the next call goes on.
    pub fn shrink(&self) -> impl Future<Output = Result<Self>> + Send + use<> {
        self.make(self.joined.shrink())
    }

    fn make<O: Detach<Output = Joined>>(
        &self,
        making: O,
    ) -> impl Future<Output = Result<Self>> + Send + use<O> {
        let (endpoint, made) = (self.endpoint.clone(), Pending::new(self.endpoint.clone(), making));
        async move { Ok(Self { endpoint, joined: Arc::new(made.await?) }) }
    }

    pub(super) fn start<B: Send + 'static, F: for<'c> FnOnce(&'c mut B) -> Result<Call<'c>>>(
        &self,
        buffers: B,
        describe: F,
    ) -> Collected<B> {
        let mut held = InFlight::new(buffers);
        // SAFETY: the operation keeps the buffers until the collective has ended, or else for ever.
        let started = unsafe {
            describe(held.get_mut()).and_then(|call| self.joined.start(call, Slot::Spare))
        };
        Collected(match started {
            Ok(id) => Ok(Pending::new(
                self.endpoint.clone(),
                Collecting::holding(self.endpoint.raw(), id, held),
            )),
            Err(error) => Err(Some(Box::new(Refused::new(error, held.into_inner())))),
        })
    }
}

/// A collective as a future, which gives its buffers back.
pub(super) struct Collected<B: Send + 'static>(
    Result<Pending<Collecting<B>>, Option<Box<Refused<B>>>>,
);

impl<B: Send + 'static> Future for Collected<B> {
    type Output = Result<B, Refused<B>>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        let pending = match &mut self.0 {
            Ok(pending) => pending,
            Err(refused) => {
                return Err(*refused.take().expect("it is not polled after its end")).into();
            }
        };
        std::pin::Pin::new(&mut *pending).poll(context).map(|result| {
            let buffers = pending.operation.take_keeper().expect("it has ended");
            match result {
                Ok(_) => Ok(buffers),
                Err(error) => Err(Refused::new(error, buffers)),
            }
        })
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank(), self.size())
    }
}

impl fmt::Debug for AsyncGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncGroup").field(&self.group()).finish()
    }
}
