//! What all of an endpoint's links on one device share: the receive queue and its buffers.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spinwire_engine::{PeerId, Source};

use super::abi::ACCESS_LOCAL_WRITE;
use super::budget::{Plan, describe_shortage, is_shortage, lock_limit};
use super::device::Device;
use super::objects::{Block, Channel, CompletionQueue, QueuePair, ReceiveQueue};
use crate::sys::{Alarm, Poller, Token, describe_failure};

/// The label of the queue of arrivals. A link's queue has its peer's place.
pub(super) const ARRIVALS: usize = usize::MAX;

/// A halted queue pair may still hold buffers, which would be lost if it were destroyed before
/// their completions had been taken.
const BURIAL_DELAY: Duration = Duration::from_secs(1);

pub(super) struct DeviceContext {
    pub plan: Plan,
    pub queue: Arc<ReceiveQueue>,
    /// Links on this device, including those that are being made or closed.
    pub users: usize,
    pub is_armed: bool,
    pub is_broken: bool,
    /// Raised after an event that may have broken a link.
    pub incidents: Arc<Alarm>,
    /// By queue pair number, in order.
    peers: Vec<(u32, PeerId)>,
    /// Buffers that have been read, until there are enough to post together.
    spent: Vec<u32>,
    /// Grows by `plan.buffers` no sooner than every arrival until then has been taken.
    pub taken: u64,
    halted: Vec<(Instant, u64, QueuePair)>,
    poller: Arc<Poller>,
}

impl DeviceContext {
    /// All its descriptors are reported under `token`.
    pub fn open(device: &Arc<Device>, poller: &Arc<Poller>, token: Token) -> Result<Self, String> {
        let (name, limits) = (&device.name, &device.limits);
        let failed = |cause| describe_failure(&format!("wait for {name}"), &cause);
        let channel = Channel::new(device).map_err(failed)?;
        let most = if limits.max_srq > 0 { limits.max_srq_wr.min(limits.max_cqe) } else { 0 };
        let mut made = Err(format!(
            "{name} has no shared receive queues; set `transports` to \"^verbs\" to pass over it"
        ));
        let fits = |plan: &Plan| {
            plan.buffers as i32 <= most && plan.send_depth() as i32 <= limits.max_qp_wr
        };
        for plan in Plan::within(lock_limit()).filter(fits) {
            let queue = receive_queue(&channel, plan);
            let may_shrink = queue.as_ref().is_err_and(is_shortage);
            let action = format!("register buffers with {name}");
            made = queue
                .map(|queue| (plan, queue))
                .map_err(|why| describe_shortage(&action, plan, &why));
            if !may_shrink {
                break;
            }
        }
        let (plan, queue) = made?;
        let context = Self {
            plan,
            queue,
            users: 0,
            is_armed: false,
            is_broken: false,
            incidents: Arc::new(Alarm::new().map_err(failed)?),
            peers: Vec::new(),
            spent: Vec::with_capacity(ReceiveQueue::MAX_BATCH),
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
        &self.queue.completions.channel
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.channel().device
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
        let stride = self.plan.stride();
        self.queue.pool.bytes(buffer as usize * stride, stride).take(len as usize)
    }

    #[inline(always)]
    pub fn recycle(&mut self, buffer: u32) {
        self.spent.push(buffer);
        if self.spent.len() == (self.plan.buffers / 8).min(ReceiveQueue::MAX_BATCH) {
            self.is_broken |= self.queue.post(&self.spent, self.plan.stride()).is_err();
            self.spent.clear();
        }
    }

    /// The value of `taken` by which everything that has arrived by now will have been seen.
    pub fn horizon(&self) -> u64 {
        self.taken + self.plan.buffers as u64
    }

    /// Takes over the halted queue pair of a link that has ended.
    pub fn bury(&mut self, pair: QueuePair) {
        self.forget(pair.number);
        self.users -= 1;
        self.halted.push((Instant::now() + BURIAL_DELAY, u64::MAX, pair));
    }

    pub fn destroy_halted(&mut self, now: Instant) {
        let (taken, horizon) = (self.taken, self.horizon());
        self.halted.retain_mut(|(due, seen_at, _)| {
            if *due <= now {
                *seen_at = horizon.min(*seen_at);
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

fn receive_queue(channel: &Arc<Channel>, plan: Plan) -> io::Result<Arc<ReceiveQueue>> {
    let pool = Block::new(&channel.device, plan.pool_bytes(), ACCESS_LOCAL_WRITE)?;
    let completions = CompletionQueue::new(channel, plan.buffers, ARRIVALS)?;
    let queue = ReceiveQueue::new(completions, pool, plan.buffers)?;
    let all: Vec<u32> = (0..plan.buffers as u32).collect();
    all.chunks(ReceiveQueue::MAX_BATCH).try_for_each(|batch| queue.post(batch, plan.stride()))?;
    Ok(queue)
}
