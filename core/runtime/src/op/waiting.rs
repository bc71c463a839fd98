//! The three ways to wait for an operation: by blocking, by a waker, and by the completion queue.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::{Idle, Interest, Operation, Raw, RequestId};
use crate::driver::{Driver, Event, Listener};
use crate::error::{Error, ErrorKind, Result};
use crate::progress::Deadline;

/// Stands for no request in a list of them.
const NO_REQUEST: RequestId = RequestId::from_bits(0);

impl Interest {
    #[inline(always)]
    fn is_met(self, driver: &Driver) -> bool {
        self.events().any(|event| event.has_happened(driver))
    }

    /// Says whether it has subscribed, which it does unless a round of progress meets it.
    fn subscribe(self, driver: &mut Driver, listener: Listener) -> bool {
        if !self.is_met(driver) {
            driver.poll();
            driver.poll_sockets_if_due();
        }
        driver.dispatch();
        let is_met = self.is_met(driver);
        self.events().filter(|_| !is_met).for_each(|event| event.subscribe(driver, listener));
        !is_met
    }
}

/// Blocking.
impl Raw<'_> {
    /// Sees an operation to its end, backing out at the deadline.
    #[inline]
    pub fn run<O: Operation>(
        self,
        operation: &mut O,
        timeout: Option<Duration>,
    ) -> Result<O::Output> {
        if let Some(mut interest) = operation.poll(self) {
            let (deadline, mut idle) = (Deadline::new(timeout), Idle::default());
            let mut left = timeout;
            loop {
                if !self.block(interest, left, &mut idle) {
                    operation.expire(self)?;
                    break;
                }
                let Some(next) = operation.poll(self) else { break };
                (interest, left) = (next, deadline.time_left());
            }
        }
        operation.finish(self)
    }

    /// Makes progress until it is worth polling again, and says `false` if the time runs out first.
    #[inline(never)]
    pub fn block(self, interest: Interest, timeout: Option<Duration>, idle: &mut Idle) -> bool {
        // A time is only a shorter timeout here.
        let (mut pause, mut rest) = (None, interest);
        for event in &mut rest.0 {
            if let Some(Event::Time(time)) = event.take_if(|it| matches!(it, Event::Time(_))) {
                pause = Some(time.saturating_duration_since(Instant::now()));
            }
        }
        let pause = pause.filter(|&pause| timeout.is_none_or(|timeout| pause < timeout));
        let waited = self.0.wait(
            pause.or(timeout),
            idle,
            &|each| rest.events().for_each(each),
            #[inline(always)]
            |driver| rest.is_met(driver).then_some(()),
        );
        waited != Ok(None) || pause.is_some()
    }

    /// Waits until every request has ended, and takes no result. Numbers of 0 are skipped.
    #[inline]
    pub fn wait_all(
        self,
        ids: impl IntoIterator<Item = RequestId>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let (deadline, mut idle) = (Deadline::new(timeout), Idle::default());
        for id in ids.into_iter().filter(|&id| id != NO_REQUEST) {
            if self.0.if_sole(|driver| driver.engine.result(id).ok()?).is_none() {
                self.await_end(id, &deadline, &mut idle)?
                    .ok_or_else(|| self.late(timeout, "all of some requests"))??;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn await_end(
        self,
        id: RequestId,
        deadline: &Deadline,
        idle: &mut Idle,
    ) -> Result<Option<Result<()>>> {
        let events = |each: &mut dyn FnMut(Event)| each(Event::Request(id));
        Ok(self.0.wait(deadline.time_left(), idle, &events, |driver| has_ended(driver, id))?)
    }

    /// Waits until a request has ended, gives its index, and takes no result. Numbers of 0 are
    /// skipped.
    ///
    /// # Safety
    /// `ids` must not use this endpoint, since it runs under the lock.
    #[allow(unsafe_code)]
    pub unsafe fn wait_any(
        self,
        ids: impl Iterator<Item = RequestId> + Clone,
        timeout: Option<Duration>,
    ) -> Result<usize> {
        let ids = ids.enumerate().filter(|&(_, id)| id != NO_REQUEST);
        if ids.clone().next().is_none() {
            let words = "wait_any was given no open request; pass at least one";
            return Err(Error::new(ErrorKind::InvalidArgument, words));
        }
        let events =
            |each: &mut dyn FnMut(Event)| ids.clone().for_each(|(_, id)| each(Event::Request(id)));
        let mut scanned_at = None;
        let ended = self.0.wait(timeout, &mut Idle::default(), &events, |driver| {
            let ended = driver.engine.operations_ended();
            (scanned_at.replace(ended) != Some(ended)).then_some(())?;
            ids.clone().find_map(|(index, id)| Some(has_ended(driver, id)?.map(|()| index)))
        })?;
        ended.unwrap_or_else(|| Err(self.late(timeout, "any of some requests")))
    }
}

#[inline(always)]
fn has_ended(driver: &Driver, id: RequestId) -> Option<Result<()>> {
    let result = driver.engine.result(id).transpose()?;
    Some(result.map(drop).map_err(|_| ErrorKind::StaleRequest.into()))
}

/// Being told.
impl Raw<'_> {
    /// Has [`turn`](Self::turn) give `word` once it is worth polling again. After `false` it is so
    /// already. Undo a `true` by [`unsubscribe`](Self::unsubscribe).
    pub fn subscribe(self, interest: Interest, word: u64) -> bool {
        self.0.with(|driver| Ok(interest.subscribe(driver, Listener::Word(word)))).unwrap_or(false)
    }

    /// Forgets a [`subscribe`](Self::subscribe). Its word may be in the queue already.
    pub fn unsubscribe(self, interest: Interest, word: u64) {
        _ = self.0.with(|driver| {
            interest.events().for_each(|event| event.unsubscribe(driver, Listener::Word(word)));
            Ok(())
        });
    }

    /// One turn of an event loop: makes progress, and empties the completion queue. With nothing
    /// there it arms the [descriptor](crate::Endpoint::fd). `None` means that it is safe to sleep.
    pub fn turn(self) -> Result<Option<Vec<u64>>> {
        let mut words = Vec::new();
        let may_sleep = self.0.arm(|driver| {
            let moved = driver.poll() | driver.poll_sockets_if_due() | driver.dispatch();
            words.append(&mut driver.listeners.woken.words);
            words.is_empty() && !moved
        })?;
        Ok((!may_sleep).then_some(words))
    }

    /// Replaces what a task waits for, and says whether it has to wait.
    pub(crate) fn resubscribe(
        self,
        task: u64,
        old: Option<Interest>,
        new: Option<(Interest, Waker)>,
    ) -> bool {
        let (listener, (interest, mut waker)) = (Listener::Task(task), new.unzip());
        let mut displaced = None;
        let waits = self.0.with(|driver| {
            old.into_iter()
                .flat_map(Interest::events)
                .for_each(|it| it.unsubscribe(driver, listener));
            displaced = driver.listeners.set_waker(task, None);
            let waits = interest.is_some_and(|interest| interest.subscribe(driver, listener));
            driver.listeners.set_waker(task, waker.take_if(|_| waits));
            Ok(waits)
        });
        waits.unwrap_or(false)
    }

    /// Frees the buffers of detached operations that have ended.
    #[inline(always)]
    pub fn drop_garbage(self) {
        self.0.drop_garbage();
    }
}
