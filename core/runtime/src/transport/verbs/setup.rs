//! Making a link, on the path that selection has chosen.

#![allow(unsafe_code)]

use std::fmt::Write;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spinwire_engine::PeerId;
use spinwire_engine::wire::MIN_PAYLOAD_LIMIT;

use super::budget::{PLANS, describe_shortage, lock_limit};
use super::context::DeviceContext;
use super::device::Device;
use super::ending::SideSocket;
use super::link::{Link, Terms};
use super::mailbox::{Mailbox, NONCE, PAGE};
use super::objects::Channel;
use super::path::{Half, Path, active_port};
use super::polling::MAX_OPEN_RINGS;
use super::queue_pair::QueuePair;
use super::rail::Rail;
use super::rails::Rails;
use super::sender::Sender;
use super::{CONTEXT, Verbs};
use crate::key::random;
use crate::message::Rank;
use crate::sys::{Socket, describe_failure, table};
use crate::transport::selection::{PortPair, VerbsEnd};
use crate::transport::stripes::CHUNK;
use crate::transport::{LinkContext, Offer, Setup};

/// By default the device gives up by itself after about four seconds.
const TRIAL_LIMIT: Duration = Duration::from_secs(15);

/// For a path that is suspected. One that works answers within microseconds.
const BRIEF_TRIAL: Duration = Duration::from_millis(200);

/// From this length further rails are taken to be worth their registrations, whatever those cost.
const ALWAYS_STRIPED: usize = 4 << 20;

/// What one end tells the other.
#[derive(Serialize, Deserialize)]
struct Proposal {
    ordered: Half,
    /// For each further rail, its half or why there is none.
    rails: Vec<Result<Half, String>>,
    payload: usize,
    window: usize,
    is_suspected: bool,
}

/// A link that is being made.
pub(super) struct Trial {
    ours: Proposal,
    rails: Vec<Result<Rail, String>>,
    path: Option<Path>,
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
        self.contexts[place] = Some(DeviceContext::open(
            device,
            self.config.peer_slots() as usize,
            &self.poller,
            token,
        )?);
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

    fn new_rail(&mut self, end: &VerbsEnd) -> Result<(Rail, Half), String> {
        let (device, nonce) = (self.device(&end.device)?, nonce()?);
        let port = active_port(&device, end.port)?;
        let failed = |cause| describe_failure(&format!("make a rail on {}", end.device), &cause);
        let known = self.rail_channels.iter().find(|it| Arc::ptr_eq(&it.device, &device));
        let open = || Channel::new(&device).map_err(failed);
        let channel = match known.cloned() {
            Some(channel) => channel,
            None => open().inspect(|channel| self.rail_channels.push(channel.clone()))?,
        };
        let rail = Rail::new(&channel, nonce).map_err(failed)?;
        Half::new(&port, &rail.pair, &rail.pages, nonce).map(|half| (rail, half))
    }

    /// Connects a queue pair, and remembers how that went.
    fn connect(&mut self, path: &Path, pair: &QueuePair) -> Result<(), String> {
        let connected = path.connect(pair);
        self.history.note_connection(path.ends.each_ref(), connected.is_ok());
        connected
    }

    fn join_rail(
        &mut self,
        shared: &LinkContext<'_>,
        ports: &PortPair,
        mut rail: Rail,
        [ours, theirs]: [&Result<Half, String>; 2],
    ) -> Result<Rail, String> {
        let at_peer =
            |cause: &String| format!("at the peer's end, {}", cause.replace(char::is_control, " "));
        let path =
            self.site.path(shared, ports, ours.as_ref()?, theirs.as_ref().map_err(at_peer)?)?;
        self.connect(&path, &rail.pair)?;
        if path.max_write < CHUNK {
            return Err(format!("{path} takes writes of only {} bytes", path.max_write));
        }
        rail.path = Some(path);
        Ok(rail)
    }
}

fn nonce() -> Result<u64, String> {
    random().map_err(|error| error.to_string())
}

fn new_link(
    peer: PeerId,
    place: usize,
    context: &mut DeviceContext,
    nonce: u64,
) -> std::io::Result<Link> {
    let (plan, pair) = (context.plan, context.queue_pair(peer.index())?);
    // Whether the ring can be used is known only once the queue pair is connected.
    let mailbox = Mailbox::new(context.device(), plan.window(), nonce)?;
    Ok(Link::new(peer, place, Sender::new(pair, plan)?, mailbox, plan.window()))
}

