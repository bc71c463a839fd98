//! What the commands `info`, `doctor` and `tune` ask of the runtime. It is no stable interface.

mod devices;
mod interfaces;
mod limits;
mod transports;

pub use devices::{DeviceReport, GidReport, PortReport};
pub use interfaces::{Interface, interfaces};
pub use limits::Limits;
use serde::{Deserialize, Serialize};
pub use transports::{State, TransportReport};

pub use crate::connect::silence_notices;
pub use crate::sys::host::place;
use crate::{Config, Explanation, Result, hardware};

/// What this process could use. It does not vary from one run to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Report {
    pub host: String,
    pub transports: Vec<TransportReport>,
    pub devices: Vec<DeviceReport>,
    pub limits: Limits,
}

impl Report {
    /// Loads a library only where there is a device or a setting that needs it.
    pub fn gather(config: &Config) -> Result<Self> {
        let (settings, devices) = (config.resolve()?, hardware::survey());
        let mut reports: Vec<_> = devices.iter().map(DeviceReport::new).collect();
        Ok(Self {
            host: crate::sys::host::host_name(),
            transports: transports::report(&settings, &devices, &mut reports),
            devices: reports,
            limits: Limits::gather(),
        })
    }
}

/// The name and the value of each cache hint that a shared-memory link would have.
pub fn cache_hints(config: &Config) -> Result<Vec<(String, String)>> {
    Ok(crate::transport::shm::hints_in_force(&config.resolve()?.cache_hints))
}

/// What the notice of a slower path says of this link, or would if it were the first.
pub fn downgrade(explanation: &Explanation) -> Option<&str> {
    explanation.downgrade.as_deref()
}
