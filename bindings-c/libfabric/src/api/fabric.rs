//! The fabric.

use std::ffi::{c_int, c_void};

use spinwire_fabric_abi::*;

use super::object::{closed_by, head, refusing, table};
use super::{domain, events};

static BASE: fi_ops = closed_by(free::<fid_fabric>);

static OPS: fi_ops_fabric =
    fi_ops_fabric { domain: Some(domain::open), eq_open: Some(events::open), ..refusing() };

pub unsafe extern "C" fn open(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    // libfabric fills the version in.
    let fabric =
        fid_fabric { fid: head(FI_CLASS_FABRIC, context, &BASE), ops: table(&OPS), api_version: 0 };
    // SAFETY: `out` is writable.
    unsafe { *out = Box::into_raw(Box::new(fabric)) };
    0
}

/// Closes an object that belongs to no domain.
pub(super) unsafe extern "C" fn free<Whole>(fid: *mut fid) -> c_int {
    // SAFETY: it was boxed with this type, and nothing of ours points to it.
    drop(unsafe { Box::from_raw(fid.cast::<Whole>()) });
    0
}
