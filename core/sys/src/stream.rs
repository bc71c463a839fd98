//! Moving bytes through a TCP socket, and asking the kernel about it.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::net::addr::SocketAddrArg;
use rustix::net::sockopt;
use spinwire_engine::{Destination, Source};

use super::{Poller, Socket};

/// The kernel's limits.
const MAX_PROBES: u32 = 127;
const MAX_PROBE_SECONDS: u64 = 32767;

/// Looks for silent hosts, in each `peer_timeout`. A verdict can be late by two of them.
const CHECKS: u32 = 16;

/// The first retransmission's delay, and the slack of the kernel's timers.
const RECOVERY: Duration = Duration::from_millis(400);

/// What a read or write came to.
pub enum Moved {
    /// At least one.
    Bytes(usize),
    Nothing,
    /// The stream has ended or failed.
    Ended,
}

impl Moved {
    fn of(result: libc::c_long) -> Self {
        match result {
            1.. => Self::Bytes(result as usize),
            0 => Self::Ended,
            _ => match io::Error::last_os_error().raw_os_error() {
                Some(libc::EAGAIN | libc::EINTR | libc::ENOBUFS | libc::ENOMEM) => Self::Nothing,
                _ => Self::Ended,
            },
        }
    }
}

/// At an IPv6 address, it takes IPv4 calls too.
pub fn listen(address: SocketAddr, poller: &Arc<Poller>) -> io::Result<Socket> {
    let socket = Socket::new(address.as_any().address_family(), poller)?;
    // The connections of a server that has just ended must not keep its port.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.listen(&address)?;
    Ok(socket)
}

/// It may still be connecting on return. Once it has room, [`outcome`] says how that went.
pub fn dial(address: SocketAddr, poller: &Arc<Poller>) -> io::Result<Socket> {
    let socket = Socket::new(address.as_any().address_family(), poller)?;
    socket.connect(&address).map(|()| socket)
}

/// [`dial`], from one of our addresses.
pub fn dial_from(from: IpAddr, to: SocketAddr, poller: &Arc<Poller>) -> io::Result<Socket> {
    let socket = Socket::new(to.as_any().address_family(), poller)?;
    rustix::net::bind(&socket, &SocketAddr::new(from, 0))?;
    socket.connect(&to).map(|()| socket)
}

/// Whether a call to this address would lead to this very host.
pub fn is_own(address: &SocketAddr) -> bool {
    UdpSocket::bind((address.ip(), 0)).is_ok()
}

pub fn outcome(socket: &Socket) -> io::Result<()> {
    sockopt::socket_error(socket)??;
    // A call to a port of this host at which nothing listens can be given that very port.
    match ends(socket) {
        Some((ours, theirs)) if ours == theirs => Err(io::ErrorKind::ConnectionRefused.into()),
        _ => Ok(()),
    }
}

/// Words for a call that failed otherwise than by a refusal.
pub fn describe_unreachable(cause: &io::Error) -> String {
    match cause.raw_os_error().unwrap_or(libc::ETIMEDOUT) {
        libc::ETIMEDOUT => "no answer in time: the host is down, or a firewall drops the call",
        libc::ENETUNREACH => "this host has no route to that network",
        libc::EHOSTUNREACH => {
            "no host has that address now, or a router or firewall rejects the call"
        }
        libc::EPERM | libc::EACCES => {
            "this host's routing table, firewall or sandbox forbids the call"
        }
        libc::EINVAL => "the address is link-local, or this host's routing table discards the call",
        libc::EAFNOSUPPORT => "this host does not have that version of IP",
        libc::EADDRNOTAVAIL => "this host has no address of that version of IP, or no free port",
        _ => return super::describe_failure("connect", cause),
    }
    .into()
}

/// Adds to a buffer that has the room.
pub fn append(buffer: &mut Vec<u8>, bytes: Source<'_>) {
    let copied = Destination::from(buffer.spare_capacity_mut()).fill(bytes);
    // SAFETY: that many bytes of the spare room were just written.
    unsafe { buffer.set_len(buffer.len() + copied) };
}

/// Writes the parts in order. They must not all be empty.
pub fn write(socket: &Socket, parts: [Source<'_>; 3]) -> Moved {
    let mut spans =
        parts.map(|part| libc::iovec { iov_base: part.as_ptr() as _, iov_len: part.len() });
    let only = (parts[1].is_empty() && parts[2].is_empty()).then_some(spans[0]);
    let calls = [libc::SYS_sendto, libc::SYS_sendmsg];
    // SAFETY: these calls only read the spans, which are readable.
    unsafe { transfer(socket, calls, only, &mut spans, libc::MSG_NOSIGNAL) }
}

/// Fills the parts in order. They must not both be empty.
pub fn read(socket: &Socket, parts: [Destination<'_>; 2]) -> Moved {
    let mut spans =
        parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() });
    let only = (spans[0].iov_len == 0).then_some(spans[1]);
    // SAFETY: the spans are writable.
    unsafe { transfer(socket, [libc::SYS_recvfrom, libc::SYS_recvmsg], only, &mut spans, 0) }
}

