//! One group's queue of collectives, and the steps from one's start to its end.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use spinwire_engine::collective::{Call, Disagreement, Signature};
use spinwire_engine::window::Notice;
use spinwire_engine::{Envelope, Outcome, PeerId, PeerState, RequestId};

use super::agreement::{Agreement, Survivors};
use super::breaking::{self, Break, Cause};
use super::runner::Runner;
use super::setup::{self, Next, Setup};
use super::wording::Failure;
use super::{Roster, transfers};
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::transport::attaching::topic;
use crate::transport::shm::Shm;

/// After so long, a member of up to 8 tells the others that it has come, so that their timeouts can
/// name just those that have not. Larger groups wait longer, as that costs them more.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(40);

/// Up to this size it makes links for that.
const ALL_HEAR: u32 = 64;

struct Queued {
    /// Until it begins.
    call: Option<Call<'static>>,
    signature: Signature,
    request: RequestId,
}

pub(crate) struct Group {
    pub roster: Roster,
    pub(super) runner: Runner,
    /// Until it is over. Its memory stays until its transfers have ended.
    setup: Option<Setup>,
    /// The number of the collective that is running, or is the next to.
    number: u64,
    queue: VecDeque<Queued>,
    is_running: bool,
    /// The program waits for the setup, although it has called no collective.
    is_being_made: bool,
    broken: Option<Break>,
    /// Why the collectives from the break on fail, once we have reached that.
    failure: Option<Error>,
    /// By member, one more than the last number at which it has said that it waits.
    arrivals: Vec<u64>,
    /// The number at which we were last found waiting, and since when unless we have said so.
    stall: Option<(u64, Option<Instant>)>,
    /// Whether some member is gone, as of so many changes of peers.
    has_gaps: (u64, bool),
    agreement: Option<Agreement>,
    /// How many agreements have ended.
    agreements: u64,
    /// Its handle has gone.
    pub(super) is_freed: bool,
}

impl Group {
    pub(super) fn new(driver: &mut Driver, roster: Roster) -> Result<Self> {
        // Notices may have come before it.
        driver.router.attachments.for_groups.has_news = true;
        Ok(Self {
            runner: setup::flat_runner(&roster)?,
            setup: Some(Setup::new()),
            number: 0,
            queue: VecDeque::with_capacity(driver.engine.config().requests as usize + 1),
            is_running: false,
            is_being_made: false,
            broken: None,
            failure: None,
            arrivals: vec![0; roster.size() as usize],
            stall: None,
            has_gaps: (u64::MAX, false),
            agreement: None,
            agreements: 0,
            is_freed: false,
            roster,
        })
    }

    /// Carries out a call if that takes a moment. After `false` it must be queued next.
    #[inline(always)]
    pub fn try_now(
        &mut self,
        call: &Call<'_>,
        may_spin: bool,
        shm: &mut Shm,
        meanwhile: impl FnOnce(),
    ) -> bool {
        // Until its setup is over it has no boards.
        let is_done = self.queue.is_empty()
            && self.broken.is_none()
            && self.runner.try_now(call, may_spin, shm, meanwhile);
        self.number += u64::from(is_done);
        is_done
    }

    /// The number that the next collective to be queued will have.
    pub fn next_number(&self) -> u64 {
        self.number.max(1) + self.queue.len() as u64
    }

    pub(super) fn number_of(&self, request: RequestId) -> Option<u64> {
        let place = self.queue.iter().position(|queued| queued.request == request)?;
        Some(if place == 0 { self.number } else { self.number.max(1) + place as u64 })
    }

    pub(super) fn enqueue(
        &mut self,
        call: Call<'static>,
        signature: Signature,
        request: RequestId,
    ) {
        self.queue.push_back(Queued { call: Some(call), signature, request });
    }

