//! How a transport makes a link, once two endpoints have proved themselves over a socket.

use std::io;
use std::os::fd::OwnedFd;
use std::task::Poll;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spinwire_engine::PeerId;

use crate::message::Rank;
use crate::sys::Socket;
use crate::transport::selection::{Facts, Path, PortPair};

/// Both ends take these steps together, and neither starts one before both have passed the one
/// before. After a failure at either end both call [`abandon`](Self::abandon), and go on to the
/// next candidate, which may be another path of the same transport.
/// An `Err` gives the cause and the remedy, and is shown at both ends.
pub(crate) trait Setup {
    /// Makes our half of the link.
    fn offer(&mut self, shared: &LinkContext<'_>) -> Result<Offer, String>;

    /// Joins our half to the peer's, which is untrusted.
    fn join(&mut self, shared: &LinkContext<'_>, theirs: Offer) -> Result<(), String>;

    /// Tests the path. It is called until it is ready, and keeps its own deadline. `together` is
    /// how much of its time so far the peer is known to have spent making calls too.
    fn trial(&mut self, _peer: PeerId, _together: Duration) -> Poll<Result<(), String>> {
        Poll::Ready(Ok(()))
    }

    /// Whether our half was lost through no fault of this path, so that connecting must start again.
    fn is_interrupted(&self, _peer: PeerId) -> bool {
        false
    }

    /// Whether a pending trial needs to know now that the peer is making calls.
    fn awaits_answer(&self, _peer: PeerId) -> bool {
        false
    }

    /// Puts the link to use, and gives its payload limit, which must be the same at both ends.
    /// The peer may have begun to send. The socket is unwatched, and its end means the peer's.
    fn adopt(&mut self, peer: PeerId, rank: Rank, socket: Socket) -> Result<usize, String>;

    /// Takes a socket that a caller has dialled for a further rail, if its ticket is good.
    fn adopt_rail(&mut self, _ticket: RailTicket, _socket: Socket) {}

    /// Undoes whatever the earlier steps did, if anything.
    fn abandon(&mut self, peer: PeerId);

    /// How a link that is in use works: one line, and one for each rail if it has several.
    fn describe(&self, peer: PeerId) -> String;
}

/// What both ends know when they make a link.
pub(crate) struct LinkContext<'a> {
    pub peer: PeerId,
    /// True at exactly one end.
    pub is_dialer: bool,
    pub ours: &'a Facts,
    pub theirs: &'a Facts,
    pub socket: &'a Socket,
    pub path: &'a Path,
    /// Gives the bytes that make a listener hand a socket to [`Setup::adopt_rail`].
    pub rail_call: fn(RailTicket) -> Vec<u8>,
}

/// Admits one socket to one link. The listener chooses it, and tells only that link's peer.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RailTicket {
    /// The peer's place at the listener.
    pub place: u32,
    pub rail: u8,
    pub secret: [u64; 2],
}

impl LinkContext<'_> {
    /// For verbs, the ordered path and then any further rails. The peer's ends are untrusted.
    pub fn port_pairs(&self) -> &[PortPair] {
        if let Path::Verbs(pairs) = self.path { pairs } else { &[] }
    }

    /// Puts ours first, of two things that are the dialer's and the listener's.
    pub fn ours_first<'t, T>(&self, [dialer, listener]: &'t [T; 2]) -> [&'t T; 2] {
        if self.is_dialer { [dialer, listener] } else { [listener, dialer] }
    }

    /// For ofi, the provider to use. With none, the choice is libfabric's.
    pub fn ofi_provider(&self) -> Option<&str> {
        let Path::Ofi { provider } = self.path else { return None };
        provider.as_deref()
    }
}

/// One end's half of a link.
#[derive(Default)]
pub(crate) struct Offer {
    pub terms: serde_json::Value,
    /// At most two, and only over a local socket.
    pub descriptors: Vec<io::Result<OwnedFd>>,
}

impl Offer {
    pub fn new(terms: &impl Serialize) -> Self {
        let terms = serde_json::to_value(terms).expect("terms are plain data");
        Self { terms, descriptors: Vec::new() }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        T::deserialize(&self.terms)
            .map_err(|cause| format!("the peer's terms are damaged: {cause}"))
    }
}
