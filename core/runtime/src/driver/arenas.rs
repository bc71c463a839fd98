//! The engine's memory.
#![allow(unsafe_code)]

use spinwire_engine::{Config, ConfigError, Engine};

use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Mapping, check_headroom};

pub(crate) struct Arenas {
    _pools: Mapping,
    /// The table of requests, once it has outgrown the pools.
    requests: Option<Mapping>,
    /// A kilobyte for each possible peer, of which only those with one-sided traffic touch theirs.
    traffic: Option<Mapping>,
}

fn map(bytes: usize, purpose: &str) -> Result<Mapping> {
    let memory = Mapping::private(bytes).and_then(|memory| check_headroom().map(|()| memory));
    memory.map_err(|cause| Error::system(&format!("map {bytes} bytes for {purpose}"), cause))
}

impl Arenas {
    /// The engine must be dropped first.
    pub fn with_engine(config: Config) -> Result<(Self, Engine<'static>)> {
        let bad_config = |cause: ConfigError| Error::new(ErrorKind::Settings, cause.to_string());
        config.validate().map_err(bad_config)?;
        let pools = map(config.arena_bytes(), "the pools")?;
        // SAFETY: the mapping has no other use, and the driver drops it after the engine.
        let engine = Engine::new(config, unsafe { pools.as_arena() }).map_err(bad_config)?;
        Ok((Self { _pools: pools, requests: None, traffic: None }, engine))
    }

    /// Call it before a link is made, or an access started.
    #[inline(always)]
    pub fn prepare_for_peers(&mut self, engine: &mut Engine<'static>) -> Result<()> {
        if self.traffic.is_some() { Ok(()) } else { self.map_traffic(engine) }
    }

    #[cold]
    fn map_traffic(&mut self, engine: &mut Engine<'static>) -> Result<()> {
        let memory = map(engine.config().traffic_bytes(), "links")?;
        // SAFETY: the mapping has no other use, and the driver drops it after the engine.
        engine.one_sided().make_traffic(unsafe { memory.as_arena() });
        self.traffic = Some(memory);
        Ok(())
    }

    /// Says whether there are more spare requests now.
    #[cold]
    pub(super) fn grow(&mut self, engine: &mut Engine<'static>) -> bool {
        let mut config = *engine.config();
        config.spare_requests = config.spare_requests.saturating_mul(4);
        let can_grow = config.request_slots() > engine.config().request_slots();
        let Some(Ok(memory)) = can_grow.then(|| Mapping::private(config.growth_bytes())) else {
            return false;
        };
        // SAFETY: the mapping has no other use, and is kept until the engine has left it.
        engine.grow(config.spare_requests, unsafe { memory.as_arena() });
        self.requests = Some(memory);
        true
    }
}
