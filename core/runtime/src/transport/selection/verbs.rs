//! The RDMA ports that an endpoint offers, and whether two of them can reach each other.

use std::cmp::Reverse;
use std::fmt;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

use super::facts::brief;
use super::{Blame, HostFacts};
pub(super) use crate::hardware::Pkey;
use crate::hardware::{Device, GidKind, Port};
use crate::settings::Settings;

const MAX_PKEYS: usize = 8;
const MAX_ENDS: usize = 48;
const LISTED_ENDS: usize = 3;

/// One GID of an active port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct VerbsEnd {
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
    pub kind: GidKind,
    pub lid: u32,
    /// How many bits of the GID name its subnet.
    prefix_len: u8,
    /// In Mbit/s, as far as its slot allows.
    pub rate: u32,
    /// From this thread, by NUMA. One that is not known is the greatest.
    pub(super) distance: u8,
    /// The same number for all ports of one card.
    pub(super) card: u8,
    /// It belongs to another network namespace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_foreign: bool,
    /// Those that the settings allow, with full memberships first.
    pub(super) pkeys: Vec<Pkey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_class: Option<u8>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct VerbsFacts {
    /// Every port's best GID, then every port's second best, and so on.
    pub ends: Vec<VerbsEnd>,
    /// Why there are no ends although there is a device.
    pub trouble: Option<String>,
}

impl VerbsFacts {
    pub(crate) fn new(devices: &[Device], settings: &Settings) -> Self {
        let devices = devices.iter().filter(|device| device.has_verbs());
        let ports = devices.flat_map(|device| device.ports.iter().map(move |port| (device, port)));
        let ports: Vec<_> = ports.collect();
        let (mut ends, mut troubles) = (Vec::new(), Vec::new());
        for &(device, port) in &ports {
            if settings.verbs_device.allows(&device.name, port.number) {
                let card = ports.iter().position(|(other, _)| other.shares_card_with(device));
                match device.trouble(port).map_or_else(|| pkeys_of(device, port, settings), Err) {
                    Err(trouble) => troubles.push(trouble),
                    Ok(pkeys) => {
                        let own = ends_of(device, port, card.unwrap_or_default() as u8, &pkeys);
                        ends.extend(own.into_iter().enumerate())
                    }
                }
            }
        }
        ends.sort_by_key(|(place, end)| (*place, end.is_foreign, Reverse(end.rate), end.distance));
        let trouble = (ends.is_empty() && !ports.is_empty()).then(|| match &troubles[..] {
            [] => {
                let names = ports.iter().map(|(device, port)| (&device.name, port.number));
                let names: Vec<_> = names.map(|(name, port)| format!("{name}:{port}")).collect();
                let pin = settings.cite("verbs_device");
                format!("{pin}, which names no port; choose from {}", names.join(", "))
            }
            [only] => only.clone(),
            [first, rest @ ..] => format!("{first} (and {} more cannot be used)", rest.len()),
        });
        let ends = ends.into_iter().map(|(_, end)| end).take(MAX_ENDS).collect();
        Self { ends, trouble: trouble.map(brief) }
    }

    pub(super) fn obstacle(&self) -> Option<(Blame, String)> {
        self.ends.is_empty().then(|| match &self.trouble {
            Some(trouble) => (Blame::Fault, trouble.clone()),
            None => (Blame::Absence, HostFacts::NO_VERBS_DEVICE.into()),
        })
    }

    pub(super) fn summary(&self) -> String {
        let listed: Vec<_> = self.ends.iter().take(LISTED_ENDS).map(VerbsEnd::to_string).collect();
        listed.join(", ") + if self.ends.len() > LISTED_ENDS { ", ..." } else { "" }
    }
}

