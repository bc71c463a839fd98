//! The fabric devices of this host, as sysfs shows them. No library is loaded to find them.

mod fabric;
mod interfaces;
#[cfg(test)]
pub(crate) mod sample;
mod survey;
#[cfg(test)]
pub(crate) mod tests;
mod topology;

use std::fmt;
use std::net::Ipv6Addr;

pub(crate) use fabric::Fabric;
use serde::{Deserialize, Serialize};
pub(crate) use survey::survey;
pub(crate) use topology::Card;

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub name: String,
    /// The kernel's driver, without decoration: `mlx5`, `rxe`, `hfi1`, `qib`, `efa`, `cxi`.
    pub driver: String,
    /// It needs a connection manager, which the verbs transport does not use.
    pub is_iwarp: bool,
    /// A software device has none.
    pub card: Option<Card>,
    /// In NUMA's units, where 10 is the thread's own node, if it is known.
    pub distance: Option<u8>,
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
    /// The partitions that it belongs to.
    pub pkeys: Vec<Pkey>,
    /// The class that the site has given all its traffic.
    pub traffic_class: Option<u8>,
}

/// An entry of a port's table of partitions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pkey {
    pub index: u8,
    pub key: u16,
}

impl Pkey {
    const FULL_MEMBER: u16 = 0x8000;

    pub fn partition(self) -> u16 {
        self.key & !Self::FULL_MEMBER
    }

    /// Two that are not cannot talk to each other.
    pub fn is_full_member(self) -> bool {
        self.key & Self::FULL_MEMBER != 0
    }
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

    /// What a port can carry through its card's slot, in Mbit/s.
    pub fn rate_of(&self, port: &Port) -> u32 {
        self.card.as_ref().and_then(|card| card.rate).map_or(port.rate, |slot| slot.min(port.rate))
    }

    pub fn shares_card_with(&self, other: &Self) -> bool {
        let address = |device: &Self| Some(device.card.as_ref()?.address.clone());
        self.name == other.name || address(self).is_some_and(|ours| Some(ours) == address(other))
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
