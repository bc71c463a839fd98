//! Choosing among what libfabric offers, and what particular providers need.

use std::net::IpAddr;

use spinwire_fabric_abi::version;

use super::frame::FRAME_BYTES;
use super::guard::Guard;
use super::library::{Info, Library, is_own, own_filter};
use crate::hardware::Fabric;
use crate::settings::{Devices, Settings};
use crate::transport::selection::OfiFacts;

/// Peers on a PSM fabric reach each other only if they have the same one.
pub(crate) type JobId = [u8; 16];

/// Names what libfabric would use, or says what is missing. No hardware context is opened.
pub(crate) fn probe(
    provider: Option<&str>,
    facts: &OfiFacts,
    settings: &Settings,
) -> Result<String, String> {
    Wish::new(provider, facts, &settings.ofi_device).choose().map(|info| info.to_string())
}

fn providers(library: &'static Library) -> Vec<String> {
    let mut names: Vec<_> = library.offers(None).iter().map(Info::provider).collect();
    names.sort();
    names.dedup();
    names
}

/// The lowest layer of a name such as `verbs;ofi_rxm`.
fn core(provider: &str) -> &str {
    provider.split(';').next().unwrap_or_default()
}

/// The variable by which a provider of the PSM family takes its job's UUID.
pub(super) fn job_variable(provider: &str) -> Option<&'static str> {
    match core(provider) {
        "psm" => Some("FI_PSM_UUID"),
        "psm2" => Some("FI_PSM2_UUID"),
        "psm3" => Some("FI_PSM3_UUID"),
        "opx" => Some("FI_OPX_UUID"),
        _ => None,
    }
}

/// Whether its descriptor becomes readable when it has work, and only then.
pub(super) fn can_wake(info: &Info) -> bool {
    match core(&info.provider()) {
        // Before that, it does not turn the device's interrupts on.
        "cxi" => info.library.version_number() >= version(2, 1),
        // The PSM family signals a descriptor only from within our calls.
        provider => job_variable(provider).is_none(),
    }
}

/// The ways in which a provider falls short of what libfabric's manual says.
#[derive(Clone, Copy)]
pub(super) struct Quirks {
    /// It completes a send before the peer's host has it, whatever it is asked for.
    pub completes_early: bool,
    /// Its first send to a peer waits for that peer, and ends the process if no answer comes.
    pub aborts_first_send: bool,
    /// Closing its endpoint drops the handlers for RMA and then polls, so a late access is a crash.
    pub has_unsafe_rma: bool,
}

impl Quirks {
    pub fn of(provider: &str) -> Self {
        let is_psm = matches!(core(provider), "psm" | "psm2" | "psm3");
        Self {
            // `ofi_rxm` drops a send's flags, so over TCP it is complete once in our own kernel.
            completes_early: job_variable(provider).is_some()
                || matches!(core(provider), "tcp" | "net"),
            aborts_first_send: is_psm,
            has_unsafe_rma: is_psm,
        }
    }
}

