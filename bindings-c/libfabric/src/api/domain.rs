//! The domain.

use std::ffi::{c_int, c_void};

use spinwire_fabric_abi::*;

use super::object::{Domain, Object, allow_flags, closed_by, head, refusing, status, table};
use super::{address_vector, atomic, counter, endpoint, info, queue, region};
use crate::state::Regions;

static BASE: fi_ops = fi_ops { bind: Some(bind), ..closed_by(close) };

static OPS: fi_ops_domain = fi_ops_domain {
    av_open: Some(address_vector::open),
    cq_open: Some(queue::open),
    endpoint: Some(endpoint::open),
    cntr_open: Some(counter::open),
    query_atomic: Some(atomic::query),
    ..refusing()
};

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the fabric is open, `info` is valid, and `out` is writable.
    status(|| unsafe {
        let wanted = info::read(info);
        let regions = Regions::new(wanted.info.caps, wanted.domain.mr_mode);
        let domain = Domain::new((*fabric).api_version, wanted.domain.threading, regions);
        let fid = head(FI_CLASS_DOMAIN, context, &BASE);
        *out = Object::create(
            fid_domain { fid, ops: table(&OPS), mr: table(&region::OPS) },
            &domain,
            0,
        );
        Ok(())
    })
}

/// No call of a domain is asynchronous, so its event queue gets nothing.
unsafe extern "C" fn bind(_: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: `other` is null or an open object.
    let class = unsafe { other.as_ref() }.map(|other| other.fclass);
    status(|| {
        allow_flags(c"fi_domain_bind", flags, 0)?;
        (class == Some(FI_CLASS_EQ)).then_some(()).ok_or(FI_EINVAL)
    })
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    // SAFETY: this table is a domain's.
    unsafe {
        Object::<fid_domain>::close(fid, |state, _| state.is_empty().then_some(()).ok_or(FI_EBUSY))
    }
}
