//! Everything behind an endpoint's lock: the engine, its transports, and what keeps them going.

mod closing;
mod crowding;
mod errors;
mod fast_path;

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Instant;

pub use closing::Closing;
use crowding::Crowding;
pub use errors::Explanation;
use spinwire_engine::{Departure, Engine, PeerId, PeerState, RequestId};

use crate::connect::{Connector, Parts};
use crate::error::{Error, ErrorKind, ErrorTexts, Result};
use crate::key::random;
use crate::launch::{self, Interrupt, Launcher};
use crate::message::Rank;
use crate::peers::Address;
use crate::peers::Attempt;
use crate::settings::Settings;
use crate::sys::{Mapping, Poller, Timer, Token, check_headroom, scheduler, table};
use crate::transport::shm::Shm;
use crate::transport::{self, Router};

pub(crate) struct Driver {
    pub engine: Engine<'static>,
    pub router: Router,
    pub crowding: Crowding,
    /// When the last wait timed out: since when it had been idle, and the operations ended by then.
    pub last_idle: Option<(Instant, u64)>,
    /// By slot, the scope that last started a request there.
    pub scoped: Vec<(u64, u64)>,
    pub scopes_made: u64,
    pub connector: Connector,
    pub poller: Arc<Poller>,
    timer: Timer,
    /// The tick in which idle links were last parked.
    swept_at: u64,
    has_spared_clock: bool,
    error_texts: ErrorTexts,
    _arena: Mapping,
}

impl Driver {
    /// Joins the job that started this process.
    pub fn join(settings: Settings, interrupt: Option<Interrupt>) -> Result<Self> {
        // This is quick only before a launcher's library has started a thread.
        scheduler::accept_remote_fences();
        launch::join(settings, Self::start_with, interrupt)
    }

    pub fn standalone(settings: Settings) -> Result<Self> {
        scheduler::accept_remote_fences();
        Self::start_with(settings, None)
    }

    pub fn start_with(settings: Settings, launcher: Option<Box<dyn Launcher>>) -> Result<Self> {
        let (rank, size) = launcher.as_ref().map_or((0, 1), |job| (job.rank(), job.size()));
        let config = settings.engine(rank, size);
        let bad_config = |cause: spinwire_engine::ConfigError| {
            Error::new(ErrorKind::Settings, cause.to_string())
        };
        config.validate().map_err(bad_config)?;
        let bytes = config.arena_bytes();
        let arena = Mapping::private(bytes).and_then(|arena| check_headroom().map(|()| arena));
        let arena = arena
            .map_err(|cause| Error::system(&format!("map {bytes} bytes for the pools"), cause))?;
        let memory = arena.start().cast::<MaybeUninit<u8>>().as_ptr();
        // SAFETY: the mapping has this length and no other use, and is dropped after the engine.
        let engine = Engine::new(config, unsafe { std::slice::from_raw_parts_mut(memory, bytes) });
        let engine = engine.map_err(bad_config)?;

        let failed = |cause| Error::system("open an endpoint", cause);
        let poller = Arc::new(Poller::new().map_err(failed)?);
        let shm = Shm::new(&config, settings.single_copy, random()?).map_err(failed)?;
        Ok(Self {
            engine,
            router: Router::new(&config, shm, transport::networks(&config, &settings, &poller))
                .map_err(failed)?,
            crowding: Crowding::new(),
            last_idle: None,
            scoped: table(config.requests as usize, || (0, 0)).map_err(failed)?,
            scopes_made: 0,
            timer: Timer::new(&poller).map_err(failed)?,
            connector: Connector::start(settings, &poller, launcher)?,
            poller,
            swept_at: 0,
            has_spared_clock: false,
            error_texts: ErrorTexts::new(),
            _arena: arena,
        })
    }

