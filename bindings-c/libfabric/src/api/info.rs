//! `fi_getinfo`.

use std::ffi::{CStr, c_char, c_int};

use spinwire_fabric_abi::*;

use super::object::status;
use crate::library::{allocate_info, log, refuse};
use crate::offer::{self, Attributes, NAME, NAME_BYTES};
use crate::settings::Settings;

/// libfabric's own mark on a query from a provider that would layer itself over us.
const FROM_LAYER: u64 = 1 << 59;

/// # Safety
/// `info` and its attributes must each be null or valid.
pub unsafe fn read(info: *const fi_info) -> Attributes {
    // SAFETY: as promised.
    unsafe {
        let Some(&info) = info.as_ref() else { return Attributes::default() };
        Attributes {
            info,
            tx: info.tx_attr.as_ref().copied().unwrap_or_default(),
            rx: info.rx_attr.as_ref().copied().unwrap_or_default(),
            ep: info.ep_attr.as_ref().copied().unwrap_or_default(),
            domain: info.domain_attr.as_ref().copied().unwrap_or_default(),
        }
    }
}

pub unsafe extern "C" fn getinfo(
    api: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> c_int {
    // SAFETY: libfabric passes valid hints, and frees each part of the answer with `free`.
    status(|| unsafe {
        if flags & FROM_LAYER != 0 {
            return Err(FI_ENODATA);
        }
        let hints = read(hints);
        let settings = Settings::read()
            .map_err(|error| refuse(FI_ENODATA, c"fi_getinfo", format_args!("{error}")))?;
        let is_other = |name: *mut c_char| !name.is_null() && CStr::from_ptr(name) != NAME;
        let answer = if !node.is_null() || !service.is_null() {
            Err("node or service is given, but peers are named only by fi_getname".into())
        } else if hints.info.fabric_attr.as_ref().is_some_and(|fabric| is_other(fabric.name)) {
            Err("fabric_attr->name is not \"spinwire\"".into())
        } else if is_other(hints.domain.name) {
            Err("domain_attr->name is not \"spinwire\"".into())
        } else {
            offer::answer(api, &hints, settings.requests)
        };
        let answer = answer.map_err(|why| {
            log(FI_LOG_INFO, c"fi_getinfo", format_args!("hints turned down: {why}"));
            FI_ENODATA
        })?;

        let info = allocate_info().ok_or(FI_ENOMEM)?;
        info.caps = answer.info.caps;
        (*info.tx_attr, *info.rx_attr, *info.ep_attr) = (answer.tx, answer.rx, answer.ep);
        *info.domain_attr = fi_domain_attr { name: libc::strdup(NAME.as_ptr()), ..answer.domain };
        (*info.fabric_attr).name = libc::strdup(NAME.as_ptr());
        if !hints.info.dest_addr.is_null() {
            info.dest_addr = libc::malloc(NAME_BYTES);
            if !info.dest_addr.is_null() {
                info.dest_addr.copy_from(hints.info.dest_addr, NAME_BYTES);
                info.dest_addrlen = NAME_BYTES;
            }
        }
        *out = info;
        Ok(())
    })
}
