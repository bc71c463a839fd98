//! Whether each transport could be used here, without a peer to try it on.

use serde::{Deserialize, Serialize};

use super::DeviceReport;
use crate::hardware::Device;
use crate::settings::Settings;
use crate::sys::{Mapping, describe_failure};
use crate::transport::selection::HostFacts;
use crate::transport::{TransportKind, ofi, verbs};
use spinwire_base::hosts::offered_hosts;

/// About what one link maps.
const TRIAL_BYTES: usize = 1 << 20;

/// One transport.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct TransportReport {
    pub name: String,
    pub state: State,
    /// What it would use, or why it cannot and the remedy.
    pub detail: String,
}

/// How things stand with a transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Nothing on this host stands in its way.
    Usable,
    /// There is no hardware for it.
    Absent,
    /// A setting rules it out.
    Off,
    /// It ought to work, and does not.
    Unusable,
}

impl State {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Usable => "usable",
            Self::Absent => "absent",
            Self::Off => "off",
            Self::Unusable => "unusable",
        }
    }
}

pub(super) fn report(
    settings: &Settings,
    devices: &[Device],
    reports: &mut [DeviceReport],
) -> Vec<TransportReport> {
    let facts = HostFacts::new(String::new(), None, devices, settings, 0);
    let report = |transport: TransportKind| {
        let (state, detail) = match (settings.ban(transport), transport) {
            (Some(ban), _) => (State::Off, ban),
            (_, TransportKind::Loopback) => (State::Usable, "from an endpoint to itself".into()),
            (_, TransportKind::Shm) => judge(shm()),
            (_, TransportKind::Verbs) => verbs(&facts, reports),
            (_, TransportKind::Ofi) => ofi(&facts, settings),
            (_, TransportKind::Tcp) => judge(tcp(settings)),
            (_, other) => unreachable!("{other} has no probe"),
        };
        TransportReport { name: transport.name().into(), state, detail }
    };
    TransportKind::ALL.map(report).into()
}

fn judge(probe: Result<String, String>) -> (State, String) {
    probe.map_or_else(|cause| (State::Unusable, cause), |detail| (State::Usable, detail))
}

fn shm() -> Result<String, String> {
    Mapping::reserve_shared(TRIAL_BYTES)
        .map(|_| "between processes of one user on this host".into())
        .map_err(|cause| describe_failure("reserve 1 MiB of shared memory", &cause))
}

/// Opens each port that a link might use, and adds what that shows to its report.
fn verbs(facts: &HostFacts, reports: &mut [DeviceReport]) -> (State, String) {
    let (mut usable, mut trouble) = (Vec::new(), facts.verbs.trouble.clone());
    for DeviceReport { name, ports, .. } in reports {
        for port in ports {
            if !facts.verbs.ends.iter().any(|end| (&end.device, end.port) == (name, port.number)) {
                continue;
            }
            match verbs::probe(name, port.number) {
                Ok(mtu) => {
                    port.mtu = Some(mtu);
                    usable.push(format!("{name}:{}", port.number));
                }
                Err(cause) => port.trouble = Some(trouble.insert(cause).clone()),
            }
        }
    }
    match trouble {
        _ if !usable.is_empty() => (State::Usable, usable.join(", ")),
        Some(trouble) => (State::Unusable, trouble),
        None => (State::Absent, HostFacts::NO_VERBS_DEVICE.into()),
    }
}

fn ofi(facts: &HostFacts, settings: &Settings) -> (State, String) {
    let facts = &facts.ofi;
    let probe = |provider| ofi::probe(provider, facts, settings);
    judge(match (&facts.provider, facts.natives.first()) {
        (Some(provider), _) => probe(Some(provider)),
        (_, Some(native)) => match &native.trouble {
            Some(trouble) => Err(trouble.clone()),
            None => {
                let probes = native.fabric.providers().iter().map(|&name| probe(Some(name)));
                let best = probes
                    .reduce(|best, next| best.or_else(|cause| next.or(Err(cause))))
                    .expect("a fabric has a provider");
                best.map_err(|cause| format!("{}: {cause}", native.fabric.need(&native.device)))
            }
        },
        _ if facts.is_asked_for => probe(None),
        _ => return (State::Absent, HostFacts::NO_NEED_FOR_OFI.into()),
    })
}

fn tcp(settings: &Settings) -> Result<String, String> {
    let hosts = offered_hosts(settings).map_err(|error| error.to_string())?;
    Ok(match hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ") {
        hosts if hosts.is_empty() => "only within this host, since no other interface is up".into(),
        hosts => format!("at {hosts}"),
    })
}
