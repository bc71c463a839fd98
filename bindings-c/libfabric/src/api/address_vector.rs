//! `fi_av_*`.

use std::ffi::{c_char, c_int, c_void};

use spinwire::Address;
use spinwire_fabric_abi::*;

use super::info::text;
use super::object::{
    Object, allow_flags, closed_by, count, head, refusing, status, table, write_text,
};
use crate::library::{log, refuse};
use crate::offer::NAME_BYTES;
use crate::place::name_at;
use crate::state::Book;

type Name = [u8; NAME_BYTES];

static BASE: fi_ops = closed_by(close);
static OPS: fi_ops_av = fi_ops_av {
    insert: Some(insert),
    insertsvc: Some(insert_service),
    remove: Some(remove),
    lookup: Some(look_up),
    straddr: Some(print),
    ..refusing()
};

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_av_attr,
    out: *mut *mut fid_av,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain is open, `attr` is null or valid, and `out` is writable.
    status(|| unsafe {
        let (domain, attr) = (Object::at(domain), attr.as_mut().ok_or(FI_EINVAL)?);
        allow_flags(c"fi_av_open", attr.flags, FI_SYMMETRIC)?;
        if !attr.name.is_null() || attr.rx_ctx_bits != 0 {
            let why = format_args!("neither name nor rx_ctx_bits is offered");
            return Err(refuse(FI_ENOSYS, c"fi_av_open", why));
        }
        if attr.r#type == FI_AV_UNSPEC {
            attr.r#type = FI_AV_TABLE;
        }
        let index = domain.control(|state, _| state.books.insert(Book::default()));
        let vector = fid_av { fid: head(FI_CLASS_AV, context, &BASE), ops: table(&OPS) };
        *out = Object::create(vector, &domain.domain, index);
        Ok(())
    })
}

unsafe extern "C" fn close(fid: *mut fid) -> c_int {
    // SAFETY: this table is an address vector's.
    unsafe {
        Object::<fid_av>::close(fid, |state, book| {
            if state.ports.iter_mut().any(|port| port.book == Some(book)) {
                return Err(FI_EBUSY);
            }
            state.books.remove(book).map(drop).ok_or(FI_EINVAL)
        })
    }
}

unsafe extern "C" fn insert(
    vector: *mut fid_av,
    names: *const c_void,
    len: usize,
    out: *mut fi_addr_t,
    flags: u64,
    errors: *mut c_void,
) -> c_int {
    // SAFETY: `names` has `len` entries, as have `out` unless null, and `errors` under its flag.
    count(|| unsafe {
        allow_flags(c"fi_av_insert", flags, FI_MORE | FI_SYNC_ERR)?;
        let vector = Object::at(vector);
        let mut inserted = 0;
        for at in 0..len {
            let name = &*names.cast::<Name>().add(at);
            let address = vector.control(|state, book| state.insert_name(book, name));
            if !out.is_null() {
                *out.add(at) = address.unwrap_or(FI_ADDR_NOTAVAIL);
            }
            if flags & FI_SYNC_ERR != 0 {
                *errors.cast::<c_int>().add(at) = address.err().unwrap_or(0);
            }
            inserted += usize::from(address.is_ok());
        }
        Ok(inserted)
    }) as c_int
}

unsafe extern "C" fn insert_service(
    vector: *mut fid_av,
    node: *const c_char,
    service: *const c_char,
    out: *mut fi_addr_t,
    flags: u64,
    errors: *mut c_void,
) -> c_int {
    // SAFETY: both strings are null or valid.
    let (node, service) = unsafe { (text(node), text(service).unwrap_or_default()) };
    let mut name = name_at(node.as_deref(), &service).map_or_else(
        |why| {
            log(FI_LOG_WARN, c"fi_av_insertsvc", format_args!("{why}"));
            Vec::new()
        },
        |address| address.to_bytes(),
    );
    // All zeros are no name, and are refused like any other.
    name.resize(NAME_BYTES, 0);
    // SAFETY: it asks the same of its caller.
    unsafe { insert(vector, name.as_ptr().cast(), 1, out, flags, errors) }
}

unsafe extern "C" fn remove(
    vector: *mut fid_av,
    addresses: *mut fi_addr_t,
    len: usize,
    flags: u64,
) -> c_int {
    // SAFETY: `addresses` has `len` entries.
    status(|| unsafe {
        allow_flags(c"fi_av_remove", flags, 0)?;
        Object::at(vector).control(|state, book| {
            (0..len).try_for_each(|at| state.remove_name(book, *addresses.add(at) as usize))
        })
    })
}

/// Writes as much of a name as fits, and its full length. Says whether all of it did.
///
/// # Safety
/// `out` must have `*len` bytes.
pub unsafe fn write_name(address: &Address, out: *mut c_void, len: *mut usize) -> bool {
    let mut name = address.to_bytes();
    name.resize(NAME_BYTES, 0);
    // SAFETY: as promised.
    unsafe {
        let room = len.replace(NAME_BYTES);
        if room > 0 {
            out.copy_from(name.as_ptr().cast(), room.min(NAME_BYTES));
        }
        room >= NAME_BYTES
    }
}

unsafe extern "C" fn look_up(
    vector: *mut fid_av,
    address: fi_addr_t,
    out: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: `out` has `*len` bytes.
    status(|| unsafe {
        Object::at(vector).control(|state, book| {
            write_name(state.books[book].get(address as usize).ok_or(FI_EINVAL)?, out, len);
            Ok(())
        })
    })
}

/// The text is for logs, so it leaves the key out.
unsafe extern "C" fn print(
    _: *mut fid_av,
    name: *const c_void,
    buffer: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: `name` is a whole name, and `buffer` has `*len` bytes.
    status(|| unsafe {
        let text = match Address::from_bytes(&*name.cast::<Name>()) {
            Ok(address) => format!("{address:?}"),
            Err(error) => error.to_string(),
        };
        write_text(text.as_bytes(), buffer, len.replace(text.len() + 1));
        Ok(())
    });
    buffer
}
