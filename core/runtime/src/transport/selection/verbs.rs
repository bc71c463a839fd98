//! Pairs the RDMA ports of two hosts, by link state, GID type and subnet.

use std::cmp::Reverse;
use std::fmt;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

use super::facts::brief;
use super::{Blame, HostFacts, Path, Rejection};
use crate::hardware::{Device, GidKind, Port};
use crate::settings::Settings;

/// Each failed trial takes a while, so only the likeliest paths get one.
const MAX_PATHS: usize = 4;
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
    rate: u32,
    /// 0 on this thread's NUMA node, 1 on another, and 2 in another network namespace.
    distance: u8,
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
                match device.trouble(port) {
                    Some(trouble) => troubles.push(trouble),
                    None => ends.extend(ends_of(device, port).into_iter().enumerate()),
                }
            }
        }
        ends.sort_by_key(|(place, end)| (*place, Reverse(end.rate), end.distance));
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

    fn obstacle(&self) -> Option<(Blame, String)> {
        self.ends.is_empty().then(|| match &self.trouble {
            Some(trouble) => (Blame::Fault, trouble.clone()),
            None => (Blame::Absence, HostFacts::NO_VERBS_DEVICE.into()),
        })
    }

    fn summary(&self) -> String {
        let listed: Vec<_> = self.ends.iter().take(LISTED_ENDS).map(VerbsEnd::to_string).collect();
        listed.join(", ") + if self.ends.len() > LISTED_ENDS { ", ..." } else { "" }
    }
}

/// Best first.
fn ends_of(device: &Device, port: &Port) -> Vec<VerbsEnd> {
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
            rate: port.rate,
            distance: if is_foreign { 2 } else { u8::from(!device.is_near) },
        }
    });
    let mut ends: Vec<_> = ends.collect();
    ends.sort_by_key(|end| (end.distance, end.is_link_local(), end.kind, !end.is_ipv4()));
    ends
}

impl VerbsEnd {
    fn is_ipv4(&self) -> bool {
        self.gid.to_ipv4_mapped().is_some()
    }

    fn is_link_local(&self) -> bool {
        self.kind.is_roce() && self.gid.is_unicast_link_local()
    }

    /// How likely the two are to reach each other, if they can at all.
    fn reach(&self, other: &Self) -> Option<Reach> {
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    SameSubnet,
    IfRouted,
    IfOnOneLink,
}

pub(crate) fn paths(dialer: &VerbsFacts, listener: &VerbsFacts) -> Result<Vec<Path>, Rejection> {
    Rejection::check([dialer, listener], VerbsFacts::obstacle)?;
    let pairs = dialer.ends.iter().flat_map(|a| listener.ends.iter().map(move |b| (a, b)));
    let mut pairs: Vec<_> = pairs.filter_map(|(a, b)| Some((a.reach(b)?, a, b))).collect();
    pairs.sort_by_key(|&(reach, a, b)| {
        let is_foreign = a.distance.max(b.distance) > 1;
        // Separate rails often share a subnet prefix, and like names tend to be on one rail.
        let crosses_rails = (&a.device, a.port) != (&b.device, b.port);
        let distance = a.distance.saturating_add(b.distance);
        (is_foreign, reach, Reverse(a.rate.min(b.rate)), a.kind, crosses_rails, distance)
    });
    let (mut paths, mut taken) = (Vec::new(), Vec::new());
    for (_, a, b) in pairs {
        let ports = (&a.device, a.port, &b.device, b.port, a.kind);
        if paths.len() < MAX_PATHS && !taken.contains(&ports) {
            taken.push(ports);
            paths.push(Path::Verbs { dialer: a.clone(), listener: b.clone() });
        }
    }
    if paths.is_empty() {
        let mut sides = [dialer.summary(), listener.summary()];
        sides.sort();
        let [one, other] = sides;
        return Err(Rejection::mutual(
            Blame::Fault,
            format!(
                "the two share no fabric: one has {one} and the other {other}; run on hosts of \
                 one fabric, or set `transports` to \"^verbs\" if this is meant"
            ),
        ));
    }
    Ok(paths)
}
