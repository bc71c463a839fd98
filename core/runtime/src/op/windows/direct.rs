//! Accesses on one host, which the calling thread carries out by itself.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Duration;

use spinwire_engine::window::{AccessCounts, Action, Memory, Range, Ranges, Signal, Update};
use spinwire_engine::{Destination, Outcome, Source};
use zerocopy::IntoBytes;

use super::attached::Attached;
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::op::{Idle, Interest};
use crate::progress::Deadline;
use crate::transport::attaching::Way;
use crate::transport::shm::{Copied, Copier, Errand, Span, Standing, Uncopied};

/// Up to so many bytes are copied without letting go of the endpoint.
const QUICK: usize = 4096;
/// A program that only makes accesses, as to take a lock, polls for its peers' once in so many.
const ACCESSES_PER_POLL: u64 = 64;
/// In a burst the clock is read once in up to so many accesses, and one more after so many readings.
const ACCESSES_PER_READING: u32 = 8;
const READINGS_PER_STEP: u32 = 64;
/// How long a target gets to run an errand: some microseconds.
const POLLS_PER_ERRAND: u32 = 128;
/// A target that has begun one and not ended it has been stopped.
const STOPPED_TARGET_CHECK: Duration = Duration::from_micros(200);

/// Orders earlier puts before whatever this thread does next, loads too.
#[inline(always)]
fn publish() {
    fence(SeqCst);
}

#[inline(always)]
fn keep_polling(driver: &mut Driver) {
    driver.direct_accesses += 1;
    if driver.direct_accesses.is_multiple_of(ACCESSES_PER_POLL) {
        driver.progress();
    } else {
        driver.poll_sockets_if_due();
    }
}

/// Polls the sockets if they are due. The clock takes as long as an access, so accesses that come in
/// hundreds within a tick read it less and less often.
#[inline(always)]
fn count_access(driver: &mut Driver) {
    #[cold]
    #[inline(never)]
    fn read_clock(driver: &mut Driver) {
        let pace = &mut driver.router.pace;
        pace.readings = pace.readings.saturating_add(1);
        pace.calls_left = pace.readings.div_ceil(READINGS_PER_STEP).min(ACCESSES_PER_READING);
        driver.poll_sockets_if_due();
    }
    driver.router.pace.calls_left -= 1;
    if driver.router.pace.calls_left == 0 {
        read_clock(driver);
    }
}

/// Makes a short access to a mapped window. After `None` nothing has changed.
#[inline(always)]
fn on_mapped(
    remote: &Attached,
    access: impl FnOnce(&Memory, &mut AccessCounts) -> Option<u64>,
) -> Option<u64> {
    let Way::Mapped(mapped) = &*remote.way else { return None };
    remote.lock.fast(
        false,
        #[inline(always)]
        |driver| {
            // The general path does the polling.
            (!(driver.direct_accesses + 1).is_multiple_of(ACCESSES_PER_POLL)).then_some(())?;
            driver.direct_accesses += 1;
            count_access(driver);
            let counts =
                driver.engine.one_sided().counts_if_linked(remote.attachment.peer, remote.rank)?;
            (mapped.standing() == Standing::Open).then_some(())?;
            access(mapped.memory(), counts)
        },
    )
}

#[inline(always)]
pub(super) fn put_quickly(remote: &Attached, offset: usize, bytes: Source<'_>) -> Option<u64> {
    (bytes.len() <= QUICK).then_some(())?;
    on_mapped(
        remote,
        #[inline(always)]
        |memory, counts| {
            memory.put(offset as u64, bytes).ok()?;
            counts.count_put(bytes.len() as u64);
            Some(0)
        },
    )
}

#[inline(always)]
pub(super) fn get_quickly(remote: &Attached, offset: usize, room: Destination<'_>) -> Option<u64> {
    let len = Some(room.len()).filter(|&len| len <= QUICK)?;
    on_mapped(
        remote,
        #[inline(always)]
        |memory, counts| {
            memory.get(offset as u64, room).ok()?;
            counts.count_get(len as u64);
            Some(0)
        },
    )
}

