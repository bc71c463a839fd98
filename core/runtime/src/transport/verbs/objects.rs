//! Owners of the library's objects. Each holds what it was made from, so they end in order.

#![allow(unsafe_code)]

use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use zerocopy::FromZeros;

use super::abi::{self, *};
use super::device::{Device, done, made};
use crate::sys::Mapping;

/// An unanswered packet is sent again after 4.096 µs << 17, about half a second.
const ACK_TIMEOUT: u8 = 17;
/// At 7, Soft-RoCE would retry for ever.
const RETRIES: u8 = 6;
/// This means for ever: a peer with no free buffer is only computing.
const RETRIES_WHEN_NOT_READY: u8 = 7;
/// 0.32 ms between those.
const NOT_READY_PAUSE: u8 = 10;

/// The device's names for registered memory.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub local: u32,
    pub remote: u32,
}

/// Memory that the device may use until this is dropped.
pub(super) struct Region {
    raw: NonNull<Mr>,
    pub keys: Keys,
    pub device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Region {}

impl Region {
    /// # Safety
    /// Until the result is dropped, the bytes must allow what `access` lets the device do.
    pub unsafe fn new(
        device: &Arc<Device>,
        start: *const u8,
        len: usize,
        access: u32,
    ) -> io::Result<Self> {
        if len as u64 > device.limits.max_mr_size {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        // SAFETY: the domain is alive, the caller vouches for the bytes, and the result is valid.
        unsafe {
            let start = start.cast_mut().cast();
            let raw = made((device.library.reg_mr)(device.domain(), start, len, access))?;
            let keys = Keys { local: raw.as_ref().lkey, remote: raw.as_ref().rkey };
            Ok(Self { raw, keys, device: device.clone() })
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is ours. This fails only once the device is gone, and with it all access.
        unsafe { (self.device.library.dereg_mr)(self.raw.as_ptr()) };
    }
}

/// Registered pages of our own.
pub(super) struct Block {
    pub region: Region,
    pub memory: Mapping,
}

impl Block {
    pub fn new(device: &Arc<Device>, len: usize, access: u32) -> io::Result<Self> {
        let memory = Mapping::private(len)?;
        // SAFETY: the pages outlive the region, and we never hold references to plain bytes there.
        let region = unsafe { Region::new(device, memory.start().as_ptr(), len, access) }?;
        Ok(Self { region, memory })
    }

    /// # Panics
    /// If the span does not lie within the block.
    #[inline(always)]
    pub fn span(&self, offset: usize, len: usize) -> Sge {
        assert!(offset.checked_add(len).is_some_and(|end| end <= self.memory.len()));
        let addr = (self.memory.start().as_ptr() as usize + offset) as u64;
        Sge { addr, length: len as u32, lkey: self.region.keys.local }
    }

    /// # Panics
    /// As [`span`](Self::span).
    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> spinwire_engine::Source<'_> {
        // SAFETY: the span is within our pages.
        unsafe { spinwire_engine::Source::from_raw(self.span(offset, len).addr as _, len) }
    }

    /// # Panics
    /// As [`span`](Self::span).
    #[inline(always)]
    pub fn room(&mut self, offset: usize, len: usize) -> spinwire_engine::Destination<'_> {
        // SAFETY: the span is within our pages, which are borrowed exclusively.
        unsafe { spinwire_engine::Destination::from_raw(self.span(offset, len).addr as _, len) }
    }
}

/// A descriptor that armed completion queues make readable.
pub(super) struct Channel {
    raw: NonNull<CompChannel>,
    pub device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn new(device: &Arc<Device>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = made(unsafe { (device.library.create_comp_channel)(device.context()) })?;
        let channel = Self { raw, device: device.clone() };
        rustix::io::ioctl_fionbio(&channel, true)?;
        Ok(Arc::new(channel))
    }

    /// The label of a queue that has fired, and so is no longer armed.
    pub fn next_event(&self) -> Option<usize> {
        let (library, mut queue, mut label) = (self.device.library, ptr::null_mut(), 0);
        // SAFETY: the channel is alive, and so is a queue with an event that is not acknowledged.
        unsafe {
            done((library.get_cq_event)(self.raw.as_ptr(), &mut queue, &mut label)).ok()?;
            (library.ack_cq_events)(queue, 1);
        }
        Some(label)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is alive, and keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its queues are gone.
        unsafe { (self.device.library.destroy_comp_channel)(self.raw.as_ptr()) };
    }
}

pub(super) struct CompletionQueue {
    raw: Opaque,
    pub channel: Arc<Channel>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    pub fn new(channel: &Arc<Channel>, depth: usize, label: usize) -> io::Result<Self> {
        let (device, raw) = (&channel.device, channel.raw.as_ptr());
        // SAFETY: the context and the channel are alive.
        let raw =
            unsafe { (device.library.create_cq)(device.context(), depth as _, label, raw, 0) };
        Ok(Self { raw: made(raw)?.as_ptr(), channel: channel.clone() })
    }

