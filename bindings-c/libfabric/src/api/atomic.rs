//! Atomics, each on one integer of 32 or 64 bits.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use spinwire::op::Destination;
use spinwire::op::windows::{Update, Verb};
use spinwire_fabric_abi::*;

use super::arguments::{Flags, calls, entries};
use super::object::{Object, status};
use super::rma::only_place;
use crate::Result;
use crate::library::refuse;
use crate::state::Access;

pub static OPS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    readwrite: Some(fetch),
    readwritev: Some(fetchv),
    readwritemsg: Some(fetchmsg),
    compwrite: Some(compare),
    compwritev: Some(comparev),
    compwritemsg: Some(comparemsg),
    writevalid: Some(is_valid::<0>),
    readwritevalid: Some(is_valid::<FI_FETCH_ATOMIC>),
    compwritevalid: Some(is_valid::<FI_COMPARE_ATOMIC>),
};

/// What an operation does, without its operands. `family` is as for `fi_query_atomic`.
fn update_for(datatype: u32, op: u32, family: u64) -> Result<Update> {
    let (bytes, is_signed) = match datatype {
        FI_INT32 | FI_UINT32 => (4, datatype == FI_INT32),
        FI_INT64 | FI_UINT64 => (8, datatype == FI_INT64),
        _ => return Err(FI_EOPNOTSUPP),
    };
    let verb = match op {
        FI_CSWAP if family == FI_COMPARE_ATOMIC => Verb::CompareSwap,
        _ if family == FI_COMPARE_ATOMIC => return Err(FI_EOPNOTSUPP),
        FI_ATOMIC_READ if family == FI_FETCH_ATOMIC => Verb::Load,
        FI_ATOMIC_WRITE => Verb::Swap,
        FI_MIN if is_signed => Verb::SignedMin,
        FI_MAX if is_signed => Verb::SignedMax,
        FI_MIN => Verb::Min,
        FI_MAX => Verb::Max,
        FI_SUM => Verb::Add,
        FI_PROD => Verb::Multiply,
        FI_LOR => Verb::LogicalOr,
        FI_LAND => Verb::LogicalAnd,
        FI_LXOR => Verb::LogicalXor,
        FI_BOR => Verb::Or,
        FI_BAND => Verb::And,
        FI_BXOR => Verb::Xor,
        _ => return Err(FI_EOPNOTSUPP),
    };
    Ok(Update { fetches: family != 0, ..Update::new(verb, bytes, 0, 0) })
}

unsafe extern "C" fn is_valid<const FAMILY: u64>(
    _: *mut fid_ep,
    datatype: u32,
    op: u32,
    count: *mut usize,
) -> c_int {
    // SAFETY: `count` is writable.
    status(|| update_for(datatype, op, FAMILY).map(|_| unsafe { *count = 1 }))
}

pub unsafe extern "C" fn query(
    _: *mut fid_domain,
    datatype: u32,
    op: u32,
    attr: *mut fi_atomic_attr,
    flags: u64,
) -> c_int {
    status(|| {
        let size = match flags {
            0 | FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC => update_for(datatype, op, flags)?.bytes(),
            _ if flags & FI_TAGGED != 0 => return Err(FI_EOPNOTSUPP),
            _ => return Err(FI_EBADFLAGS),
        };
        // SAFETY: `attr` is writable.
        unsafe { *attr = fi_atomic_attr { count: 1, size } };
        Ok(())
    })
}

/// Where a call has its operand, its expected value or its result.
#[derive(Clone, Copy)]
enum Element {
    Absent,
    Array(Bytes, usize),
    Vector(*const fi_ioc, usize),
}
use Element::{Absent, Array, Vector};

impl Element {
    /// # Safety
    /// A vector must have its count of entries.
    unsafe fn place(self) -> Result<*mut u8> {
        let (start, count) = match self {
            Absent => (null(), 0),
            Array(start, count) => (start, count),
            // SAFETY: as promised.
            Vector(vector, len) => unsafe { entries(vector, len) }
                .iter()
                .filter(|entry| entry.count > 0)
                .fold((null(), 0usize), |(_, sum), it| (it.addr, sum.saturating_add(it.count))),
        };
        match count {
            1 if !start.is_null() => Ok(start.cast_mut().cast()),
            0 | 1 => Err(refuse(FI_EINVAL, c"atomic", format_args!("it has no element"))),
            _ => Err(refuse(FI_EMSGSIZE, c"atomic", format_args!("the count must be 1"))),
        }
    }

    /// # Safety
    /// As for [`place`](Self::place), and the element must have so many bytes.
    unsafe fn value(self, bytes: usize) -> Result<u64> {
        let mut word = [0; 8];
        // SAFETY: as promised.
        unsafe { word.as_mut_ptr().copy_from(self.place()?, bytes) };
        Ok(u64::from_le_bytes(word))
    }
}

