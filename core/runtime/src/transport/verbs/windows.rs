//! Attaching a window over verbs: each end makes two queue pairs along its link's route.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use spinwire_engine::PeerId;
use spinwire_engine::window::{Landing, Memory, Posted, READ, WRITE, Work};

use super::Verbs;
use super::abi;
use super::device::Device;
use super::lane::{Lane, Target, new_pairs};
use super::objects::{Channel, Region};
use super::path::NUMBER_MASK;
use super::queue_pair::{QueuePair, Route};
use crate::sys::describe_failure;
use crate::transport::attaching::{Attaching, Attachment, Grant, Granted, Way};
use crate::transport::pieces::PIECES;

/// A window's registrations with one device.
struct Registered {
    window: u64,
    data: Region,
    atomics: Option<Region>,
}

/// A target's end of a lane. It stays when its window closes, to refuse what still comes.
struct Served {
    attachment: Attachment,
    pairs: [QueuePair; 2],
}

#[derive(Default)]
pub(super) struct Windows {
    lanes: HashMap<u32, Lane>,
    served: Vec<Served>,
    registered: Vec<Registered>,
}

/// What each end tells of its queue pairs, in one word.
#[derive(Clone, Copy)]
struct End {
    numbers: [u32; 2],
    /// How many reads and atomics may be under way at once.
    reads: u8,
    has_atomics: bool,
}

impl End {
    fn of(pairs: &[QueuePair; 2]) -> Self {
        let limits = &pairs[0].device().limits;
        let reads =
            limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, PIECES as i32) as u8;
        let numbers = pairs.each_ref().map(|pair| pair.number);
        Self { numbers, reads, has_atomics: limits.atomic_cap != abi::ATOMIC_NONE }
    }

    fn to_word(self) -> u64 {
        let [data, atomics] = self.numbers.map(u64::from);
        data | atomics << 24 | u64::from(self.reads) << 48 | u64::from(self.has_atomics) << 56
    }

    fn from_word(word: u64) -> Self {
        let numbers = [word as u32 & NUMBER_MASK, (word >> 24) as u32 & NUMBER_MASK];
        Self { numbers, reads: ((word >> 48) as u8).max(1), has_atomics: word >> 56 != 0 }
    }
}

fn connect(
    pairs: &[QueuePair; 2],
    route: Route,
    attachment: Attachment,
    theirs: End,
) -> io::Result<()> {
    // Both ends know these, and the first is random.
    let first_packet =
        (attachment.window as u32).wrapping_add(attachment.number << 12) & NUMBER_MASK;
    let ours = End::of(pairs);
    for (at, pair) in pairs.iter().enumerate() {
        pair.connect(&Route {
            number: theirs.numbers[at],
            our_first_packet: first_packet,
            their_first_packet: first_packet,
            reads: ours.reads.min(theirs.reads),
            takes_atomics: at == 1 && ours.has_atomics,
            ..route
        })?;
    }
    Ok(())
}

/// Whether a device's atomics are atomic with the processor's.
fn is_global(device: &Device) -> bool {
    device.limits.atomic_cap == abi::ATOMIC_GLOB
}

/// Its writes keep their order, so that a signal follows its put.
fn register(device: &Arc<Device>, memory: Memory, access: u32) -> io::Result<Region> {
    // SAFETY: the window allows this until `withdraw`, or the end of its last link, drops the region.
    unsafe { Region::new(device, memory.start(), memory.len() as usize, access) }
}

impl Windows {
    pub fn is_busy(&self) -> bool {
        self.lanes.values().any(|lane| lane.pieces.is_busy())
    }

    /// Takes the completions that no access waits for any more.
    pub fn reap(&mut self) {
        self.lanes.values_mut().for_each(Lane::reap);
    }

    /// Has the next completion of each busy lane end a sleep.
    pub fn arm(&self) {
        let busy = self.lanes.values().filter(|lane| lane.pieces.is_busy());
        busy.flat_map(|lane| &lane.pairs).for_each(|pair| pair.completions.arm());
    }

    pub fn forget_peer(&mut self, peer: PeerId) {
        self.lanes.retain(|_, lane| lane.peer != peer);
        self.served.retain(|served| served.attachment.peer != peer);
        self.deregister_unused();
    }

    fn deregister_unused(&mut self) {
        self.registered.retain(|registered| {
            self.served.iter().any(|served| {
                served.attachment.window == registered.window
                    && Arc::ptr_eq(served.pairs[0].device(), &registered.data.device)
            })
        });
    }

    fn registration(
        &mut self,
        device: &Arc<Device>,
        name: u64,
        window: &Granted<'_>,
    ) -> io::Result<&Registered> {
        let is_it = |it: &Registered| it.window == name && Arc::ptr_eq(&it.data.device, device);
        if let Some(place) = self.registered.iter().position(is_it) {
            return Ok(&self.registered[place]);
        }
        let (memory, rights) = (window.memory, window.memory.rights());
        let access = if rights & READ != 0 { abi::ACCESS_REMOTE_READ } else { 0 }
            | if rights & WRITE != 0 { abi::ACCESS_PAYLOAD } else { 0 };
        let is_alone =
            !window.needs_processor && self.registered.iter().all(|it| it.window != name);
        let has_atomics = rights == READ | WRITE
            && device.limits.atomic_cap != abi::ATOMIC_NONE
            && (is_alone || is_global(device));
        let data = register(device, memory, access)?;
        let atomics = has_atomics.then(|| {
            register(device, memory, abi::ACCESS_LOCAL_WRITE | abi::ACCESS_REMOTE_ATOMIC).ok()
        });
        self.registered.push(Registered { window: name, data, atomics: atomics.flatten() });
        Ok(&self.registered[self.registered.len() - 1])
    }
}

