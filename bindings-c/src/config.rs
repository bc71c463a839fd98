//! Settings given in code.

use std::ffi::{c_char, c_int};

use spinwire::Setting;
use spinwire_foreign::Choices;

use crate::arguments::{Output, TextOutput, text};
use crate::codes::SPW_OK;
use crate::failure::{Failure, guard};

/// Settings. They outrank `SPINWIRE_*` variables, the settings file and the defaults.
#[derive(Default)]
pub struct spw_config(Choices);

impl spw_config {
    /// A copy of a configuration that is null or valid.
    pub(crate) unsafe fn or_default(config: *const Self) -> Choices {
        // SAFETY: the caller passes null, or what `spw_config_new` gave.
        unsafe { config.as_ref() }.map(|config| config.0.clone()).unwrap_or_default()
    }
}

/// Makes a configuration with nothing set. Free it with `spw_config_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_config_new(out: *mut *mut spw_config) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe { Output::required(out, "out") }?.set(Box::into_raw(Box::default())))
}

/// Sets one setting, spelled as in its variable: `spw_config_set(config, "transports", "shm")`.
///
/// An unknown name or a bad value is `SPW_ERR_SETTINGS`, and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_config_set(
    config: *mut spw_config,
    name: *const c_char,
    value: *const c_char,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (config, name, value) =
            unsafe { (config.as_mut(), text(name, "name")?, text(value, "value")?) };
        config.ok_or_else(|| Failure::null("config"))?.0.settings.set(name, value)?;
        Ok(SPW_OK)
    })
}

/// Chooses whether several threads may use the endpoint at once. It costs a lock in each call.
///
/// A thread that waits does not keep others from sending.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_config_set_shared(config: *mut spw_config, shared: bool) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { config.as_mut() }.ok_or_else(|| Failure::null("config"))?.0.shared = shared;
        Ok(SPW_OK)
    })
}

/// The bytes that an endpoint sets aside at start-up in a job of `size` ranks.
///
/// `config` may be NULL for the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_config_footprint(
    config: *const spw_config,
    size: u32,
    out: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (config, out) =
            unsafe { (spw_config::or_default(config), Output::required(out, "out")?) };
        out.set(config.settings.footprint(size)?)
    })
}

/// Every setting as an endpoint made now would have it, each on a line: `name = value (origin)`.
///
/// `config` may be NULL for the defaults. It fills `buf` as `spw_explain` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_config_settings(
    config: *const spw_config,
    buf: *mut c_char,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller's promise.
        let (config, out) =
            unsafe { (spw_config::or_default(config), TextOutput::new(buf, capacity, len)?) };
        let line = |Setting { name, value, origin, .. }| format!("{name} = {value} ({origin})\n");
        out.set(config.settings.settings()?.into_iter().map(line).collect::<String>())
    })
}

/// Frees a configuration; endpoints made with it are not affected. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spw_config_free(config: *mut spw_config) {
    if !config.is_null() {
        // SAFETY: it came from `spw_config_new`, and the caller gives it up.
        drop(unsafe { Box::from_raw(config) });
    }
}
