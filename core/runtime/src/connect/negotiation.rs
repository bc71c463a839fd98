//! Both ends try each candidate transport in step, until one works.
//!
//! For each step of [`Setup`](crate::transport::Setup), each end does its part, sends the result,
//! and waits for the other's. So both see every failure, and move on together.

use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use spinwire_engine::PeerId;

use super::conversation::{Conversation, Failure, Message};
use super::selection::Course;
use super::{Connector, Facts, HostFacts, Parts, notice};
use crate::transport::{Meeting, Offer, Router, TransportKind};

/// How long a survey of the hardware serves, so that a server sees ports come and go.
const SURVEY_LIFE: Duration = Duration::from_secs(5);

/// How often a trial is polled while the endpoint would otherwise sleep.
const TRIAL_INTERVAL: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Offer,
    Join,
    Trial,
}

pub(super) struct Negotiation {
    peer: PeerId,
    course: Course,
    step: Step,
    /// How this step went, at our end and at theirs.
    our_result: Option<Result<(), String>>,
    their_result: Option<Result<Offer, String>>,
    their_offer: Offer,
}

fn none_left() -> Failure {
    Failure::Because("no transport works between the two".into())
}

impl Connector {
    /// What to tell the other end of this conversation.
    pub(super) fn facts(&mut self, parts: &mut Parts<'_>, conversation: &Conversation) -> Facts {
        let mut host = if conversation.socket.is_local() {
            HostFacts::default()
        } else {
            self.survey.take_if(|(made, _)| made.elapsed() > SURVEY_LIFE);
            let survey = || (Instant::now(), HostFacts::survey(&self.settings));
            self.survey.get_or_insert_with(survey).1.clone()
        };
        host.ofi.job = self.address.key.fabric_job();
        Facts::new(&self.settings, parts.router.shm.facts(conversation.socket.is_local()), host)
    }
}

impl Negotiation {
    pub fn new(
        peer: PeerId,
        is_dialer: bool,
        ours: Facts,
        theirs: Facts,
        conversation: &Conversation,
    ) -> Box<Self> {
        Box::new(Self {
            peer,
            course: Course::new(is_dialer, ours, theirs, conversation.socket.is_local()),
            step: Step::Offer,
            our_result: None,
            their_result: None,
            their_offer: Offer::default(),
        })
    }

    /// Gives the transport once both ends have passed its trial.
    pub fn advance(
        &mut self,
        router: &mut Router,
        conversation: &mut Conversation,
        due: &mut Option<Instant>,
    ) -> Result<Option<TransportKind>, Failure> {
        let outcome = self.try_candidates(router, conversation, due);
        if !matches!(outcome, Ok(None)) {
            self.course.recall(&router.roster.story(self.peer).notes);
            self.course.notes().for_each(|note| router.roster.note(self.peer, note));
        }
        if let (Ok(Some(_)), Some(downgrade)) = (&outcome, self.course.downgrade()) {
            let (here, there) = (&self.course.ours.host.name, &self.course.theirs.host.name);
            let story = router.roster.story(self.peer);
            notice::give(&format!("{here} reaches rank {} on {there} {downgrade}", story.rank));
            story.downgrade = Some(downgrade);
        }
        outcome
    }

    fn try_candidates(
        &mut self,
        router: &mut Router,
        conversation: &mut Conversation,
        due: &mut Option<Instant>,
    ) -> Result<Option<TransportKind>, Failure> {
        loop {
            let (transport, _) = self.course.current().ok_or_else(none_left)?;
            if self.our_result.is_none() {
                self.our_result = self.take_step(router, conversation)?;
            }
            *due = self.our_result.is_none().then(|| Instant::now() + TRIAL_INTERVAL);
            self.hear(conversation)?;
            if self.our_result.is_none() || self.their_result.is_none() {
                return Ok(None);
            }
            match (self.our_result.take(), self.their_result.take(), self.step) {
                (Some(Err(cause)), ..) => self.pass_over(router, true, &cause),
                (_, Some(Err(cause)), _) => self.pass_over(router, false, &cause),
                (_, Some(Ok(offer)), Step::Offer) => {
                    (self.their_offer, self.step) = (offer, Step::Join)
                }
                (.., Step::Join) => self.step = Step::Trial,
                _ => return Ok(Some(transport)),
            }
        }
    }

    /// Does our part and tells the peer, unless it is a trial that has yet to end.
    fn take_step(
        &mut self,
        router: &mut Router,
        conversation: &Conversation,
    ) -> Result<Option<Result<(), String>>, Failure> {
        let (peer, socket) = (self.peer, &conversation.socket);
        let Course { is_dialer, ref ours, ref theirs, .. } = self.course;
        let (transport, path) = self.course.current().ok_or_else(none_left)?;
        let meeting = Meeting { peer, is_dialer, ours, theirs, socket, path };
        let nothing = |()| Offer::default();
        let result = match (router.setup(transport), self.step) {
            (None, _) => Err("this endpoint does not have it".into()),
            (Some(setup), Step::Offer) => setup.offer(&meeting),
            (Some(setup), Step::Join) => {
                setup.join(&meeting, std::mem::take(&mut self.their_offer)).map(nothing)
            }
            (Some(setup), Step::Trial) => match setup.trial(peer) {
                Poll::Ready(result) => result.map(nothing),
                Poll::Pending => return Ok(None),
            },
        };
        match &result {
            Ok(Offer { terms, descriptors }) => {
                conversation.send_with(&Message::Step(Ok(terms.clone())), descriptors)?
            }
            Err(cause) => conversation.send(&Message::Step(Err(cause.clone())))?,
        }
        Ok(Some(result.map(drop)))
    }

    fn hear(&mut self, conversation: &mut Conversation) -> Result<(), Failure> {
        if self.their_result.is_some() {
            // It now waits for us, so the socket can be readable only if it has hung up.
            return match rustix::net::recv(&conversation.socket, &mut [0], RecvFlags::PEEK) {
                Err(rustix::io::Errno::AGAIN) => Ok(()),
                _ if self.our_result.is_some() => Ok(()),
                _ => Err(Failure::HungUp),
            };
        }
        self.their_result = match conversation.receive()? {
            Some(Message::Step(result)) => {
                let descriptors = std::mem::take(&mut conversation.descriptors);
                Some(result.map(|terms| Offer { terms, descriptors }))
            }
            Some(_) => return Err(Failure::junk()),
            None => None,
        };
        Ok(())
    }

    fn pass_over(&mut self, router: &mut Router, at_our_end: bool, cause: &str) {
        self.abandon(router);
        self.course.fail(at_our_end, cause);
        self.step = Step::Offer;
    }

    pub fn abandon(&self, router: &mut Router) {
        if let Some(setup) = self.course.current().and_then(|(kind, _)| router.setup(kind)) {
            setup.abandon(self.peer);
        }
    }
}
