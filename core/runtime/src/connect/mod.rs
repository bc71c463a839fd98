//! Making links, in steps that do not wait for the peer.
//!
//! One end *dials* a socket that the other listens on (`dial`). Both prove that they hold the
//! listener's key (`admission`), compute the transports to try (`selection`), and try them in turn
//! (`negotiation`). The socket then belongs to the transport that worked.

mod admission;
mod callers;
mod contact;
mod conversation;
mod dial;
mod early;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handshake;
mod listening;
mod negotiation;
mod notice;
mod ranks;
mod seal;
mod shortage;
mod sweeping;
mod unreached;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use contact::{Contact, Listener};
use dial::Dial;
use handshake::Handshake;
pub use notice::silence_notices;
use shortage::Shortage;
use spinwire_engine::{Departure, Engine, PeerId, PeerState};
use watch::Watch;

use crate::driver::Arenas;
use crate::error::Result;
use crate::key::Key;
use crate::key::random;
use crate::launch::Launcher;
use crate::peers::{Address, address};
use crate::settings::Settings;
use crate::sys::{Alarm, Poller, Token};
use crate::transport::selection::HostFacts;
use crate::transport::{Router, TransportKind};

/// The parts of an endpoint that links are made for.
pub(crate) struct Parts<'a> {
    pub engine: &'a mut Engine<'static>,
    pub router: &'a mut Router,
    pub arenas: &'a mut Arenas,
}

impl Parts<'_> {
    fn prepare_for_link(&mut self) -> Result<(), String> {
        self.arenas.prepare_for_peers(self.engine).map_err(|error| error.message().into())
    }
}

pub(crate) struct Connector {
    /// Its key admits guests.
    address: Address,
    /// Admits the other ranks.
    job_key: Key,
    pub settings: Settings,
    poller: Arc<Poller>,
    launcher: Option<Box<dyn Launcher>>,
    watch: Option<Box<Watch>>,
    /// For the watch's calls.
    slow_contacts: Vec<usize>,
    listeners: Vec<Listener>,
    /// Given up when descriptors run out, so that a caller can be told why it is refused.
    spare_descriptor: Option<Alarm>,
    descriptors: Shortage,
    transit: Shortage,
    /// The listeners are not watched until then, for lack of descriptors.
    listens_again_at: Option<Instant>,
    /// Ranks that the launcher saw fail, and whose links have yet to end.
    failed_ranks: Vec<PeerId>,
    /// By serial number.
    handshakes: BTreeMap<u32, Handshake>,
    last_serial: u32,
    /// The one handshake that stands for each peer.
    handshake_of: HashMap<PeerId, u32>,
    /// Peers that the engine is waiting for.
    dials: HashMap<PeerId, Dial>,
    /// The last survey of this host's hardware, and when it was made.
    survey: Option<(Instant, HostFacts)>,
}

impl Connector {
    /// Starts listening, and meets the other ranks if there is a launcher.
    pub fn start(
        settings: Settings,
        poller: &Arc<Poller>,
        launcher: Option<Box<dyn Launcher>>,
    ) -> Result<Self> {
        let (key, id) =
            (random::<Key>()?, (random::<u64>()? & !early::ID_BIT).max(address::ANYONE + 2));
        let mut connector = Self {
            address: Address { key, id, port: 0, hosts: Vec::new(), is_partial: false },
            job_key: key,
            settings,
            poller: poller.clone(),
            launcher,
            watch: None,
            slow_contacts: Vec::new(),
            listeners: Vec::new(),
            spare_descriptor: Alarm::new().ok(),
            descriptors: Shortage::of_descriptors(),
            transit: Shortage::of_transit(),
            listens_again_at: None,
            failed_ranks: Vec::new(),
            handshakes: BTreeMap::new(),
            // Close to wrapping, so that tests cross the wrap.
            last_serial: u32::MAX - 8,
            handshake_of: HashMap::new(),
            dials: HashMap::new(),
            survey: None,
        };
        if connector.can_link_early() {
            connector.address.id |= early::ID_BIT;
        }
        if let Some(directory) = &connector.settings.shm_dir {
            sweeping::sweep(directory);
        }
        for contact in Contact::local(&connector.address, &connector.settings) {
            let listener = contact.clone().listen(poller);
            let listener =
                listener.map_err(|cause| connector.cannot_listen_locally(&contact, &cause))?;
            connector.add_listener(listener)?;
        }
        let has_ranks = connector.launcher.as_ref().is_some_and(|job| job.size() > 1);
        if has_ranks || connector.settings.port.is_some() {
            connector.listen_for_tcp()?;
        }
        connector.meet_ranks()?;
        connector.address.key = connector.settings.key.unwrap_or(connector.job_key);
        Ok(connector)
    }

