//! The sockets at which an endpoint can be met.

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::net::{AddressFamily, SocketAddrUnix};

use super::Address;
use crate::settings::Settings;
use crate::sys::{Poller, Socket};

#[derive(Clone, Debug)]
pub(super) enum Contact {
    /// A local socket with no file. It is seen only within a network namespace.
    Abstract(String),
    /// A local socket in the directory that `shm_dir` names.
    File(PathBuf),
}

impl Contact {
    /// Where an endpoint listens and is dialled, best first.
    pub fn all(address: &Address, settings: &Settings) -> Vec<Self> {
        let name = format!("spinwire-{:016x}", address.id);
        let file = settings.shm_dir.as_ref().map(|directory| Self::File(directory.join(&name)));
        [Self::Abstract(name)].into_iter().chain(file).collect()
    }

    fn local_address(&self) -> io::Result<SocketAddrUnix> {
        Ok(match self {
            Self::Abstract(name) => SocketAddrUnix::new_abstract_name(name.as_bytes())?,
            Self::File(path) => SocketAddrUnix::new(path)?,
        })
    }

    pub fn listen(self, poller: &Arc<Poller>) -> io::Result<Listener> {
        let socket = Socket::new(AddressFamily::UNIX, poller)?;
        socket.listen(&self.local_address()?)?;
        Ok(Listener { socket, contact: self })
    }

    pub fn dial(&self, poller: &Arc<Poller>) -> io::Result<Socket> {
        let socket = Socket::new(AddressFamily::UNIX, poller)?;
        rustix::net::connect(&socket, &self.local_address()?)?;
        Ok(socket)
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abstract(_) => write!(f, "local socket"),
            Self::File(path) => write!(f, "socket {}", path.display()),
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
