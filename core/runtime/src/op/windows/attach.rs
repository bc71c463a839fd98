//! Attaching a peer's window, which takes one answer from that peer.

#![allow(unsafe_code)]

use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use spinwire_engine::window::{Access, Action, Terms};
use spinwire_engine::{Destination, Outcome, PeerState, RequestId};

use super::attached::Attached;
use super::key::{Contents, Key};
use crate::driver::{Driver, Event, requests};
use crate::error::{Error, ErrorKind, Result};
use crate::in_flight::InFlight;
use crate::message::Rank;
use crate::op::until::Checked;
use crate::op::{Detach, Interest, Operation, Raw, Slot};
use crate::progress::Lock;
use crate::sys::describe_failure;
use crate::transport::attaching::{Answer, Attachment, Held, Way, topic};

/// See [`Endpoint::attach`](crate::Endpoint::attach).
///
/// # Safety
/// Only the threads that may use the endpoint may use the result.
pub(crate) unsafe fn attach(
    lock: &Arc<Lock>,
    rank: Rank,
    key: Key,
) -> impl Detach<Output = Attached> + use<> {
    Attach { lock: lock.clone(), asking: Asking::new(rank, key), result: None }
}

/// Starts an access whose end nobody waits for.
pub(crate) fn notify(
    driver: &mut Driver,
    (target, window, lane): (Rank, u64, Option<u32>),
    action: Action<'static>,
) {
    if let Ok(id) = requests::access(driver, Access { target, window, lane, action }, Slot::Spare) {
        driver.engine.one_sided().forget(id);
    }
}

/// Ends an attachment, once the accesses that were started on it have left.
pub(crate) fn detach(driver: &mut Driver, rank: Rank, attachment: Attachment) {
    if driver.router.attachments.held.remove(&attachment.number).is_some() {
        let action = Action::Notice(attachment.notice(topic::DETACH, 0, 0, 0), Destination::EMPTY);
        notify(driver, (rank, attachment.window, Some(attachment.number)), action);
    }
}

struct Asked {
    attachment: Attachment,
    id: RequestId,
    answer: InFlight<Box<[u64]>>,
}

pub(crate) struct Asking {
    rank: Rank,
    key: Key,
    asked: Option<Asked>,
    /// Once there is a reason, nothing better is asked for.
    why_frames: Option<String>,
}

/// A window that has been attached.
pub(crate) struct Reached {
    pub attachment: Attachment,
    pub way: Way,
    key: Contents,
    skew: u8,
}

struct Attach {
    lock: Arc<Lock>,
    asking: Asking,
    result: Option<Result<Attached>>,
}

impl Asking {
    pub fn new(rank: Rank, key: Key) -> Self {
        Self { rank, key, asked: None, why_frames: None }
    }

    fn ask(&mut self, driver: &mut Driver, key: Contents) -> Result<Option<Asked>> {
        let peer = driver.errors().place_of(self.rank)?;
        _ = driver.engine.connect(&mut driver.router, self.rank);
        match driver.engine.state_of(peer) {
            PeerState::Connected => {}
            PeerState::Gone => return Err(driver.errors().loss(self.rank)),
            _ => return Ok(None),
        }
        let attachments = &mut driver.router.attachments;
        let number = (1..)
            .map(|step| attachments.last_number.wrapping_add(step))
            .find(|it| !attachments.held.contains_key(it));
        attachments.last_number = number.expect("few are held");
        let attachment = Attachment { peer, number: attachments.last_number, window: key.name };
        attachments
            .held
            .insert(attachment.number, Held { attachment, is_revoked: false, way: String::new() });
        let carrier = driver.router.attaching(peer).filter(|_| self.why_frames.is_none());
        let offer = carrier.map_or(Ok(0), |carrier| carrier.propose(attachment));
        let offer = offer.map_err(|why| self.why_frames = Some(why)).unwrap_or(0);
        let mut answer = InFlight::new(Box::from(Terms::default()));
        // SAFETY: the answer is kept until the request has ended, or else for ever.
        let action =
            Action::Notice(attachment.notice(topic::ATTACH, key.rights, key.len, offer), unsafe {
                answer.destination()
            });
        let access = Access { target: self.rank, window: key.name, lane: None, action };
        let id = requests::access(driver, access, Slot::Spare)
            .inspect_err(|_| detach(driver, self.rank, attachment))?;
        Ok(Some(Asked { attachment, id, answer }))
    }

