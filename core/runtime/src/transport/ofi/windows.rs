//! Puts and gets by the provider's RMA. Atomics and signals go by frames.
//!
//! A provider gives no buffer back before its transfer ends, so every piece goes through a bounce
//! buffer. Nor does closing a region stop a transfer that has begun, so a window that is closed
//! while it is attached costs the context. The other windows then get new keys.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;

use spinwire_engine::window::{Landing, Memory, Posted, READ, WRITE, Work};
use spinwire_engine::{Destination, PeerId, Source};
use spinwire_fabric_abi::{
    FI_MR_VIRT_ADDR, FI_READ, FI_REMOTE_READ, FI_REMOTE_WRITE, FI_WRITE, fi_rma_iov,
};

use super::Ofi;
use super::context::{self, Region, Span};
use super::frame::LaneKey;
use super::link::{Contact, Link, Stage};
use super::links::Links;
use super::port::{Port, Purpose, register};
use crate::sys::{Mapping, describe_failure};
use crate::transport::attaching::{Attaching, Attachment, Grant, Granted, Way};
use crate::transport::pieces::{PIECES, Pieces};

const BOUNCE_BYTES: usize = 64 << 10;
/// So many lanes that have been left may wait for the provider to give their buffers back.
const MOST_LEFT: usize = 16;

struct Lane {
    peer: PeerId,
    bounce: Mapping,
    /// `None` until it is registered with the present context.
    region: Option<Region>,
    pieces: Pieces,
    /// The peer's context that the key and the pieces belong to.
    era: u32,
    address: u64,
    /// `None` until the peer has given one for that context.
    key: Option<u64>,
    /// The provider has failed a piece, so it gets no more until either end replaces its context.
    has_failed: bool,
    /// Pieces were under way when we replaced our context, and nothing will tell of their end.
    has_strays: bool,
    is_left: bool,
    bytes_moved: u64,
}

struct Registered {
    window: u64,
    memory: Memory,
    /// With its key. `None` once it has gone with its context.
    region: Option<(Region, u64)>,
    attachments: Vec<Attachment>,
    /// An origin has gone without detaching, so it may have a transfer under way.
    is_doubted: bool,
}

/// It must be dropped after the context.
#[derive(Default)]
pub(super) struct Windows {
    lanes: HashMap<u32, Lane>,
    registered: Vec<Registered>,
}

impl Lane {
    fn bytes(&self, index: usize) -> *mut u8 {
        self.bounce.start().as_ptr().wrapping_add(index * BOUNCE_BYTES)
    }

    /// Gives up on what belongs to a context that the peer has replaced.
    fn follow(&mut self, link: &Link) {
        if std::mem::replace(&mut self.era, link.era) != link.era {
            self.pieces.strand();
            (self.key, self.has_failed, self.has_strays) = (None, false, false);
        }
    }
}

fn expose(port: &mut Port, window: u64, memory: Memory) -> io::Result<(Region, u64)> {
    let access = if memory.rights() & READ != 0 { FI_REMOTE_READ } else { 0 }
        | if memory.rights() & WRITE != 0 { FI_REMOTE_WRITE } else { 0 };
    let exposed = port.context.expose(memory.start(), memory.len() as usize, access, window);
    exposed.map_err(|code| io::Error::from_raw_os_error(code.saturating_abs()))
}

impl Windows {
    pub fn is_busy(&self) -> bool {
        self.lanes.values().any(|lane| lane.pieces.is_busy())
    }

    pub fn is_cluttered(&self) -> bool {
        self.lanes.values().filter(|lane| lane.is_left && lane.pieces.is_in_device()).count()
            > MOST_LEFT
    }

    pub fn complete(&mut self, number: u32, index: usize, has_succeeded: bool) {
        let Some(lane) = self.lanes.get_mut(&number) else { return };
        match has_succeeded {
            // SAFETY: the piece's bounce buffer is within the mapping.
            true => lane
                .pieces
                .complete(index, unsafe { Source::from_raw(lane.bytes(index), BOUNCE_BYTES) }),
            false => {
                lane.has_failed |= !lane.pieces.is_stranded(index);
                lane.pieces.fail(index);
            }
        }
    }

    /// The provider holds nothing any more.
    pub fn forget_context(&mut self) {
        self.lanes.retain(|_, lane| !lane.is_left);
        for lane in self.lanes.values_mut() {
            lane.has_strays |= lane.pieces.is_busy();
            (0..PIECES).for_each(|index| lane.pieces.fail(index));
            (lane.region, lane.has_failed) = (None, false);
        }
        for registered in &mut self.registered {
            (registered.region, registered.is_doubted) = (None, false);
        }
    }

