//! Making a shared-memory link. The dialer makes the segment, and passes it over the socket.

#![allow(unsafe_code)]

use std::io;
use std::sync::{Arc, Weak};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use spinwire_engine::PeerId;
use spinwire_engine::ring::{Channel, Side};

use super::Shm;
use super::doorbell::Doorbell;
use super::link::Link;
use super::segment::{RingSize, Segment};
use super::single_copy::Copier;
use crate::message::Rank;
use crate::settings::SingleCopy;
use crate::sys::{Cookie, Mapping, RemoteProcess, Socket, Token, describe_failure, socket};
use crate::transport::{LinkContext, Offer, Setup};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShmFacts {
    ring_size: RingSize,
    favours_long_frames: bool,
    can_fence_peers: bool,
    allows_single_copy: bool,
    /// Holds rings of that size in the budget, for as long as the handshake keeps these facts.
    #[serde(skip)]
    _promise: Option<Arc<RingSize>>,
}

#[derive(Default)]
pub(super) struct Unfinished {
    rings: Option<(Segment, Channel)>,
    joined: Option<(Doorbell, Copier, usize)>,
}

impl Shm {
    /// Only a peer that `is_local` may take up the rings that these promise.
    pub fn facts(&mut self, is_local: bool) -> ShmFacts {
        self.promises.retain(|promise| promise.strong_count() > 0);
        let to_come = self.links_to_come.saturating_sub(self.promises.len());
        let promised = self.promises.iter().filter_map(Weak::upgrade).map(|size| size.bytes());
        let ring_size = RingSize::affordable(self.mapped_bytes + promised.sum::<usize>(), to_come);
        let promise = is_local.then(|| Arc::new(ring_size));
        self.promises.extend(promise.as_ref().map(Arc::downgrade));
        ShmFacts {
            ring_size,
            _promise: promise,
            favours_long_frames: super::hints::favours_long_frames(),
            can_fence_peers: self.can_fence_peers,
            allows_single_copy: self.single_copy != SingleCopy::Never,
        }
    }
}

fn agreed_size(shared: &LinkContext<'_>) -> RingSize {
    shared.ours.shm.ring_size.min(shared.theirs.shm.ring_size)
}

fn failed(action: &str) -> impl Fn(io::Error) -> String {
    move |cause| describe_failure(action, &cause)
}

impl Setup for Shm {
    fn offer(&mut self, shared: &LinkContext<'_>) -> Result<Offer, String> {
        let peer = socket::peer(shared.socket).map_err(failed("identify the peer"))?;
        let user = rustix::process::geteuid().as_raw();
        if peer.user != user {
            return Err(format!(
                "memory is shared only within one user, and these are users {user} and {}; run \
                 both as the same user",
                peer.user
            ));
        }
        let mut offer = Offer::new(&Cookie::of(&self.cookie));
        offer.descriptors.push(Ok(self.doorbell.share().map_err(failed("share memory"))?));
        let mut unfinished = Unfinished::default();
        if shared.is_dialer {
            let size = agreed_size(shared);
            let action = format!("reserve {} bytes of shared memory", size.bytes());
            let file = Mapping::reserve_shared(size.bytes()).map_err(failed(&action))?;
            // SAFETY: the two stay together, here and in the link.
            let rings = unsafe { Segment::attach(&file, size, Side::First, self.hints) };
            let rings = unfinished.rings.insert(rings.map_err(failed(&action))?);
            if !(shared.ours.shm.can_fence_peers && shared.theirs.shm.can_fence_peers) {
                rings.1.attention().require_fences();
            }
            offer.descriptors.push(Ok(file));
        }
        self.unfinished.insert(shared.peer, unfinished);
        Ok(offer)
    }

    fn join(&mut self, shared: &LinkContext<'_>, theirs: Offer) -> Result<(), String> {
        let cookie: Cookie = theirs.read()?;
        let unfinished = self.unfinished.entry(shared.peer).or_default();
        let mut files = theirs.descriptors.into_iter();
        let mut next_file = || files.next().unwrap_or(Err(io::ErrorKind::NotFound.into()));
        let failed = failed("map the peer's shared memory");
        let doorbell = next_file().and_then(Doorbell::attach).map_err(&failed)?;
        if !shared.is_dialer {
            let file = next_file().map_err(&failed)?;
            // SAFETY: the two stay together, here and in the link.
            let rings =
                unsafe { Segment::attach(file, agreed_size(shared), Side::Second, self.hints) };
            unfinished.rings = Some(rings.map_err(&failed)?);
        }
        let is_allowed = shared.ours.shm.allows_single_copy && shared.theirs.shm.allows_single_copy;
        let process = match socket::peer(shared.socket) {
            _ if !is_allowed => Err(io::Error::other("single_copy is never there")),
            peer => peer.and_then(|peer| RemoteProcess::open(Pid::as_raw(peer.process), cookie)),
        };
        let is_long = shared.ours.shm.favours_long_frames && shared.theirs.shm.favours_long_frames;
        let limit =
            agreed_size(shared).payload_limit().min(if is_long { 64 << 10 } else { 16 << 10 });
        unfinished.joined = Some((doorbell, Copier::new(process, is_allowed), limit));
        Ok(())
    }

    fn adopt(&mut self, peer: PeerId, _: Rank, socket: Socket) -> Result<usize, String> {
        let Some(Unfinished { rings: Some(rings), joined: Some((doorbell, copier, limit)) }) =
            self.unfinished.remove(&peer)
        else {
            return Err("the peer skipped a step of connecting".into());
        };
        socket
            .watch(Token::Carrier { carrier: crate::transport::router::SHM, detail: peer.0 })
            .map_err(failed("watch a socket"))?;
        if !self.can_fence_peers {
            rings.1.attention().require_fences();
        }
        let size = rings.0.size;
        let link = Link::new(rings, socket, doorbell, copier, self.single_copy, limit);
        self.links[peer.index()] = Some(Box::new(link));
        self.mapped_bytes += size.bytes();
        self.links_to_come = self.links_to_come.saturating_sub(1);
        self.unpark(peer);
        Ok(limit)
    }

    fn abandon(&mut self, peer: PeerId) {
        self.unfinished.remove(&peer);
    }

    fn describe(&self, peer: PeerId) -> String {
        self.links[peer.index()].as_deref().map(Link::describe).unwrap_or_default()
    }
}