fn pkeys_of(device: &Device, port: &Port, settings: &Settings) -> Result<Vec<Pkey>, String> {
    let (mut pkeys, wanted) = (port.pkeys.clone(), settings.verbs_partition.0);
    pkeys.retain(|pkey| wanted.is_none_or(|wanted| wanted.0 == pkey.partition()));
    pkeys.sort_by_key(|pkey| !pkey.is_full_member());
    pkeys.truncate(MAX_PKEYS);
    if !pkeys.is_empty() {
        return Ok(pkeys);
    }
    let name = format!("port {}:{}", device.name, port.number);
    let keys: Vec<_> = port.pkeys.iter().map(|pkey| format!("{:#06x}", pkey.key)).collect();
    Err(match keys.join(", ") {
        keys if keys.is_empty() => {
            format!("{name} is in no partition; add it to one in the subnet manager")
        }
        keys => format!(
            "{}, but {name} has only {keys}; choose one of those",
            settings.cite("verbs_partition")
        ),
    })
}

/// Best first.
fn ends_of(device: &Device, port: &Port, card: u8, pkeys: &[Pkey]) -> Vec<VerbsEnd> {
    let ends = port.gids.iter().map(|gid| {
        let netdev = gid.netdev.as_ref();
        let is_foreign = netdev.is_some_and(|netdev| netdev.is_foreign);
        let unknown_len = if gid.kind.is_roce() { 128 } else { 64 };
        VerbsEnd {
            device: device.name.clone(),
            port: port.number,
            gid_index: gid.index,
            gid: gid.address,
            kind: gid.kind,
            lid: port.lid,
            prefix_len: netdev.and_then(|netdev| netdev.prefix_len).unwrap_or(unknown_len),
            rate: device.rate_of(port),
            distance: device.distance.unwrap_or(u8::MAX),
            card,
            is_foreign,
            pkeys: pkeys.into(),
            traffic_class: port.traffic_class,
        }
    });
    let mut ends: Vec<_> = ends.collect();
    ends.sort_by_key(|end| (end.is_foreign, end.is_link_local(), end.kind, !end.is_ipv4()));
    ends
}

impl VerbsEnd {
    fn is_ipv4(&self) -> bool {
        self.gid.to_ipv4_mapped().is_some()
    }

    fn is_link_local(&self) -> bool {
        self.kind.is_roce() && self.gid.is_unicast_link_local()
    }

    /// Whether the two name the same device and port, on whichever hosts.
    pub fn is_on_port_of(&self, other: &Self) -> bool {
        (&self.device, self.port) == (&other.device, other.port)
    }

    /// Each end's entry for a partition in which the two can talk.
    pub(super) fn partition_with(&self, other: &Self) -> Option<[Pkey; 2]> {
        let pairs = self.pkeys.iter().flat_map(|&a| other.pkeys.iter().map(move |&b| [a, b]));
        let limited = |pair: &[Pkey; 2]| pair.iter().filter(|pkey| !pkey.is_full_member()).count();
        let shared = pairs.filter(|pair| pair[0].partition() == pair[1].partition());
        shared.filter(|pair| limited(pair) < 2).min_by_key(limited)
    }

    /// How likely the two are to reach each other, if they can at all.
    pub(super) fn reach(&self, other: &Self) -> Option<Reach> {
        let common_bits = (self.gid.to_bits() ^ other.gid.to_bits()).leading_zeros();
        let shares_subnet = common_bits >= self.prefix_len.min(other.prefix_len).into();
        let form = |end: &Self| (end.kind, end.is_ipv4(), end.is_link_local());
        match self.kind {
            _ if form(self) != form(other) => None,
            _ if self.is_link_local() => Some(Reach::IfOnOneLink),
            _ if shares_subnet => Some(Reach::SameSubnet),
            GidKind::RoceV2 => Some(Reach::IfRouted),
            GidKind::RoceV1 => Some(Reach::IfOnOneLink),
            GidKind::InfiniBand | GidKind::OmniPath => None,
        }
    }
}

impl fmt::Display for VerbsEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, gid_index, gid, kind, lid, .. } = self;
        write!(f, "{device}:{port} ({kind}, ")?;
        if kind.is_roce() {
            write!(f, "GID {gid_index}, {})", gid.to_canonical())
        } else {
            write!(f, "LID {lid}, subnet {:#018x})", gid.to_bits() >> 64)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    SameSubnet,
    IfRouted,
    IfOnOneLink,
}