    /// Takes up a new context. A window that cannot be registered there is reached by frames.
    pub fn move_to(&mut self, port: &mut Port, links: &mut Links) {
        for it in &mut self.registered {
            it.region = expose(port, it.window, it.memory).ok();
            let Some((_, key)) = it.region else { continue };
            for &Attachment { peer, number: lane, .. } in &it.attachments {
                if let Some(link) = links.rouse_peer(peer) {
                    link.owed_keys.push(LaneKey { key, lane });
                }
            }
        }
    }

    #[cold]
    pub fn take_keys(&mut self, link: &mut Link) {
        while let Some(LaneKey { key, lane: number }) = link.new_keys.pop() {
            if let Some(lane) = self.lanes.get_mut(&number).filter(|it| it.peer == link.peer) {
                lane.follow(link);
                lane.key = Some(key);
            }
        }
    }
}

impl Ofi {
    /// Ends all that was made for a peer. Says whether the context must be replaced.
    pub(super) fn forget_windows_of(&mut self, peer: PeerId) -> bool {
        let lanes =
            self.windows.lanes.iter().filter(|(_, lane)| lane.peer == peer && !lane.is_left);
        Vec::from_iter(lanes.map(|(&number, _)| number))
            .into_iter()
            .for_each(|number| self.abandon(number));
        for registered in &mut self.windows.registered {
            registered.is_doubted |=
                registered.attachments.extract_if(.., |it| it.peer == peer).count() > 0;
        }
        self.deregister(|registered| registered.attachments.is_empty())
    }

    /// Says whether the context must be replaced.
    fn deregister(&mut self, is_over: impl Fn(&Registered) -> bool) -> bool {
        let mut must_renew = false;
        for ended in self.windows.registered.extract_if(.., |registered| is_over(registered)) {
            if let Some(((region, _), port)) = ended.region.zip(self.port.as_mut()) {
                // A region that is in use must outlast the endpoint.
                match ended.is_doubted || !ended.attachments.is_empty() {
                    true => must_renew = true,
                    false => port.context.deregister(region),
                }
            }
        }
        must_renew
    }

    /// A lane that is up to date with its peer's context.
    fn lane(&mut self, number: u32) -> Option<&mut Lane> {
        let lane = self.windows.lanes.get_mut(&number)?;
        lane.follow(self.links.of(lane.peer)?);
        Some(lane)
    }
}

impl Attaching for Ofi {
    fn propose(&mut self, Attachment { peer, number, .. }: Attachment) -> Result<u64, String> {
        let (port, link) =
            self.port.as_ref().zip(self.links.of(peer)).ok_or("the link has ended")?;
        if !port.has_rma() {
            return Err(format!("the provider {} has no RMA that can be used", port.provider));
        }
        let bounce = Mapping::private(PIECES * BOUNCE_BYTES)
            .map_err(|cause| describe_failure("map a lane", &cause))?;
        let lane = Lane {
            peer,
            bounce,
            region: None,
            pieces: Pieces::default(),
            era: link.era,
            address: 0,
            key: None,
            has_failed: false,
            has_strays: false,
            is_left: false,
            bytes_moved: 0,
        };
        self.windows.lanes.insert(number, lane);
        Ok(1)
    }

    fn accept(
        &mut self,
        attachment: Attachment,
        [address, key, _]: [u64; 3],
        _: u64,
        _: u8,
    ) -> Result<Way, String> {
        let lane = self.windows.lanes.get_mut(&attachment.number).ok_or("the link has ended")?;
        // One that has come in a frame of its own is no older.
        (lane.address, lane.key) = (address, lane.key.or(Some(key)));
        Ok(Way::Lane)
    }

    fn abandon(&mut self, number: u32) {
        if let Some(lane) = self.windows.lanes.get_mut(&number) {
            // Its accesses have ended, so nothing may be copied to their buffers.
            lane.pieces.strand();
            lane.is_left = true;
        }
        for (_, lane) in
            self.windows.lanes.extract_if(|_, lane| lane.is_left && !lane.pieces.is_in_device())
        {
            lane.region
                .zip(self.port.as_mut())
                .into_iter()
                .for_each(|(region, port)| port.context.deregister(region));
        }
        self.is_cluttered |= self.windows.is_cluttered();
    }

    fn has_strays(&self, number: u32) -> bool {
        self.windows.lanes.get(&number).is_some_and(|it| it.has_strays || it.pieces.is_busy())
    }

    fn describe_lane(&self, number: u32) -> Option<String> {
        let lane = self.windows.lanes.get(&number)?;
        let has_moved = self.links.of(lane.peer)?.era != lane.era;
        let way = match lane.key.filter(|_| !has_moved) {
            Some(_) if lane.has_failed || lane.pieces.is_spent() => {
                "by frames, which need the target to call, as the provider has failed an access"
            }
            Some(_) => {
                "by the provider's RMA, which needs the target to call unless the fabric does it in \
                 hardware; atomics and signals go by frames, which need it to"
            }
            None => "by frames, which need the target to call, until its new context gives a key",
        };
        Some(format!("{way}; so far rma_bytes={}", lane.bytes_moved))
    }

