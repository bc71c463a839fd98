//! Making a link, on the path that selection has chosen.

#![allow(unsafe_code)]

use std::fmt::Write;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spinwire_engine::PeerId;
use spinwire_engine::wire::MIN_PAYLOAD_LIMIT;

use super::abi::{self, PortAttr};
use super::budget::{PLANS, describe_shortage, lock_limit};
use super::context::DeviceContext;
use super::device::{Device, mtu_bytes};
use super::ending::SideSocket;
use super::link::{Link, Terms};
use super::mailbox::{Mailbox, NONCE, PAGE};
use super::objects::{QueuePair, Route};
use super::polling::MAX_OPEN_RINGS;
use super::sender::{Fault, Remote, Sender};
use super::{CONTEXT, Verbs};
use crate::key::random;
use crate::message::Rank;
use crate::sys::{Socket, describe_failure, table};
use crate::transport::{LinkContext, Offer, Setup};

/// The device gives up by itself after about four seconds.
const TRIAL_LIMIT: Duration = Duration::from_secs(15);

/// Packet numbers have 24 bits, and so do those of queue pairs.
const NUMBER_MASK: u32 = (1 << 24) - 1;

/// What one end tells the other.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Half {
    number: u32,
    first_packet: u32,
    lid: u16,
    mtu: u32,
    needs_global_header: bool,
    payload: usize,
    window: usize,
    has_ring: bool,
    mailbox_address: u64,
    mailbox_key: u32,
    /// It ends the first page of the mailbox.
    nonce: u64,
    max_request: u32,
}

/// A link that is being made.
pub(super) struct Trial {
    ours: Half,
    their_nonce: u64,
    /// Each end, with its own MTU.
    ends: String,
    started: Option<Instant>,
}

impl Verbs {
    fn device(&mut self, name: &str) -> Result<Arc<Device>, String> {
        self.devices.iter().for_each(|device| device.take_events());
        self.devices.retain(|device| !device.is_dead());
        if let Some(device) = self.devices.iter().find(|device| device.name == name) {
            return Ok(device.clone());
        }
        let device = Device::open(name)?;
        self.devices.push(device.clone());
        Ok(device)
    }

    fn context_on(&mut self, device: &Arc<Device>) -> Result<usize, String> {
        let is_it = |context: &DeviceContext| Arc::ptr_eq(context.device(), device);
        if let Some(place) = self.contexts.iter().position(|it| it.as_ref().is_some_and(is_it)) {
            return Ok(place);
        }
        if self.contexts.iter().all(Option::is_some) {
            self.contexts.push(None);
        }
        let place = self.contexts.iter().position(Option::is_none).unwrap_or_default();
        let token = self.token(CONTEXT | place as u32);
        self.contexts[place] = Some(DeviceContext::open(device, &self.poller, token)?);
        Ok(place)
    }

    /// Sizes the tables, so that using a link allocates nothing.
    fn make_room(&mut self) -> Result<(), String> {
        let places = self.config.peer_slots() as usize;
        if self.held_buffers.is_empty() {
            let failed = |cause| describe_failure("get memory for the links", &cause);
            self.links = table(places, || None).map_err(failed)?;
            self.held_buffers =
                table(self.config.request_slots() as usize, Default::default).map_err(failed)?;
        }
        self.attended.reserve(places);
        self.watched.reserve(places);
        self.ringed.reserve(MAX_OPEN_RINGS);
        self.pins.limit = lock_limit().unwrap_or(usize::MAX);
        Ok(())
    }

    fn link_in_making(&mut self, peer: PeerId) -> Result<(&mut Link, &mut Trial), String> {
        let link = self.links.get_mut(peer.index()).and_then(Option::as_deref_mut);
        link.zip(self.trials.get_mut(&peer)).ok_or_else(|| "no link is being made".into())
    }
}

