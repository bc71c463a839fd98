//! Fabrics on which verbs is slow or absent, and the libfabric providers that drive them.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Fabric {
    Slingshot,
    OmniPath,
    Efa,
    TrueScale,
}

impl Fabric {
    /// Best first.
    pub const ALL: [Self; 4] = [Self::Slingshot, Self::OmniPath, Self::Efa, Self::TrueScale];

    pub(super) fn of_driver(driver: &str) -> Option<Self> {
        match driver {
            "cxi" => Some(Self::Slingshot),
            "hfi1" => Some(Self::OmniPath),
            "efa" => Some(Self::Efa),
            "qib" => Some(Self::TrueScale),
            _ => None,
        }
    }

    /// Best first.
    pub fn providers(self) -> &'static [&'static str] {
        match self {
            Self::Slingshot => &["cxi"],
            Self::OmniPath => &["psm2", "opx"],
            Self::Efa => &["efa"],
            Self::TrueScale => &["psm"],
        }
    }

    /// Whether it is some fabric's own provider. That of Intel Ethernet, `psm3`, is one too,
    /// though no device selects it.
    pub fn is_native(provider: &str) -> bool {
        provider == "psm3" || Self::ALL.iter().any(|fabric| fabric.providers().contains(&provider))
    }

    /// What goes before the reason why a provider does not work.
    pub fn need(self, device: &str) -> String {
        format!("{device} ({self}) needs libfabric's provider {}", self.providers().join(" or "))
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Slingshot => "Slingshot",
            Self::OmniPath => "Omni-Path",
            Self::Efa => "EFA",
            Self::TrueScale => "True Scale",
        })
    }
}
