//! Completion queues and counters.

use crate::*;

structs! {
    pub struct fid_cq {
        pub fid: fid,
        pub ops: *mut fi_ops_cq,
    }

    pub struct fi_ops_cq {
        pub size: usize,
        pub read: op!((cq: *mut fid_cq, buf: *mut c_void, count: usize) -> isize),
        pub readfrom: op!((
            cq: *mut fid_cq, buf: *mut c_void, count: usize, src_addr: *mut fi_addr_t
        ) -> isize),
        pub readerr: op!((cq: *mut fid_cq, buf: *mut fi_cq_err_entry, flags: u64) -> isize),
        pub sread: op!((
            cq: *mut fid_cq, buf: *mut c_void, count: usize, cond: *const c_void, timeout: c_int
        ) -> isize),
        pub sreadfrom: op!((
            cq: *mut fid_cq, buf: *mut c_void, count: usize, src_addr: *mut fi_addr_t,
            cond: *const c_void, timeout: c_int
        ) -> isize),
        pub signal: op!((cq: *mut fid_cq) -> c_int),
        pub strerror: op!((
            cq: *mut fid_cq, prov_errno: c_int, err_data: *const c_void, buf: *mut c_char,
            len: usize
        ) -> *const c_char),
    }

    pub struct fi_cq_attr {
        pub size: usize,
        pub flags: u64,
        pub format: u32,
        pub wait_obj: u32,
        pub signaling_vector: c_int,
        pub wait_cond: u32,
        pub wait_set: *mut c_void,
    }

    pub struct fi_cq_entry {
        pub op_context: *mut c_void,
    }

    pub struct fi_cq_msg_entry {
        pub op_context: *mut c_void,
        pub flags: u64,
        pub len: usize,
    }

    pub struct fi_cq_data_entry {
        pub op_context: *mut c_void,
        pub flags: u64,
        pub len: usize,
        pub buf: *mut c_void,
        pub data: u64,
    }

    pub struct fi_cq_tagged_entry {
        pub op_context: *mut c_void,
        pub flags: u64,
        pub len: usize,
        pub buf: *mut c_void,
        pub data: u64,
        pub tag: u64,
    }

    pub struct fi_cq_err_entry {
        pub op_context: *mut c_void,
        pub flags: u64,
        pub len: usize,
        pub buf: *mut c_void,
        pub data: u64,
        pub tag: u64,
        pub olen: usize,
        pub err: c_int,
        pub prov_errno: c_int,
        pub err_data: *mut c_void,
        pub err_data_size: usize,
    }

    pub struct fid_cntr {
        pub fid: fid,
        pub ops: *mut fi_ops_cntr,
    }

    pub struct fi_ops_cntr {
        pub size: usize,
        pub read: op!((cntr: *mut fid_cntr) -> u64),
        pub readerr: op!((cntr: *mut fid_cntr) -> u64),
        pub add: op!((cntr: *mut fid_cntr, value: u64) -> c_int),
        pub set: op!((cntr: *mut fid_cntr, value: u64) -> c_int),
        pub wait: op!((cntr: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int),
        pub adderr: op!((cntr: *mut fid_cntr, value: u64) -> c_int),
        pub seterr: op!((cntr: *mut fid_cntr, value: u64) -> c_int),
    }

    pub struct fi_cntr_attr {
        pub events: u32,
        pub wait_obj: u32,
        pub wait_set: *mut c_void,
        pub flags: u64,
    }
}
