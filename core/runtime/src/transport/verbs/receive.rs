//! The buffers in which frames arrive: one pool for all of a device's links, or, where the device
//! has no shared receive queue, a smaller one for each.

use std::io;
use std::sync::Arc;

use spinwire_engine::Source;

use super::abi::{ACCESS_LOCAL_WRITE, ACCESS_RELAXED_ORDERING};
use super::budget::Plan;
use super::device::Device;
use super::objects::Block;
use super::queue_pair::{MAX_RECEIVE_BATCH, QueuePair, SharedQueue};

/// A buffer is named by its pool's place, above its own number there.
const NUMBER_BITS: u32 = 16;

pub(super) enum Queue {
    Shared(Arc<SharedQueue>),
    Own(Arc<QueuePair>),
}

pub(super) struct Pool {
    /// First, so that the device is done with the buffers before they go.
    pub queue: Queue,
    block: Block,
    first: u32,
    count: usize,
    stride: usize,
    /// Buffers that have been read, until there are enough to post together.
    spent: Vec<u32>,
}

/// The place of the pool that has a buffer.
#[inline(always)]
pub(super) fn place_of(buffer: u32) -> usize {
    (buffer >> NUMBER_BITS) as usize
}

impl Pool {
    pub fn new(device: &Arc<Device>, queue: Queue, place: usize, plan: Plan) -> io::Result<Self> {
        let (count, stride) = (plan.pool_buffers(), plan.stride());
        // Nothing looks at a buffer before its completion, which does not pass it.
        let block =
            Block::new(device, plan.pool_bytes(), ACCESS_LOCAL_WRITE | ACCESS_RELAXED_ORDERING)?;
        let (first, spent) = ((place as u32) << NUMBER_BITS, Vec::with_capacity(MAX_RECEIVE_BATCH));
        Ok(Self { queue, block, first, count, stride, spent })
    }

    /// Hands every buffer to the device. A queue pair must have left its first state for that.
    pub fn fill(&self) -> io::Result<()> {
        let all: Vec<u32> = (self.first..).take(self.count).collect();
        all.chunks(MAX_RECEIVE_BATCH).try_for_each(|batch| self.post(batch))
    }

    #[allow(unsafe_code)]
    fn post(&self, buffers: &[u32]) -> io::Result<()> {
        let span = |buffer: u32| {
            self.block.span((buffer - self.first) as usize * self.stride, self.stride)
        };
        // SAFETY: the block is ours, and a pool is dropped only once its queue has no user left.
        unsafe {
            match &self.queue {
                Queue::Shared(queue) => queue.post(buffers, span),
                Queue::Own(pair) => pair.post_receives(buffers, span),
            }
        }
    }

    #[inline(always)]
    pub fn bytes(&self, buffer: u32, len: u32) -> Source<'_> {
        self.block
            .bytes((buffer - self.first) as usize * self.stride, self.stride)
            .take(len as usize)
    }

    /// Says whether that rang a doorbell.
    #[inline(always)]
    pub fn recycle(&mut self, buffer: u32) -> io::Result<bool> {
        self.spent.push(buffer);
        if self.spent.len() < (self.count / 8).min(MAX_RECEIVE_BATCH) {
            return Ok(false);
        }
        let posted = self.post(&self.spent);
        self.spent.clear();
        posted.map(|()| true)
    }
}