    /// One round of polling, which makes no system call unless a peer has asked for one.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.poll_engine() | (self.router.shm.doorbell_has_rung() && self.poll_sockets())
    }

    /// The one copy of the engine's progress, which is long.
    #[inline(never)]
    fn poll_engine(&mut self) -> bool {
        self.engine.progress(&mut self.router)
    }

    /// One round of progress, for calls that do not wait.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        self.poll() | self.poll_sockets_if_due()
    }

    /// Looks at the sockets if that has not been done in this tick.
    #[inline(always)]
    pub fn poll_sockets_if_due(&mut self) -> bool {
        scheduler::tick() != self.router.sockets_polled_at && self.poll_sockets()
    }

    /// Handles every descriptor that is ready and every deadline that has passed.
    #[inline(never)]
    pub fn poll_sockets(&mut self) -> bool {
        let Self { engine, router, connector, poller, timer, .. } = self;
        let parts = &mut Parts { engine, router };
        let tick = scheduler::tick();
        parts.router.sockets_polled_at = tick;
        parts.router.shm.clear_doorbell();
        connector.forget_departed(parts);
        let (mut moved, mut is_due) = (false, false);
        poller.for_each_ready(|token| {
            moved = true;
            match token {
                Token::Shm(peer) => parts.router.shm.on_ready(PeerId(peer)),
                Token::Network { network, detail } => {
                    parts.router.networks()[usize::from(network)].on_ready(detail);
                }
                Token::Timer => is_due = true,
                _ => connector.on_ready(parts, token),
            }
        });
        moved |= connector.attend(parts);
        if is_due {
            timer.set(None);
        }
        if std::mem::replace(&mut self.swept_at, tick) != tick || is_due {
            parts.router.shm.park_idle_links();
            parts.router.loans.iter_mut().for_each(|pool| pool.sweep(parts.engine));
            parts.router.networks().iter_mut().for_each(|network| network.on_tick(Instant::now()));
            // Whoever only ever tests for a large message also needs it from a sender that computes.
            moved |= !parts.router.shm.is_streaming() && parts.engine.hurry();
        }
        if connector.is_busy() {
            parts.router.sockets_polled_at = 0;
        }
        // A new link's first credit must not wait for the caller's next call.
        self.poll_engine() | moved
    }

    /// Says whether it is now safe to sleep until the poller is readable. If not, there is work.
    pub fn prepare_to_sleep(&mut self) -> bool {
        if self.engine.hurry() || self.poll_sockets() {
            return false;
        }
        self.router.shm.park_all();
        let networks = self.router.networks();
        networks.iter_mut().for_each(|network| network.request_waking());
        if self.poll_engine() {
            return false;
        }
        let networks = self.router.networks().iter().filter_map(|network| network.deadline());
        self.timer.set(networks.chain(self.connector.deadline()).min());
        true
    }

    pub fn connector(&mut self) -> (&mut Connector, Parts<'_>) {
        (&mut self.connector, Parts { engine: &mut self.engine, router: &mut self.router })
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
        let record =
            self.router.peers.record(peer.map_err(|why| Error::new(ErrorKind::Limit, why))?);
        record.address = Some(address.clone());
        record.is_named |= names_it;
        Ok((record.rank, record.attempt.clone()))
    }

    /// Ends an operation as soon as that is safe, and says whether it has ended.
    pub fn back_out(&mut self, request: RequestId) -> bool {
        self.engine.time_out(&mut self.router, request) != Ok(false)
    }

    pub fn disconnect(&mut self, peer: PeerId) {
        if self.engine.state_of(peer) != PeerState::Gone {
            // Receipts that are still owed let the peer's sends end as done.
            self.poll_engine();
            self.engine.disconnect(&mut self.router, peer, Departure::Closed);
        }
        self.router.peers.record(peer).is_dismissed = true;
    }

    /// Afterwards no peer or device touches any buffer.
    pub fn end_links(&mut self, how: Departure) {
        for peer in (0..self.engine.config().peer_slots()).map(PeerId) {
            if matches!(self.engine.state_of(peer), PeerState::Connecting | PeerState::Connected) {
                self.engine.disconnect(&mut self.router, peer, how);
            }
        }
    }
}
