//! The survey of the hardware, as it is shown.

#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::hardware::{Device, Gid, Port};
use crate::transport::verbs;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceReport {
    pub name: String,
    pub driver: String,
    /// Only for those that need a libfabric provider.
    pub fabric: Option<String>,
    pub ports: Vec<PortReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortReport {
    pub number: u8,
    pub state: String,
    pub link_layer: String,
    pub megabits_per_second: u32,
    /// The largest payload of one packet, if it is known.
    pub mtu: Option<u32>,
    pub lid: Option<u32>,
    pub gids: Vec<GidReport>,
    /// Why it can carry nothing.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GidReport {
    pub index: u8,
    pub kind: String,
    /// With the length of its subnet's prefix, if that is known.
    pub address: String,
    pub interface: Option<String>,
    /// The interface belongs to another network namespace.
    pub in_other_namespace: bool,
}

impl DeviceReport {
    pub(super) fn new(device: &Device) -> Self {
        let port = |port: &Port| PortReport {
            number: port.number,
            state: port.state.clone(),
            link_layer: port.link_layer.clone(),
            megabits_per_second: port.rate,
            // Only libibverbs knows the MTU of an InfiniBand port.
            mtu: port.roce_mtu().or_else(|| {
                let is_usable = device.has_verbs() && device.trouble(port).is_none();
                is_usable.then(|| verbs::probe(&device.name, port.number).ok())?
            }),
            lid: (port.lid != 0).then_some(port.lid),
            gids: port.gids.iter().map(GidReport::new).collect(),
            trouble: device.trouble(port),
        };
        Self {
            name: device.name.clone(),
            driver: device.driver.clone(),
            fabric: device.fabric().map(|fabric| fabric.to_string()),
            ports: device.ports.iter().map(port).collect(),
        }
    }
}

impl GidReport {
    fn new(gid: &Gid) -> Self {
        let (address, netdev) = (gid.address.to_canonical(), gid.netdev.as_ref());
        let address = match netdev.and_then(|netdev| netdev.prefix_len) {
            Some(len) if address.is_ipv4() => format!("{address}/{}", len.saturating_sub(96)),
            Some(len) => format!("{address}/{len}"),
            None => address.to_string(),
        };
        Self {
            index: gid.index,
            kind: gid.kind.to_string(),
            address,
            interface: netdev.map(|netdev| netdev.name.clone()),
            in_other_namespace: netdev.is_some_and(|netdev| netdev.is_foreign),
        }
    }
}
