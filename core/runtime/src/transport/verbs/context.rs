//! What all of an endpoint's links on one device share: the queue of arrivals, and their buffers.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spinwire_engine::{PeerId, Source};

use super::budget::{Plan, describe_shortage, is_shortage, lock_limit};
use super::device::Device;
use super::objects::{Channel, CompletionQueue};
use super::queue_pair::{QueuePair, Receives, SharedQueue};
use super::receive::{Pool, Queue, place_of};
use crate::sys::{Alarm, Poller, Token, describe_failure};

/// The label of the queue of arrivals. A link's queue has its peer's place.
pub(super) const ARRIVALS: usize = usize::MAX;

/// A halted queue pair may still hold buffers, which would be lost if it were destroyed before
/// their completions had been taken.
const BURIAL_DELAY: Duration = Duration::from_secs(1);

/// Bounds the queue of arrivals, and so the links of a device that has no shared receive queue.
const MOST_ARRIVALS: usize = 1 << 17;

pub(super) struct DeviceContext {
    pub plan: Plan,
    pub arrivals: Arc<CompletionQueue>,
    /// How many that queue holds.
    pub depth: usize,
    /// Links on this device, including those that are being made or closed.
    pub users: usize,
    pub is_armed: bool,
    pub is_broken: bool,
    /// Raised after an event that may have broken a link.
    pub incidents: Arc<Alarm>,
    /// By queue pair number, in order.
    peers: Vec<(u32, PeerId)>,
    /// Grows by `depth` no sooner than every arrival until then has been taken.
    pub taken: u64,
    halted: Vec<(Instant, u64, Arc<QueuePair>)>,
    /// After the queue pairs, so that it ends after them. A place is reused.
    pools: Vec<Option<Pool>>,
    poller: Arc<Poller>,
}

impl DeviceContext {
    /// All its descriptors are reported under `token`. `places` is the most links that it may have.
    pub fn open(
        device: &Arc<Device>,
        places: usize,
        poller: &Arc<Poller>,
        token: Token,
    ) -> Result<Self, String> {
        let (name, limits) = (&device.name, &device.limits);
        let failed = |cause| describe_failure(&format!("wait for {name}"), &cause);
        let channel = Channel::new(device).map_err(failed)?;
        let is_shared = limits.max_srq > 0;
        let deepest = if is_shared { limits.max_srq_wr } else { limits.max_qp_wr };
        let fits = |plan: &Plan| {
            plan.pool_buffers() as i32 <= deepest.min(limits.max_cqe)
                && plan.send_depth() as i32 <= limits.max_qp_wr
        };
        let open = |plan: Plan| {
            // A link that has ended keeps its pool for a moment.
            let pools = if is_shared { 1 } else { 2 * places };
            let depth =
                (pools * plan.pool_buffers()).min(MOST_ARRIVALS).min(limits.max_cqe as usize);
            let pool = is_shared.then(|| shared_pool(device, plan)).transpose()?;
            io::Result::Ok((plan, pool, depth, CompletionQueue::new(&channel, depth, ARRIVALS)?))
        };
        let mut made = Err(format!(
            "the queues of {name} are too short; set `transports` to \"^verbs\" to pass over it"
        ));
        let plans = Plan::within(lock_limit()).map(|it| if is_shared { it } else { it.unshared() });
        for plan in plans.filter(fits) {
            let opened = open(plan);
            let may_shrink = opened.as_ref().is_err_and(is_shortage);
            let action = format!("register buffers with {name}");
            made = opened.map_err(|why| describe_shortage(&action, plan, &why));
            if !may_shrink {
                break;
            }
        }
        let (plan, pool, depth, arrivals) = made?;
        let context = Self {
            plan,
            arrivals: Arc::new(arrivals),
            depth,
            pools: vec![pool],
            users: 0,
            is_armed: false,
            is_broken: false,
            incidents: Arc::new(Alarm::new().map_err(failed)?),
            peers: Vec::new(),
            taken: 0,
            halted: Vec::new(),
            poller: poller.clone(),
        };
        device.report_to(&context.incidents);
        poller.watch(&*context.incidents, token).map_err(failed)?;
        poller.watch(&*channel, token).map_err(failed)?;
        poller.watch(device.events(), token).map_err(failed)?;
        Ok(context)
    }

    pub fn channel(&self) -> &Channel {
        &self.arrivals.channel
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.channel().device
    }