impl Verbs {
    fn way_to(&self, peer: PeerId) -> io::Result<(Arc<Channel>, Route)> {
        let link = self.links.get(peer.index()).and_then(Option::as_deref);
        let way =
            link.and_then(|link| Some((link.sender.pair.completions.channel.clone(), link.route?)));
        way.ok_or(io::ErrorKind::NotConnected.into())
    }

    /// Uses a lane, and passes its fault on to its link.
    fn with_lane<T>(
        &mut self,
        number: u32,
        action: impl FnOnce(&mut Lane, &super::Pins, &super::link::Terms) -> T,
    ) -> Option<T> {
        let lane = self.windows.lanes.get_mut(&number)?;
        let result = action(lane, &self.pins, &self.links[lane.peer.index()].as_ref()?.terms);
        if let (peer, Some(fault)) = (lane.peer, lane.fault) {
            self.with_link(peer, |link, _, _| link.sender.fail(fault));
        }
        Some(result)
    }
}

impl Attaching for Verbs {
    fn propose(&mut self, Attachment { peer, number, .. }: Attachment) -> Result<u64, String> {
        let lane = self.way_to(peer).and_then(|(channel, _)| Lane::new(peer, &channel));
        let lane = lane.map_err(|cause| describe_failure("make and register a lane", &cause))?;
        Ok(End::of(&self.windows.lanes.entry(number).or_insert(lane).pairs).to_word())
    }

    fn accept(
        &mut self,
        attachment: Attachment,
        [address, keys, end]: [u64; 3],
        len: u64,
        _: u8,
    ) -> Result<Way, String> {
        let failed = |cause| describe_failure("connect a lane", &cause);
        let ((_, route), theirs) =
            (self.way_to(attachment.peer).map_err(failed)?, End::from_word(end));
        let lane = self.windows.lanes.get_mut(&attachment.number).ok_or("the link has ended")?;
        connect(&lane.pairs, route, attachment, theirs).map_err(failed)?;
        let keys = [Some(keys as u32), theirs.has_atomics.then_some((keys >> 32) as u32)];
        lane.target = Target { address, len, keys };
        Ok(Way::Lane)
    }

    fn abandon(&mut self, number: u32) {
        self.windows.lanes.remove(&number);
    }

    fn describe_lane(&self, number: u32) -> Option<String> {
        let Lane { target, tally: [reads, writes, atomics], .. } =
            self.windows.lanes.get(&number)?;
        let way = match target.keys {
            [Some(_), Some(_)] => {
                "by RDMA reads, writes and atomics, which need no call of the target's"
            }
            [Some(_), None] => {
                "by RDMA reads and writes, which need no call of the target's; atomics go by frames, \
                 and do, as the device's would not be atomic with those of all who use the window"
            }
            [None, _] => {
                "by frames, which need the target to call, as the device has refused or failed an access"
            }
        };
        Some(format!(
            "{way}; so far rdma_reads={reads} rdma_writes={writes} rdma_atomics={atomics}"
        ))
    }

    fn post(&mut self, number: u32, slot: u32, offset: u64, work: Work<'static>) -> Posted {
        let posted =
            self.with_lane(number, |lane, pins, terms| lane.post(pins, terms, slot, offset, work));
        posted.unwrap_or(Posted::Unable)
    }

    fn landing(&mut self, number: u32, slot: u32) -> Landing {
        let landing = self.with_lane(number, |lane, _, _| {
            lane.reap();
            lane.pieces.landing(slot)
        });
        landing.unwrap_or(Landing::Failed)
    }

    fn leave_lane(&mut self, number: u32, slot: u32) -> bool {
        let has_left = self.with_lane(number, |lane, _, _| {
            lane.reap();
            lane.pieces.leave(slot)
        });
        has_left.unwrap_or(true)
    }

    fn grant(
        &mut self,
        attachment: Attachment,
        window: Granted<'_>,
        offer: u64,
    ) -> io::Result<Grant> {
        let ((channel, route), theirs) = (self.way_to(attachment.peer)?, End::from_word(offer));
        let pairs = new_pairs(&channel, 1)?;
        connect(&pairs, route, attachment, theirs)?;
        let Registered { data, atomics, .. } =
            self.windows.registration(&channel.device, attachment.window, &window)?;
        let atomics =
            atomics.as_ref().filter(|_| theirs.has_atomics).map(|region| region.keys.remote);
        let keys = u64::from(data.keys.remote) | u64::from(atomics.unwrap_or(0)) << 32;
        let ours = End { has_atomics: atomics.is_some(), ..End::of(&pairs) };
        self.windows.served.push(Served { attachment, pairs });
        Ok(Grant {
            words: [window.memory.start().addr() as u64, keys, ours.to_word()],
            has_own_atomics: ours.has_atomics && !is_global(&channel.device),
        })
    }

    fn release(&mut self, attachment: Attachment) {
        self.windows.served.retain(|served| served.attachment != attachment);
        self.windows.deregister_unused();
    }

    fn withdraw(&mut self, window: u64) {
        // A device may give the key out again, perhaps for the same memory.
        let served = self.windows.served.iter().filter(|it| it.attachment.window == window);
        served.flat_map(|served| &served.pairs).for_each(QueuePair::refuse_access);
        self.windows.registered.retain(|registered| registered.window != window);
    }

    fn withdraw_atomics(&mut self, window: u64) {
        for registered in self.windows.registered.iter_mut().filter(|it| it.window == window) {
            registered.atomics.take_if(|region| !is_global(&region.device));
        }
    }
}
