//! An endpoint's settings, with the defaults that suit MPI.

use spinwire::{Config, Origin};

/// Every peer is a guest here, and MPI programs keep many requests open.
pub struct Settings {
    pub config: Config,
    pub requests: usize,
}

impl Settings {
    pub fn read() -> spinwire::Result<Self> {
        let mut config = Config::new();
        for setting in config.settings()? {
            match (setting.name, setting.origin) {
                ("requests", Origin::Default) => config.set("requests", "32768")?,
                ("guests", Origin::Default) => config.set("guests", "16384")?,
                _ => continue,
            };
        }
        let settings = config.settings()?;
        let value = |name| &settings.iter().find(|row| row.name == name).expect("it exists").value;
        Ok(Self { requests: value("requests").parse().expect("a standard form"), config })
    }
}
