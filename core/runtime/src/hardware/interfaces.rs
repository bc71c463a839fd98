//! The network interfaces of this namespace, with the subnets that sysfs does not show.

use std::ffi::CStr;
use std::net::{Ipv4Addr, Ipv6Addr};

/// An interface appears once for each address, and once with none.
pub(super) struct Interface {
    pub name: String,
    /// As in a GID, so IPv4 is mapped into IPv6; then the length of its prefix.
    pub subnet: Option<(Ipv6Addr, u8)>,
}

pub(super) fn list() -> Vec<Interface> {
    let mut first = std::ptr::null_mut();
    // SAFETY: `first` is writable.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return Vec::new();
    }
    let (mut found, mut next) = (Vec::new(), first);
    // SAFETY: the entries, their names and their addresses live until `freeifaddrs`.
    unsafe {
        while let Some(entry) = next.as_ref() {
            let subnet = address(entry.ifa_addr).zip(address(entry.ifa_netmask));
            // The mapping of an IPv4 mask has 16 of the 96 leading ones that it stands for.
            let ones = |mask: Ipv6Addr| {
                mask.to_bits().count_ones() as u8 + 80 * u8::from(mask.to_ipv4_mapped().is_some())
            };
            // An alias such as `eth0:1` is an address of `eth0`.
            let label = CStr::from_ptr(entry.ifa_name).to_string_lossy();
            found.push(Interface {
                name: label.split(':').take(1).collect(),
                subnet: subnet.map(|(address, mask)| (address, ones(mask))),
            });
            next = entry.ifa_next;
        }
        libc::freeifaddrs(first);
    }
    found
}

/// # Safety
///
/// `raw` is null, or points to a whole address of the family that it names.
unsafe fn address(raw: *const libc::sockaddr) -> Option<Ipv6Addr> {
    // SAFETY: as the caller promised.
    unsafe {
        match i32::from(raw.as_ref()?.sa_family) {
            libc::AF_INET => {
                let bytes = raw.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr;
                Some(Ipv4Addr::from(bytes.to_ne_bytes()).to_ipv6_mapped())
            }
            libc::AF_INET6 => {
                Some(raw.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}
