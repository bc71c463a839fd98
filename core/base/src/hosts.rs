//! This host's IP addresses, and the order in which to offer them or to try a peer's.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use if_addrs::IfAddr;
use ipnet::IpNet;

use crate::error::{Error, ErrorKind, Result};
use crate::settings::{Interfaces, Settings};

/// How the bridges of containers and virtual machines are named. Their addresses are often the
/// same on every host, and lead nowhere from outside.
const PRIVATE_BRIDGES: [&str; 9] =
    ["docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr", "flannel", "kube"];

/// One address of one interface.
#[derive(Clone, Debug)]
pub struct Host {
    pub interface: String,
    pub subnet: IpNet,
    pub is_up: bool,
    /// In Mb/s; 0 if the interface does not say.
    pub speed: u32,
}

impl Host {
    pub fn all() -> io::Result<Vec<Self>> {
        let host = |found: if_addrs::Interface| {
            let prefix = match &found.addr {
                IfAddr::V4(address) => address.prefixlen,
                IfAddr::V6(address) => address.prefixlen,
            };
            let speed = std::fs::read_to_string(format!("/sys/class/net/{}/speed", found.name));
            Some(Self {
                subnet: IpNet::new(found.ip(), prefix).ok()?,
                is_up: found.is_oper_up(),
                speed: speed.ok().and_then(|speed| speed.trim().parse().ok()).unwrap_or(0),
                interface: found.name,
            })
        };
        Ok(if_addrs::get_if_addrs()?.into_iter().filter_map(host).collect())
    }

    /// Why no peer could reach this address.
    pub fn fault(&self) -> Option<&'static str> {
        let is_unusable = |cause: io::Error| cause.kind() == io::ErrorKind::AddrNotAvailable;
        match self.subnet.addr() {
            // It means nothing without the number of an interface of the dialer's.
            IpAddr::V6(address) if address.is_unicast_link_local() => Some("it is link-local"),
            address if UdpSocket::bind((address, 0)).is_err_and(is_unusable) => {
                Some("the kernel is still checking it, or found that another host has it")
            }
            _ => None,
        }
    }
}

