//! The domain, and memory regions. Buffers need no registration, so a region is only a handle.

use std::ffi::{c_int, c_void};

use spinwire_fabric_abi::*;

use super::object::{Domain, Object, allow_flags, closed_by, head, refusing, status, table};
use super::{address_vector, counter, endpoint, info, queue};

static DOMAIN: fi_ops = closed_by(close);
static DOMAIN_OPS: fi_ops_domain = fi_ops_domain {
    av_open: Some(address_vector::open),
    cq_open: Some(queue::open),
    endpoint: Some(endpoint::open),
    cntr_open: Some(counter::open),
    ..refusing()
};
static REGION: fi_ops = closed_by(close_region);
static REGION_OPS: fi_ops_mr = fi_ops_mr {
    reg: Some(register::<c_void>),
    regv: Some(register::<iovec>),
    regattr: Some(register_by_attributes),
    ..refusing()
};

pub unsafe extern "C" fn open(
    _: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    context: *mut c_void,
) -> c_int {
    // SAFETY: `info` is valid, and `out` is writable.
    status(|| unsafe {
        let fid = head(FI_CLASS_DOMAIN, context, &DOMAIN);
        let domain = fid_domain { fid, ops: table(&DOMAIN_OPS), mr: table(&REGION_OPS) };
        *out = Object::create(domain, &Domain::new(info::read(info).domain.threading), 0);
        Ok(())
    })
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    // SAFETY: this table is a domain's.
    unsafe {
        Object::<fid_domain>::close(fid, |state, _| state.is_empty().then_some(()).ok_or(FI_EBUSY))
    }
}

unsafe extern "C" fn register<Memory>(
    domain: *mut fid,
    _: *const Memory,
    _: usize,
    access: u64,
    _: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    let attr = fi_mr_attr { access, requested_key, context, ..fi_mr_attr::ZERO };
    // SAFETY: it asks the same of its caller.
    unsafe { register_by_attributes(domain, &attr, flags, out) }
}

unsafe extern "C" fn register_by_attributes(
    domain: *mut fid,
    attr: *const fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> c_int {
    // SAFETY: the domain is open, `attr` is valid, and `out` is writable.
    status(|| unsafe {
        allow_flags(c"fi_mr_reg", flags, 0)?;
        let domain = Object::<fid_domain>::at(domain.cast());
        let fid = head(FI_CLASS_MR, (*attr).context, &REGION);
        let region = fid_mr { fid, mem_desc: std::ptr::null_mut(), key: (*attr).requested_key };
        let index = domain.control(|state, _| state.regions.insert(()));
        *out = Object::create(region, &domain.domain, index);
        Ok(())
    })
}

unsafe extern "C" fn close_region(fid: *mut fid) -> c_int {
    // SAFETY: this table is a region's.
    unsafe { Object::<fid_mr>::close(fid, |state, at| state.regions.remove(at).ok_or(FI_EINVAL)) }
}
