//! Non-blocking stream sockets that never raise SIGPIPE.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll::EventFlags;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use super::{Descriptor, Poller, Token};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const RIGHTS_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

pub(crate) struct Socket {
    fd: Descriptor,
    poller: Arc<Poller>,
}

impl Socket {
    pub fn new(family: AddressFamily, poller: &Arc<Poller>) -> io::Result<Self> {
        let fd = Descriptor::open(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
        Ok(Self { fd, poller: poller.clone() })
    }

    pub fn listen(&self, address: &impl SocketAddrArg) -> io::Result<()> {
        net::bind(self, address)?;
        // The kernel cuts this down to its own limit.
        Ok(net::listen(self, i32::MAX)?)
    }

    pub fn accept(&self) -> io::Result<Self> {
        let fd = Descriptor::open(|| net::accept_with(self, FLAGS))?;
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
        let mut space = [MaybeUninit::uninit(); RIGHTS_SPACE];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        assert!(fds.is_empty() || rights.push(SendAncillaryMessage::ScmRights(fds)));
        let sent = net::sendmsg(self, &[IoSlice::new(bytes)], &mut rights, SendFlags::NOSIGNAL)?;
        if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// Reads what is there, and says how much that was. The stream's end is `UnexpectedEof`.
    /// Descriptors that came along go to `take`; one that had to be dropped is an `Err` there.
    pub fn receive(
        &self,
        buffer: &mut [u8],
        mut take: impl FnMut(io::Result<OwnedFd>),
    ) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); RIGHTS_SPACE];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(buffer)];
        let received = match net::recvmsg(self, buffers, &mut rights, RecvFlags::CMSG_CLOEXEC) {
            Err(rustix::io::Errno::AGAIN) => return Ok(0),
            received => received?,
        };
        for message in rights.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                fds.map(Ok).for_each(&mut take);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            take(Err(io::Error::from_raw_os_error(libc::EMFILE)));
        }
        if received.bytes == 0 {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(received.bytes)
        }
    }

    /// The other end of a local socket, as our namespaces see it. Its PID is 0 if they do not.
    pub fn peer_credentials(&self) -> io::Result<libc::ucred> {
        let mut found = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut len = size_of_val(&found) as libc::socklen_t;
        let (fd, out) = (self.fd.as_raw_fd(), (&raw mut found).cast());
        // SAFETY: `out` has `len` writable bytes.
        match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len) } {
            0 => Ok(found),
            _ => Err(io::Error::last_os_error()),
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
