//! An endpoint and its settings, as a foreign program holds them.

use std::ops::Deref;

use spinwire::{Config, Endpoint, PeerEventKind, SharedEndpoint};

/// Settings given in code.
#[derive(Clone, Default)]
pub struct Choices {
    /// Those that have names.
    pub settings: Config,
    /// Whether several threads may use the endpoint at once.
    pub shared: bool,
}

/// An endpoint. The program promises to keep other threads off one that is not shared.
pub enum Handle {
    /// It has one thread at a time.
    Sole(Endpoint),
    /// Any thread may use it.
    Shared(SharedEndpoint),
}

impl Choices {
    /// Makes an endpoint by one of the runtime's ways.
    pub fn open(
        &self,
        make: impl FnOnce(&Config) -> spinwire::Result<Endpoint>,
    ) -> spinwire::Result<Handle> {
        let endpoint = make(&self.settings)?;
        Ok(if self.shared {
            Handle::Shared(endpoint.into_shared())
        } else {
            Handle::Sole(endpoint)
        })
    }
}

impl Deref for Handle {
    type Target = Endpoint;

    #[inline(always)]
    fn deref(&self) -> &Endpoint {
        match self {
            Self::Sole(endpoint) => endpoint,
            Self::Shared(endpoint) => endpoint,
        }
    }
}

/// The number of a kind of peer event in both headers.
pub const fn peer_event_number(kind: PeerEventKind) -> u32 {
    match kind {
        PeerEventKind::Connected => 1,
        PeerEventKind::Closed => 2,
        PeerEventKind::Lost => 3,
        _ => 0,
    }
}