/// The usual spelling of a UUID.
fn spell(job: JobId) -> String {
    let hex = hexadecimal(job);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn hexadecimal(job: JobId) -> String {
    format!("{:032x}", u128::from_be_bytes(job))
}

/// The device behind a domain. `efa` has two domains for each.
fn device_of(info: &Info) -> String {
    info.domain().trim_end_matches("-rdm").into()
}

/// What an endpoint is to be opened for.
#[derive(Clone)]
pub(super) struct Wish {
    /// With none, libfabric chooses.
    pub provider: Option<String>,
    /// The address to prefer, where the provider uses IP.
    pub address: Option<IpAddr>,
    pub job: JobId,
    /// The devices that the settings allow, and the one that is this rank's share.
    allowed: Devices,
    device: Option<String>,
    has_soft_roce: bool,
}

impl Wish {
    /// `facts` are our own.
    pub fn new(provider: Option<&str>, facts: &OfiFacts, allowed: &Devices) -> Self {
        Self {
            provider: provider.map(Into::into),
            address: None,
            job: facts.job,
            allowed: allowed.clone(),
            device: provider.and_then(|name| Some(facts.native_to(name)?.device.clone())),
            has_soft_roce: facts.has_soft_roce,
        }
    }

    pub fn is_met_by(&self, provider: &str) -> bool {
        self.provider.as_ref().is_none_or(|name| name == provider || name == core(provider))
            && !self.is_imitated_by(provider)
    }

    /// A layer over a fabric's own provider is far slower than that, so it must be asked for.
    fn is_imitated_by(&self, provider: &str) -> bool {
        self.provider.as_deref().is_some_and(|name| Fabric::is_native(name) && name != provider)
    }

    /// A guard under which a provider may start. libfabric reads some variables only once, and
    /// then keeps them for an MPI in this process too. So each is set only where it is needed.
    pub fn guard(&self, provider: Option<&str>) -> Guard {
        let mut guard = Guard::new();
        match provider.map(core) {
            Some("psm") => guard.suggest("FI_PSM_UUID", spell(self.job)),
            Some("opx") => guard.suggest("FI_OPX_UUID", hexadecimal(self.job)),
            Some(native) if Fabric::is_native(native) => {}
            _ => {
                // Otherwise `ofi_rxm` reposts a late frame's buffer to a connection that it has freed.
                guard.suggest("FI_OFI_RXM_USE_SRX", "1");
                if self.has_soft_roce {
                    // It sizes its queues by this, and the default is more than that device has.
                    guard.suggest("FI_UNIVERSE_SIZE", "16");
                }
            }
        }
        guard
    }

    pub fn choose(&self) -> Result<Info, String> {
        if self.provider.as_deref().is_some_and(is_own) {
            return Err("the provider `spinwire` is this library itself, so it cannot carry its \
                        own messages; set `ofi_provider` to another"
                .into());
        }
        let _guard = self.guard(self.provider.as_deref());
        let library = Library::load().map_err(|cause| {
            format!(
                "libfabric cannot be loaded ({cause}); install {}, or put its directory in \
                 LD_LIBRARY_PATH",
                self.package()
            )
        })?;
        let offers = library.offers(self.provider.as_deref());
        let mut devices: Vec<_> = offers.iter().map(device_of).collect();
        devices.dedup();
        let info = self.best_of(offers).ok_or_else(|| match devices.join(", ") {
            devices if devices.is_empty() || !self.allowed.is_pinned() => {
                self.explain_absence(library)
            }
            devices => format!(
                "the setting `ofi_device` names no device of libfabric's; choose from {devices}"
            ),
        })?;
        let provider = info.provider();
        let wants_rma = !Quirks::of(&provider).has_unsafe_rma;
        let mut info = wants_rma.then(|| library.with_rma(&info)).flatten().unwrap_or(info);
        // Unlike their variables, this binds nobody else, and holds whoever started libfabric.
        let is_users = job_variable(&provider).and_then(std::env::var_os).is_some();
        if !is_users && matches!(core(&provider), "psm2" | "psm3") {
            info.set_authorisation_key(self.job);
        }
        Ok(info)
    }

    fn best_of(&self, mut offers: Vec<Info>) -> Option<Info> {
        offers.retain(|info| {
            info.longest_message() >= FRAME_BYTES
                && !self.is_imitated_by(&info.provider())
                && self.allowed.allows_device(&device_of(info))
        });
        let provider = offers.first()?.provider();
        offers.retain(|info| info.provider() == provider);
        offers.into_iter().min_by_key(|info| {
            let address = info.ip_address();
            (
                self.device.as_ref().is_some_and(|device| *device != device_of(info)),
                address.is_none() || address != self.address,
                // Later peers may be on other hosts.
                address.is_some_and(|address| address.is_loopback()),
                address.is_some_and(|address| address.is_ipv6()),
            )
        })
    }

    fn package(&self) -> String {
        match self.provider.as_deref().map(core) {
            None => "libfabric 1.9 or newer".into(),
            Some("psm") => "libfabric 1.18 or older, built with the provider psm".into(),
            Some(name) => format!("a libfabric that was built with the provider {name}"),
        }
    }

    fn explain_absence(&self, library: &'static Library) -> String {
        let wanted = self.provider.as_ref().map_or(String::new(), |name| format!(" `{name}`"));
        let package = self.package();
        let present = match providers(library).join(", ") {
            names if names.is_empty() => "none".into(),
            names => names,
        };
        let filter = std::env::var("FI_PROVIDER").map_or(String::new(), |names| {
            match own_filter() {
                Some(_) => format!(
                    "; with FI_PROVIDER={names}, a layered provider needs its core named there too, \
                     as in FI_PROVIDER=spinwire,verbs"
                ),
                None => format!("; FI_PROVIDER={names} hides all others, so add it there"),
            }
        });
        format!(
            "libfabric {} has no provider{wanted} with a working device here (it has: {present}); install \
             {package}{filter}",
            library.version()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_does_not_stand_in_for_a_native_provider() {
        let wish =
            |name| Wish::new(Some(name), &OfiFacts::default(), &Settings::default().ofi_device);
        assert!(wish("psm").is_imitated_by("psm;ofi_rxd"));
        assert!(!wish("psm").is_imitated_by("psm") && !wish("psm").is_met_by("psm;ofi_rxd"));
        assert!(!wish("psm;ofi_rxd").is_imitated_by("psm;ofi_rxd"));
        assert!(!wish("verbs").is_imitated_by("verbs;ofi_rxm"));
    }

    #[test]
    fn a_job_is_spelled_as_a_uuid() {
        let job = std::array::from_fn(|index| index as u8 * 0x11);
        assert_eq!(spell(job), "00112233-4455-6677-8899-aabbccddeeff");
    }
}
