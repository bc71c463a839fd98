//! Socket calls that never block, and never raise SIGPIPE.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::Pid;

use super::{Descriptor, Poller, Token};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const RIGHTS_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

pub fn stream(family: AddressFamily) -> Result<OwnedFd, Errno> {
    net::socket_with(family, SocketType::STREAM, FLAGS, None)
}

pub fn pair(kind: SocketType) -> Result<(OwnedFd, OwnedFd), Errno> {
    net::socketpair(AddressFamily::UNIX, kind, FLAGS, None)
}

pub fn accept(listener: impl AsFd) -> Result<OwnedFd, Errno> {
    net::accept_with(listener, FLAGS)
}

/// Sends what fits, with up to two descriptors.
pub fn send(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> Result<usize, Errno> {
    let mut space = [MaybeUninit::uninit(); RIGHTS_SPACE];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    assert!(fds.is_empty() || rights.push(SendAncillaryMessage::ScmRights(fds)));
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut rights, flags)
}

/// Reads what is there, and says how much that was. The stream's end is `ECONNRESET`.
/// Descriptors that came along go to `take`; one that had to be dropped is an `Err` there.
pub fn receive(
    socket: impl AsFd,
    buffer: &mut [u8],
    mut take: impl FnMut(Result<OwnedFd, Errno>),
) -> Result<usize, Errno> {
    let mut space = [MaybeUninit::uninit(); RIGHTS_SPACE];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let received = net::recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut rights, flags)?;
    for message in rights.drain() {
        if let RecvAncillaryMessage::ScmRights(fds) = message {
            fds.map(Ok).for_each(&mut take);
        }
    }
    // This is the kernel's only sign that we had no number to give one.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        take(Err(Errno::MFILE));
    }
    if received.bytes == 0 { Err(Errno::CONNRESET) } else { Ok(received.bytes) }
}

/// The process that made the other end of a local socket, as our namespaces see it.
pub struct Peer {
    /// `None` if they hide it.
    pub process: Option<Pid>,
    pub user: libc::uid_t,
}

pub fn peer(socket: impl AsFd) -> io::Result<Peer> {
    // rustix's own call cannot represent the process id 0.
    let mut found = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&found) as libc::socklen_t;
    let (fd, out) = (socket.as_fd().as_raw_fd(), (&raw mut found).cast());
    // SAFETY: `out` has `len` writable bytes.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len) } {
        0 => Ok(Peer { process: Pid::from_raw(found.pid), user: found.uid }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An endpoint's stream, which its poller can watch and a forked child does not keep.
pub struct Socket {
    fd: Descriptor,
    poller: Arc<Poller>,
}

impl Socket {
    pub fn new(family: AddressFamily, poller: &Arc<Poller>) -> io::Result<Self> {
        let fd = Descriptor::open(|| stream(family))?;
        Ok(Self { fd, poller: poller.clone() })
    }

    pub fn pair(poller: &Arc<Poller>) -> [Self; 2] {
        let pair = net::socketpair(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None).unwrap();
        let adopt = |fd| Descriptor::open(|| io::Result::Ok(fd)).unwrap();
        <[OwnedFd; 2]>::from(pair).map(|fd| Self { fd: adopt(fd), poller: poller.clone() })
    }

    pub fn listen(&self, address: &impl SocketAddrArg) -> io::Result<()> {
        net::bind(self, address)?;
        // The kernel cuts this down to its own limit.
        Ok(net::listen(self, i32::MAX)?)
    }

    /// A TCP socket may still be connecting on return.
    pub fn connect(&self, address: &impl SocketAddrArg) -> io::Result<()> {
        match net::connect(self, address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn accept(&self) -> io::Result<Self> {
        let fd = Descriptor::open(|| accept(self))?;
        Ok(Self { fd, poller: self.poller.clone() })
    }

    /// Whether it is a local socket, and not TCP.
    pub fn is_local(&self) -> bool {
        net::sockopt::socket_domain(self) == Ok(AddressFamily::UNIX)
    }

    pub fn watch(&self, token: Token) -> io::Result<()> {
        self.poller.watch(self, token)
    }

    pub fn watch_for(&self, token: Token, events: EventFlags) -> io::Result<()> {
        self.poller.watch_for(self, token, events)
    }

    pub fn unwatch(&self) {
        self.poller.forget(self);
    }

    /// Sends a few bytes, which must all fit the socket's buffer, and up to three descriptors.
    pub fn send_whole(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let sent = send(self, bytes, fds)?;
        if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// [`receive`], but 0 if nothing is there.
    pub fn receive(
        &self,
        buffer: &mut [u8],
        mut take: impl FnMut(io::Result<OwnedFd>),
    ) -> io::Result<usize> {
        match receive(self, buffer, |fd| take(fd.map_err(Into::into))) {
            Err(Errno::AGAIN) => Ok(0),
            received => Ok(received?),
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Closing is not enough while a child that is about to `exec` holds a copy.
        self.unwatch();
    }
}
