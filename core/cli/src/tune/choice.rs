//! What can be tuned, and one value for each. None of it changes a message's or a result's bits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spinwire::{Config, Setting};

const CACHE_HINTS: &str = "cache_hints";
const SINGLE_COPY: &str = "single_copy";

/// A cache hint or a setting, and the values to try, in their standard forms.
pub(super) struct Knob {
    pub name: &'static str,
    pub values: &'static [&'static str],
}

pub(super) const KNOBS: &[Knob] = &[
    Knob { name: "baton", values: &["off", "4096", "65536"] },
    Knob { name: "own", values: &["off", "on"] },
    Knob { name: "prefetch", values: &["off", "1024", "4096"] },
    Knob { name: "stream", values: &["off", "2048", "16384"] },
    Knob { name: "demote", values: &["off", "512", "4096"] },
    Knob { name: "reply", values: &["off", "512", "4096"] },
    Knob { name: "claim", values: &["off", "on"] },
    Knob { name: "bypass", values: &["off", "1536", "16384"] },
    Knob { name: SINGLE_COPY, values: &["auto", "always", "never"] },
];

/// Values by the names of knobs.
pub(super) type Values = BTreeMap<String, String>;

/// A hint that it does not name is left to the library.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Choice(pub Values);

impl Choice {
    pub fn of(settings: &[Setting]) -> Self {
        let values = settings.iter().flat_map(|setting| match setting.name {
            CACHE_HINTS => setting.value.split(',').filter_map(|it| it.split_once('=')).collect(),
            SINGLE_COPY => vec![(SINGLE_COPY, &*setting.value)],
            _ => Vec::new(),
        });
        Self(values.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.0.insert(name.into(), value.into());
        changed
    }

    fn settings(&self) -> [(&'static str, String); 2] {
        let hints = self.0.iter().filter(|(name, _)| *name != SINGLE_COPY);
        let hints: Vec<_> = hints.map(|(name, value)| format!("{name}={value}")).collect();
        [
            (CACHE_HINTS, if hints.is_empty() { "auto".into() } else { hints.join(", ") }),
            (SINGLE_COPY, self.0.get(SINGLE_COPY).map_or("auto".into(), Clone::clone)),
        ]
    }

    pub fn changes_from(&self, start: &Self) -> Vec<(&'static str, String)> {
        self.settings().into_iter().filter(|setting| !start.settings().contains(setting)).collect()
    }

    pub fn config(&self) -> spinwire::Result<Config> {
        let mut config = Config::new();
        for (name, value) in self.settings() {
            config.set(name, &value)?;
        }
        Ok(config)
    }

    /// With the library's own values for the rest.
    pub fn in_force(&self) -> spinwire::Result<Values> {
        let hints = spinwire::diagnosis::cache_hints(&self.config()?)?;
        Ok(self.0.clone().into_iter().chain(hints).collect())
    }
}
