//! Connects two queue pairs across a pair of ports, as the site has configured them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::abi::{self, PortAttr};
use super::device::{Device, mtu_bytes};
use super::mailbox::PAGE;
use super::objects::Block;
use super::queue_pair::{QueuePair, Route, TRIES};
use super::sender::Remote;
use crate::hardware::{GidKind, Pkey};
use crate::key::random;
use crate::settings::Settings;
use crate::sys::describe_failure;
use crate::transport::LinkContext;
use crate::transport::selection::{PortPair, VerbsEnd};

/// Packet numbers have 24 bits, and so do those of queue pairs.
pub(super) const NUMBER_MASK: u32 = (1 << 24) - 1;

/// DSCP 26, with ECN: what switches are commonly set up to carry without loss.
const ROCE_TRAFFIC_CLASS: u8 = 106;

/// A device waits for an acknowledgement for this time, doubled as often as its *timeout* says.
const TIMEOUT_UNIT: Duration = Duration::from_nanos(4096);
/// About half a second.
const USUAL_TIMEOUT: u8 = 17;
/// About 9 seconds. Some subnet managers state 31, to mean that packets may live for ever.
const LONGEST_USUAL_TIMEOUT: u8 = 21;

const LEAST_PATIENCE: Duration = Duration::from_secs(30);

/// What one end of a path tells the other.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Half {
    number: u32,
    first_packet: u32,
    lid: u16,
    mtu: u32,
    needs_global_header: bool,
    /// How long a packet may live in the subnet, in the unit of a timeout.
    lifetime: u8,
    max_request: u32,
    page_address: u64,
    page_key: u32,
    /// It ends that page.
    pub nonce: u64,
}

impl Half {
    pub fn new(
        port: &PortAttr,
        pair: &QueuePair,
        page: &Block,
        nonce: u64,
    ) -> Result<Self, String> {
        let is_ethernet = port.link_layer == abi::LINK_LAYER_ETHERNET;
        Ok(Self {
            number: pair.number,
            first_packet: random::<u32>().map_err(|error| error.to_string())? & NUMBER_MASK,
            lid: port.lid,
            mtu: port.active_mtu,
            needs_global_header: is_ethernet || port.flags & abi::QPF_GRH_REQUIRED != 0,
            lifetime: if is_ethernet { 0 } else { port.subnet_timeout },
            max_request: port.max_msg_sz,
            page_address: page.span(0, 0).addr,
            page_key: page.region.keys.remote,
            nonce,
        })
    }

    fn is_sound(&self) -> bool {
        (abi::MTU_256..=abi::MTU_4096).contains(&self.mtu)
            && self.number | self.first_packet <= NUMBER_MASK
            && self.max_request as usize >= PAGE
    }
}

pub(super) fn active_port(device: &Device, number: u8) -> Result<PortAttr, String> {
    let name = format!("{}:{number}", device.name);
    match device.port(number) {
        Ok(port) if port.state == abi::PORT_ACTIVE => Ok(port),
        Ok(_) => Err(format!("{name} is not active; check its cable and its interface")),
        Err(cause) => Err(describe_failure(&format!("query {name}"), &cause)),
    }
}

/// The settings that apply to every path.
#[derive(Clone, Copy)]
pub(super) struct Site {
    service_level: u8,
    traffic_class: Option<u8>,
    retry_time: Option<Duration>,
}

impl Site {
    pub fn new(settings: &Settings) -> Self {
        Self {
            service_level: settings.verbs_service_level as u8,
            traffic_class: settings.verbs_traffic_class.0.map(|class| class as u8),
            retry_time: settings.retry_time.0,
        }
    }

    /// `lifetime` is that of the subnet's packets. An acknowledgement may take two of them.
    fn timeout(&self, lifetime: u8) -> u8 {
        match self.retry_time {
            Some(time) => time.div_duration_f64(TIMEOUT_UNIT * TRIES).log2().round() as u8,
            None => lifetime.saturating_add(1).clamp(USUAL_TIMEOUT, LONGEST_USUAL_TIMEOUT),
        }
    }

