//! The sockets at which an endpoint can be met.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::net::{AddressFamily, SocketAddrAny, SocketAddrUnix};

use crate::peers::Address;
use crate::settings::Settings;
use crate::sys::{Poller, Socket, stream};
use spinwire_base::hosts::{self, Host};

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

    /// Where it is met over TCP, best first.
    pub fn remote(address: &Address, settings: &Settings) -> Vec<Self> {
        let ours = if address.hosts.len() > 1 { Host::all().ok() } else { None };
        let hosts = hosts::to_dial(&address.hosts, &ours.unwrap_or_default(), &settings.interface);
        hosts.into_iter().map(|host| Self::Tcp(SocketAddr::new(host, address.port))).collect()
    }

    fn socket_address(&self) -> io::Result<SocketAddrAny> {
        Ok(match self {
            Self::Abstract(name) => SocketAddrUnix::new_abstract_name(name.as_bytes())?.into(),
            Self::File(path) => SocketAddrUnix::new(path)?.into(),
            Self::Tcp(address) => (*address).into(),
        })
    }

    pub fn listen(self, poller: &Arc<Poller>) -> io::Result<Listener> {
        let socket = match self {
            Self::Tcp(address) => stream::listen(address, poller)?,
            _ => {
                let socket = Socket::new(AddressFamily::UNIX, poller)?;
                socket.listen(&self.socket_address()?)?;
                socket
            }
        };
        Ok(Listener { socket, contact: self })
    }

    /// A TCP socket may still be connecting on return.
    pub fn dial(&self, poller: &Arc<Poller>, settings: &Settings) -> io::Result<Socket> {
        let address = self.socket_address()?;
        let socket = Socket::new(address.address_family(), poller)?;
        if let Self::Tcp(_) = self {
            stream::tune(&socket, settings.peer_timeout)?;
        }
        socket.connect(&address).map(|()| socket)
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
