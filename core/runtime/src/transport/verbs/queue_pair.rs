//! Owners of the library's queue pairs and shared receive queues.

#![allow(unsafe_code)]

use std::io;
use std::net::Ipv6Addr;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use zerocopy::FromZeros;

use super::abi::{self, *};
use super::device::{Device, done, made};
use super::objects::{Channel, CompletionQueue};

/// How often a packet is sent. With one more, Soft-RoCE would retry for ever.
pub(super) const TRIES: u32 = 7;
/// This means for ever: a peer with no free buffer is only computing.
const RETRIES_WHEN_NOT_READY: u8 = 7;
/// 0.32 ms between those.
const NOT_READY_PAUSE: u8 = 10;

pub(super) const MAX_RECEIVE_BATCH: usize = 32;

/// Chains a request for each buffer, so that `post` hands them over in one call.
fn post_chain(
    buffers: &[u32],
    span_of: impl Fn(u32) -> Sge,
    post: impl FnOnce(*mut RecvWr) -> Option<i32>,
) -> io::Result<()> {
    let mut spans = [Sge::new_zeroed(); MAX_RECEIVE_BATCH];
    let mut chain = [RecvWr::new_zeroed(); MAX_RECEIVE_BATCH];
    let mut next = ptr::null_mut();
    assert!((1..=MAX_RECEIVE_BATCH).contains(&buffers.len()));
    for ((span, request), &buffer) in spans.iter_mut().zip(&mut chain).zip(buffers) {
        *span = span_of(buffer);
        *request = RecvWr { wr_id: buffer.into(), next, sg_list: span, num_sge: 1 };
        next = request;
    }
    done(post(next).unwrap_or(libc::ENOSYS))
}

pub(super) struct SharedQueue {
    raw: Opaque,
    device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for SharedQueue {}
// SAFETY: as above.
unsafe impl Sync for SharedQueue {}

impl SharedQueue {
    pub fn new(device: &Arc<Device>, depth: usize) -> io::Result<Arc<Self>> {
        let mut wanted = SrqInitAttr { max_wr: depth as _, max_sge: 1, ..FromZeros::new_zeroed() };
        // SAFETY: the domain is alive.
        let raw = made(unsafe { (device.library.create_srq)(device.domain(), &mut wanted) })?;
        Ok(Arc::new(Self { raw: raw.as_ptr(), device: device.clone() }))
    }

    /// # Safety
    /// The spans must stay registered and ours for as long as a queue pair can receive into them.
    pub unsafe fn post(&self, buffers: &[u32], span_of: impl Fn(u32) -> Sge) -> io::Result<()> {
        let post = self.device.operations().post_srq_recv;
        post_chain(buffers, span_of, |chain| {
            // SAFETY: the chain is valid during the call, and the caller vouches for the spans.
            Some(unsafe { post?(self.raw, chain, &mut ptr::null_mut()) })
        })
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its queue pairs are gone.
        unsafe { (self.device.library.destroy_srq)(self.raw) };
    }
}

/// Where a queue pair takes buffers from, and where it reports them.
pub(super) enum Receives {
    None,
    Shared(Arc<SharedQueue>, Arc<CompletionQueue>),
    /// From a queue of its own, of this depth.
    Own(usize, Arc<CompletionQueue>),
}

/// How to reach the other end of a connection.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub port: u8,
    /// Our GID's index, if packets need a global header.
    pub gid_index: Option<u8>,
    pub gid: Ipv6Addr,
    pub lid: u16,
    pub mtu: u32,
    pub pkey_index: u8,
    pub service_level: u8,
    pub traffic_class: u8,
    pub timeout: u8,
    pub number: u32,
    pub our_first_packet: u32,
    pub their_first_packet: u32,
    /// How many reads and atomics may be under way at once, each way.
    pub reads: u8,
    pub takes_atomics: bool,
}

