//! Decides whether libfabric is worth loading, and which providers to ask it for.

use std::cmp::Reverse;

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
    /// The host has a Soft-RoCE device.
    #[serde(default)]
    pub has_soft_roce: bool,
    /// Made from the key, which it does not reveal.
    pub job: JobId,
}

/// A device that only its own provider drives at full speed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Native {
    pub fabric: Fabric,
    pub device: String,
    pub trouble: Option<String>,
    /// Only on a fabric whose subnets cannot reach each other.
    pub subnet: Option<u64>,
}

impl Native {
    /// This rank's share of the host's devices of one fabric.
    fn choose(fabric: Fabric, devices: &[Device], settings: &Settings, turn: u32) -> Option<Self> {
        let mut devices: Vec<_> = devices.iter().filter(|it| it.fabric() == Some(fabric)).collect();
        let names: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
        devices.retain(|device| settings.ofi_device.allows_device(&device.name));
        // One good port is enough.
        let trouble =
            |device: &Device| device.ports.iter().map(|port| device.trouble(port)).min()?;
        let subnet = |device: &Device| {
            let port = device.ports.iter().find(|port| device.trouble(port).is_none())?;
            let gid = port.gids.first().filter(|_| device.has_verbs())?;
            Some((gid.address.to_bits() >> 64) as u64)
        };
        let Some(first) = devices.iter().copied().min_by_key(|it| trouble(it).is_some()) else {
            let (pin, device) = (settings.cite("ofi_device"), names.first()?.to_string());
            let words = format!("{pin}, which names no device; choose from {}", names.join(", "));
            return Some(Self { fabric, device, trouble: Some(brief(words)), subnet: None });
        };
        // An endpoint has one device for all its peers, so all ranks must keep to one subnet.
        devices.retain(|device| subnet(device) == subnet(first));
        let grade = |device: &Device| {
            let rate = device.ports.iter().map(|port| device.rate_of(port)).max();
            let rate = rate.or_else(|| device.card.as_ref()?.rate);
            (trouble(device).is_some(), Reverse(rate), device.distance.unwrap_or(u8::MAX))
        };
        let best = devices.iter().map(|device| grade(device)).min()?;
        devices.retain(|device| grade(device) == best);
        devices.dedup_by(|device, earlier| device.shares_card_with(earlier));
        let device = devices[turn as usize % devices.len()];
        let (trouble, subnet) = (trouble(device).map(brief), subnet(device));
        Some(Self { fabric, device: device.name.clone(), trouble, subnet })
    }
}

impl OfiFacts {
    pub(crate) fn new(devices: &[Device], settings: &Settings, turn: u32) -> Self {
        let native = |fabric| Native::choose(fabric, devices, settings, turn);
        Self {
            provider: settings.ofi_provider.clone(),
            is_asked_for: settings.asks_for_ofi(),
            natives: Fabric::ALL.into_iter().filter_map(native).collect(),
            has_soft_roce: devices.iter().any(|device| device.driver == "rxe"),
            job: JobId::default(),
        }
    }

    /// The device that this rank is to use with a provider, if one needs it.
    pub(crate) fn native_to(&self, provider: &str) -> Option<&Native> {
        self.natives.iter().find(|native| native.fabric.providers().contains(&provider))
    }

    /// Which device needs this provider, if any does.
    pub(crate) fn need_for(&self, provider: &str) -> Option<String> {
        self.native_to(provider).map(|native| native.fabric.need(&native.device))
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
        if let [Some(one), Some(other)] = ends.map(|native| native.subnet)
            && one != other
        {
            let (fabric, one, other) = (ends[0].fabric, one.min(other), one.max(other));
            let words = format!(
                "the two are on different subnets of {fabric}, {one:#018x} and {other:#018x}; name \
                 devices of one subnet in the setting `ofi_device`"
            );
            return Err(Rejection::mutual(Blame::Fault, words));
        }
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
