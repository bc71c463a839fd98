//! Choosing among what libfabric offers, and what particular providers need.

use std::net::IpAddr;

use super::frame::FRAME_BYTES;
use super::guard::Guard;
use super::library::{Info, Library, is_own};
use crate::hardware::Fabric;

/// Peers on a PSM fabric reach each other only if they have the same one.
pub(crate) type JobId = [u8; 16];

/// Names what libfabric would use, or says what is missing. No hardware context is opened.
pub(crate) fn probe(provider: Option<&str>) -> Result<String, String> {
    let wish = Wish { provider: provider.map(Into::into), address: None, job: JobId::default() };
    wish.choose().map(|info| info.to_string())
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

/// The PSM family signals a descriptor only from within our calls, so it would never wake us.
pub(super) fn can_wake(provider: &str) -> bool {
    job_variable(provider).is_none()
}

/// The usual spelling of a UUID.
fn spell(job: JobId) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(job));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// What an endpoint is to be opened for.
#[derive(Clone)]
pub(super) struct Wish {
    /// With none, libfabric chooses.
    pub provider: Option<String>,
    /// The address to prefer, where the provider uses IP.
    pub address: Option<IpAddr>,
    pub job: JobId,
}

impl Wish {
    pub fn is_met_by(&self, provider: &str) -> bool {
        self.provider.as_ref().is_none_or(|name| name == provider || name == core(provider))
            && !self.is_imitated_by(provider)
    }

    /// A layer over a fabric's own provider is far slower than that, so it must be asked for.
    fn is_imitated_by(&self, provider: &str) -> bool {
        self.provider.as_deref().is_some_and(|name| Fabric::is_native(name) && name != provider)
    }

    /// A guard under which providers may start.
    pub fn guard(&self) -> Guard {
        let mut guard = Guard::new();
        // Every provider reads its variables when libfabric starts, whichever is asked for.
        for variable in ["psm", "psm2", "psm3", "opx"].into_iter().filter_map(job_variable) {
            guard.suggest(variable, &spell(self.job));
        }
        // `ofi_rxm` sizes its queues by this, and the default is more than some devices have.
        guard.suggest("FI_UNIVERSE_SIZE", "16");
        // Otherwise it reposts a late frame's buffer to a connection that it has just freed.
        guard.suggest("FI_OFI_RXM_USE_SRX", "1");
        guard
    }

    pub fn choose(&self) -> Result<Info, String> {
        if self.provider.as_deref().is_some_and(is_own) {
            return Err("the provider `spinwire` is this library itself, so it cannot carry its \
                        own messages; set `ofi_provider` to another"
                .into());
        }
        let guard = self.guard();
        let library = Library::load().map_err(|cause| {
            format!(
                "libfabric cannot be loaded ({cause}); install {}, or put its directory in \
                 LD_LIBRARY_PATH",
                self.package()
            )
        })?;
        let found = self.best_of(library.offers(self.provider.as_deref()));
        let mut info = found.ok_or_else(|| self.explain_absence(library))?;
        // Unlike the variable, this holds even if something else started libfabric before us.
        let provider = info.provider();
        let is_ours = job_variable(&provider).is_some_and(|name| guard.has_set(name));
        if is_ours && matches!(core(&provider), "psm2" | "psm3") {
            info.set_authorisation_key(self.job);
        }
        Ok(info)
    }

    fn best_of(&self, mut offers: Vec<Info>) -> Option<Info> {
        offers.retain(|info| {
            info.longest_message() >= FRAME_BYTES && !self.is_imitated_by(&info.provider())
        });
        let provider = offers.first()?.provider();
        offers.retain(|info| info.provider() == provider);
        offers.into_iter().min_by_key(|info| {
            let address = info.ip_address();
            (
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
            format!("; FI_PROVIDER={names} hides all others, so add it there")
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
        let wish = |name: &str| Wish { provider: Some(name.into()), address: None, job: [0; 16] };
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