/// The call for one span is the quicker. Neither goes through libc's wrapper, which is a
/// cancellation point.
///
/// # Safety
/// The spans must be valid for what the calls do with them.
#[inline(always)]
unsafe fn transfer(
    socket: &Socket,
    [for_one, for_many]: [libc::c_long; 2],
    only: Option<libc::iovec>,
    spans: &mut [libc::iovec],
    flags: libc::c_int,
) -> Moved {
    let (fd, flags) = (socket.as_fd().as_raw_fd() as usize, flags as usize);
    // SAFETY: the caller's promise; and zeroes are an empty `msghdr`.
    Moved::of(unsafe {
        match only {
            Some(span) => {
                libc::syscall(for_one, fd, span.iov_base, span.iov_len, flags, 0usize, 0usize)
            }
            None => {
                let mut message: libc::msghdr = std::mem::zeroed();
                (message.msg_iov, message.msg_iovlen) = (spans.as_mut_ptr(), spans.len() as _);
                libc::syscall(for_many, fd, &raw mut message, flags)
            }
        }
    })
}

/// Whether the socket is connected and has a good deal of room, or has failed.
pub fn await_room(socket: &Socket, limit: Duration) -> bool {
    let fds = &mut [PollFd::new(socket, PollFlags::OUT)];
    rustix::event::poll(fds, Some(&limit.try_into().unwrap_or_default())) == Ok(1)
}

/// Sends small writes at once, and has the kernel end the connection if the peer's host is silent
/// for `timeout`.
pub fn tune(socket: &Socket, timeout: Duration) -> io::Result<()> {
    sockopt::set_tcp_nodelay(socket, true)?;
    keep_alive(socket, timeout)?;
    let limit = longest_silence(timeout);
    Ok(sockopt::set_tcp_user_timeout(socket, limit.as_millis().min(i32::MAX as u128) as u32)?)
}

/// Has an idle connection exchange several packets in each `timeout`.
pub fn keep_alive(socket: &Socket, timeout: Duration) -> io::Result<()> {
    sockopt::set_tcp_keepidle(socket, probe_interval(timeout))?;
    sockopt::set_tcp_keepintvl(socket, probe_interval(timeout))?;
    sockopt::set_tcp_keepcnt(socket, MAX_PROBES)?;
    Ok(sockopt::set_socket_keepalive(socket, true)?)
}

fn probe_interval(timeout: Duration) -> Duration {
    Duration::from_secs((timeout.as_secs() / 8).clamp(1, MAX_PROBE_SECONDS))
}

/// An outage of a third of `timeout` must not count. The last packet may have come a probe's interval
/// before it, and retransmissions, whose delay doubles, may end as long again after it.
fn longest_silence(timeout: Duration) -> Duration {
    (timeout - 2 * check_interval(timeout))
        .max(probe_interval(timeout) + 2 * timeout / 3 + RECOVERY)
}

/// How often to ask [`Silence::is_too_long`].
pub fn check_interval(timeout: Duration) -> Duration {
    timeout / CHECKS
}

/// When to look again at a closed link that began to linger at `since`. No event tells that its last
/// bytes were acknowledged, and its peer may compute for hours.
pub fn linger_interval(since: Instant) -> Duration {
    (since.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100))
}

/// For how long no packet has come from a peer's host. Its kernel sends keepalives and answers
/// ours, whatever the peer itself is doing.
pub struct Silence {
    packets: u32,
    since: Instant,
}

impl Default for Silence {
    fn default() -> Self {
        Self { packets: 0, since: Instant::now() }
    }
}

impl Silence {
    pub fn is_too_long(&mut self, socket: impl AsFd, now: Instant, timeout: Duration) -> bool {
        let heard = Heard::on(socket);
        if heard.packets == 0 || heard.packets != self.packets {
            (self.packets, self.since) = (heard.packets, now);
        }
        // A path that is cut one way still brings the peer's keepalives.
        now.saturating_duration_since(self.since).max(heard.unanswered) >= longest_silence(timeout)
    }
}

/// The kernel's timeout also ends a connection whose peer is alive but keeps its window full. So
/// it is turned off wherever [`Silence`] can take its place.
pub fn leave_timeouts_to_caller(socket: &Socket) -> io::Result<()> {
    if Heard::on(socket).packets != 0 {
        sockopt::set_tcp_user_timeout(socket, 0)?;
    }
    Ok(())
}

/// What has come from a peer's host.
struct Heard {
    /// Of any kind; 0 if the kernel does not count them.
    packets: u32,
    /// Since the last acknowledgement, if data is being sent again for lack of one.
    unanswered: Duration,
}

impl Heard {
    fn on(socket: impl AsFd) -> Self {
        // Places in `struct tcp_info`: `tcpi_retransmits` in bytes, the others in 32-bit words.
        const RETRANSMITS: usize = 2;
        const LAST_ACK_RECV: usize = 14;
        const SEGS_IN: usize = 35;
        let mut info = [0u32; SEGS_IN + 1];
        let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&info) as libc::socklen_t);
        let into = info.as_mut_ptr().cast();
        // SAFETY: `info` has `len` writable bytes.
        unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut len) };
        let is_retransmitting = info[0].to_ne_bytes()[RETRANSMITS] > 0;
        let unanswered = if is_retransmitting { info[LAST_ACK_RECV] } else { 0 };
        Self { packets: info[SEGS_IN], unanswered: Duration::from_millis(unanswered.into()) }
    }
}

/// Bytes that were written, and that the peer's host has yet to confirm.
pub fn unacknowledged(socket: impl AsFd) -> usize {
    let mut count: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    count as usize
}

/// Our address and the peer's, if it is a connected TCP socket. IPv4 addresses are given as such.
pub fn ends(socket: &Socket) -> Option<(SocketAddr, SocketAddr)> {
    let plain = |any| {
        let address = SocketAddr::try_from(any).ok()?;
        Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
    };
    plain(rustix::net::getsockname(socket).ok()?)
        .zip(plain(rustix::net::getpeername(socket).ok()??))
}