/// The addresses at which to be dialled, best first.
pub fn to_offer(hosts: &[Host], pinned: &Interfaces) -> Vec<IpAddr> {
    let position = |host: &Host| pinned.position(&host.interface, host.subnet.addr());
    let is_wanted = |host: &&Host| match pinned.is_pinned() {
        true => position(host).is_some(),
        false => host.is_up && !host.subnet.addr().is_loopback(),
    };
    let mut wanted: Vec<_> = hosts.iter().filter(is_wanted).collect();
    wanted.sort_by_key(|host| {
        let address = host.subnet.addr();
        let is_private = PRIVATE_BRIDGES.iter().any(|name| host.interface.starts_with(name))
            || matches!(address, IpAddr::V4(address) if address.is_link_local());
        (
            !host.is_up && !address.is_loopback(),
            position(host),
            address.is_loopback(),
            is_private,
            Reverse(host.speed),
            address.is_ipv6(),
        )
    });
    let mut addresses = Vec::new();
    for address in wanted.iter().map(|host| host.subnet.addr()) {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}

/// A peer's addresses in the order to try them: those on a pinned subnet, then on any other of
/// ours, then the rest. One that we have too comes last, since it leads back here.
pub fn to_dial(theirs: &[IpAddr], ours: &[Host], pinned: &Interfaces) -> Vec<IpAddr> {
    let mut addresses = theirs.to_vec();
    addresses.sort_by_key(|address| {
        let near = || ours.iter().filter(|host| host.is_up && host.subnet.contains(address));
        let position = near().filter_map(|host| pinned.position(&host.interface, *address)).min();
        let is_own = ours.iter().any(|host| host.subnet.addr() == *address);
        (is_own, position.unwrap_or(usize::MAX), near().next().is_none())
    });
    addresses
}

/// Routes to a peer beside the `first`, each from another of our interfaces to one of the peer's
/// addresses on its subnet.
pub fn further_routes(
    first: (IpAddr, IpAddr),
    theirs: &[SocketAddr],
    ours: &[Host],
    pinned: &Interfaces,
) -> Vec<(IpAddr, SocketAddr)> {
    let owner = |address| ours.iter().find(|host| host.subnet.addr() == address);
    let mut taken = Vec::from_iter(owner(first.0).map(|host| &host.interface));
    let allowed = to_offer(ours, pinned);
    let route = |to: &SocketAddr| {
        let mut hosts = allowed.iter().filter_map(|&address| owner(address));
        let leads_there = |host: &&Host| host.is_up && host.subnet.contains(&to.ip());
        let host = hosts.find(|host| leads_there(host) && !taken.contains(&&host.interface))?;
        taken.push(&host.interface);
        Some((host.subnet.addr(), *to))
    };
    theirs
        .iter()
        .filter(|to| to.ip() != first.1 && owner(to.ip()).is_none())
        .filter_map(route)
        .collect()
}

/// The addresses that other hosts would be given. It is an error if none matches a pin.
pub fn offered_hosts(settings: &Settings) -> Result<Vec<IpAddr>> {
    let all = Host::all().map_err(|cause| Error::system("list network interfaces", cause))?;
    let (usable, unusable): (Vec<_>, Vec<_>) =
        all.iter().cloned().partition(|host| host.fault().is_none());
    let hosts = to_offer(&usable, &settings.interface);
    if !hosts.is_empty() || !settings.interface.is_pinned() {
        return Ok(hosts);
    }
    let known =
        Vec::from_iter(usable.iter().map(|host| format!("{} ({})", host.interface, host.subnet)));
    let left_out = unusable.iter().filter_map(|host| {
        settings.interface.position(&host.interface, host.subnet.addr())?;
        Some(format!(
            "; {} of {} is left out, since {}",
            host.subnet.addr(),
            host.interface,
            host.fault()?
        ))
    });
    let words = format!(
        "{}, which matches no address of this host that can be used{}; choose from: {}",
        settings.cite("interface"),
        left_out.collect::<String>(),
        known.join(", ")
    );
    Err(Error::new(ErrorKind::Settings, words))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts() -> Vec<Host> {
        let host = |(interface, subnet, speed): (&str, &str, u32)| Host {
            interface: interface.into(),
            subnet: subnet.parse().unwrap(),
            is_up: interface != "eth9",
            speed,
        };
        let all = [
            ("lo", "127.0.0.1/8", 0),
            ("docker0", "172.17.0.1/16", 10_000),
            ("eth0", "fd00::1/64", 1000),
            ("eth0", "10.0.0.1/24", 1000),
            ("ib0", "10.1.0.1/24", 100_000),
            ("eth9", "10.9.0.1/24", 0),
        ];
        all.map(host).into()
    }

    fn addresses(text: &str) -> Vec<IpAddr> {
        text.split(' ').map(|word| word.parse().unwrap()).collect()
    }

    #[test]
    fn fast_interfaces_are_offered_first_and_bridges_last() {
        let offered = |pinned| to_offer(&hosts(), &Interfaces::parse(pinned).unwrap());
        assert_eq!(offered(""), addresses("10.1.0.1 10.0.0.1 fd00::1 172.17.0.1"));
        assert_eq!(offered("fd00::/8, IB0"), addresses("fd00::1 10.1.0.1"));
        assert_eq!(offered("0.0.0.0").len(), 5);
    }

    #[test]
    fn each_further_route_has_an_interface_of_its_own() {
        let theirs = addresses("10.1.0.2 10.1.0.3 172.17.0.1 10.7.0.2 10.9.0.2 fd00::2 10.0.0.2");
        let theirs: Vec<_> = theirs.into_iter().map(|it| SocketAddr::new(it, 7)).collect();
        let routes = |pinned| {
            let first = ("10.1.0.1".parse().unwrap(), theirs[0].ip());
            let routes =
                further_routes(first, &theirs, &hosts(), &Interfaces::parse(pinned).unwrap());
            routes.into_iter().flat_map(|(from, to)| [from, to.ip()]).collect::<Vec<_>>()
        };
        assert_eq!(routes(""), addresses("fd00::1 fd00::2"));
        assert_eq!(routes("10.0.0.0/8"), addresses("10.0.0.1 10.0.0.2"));
        assert!(routes("ib0").is_empty());
    }

    #[test]
    fn near_addresses_are_dialled_first_and_our_own_last() {
        let theirs = addresses("172.17.0.1 10.7.0.2 10.1.0.2 10.0.0.2");
        let order = |pinned| to_dial(&theirs, &hosts(), &Interfaces::parse(pinned).unwrap());
        assert_eq!(order(""), addresses("10.1.0.2 10.0.0.2 10.7.0.2 172.17.0.1"));
        assert_eq!(order("eth0"), addresses("10.0.0.2 10.1.0.2 10.7.0.2 172.17.0.1"));
    }
}