    /// Makes a queue pair whose frames arrive here. `label` names its own queue of completions.
    pub fn queue_pair(&mut self, label: usize) -> io::Result<Arc<QueuePair>> {
        let (plan, arrivals) = (self.plan, self.arrivals.clone());
        let receives = match self.pools.first() {
            Some(Some(Pool { queue: Queue::Shared(queue), .. })) => {
                Receives::Shared(queue.clone(), arrivals)
            }
            _ => Receives::Own(plan.pool_buffers(), arrivals),
        };
        QueuePair::new(&self.arrivals.channel, receives, plan.send_depth(), label).map(Arc::new)
    }

    /// Gives a queue pair that has just been connected its buffers, unless it shares them.
    pub fn supply(&mut self, pair: &Arc<QueuePair>) -> Result<(), String> {
        let (plan, device) = (self.plan, pair.device());
        if plan.is_shared {
            return Ok(());
        }
        let place = self.pools.iter().position(Option::is_none).unwrap_or(self.pools.len());
        if (place + 1) * plan.pool_buffers() > self.depth {
            return Err(format!(
                "{} has no shared receive queue, and so takes only {place} peers of one endpoint, \
                 with those that left in the last seconds; disconnect some",
                device.name
            ));
        }
        self.pools.resize_with(self.pools.len().max(place + 1), || None);
        let pool = Pool::new(device, Queue::Own(pair.clone()), place, plan);
        pool.and_then(|pool| self.pools[place].insert(pool).fill()).map_err(|cause| {
            describe_shortage(&format!("register buffers with {}", device.name), plan, &cause)
        })
    }

    pub fn enrol(&mut self, number: u32, peer: PeerId) {
        self.peers.insert(self.peers.partition_point(|entry| entry.0 < number), (number, peer));
        self.users += 1;
    }

    /// Whatever still arrives on this queue pair is dropped.
    pub fn forget(&mut self, number: u32) {
        self.peers.retain(|entry| entry.0 != number);
    }

    #[inline(always)]
    pub fn peer_on(&self, number: u32) -> Option<PeerId> {
        let at = self.peers.binary_search_by_key(&number, |entry| entry.0).ok()?;
        Some(self.peers[at].1)
    }

    #[inline(always)]
    pub fn buffer(&self, buffer: u32, len: u32) -> Source<'_> {
        let pool = self.pools[place_of(buffer)].as_ref();
        pool.map_or(Source::EMPTY, |pool| pool.bytes(buffer, len))
    }

    /// Says whether that rang a doorbell.
    #[inline(always)]
    pub fn recycle(&mut self, buffer: u32) -> bool {
        let Some(Some(pool)) = self.pools.get_mut(place_of(buffer)) else { return false };
        let recycled = pool.recycle(buffer);
        // A link's own queue refuses buffers only if that link has failed.
        self.is_broken |= recycled.is_err() && self.plan.is_shared;
        recycled.unwrap_or(false)
    }

    /// [`recycle`](Self::recycle) for a buffer that a failed queue pair has given back, and would
    /// only give back again.
    pub fn recycle_if_shared(&mut self, buffer: u32) {
        if self.plan.is_shared {
            self.recycle(buffer);
        }
    }

    /// The value of `taken` by which everything that has arrived by now will have been seen.
    pub fn horizon(&self) -> u64 {
        self.taken + self.depth as u64
    }

    /// Takes over the halted queue pair of a link that has ended.
    pub fn bury(&mut self, pair: Arc<QueuePair>) {
        self.forget(pair.number);
        self.users -= 1;
        self.halted.push((Instant::now() + BURIAL_DELAY, u64::MAX, pair));
    }

    pub fn destroy_halted(&mut self, now: Instant) {
        let (taken, horizon) = (self.taken, self.horizon());
        self.halted.retain_mut(|(due, seen_at, pair)| {
            if *due <= now {
                *seen_at = horizon.min(*seen_at);
            }
            let is_its =
                |pool: &mut Pool| matches!(&pool.queue, Queue::Own(own) if Arc::ptr_eq(own, pair));
            if taken >= *seen_at {
                self.pools.iter_mut().for_each(|pool| drop(pool.take_if(is_its)));
            }
            taken < *seen_at
        });
    }

    /// A removed device's descriptors stay ready for ever.
    pub fn unwatch(&self) {
        self.poller.forget(&*self.incidents);
        self.poller.forget(self.channel());
        self.poller.forget(self.device().events());
    }
}

impl Drop for DeviceContext {
    fn drop(&mut self) {
        self.unwatch();
    }
}

fn shared_pool(device: &Arc<Device>, plan: Plan) -> io::Result<Pool> {
    let pool = Pool::new(device, Queue::Shared(SharedQueue::new(device, plan.buffers)?), 0, plan)?;
    pool.fill().map(|()| pool)
}
