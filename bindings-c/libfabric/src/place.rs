//! Hosts and ports: where an endpoint is to listen, and the names of those that listen somewhere.

use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};

use spinwire::{Address, Config};

use crate::offer::NAME_BYTES;

/// What an `fi_info` has as its `src_addr`. An endpoint's name exists only once it is open.
#[derive(Clone, Copy, Default)]
pub struct Place {
    host: Option<IpAddr>,
    /// 0 for any.
    port: u16,
}

impl Place {
    pub fn find(node: Option<&str>, service: Option<&str>) -> Result<Self, String> {
        let port = service.map_or(Ok(0), |service| {
            service.trim().parse().map_err(|_| format!("service {service:?} is not a port number"))
        })?;
        let host = node.map(|node| {
            let found = (node.trim(), 0).to_socket_addrs();
            let mut found = found.map_err(|cause| format!("node {node:?} is unknown: {cause}"))?;
            found.next().map(|found| found.ip()).ok_or(format!("node {node:?} has no address"))
        });
        Ok(Self { host: host.transpose()?, port })
    }

    /// It starts with a zero, which no name does.
    pub fn to_bytes(self) -> Vec<u8> {
        let host = match self.host {
            Some(IpAddr::V4(host)) => host.to_ipv6_mapped(),
            Some(IpAddr::V6(host)) => host,
            None => Ipv6Addr::UNSPECIFIED,
        };
        let mut bytes = [&[0][..], &self.port.to_le_bytes(), &host.octets()].concat();
        bytes.resize(NAME_BYTES, 0);
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let [0, low, high, rest @ ..] = bytes else { return None };
        let host = Ipv6Addr::from(*rest.first_chunk::<16>().filter(|_| bytes.len() == NAME_BYTES)?);
        let host = (!host.is_unspecified()).then(|| host.to_canonical());
        Some(Self { host, port: u16::from_le_bytes([*low, *high]) })
    }

    /// Has an endpoint listen here.
    pub fn apply_to(self, config: &mut Config) -> spinwire::Result<()> {
        if let Some(host) = self.host {
            config.set("interface", &host.to_string())?;
        }
        if self.port != 0 {
            config.set("port", &self.port.to_string())?;
        }
        Ok(())
    }
}

/// The name of whichever endpoint listens at a node and a service. With no node, that is this host.
pub fn name_at(node: Option<&str>, service: &str) -> Result<Address, String> {
    let Place { host, port } = Place::find(node.or(Some("localhost")), Some(service))?;
    let place = std::net::SocketAddr::new(host.expect("a node was given"), port);
    Address::listening_at(place, &Config::new()).map_err(|error| error.to_string())
}