#[inline(always)]
pub(super) fn update_quickly(remote: &Attached, offset: usize, update: Update) -> Option<u64> {
    on_mapped(
        remote,
        #[inline(always)]
        |memory, counts| {
            let old = memory.update(offset as u64, &update).ok()?;
            counts.atomics += 1;
            Some(old)
        },
    )
}

#[inline(always)]
pub(super) fn flush_quickly(remote: &Attached) -> Option<u64> {
    on_mapped(remote, |_, _| {
        publish();
        Some(0)
    })
}

/// Whichever of those the action is.
#[inline(always)]
pub(super) fn quickly(remote: &Attached, action: &mut Action<'_>) -> Option<u64> {
    match action {
        &mut Action::Put { bytes, ranges: Ranges::At(offset), signal: None, .. } => {
            put_quickly(remote, offset, bytes)
        }
        Action::Get(room, Ranges::At(offset)) => get_quickly(remote, *offset, room.reborrow()),
        Action::Atomic(offset, update, room) if room.is_empty() => {
            update_quickly(remote, *offset, *update)
        }
        Action::Flush => flush_quickly(remote),
        _ => None,
    }
}

/// Carries out an access that has passed its checks, unless that takes the engine. Only with a
/// `timeout` may it wait for the target. An atomic gives the word's old value.
pub(super) fn carry_out(
    remote: &Attached,
    action: &mut Action<'_>,
    timeout: Option<Option<Duration>>,
) -> Result<Option<u64>> {
    let enter = |driver: &mut Driver| {
        keep_polling(driver);
        remote.check_standing(driver)
    };
    let old = match &*remote.way {
        Way::Lane | Way::Frames => return Ok(None),
        // Under the lock, since another thread could close the window.
        Way::Own => Some(remote.lock.with(|driver| {
            enter(driver)?;
            let memory = driver.engine.one_sided().find(remote.attachment.window);
            let done = memory.and_then(|memory| on_memory(&memory, action).ok());
            done.ok_or_else(|| driver.errors().no_window(remote.rank))
        })?),
        Way::Mapped(mapped) => {
            remote.lock.with(enter)?;
            let done = on_memory(mapped.memory(), action);
            Some(done.or_else(|_| {
                remote.lock.with(|driver| Err(driver.errors().no_window(remote.rank)))
            })?)
        }
        Way::Copied(copied) => {
            remote.lock.with(enter)?;
            by_copy(remote, copied, action, timeout)?
        }
    };
    let Some(old) = old else { return Ok(None) };
    if let Action::Atomic(_, _, room) = action {
        room.fill(old.as_bytes().into());
    }
    remote.lock.with(|driver| {
        match (
            driver.engine.one_sided().counts_if_linked(remote.attachment.peer, remote.rank),
            &*action,
        ) {
            (Some(counts), Action::Put { .. }) => counts.count_put(action.len()),
            (Some(counts), Action::Get(..)) => counts.count_get(action.len()),
            (Some(counts), Action::Atomic(..)) => counts.atomics += 1,
            _ => {}
        }
        Ok(Some(old))
    })
}

fn on_memory(memory: &Memory, action: &mut Action<'_>) -> Result<u64, Outcome> {
    match action {
        Action::Put { bytes, ranges, signal, .. } => {
            for Range { offset, start, len } in ranges.iter(bytes.len()) {
                memory.put(offset as u64, bytes.skip(start).take(len))?;
            }
            signal.map_or(Ok(0), |signal| memory.update(signal.offset as u64, &signal.update()))
        }
        Action::Get(room, ranges) => {
            for Range { offset, start, len } in ranges.iter(room.len()) {
                memory.get(offset as u64, room.reborrow().skip(start).take(len))?;
            }
            Ok(0)
        }
        Action::Atomic(offset, update, _) => memory.update(*offset as u64, update),
        Action::Flush | Action::Notice(..) => {
            publish();
            Ok(0)
        }
    }
}

/// One access to exposed memory.
struct Copying<'a> {
    remote: &'a Attached,
    copier: Copier<'a>,
    /// If it may wait for an errand.
    timeout: Option<Option<Duration>>,
}

