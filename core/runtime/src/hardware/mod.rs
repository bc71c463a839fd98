//! The fabric devices of this host, as sysfs shows them. No library is loaded to find them.

mod fabric;
mod interfaces;
#[cfg(test)]
pub(crate) mod sample;
mod survey;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;
use std::net::Ipv6Addr;

pub(crate) use fabric::Fabric;
use serde::{Deserialize, Serialize};
pub(crate) use survey::survey;

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub name: String,
    /// The kernel's driver, without decoration: `mlx5`, `rxe`, `hfi1`, `qib`, `efa`, `cxi`.
    pub driver: String,
    /// It needs a connection manager, which the verbs transport does not use.
    pub is_iwarp: bool,
    /// It hangs on the NUMA node that this thread runs on.
    pub is_near: bool,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub number: u8,
    /// In small letters: `down`, `init`, `armed` or `active`.
    pub state: String,
    /// `InfiniBand`, `Ethernet` or `Unknown`.
    pub link_layer: String,
    /// In Mbit/s; 0 if unknown.
    pub rate: u32,
    pub lid: u32,
    pub gids: Vec<Gid>,
}

#[derive(Clone, Debug)]
pub(crate) struct Gid {
    pub index: u8,
    /// On InfiniBand, its first half is the subnet prefix.
    pub address: Ipv6Addr,
    pub kind: GidKind,
    pub netdev: Option<Netdev>,
}

/// The network interface behind a RoCE GID.
#[derive(Clone, Debug)]
pub(crate) struct Netdev {
    pub name: String,
    /// It belongs to another network namespace.
    pub is_foreign: bool,
    pub mtu: Option<u32>,
    /// How many of the GID's 128 bits name the subnet, if the interface has that address.
    pub prefix_len: Option<u8>,
}

/// Only GIDs of one kind can reach each other. The better kinds come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum GidKind {
    InfiniBand,
    RoceV2,
    RoceV1,
    /// It calls itself InfiniBand, but the two cannot be cabled together.
    OmniPath,
}

impl GidKind {
    /// Whether packets are addressed by GID alone, and so need a global route header.
    pub fn is_roce(self) -> bool {
        matches!(self, Self::RoceV1 | Self::RoceV2)
    }
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV2 => "RoCE v2",
            Self::RoceV1 => "RoCE v1",
            Self::OmniPath => "Omni-Path",
        })
    }
}

impl Port {
    /// The largest packet payload that fits the network interface, beside RoCE's headers.
    pub fn roce_mtu(&self) -> Option<u32> {
        const HEADERS: u32 = 96;
        let room = self.gids.iter().filter_map(|gid| gid.netdev.as_ref()?.mtu).max()?;
        [4096, 2048, 1024, 512, 256].into_iter().find(|mtu| mtu + HEADERS <= room)
    }
}

impl Device {
    /// The fabric, if it is one that only libfabric drives at full speed.
    pub fn fabric(&self) -> Option<Fabric> {
        Fabric::of_driver(&self.driver)
    }

    /// Whether it has verbs' reliable connections, in some form.
    pub fn has_verbs(&self) -> bool {
        !matches!(self.fabric(), Some(Fabric::Efa | Fabric::Slingshot))
    }

    /// Why a port can carry nothing, with the remedy.
    pub fn trouble(&self, port: &Port) -> Option<String> {
        let is_ethernet = port.link_layer == "Ethernet";
        let state = &port.state;
        let words = match state.as_str() {
            _ if self.is_iwarp => {
                "is iWARP, which spinwire does not drive; switch the device to RoCE if it can be"
                    .into()
            }
            "active" if port.gids.is_empty() && self.has_verbs() => {
                "has no GID; give its network interface an IP address".into()
            }
            "active" => return None,
            "init" | "armed" if !is_ethernet => format!(
                "has a link but is not active (state {state}); start the fabric's subnet manager"
            ),
            _ if is_ethernet => {
                format!("is {state}; check its cable, and bring its network interface up")
            }
            _ => format!("is {state}; check its cable and its switch port"),
        };
        Some(format!("port {}:{} {words}", self.name, port.number))
    }
}
