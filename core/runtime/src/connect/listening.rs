//! Whether and where an endpoint listens for TCP.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::Connector;
use super::contact::{Contact, Listener};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Token, describe_failure, stream};
use crate::transport::TransportKind;
use spinwire_base::hosts::offered_hosts;

/// A port that the kernel chose for one address may be taken at another.
const TRIES_FOR_ANY_PORT: usize = 16;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

impl Connector {
    pub(super) fn add_listener(&mut self, listener: Listener) -> Result<()> {
        let watched = listener.socket.watch(Token::Listener(self.listeners.len() as u32));
        watched.map_err(|cause| Error::system("watch a socket", cause))?;
        self.listeners.push(listener);
        Ok(())
    }

    /// Starts listening for TCP, unless that is done or ruled out, and puts it in our address.
    pub(super) fn listen_for_tcp(&mut self) -> Result<()> {
        if self.address.port != 0 || !self.settings.uses_networks() {
            return Ok(());
        }
        let is_on_one_host = self.launcher.as_ref().is_some_and(|job| job.is_on_one_host());
        let (hosts, listeners) = if self.settings.interface.is_pinned() {
            let hosts = offered_hosts(&self.settings)?;
            let listeners = self.bind(&hosts);
            (hosts, listeners)
        } else if is_on_one_host {
            (vec![LOOPBACK], self.bind(&[LOOPBACK]))
        } else {
            let mut hosts = offered_hosts(&self.settings).unwrap_or_default();
            let listeners = match self.bind(&[Ipv6Addr::UNSPECIFIED.into()]) {
                Err(cause) if cause.kind() != io::ErrorKind::AddrInUse => {
                    hosts.retain(IpAddr::is_ipv4);
                    self.bind(&[Ipv4Addr::UNSPECIFIED.into()])
                }
                listeners => listeners,
            };
            hosts.extend(hosts.is_empty().then_some(LOOPBACK));
            (hosts, listeners)
        };
        let is_asked_for = self.settings.interface.is_pinned() || self.settings.port.is_some();
        let is_needed = self.settings.exclusion(TransportKind::Shm).is_some()
            || self.launcher.is_some() && !is_on_one_host;
        match listeners {
            Ok((port, listeners)) => {
                (self.address.port, self.address.hosts) = (port, hosts);
                listeners.into_iter().try_for_each(|listener| self.add_listener(listener))
            }
            Err(cause) if is_asked_for || is_needed => Err(self.cannot_listen(&cause)),
            // A sandbox may have no network at all, and shared memory needs none.
            Err(_) => Ok(()),
        }
    }

    /// Listens at each address, on the first port that is free at all of them.
    fn bind(&self, hosts: &[IpAddr]) -> io::Result<(u16, Vec<Listener>)> {
        let bind_all = |mut port| {
            let mut listeners = Vec::new();
            for &host in hosts {
                let listener = Contact::Tcp(SocketAddr::new(host, port)).listen(&self.poller)?;
                // Accepted sockets inherit this.
                stream::tune(&listener.socket, self.settings.peer_timeout)?;
                port = SocketAddr::try_from(rustix::net::getsockname(&listener.socket)?)?.port();
                listeners.push(listener);
            }
            Ok((port, listeners))
        };
        let ports = self.settings.port.clone().map_or(vec![0; TRIES_FOR_ANY_PORT], Vec::from_iter);
        let is_taken = |cause: &io::Error| cause.kind() == io::ErrorKind::AddrInUse;
        let bound =
            ports.into_iter().map(bind_all).find(|bound| !bound.as_ref().is_err_and(is_taken));
        bound.unwrap_or_else(|| Err(io::ErrorKind::AddrInUse.into()))
    }

    pub(super) fn cannot_listen_locally(&self, contact: &Contact, cause: &io::Error) -> Error {
        let remedy = match (contact, cause.raw_os_error()) {
            (Contact::File(_), Some(libc::ENAMETOOLONG)) => "choose a path of up to 80 bytes",
            (Contact::File(_), Some(libc::ENOENT | libc::ENOTDIR)) => "make that directory first",
            (
                Contact::File(_),
                Some(libc::EACCES | libc::EROFS | libc::EPERM | libc::EOPNOTSUPP),
            ) => "choose a directory in which you can make sockets",
            _ => {
                return Error::new(
                    ErrorKind::System,
                    describe_failure(&format!("listen on a {contact}"), cause),
                );
            }
        };
        let setting = self.settings.cite("shm_dir");
        Error::new(
            ErrorKind::System,
            format!("cannot listen on a {contact}: {cause}; {setting}; {remedy}"),
        )
    }

    fn cannot_listen(&self, cause: &io::Error) -> Error {
        let remedy = match cause.kind() {
            io::ErrorKind::AddrInUse if self.settings.port.is_none() => {
                Some("the kernel has no free port; widen net.ipv4.ip_local_port_range, or name one")
            }
            _ if self.settings.port.is_none() => None,
            io::ErrorKind::AddrInUse
                if self.settings.port.as_ref().is_some_and(|ports| ports.len() > 1) =>
            {
                Some("all of them are taken; widen the range, since each endpoint needs one")
            }
            io::ErrorKind::AddrInUse => Some(
                "end what listens there, or choose another port; several endpoints on one host \
                 need a range, such as `7000-7063`",
            ),
            io::ErrorKind::PermissionDenied => Some("choose a port above 1023"),
            _ => None,
        };
        let mut words = describe_failure("listen for TCP", cause);
        if let Some(remedy) = remedy {
            words += &format!("; {}; {remedy}", self.settings.cite("port"));
        }
        Error::new(ErrorKind::System, words)
    }
}
