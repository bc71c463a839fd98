//! The Unix socket calls behind the protocol. None blocks, and none raises `SIGPIPE`.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::Pid;

const SEND: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);
pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(super) fn pair(kind: SocketType) -> Result<(OwnedFd, OwnedFd)> {
    net::socketpair(AddressFamily::UNIX, kind, FLAGS, None)
}

pub(super) fn stream() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)
}

pub(super) fn send(socket: impl AsFd, bytes: &[u8]) -> Result<usize> {
    net::send(socket, bytes, SEND)
}

/// The end of the stream is an error.
pub(super) fn receive(socket: impl AsFd, buffer: &mut [u8]) -> Result<usize> {
    match net::recv(socket, buffer, RecvFlags::DONTWAIT)? {
        (0, _) => Err(Errno::CONNRESET),
        (len, _) => Ok(len),
    }
}

pub(super) fn send_descriptor(door: impl AsFd, descriptor: BorrowedFd<'_>) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptors = [descriptor];
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(door, &[IoSlice::new(&[0])], &mut control, SEND).map(drop)
}

/// `None` if the next message carries no descriptor.
pub(super) fn receive_descriptor(door: impl AsFd) -> Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let message = net::recvmsg(door, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    // This is the kernel's only sign that we had no number to give it.
    if descriptor.is_none() && message.flags.contains(net::ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE);
    }
    Ok(descriptor)
}

/// A copy of descriptor `number`, if that is the socket with this inode.
pub(super) fn inherited(number: RawFd, inode: u64) -> Result<OwnedFd> {
    if number < 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: it is only looked at until it proves to be the door, which is there for us. A number
    // that is not open gives `EBADF`.
    let candidate = unsafe { BorrowedFd::borrow_raw(number) };
    // Checked before it is copied, since closing a copy of a file would drop its owner's locks.
    let status = fstat(candidate)?;
    if FileType::from_raw_mode(status.st_mode) != FileType::Socket || status.st_ino != inode {
        return Err(Errno::BADF);
    }
    rustix::io::fcntl_dupfd_cloexec(candidate, 0)
}

/// The process that made the other end of a socket.
pub(super) struct Peer {
    /// `None` if our PID namespace hides it.
    pub process: Option<Pid>,
    pub user: libc::uid_t,
}

pub(super) fn peer(socket: impl AsFd) -> Option<Peer> {
    // rustix's own call cannot represent the process id 0.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, out) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` points to `len` writable bytes, of the type that this option fills.
    let result =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &raw mut len) };
    (result == 0).then(|| Peer { process: Pid::from_raw(peer.pid), user: peer.uid })
}
