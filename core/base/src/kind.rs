//! The names of the transports.

use std::fmt;

/// A way for messages to travel. Later versions may add kinds anywhere in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TransportKind {
    /// From an endpoint to itself.
    Loopback,
    /// Shared memory.
    Shm,
    /// InfiniBand or RoCE, through libibverbs.
    Verbs,
    /// Another fabric, through libfabric.
    Ofi,
    /// TCP.
    Tcp,
}

impl TransportKind {
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [Self::Loopback, Self::Shm, Self::Verbs, Self::Ofi, Self::Tcp];

    /// The name used in settings and reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Loopback => "self",
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Ofi => "ofi",
            Self::Tcp => "tcp",
        }
    }
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
