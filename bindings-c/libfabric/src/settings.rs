//! An endpoint's settings, with the defaults that suit MPI.

use spinwire::{Config, Origin};

/// Every peer is a guest here, and MPI programs keep many requests and regions open.
pub struct Settings {
    pub config: Config,
    pub requests: usize,
    pub windows: usize,
}

impl Settings {
    pub fn read() -> spinwire::Result<Self> {
        let mut config = Config::new();
        for setting in config.settings()? {
            match (setting.name, setting.origin) {
                ("requests", Origin::Default) => config.set("requests", "32768")?,
                ("guests", Origin::Default) => config.set("guests", "16384")?,
                ("windows", Origin::Default) => config.set("windows", "65536")?,
                _ => continue,
            };
        }
        let settings = config.settings()?;
        let value = |name| &settings.iter().find(|row| row.name == name).expect("it exists").value;
        let [requests, windows] =
            ["requests", "windows"].map(|name| value(name).parse().expect("a standard form"));
        Ok(Self { config, requests, windows })
    }
}
