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

    /// What to say when none of its providers works.
    pub fn advice(self, device: &str) -> String {
        let remedy = match self {
            Self::Slingshot => "HPE's libfabric, or libfabric 1.21 or newer built with libcxi",
            Self::OmniPath => "a libfabric built with one of them, and libpsm2 for psm2",
            Self::Efa => "the libfabric of AWS's EFA installer, or another built with efa",
            Self::TrueScale => "libfabric 1.18 or older, built with libpsm-infinipath",
        };
        let providers = self.providers().join(" or ");
        format!("{device} ({self}) needs libfabric's provider {providers}; install {remedy}")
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