    /// `None` if the queue is broken.
    #[inline(always)]
    pub fn poll<'a>(&self, room: &'a mut [Wc]) -> Option<&'a [Wc]> {
        let poll = self.channel.device.operations().poll_cq?;
        // SAFETY: the queue is alive, and the call writes no more completions than fit.
        let count = unsafe { poll(self.raw, room.len() as _, room.as_mut_ptr()) };
        room.get(..usize::try_from(count).ok()?)
    }

    /// Has the next completion make the channel readable.
    pub fn arm(&self) {
        if let Some(arm) = self.channel.device.operations().req_notify_cq {
            // SAFETY: the queue is alive.
            unsafe { arm(self.raw, 0) };
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: it is ours, its queue pairs are gone, and its events are acknowledged.
        unsafe { (self.channel.device.library.destroy_cq)(self.raw) };
    }
}

/// A shared receive queue, the buffers that it fills, and where it reports them.
pub(super) struct ReceiveQueue {
    raw: Opaque,
    pub completions: CompletionQueue,
    pub pool: Block,
}

// SAFETY: libibverbs is thread-safe, and a shared block only gives out addresses.
unsafe impl Send for ReceiveQueue {}
// SAFETY: as above.
unsafe impl Sync for ReceiveQueue {}

impl ReceiveQueue {
    pub const MAX_BATCH: usize = 32;

    pub fn new(completions: CompletionQueue, pool: Block, depth: usize) -> io::Result<Arc<Self>> {
        let device = &completions.channel.device;
        let mut wanted = SrqInitAttr { max_wr: depth as _, max_sge: 1, ..FromZeros::new_zeroed() };
        // SAFETY: the domain is alive.
        let raw = made(unsafe { (device.library.create_srq)(device.domain(), &mut wanted) })?;
        Ok(Arc::new(Self { raw: raw.as_ptr(), completions, pool }))
    }

    /// Hands buffers to the device in one call. The pool is cut into buffers of `stride` bytes.
    pub fn post(&self, buffers: &[u32], stride: usize) -> io::Result<()> {
        let mut spans = [Sge::new_zeroed(); Self::MAX_BATCH];
        let mut chain = [RecvWr::new_zeroed(); Self::MAX_BATCH];
        let mut next = ptr::null_mut();
        assert!((1..=Self::MAX_BATCH).contains(&buffers.len()));
        for ((span, request), &buffer) in spans.iter_mut().zip(&mut chain).zip(buffers) {
            *span = self.pool.span(buffer as usize * stride, stride);
            *request = RecvWr { wr_id: buffer.into(), next, sg_list: span, num_sge: 1 };
            next = request;
        }
        let post = self.pool.region.device.operations().post_srq_recv;
        // SAFETY: the chain is valid during the call, and the pool outlives the queue.
        done(
            post.map_or(libc::ENOSYS, |post| unsafe { post(self.raw, next, &mut ptr::null_mut()) }),
        )
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its queue pairs are gone.
        unsafe { (self.pool.region.device.library.destroy_srq)(self.raw) };
    }
}

/// How to reach the other end of a connection.
pub(super) struct Route {
    pub port: u8,
    /// Our GID's index, if packets need a global header.
    pub gid_index: Option<u8>,
    pub gid: Ipv6Addr,
    pub lid: u16,
    pub mtu: u32,
    pub number: u32,
    pub our_first_packet: u32,
    pub their_first_packet: u32,
}