    /// Has it set itself up, and gives the result once there is one.
    pub fn make(&mut self) -> Option<Result<()>> {
        self.is_being_made = self.setup.is_some();
        (!self.is_being_made)
            .then(|| self.failure.clone().filter(|_| self.number == 0).map_or(Ok(()), Err))
    }

    /// Breaks it, and starts an agreement or goes on with one. It gives the result once.
    pub fn agree(&mut self, driver: &mut Driver) -> Option<Survivors> {
        if self.agreement.is_none() {
            let lost =
                self.roster.members().find(|&rank| driver.router.peers.is_lost(PeerId(rank)));
            let cause = lost.map_or(Cause::Shrinking(driver.engine.config().rank), Cause::Lost);
            self.break_from(driver, self.number, cause);
            let number = driver.groups.new_number();
            self.agreement = Some(Agreement::new(&self.roster, self.agreements, number));
        }
        let agreement = self.agreement.take_if(|agreement| agreement.is_over())?;
        self.agreements += 1;
        transfers::discard(driver, self.roster.id());
        Some(agreement.survivors(&self.roster))
    }

    /// The ranks of the job that an agreement waits for.
    pub fn agreement_awaits(&self) -> Vec<u32> {
        self.agreement
            .iter()
            .flat_map(Agreement::awaited)
            .map(|member| self.roster.at(member))
            .collect()
    }

    /// Has it removed once it is idle.
    pub fn free(&mut self, driver: &mut Driver) {
        self.is_freed = true;
        if self.is_being_made {
            self.break_from(driver, 0, Cause::Abandoned(driver.engine.config().rank));
        }
    }

    pub fn is_idle(&self) -> bool {
        let is_agreeing = self.agreement.as_ref().is_some_and(|agreement| !agreement.is_over());
        self.queue.is_empty() && !self.is_running && !self.is_being_made && !is_agreeing
    }

    pub(super) fn forget_calls(&mut self) {
        self.queue.clear();
    }

    /// It is idle.
    pub(super) fn remove(mut self: Box<Self>, driver: &mut Driver) {
        self.setup.take().map(|mut setup| setup.end(driver));
        if self.broken.is_some() {
            transfers::discard(driver, self.roster.id());
        }
    }

    /// Takes every step that it can, and says whether there was any.
    pub(super) fn advance(&mut self, driver: &mut Driver) -> bool {
        let mut has_moved = false;
        if let Some(agreement) = &mut self.agreement {
            has_moved = agreement.advance(driver, &self.roster, self.is_freed);
        }
        loop {
            if let Some(broken) = self.broken {
                has_moved |= self.fail_from(driver, broken);
            }
            if self.failure.is_some() || !self.is_running && !self.begin(driver) {
                return has_moved;
            }
            let progress =
                transfers::advance(driver, self.runner.desk(), &self.roster, self.roster.id());
            has_moved |= progress.has_moved;
            if let Some(cause) = progress.failure {
                self.break_here(driver, cause);
                continue;
            }
            if progress.is_pending {
                return has_moved;
            }
            let (has_stepped, result) = self.runner.resume(&mut driver.router.shm);
            has_moved |= has_stepped;
            if let Some(result) = result {
                self.end(driver, result);
                has_moved = true;
            } else if self.runner.desk().transfers().is_empty() {
                let Some(rank) = self.gone_from_board(driver) else { return has_moved };
                self.break_here(driver, Cause::Lost(rank));
            }
        }
    }

