//! Settings given in code.

use std::pin::Pin;

use crate::bridge::ffi::Collector;
use crate::failure::{attempt, fetch};
use crate::types::Text;

#[derive(Clone, Default)]
pub struct Choices(pub spinwire_foreign::Choices);

/// A copy of null has nothing set.
pub unsafe fn config_copy(original: *const Choices) -> *mut Choices {
    // SAFETY: the header's promise.
    Box::into_raw(Box::new(unsafe { original.as_ref() }.cloned().unwrap_or_default()))
}

pub unsafe fn config_free(config: *mut Choices) {
    // SAFETY: it came from `config_copy`, and the header gives it up.
    drop(unsafe { Box::from_raw(config) });
}

pub fn config_set(config: &mut Choices, name: &Text, value: &Text) -> bool {
    attempt(|| {
        config.0.settings.set(name.as_str("name")?, value.as_str("value")?)?;
        Ok(())
    })
}

pub fn config_set_shared(config: &mut Choices, shared: bool) {
    config.0.shared = shared;
}

pub fn config_footprint(config: &Choices, size: u32, out: &mut usize) -> bool {
    fetch(out, || Ok(config.0.settings.footprint(size)?))
}

/// Gives each setting's name, value, origin, default and meaning in turn.
pub fn config_settings(config: &Choices, mut out: Pin<&mut Collector>) -> bool {
    attempt(|| {
        for setting in config.0.settings.settings()? {
            out.as_mut().give(setting.name, 0);
            out.as_mut().give(setting.value, 0);
            out.as_mut().give(setting.origin.to_string(), 0);
            out.as_mut().give(setting.default, 0);
            out.as_mut().give(setting.meaning, 0);
        }
        Ok(())
    })
}
