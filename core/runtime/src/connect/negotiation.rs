//! Both ends try each candidate transport in step, until one works.
//!
//! For each step of [`Setup`](crate::transport::Setup), each end does its part, sends the result,
//! and waits for the other's. So both see every failure, and move on together.

use std::net::SocketAddr;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use spinwire_engine::PeerId;

use super::conversation::{Conversation, Failure, Message, rail_call};
use super::shortage::Shortage;
use super::{Connector, Parts, notice};
use crate::sys::describe_failure;
use crate::transport::selection::Candidates;
use crate::transport::selection::Facts;
use crate::transport::selection::HostFacts;
use crate::transport::{LinkContext, Offer, Router, TransportKind};

/// How long a survey of the hardware serves, so that a server sees ports come and go.
const SURVEY_LIFE: Duration = Duration::from_secs(5);

/// How many of our addresses a peer may choose further TCP rails from.
const RAIL_ADDRESSES: usize = 16;

/// How often a trial is polled while the endpoint would otherwise sleep.
const TRIAL_INTERVAL: Duration = Duration::from_micros(200);

/// A trial that takes longer asks this often whether the peer is making calls. Some fabrics move
/// nothing while it computes, which is not the path's fault.
const PING_INTERVAL: Duration = Duration::from_millis(100);

/// The most that one answer counts for.
const LONGEST_COUNTED_GAP: Duration = Duration::from_millis(500);

/// How much of a trial both ends are known to have spent making calls.
struct Presence {
    together: Duration,
    answered_at: Instant,
    is_asked: bool,
}

impl Presence {
    fn new() -> Self {
        Self { together: Duration::ZERO, answered_at: Instant::now(), is_asked: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Offer,
    Join,
    Trial,
}

pub(super) struct Negotiation {
    peer: PeerId,
    candidates: Candidates,
    step: Step,
    /// How this step went, at our end and at theirs.
    our_result: Option<Result<(), String>>,
    their_result: Option<Result<Offer, String>>,
    their_offer: Offer,
    presence: Presence,
}

fn none_left() -> Failure {
    Failure::Because("no transport works between the two".into())
}

impl Connector {
    /// What to tell the other end of this conversation.
    pub(super) fn facts(&mut self, parts: &mut Parts<'_>, conversation: &Conversation) -> Facts {
        let mut host = if conversation.is_local {
            HostFacts::default()
        } else {
            self.survey.take_if(|(made, _)| made.elapsed() > SURVEY_LIFE);
            if self.survey.is_none() {
                self.survey =
                    Some((Instant::now(), HostFacts::survey(&self.settings, self.turn())));
            }
            let at = |&host| SocketAddr::new(host, self.address.port);
            let listening = self.address.hosts.iter().take(RAIL_ADDRESSES).map(at).collect();
            let surveyed = self.survey.as_ref().map(|survey| survey.1.clone());
            HostFacts { listening, ..surveyed.unwrap_or_default() }
        };
        host.ofi.job = self.address.key.fabric_job();
        Facts::new(&self.settings, parts.router.shm.facts(conversation.is_local), host)
    }

    /// Our place among the ranks of this host. Endpoints with no job draw lots.
    fn turn(&self) -> u32 {
        match &self.launcher {
            Some(job) => (0..job.rank()).filter(|&rank| job.is_near(rank)).count() as u32,
            None => (self.address.id >> 8) as u16 as u32,
        }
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
            candidates: Candidates::new(is_dialer, ours, theirs, conversation.is_local),
            step: Step::Offer,
            our_result: None,
            their_result: None,
            their_offer: Offer::default(),
            presence: Presence::new(),
        })
    }

    /// Gives the transport once both ends have passed its trial.
    pub fn advance(
        &mut self,
        router: &mut Router,
        conversation: &mut Conversation,
        due: &mut Option<Instant>,
        transit: &mut Shortage,
    ) -> Result<Option<TransportKind>, Failure> {
        let outcome = self.try_candidates(router, conversation, due, transit);
        if !matches!(outcome, Ok(None)) {
            self.candidates.recall(&router.peers.record(self.peer).notes);
            self.candidates.notes().for_each(|note| router.peers.note(self.peer, note));
        }
        if let (Ok(Some(_)), Some(downgrade)) = (&outcome, self.candidates.downgrade()) {
            let (here, there) =
                (&self.candidates.ours.host.name, &self.candidates.theirs.host.name);
            let record = router.peers.record(self.peer);
            notice::give(&format!("{here} reaches rank {} on {there} {downgrade}", record.rank));
            record.downgrade = Some(downgrade);
        }
        outcome
    }