    fn post(&mut self, number: u32, slot: u32, offset: u64, work: Work<'static>) -> Posted {
        let Some(&mut Lane { peer, key: Some(key), .. }) = self.lane(number) else {
            return Posted::Unable;
        };
        let (Some(lane), Some(port), Some(link)) =
            (self.windows.lanes.get_mut(&number), &mut self.port, self.links.of(peer))
        else {
            return Posted::Unable;
        };
        let is_safe =
            link.stage == Stage::Open && link.contact == Contact::Safe && !lane.has_failed;
        let index = match (&work, lane.pieces.free()) {
            (Work::Drain, _) if !lane.pieces.is_busy() => return Posted::Taken(0),
            (Work::Drain, _) => return Posted::Full,
            (Work::Write(_) | Work::Read(_), Some(index)) if is_safe => index,
            (Work::Write(_) | Work::Read(_), None) if lane.pieces.is_busy() => return Posted::Full,
            _ => return Posted::Unable,
        };
        if lane.region.is_none() {
            lane.region = register(&mut port.context, &lane.bounce, FI_READ | FI_WRITE)
                .ok()
                .map(|span| span.region);
        }
        let (Some(region), start) = (lane.region, lane.bytes(index)) else { return Posted::Unable };
        let longest = BOUNCE_BYTES.min(port.context.info.longest_message());
        let (len, room) = match work {
            Work::Write(bytes) => {
                // SAFETY: the bounce buffer is within the mapping, and the provider does not have it.
                (unsafe { Destination::from_raw(start, longest) }.fill(bytes), None)
            }
            Work::Read(room) => (room.len().min(longest), Some(room.take(longest))),
            _ => return Posted::Unable,
        };
        let place = fi_rma_iov { addr: lane.address.wrapping_add(offset), len, key };
        let (span, purpose) =
            (Span { start, len, region }, Purpose::Access { lane: number, index: index as u8 });
        // SAFETY: a lane, and so its bounce buffer, is kept while the provider holds any of its pieces.
        match unsafe { port.context.access(link.address, place, span, room.is_none(), purpose) } {
            context::Posted::Yes => lane.pieces.start(index, slot, room.unwrap_or_default(), false),
            context::Posted::Later => return Posted::Full,
            context::Posted::Failed(_) => {
                lane.has_failed = true;
                return Posted::Unable;
            }
        }
        lane.bytes_moved += len as u64;
        Posted::Taken(len)
    }

    fn landing(&mut self, number: u32, slot: u32) -> Landing {
        self.lane(number).map_or(Landing::Failed, |lane| lane.pieces.landing(slot))
    }

    fn leave_lane(&mut self, number: u32, slot: u32) -> bool {
        self.lane(number).is_none_or(|lane| lane.pieces.leave(slot))
    }

    fn grant(
        &mut self,
        attachment: Attachment,
        Granted { memory, .. }: Granted<'_>,
        _: u64,
    ) -> io::Result<Grant> {
        let port = self.port.as_mut().filter(|port| port.has_rma());
        let (port, window) =
            (port.ok_or(io::Error::from_raw_os_error(libc::EOPNOTSUPP))?, attachment.window);
        let all = &mut self.windows.registered;
        let place = all.iter().position(|it| it.window == window).unwrap_or_else(|| {
            all.push(Registered {
                window,
                memory,
                region: None,
                attachments: Vec::new(),
                is_doubted: false,
            });
            all.len() - 1
        });
        let (_, key) = match all[place].region {
            Some(known) => known,
            None => *all[place].region.insert(expose(port, window, memory)?),
        };
        all[place].attachments.push(attachment);
        let mode = port.context.info.registration_mode();
        let address = if mode & FI_MR_VIRT_ADDR != 0 { memory.start().addr() as u64 } else { 0 };
        // The origin cannot tell which context the grant is from, if one was replaced meanwhile.
        let link = self.links.rouse_peer(attachment.peer);
        if let Some(link) = link.filter(|link| link.stage == Stage::Open) {
            link.owed_keys.retain(|it| it.lane != attachment.number);
            link.owed_keys.push(LaneKey { key, lane: attachment.number });
            link.announce(port);
        }
        Ok(Grant { words: [address, key, 1], has_own_atomics: false })
    }

    fn release(&mut self, attachment: Attachment) {
        self.windows
            .registered
            .iter_mut()
            .for_each(|it| it.attachments.retain(|it| *it != attachment));
        if self.deregister(|registered| registered.attachments.is_empty()) {
            self.renew();
        }
    }

    fn withdraw(&mut self, window: u64) {
        if self.deregister(|registered| registered.window == window) {
            self.renew();
        }
    }
}
