//! Decides whether libfabric is worth loading, and which providers to ask it for.

use serde::{Deserialize, Serialize};

use super::facts::brief;
use super::{Blame, HostFacts, Path, Rejection};
use crate::hardware::{Device, Fabric};
use crate::settings::Settings;
use crate::transport::ofi::JobId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OfiFacts {
    /// The setting `ofi_provider`.
    pub provider: Option<String>,
    /// The settings that list transports call for it.
    pub is_asked_for: bool,
    /// At most one for each fabric, best first.
    pub natives: Vec<Native>,
    /// Made from the key, which it does not reveal.
    pub job: JobId,
}

/// A device that only its own provider drives at full speed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Native {
    pub fabric: Fabric,
    pub device: String,
    pub trouble: Option<String>,
}

impl OfiFacts {
    pub(crate) fn new(devices: &[Device], settings: &Settings) -> Self {
        let native = |device: &Device| {
            let fabric = device.fabric()?;
            // One good port is enough.
            let troubles = device.ports.iter().map(|port| device.trouble(port));
            let trouble = troubles.min().flatten().map(brief);
            Some(Native { fabric, device: device.name.clone(), trouble })
        };
        let mut natives: Vec<_> = devices.iter().filter_map(native).collect();
        natives.sort_by_key(|native| (native.fabric, native.trouble.is_some()));
        natives.dedup_by_key(|native| native.fabric);
        let provider = settings.ofi_provider.clone();
        Self { provider, is_asked_for: settings.asks_for_ofi(), natives, job: JobId::default() }
    }

    /// Which device needs this provider, if any does.
    pub(crate) fn need_for(&self, provider: &str) -> Option<String> {
        let drives = |native: &&Native| native.fabric.providers().contains(&provider);
        self.natives.iter().find(drives).map(|native| native.fabric.need(&native.device))
    }
}

fn shared_fabric<'a>(one: &'a OfiFacts, other: &'a OfiFacts) -> Option<[&'a Native; 2]> {
    one.natives.iter().find_map(|native| {
        Some([native, other.natives.iter().find(|theirs| theirs.fabric == native.fabric)?])
    })
}

pub(crate) fn outranks_verbs(one: &OfiFacts, other: &OfiFacts) -> bool {
    one.provider.is_some() || other.provider.is_some() || shared_fabric(one, other).is_some()
}

pub(crate) fn paths(dialer: &OfiFacts, listener: &OfiFacts) -> Result<Vec<Path>, Rejection> {
    let path = |provider: &str| Path::Ofi { provider: Some(provider.into()) };
    match (&dialer.provider, &listener.provider) {
        (Some(one), Some(other)) if one != other => {
            let (one, other) = (one.min(other), one.max(other));
            let words = format!(
                "the setting `ofi_provider` is {one:?} at one end and {other:?} at the other; \
                 make them agree"
            );
            return Err(Rejection::mutual(Blame::Fault, words));
        }
        (Some(provider), _) | (_, Some(provider)) => return Ok(vec![path(provider)]),
        (None, None) => {}
    }
    if let Some(ends) = shared_fabric(dialer, listener) {
        Rejection::check(ends, |native| Some((Blame::Fault, native.trouble.clone()?)))?;
        return Ok(ends[0].fabric.providers().iter().copied().map(path).collect());
    }
    if dialer.is_asked_for || listener.is_asked_for {
        return Ok(vec![Path::Ofi { provider: None }]);
    }
    let fabric = dialer.natives.iter().chain(&listener.natives).map(|native| native.fabric).min();
    let words = match fabric {
        Some(fabric) => format!("only one of the two is on {fabric}"),
        None => HostFacts::NO_NEED_FOR_OFI.into(),
    };
    Err(Rejection::mutual(Blame::Absence, words))
}