/// # Safety
/// The endpoint must be open, and the elements must last as libfabric's manual says.
unsafe fn start(
    endpoint: *mut fid_ep,
    [operand, expected, result]: [Element; 3],
    (dest, address, key): (fi_addr_t, u64, u64),
    (datatype, op): (u32, u32),
    (data, context): (u64, Opaque),
    flags: Flags,
) -> Result<usize> {
    let (family, kind) = match (expected, result) {
        (_, Absent) => (0, FI_ATOMIC | FI_WRITE),
        (Absent, _) => (FI_FETCH_ATOMIC, FI_ATOMIC | FI_READ),
        _ => (FI_COMPARE_ATOMIC, FI_ATOMIC | FI_READ),
    };
    let (mut update, mut old) = (update_for(datatype, op, family)?, Destination::EMPTY);
    // SAFETY: as promised.
    unsafe {
        if update.verb != Verb::Load {
            update.value = operand.value(update.bytes())?;
        }
        if update.verb == Verb::CompareSwap {
            update.expected = expected.value(update.bytes())?;
        }
        if update.fetches {
            old = Destination::from_raw(result.place()?, update.bytes());
        }
        Object::at(endpoint).with(|state, port| {
            let port = &mut state.ports[port];
            let flags = flags.resolve(c"atomic", kind, &port.tx, port.tx.default_flags)?;
            let offset = state.regions.offset_of(address, key);
            port.update(Access { dest, offset, key, data, context, flags }, update, old).map(|()| 0)
        })
    }
}

/// # Safety
/// As for [`start`], and the message must be valid.
unsafe fn start_message(
    endpoint: *mut fid_ep,
    message: *const fi_msg_atomic,
    [expected, result]: [Element; 2],
    flags: u64,
) -> Result<usize> {
    // SAFETY: as promised.
    unsafe {
        let fi_msg_atomic { msg_iov, iov_count, addr, datatype, op, context, data, .. } = *message;
        let place = only_place(c"atomic", (*message).rma_iov, (*message).rma_iov_count)?;
        let (elements, place) =
            ([Vector(msg_iov, iov_count), expected, result], (addr, place.addr, place.key));
        start(endpoint, elements, place, (datatype, op), (data, context), Flags::Given(flags))
    }
}

type Bytes = *const c_void;
type Opaque = *mut c_void;
type Descriptors = *mut Opaque;

calls! {
    start:
    write(
        at: Bytes, count: usize, _: Opaque,
        dest: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) => (
        [Array(at, count), Absent, Absent],
        (dest, addr, key), (datatype, op), (0, context), Flags::Defaults
    );
    writev(
        at: *const fi_ioc, _: Descriptors, len: usize,
        dest: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) => (
        [Vector(at, len), Absent, Absent],
        (dest, addr, key), (datatype, op), (0, context), Flags::Defaults
    );
    inject(at: Bytes, count: usize, dest: u64, addr: u64, key: u64, datatype: u32, op: u32) => (
        [Array(at, count), Absent, Absent],
        (dest, addr, key), (datatype, op), (0, null_mut()), Flags::Inject
    );
    fetch(
        at: Bytes, count: usize, _: Opaque, result: Opaque, _: Opaque,
        dest: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) => (
        [Array(at, count), Absent, Array(result, count)],
        (dest, addr, key), (datatype, op), (0, context), Flags::Defaults
    );
    fetchv(
        at: *const fi_ioc, _: Descriptors, len: usize,
        result: *mut fi_ioc, _: Descriptors, result_len: usize,
        dest: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) => (
        [Vector(at, len), Absent, Vector(result, result_len)],
        (dest, addr, key), (datatype, op), (0, context), Flags::Defaults
    );
    compare(
        at: Bytes, count: usize, _: Opaque, expected: Bytes, _: Opaque, result: Opaque, _: Opaque,
        dest: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) => (
        [Array(at, count), Array(expected, count), Array(result, count)],
        (dest, addr, key), (datatype, op), (0, context), Flags::Defaults
    );
    comparev(
        at: *const fi_ioc, _: Descriptors, len: usize,
        expected: *const fi_ioc, _: Descriptors, expected_len: usize,
        result: *mut fi_ioc, _: Descriptors, result_len: usize,
        dest: u64, addr: u64, key: u64, datatype: u32, op: u32, context: Opaque
    ) => (
        [Vector(at, len), Vector(expected, expected_len), Vector(result, result_len)],
        (dest, addr, key), (datatype, op), (0, context), Flags::Defaults
    );
}

calls! {
    start_message:
    writemsg(message: *const fi_msg_atomic, flags: u64) => (message, [Absent, Absent], flags);
    fetchmsg(
        message: *const fi_msg_atomic, result: *mut fi_ioc, _: Descriptors, len: usize, flags: u64
    ) => (message, [Absent, Vector(result, len)], flags);
    comparemsg(
        message: *const fi_msg_atomic, expected: *const fi_ioc, _: Descriptors, expected_len: usize,
        result: *mut fi_ioc, _: Descriptors, len: usize, flags: u64
    ) => (message, [Vector(expected, expected_len), Vector(result, len)], flags);
}
