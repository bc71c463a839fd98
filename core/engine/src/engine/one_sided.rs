//! Opening windows, and starting accesses to those of peers.

use core::mem::MaybeUninit;

use super::{Engine, outbound};
use crate::arena::{Arena, Lazy};
use crate::counters::AccessCounts;
use crate::envelope::{Pattern, Rank};
use crate::peer::{PeerId, PeerState};
use crate::request::{Phase, Refusal, RequestId};
use crate::transport::Transport;
use crate::window::{Access, Memory, Unopened, origin};

/// An engine's windows. Its configuration must allow some.
pub struct OneSided<'e, 'a>(pub(super) &'e mut Engine<'a>);

impl<'e, 'a> OneSided<'e, 'a> {
    /// Makes the table that the configuration has deferred. Call it once.
    pub fn make_traffic(self, arena: &'a mut [MaybeUninit<u8>]) {
        let peers = self.0.config.peer_slots();
        self.0.tables.windows.traffic = Lazy::new(&mut Arena::new(arena), peers);
    }

    /// Lets every peer that knows `name` use `memory`.
    pub fn open(self, name: u64, memory: Memory) -> Result<(), Unopened> {
        self.0.tables.windows.open(name, memory)
    }

    /// On return no frame touches the window's memory.
    pub fn close(self, name: u64) {
        self.0.tables.windows.close(name);
    }

    /// One of our own windows.
    #[inline]
    pub fn find(self, name: u64) -> Option<Memory> {
        self.0.tables.windows.find(name)
    }

    /// Starts an access, under an ordinary request or a spare one.
    pub fn start(
        self,
        transport: &mut impl Transport,
        access: Access<'static>,
        reported: bool,
        is_spare: bool,
    ) -> Result<RequestId, Refusal> {
        let tables = &mut self.0.tables;
        let peer = tables.peers.addressee(access.target)?;
        let (id, _) = tables.requests.open_either(is_spare, reported)?;
        if let Some(peer) = origin::start(tables, transport, (peer, id.slot()), access) {
            outbound::serve_now(self.0, transport, peer);
        }
        Ok(id)
    }

    /// Opens a request for an access or a collective that the caller carries out, and then
    /// [ends](Engine::end_compound).
    pub fn reserve(self, reported: bool, is_spare: bool) -> Result<RequestId, Refusal> {
        let (id, request) = self.0.tables.requests.open_either(is_spare, reported)?;
        (request.phase, request.pattern) = (Phase::Compound, Pattern::default());
        Ok(id)
    }

    /// Has a request be freed once it has ended, with its result unread.
    pub fn forget(self, id: RequestId) {
        self.0.tables.requests.let_go(id.slot());
    }

    /// Where the caller counts its own accesses, if the peer still has this place and a link.
    #[inline(always)]
    pub fn counts_if_linked(self, id: PeerId, rank: Rank) -> Option<&'e mut AccessCounts> {
        let peer = self.0.tables.peers.table.get(id.index())?;
        (peer.rank == rank && peer.state == PeerState::Connected).then_some(())?;
        Some(&mut self.0.tables.windows.traffic.get(id.index())?.counts)
    }
}
