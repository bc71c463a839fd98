//! The part of PMIx's binary interface that is used. A test compares it with `pmix.h`.

use std::ffi::{CStr, c_char, c_int, c_void};

use static_assertions::const_assert_eq;

pub type Status = c_int;

pub const SUCCESS: Status = 0;
/// A non-blocking call is already done, and will not call back.
pub const OPERATION_SUCCEEDED: Status = -157;

pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;

pub const GLOBAL: u8 = 3;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;

pub const JOB_SIZE: &CStr = c"pmix.job.size";
pub const COLLECT_DATA: &CStr = c"pmix.collect";

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Process {
    pub namespace: [u8; 256],
    pub rank: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes {
    pub start: *mut u8,
    pub len: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bytes: Bytes,
    /// As large and as aligned as the members that are left out.
    pub whole: [u64; 3],
}

#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

const_assert_eq!(size_of::<Process>(), 260);
const_assert_eq!(size_of::<Value>(), 32);
const_assert_eq!(size_of::<Info>(), 552);
const_assert_eq!(memoffset::offset_of!(Info, value), 520);

pub type OnDone = unsafe extern "C" fn(Status, *mut c_void);
pub type OnValue = unsafe extern "C" fn(Status, *mut Value, *mut c_void);

pub type Init = unsafe extern "C" fn(*mut Process, *const Info, usize) -> Status;
/// Releases return `int` or `bool`, which agree in the low byte.
pub type Initialized = unsafe extern "C" fn() -> u8;
pub type Finalize = unsafe extern "C" fn(*const Info, usize) -> Status;
pub type Put = unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status;
pub type Commit = unsafe extern "C" fn() -> Status;
pub type FenceLater =
    unsafe extern "C" fn(*const Process, usize, *const Info, usize, OnDone, *mut c_void) -> Status;
pub type Get = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const Info,
    usize,
    *mut *mut Value,
) -> Status;
pub type GetLater = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const Info,
    usize,
    OnValue,
    *mut c_void,
) -> Status;
pub type ErrorString = unsafe extern "C" fn(Status) -> *const c_char;

/// Prints the declarations above as C assertions, which `tests/steps/80-launchers` compiles against
/// the real `pmix.h`.
#[cfg(test)]
#[test]
fn layout_as_c() {
    use memoffset::offset_of;
    let data = offset_of!(Value, data);
    let sizes = [
        ("sizeof(pmix_status_t)", size_of::<Status>()),
        ("sizeof(pmix_scope_t)", size_of_val(&GLOBAL)),
        ("sizeof(pmix_data_type_t)", size_of_val(&BOOL)),
        ("sizeof(pmix_rank_t)", size_of_val(&RANK_WILDCARD)),
        ("sizeof(pmix_proc_t)", size_of::<Process>()),
        ("offsetof(pmix_proc_t, rank)", offset_of!(Process, rank)),
        ("sizeof(pmix_value_t)", size_of::<Value>()),
        ("_Alignof(pmix_value_t)", align_of::<Value>()),
        ("offsetof(pmix_value_t, type)", offset_of!(Value, kind)),
        ("offsetof(pmix_value_t, data.flag)", data),
        ("offsetof(pmix_value_t, data.uint32)", data),
        ("offsetof(pmix_value_t, data.bo.bytes)", data + offset_of!(Bytes, start)),
        ("offsetof(pmix_value_t, data.bo.size)", data + offset_of!(Bytes, len)),
        ("sizeof(pmix_info_t)", size_of::<Info>()),
        ("offsetof(pmix_info_t, flags)", offset_of!(Info, flags)),
        ("offsetof(pmix_info_t, value)", offset_of!(Info, value)),
    ];
    let constants: [(_, i64); 7] = [
        ("PMIX_SUCCESS", SUCCESS.into()),
        ("PMIX_OPERATION_SUCCEEDED", OPERATION_SUCCEEDED.into()),
        ("PMIX_BOOL", BOOL.into()),
        ("PMIX_UINT32", UINT32.into()),
        ("PMIX_BYTE_OBJECT", BYTE_OBJECT.into()),
        ("PMIX_GLOBAL", GLOBAL.into()),
        ("PMIX_RANK_WILDCARD", RANK_WILDCARD.into()),
    ];
    assert!(size_of::<Bytes>() <= size_of::<[u64; 3]>(), "`whole` covers the union");
    let numbers = sizes.map(|(name, size)| (name, size as i64)).into_iter().chain(constants);
    for (name, value) in numbers {
        println!("_Static_assert(({name}) == {value}, \"{name}\");");
    }
    for (name, text) in [("PMIX_JOB_SIZE", JOB_SIZE), ("PMIX_COLLECT_DATA", COLLECT_DATA)] {
        println!("_Static_assert(__builtin_strcmp({name}, {text:?}) == 0, \"{name}\");");
    }
}