/// One end of a reliable connection.
pub(super) struct QueuePair {
    raw: NonNull<Qp>,
    pub number: u32,
    /// The longest request whose bytes can be copied into the request itself.
    pub inline: usize,
    pub completions: CompletionQueue,
    _receives: Arc<ReceiveQueue>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub fn new(receives: &Arc<ReceiveQueue>, depth: usize, label: usize) -> io::Result<Self> {
        let completions = CompletionQueue::new(&receives.completions.channel, depth, label)?;
        let device = &receives.completions.channel.device;
        let mut wanted = QpInitAttr {
            send_cq: completions.raw,
            recv_cq: receives.completions.raw,
            srq: receives.raw,
            qp_type: QPT_RC,
            ..FromZeros::new_zeroed()
        };
        let mut create = |max_inline_data| {
            let (max_send_wr, max_send_sge) = (depth as u32, 2);
            wanted.cap =
                QpCap { max_send_wr, max_send_sge, max_inline_data, ..FromZeros::new_zeroed() };
            // SAFETY: the domain and the queues are alive.
            let raw = made(unsafe { (device.library.create_qp)(device.domain(), &mut wanted) })?;
            io::Result::Ok((raw, wanted.cap.max_inline_data.min(max_inline_data) as usize))
        };
        // The limit can only be found by trying. 220 bytes fill a request of 256 on ConnectX.
        let smaller = [96, 48, 0].into_iter();
        let (raw, inline) =
            smaller.fold(create(220), |made, size| made.or_else(|_| create(size)))?;
        // SAFETY: it was just made.
        let number = unsafe { raw.as_ref().qp_num };
        Ok(Self { raw, number, inline, completions, _receives: receives.clone() })
    }

    #[inline(always)]
    pub fn device(&self) -> &Arc<Device> {
        &self.completions.channel.device
    }

    fn change(&self, qp_state: u32, mask: i32, attributes: QpAttr) -> io::Result<()> {
        let (modify, mut attributes) =
            (self.device().library.modify_qp, QpAttr { qp_state, ..attributes });
        // SAFETY: the queue pair is alive.
        done(unsafe { modify(self.raw.as_ptr(), &mut attributes, mask | QP_STATE) })
    }

    pub fn connect(&self, route: &Route) -> io::Result<()> {
        let attributes = QpAttr {
            port_num: route.port,
            qp_access_flags: ACCESS_REMOTE_WRITE | ACCESS_REMOTE_READ,
            path_mtu: route.mtu,
            dest_qp_num: route.number,
            rq_psn: route.their_first_packet,
            sq_psn: route.our_first_packet,
            max_dest_rd_atomic: 1,
            max_rd_atomic: 1,
            min_rnr_timer: NOT_READY_PAUSE,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES_WHEN_NOT_READY,
            ah_attr: AhAttr {
                dgid: zerocopy::transmute!(route.gid.octets()),
                sgid_index: route.gid_index.unwrap_or(0),
                is_global: route.gid_index.is_some().into(),
                hop_limit: 64,
                dlid: route.lid,
                port_num: route.port,
                ..FromZeros::new_zeroed()
            },
            ..FromZeros::new_zeroed()
        };
        self.change(QPS_INIT, QP_PKEY_INDEX | QP_PORT | QP_ACCESS_FLAGS, attributes)?;
        let path = QP_AV | QP_PATH_MTU | QP_DEST_QPN | QP_RQ_PSN;
        self.change(QPS_RTR, path | QP_MAX_DEST_RD_ATOMIC | QP_MIN_RNR_TIMER, attributes)?;
        let retries = QP_TIMEOUT | QP_RETRY_CNT | QP_RNR_RETRY;
        self.change(QPS_RTS, retries | QP_SQ_PSN | QP_MAX_QP_RD_ATOMIC, attributes)
    }

    /// On return the device touches no memory for this connection, ever again.
    pub fn halt(&self) {
        _ = self.change(QPS_ERR, 0, QpAttr::new_zeroed());
    }

    /// Whether the bytes of one of the peer's writes become visible here in order of address.
    pub fn takes_writes_in_order(&self) -> bool {
        let query = self.device().library.query_qp_data_in_order;
        // SAFETY: the queue pair is alive.
        query.is_some_and(|query| unsafe { query(self.raw.as_ptr(), abi::WR_RDMA_WRITE, 0) } == 1)
    }

    /// # Safety
    /// The request's spans must be valid: during the call if it is inline, and otherwise until it
    /// completes or the connection is halted.
    #[inline(always)]
    pub unsafe fn post(&self, request: &mut SendWr) -> i32 {
        let Some(post) = self.device().operations().post_send else { return libc::ENOSYS };
        // SAFETY: as the caller promises.
        unsafe { post(self.raw.as_ptr(), request, &mut ptr::null_mut()) }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its events were acknowledged as they were taken.
        unsafe { (self.device().library.destroy_qp)(self.raw.as_ptr()) };
    }
}
