//! How a transport makes a link, once two endpoints have proved themselves over a socket.

use std::io;
use std::os::fd::OwnedFd;
use std::task::Poll;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use spinwire_engine::PeerId;

use crate::message::Rank;
use crate::sys::Socket;
use crate::transport::selection::Facts;
use crate::transport::selection::Path;
use crate::transport::selection::VerbsEnd;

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

    /// Puts the link to use, and gives its payload limit, which must be the same at both ends.
    /// The peer may have begun to send. The socket is unwatched, and its end means the peer's.
    fn adopt(&mut self, peer: PeerId, rank: Rank, socket: Socket) -> Result<usize, String>;

    /// Undoes whatever the earlier steps did, if anything.
    fn abandon(&mut self, peer: PeerId);

    /// One line on how a link that is in use works.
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
}

impl LinkContext<'_> {
    /// For verbs, our end of the path and then the peer's, which is untrusted.
    pub fn verbs_ends(&self) -> Option<(&VerbsEnd, &VerbsEnd)> {
        let Path::Verbs { dialer, listener } = self.path else { return None };
        Some(if self.is_dialer { (dialer, listener) } else { (listener, dialer) })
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
