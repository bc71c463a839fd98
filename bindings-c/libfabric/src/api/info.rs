//! `fi_getinfo`.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};

use spinwire_fabric_abi::*;

use super::arguments::entries;
use super::object::status;
use crate::library::{allocate_info, log, refuse};
use crate::offer::{self, Attributes, NAME, NAME_BYTES};
use crate::place::{self, Place};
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
        let asked = Question { api, node: text(node), service: text(service), flags, hints };
        let Answer { attributes, source, dest } = asked.answer(&settings).map_err(|why| {
            log(FI_LOG_INFO, c"fi_getinfo", format_args!("hints turned down: {why}"));
            FI_ENODATA
        })?;
        let Attributes { tx, rx, ep, domain, .. } = attributes;
        let info = allocate_info().ok_or(FI_ENOMEM)?;
        info.caps = attributes.info.caps;
        (*info.tx_attr, *info.rx_attr, *info.ep_attr) = (tx, rx, ep);
        *info.domain_attr = fi_domain_attr { name: libc::strdup(NAME.as_ptr()), ..domain };
        (*info.fabric_attr).name = libc::strdup(NAME.as_ptr());
        (info.src_addr, info.src_addrlen) = allocate_name(&source.to_bytes());
        if let Some(dest) = dest {
            (info.dest_addr, info.dest_addrlen) = allocate_name(&dest);
        }
        *out = info;
        Ok(())
    })
}

struct Question<'a> {
    api: u32,
    node: Option<Cow<'a, str>>,
    service: Option<Cow<'a, str>>,
    flags: u64,
    hints: Attributes,
}

struct Answer {
    attributes: Attributes,
    source: Place,
    dest: Option<Vec<u8>>,
}

impl Question<'_> {
    /// # Safety
    /// The pointers in the hints must each be null or valid.
    unsafe fn answer(&self, settings: &Settings) -> Result<Answer, String> {
        let Self { hints, .. } = self;
        let (node, service) = (self.node.as_deref(), self.service.as_deref());
        // SAFETY: as promised.
        unsafe {
            let is_other = |name: *mut c_char| !name.is_null() && CStr::from_ptr(name) != NAME;
            if hints.info.fabric_attr.as_ref().is_some_and(|fabric| is_other(fabric.name)) {
                return Err("fabric_attr->name is not \"spinwire\"".into());
            }
            if is_other(hints.domain.name) {
                return Err("domain_attr->name is not \"spinwire\"".into());
            }
            let attributes = offer::answer(self.api, hints, settings)?;
            let is_source = self.flags & FI_SOURCE != 0;
            let source =
                if is_source { Place::find(node, service)? } else { place_in(&hints.info)? };
            let dest = match service.filter(|_| !is_source) {
                Some(service) => Some(place::name_at(node, service)?.to_bytes()),
                // A host alone is no endpoint, and every host is reached in the same way.
                None if node.is_some() && !is_source => Place::find(node, None).map(|_| None)?,
                None if hints.info.dest_addr.is_null() => None,
                None => Some(entries(hints.info.dest_addr.cast(), NAME_BYTES).to_vec()),
            };
            Ok(Answer { attributes, source, dest })
        }
    }
}

/// Where an endpoint of this description is to listen.
///
/// # Safety
/// `src_addr` must be null, or have its length.
pub unsafe fn place_in(info: &fi_info) -> Result<Place, String> {
    if info.src_addr.is_null() {
        return Ok(Place::default());
    }
    // SAFETY: as promised.
    let place = Place::from_bytes(unsafe { entries(info.src_addr.cast(), info.src_addrlen) });
    place.ok_or("src_addr is not from fi_getinfo; an endpoint chooses its own name".into())
}

/// # Safety
/// `start` must be null or a string that outlasts the result.
pub unsafe fn text<'a>(start: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: as promised.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy())
}

/// A copy that libfabric can free, padded with zeros, and its length. Both are 0 without memory.
fn allocate_name(name: &[u8]) -> (*mut c_void, usize) {
    // SAFETY: the copy has room for the longest name.
    unsafe {
        let copy = libc::calloc(1, NAME_BYTES);
        if copy.is_null() {
            return (copy, 0);
        }
        copy.copy_from(name.as_ptr().cast(), name.len().min(NAME_BYTES));
        (copy, NAME_BYTES)
    }
}