    /// The way from our half to the peer's, which is untrusted.
    pub fn path(
        &self,
        shared: &LinkContext<'_>,
        ports: &PortPair,
        ours: &Half,
        theirs: &Half,
    ) -> Result<Path, String> {
        if !theirs.is_sound() {
            return Err("the peer's terms are out of range".into());
        }
        let ([our_end, their_end], [&pkey, _]) =
            (shared.ours_first(&ports.ends), shared.ours_first(&ports.pkeys));
        let usual_class = if our_end.kind == GidKind::RoceV2 { ROCE_TRAFFIC_CLASS } else { 0 };
        let is_global = ours.needs_global_header || theirs.needs_global_header;
        let route = Route {
            port: our_end.port,
            gid_index: is_global.then_some(our_end.gid_index),
            gid: their_end.gid,
            lid: theirs.lid,
            mtu: ours.mtu.min(theirs.mtu),
            pkey_index: pkey.index,
            service_level: self.service_level,
            traffic_class: self.traffic_class.or(our_end.traffic_class).unwrap_or(usual_class),
            timeout: self.timeout(ours.lifetime),
            number: theirs.number,
            our_first_packet: ours.first_packet,
            their_first_packet: theirs.first_packet,
            reads: 1,
            takes_atomics: false,
        };
        Ok(Path {
            ends: [our_end.clone(), their_end.clone()],
            mtus: [ours.mtu, theirs.mtu].map(mtu_bytes),
            page: Remote { address: theirs.page_address, key: theirs.page_key },
            nonce: theirs.nonce,
            max_write: ours.max_request.min(theirs.max_request) as usize,
            pkey,
            route,
        })
    }
}

pub(super) struct Path {
    /// Ours, and then the peer's.
    pub ends: [VerbsEnd; 2],
    mtus: [u32; 2],
    pkey: Pkey,
    pub route: Route,
    /// A page of the peer's that we may read, and the word that ends it.
    pub page: Remote,
    pub nonce: u64,
    /// The longest single request.
    pub max_write: usize,
}

impl Path {
    pub fn connect(&self, pair: &QueuePair) -> Result<(), String> {
        pair.connect(&self.route).map_err(|cause| {
            format!(
                "cannot connect {}: {cause}; check that the two addresses reach each other, or \
                 choose another port with the setting `verbs_device`",
                self.both_ends()
            )
        })
    }

    /// Each end, with its own MTU.
    pub fn both_ends(&self) -> String {
        let Self { ends: [ours, theirs], mtus: [our_mtu, their_mtu], .. } = self;
        format!("from {ours} with MTU {our_mtu} to {theirs} with MTU {their_mtu}")
    }

    pub fn partition(&self) -> u16 {
        self.pkey.key
    }

    fn retry_time(&self) -> Duration {
        TIMEOUT_UNIT * TRIES * (1 << self.route.timeout)
    }

    /// Far longer than the device retries before it reports a failure.
    pub fn patience(&self) -> Duration {
        LEAST_PATIENCE.max(4 * self.retry_time())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ends: [ours, theirs], route, .. } = self;
        let Route { service_level, traffic_class, .. } = route;
        let gigabits = f64::from(ours.rate.min(theirs.rate)) / 1000.0;
        write!(f, "from {ours} to {theirs}, MTU {}, {gigabits:.1} Gb/s, ", mtu_bytes(route.mtu))?;
        write!(f, "partition {:#06x}, service level {service_level}, ", self.pkey.key)?;
        if route.gid_index.is_some() {
            write!(f, "traffic class {traffic_class}, ")?;
        }
        write!(f, "retries for {:.1?}", self.retry_time())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeout_follows_the_setting_or_else_the_subnet() {
        let timeout = |milliseconds: Option<u64>, lifetime| {
            let retry_time = milliseconds.map(Duration::from_millis);
            Site { service_level: 0, traffic_class: None, retry_time }.timeout(lifetime)
        };
        assert_eq!([0, 16, 18, 31].map(|lifetime| timeout(None, lifetime)), [17, 17, 19, 21]);
        assert_eq!([1, 4000, 3_600_000].map(|time| timeout(Some(time), 18)), [5, 17, 27]);
    }
}