fn new_link(
    peer: PeerId,
    place: usize,
    context: &DeviceContext,
    nonce: u64,
) -> std::io::Result<Link> {
    let plan = context.plan;
    let pair = QueuePair::new(&context.queue, plan.send_depth(), peer.index())?;
    // Soft-RoCE promises no order, so tests could not reach the ring without this.
    let is_forced = context.device().name.starts_with("rxe")
        && std::env::var_os("SPINWIRE_TEST_VERBS_RING").is_some_and(|value| value == "1");
    let slots = if pair.takes_writes_in_order() || is_forced { plan.window() } else { 0 };
    let mailbox = Mailbox::new(context.device(), slots, nonce)?;
    Ok(Link::new(peer, place, Sender::new(pair, plan)?, mailbox, plan.window()))
}

fn active_port(device: &Device, number: u8) -> Result<PortAttr, String> {
    let name = format!("{}:{number}", device.name);
    match device.port(number) {
        Ok(port) if port.state == abi::PORT_ACTIVE => Ok(port),
        Ok(_) => Err(format!("{name} is not active; check its cable and its interface")),
        Err(cause) => Err(describe_failure(&format!("query {name}"), &cause)),
    }
}

impl Half {
    fn is_sound(&self) -> bool {
        (abi::MTU_256..=abi::MTU_4096).contains(&self.mtu)
            && self.payload >= MIN_PAYLOAD_LIMIT
            && self.window.is_power_of_two()
            && (2..=1 << 14).contains(&self.window)
            && self.number | self.first_packet <= NUMBER_MASK
            && self.max_request as usize >= PAGE
    }
}

impl Setup for Verbs {
    fn offer(&mut self, shared: &LinkContext<'_>) -> Result<Offer, String> {
        let (end, _) = shared.verbs_ends().ok_or("no path was chosen")?;
        let (nonce, first_packet) = (random::<u64>(), random::<u32>());
        let (nonce, first_packet) = nonce
            .and_then(|nonce| Ok((nonce, first_packet?)))
            .map_err(|error| error.to_string())?;
        let device = self.device(&end.device)?;
        let port = active_port(&device, end.port)?;
        self.make_room()?;
        let place = self.context_on(&device)?;
        let context = self.contexts[place].as_mut().ok_or("the device has gone")?;
        let plan = context.plan;
        let link = match new_link(shared.peer, place, context, nonce) {
            Ok(link) => link,
            Err(cause) => {
                self.contexts[place].take_if(|context| context.users == 0);
                return Err(describe_shortage(
                    &format!("make a link on {}", end.device),
                    plan,
                    &cause,
                ));
            }
        };
        context.enrol(link.sender.pair.number, shared.peer);
        let ours = Half {
            number: link.sender.pair.number,
            first_packet: first_packet & NUMBER_MASK,
            lid: port.lid,
            mtu: port.active_mtu,
            needs_global_header: port.link_layer == abi::LINK_LAYER_ETHERNET
                || port.flags & abi::QPF_GRH_REQUIRED != 0,
            payload: plan.payload,
            window: plan.window(),
            has_ring: link.mailbox.slots > 0,
            mailbox_address: link.mailbox.block.span(0, 0).addr,
            mailbox_key: link.mailbox.block.region.keys.remote,
            nonce,
            max_request: port.max_msg_sz,
        };
        self.links[shared.peer.index()] = Some(Box::new(link));
        let trial = Trial { ours, their_nonce: 0, ends: String::new(), started: None };
        self.trials.insert(shared.peer, trial);
        Ok(Offer::new(&ours))
    }

    fn join(&mut self, shared: &LinkContext<'_>, theirs: Offer) -> Result<(), String> {
        let (our_end, their_end) = shared.verbs_ends().ok_or("no path was chosen")?;
        let theirs = Some(theirs.read::<Half>()?).filter(Half::is_sound);
        let theirs = theirs.ok_or("the peer's terms are out of range")?;
        let (link, trial) = self.link_in_making(shared.peer)?;
        let (ours, mtu) = (trial.ours, trial.ours.mtu.min(theirs.mtu));
        let [our_mtu, their_mtu, agreed] = [ours.mtu, theirs.mtu, mtu].map(mtu_bytes);
        trial.ends =
            format!("from {our_end} with MTU {our_mtu} to {their_end} with MTU {their_mtu}");
        trial.their_nonce = theirs.nonce;
        link.path = format!("from {our_end} to {their_end}, MTU {agreed}");
        link.terms = Terms {
            payload_limit: ours.payload.min(theirs.payload),
            window: theirs.window as u64,
            has_ring: theirs.has_ring,
            mailbox: Remote { address: theirs.mailbox_address, key: theirs.mailbox_key },
            max_write: ours.max_request.min(theirs.max_request) as usize,
        };
        let is_global = ours.needs_global_header || theirs.needs_global_header;
        let route = Route {
            port: our_end.port,
            gid_index: is_global.then_some(our_end.gid_index),
            gid: their_end.gid,
            lid: theirs.lid,
            mtu,
            number: theirs.number,
            our_first_packet: ours.first_packet,
            their_first_packet: theirs.first_packet,
        };
        link.sender.pair.connect(&route).map_err(|cause| {
            format!(
                "cannot connect {}: {cause}; check that the two addresses reach each other, or \
                 choose another port with the setting `verbs_device`",
                trial.ends
            )
        })
    }