    /// The way that an answer opens; `None` if it is to be asked for again.
    fn accept(
        &mut self,
        driver: &mut Driver,
        attachment: Attachment,
        key: Contents,
        answer: &Answer,
    ) -> Option<Way> {
        let is_own = self.rank == driver.engine.config().rank;
        let Some(carrier) = driver.router.attaching(attachment.peer) else {
            return Some(if is_own { Way::Own } else { Way::Frames });
        };
        if answer.grant != [0; 3] {
            let accepted = carrier.accept(attachment, answer.grant, key.len, key.rights);
            return accepted.map_err(|why| self.why_frames = Some(why)).ok();
        }
        carrier.abandon(attachment.number);
        if answer.failure != 0 {
            let cause = io::Error::from_raw_os_error(answer.failure);
            self.why_frames = Some(match answer.failure {
                libc::EPERM if driver.router.shm.has_link(attachment.peer) => {
                    "single copy is not allowed between the two".into()
                }
                libc::ENOMEM => {
                    format!("the target cannot register it ({cause}); see `ulimit -l` there")
                }
                _ => format!("the target {}", describe_failure("share it", &cause)),
            });
        }
        Some(Way::Frames)
    }

    fn describe(&self, way: &Way) -> String {
        match (way, &self.why_frames) {
            (Way::Own | Way::Mapped(_), _) => "by loads, stores and the processor's atomics, which need no call of the target's".into(),
            (Way::Copied(_), _) => "by single copy, which needs no call of the target's; atomics do, unless the window is an allocated one".into(),
            (_, Some(why)) => format!("by frames, which need the target to call, as {why}"),
            (_, None) => "by frames, which need the target to call".into(),
        }
    }

    pub fn give_up(&mut self, driver: &mut Driver) {
        if let Some(Asked { attachment, id, answer }) = self.asked.take() {
            requests::time_out(driver, id);
            _ = driver.engine.take_result(id);
            drop(answer.into_inner());
            detach(driver, self.rank, attachment);
        }
    }

    pub fn check(&mut self, driver: &mut Driver) -> Checked<Reached> {
        let key = self.key.contents()?;
        loop {
            if self.asked.is_none() {
                self.asked = self.ask(driver, key)?;
            }
            let Some(id) = self.asked.as_ref().map(|asked| asked.id) else {
                return Ok(Continue(Event::Peers(driver.peer_changes()).into()));
            };
            let Ok(Some(ended)) = driver.engine.take_result(id) else {
                return Ok(Continue(Interest::in_request(id)));
            };
            let Asked { attachment, answer, .. } = self.asked.take().expect("it has been asked");
            let answer =
                Answer::from(Terms::try_from(&answer.into_inner()[..]).expect("it is that long"));
            let is_held = driver.router.attachments.held.contains_key(&attachment.number);
            let way = match ended.outcome {
                Outcome::Done if is_held => Ok(self.accept(driver, attachment, key, &answer)),
                Outcome::Done | Outcome::PeerLost => Err(driver.errors().loss(self.rank)),
                _ => Err(driver.errors().no_window(self.rank)),
            };
            let Ok(Some(way)) = way else {
                detach(driver, self.rank, attachment);
                way?;
                continue;
            };
            let words = self.describe(&way);
            driver
                .router
                .attachments
                .held
                .entry(attachment.number)
                .and_modify(|held| held.way = words);
            return Ok(Break(Reached { attachment, way, key, skew: answer.skew }));
        }
    }

    fn late(&mut self, driver: &mut Driver) -> Error {
        let rank = self.rank;
        driver.errors().timeout(format_args!(
            "rank {rank} to let it attach a window, which needs a call there"
        ))
    }
}

impl Operation for Attach {
    type Output = Attached;

    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        if self.result.is_none() {
            self.result = match raw.0.with(|driver| self.asking.check(driver)) {
                Ok(Continue(interest)) => return Some(interest),
                Ok(Break(Reached { attachment, way, key, skew })) => Some(Ok(Attached::new(
                    &self.lock,
                    self.asking.rank,
                    attachment,
                    (key, skew),
                    way,
                ))),
                Err(error) => Some(Err(error)),
            };
        }
        None
    }

    fn finish(&mut self, _: Raw<'_>) -> Result<Attached> {
        self.result.take().unwrap_or(Err(ErrorKind::Cancelled.into()))
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.result = None;
        _ = raw.0.with(|driver| {
            self.asking.give_up(driver);
            Ok(())
        });
        None
    }

    fn expire(&mut self, raw: Raw<'_>) -> Result<()> {
        if self.poll(raw).is_none() {
            return Ok(());
        }
        let late = raw.0.with(|driver| Err(self.asking.late(driver)));
        self.cancel(raw);
        late
    }
}

impl Detach for Attach {}
