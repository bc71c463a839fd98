//! A host and a port at which to meet, and the ways in which reaching them fails.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use crate::{Deadline, cannot_join};
use spinwire_base::error::Result;
use spinwire_sys::{Poller, Socket, describe_failure, stream};

#[derive(Clone)]
pub struct Place {
    host: String,
    port: u16,
    /// What names it, such as a setting.
    pub origin: &'static str,
}

impl Place {
    pub fn new(host: &str, port: u16, origin: &'static str) -> Self {
        Self { host: host.trim_matches(['[', ']']).into(), port, origin }
    }

    /// A name may come into being later, as under Kubernetes, so no failure here is final.
    pub fn addresses(&self) -> Result<Vec<SocketAddr>, String> {
        let found = (&*self.host, self.port).to_socket_addrs();
        Ok(found
            .map_err(|cause| format!("the name {:?} is unknown here: {cause}", self.host))?
            .collect())
    }

    /// Listens at every address of this host, since each caller may know it by another.
    pub fn listen(&self, poller: &Arc<Poller>) -> Result<Socket> {
        let listen = |host: IpAddr| stream::listen(SocketAddr::new(host, self.port), poller);
        let listener = match listen(Ipv6Addr::UNSPECIFIED.into()) {
            Err(cause) if cause.kind() != ErrorKind::AddrInUse => {
                listen(Ipv4Addr::UNSPECIFIED.into())
            }
            listener => listener,
        };
        listener.map_err(|cause| {
            let action = format!("listen at {self}, which {} names", self.origin);
            cannot_join(match cause.kind() {
                ErrorKind::AddrInUse => format!(
                    "cannot {action}: address in use; end what listens at port {}, such as an \
                     earlier job, or choose another port",
                    self.port
                ),
                ErrorKind::PermissionDenied => {
                    format!("cannot {action}: {cause}; choose a port above 1023")
                }
                _ => describe_failure(&action, &cause),
            })
        })
    }

    /// Tries each address for up to `patience`. The inner error says what became of each.
    pub fn call(
        &self,
        poller: &Arc<Poller>,
        patience: Duration,
        deadline: &Deadline,
    ) -> Result<Result<Socket, String>> {
        let addresses = match self.addresses() {
            Ok(addresses) => addresses,
            Err(words) => return Ok(Err(words)),
        };
        let mut failures = Vec::new();
        for address in addresses {
            // The last call gets a moment too, so that it has a true cause to give.
            let limit =
                deadline.renewed(patience.min(deadline.left().max(Duration::from_millis(200))));
            let outcome = match stream::dial(address, poller) {
                Ok(socket) => limit
                    .wait(|slice| Ok(stream::await_room(&socket, slice).then_some(())))?
                    .map_or(Err(ErrorKind::TimedOut.into()), |()| stream::outcome(&socket))
                    .map(|()| socket),
                Err(cause) => Err(cause),
            };
            match outcome {
                Ok(socket) => return Ok(Ok(socket)),
                Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
                    return Err(cannot_join(describe_failure(&format!("call {self}"), &cause)));
                }
                Err(cause) => {
                    failures.push(format!("{address}: {}", self.explain(address, &cause)))
                }
            }
        }
        Ok(Err(failures.join("; ")))
    }

    fn explain(&self, address: SocketAddr, cause: &io::Error) -> String {
        match cause.kind() {
            ErrorKind::ConnectionRefused if address.ip().is_loopback() => {
                "nothing listens there, and that is this very host".into()
            }
            ErrorKind::ConnectionRefused => "nothing listens there".into(),
            _ => stream::describe_unreachable(cause),
        }
    }

    /// For the one that listens: words for a host that others cannot have reached it by.
    pub fn doubt(&self) -> Option<String> {
        match self.addresses() {
            Err(words) => Some(words),
            Ok(addresses) if addresses.iter().any(stream::is_own) => None,
            Ok(addresses) => {
                Some(format!("{} is no address of this host", addresses.first()?.ip()))
            }
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