/// Settles from which length a link registers buffers, and says so in words.
fn choose_registration(link: &mut Link, setting: Option<usize>) {
    let (posting, terms) = (link.sender.time_posting(link.terms.mailbox), &mut link.terms);
    let measure =
        || Some(link.sender.pair.device().costs()?.with_frames(terms.payload_limit, posting));
    let most = if link.rails.is_some() { ALWAYS_STRIPED } else { usize::MAX };
    let (from, reason) = match setting.ok_or_else(measure) {
        Ok(from) => (from, "the setting `verbs_register_from`".into()),
        Err(Some(costs)) => (costs.break_even().min(most), costs.to_string()),
        Err(None) => (usize::MAX, "too little memory can be locked".into()),
    };
    terms.register_from = from.max(terms.payload_limit + 1);
    link.habits = match terms.register_from {
        usize::MAX => format!("no buffer is registered for one transfer ({reason})"),
        from => format!("buffers are registered from {from} bytes ({reason})"),
    };
}

impl Setup for Verbs {
    fn offer(&mut self, shared: &LinkContext<'_>) -> Result<Offer, String> {
        let (ordered, extra) = shared.port_pairs().split_first().ok_or("no path was chosen")?;
        let (ends, nonce) = (shared.ours_first(&ordered.ends), nonce()?);
        self.history.check(ends)?;
        let device = self.device(&ends[0].device)?;
        let port = active_port(&device, ends[0].port)?;
        self.make_room()?;
        let place = self.context_on(&device)?;
        let context = self.contexts[place].as_mut().ok_or("the device has gone")?;
        let plan = context.plan;
        let link = new_link(shared.peer, place, context, nonce).map_err(|cause| {
            describe_shortage(&format!("make a link on {}", device.name), plan, &cause)
        });
        let made = link.and_then(|link| {
            Ok((Half::new(&port, &link.sender.pair, &link.mailbox.block, nonce)?, link))
        });
        let (ordered, link) = match made {
            Ok(made) => made,
            Err(cause) => {
                self.contexts[place].take_if(|context| context.users == 0);
                return Err(cause);
            }
        };
        context.enrol(link.sender.pair.number, shared.peer);
        self.links[shared.peer.index()] = Some(Box::new(link));
        let (mut rails, mut halves) = (Vec::new(), Vec::new());
        for ends in extra.iter().map(|ports| shared.ours_first(&ports.ends)) {
            let made = self.history.check(ends).and_then(|()| self.new_rail(ends[0]));
            halves.push(made.as_ref().map(|made| made.1).map_err(Clone::clone));
            rails.push(made.map(|made| made.0));
        }
        let (payload, window, is_suspected) =
            (plan.payload, plan.window(), self.history.suspects(ends));
        let ours = Proposal { ordered, rails: halves, payload, window, is_suspected };
        let offer = Offer::new(&ours);
        self.trials.insert(shared.peer, Trial { ours, rails, path: None, started: None });
        Ok(offer)
    }

    fn join(&mut self, shared: &LinkContext<'_>, theirs: Offer) -> Result<(), String> {
        let (ports, site, theirs) = (shared.port_pairs(), self.site, theirs.read::<Proposal>()?);
        let is_sound = theirs.payload >= MIN_PAYLOAD_LIMIT
            && theirs.window.is_power_of_two()
            && (2..=1 << 14).contains(&theirs.window)
            && theirs.rails.len() + 1 == ports.len();
        is_sound.then_some(()).ok_or("the peer's terms are out of range")?;
        let (link, trial) = self.link_in_making(shared.peer)?;
        let path = site.path(shared, &ports[0], &trial.ours.ordered, &theirs.ordered)?;
        trial.ours.is_suspected |= theirs.is_suspected;
        (link.path, link.route) = (path.to_string(), Some(path.route));
        link.terms = Terms {
            payload_limit: trial.ours.payload.min(theirs.payload),
            window: theirs.window as u64,
            mailbox: path.page,
            max_write: path.max_write,
            register_from: usize::MAX,
            patience: path.patience(),
        };
        let (pair, place) = (link.sender.pair.clone(), link.context);
        let (unjoined, halves) =
            (std::mem::take(&mut trial.rails), std::mem::take(&mut trial.ours.rails));
        self.connect(&path, &pair)?;
        self.contexts[place].as_mut().ok_or("the device has gone")?.supply(&pair)?;
        let mut rails = Vec::new();
        for (at, rail) in unjoined.into_iter().enumerate() {
            let halves = [&halves[at], &theirs.rails[at]];
            rails.push(rail.and_then(|rail| self.join_rail(shared, &ports[at + 1], rail, halves)));
        }
        let (link, trial) = self.link_in_making(shared.peer)?;
        if !pair.takes_writes_in_order() {
            link.mailbox.slots = 0;
        }
        link.rails = (!rails.is_empty() && path.max_write >= CHUNK).then(|| Rails::new(rails));
        trial.path = Some(path);
        Ok(())
    }

