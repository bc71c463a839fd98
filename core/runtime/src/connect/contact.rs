//! The sockets at which an endpoint can be met.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrAny, SocketAddrUnix, sockopt};

use super::Address;
use crate::settings::Settings;
use crate::sys::{Poller, Socket, stream};

/// A local socket's name is this, and its endpoint's id.
pub(super) const NAME_PREFIX: &str = "spinwire-";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Contact {
    /// A local socket with no file. It is seen only within a network namespace.
    Abstract(String),
    /// A local socket in the directory that `shm_dir` names.
    File(PathBuf),
    Tcp(SocketAddr),
}

impl Contact {
    /// Where an endpoint is met by others on its host, best first.
    pub fn local(address: &Address, settings: &Settings) -> Vec<Self> {
        let name = format!("{NAME_PREFIX}{:016x}", address.id);
        let file = settings.shm_dir.as_ref().map(|directory| Self::File(directory.join(&name)));
        [Self::Abstract(name)].into_iter().chain(file).collect()
    }

    fn socket_address(&self) -> io::Result<SocketAddrAny> {
        Ok(match self {
            Self::Abstract(name) => SocketAddrUnix::new_abstract_name(name.as_bytes())?.into(),
            Self::File(path) => SocketAddrUnix::new(path)?.into(),
            Self::Tcp(address) => (*address).into(),
        })
    }

    pub fn listen(self, poller: &Arc<Poller>) -> io::Result<Listener> {
        let address = self.socket_address()?;
        let socket = Socket::new(address.address_family(), poller)?;
        if let Self::Tcp(_) = self {
            // The connections of a server that has just ended must not keep its port.
            sockopt::set_socket_reuseaddr(&socket, true)?;
        }
        if address.address_family() == AddressFamily::INET6 {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.listen(&address)?;
        Ok(Listener { socket, contact: self })
    }

    /// A TCP socket may still be connecting on return.
    pub fn dial(&self, poller: &Arc<Poller>, settings: &Settings) -> io::Result<Socket> {
        let address = self.socket_address()?;
        let socket = Socket::new(address.address_family(), poller)?;
        if let Self::Tcp(_) = self {
            stream::tune(&socket, settings.peer_timeout)?;
        }
        match rustix::net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(cause) => Err(cause.into()),
        }
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abstract(_) => write!(f, "local socket"),
            Self::File(path) => write!(f, "socket {}", path.display()),
            Self::Tcp(address) => write!(f, "{address}"),
        }
    }
}

pub(super) struct Listener {
    pub socket: Socket,
    contact: Contact,
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Contact::File(path) = &self.contact {
            _ = std::fs::remove_file(path);
        }
    }
}