    /// Whoever is given it may be on another host, so from now on we listen on TCP too.
    pub fn address(&mut self) -> Result<Address> {
        self.listen_for_tcp()?;
        Ok(self.address.trimmed())
    }

    /// The place of the guest that is this endpoint, made if need be; or why there is none.
    pub fn place_for_guest(&self, parts: &mut Parts<'_>, id: u64) -> Result<PeerId, String> {
        if let Some(peer) = parts.router.peers.guest(id) {
            return Ok(peer);
        }
        let peer = parts.engine.admit_guest().ok_or_else(|| {
            format!(
                "all {} places for peers from outside the job are taken; disconnect some, or \
                 raise the setting `guests`",
                self.settings.guests
            )
        })?;
        parts.router.peers.add_guest(peer, parts.engine.rank_of(peer), id);
        Ok(peer)
    }

    pub fn is_own(&self, address: &Address) -> bool {
        address.id == self.address.id
    }

    /// Whether a handshake with a known peer is under way.
    pub fn is_busy(&self) -> bool {
        !self.handshake_of.is_empty()
    }

    pub fn on_ready(&mut self, parts: &mut Parts<'_>, token: Token) {
        match token {
            Token::Listener(index) => self.accept(parts, index as usize),
            Token::Handshake(serial) => self.advance(parts, serial),
            Token::Watch(serial) => {
                self.with_watch(parts, |watch, caller| watch.advance(caller, serial))
            }
            Token::Launcher => self.hear_launcher(parts),
            _ => {}
        }
    }

    /// Does what is due and needs no descriptor, and says whether anything was.
    pub fn attend(&mut self, parts: &mut Parts<'_>) -> bool {
        if self.listens_again_at.is_some() {
            self.listen_again(Instant::now());
        }
        let has_watched = self.attend_watch(parts);
        if self.handshakes.is_empty() && self.dials.is_empty() && parts.router.wanted.is_empty() {
            return has_watched;
        }
        let now = Instant::now();
        self.attend_handshakes(parts, now) | self.attend_dials(parts, now) | has_watched
    }

    /// When [`attend`](Self::attend) next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let unmet = self.dials.iter().filter(|(peer, _)| !self.handshake_of.contains_key(peer));
        let dials = unmet.map(|(_, dial)| dial.due);
        self.handshakes
            .values()
            .filter_map(|handshake| handshake.due)
            .chain(dials)
            .chain(self.listens_again_at.or_else(|| self.watch.as_ref()?.deadline()))
            .min()
    }

    /// Drops what was under way for peers that the engine has since finished with. It must come
    /// before their places can go to new guests.
    pub fn forget_departed(&mut self, parts: &mut Parts<'_>) {
        let is_gone = |peer: &PeerId| parts.engine.state_of(*peer) == PeerState::Gone;
        self.dials.retain(|peer, _| !is_gone(peer));
        parts.router.wanted.retain(|peer| !is_gone(peer));
        let departed: Vec<_> = self.handshake_of.keys().copied().filter(is_gone).collect();
        for peer in departed {
            self.drop_handshake_with(parts, peer);
        }
        self.report_failed_ranks(parts);
    }

    /// Stops listening, and tells the launcher or the watch whether this is a close or a loss.
    pub fn close(&mut self, parts: &mut Parts<'_>, how: Departure) {
        self.leave_watch(parts, how);
        self.dials.clear();
        for peer in Vec::from_iter(self.handshake_of.keys().copied()) {
            self.drop_handshake_with(parts, peer);
        }
        self.handshakes.clear();
        if let Some(mut launcher) = self.launcher.take() {
            launcher.loss_notices().inspect(|notices| self.poller.forget(notices));
            if how == Departure::Closed {
                launcher.leave();
            }
        }
    }

    fn link(&mut self, parts: &mut Parts<'_>, peer: PeerId, kind: TransportKind, limit: usize) {
        self.dials.remove(&peer);
        parts.router.assign(peer, kind);
        parts.router.peers.note_link(peer, kind);
        parts.engine.connected(peer, limit);
    }
}
