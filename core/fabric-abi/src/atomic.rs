//! Atomic operations.

use crate::*;

structs! {
    pub struct fi_ioc {
        pub addr: *mut c_void,
        pub count: usize,
    }

    pub struct fi_rma_ioc {
        pub addr: u64,
        pub count: usize,
        pub key: u64,
    }

    pub struct fi_atomic_attr {
        pub count: usize,
        pub size: usize,
    }

    pub struct fi_msg_atomic {
        pub msg_iov: *const fi_ioc,
        pub desc: *mut *mut c_void,
        pub iov_count: usize,
        pub addr: fi_addr_t,
        pub rma_iov: *const fi_rma_ioc,
        pub rma_iov_count: usize,
        pub datatype: u32,
        pub op: u32,
        pub context: *mut c_void,
        pub data: u64,
    }

    pub struct fi_ops_atomic {
        pub size: usize,
        pub write: op!((
            ep: *mut fid_ep, buf: *const c_void, count: usize, desc: *mut c_void,
            dest_addr: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32, context: *mut c_void
        ) -> isize),
        pub writev: op!((
            ep: *mut fid_ep, iov: *const fi_ioc, desc: *mut *mut c_void, count: usize,
            dest_addr: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32, context: *mut c_void
        ) -> isize),
        pub writemsg: op!((ep: *mut fid_ep, msg: *const fi_msg_atomic, flags: u64) -> isize),
        pub inject: op!((
            ep: *mut fid_ep, buf: *const c_void, count: usize, dest_addr: fi_addr_t, addr: u64,
            key: u64, datatype: u32, op: u32
        ) -> isize),
        pub readwrite: op!((
            ep: *mut fid_ep, buf: *const c_void, count: usize, desc: *mut c_void,
            result: *mut c_void, result_desc: *mut c_void, dest_addr: fi_addr_t, addr: u64,
            key: u64, datatype: u32, op: u32, context: *mut c_void
        ) -> isize),
        pub readwritev: op!((
            ep: *mut fid_ep, iov: *const fi_ioc, desc: *mut *mut c_void, count: usize,
            resultv: *mut fi_ioc, result_desc: *mut *mut c_void, result_count: usize,
            dest_addr: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32, context: *mut c_void
        ) -> isize),
        pub readwritemsg: op!((
            ep: *mut fid_ep, msg: *const fi_msg_atomic, resultv: *mut fi_ioc,
            result_desc: *mut *mut c_void, result_count: usize, flags: u64
        ) -> isize),
        pub compwrite: op!((
            ep: *mut fid_ep, buf: *const c_void, count: usize, desc: *mut c_void,
            compare: *const c_void, compare_desc: *mut c_void, result: *mut c_void,
            result_desc: *mut c_void, dest_addr: fi_addr_t, addr: u64, key: u64, datatype: u32,
            op: u32, context: *mut c_void
        ) -> isize),
        pub compwritev: op!((
            ep: *mut fid_ep, iov: *const fi_ioc, desc: *mut *mut c_void, count: usize,
            comparev: *const fi_ioc, compare_desc: *mut *mut c_void, compare_count: usize,
            resultv: *mut fi_ioc, result_desc: *mut *mut c_void, result_count: usize,
            dest_addr: fi_addr_t, addr: u64, key: u64, datatype: u32, op: u32, context: *mut c_void
        ) -> isize),
        pub compwritemsg: op!((
            ep: *mut fid_ep, msg: *const fi_msg_atomic, comparev: *const fi_ioc,
            compare_desc: *mut *mut c_void, compare_count: usize, resultv: *mut fi_ioc,
            result_desc: *mut *mut c_void, result_count: usize, flags: u64
        ) -> isize),
        pub writevalid: op!((ep: *mut fid_ep, datatype: u32, op: u32, count: *mut usize) -> c_int),
        pub readwritevalid: op!((
            ep: *mut fid_ep, datatype: u32, op: u32, count: *mut usize
        ) -> c_int),
        pub compwritevalid: op!((
            ep: *mut fid_ep, datatype: u32, op: u32, count: *mut usize
        ) -> c_int),
    }
}