    /// Each end reads a page of the other's memory, which takes packets of the full size.
    fn trial(&mut self, peer: PeerId, _: Duration) -> Poll<Result<(), String>> {
        let (link, trial) = self.link_in_making(peer)?;
        let sender = &mut link.sender;
        let started = *trial.started.get_or_insert_with(|| {
            // SAFETY: the span is in the outbox, which is not yet in use.
            unsafe { sender.post_read(sender.outbox.span(0, PAGE), link.terms.mailbox) };
            Instant::now()
        });
        let is_late = started.elapsed() > TRIAL_LIMIT;
        sender.reap();
        if !sender.awaits_completion() && sender.fault.is_none() {
            if sender.outbox.bytes(NONCE, 8).read() == Some(trial.their_nonce) {
                return Poll::Ready(Ok(()));
            }
            sender.fail(Fault::Offence("the bytes that came were not the peer's"));
        } else if is_late {
            sender.fail(Fault::Stuck);
        }
        let Some(fault) = sender.fault else { return Poll::Pending };
        Poll::Ready(Err(format!(
            "a test of the path {} failed: {fault}; check that the switches between them carry \
             RDMA and packets of that size, or choose another port with the setting `verbs_device`",
            trial.ends
        )))
    }

    fn adopt(&mut self, peer: PeerId, _: Rank, socket: Socket) -> Result<usize, String> {
        let watched = socket.watch(self.token(peer.0));
        watched.map_err(|cause| describe_failure("watch a socket", &cause))?;
        self.trials.remove(&peer);
        let limit = self.with_link(peer, |link, _, _| {
            link.side_socket = Some(SideSocket::new(socket));
            link.terms.payload_limit
        });
        limit.ok_or_else(|| "no link is being made".into())
    }

    fn abandon(&mut self, peer: PeerId) {
        if self.trials.remove(&peer).is_some()
            && let Some(link) = self.remove_link(peer)
        {
            self.destroy(*link);
        }
    }

    fn describe(&self, peer: PeerId) -> String {
        let Some(Some(link)) = self.links.get(peer.index()) else { return String::new() };
        let (sender, tally) = (&link.sender, &link.tally);
        let mut words = format!(
            "{}; messages of up to {} bytes go at once; {}",
            link.path,
            link.terms.payload_limit,
            match link.mailbox.slots {
                0 => "no ring, as the device does not promise to write in order",
                _ => "a ring is polled while the peer is busy",
            }
        );
        let plan = self.contexts[link.context].as_ref().map_or(PLANS[0], |context| context.plan);
        if let Some(limit) = lock_limit().filter(|_| plan != PLANS[0]) {
            let (pool, limit) = (plan.pool_bytes() >> 10, limit >> 10);
            _ = write!(words, "; the pool is cut to {pool} KiB to fit RLIMIT_MEMLOCK, {limit} KiB");
        }
        let counts = [
            ("sends", tally.sends),
            ("ring_writes", tally.ring_writes),
            ("payload_writes", link.bulk.writes),
            ("work_requests", sender.posted),
            ("send_completions", sender.completions),
            ("receive_completions", tally.arrivals),
            ("ring_reads", tally.ring_reads),
            ("registrations", tally.registrations),
            ("bytes_copied", tally.bytes_copied),
        ];
        words += "; so far";
        counts.iter().for_each(|(name, count)| _ = write!(words, " {name}={count}"));
        words
    }
}
