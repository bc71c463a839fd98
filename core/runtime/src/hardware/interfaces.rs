//! The network interfaces of this namespace, with the subnets that sysfs does not show.

use std::net::Ipv6Addr;

use if_addrs::IfAddr;

/// An interface appears once for each address, and once with none.
pub(super) struct Interface {
    pub name: String,
    /// As in a GID, so IPv4 is mapped into IPv6; then the length of its prefix.
    pub subnet: Option<(Ipv6Addr, u8)>,
}

pub(super) fn list() -> Vec<Interface> {
    let addresses = if_addrs::get_if_addrs().into_iter().flatten().map(|found| Interface {
        // An alias such as `eth0:1` is an address of `eth0`.
        name: found.name.split(':').take(1).collect(),
        subnet: Some(match found.addr {
            IfAddr::V4(address) => (address.ip.to_ipv6_mapped(), 96 + address.prefixlen),
            IfAddr::V6(address) => (address.ip, address.prefixlen),
        }),
    });
    // Unlike sysfs, this follows a thread into another namespace.
    let table = std::fs::read_to_string("/proc/thread-self/net/dev").unwrap_or_default();
    let names = table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().to_owned()));
    addresses.chain(names.map(|name| Interface { name, subnet: None })).collect()
}
