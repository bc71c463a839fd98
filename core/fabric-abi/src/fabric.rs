//! The head of every object, the provider, the fabric and the event queue.

use crate::*;

structs! {
    pub struct fid {
        pub fclass: usize,
        pub context: *mut c_void,
        pub ops: *mut fi_ops,
    }

    pub struct fi_ops {
        pub size: usize,
        pub close: op!((fid: *mut fid) -> c_int),
        pub bind: op!((fid: *mut fid, bfid: *mut fid, flags: u64) -> c_int),
        pub control: op!((fid: *mut fid, command: c_int, arg: *mut c_void) -> c_int),
        pub ops_open: op!((
            fid: *mut fid, name: *const c_char, flags: u64, ops: *mut *mut c_void,
            context: *mut c_void
        ) -> c_int),
        pub tostr: op!((fid: *const fid, buf: *mut c_char, len: usize) -> c_int),
        pub ops_set: op!((
            fid: *mut fid, name: *const c_char, flags: u64, ops: *mut c_void, context: *mut c_void
        ) -> c_int),
    }

    pub struct fi_context {
        pub internal: [*mut c_void; 4],
    }

    pub struct fi_context2 {
        pub internal: [*mut c_void; 8],
    }

    pub struct fi_provider {
        pub version: u32,
        pub fi_version: u32,
        pub context: fi_context,
        pub name: *const c_char,
        pub getinfo: op!((
            version: u32, node: *const c_char, service: *const c_char, flags: u64,
            hints: *const fi_info, info: *mut *mut fi_info
        ) -> c_int),
        pub fabric: op!((
            attr: *mut fi_fabric_attr, fabric: *mut *mut fid_fabric, context: *mut c_void
        ) -> c_int),
        pub cleanup: op!(()),
    }

    pub struct fid_fabric {
        pub fid: fid,
        pub ops: *mut fi_ops_fabric,
        pub api_version: u32,
    }

    pub struct fi_ops_fabric {
        pub size: usize,
        pub domain: op!((
            fabric: *mut fid_fabric, info: *mut fi_info, dom: *mut *mut fid_domain,
            context: *mut c_void
        ) -> c_int),
        pub passive_ep: op!((
            fabric: *mut fid_fabric, info: *mut fi_info, pep: *mut *mut c_void, context: *mut c_void
        ) -> c_int),
        pub eq_open: op!((
            fabric: *mut fid_fabric, attr: *mut fi_eq_attr, eq: *mut *mut fid_eq,
            context: *mut c_void
        ) -> c_int),
        pub wait_open: op!((
            fabric: *mut fid_fabric, attr: *mut c_void, waitset: *mut *mut c_void
        ) -> c_int),
        pub trywait: op!((fabric: *mut fid_fabric, fids: *mut *mut fid, count: c_int) -> c_int),
        pub domain2: op!((
            fabric: *mut fid_fabric, info: *mut fi_info, dom: *mut *mut fid_domain, flags: u64,
            context: *mut c_void
        ) -> c_int),
    }

    pub struct fid_eq {
        pub fid: fid,
        pub ops: *mut fi_ops_eq,
    }

    pub struct fi_ops_eq {
        pub size: usize,
        pub read: op!((
            eq: *mut fid_eq, event: *mut u32, buf: *mut c_void, len: usize, flags: u64
        ) -> isize),
        pub readerr: op!((eq: *mut fid_eq, buf: *mut fi_eq_err_entry, flags: u64) -> isize),
        pub write: op!((
            eq: *mut fid_eq, event: u32, buf: *const c_void, len: usize, flags: u64
        ) -> isize),
        pub sread: op!((
            eq: *mut fid_eq, event: *mut u32, buf: *mut c_void, len: usize, timeout: c_int,
            flags: u64
        ) -> isize),
        pub strerror: op!((
            eq: *mut fid_eq, prov_errno: c_int, err_data: *const c_void, buf: *mut c_char,
            len: usize
        ) -> *const c_char),
    }

    pub struct fi_eq_attr {
        pub size: usize,
        pub flags: u64,
        pub wait_obj: u32,
        pub signaling_vector: c_int,
        pub wait_set: *mut c_void,
    }

    pub struct fi_eq_err_entry {
        pub fid: *mut fid,
        pub context: *mut c_void,
        pub data: u64,
        pub err: c_int,
        pub prov_errno: c_int,
        pub err_data: *mut c_void,
        pub err_data_size: usize,
    }
}
