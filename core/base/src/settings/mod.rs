//! The settings, and where each came from.

mod devices;
mod fabric;
pub mod fuzz;
mod hints;
mod network;
mod rendezvous;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod transports;
mod unrelated;
mod value;

pub use devices::Devices;
pub use fabric::{Auto, MAX_RAILS, Partition};
pub use hints::{Hint, HintOverrides};
pub use network::Interfaces;
pub use rendezvous::Rendezvous;
use source::Assignment;
pub use source::Origin;
pub use table::Settings;
use table::TABLE;
pub use value::duration as parse_duration;
pub use value::{Progress, ReductionOrder, SingleCopy, Wait};

use crate::error::{Error, ErrorKind, Result};
use crate::kind::TransportKind;
use crate::message::Rank;

/// For probes and the like, which the setting `requests` does not count. More are made on demand.
const SPARE_REQUESTS: u32 = 32;

/// Settings given in code. They come before `SPINWIRE_*` variables, which come before the file
/// that `SPINWIRE_CONFIG` names, which comes before the defaults.
///
/// ```
/// # mod spinwire { pub use spinwire_base::{error::Error, settings::Config}; }
/// let mut config = spinwire::Config::new();
/// config.set("unmatched_bytes", "16 MiB")?.set("transports", "^verbs")?;
/// assert!(config.footprint(64)? > 16 << 20);
/// for setting in config.settings()? {
///     println!("{} = {} ({})", setting.name, setting.value, setting.origin);
/// }
/// # Ok::<(), spinwire::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config {
    assignments: Vec<Assignment>,
}

/// One setting as an endpoint would have it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Its name in code and in the settings file.
    pub name: &'static str,
    /// Its value, in a standard form that [`Config::set`] accepts. It is empty if there is none.
    /// That of `key` is never given.
    pub value: String,
    /// Where the value came from.
    pub origin: Origin,
    /// The value that it has if nothing sets it.
    pub default: &'static str,
    /// What it does.
    pub meaning: &'static str,
}

impl Config {
    /// No settings, which leaves all to variables, the settings file and the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a setting a value, written as in a variable. An empty value takes back an earlier one.
    /// An unknown name or a bad value is refused at once, and changes nothing.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Self> {
        let assignment = Assignment::new(name, value, Origin::Code)?;
        assignment.apply(&mut Settings::default())?;
        self.assignments.retain(|earlier| earlier.row != assignment.row);
        self.assignments.push(assignment);
        Ok(self)
    }

    /// Every setting as an endpoint made now would have it, in a fixed order.
    pub fn settings(&self) -> Result<Vec<Setting>> {
        Ok(self.resolve()?.list())
    }

    /// The bytes that an endpoint's pools take in a job of `size` ranks. Each link to a peer maps
    /// its own memory besides.
    pub fn footprint(&self, size: u32) -> Result<usize> {
        let engine = self.resolve()?.engine(0, size);
        engine.validate().map_err(|why| Error::new(ErrorKind::InvalidArgument, why.to_string()))?;
        Ok(engine.arena_bytes())
    }

    #[doc(hidden)]
    pub fn resolve(&self) -> Result<Settings> {
        self.resolve_over(&source::from_environment(std::env::vars_os())?)
    }

    fn resolve_over(&self, weaker: &[Assignment]) -> Result<Settings> {
        let mut settings = Settings::default();
        for assignment in weaker.iter().chain(&self.assignments) {
            assignment.apply(&mut settings)?;
        }
        Ok(settings)
    }
}

impl Settings {
    /// If a setting rules this transport out, words that name the setting and where it was made.
    pub fn exclusion(&self, transport: TransportKind) -> Option<String> {
        (!self.transports.allows(transport)).then(|| self.cite("transports"))
    }

    /// Whether any transport that begins with a TCP socket is allowed.
    pub fn uses_networks(&self) -> bool {
        use TransportKind::*;
        [Verbs, Ofi, Tcp].into_iter().any(|kind| self.exclusion(kind).is_none())
    }

    /// Like [`exclusion`](Self::exclusion), but it also heeds `require`.
    pub fn ban(&self, transport: TransportKind) -> Option<String> {
        let is_network = !matches!(transport, TransportKind::Loopback | TransportKind::Shm);
        let is_fallback = self.require.as_ref().is_some_and(|list| !list.allows(transport));
        self.exclusion(transport)
            .or_else(|| (is_network && is_fallback).then(|| self.cite("require")))
    }

    /// Whether the lists of transports call for libfabric even where no device does.
    pub fn asks_for_ofi(&self) -> bool {
        let lists = || self.require.iter().chain([&self.transports]);
        let rivals = [TransportKind::Verbs, TransportKind::Tcp].into_iter();
        match rivals.filter(|&rival| self.ban(rival).is_none()).count() {
            0 => true,
            1 => lists().any(|list| list.names(TransportKind::Ofi)),
            _ => false,
        }
    }

    /// Words that give the value and the origin of a setting, which must be in the table.
    pub fn cite(&self, name: &str) -> String {
        let row = &TABLE[known_row(name)];
        format!("the setting `{name}` is \"{}\" (from {})", (row.show)(self), self.origin(name))
    }

    /// Where the setting of this name, which must be in the table, got its value.
    pub fn origin(&self, name: &str) -> &Origin {
        &self.origins[known_row(name)]
    }

    pub fn list(&self) -> Vec<Setting> {
        let rows = TABLE.iter().zip(&self.origins);
        rows.map(|(row, origin)| Setting {
            name: row.name,
            value: (row.show)(self),
            origin: origin.clone(),
            default: row.default,
            meaning: row.meaning,
        })
        .collect()
    }

    pub fn engine(&self, rank: Rank, size: u32) -> spinwire_engine::Config {
        let mut engine = spinwire_engine::Config::new(rank, size);
        engine.requests = self.requests;
        engine.spare_requests = SPARE_REQUESTS;
        engine.guests = self.guests;
        engine.windows = self.windows;
        engine.defers_traffic = true;
        engine.quiet_channel = Some(crate::message::GROUP_CHANNEL);
        engine.has_layouts = true;
        engine.unmatched_messages = self.unmatched_messages;
        engine.unmatched_bytes = self.unmatched_bytes;
        engine
    }
}

fn known_row(name: &str) -> usize {
    source::row_named(name).expect("the setting is in the table")
}
