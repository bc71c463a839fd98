//! The value of the settings `verbs_device` and `ofi_device`.

use super::value::{self, Parsed, Show};

/// RDMA devices, or single ports of them. An empty list allows all.
#[derive(Clone, Debug)]
pub struct Devices(Vec<(String, Option<u8>)>);

impl Devices {
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let entry = |word: &str| {
            let (name, port) = match word.split_once(':') {
                Some((name, port)) => (name, Some(port.parse().ok()?)),
                None => (word, None),
            };
            (value::is_name(name) && port != Some(0)).then(|| (name.to_owned(), port))
        };
        value::words(text).map(entry).collect::<Option<_>>().map(Self).ok_or_else(|| {
            "write a device such as `mlx5_0`, a port such as `mlx5_0:1`, or several with commas; \
             `spinwire info` lists them"
                .into()
        })
    }

    pub fn is_pinned(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether it allows any port of the device.
    pub fn allows_device(&self, device: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|(name, _)| name.eq_ignore_ascii_case(device))
    }

    pub fn allows(&self, device: &str, port: u8) -> bool {
        let names_it = |(name, only): &(String, Option<u8>)| {
            name.eq_ignore_ascii_case(device) && only.is_none_or(|only| only == port)
        };
        self.0.is_empty() || self.0.iter().any(names_it)
    }
}

impl Show for Devices {
    fn show(&self) -> String {
        let entries = self.0.iter().map(|(name, port)| match port {
            Some(port) => format!("{name}:{port}"),
            None => name.clone(),
        });
        entries.collect::<Vec<_>>().join(",")
    }
}