/// One end of a reliable connection.
pub(super) struct QueuePair {
    raw: NonNull<Qp>,
    pub number: u32,
    /// The longest request whose bytes can be copied into the request itself.
    pub inline: usize,
    pub completions: CompletionQueue,
    _receives: Receives,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for QueuePair {}
// SAFETY: as above.
unsafe impl Sync for QueuePair {}

impl QueuePair {
    pub fn new(
        channel: &Arc<Channel>,
        receives: Receives,
        depth: usize,
        label: usize,
    ) -> io::Result<Self> {
        let (completions, device) = (CompletionQueue::new(channel, depth, label)?, &channel.device);
        let (srq, recv_cq, max_recv_wr) = match &receives {
            // Some drivers refuse a queue of no depth.
            Receives::None => (ptr::null_mut(), completions.raw, 1),
            Receives::Shared(queue, arrivals) => (queue.raw, arrivals.raw, 0),
            Receives::Own(depth, arrivals) => (ptr::null_mut(), arrivals.raw, *depth as u32),
        };
        let send_cq = completions.raw;
        let mut wanted =
            QpInitAttr { send_cq, recv_cq, srq, qp_type: QPT_RC, ..FromZeros::new_zeroed() };
        let mut create = |max_inline_data| {
            let (max_send_wr, max_send_sge, max_recv_sge) = (depth as u32, 2, max_recv_wr.min(1));
            wanted.cap =
                QpCap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data };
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
        Ok(Self { raw, number, inline, completions, _receives: receives })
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
        let atomics = if route.takes_atomics { ACCESS_REMOTE_ATOMIC } else { 0 };
        let attributes = QpAttr {
            port_num: route.port,
            qp_access_flags: ACCESS_REMOTE_WRITE | ACCESS_REMOTE_READ | atomics,
            path_mtu: route.mtu,
            dest_qp_num: route.number,
            rq_psn: route.their_first_packet,
            sq_psn: route.our_first_packet,
            max_dest_rd_atomic: route.reads,
            max_rd_atomic: route.reads,
            min_rnr_timer: NOT_READY_PAUSE,
            pkey_index: route.pkey_index.into(),
            timeout: route.timeout,
            retry_cnt: TRIES as u8 - 1,
            rnr_retry: RETRIES_WHEN_NOT_READY,
            ah_attr: AhAttr {
                dgid: zerocopy::transmute!(route.gid.octets()),
                sgid_index: route.gid_index.unwrap_or(0),
                is_global: route.gid_index.is_some().into(),
                hop_limit: 64,
                traffic_class: route.traffic_class,
                sl: route.service_level,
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

    /// Has the device refuse the peer's reads, writes and atomics, whatever their keys.
    pub fn refuse_access(&self) {
        _ = self.change(QPS_RTS, QP_ACCESS_FLAGS, QpAttr::new_zeroed());
    }

    /// On return the device touches no memory for this connection, ever again.
    pub fn halt(&self) {
        _ = self.change(QPS_ERR, 0, QpAttr::new_zeroed());
    }

    /// Whether the bytes of one of the peer's writes become visible here in order of address. mlx5
    /// says no until the queue pair is connected.
    pub fn takes_writes_in_order(&self) -> bool {
        let query = self.device().library.query_qp_data_in_order;
        // SAFETY: the queue pair is alive.
        query.is_some_and(|query| unsafe { query(self.raw.as_ptr(), abi::WR_RDMA_WRITE, 0) } == 1)
    }

    /// # Safety
    /// As for [`SharedQueue::post`].
    pub unsafe fn post_receives(
        &self,
        buffers: &[u32],
        span_of: impl Fn(u32) -> Sge,
    ) -> io::Result<()> {
        let (post, pair) = (self.device().operations().post_recv, self.raw.as_ptr());
        post_chain(buffers, span_of, |chain| {
            // SAFETY: the chain is valid during the call, and the caller vouches for the spans.
            Some(unsafe { post?(pair, chain, &mut ptr::null_mut()) })
        })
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
