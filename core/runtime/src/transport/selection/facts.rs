//! What an endpoint says of itself once the other has proved the key.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ofi::OfiFacts;
use super::verbs::VerbsFacts;
use crate::hardware::{self, Device};
use crate::settings::{MAX_RAILS, Settings};
use crate::transport::TransportKind;
use crate::transport::shm::ShmFacts;

/// With a proof, this much fits one message of the handshake.
pub(crate) const MAX_BYTES: usize = 7500;

/// The longest reason that is sent, in bytes.
const MAX_WORDS: usize = 400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Facts {
    /// By the name of a transport, the setting that rules it out.
    pub exclusions: BTreeMap<String, String>,
    pub peer_timeout: Duration,
    /// The setting, unless it is `auto`.
    pub rails: Option<u32>,
    pub shm: ShmFacts,
    /// Empty over a local socket, where nothing needs it.
    pub host: Box<HostFacts>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct HostFacts {
    /// For words only: no choice depends on this or on `kernel`.
    pub name: String,
    pub kernel: Option<String>,
    /// Differs between the ranks of a host, so that they take different adapters.
    pub turn: u32,
    /// Where further TCP rails can be dialled.
    pub listening: Vec<SocketAddr>,
    pub verbs: VerbsFacts,
    pub ofi: OfiFacts,
}

impl HostFacts {
    pub const NO_VERBS_DEVICE: &str = "there is no InfiniBand or RoCE device";
    pub const NO_NEED_FOR_OFI: &str = "no device needs it, and no setting asks for it";

    pub fn survey(settings: &Settings, turn: u32) -> Self {
        let is_needed = [TransportKind::Verbs, TransportKind::Ofi]
            .into_iter()
            .any(|transport| settings.ban(transport).is_none());
        let devices = if is_needed { hardware::survey() } else { Vec::new() };
        Self::new(
            crate::sys::host::host_name(),
            crate::sys::host::kernel_id(),
            &devices,
            settings,
            turn,
        )
    }

    pub fn new(
        name: String,
        kernel: Option<String>,
        devices: &[Device],
        settings: &Settings,
        turn: u32,
    ) -> Self {
        let (verbs, ofi) =
            (VerbsFacts::new(devices, settings), OfiFacts::new(devices, settings, turn));
        Self { name, kernel, turn, listening: Vec::new(), verbs, ofi }
    }
}

impl Facts {
    pub fn new(settings: &Settings, shm: ShmFacts, host: HostFacts) -> Self {
        let ban = |kind: TransportKind| Some((kind.name().into(), brief(settings.ban(kind)?)));
        let exclusions = TransportKind::ALL.into_iter().filter_map(ban).collect();
        let (peer_timeout, rails) = (settings.peer_timeout, settings.rails.0);
        let mut facts = Self { exclusions, peer_timeout, rails, shm, host: Box::new(host) };
        while facts.bytes() > MAX_BYTES && facts.host.verbs.ends.pop().is_some() {}
        facts
    }

    /// The most rails that a link between the two may have; `None` if both leave that to us.
    pub fn rails_with(&self, other: &Self) -> Option<usize> {
        let most = self.rails.into_iter().chain(other.rails).min()?;
        Some((most as usize).clamp(1, MAX_RAILS))
    }

    pub(crate) fn bytes(&self) -> usize {
        serde_json::to_vec(self).expect("facts are plain data").len()
    }
}

pub(crate) fn brief(mut words: String) -> String {
    if let Some(end) = (MAX_WORDS..words.len()).find(|&end| words.is_char_boundary(end)) {
        words.replace_range(end.., "...");
    }
    words
}
