//! Endpoints and their names.

use crate::*;

structs! {
    pub struct fid_ep {
        pub fid: fid,
        pub ops: *mut fi_ops_ep,
        pub cm: *mut fi_ops_cm,
        pub msg: *mut fi_ops_msg,
        pub rma: *mut fi_ops_rma,
        pub tagged: *mut fi_ops_tagged,
        pub atomic: *mut fi_ops_atomic,
        pub collective: *mut c_void,
    }

    pub struct fi_ops_ep {
        pub size: usize,
        pub cancel: op!((fid: *mut fid, context: *mut c_void) -> isize),
        pub getopt: op!((
            fid: *mut fid, level: c_int, optname: c_int, optval: *mut c_void, optlen: *mut usize
        ) -> c_int),
        pub setopt: op!((
            fid: *mut fid, level: c_int, optname: c_int, optval: *const c_void, optlen: usize
        ) -> c_int),
        pub tx_ctx: op!((
            sep: *mut fid_ep, index: c_int, attr: *mut fi_tx_attr, tx_ep: *mut *mut fid_ep,
            context: *mut c_void
        ) -> c_int),
        pub rx_ctx: op!((
            sep: *mut fid_ep, index: c_int, attr: *mut fi_rx_attr, rx_ep: *mut *mut fid_ep,
            context: *mut c_void
        ) -> c_int),
        pub rx_size_left: op!((ep: *mut fid_ep) -> isize),
        pub tx_size_left: op!((ep: *mut fid_ep) -> isize),
    }

    pub struct fi_ops_cm {
        pub size: usize,
        pub setname: op!((fid: *mut fid, addr: *mut c_void, addrlen: usize) -> c_int),
        pub getname: op!((fid: *mut fid, addr: *mut c_void, addrlen: *mut usize) -> c_int),
        pub getpeer: op!((ep: *mut fid_ep, addr: *mut c_void, addrlen: *mut usize) -> c_int),
        pub connect: op!((
            ep: *mut fid_ep, addr: *const c_void, param: *const c_void, paramlen: usize
        ) -> c_int),
        pub listen: op!((pep: *mut c_void) -> c_int),
        pub accept: op!((ep: *mut fid_ep, param: *const c_void, paramlen: usize) -> c_int),
        pub reject: op!((
            pep: *mut c_void, handle: *mut fid, param: *const c_void, paramlen: usize
        ) -> c_int),
        pub shutdown: op!((ep: *mut fid_ep, flags: u64) -> c_int),
        pub join: op!((
            ep: *mut fid_ep, addr: *const c_void, flags: u64, mc: *mut *mut c_void,
            context: *mut c_void
        ) -> c_int),
    }
}
