//! Everything behind an endpoint's lock: the engine, its transports, and what keeps them going.

mod arenas;
mod closing;
mod crowding;
pub(crate) mod detached;
mod errors;
mod fast_path;
mod listeners;
pub(crate) mod multipart;
pub(crate) mod requests;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use arenas::Arenas;
pub use closing::Closing;
use crowding::Crowding;
use detached::Detached;
pub(crate) use errors::Errors;
pub use errors::Explanation;
pub(crate) use listeners::{Event, Listener, Listeners};
use multipart::Multiparts;
pub(crate) use requests::Slot;
use spinwire_engine::{Completion, Departure, Engine, Outcome, PeerId, PeerState};

use crate::connect::{Connector, Parts};
use crate::error::{Error, ErrorKind, ErrorTexts, Result};
use crate::groups::{self, Groups};
use crate::key::random;
use crate::launch::Launcher;
use crate::message::{Rank, Status};
use crate::peers::{Address, Attempt};
use crate::settings::Settings;
use crate::sys::{Poller, Timer, Token, scheduler, table};
use crate::transport::Router;

/// A peer that is in a call answers a step of a handshake within this time. One that has not is
/// computing, and must not cost us a system call in each of our own calls.
const PROMPT_HANDSHAKE: Duration = Duration::from_millis(1);

/// How often senders that owe a payload are checked for a stall.
const STALL_CHECK: Duration = Duration::from_millis(50);

pub(crate) struct Driver {
    pub engine: Engine<'static>,
    pub router: Router,
    pub crowding: Crowding,
    /// Counts calls that poll, which tells a sleeping thread that it need not.
    pub polling_calls: u64,
    /// When the last wait timed out: since when it had been idle, and the operations ended by then.
    pub last_idle: Option<(Instant, u64)>,
    /// By slot, the scope that last started a request there.
    pub scoped: Vec<(u64, u64)>,
    pub scopes_made: u64,
    /// Counts the accesses to windows that needed no engine.
    pub direct_accesses: u64,
    /// A barrier was passed, but its operation was cancelled before it could say so.
    pub owes_barrier: bool,
    pub listeners: Listeners,
    pub detached: Detached,
    multiparts: Multiparts,
    /// After the router, which may point to their scratch.
    pub groups: Groups,
    pub connector: Connector,
    pub poller: Arc<Poller>,
    timer: Timer,
    /// The tick in which the carriers last had theirs.
    ticked_at: u64,
    handshake_moved_at: Instant,
    stall_check_at: Option<Instant>,
    has_skipped_clock: bool,
    error_texts: ErrorTexts,
    /// Last, so that it is dropped after the engine.
    arenas: Arenas,
}

impl Driver {
    pub fn start(settings: Settings, launcher: Option<Box<dyn Launcher>>) -> Result<Self> {
        let (rank, size) = launcher.as_ref().map_or((0, 1), |job| (job.rank(), job.size()));
        let config = settings.engine(rank, size);
        let (arenas, engine) = Arenas::with_engine(config)?;
        let failed = |cause| Error::system("open an endpoint", cause);
        let poller = Arc::new(Poller::new().map_err(failed)?);
        Ok(Self {
            engine,
            router: Router::new(&config, &settings, &poller, random()?).map_err(failed)?,
            crowding: Crowding::new(),
            polling_calls: 0,
            last_idle: None,
            scoped: table(config.requests as usize, || (0, 0)).map_err(failed)?,
            scopes_made: 0,
            direct_accesses: 0,
            owes_barrier: false,
            listeners: Listeners::new(),
            detached: Detached::default(),
            multiparts: Multiparts::default(),
            groups: Groups::default(),
            timer: Timer::new(&poller).map_err(failed)?,
            connector: Connector::start(settings, &poller, launcher)?,
            poller,
            ticked_at: 0,
            handshake_moved_at: Instant::now(),
            stall_check_at: None,
            has_skipped_clock: false,
            error_texts: ErrorTexts::new(),
            arenas,
        })
    }

