//! The network interfaces at which this process would listen.

use serde::{Deserialize, Serialize};
use spinwire_base::hosts::{Host, offered_hosts};

use crate::Config;

/// One address of an interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Interface {
    pub name: String,
    pub address: String,
    /// As the setting `interface` takes it.
    pub subnet: String,
    /// 0 if the interface does not say.
    pub megabits_per_second: u32,
}

/// Best first. If there are none, the report on TCP says why.
pub fn interfaces(config: &Config) -> Vec<Interface> {
    let offered =
        config.resolve().and_then(|settings| offered_hosts(&settings)).unwrap_or_default();
    let hosts = Host::all().unwrap_or_default();
    let interface = |address: std::net::IpAddr| {
        let host = hosts.iter().find(|host| host.subnet.addr() == address)?;
        Some(Interface {
            name: host.interface.clone(),
            address: address.to_string(),
            subnet: host.subnet.trunc().to_string(),
            megabits_per_second: host.speed,
        })
    };
    offered.into_iter().filter_map(interface).collect()
}