    /// Each end reads a page of the other's memory, which takes packets of the full size.
    fn trial(&mut self, peer: PeerId, _: Duration) -> Poll<Result<(), String>> {
        let register_from = self.register_from;
        let (link, trial) = self.link_in_making(peer)?;
        let path = trial.path.as_ref().ok_or("the peer skipped a step of connecting")?;
        let started = *trial.started.get_or_insert_with(|| {
            choose_registration(link, register_from);
            // SAFETY: the span is in the outbox, which is not yet in use.
            unsafe { link.sender.post_read(link.sender.outbox.span(0, PAGE), path.page) };
            link.rails.iter_mut().for_each(|rails| rails.start_trials());
            Instant::now()
        });
        let (sender, limit) =
            (&mut link.sender, if trial.ours.is_suspected { BRIEF_TRIAL } else { TRIAL_LIMIT });
        let is_late = started.elapsed() > limit;
        sender.reap();
        let failure = match sender.fault {
            Some(fault) => Some(fault.to_string()),
            None if sender.awaits_completion() && !is_late => return Poll::Pending,
            None if sender.awaits_completion() && trial.ours.is_suspected => Some(format!(
                "no answer came in {limit:?}, all that it got after an earlier failure"
            )),
            None if sender.awaits_completion() => Some(format!("no answer came in {limit:?}")),
            None if sender.outbox.bytes(NONCE, 8).read() == Some(path.nonce) => None,
            None => Some("the bytes that came were not the peer's".into()),
        };
        let failure = failure.map(|fault| {
            format!(
                "a test of the path {}, in partition {:#06x}, failed: {fault}; check that the \
                 switches between them carry RDMA and packets of that size, or choose another port \
                 with the setting `verbs_device`",
                path.both_ends(),
                path.partition()
            )
        });
        let ends = path.ends.clone();
        self.history.note_trial(ends.each_ref(), failure.is_none());
        Poll::Ready(failure.map_or(Ok(()), Err))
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
            "{}; messages of up to {} bytes go at once; {}; {}",
            link.path,
            link.terms.payload_limit,
            link.habits,
            match link.mailbox.slots {
                0 => "no ring, as the device does not promise to write in order",
                _ => "a ring is polled while the peer is busy",
            }
        );
        let plan = self.contexts[link.context].as_ref().map_or(PLANS[0], |context| context.plan);
        if !plan.is_shared {
            words += "; the device has no shared receive queue, so the link has buffers of its own";
        }
        if sender.pair.device().library.reg_mr_iova2.is_some() {
            words += "; payloads ask for relaxed ordering";
        }
        let largest = if plan.is_shared { PLANS[0] } else { PLANS[0].unshared() };
        if let Some(limit) = lock_limit().filter(|_| plan.pool_bytes() < largest.pool_bytes()) {
            let (pool, limit) = (plan.pool_bytes() >> 10, limit >> 10);
            _ = write!(words, "; the pool is cut to {pool} KiB to fit RLIMIT_MEMLOCK, {limit} KiB");
        }
        let counts = [
            ("sends", tally.sends),
            ("ring_writes", tally.ring_writes),
            ("payload_writes", link.bulk.writes + tally.chunk_writes),
            ("work_requests", sender.posted + 2 * tally.chunk_writes),
            ("doorbells", sender.posted + tally.chunk_writes + tally.reposts),
            ("send_completions", sender.completions + tally.chunk_writes),
            ("receive_completions", tally.arrivals),
            ("ring_reads", tally.ring_reads),
            ("registrations", tally.registrations),
            ("bytes_copied", tally.bytes_copied),
        ];
        words += "; so far";
        counts.iter().for_each(|(name, count)| _ = write!(words, " {name}={count}"));
        words + &link.rails.as_ref().map_or(String::new(), |rails| rails.describe())
    }
}