    /// One round of polling, which makes no system call unless a peer has asked for one.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.poll_with_groups() | (self.router.shm.doorbell_has_rung() && self.poll_sockets())
    }

    #[inline(always)]
    fn poll_with_groups(&mut self) -> bool {
        self.poll_engine() | (self.groups.is_busy() && groups::poll(self))
    }

    /// The one copy of the engine's progress, which is long.
    #[inline(never)]
    pub fn poll_engine(&mut self) -> bool {
        self.engine.progress(&mut self.router)
    }

    /// One round of progress, for calls that do not wait.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        self.polling_calls += 1;
        self.poll() | self.poll_sockets_if_due()
    }

    /// Polls the sockets if that has not been done in this tick.
    #[inline(always)]
    pub fn poll_sockets_if_due(&mut self) -> bool {
        scheduler::tick() != self.router.sockets_polled_at() && self.poll_sockets()
    }

    /// Handles every descriptor that is ready and every deadline that has passed.
    #[inline(never)]
    pub fn poll_sockets(&mut self) -> bool {
        let Self { engine, router, arenas, connector, poller, timer, .. } = self;
        let parts = &mut Parts { engine, router, arenas };
        let (tick, now) = (scheduler::tick(), Instant::now());
        parts.router.note_socket_poll(tick);
        connector.forget_departed(parts);

        let (mut moved, mut has_shaken_hands, mut is_due) = (false, false, false);
        poller.for_each_ready(|token| {
            moved = true;
            match token {
                Token::Carrier { carrier, detail } => parts.router.on_ready(carrier, detail),
                Token::Timer => is_due = true,
                _ => {
                    connector.on_ready(parts, token);
                    has_shaken_hands = true;
                }
            }
        });
        has_shaken_hands |= connector.attend(parts);
        if is_due {
            timer.set(None);
        }
        if std::mem::replace(&mut self.ticked_at, tick) != tick || is_due {
            moved |= self.on_tick(now);
        }
        if has_shaken_hands {
            self.handshake_moved_at = Instant::now();
        }
        if self.connector.is_busy() && now < self.handshake_moved_at + PROMPT_HANDSHAKE {
            self.router.request_socket_poll();
        }
        // A new link's first credit must not wait for the caller's next call.
        moved |= self.poll_with_groups();
        groups::attend(self, now);
        self.dispatch() | has_shaken_hands | moved
    }

    fn on_tick(&mut self, now: Instant) -> bool {
        let Self { engine, router, .. } = self;
        router.for_each(|carrier| carrier.on_tick(now));
        router.loans.iter_mut().for_each(|pool| pool.sweep(engine));
        let has_checked = self.stall_check_at.take_if(|at| *at <= now).is_some();
        if has_checked {
            engine.pass_stalled(router);
        }
        self.plan_stall_check();
        // Whoever only ever tests for a large message also needs it from a sender that computes.
        !self.router.shm.is_streaming() && self.engine.hurry()
    }

    fn plan_stall_check(&mut self) {
        if self.engine.may_stall() {
            self.stall_check_at.get_or_insert_with(|| Instant::now() + STALL_CHECK);
        }
    }

    /// Hands what has happened to whoever owns it, and says whether that moved an operation on.
    #[inline(always)]
    pub fn dispatch(&mut self) -> bool {
        (self.engine.has_events() || self.listeners.has_conditions()) && self.dispatch_events()
    }

    #[inline(never)]
    fn dispatch_events(&mut self) -> bool {
        let mut moved = false;
        while let Some(slot) = self.engine.next_event() {
            self.listeners.on_request(slot);
            moved |= detached::on_event(self, slot) | multipart::on_event(self, slot);
        }
        self.listeners.check_conditions(self.peer_changes());
        moved
    }

    /// While it stands still, no link opens or ends, and no peer event, barrier or group is new.
    #[inline(always)]
    pub fn peer_changes(&self) -> u64 {
        self.engine.peer_changes() + self.router.peers.changes() + self.groups.changes
    }

    /// Says whether it is now safe to sleep until the poller is readable. If not, there is work.
    pub fn prepare_to_sleep(&mut self) -> bool {
        let results = |this: &Self| (this.engine.operations_ended(), this.peer_changes());
        let before = results(self);
        if self.engine.hurry() || self.poll_sockets() {
            return false;
        }
        self.router.for_each(|carrier| carrier.request_waking());
        groups::request_waking(self);
        if self.poll_with_groups() | self.dispatch() || results(self) != before {
            return false;
        }
        self.plan_stall_check();
        let Self { router, connector, listeners, stall_check_at, groups, .. } = self;
        let times = [
            router.deadline(),
            connector.deadline(),
            listeners.deadline(),
            *stall_check_at,
            groups.deadline,
        ];
        self.timer.set(times.into_iter().flatten().min());
        true
    }

    pub fn connector(&mut self) -> (&mut Connector, Parts<'_>) {
        let Self { engine, router, arenas, connector, .. } = self;
        (connector, Parts { engine, router, arenas })
    }

    #[inline(always)]
    pub fn errors(&mut self) -> Errors<'_> {
        let Self { engine, router, connector, error_texts: texts, .. } = self;
        Errors { engine, router, settings: &connector.settings, texts }
    }

    #[inline(always)]
    pub fn conclude(&mut self, completion: Completion) -> Result<Status> {
        match completion.outcome {
            Outcome::Done => Ok(Status::of(completion.envelope)),
            _ => Err(self.failure(completion)),
        }
    }

    #[cold]
    fn failure(&mut self, Completion { outcome, envelope, .. }: Completion) -> Error {
        let mut status = Status::of(envelope);
        match outcome {
            Outcome::Failed => {
                return self
                    .groups
                    .failures
                    .remove(&(envelope.tag as u32))
                    .unwrap_or(ErrorKind::Broken.into());
            }
            // An error names a rank of the job, also within a group.
            Outcome::PeerLost => status.source = envelope.source,
            _ => {}
        }
        self.errors().failure(outcome, status)
    }

    /// Gives the address a rank. The link is made when something needs it. Unless the program is
    /// told the rank now (`names_it`), a failure to make the link shows only in the attempt.
    pub fn add_peer(&mut self, address: &Address, names_it: bool) -> Result<(Rank, Attempt)> {
        if self.connector.is_own(address) {
            return Ok((self.engine.config().rank, Attempt::default()));
        }
        let (connector, mut parts) = self.connector();
        connector.forget_departed(&mut parts);
        let peer = connector.place_for_guest(&mut parts, address.identity());
        let peer = peer.map_err(|why| Error::new(ErrorKind::Limit, why))?;
        let record = self.router.peers.record(peer);
        record.address = Some(address.clone());
        record.is_named |= names_it;
        Ok((record.rank, record.attempt.clone()))
    }

    pub fn disconnect(&mut self, peer: PeerId) {
        if self.engine.state_of(peer) != PeerState::Gone {
            // Receipts that are still owed let the peer's sends end as done.
            self.poll_engine();
            self.engine.disconnect(&mut self.router, peer, Departure::Closed);
        }
        self.router.peers.record(peer).is_dismissed = true;
    }

    /// Ends every link, after which peers get the completed sends and then see `how`.
    pub fn shut_down(&mut self, how: Departure) {
        self.groups.close();
        self.poll_engine();
        self.router.is_aborting = how != Departure::Closed;
        // The launcher is to hear of a failure before the peers, whose own may follow from it.
        let (connector, mut parts) = self.connector();
        connector.close(&mut parts, how);
        for peer in (0..self.engine.config().peer_slots()).map(PeerId) {
            if matches!(self.engine.state_of(peer), PeerState::Connecting | PeerState::Connected) {
                self.engine.disconnect(&mut self.router, peer, how);
            }
        }
    }
}