    /// Says whether a call is running now, or the group has broken.
    fn begin(&mut self, driver: &mut Driver) -> bool {
        if let Some(setup) =
            self.setup.as_mut().filter(|_| self.is_being_made || !self.queue.is_empty())
        {
            match setup.next(driver, &self.roster) {
                Next::Run(call) => {
                    self.runner.begin(call);
                    self.is_running = true;
                    return true;
                }
                Next::Wait => return false,
                Next::Finish(Ok(runner)) => {
                    (self.runner, self.setup, self.number, self.is_being_made) =
                        (runner, None, 1, false);
                    driver.groups.changes += 1;
                }
                Next::Finish(Err(error)) => {
                    self.break_from(driver, 0, Cause::Abandoned(driver.engine.config().rank));
                    self.failure = Some(error);
                }
            }
        }
        if let Some(broken) = self.broken.filter(|broken| broken.number <= self.number) {
            self.fail_from(driver, broken);
            return false;
        }
        let Some(call) = self.queue.front_mut().and_then(|first| first.call.take()) else {
            return false;
        };
        self.runner.begin(call);
        self.is_running = true;
        true
    }

    fn end(&mut self, driver: &mut Driver, result: Result<(), Disagreement>) {
        self.is_running = false;
        if self.setup.is_some() {
            if let Some(other) = result.err().map(|why| why.other_than(self.roster.rank() as usize))
            {
                let rank = other.and_then(|member| self.roster.job_rank(member as u32).ok());
                self.break_here(driver, Cause::Garbled(rank.unwrap_or(self.roster.at(0))));
            }
            return;
        }
        let Queued { request, .. } = self.queue.pop_front().expect("it was running");
        self.number += 1;
        if self.queue.is_empty() {
            // Starting again from the front keeps the rest of its room untouched.
            self.queue.clear();
        }
        end_request(
            driver,
            request,
            result.map_err(|why| super::wording::mismatch(&self.roster, &why)),
        );
    }

    /// A member that we wait for on the board, and that is gone.
    fn gone_from_board(&mut self, driver: &Driver) -> Option<u32> {
        let is_gone = |&rank: &u32| driver.engine.state_of(PeerId(rank)) == PeerState::Gone;
        if self.has_gaps.0 != driver.engine.peer_changes() {
            self.has_gaps =
                (driver.engine.peer_changes(), self.roster.members().any(|it| is_gone(&it)));
        }
        self.has_gaps.1.then_some(())?;
        let gone = self.runner.awaited().map(|member| self.roster.at(member)).filter(is_gone);
        // One that has only closed may have done so because of one that has died.
        gone.min_by_key(|&rank| !driver.router.peers.is_lost(PeerId(rank)))
    }

    pub(super) fn note_break(&mut self, new: Break) {
        if self.broken.is_none_or(|old| new.number < old.number) {
            self.broken = Some(new);
        }
    }

    pub(super) fn note_arrival(&mut self, member: usize, number: u64) {
        self.arrivals[member] = number.saturating_add(1);
    }

    /// The running collective cannot go on. If a member has said why before it went, that counts.
    fn break_here(&mut self, driver: &mut Driver, cause: Cause) {
        driver.poll_engine();
        let (inbox, id) = (&mut driver.router.attachments.for_groups.notices, self.roster.id());
        for (peer, _, notice) in Vec::from_iter(inbox.extract_if(.., |notice| notice.1 == id)) {
            breaking::hand_over(self, peer, notice);
        }
        let is_secondary = !driver.router.peers.is_lost(PeerId(cause.rank()));
        let known = self.broken.map(|broken| broken.cause).filter(|_| is_secondary);
        self.break_from(driver, self.number, known.unwrap_or(cause));
    }

    /// Stops the collectives from a number on, and tells all.
    pub fn break_from(&mut self, driver: &mut Driver, number: u64, cause: Cause) {
        if self.broken.is_none_or(|old| number < old.number) {
            self.broken.insert(Break { number, cause, is_told: false }).tell(
                driver,
                &self.roster,
                true,
            );
        }
    }

