//! Untagged messages, tagged messages and remote memory access.

use crate::*;

structs! {
    pub struct fi_msg {
        pub msg_iov: *const iovec,
        pub desc: *mut *mut c_void,
        pub iov_count: usize,
        pub addr: fi_addr_t,
        pub context: *mut c_void,
        pub data: u64,
    }

    pub struct fi_ops_msg {
        pub size: usize,
        pub recv: op!((
            ep: *mut fid_ep, buf: *mut c_void, len: usize, desc: *mut c_void, src_addr: fi_addr_t,
            context: *mut c_void
        ) -> isize),
        pub recvv: op!((
            ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            src_addr: fi_addr_t, context: *mut c_void
        ) -> isize),
        pub recvmsg: op!((ep: *mut fid_ep, msg: *const fi_msg, flags: u64) -> isize),
        pub send: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void,
            dest_addr: fi_addr_t, context: *mut c_void
        ) -> isize),
        pub sendv: op!((
            ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            dest_addr: fi_addr_t, context: *mut c_void
        ) -> isize),
        pub sendmsg: op!((ep: *mut fid_ep, msg: *const fi_msg, flags: u64) -> isize),
        pub inject: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, dest_addr: fi_addr_t
        ) -> isize),
        pub senddata: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, data: u64,
            dest_addr: fi_addr_t, context: *mut c_void
        ) -> isize),
        pub injectdata: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, data: u64, dest_addr: fi_addr_t
        ) -> isize),
    }

    pub struct fi_msg_tagged {
        pub msg_iov: *const iovec,
        pub desc: *mut *mut c_void,
        pub iov_count: usize,
        pub addr: fi_addr_t,
        pub tag: u64,
        pub ignore: u64,
        pub context: *mut c_void,
        pub data: u64,
    }

    pub struct fi_ops_tagged {
        pub size: usize,
        pub recv: op!((
            ep: *mut fid_ep, buf: *mut c_void, len: usize, desc: *mut c_void, src_addr: fi_addr_t,
            tag: u64, ignore: u64, context: *mut c_void
        ) -> isize),
        pub recvv: op!((
            ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            src_addr: fi_addr_t, tag: u64, ignore: u64, context: *mut c_void
        ) -> isize),
        pub recvmsg: op!((ep: *mut fid_ep, msg: *const fi_msg_tagged, flags: u64) -> isize),
        pub send: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void,
            dest_addr: fi_addr_t, tag: u64, context: *mut c_void
        ) -> isize),
        pub sendv: op!((
            ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            dest_addr: fi_addr_t, tag: u64, context: *mut c_void
        ) -> isize),
        pub sendmsg: op!((ep: *mut fid_ep, msg: *const fi_msg_tagged, flags: u64) -> isize),
        pub inject: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, dest_addr: fi_addr_t, tag: u64
        ) -> isize),
        pub senddata: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, data: u64,
            dest_addr: fi_addr_t, tag: u64, context: *mut c_void
        ) -> isize),
        pub injectdata: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, data: u64, dest_addr: fi_addr_t,
            tag: u64
        ) -> isize),
    }

    pub struct fi_rma_iov {
        pub addr: u64,
        pub len: usize,
        pub key: u64,
    }

    pub struct fi_msg_rma {
        pub msg_iov: *const iovec,
        pub desc: *mut *mut c_void,
        pub iov_count: usize,
        pub addr: fi_addr_t,
        pub rma_iov: *const fi_rma_iov,
        pub rma_iov_count: usize,
        pub context: *mut c_void,
        pub data: u64,
    }

    pub struct fi_ops_rma {
        pub size: usize,
        pub read: op!((
            ep: *mut fid_ep, buf: *mut c_void, len: usize, desc: *mut c_void, src_addr: fi_addr_t,
            addr: u64, key: u64, context: *mut c_void
        ) -> isize),
        pub readv: op!((
            ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            src_addr: fi_addr_t, addr: u64, key: u64, context: *mut c_void
        ) -> isize),
        pub readmsg: op!((ep: *mut fid_ep, msg: *const fi_msg_rma, flags: u64) -> isize),
        pub write: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void,
            dest_addr: fi_addr_t, addr: u64, key: u64, context: *mut c_void
        ) -> isize),
        pub writev: op!((
            ep: *mut fid_ep, iov: *const iovec, desc: *mut *mut c_void, count: usize,
            dest_addr: fi_addr_t, addr: u64, key: u64, context: *mut c_void
        ) -> isize),
        pub writemsg: op!((ep: *mut fid_ep, msg: *const fi_msg_rma, flags: u64) -> isize),
        pub inject: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, dest_addr: fi_addr_t, addr: u64,
            key: u64
        ) -> isize),
        pub writedata: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, desc: *mut c_void, data: u64,
            dest_addr: fi_addr_t, addr: u64, key: u64, context: *mut c_void
        ) -> isize),
        pub injectdata: op!((
            ep: *mut fid_ep, buf: *const c_void, len: usize, data: u64, dest_addr: fi_addr_t,
            addr: u64, key: u64
        ) -> isize),
    }
}
