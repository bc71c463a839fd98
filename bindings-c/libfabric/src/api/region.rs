//! `fi_mr_*`. Local buffers need no registration, so only a region that peers may access is more
//! than a handle.

use std::ffi::{c_int, c_void};

use spinwire_fabric_abi::*;

use super::arguments::only_buffer;
use super::object::{Object, allow_flags, closed_by, head, refusing, status};
use crate::library::refuse;

static BASE: fi_ops = fi_ops { bind: Some(bind), control: Some(control), ..closed_by(close) };

pub static OPS: fi_ops_mr = fi_ops_mr {
    reg: Some(register),
    regv: Some(register_vector),
    regattr: Some(register_by_attributes),
    ..refusing()
};

unsafe extern "C" fn register(
    domain: *mut fid,
    start: *const c_void,
    iov_len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    let memory = iovec { iov_base: start.cast_mut(), iov_len };
    // SAFETY: it asks the same of its caller.
    unsafe { register_vector(domain, &memory, 1, access, offset, key, flags, out, context) }
}

unsafe extern "C" fn register_vector(
    domain: *mut fid,
    mr_iov: *const iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    let attr = fi_mr_attr::ZERO;
    let attr = fi_mr_attr { mr_iov, iov_count, access, offset, requested_key, context, ..attr };
    // SAFETY: it asks the same of its caller.
    unsafe { register_by_attributes(domain, &attr, flags, out) }
}

unsafe extern "C" fn register_by_attributes(
    domain: *mut fid,
    attr: *const fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> c_int {
    // SAFETY: the domain is open, `attr` is valid, `out` is writable, and the memory lasts until
    // the region is closed. Only the fields of every version are read.
    status(|| unsafe {
        allow_flags(c"fi_mr_reg", flags, 0)?;
        let domain = Object::<fid_domain>::at(domain.cast());
        let (index, key) = domain.control(|state, _| {
            let access = (*attr).access & state.regions.offered;
            if access != 0 && (*attr).offset != 0 {
                return Err(refuse(FI_EINVAL, c"fi_mr_reg", format_args!("offset must be 0")));
            }
            let count = if access == 0 { 0 } else { (*attr).iov_count };
            state.register(only_buffer((*attr).mr_iov, count)?, access, (*attr).requested_key)
        })?;
        let fid = head(FI_CLASS_MR, (*attr).context, &BASE);
        let region = fid_mr { fid, mem_desc: std::ptr::null_mut(), key };
        *out = Object::create(region, &domain.domain, index);
        Ok(())
    })
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    // SAFETY: this table is a region's.
    unsafe { Object::<fid_mr>::close(fid, |state, region| state.deregister(region)) }
}

/// A region is open on every endpoint of its domain already.
unsafe extern "C" fn bind(_: *mut fid, other: *mut fid, _: u64) -> c_int {
    // SAFETY: `other` is null or an open object.
    match unsafe { other.as_ref() }.map(|other| other.fclass) {
        Some(FI_CLASS_EP) => 0,
        _ => -refuse(FI_EINVAL, c"fi_mr_bind", format_args!("FI_RMA_EVENT is not offered")),
    }
}

extern "C" fn control(_: *mut fid, command: c_int, _: *mut c_void) -> c_int {
    if matches!(command, FI_ENABLE | FI_REFRESH) { 0 } else { -FI_ENOSYS }
}