    /// Ends the collectives that a break stops, as far as their buffers are free.
    fn fail_from(&mut self, driver: &mut Driver, broken: Break) -> bool {
        let is_reached = broken.number <= self.number;
        let is_active = self.is_running || self.is_being_made || !self.queue.is_empty();
        if is_reached && is_active && self.failure.is_none() {
            self.failure = Some(self.describe(driver, broken.cause));
        }
        if is_active && broken.number < self.next_number() {
            self.broken.iter_mut().for_each(|broken| broken.tell(driver, &self.roster, false));
        }
        let mut has_moved = false;
        if is_reached && is_active && transfers::stop(driver, self.runner.desk()) {
            self.setup.take().map(|mut setup| setup.end(driver));
            (self.is_running, self.is_being_made, has_moved) = (false, false, true);
            driver.groups.changes += 1;
            transfers::discard(driver, self.roster.id());
        }
        let earlier = broken.number.saturating_sub(self.number.max(1)).min(self.queue.len() as u64);
        let kept = (earlier as usize).max((self.is_running && self.setup.is_none()).into());
        while self.queue.len() > kept {
            let error = self.failure.clone().unwrap_or_else(|| self.describe(driver, broken.cause));
            end_request(driver, self.queue.pop_back().expect("it is longer").request, Err(error));
            has_moved = true;
        }
        has_moved
    }

    fn has_come(&self, member: usize) -> bool {
        self.arrivals[member] > self.number
            || self.setup.as_ref().is_some_and(Setup::is_complete)
            || member == self.roster.rank() as usize
            || match self.is_running {
                true => self.runner.member().has_come(member),
                false => self.runner.awaited().all(|other| other != member),
            }
    }

    pub fn describe(&self, driver: &mut Driver, cause: Cause) -> Error {
        // A call that has only tried its luck has published, but is not running.
        let has_begun = self.is_running || self.runner.awaited().next().is_some();
        let members = (0..self.arrivals.len()).filter(|_| has_begun);
        let transfers = self.runner.desk().transfers();
        let pending = transfers
            .iter()
            .filter(|it| matches!(it.state, spinwire_engine::collective::State::Started(_)));
        let rank_of = |member| self.roster.at(member);
        let failure = Failure {
            call: self.queue.front().map(|first| first.signature),
            absent: members.filter(|&member| !self.has_come(member)).map(rank_of).collect(),
            awaited: pending
                .map(|it| it.member)
                .chain(self.runner.awaited())
                .map(rank_of)
                .collect(),
        };
        failure.error(driver, cause)
    }

    /// Tells the others that we have come, if we have waited for long. It gives when that is due.
    pub(super) fn announce_if_stalled(
        &mut self,
        driver: &mut Driver,
        now: Instant,
    ) -> Option<Instant> {
        (self.is_running && self.runner.member().hosts.count() > 1 && self.failure.is_none())
            .then_some(())?;
        let stall = self.stall.take().filter(|stall| stall.0 == self.number);
        let (_, since) = self.stall.insert(stall.unwrap_or((self.number, Some(now))));
        let due = (*since)? + ANNOUNCE_AFTER * self.roster.size().div_ceil(8);
        if now < due {
            return Some(due);
        }
        *since = None;
        if !(0..self.arrivals.len()).all(|member| self.runner.member().has_come(member)) {
            let notice = Notice { topic: topic::ARRIVED, detail: 0, words: [self.number, 0, 0] };
            breaking::tell(driver, &self.roster, notice, self.roster.size() <= ALL_HEAR);
        }
        None
    }

    /// How its members reach each other, in words.
    pub fn explain(&self) -> String {
        let hosts = self.setup.is_none().then(|| self.runner.member().hosts);
        super::wording::explanation(&self.roster, hosts, self.failure.as_ref())
    }
}

fn end_request(driver: &mut Driver, request: RequestId, result: Result<()>) {
    let (mut envelope, mut outcome) = (Envelope::default(), Outcome::Done);
    if let Err(error) = result {
        (envelope.tag, outcome) = (request.slot().into(), Outcome::Failed);
        driver.groups.failures.insert(request.slot(), error);
    }
    driver.engine.end_compound(request, outcome, envelope);
}