fn by_copy(
    remote: &Attached,
    copied: &Copied,
    action: &mut Action<'_>,
    timeout: Option<Option<Duration>>,
) -> Result<Option<u64>> {
    let Some(copier) = copied.copier() else { return Ok(None) };
    let mut copying = Copying { remote, copier, timeout };
    let (mut buffer, ranges, signal) = match action {
        Action::Put { bytes, ranges, signal, .. } => (Span::From(*bytes), *ranges, *signal),
        Action::Get(room, ranges) => (Span::To(room.reborrow()), *ranges, None),
        Action::Atomic(offset, update, _) => {
            let errand = copying.copier.atomic_errand(*offset, update);
            return Ok(copying.run(errand)?.map(|result| result[0]));
        }
        Action::Flush | Action::Notice(..) => return Ok(Some(0)),
    };
    for Range { offset, start, len } in ranges.iter(buffer.len()) {
        if !copying.copy(offset, buffer.part(start, len))? {
            return Ok(None);
        }
    }
    let Some(Signal { offset, value }) = signal else { return Ok(Some(0)) };
    publish();
    Ok(copying.copy(offset, Span::From(value.as_bytes().into()))?.then_some(0))
}

impl Copying<'_> {
    /// Says whether it could.
    fn copy(&mut self, offset: usize, span: Span<'_>) -> Result<bool> {
        if let Some(result) = self.run(self.copier.short_errand(offset, &span))? {
            if let Span::To(mut room) = span {
                Destination::fill(&mut room, result.as_bytes().into());
            }
            return Ok(true);
        }
        let remote = self.remote;
        let ask = |errand: &Errand| {
            remote.lock.with(|driver| Ok(ask(driver, remote, errand))).unwrap_or(false)
        };
        match self.copier.copy(offset, span, ask) {
            Ok(()) => Ok(true),
            Err(Uncopied::Denied) => Ok(false),
            Err(Uncopied::Ended(standing)) => {
                remote.lock.with(|driver| remote.conclude(driver, standing)).map(|()| false)
            }
            Err(Uncopied::Failed(cause)) => Err(Error::system(
                &format!("copy between this buffer and the window of rank {}", remote.rank),
                cause,
            )),
        }
    }

    /// Has the target run an errand, if it does so at once. After `None` it never will.
    fn run(&mut self, errand: Option<Errand>) -> Result<Option<[u64; 4]>> {
        let (Some(timeout), Some(errand), Self { remote, copier, .. }) =
            (self.timeout, errand, self)
        else {
            return Ok(None);
        };
        let (mut is_asked, peer) = (false, remote.attachment.peer);
        let mut reply = remote.lock.with(|driver| {
            is_asked = ask(driver, remote, &errand);
            if is_asked {
                copier.note_asked();
            }
            Ok((0..if is_asked { POLLS_PER_ERRAND } else { 0 }).find_map(|_| {
                if !driver.poll() {
                    std::hint::spin_loop();
                    return None;
                }
                let reply = driver.router.shm.reply(peer).filter(|reply| copier.takes(reply))?;
                Some((reply.verdict, reply.bytes))
            }))
        })?;
        if !is_asked || reply.is_none() && copier.take_back() {
            return Ok(None);
        }
        let deadline = Deadline::new(timeout.filter(|_| reply.is_none()));
        loop {
            reply = reply.or_else(|| (0..POLLS_PER_ERRAND).find_map(|_| copier.result()));
            match reply {
                Some((Outcome::Done, bytes)) => return Ok(Some(bytes)),
                Some(_) => {
                    return remote.lock.with(|driver| Err(driver.errors().no_window(remote.rank)));
                }
                None if deadline.time_left() == Some(Duration::ZERO) => {
                    return Err(remote
                        .raw()
                        .late(timeout, "a target that has stopped in the middle of an access"));
                }
                None => {
                    remote.raw().block(
                        Interest::after(STOPPED_TARGET_CHECK),
                        None,
                        &mut Idle::default(),
                    );
                    remote.lock.with(|driver| remote.check_standing(driver))?;
                }
            }
        }
    }
}

/// Says whether an errand has left. On a crowded core the target could not run meanwhile.
#[inline(always)]
fn ask(driver: &mut Driver, remote: &Attached, errand: &Errand) -> bool {
    let peer = remote.attachment.peer;
    !driver.crowding.is_crowded()
        && driver.engine.one_sided().counts_if_linked(peer, remote.rank).is_some()
        && driver.router.shm.ask(peer, errand)
}