    fn try_candidates(
        &mut self,
        router: &mut Router,
        conversation: &mut Conversation,
        due: &mut Option<Instant>,
        transit: &mut Shortage,
    ) -> Result<Option<TransportKind>, Failure> {
        loop {
            let (transport, _) = self.candidates.current().ok_or_else(none_left)?;
            // We hang up, and the dialer calls again. A failed step would rule the transport out.
            if router.setup(transport).is_some_and(|setup| setup.is_interrupted(self.peer)) {
                return Err(Failure::HungUp);
            }
            // Our result must not pass an answer, which would then be taken for a frame.
            if self.our_result.is_none() && !self.presence.is_asked {
                self.our_result = self.take_step(router, conversation, transit)?;
            }
            let is_polled = self.our_result.is_none() && !self.presence.is_asked;
            *due = is_polled.then(|| Instant::now() + TRIAL_INTERVAL);
            let was_asked = self.presence.is_asked;
            self.hear(conversation)?;
            if was_asked && !self.presence.is_asked {
                continue;
            }
            if self.our_result.is_none() || self.their_result.is_none() {
                return Ok(None);
            }
            match (self.our_result.take(), self.their_result.take(), self.step) {
                (Some(Err(cause)), ..) => self.pass_over(router, true, &cause),
                (_, Some(Err(cause)), _) => self.pass_over(router, false, &cause),
                (_, Some(Ok(offer)), Step::Offer) => {
                    (self.their_offer, self.step) = (offer, Step::Join)
                }
                (.., Step::Join) => (self.step, self.presence) = (Step::Trial, Presence::new()),
                _ => return Ok(Some(transport)),
            }
        }
    }

    /// Does our part and tells the peer, unless it is a trial that has yet to end.
    fn take_step(
        &mut self,
        router: &mut Router,
        conversation: &mut Conversation,
        transit: &mut Shortage,
    ) -> Result<Option<Result<(), String>>, Failure> {
        let (peer, socket) = (self.peer, &conversation.socket);
        let Candidates { is_dialer, ref ours, ref theirs, .. } = self.candidates;
        let (transport, path) = self.candidates.current().ok_or_else(none_left)?;
        let link = LinkContext { peer, is_dialer, ours, theirs, socket, path, rail_call };
        let nothing = |()| Offer::default();
        let result = match (router.setup(transport), self.step) {
            (None, _) => Err("this endpoint does not have it".into()),
            (Some(setup), Step::Offer) => setup.offer(&link),
            (Some(setup), Step::Join) => {
                setup.join(&link, std::mem::take(&mut self.their_offer)).map(nothing)
            }
            (Some(setup), Step::Trial) => match setup.trial(peer, self.presence.together) {
                Poll::Ready(result) => result.map(nothing),
                Poll::Pending
                    if self.presence.answered_at.elapsed() < PING_INTERVAL
                        && !setup.awaits_answer(peer) =>
                {
                    return Ok(None);
                }
                Poll::Pending => {
                    self.presence.is_asked = true;
                    return conversation.send(&Message::Ping).map(|()| None);
                }
            },
        };
        let cause = match result {
            Ok(Offer { terms, descriptors }) => {
                match conversation.send_with(&Message::Step(Ok(terms)), &descriptors) {
                    Err(Failure::Congested(cause)) if transit.is_lasting() => {
                        describe_failure("pass a descriptor", &cause)
                    }
                    // Hanging up frees those that are on their way to us, which waiting would not.
                    Err(failure @ Failure::Congested(_)) => {
                        transit.note();
                        return Err(failure);
                    }
                    Err(failure) => return Err(failure),
                    Ok(()) => {
                        if !descriptors.is_empty() {
                            transit.end();
                        }
                        return Ok(Some(Ok(())));
                    }
                }
            }
            Err(cause) => cause,
        };
        conversation.send(&Message::Step(Err(cause.clone())))?;
        Ok(Some(Err(cause)))
    }

    fn hear(&mut self, conversation: &mut Conversation) -> Result<(), Failure> {
        while self.their_result.is_none() || self.presence.is_asked {
            let presence = &mut self.presence;
            match conversation.receive()? {
                Some(Message::Step(result)) if self.their_result.is_none() => {
                    let descriptors = std::mem::take(&mut conversation.descriptors);
                    self.their_result = Some(result.map(|terms| Offer { terms, descriptors }));
                }
                Some(Message::Ping) => conversation.send(&Message::Pong)?,
                Some(Message::Pong) if std::mem::take(&mut presence.is_asked) => {
                    presence.together += presence.answered_at.elapsed().min(LONGEST_COUNTED_GAP);
                    presence.answered_at = Instant::now();
                }
                Some(_) => return Err(Failure::junk()),
                None => return Ok(()),
            }
        }
        if self.our_result.is_some() {
            return Ok(());
        }
        // It now waits for us, so the socket can be readable only if it has hung up.
        match rustix::net::recv(&conversation.socket, &mut [0], RecvFlags::PEEK) {
            Err(rustix::io::Errno::AGAIN) => Ok(()),
            _ => Err(Failure::HungUp),
        }
    }

    fn pass_over(&mut self, router: &mut Router, at_our_end: bool, cause: &str) {
        self.abandon(router);
        self.candidates.fail(at_our_end, cause);
        self.step = Step::Offer;
    }

    pub fn abandon(&self, router: &mut Router) {
        if let Some(setup) = self.candidates.current().and_then(|(kind, _)| router.setup(kind)) {
            setup.abandon(self.peer);
        }
    }
}
