//! Both ends try each candidate transport in step, until one works.
//!
//! For each step of [`Setup`](crate::transport::Setup), each end does its part, sends the result,
//! and waits for the other's. So both see every failure, and move on together.

use std::collections::VecDeque;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use spinwire_engine::PeerId;

use super::Facts;
use super::conversation::{Conversation, Failure, Message};
use super::selection::{Candidate, select};
use crate::transport::{Meeting, Offer, Router, TransportKind};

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
    is_dialer: bool,
    ours: Facts,
    theirs: Facts,
    /// The first is being tried.
    candidates: VecDeque<Candidate>,
    step: Step,
    /// How this step went, at our end and at theirs.
    our_result: Option<Result<(), String>>,
    their_result: Option<Result<Offer, String>>,
    their_offer: Offer,
}

impl Negotiation {
    pub fn new(peer: PeerId, is_dialer: bool, ours: Facts, theirs: Facts) -> Box<Self> {
        let candidates = if is_dialer { select(&ours, &theirs) } else { select(&theirs, &ours) };
        Box::new(Self {
            peer,
            is_dialer,
            ours,
            theirs,
            candidates: candidates.into(),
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
        loop {
            let none_left = || Failure::Because("no transport works between the two".into());
            let Candidate { transport, rejection } =
                self.candidates.front_mut().ok_or_else(none_left)?;
            let transport = *transport;
            if let Some(reason) = rejection.take() {
                self.pass_over(router, transport, &reason);
                continue;
            }
            if self.our_result.is_none() {
                self.our_result = self.take_step(router, transport, conversation)?;
            }
            *due = self.our_result.is_none().then(|| Instant::now() + TRIAL_INTERVAL);
            self.hear(conversation)?;
            if self.our_result.is_none() || self.their_result.is_none() {
                return Ok(None);
            }
            match (self.our_result.take(), self.their_result.take(), self.step) {
                (Some(Err(cause)), ..) => self.pass_over(router, transport, &cause),
                (_, Some(Err(cause)), _) => {
                    self.pass_over(router, transport, &format!("at the peer's end, {cause}"));
                }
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
        transport: TransportKind,
        conversation: &Conversation,
    ) -> Result<Option<Result<(), String>>, Failure> {
        let Self { peer, is_dialer, ref ours, ref theirs, .. } = *self;
        let meeting = Meeting { peer, is_dialer, ours, theirs, socket: &conversation.socket };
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

    fn pass_over(&mut self, router: &mut Router, transport: TransportKind, reason: &str) {
        self.abandon(router);
        router.roster.note(self.peer, format!("{transport}: {reason}"));
        self.candidates.pop_front();
        self.step = Step::Offer;
    }

    pub fn abandon(&self, router: &mut Router) {
        if let Some(setup) = self.candidates.front().and_then(|first| router.setup(first.transport))
        {
            setup.abandon(self.peer);
        }
    }
}
