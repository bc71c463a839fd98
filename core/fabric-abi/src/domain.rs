//! Domains, address vectors and memory regions.

use crate::*;

structs! {
    pub struct fid_domain {
        pub fid: fid,
        pub ops: *mut fi_ops_domain,
        pub mr: *mut fi_ops_mr,
    }

    pub struct fi_ops_domain {
        pub size: usize,
        pub av_open: op!((
            domain: *mut fid_domain, attr: *mut fi_av_attr, av: *mut *mut fid_av,
            context: *mut c_void
        ) -> c_int),
        pub cq_open: op!((
            domain: *mut fid_domain, attr: *mut fi_cq_attr, cq: *mut *mut fid_cq,
            context: *mut c_void
        ) -> c_int),
        pub endpoint: op!((
            domain: *mut fid_domain, info: *mut fi_info, ep: *mut *mut fid_ep, context: *mut c_void
        ) -> c_int),
        pub scalable_ep: op!((
            domain: *mut fid_domain, info: *mut fi_info, sep: *mut *mut fid_ep, context: *mut c_void
        ) -> c_int),
        pub cntr_open: op!((
            domain: *mut fid_domain, attr: *mut fi_cntr_attr, cntr: *mut *mut fid_cntr,
            context: *mut c_void
        ) -> c_int),
        pub poll_open: op!((
            domain: *mut fid_domain, attr: *mut c_void, pollset: *mut *mut c_void
        ) -> c_int),
        pub stx_ctx: op!((
            domain: *mut fid_domain, attr: *mut fi_tx_attr, stx: *mut *mut c_void,
            context: *mut c_void
        ) -> c_int),
        pub srx_ctx: op!((
            domain: *mut fid_domain, attr: *mut fi_rx_attr, rx_ep: *mut *mut fid_ep,
            context: *mut c_void
        ) -> c_int),
        pub query_atomic: op!((
            domain: *mut fid_domain, datatype: u32, op: u32, attr: *mut fi_atomic_attr, flags: u64
        ) -> c_int),
        pub query_collective: op!((
            domain: *mut fid_domain, coll: u32, attr: *mut c_void, flags: u64
        ) -> c_int),
        pub endpoint2: op!((
            domain: *mut fid_domain, info: *mut fi_info, ep: *mut *mut fid_ep, flags: u64,
            context: *mut c_void
        ) -> c_int),
    }

    pub struct fid_av {
        pub fid: fid,
        pub ops: *mut fi_ops_av,
    }

    pub struct fi_ops_av {
        pub size: usize,
        pub insert: op!((
            av: *mut fid_av, addr: *const c_void, count: usize, fi_addr: *mut fi_addr_t, flags: u64,
            context: *mut c_void
        ) -> c_int),
        pub insertsvc: op!((
            av: *mut fid_av, node: *const c_char, service: *const c_char, fi_addr: *mut fi_addr_t,
            flags: u64, context: *mut c_void
        ) -> c_int),
        pub insertsym: op!((
            av: *mut fid_av, node: *const c_char, nodecnt: usize, service: *const c_char,
            svccnt: usize, fi_addr: *mut fi_addr_t, flags: u64, context: *mut c_void
        ) -> c_int),
        pub remove: op!((
            av: *mut fid_av, fi_addr: *mut fi_addr_t, count: usize, flags: u64
        ) -> c_int),
        pub lookup: op!((
            av: *mut fid_av, fi_addr: fi_addr_t, addr: *mut c_void, addrlen: *mut usize
        ) -> c_int),
        pub straddr: op!((
            av: *mut fid_av, addr: *const c_void, buf: *mut c_char, len: *mut usize
        ) -> *const c_char),
        pub av_set: op!((
            av: *mut fid_av, attr: *mut c_void, av_set: *mut *mut c_void, context: *mut c_void
        ) -> c_int),
    }

    pub struct fi_av_attr {
        pub r#type: u32,
        pub rx_ctx_bits: c_int,
        pub count: usize,
        pub ep_per_node: usize,
        pub name: *const c_char,
        pub map_addr: *mut c_void,
        pub flags: u64,
    }

    pub struct fid_mr {
        pub fid: fid,
        pub mem_desc: *mut c_void,
        pub key: u64,
    }

    pub struct fi_ops_mr {
        pub size: usize,
        pub reg: op!((
            fid: *mut fid, buf: *const c_void, len: usize, access: u64, offset: u64,
            requested_key: u64, flags: u64, mr: *mut *mut fid_mr, context: *mut c_void
        ) -> c_int),
        pub regv: op!((
            fid: *mut fid, iov: *const iovec, count: usize, access: u64, offset: u64,
            requested_key: u64, flags: u64, mr: *mut *mut fid_mr, context: *mut c_void
        ) -> c_int),
        pub regattr: op!((
            fid: *mut fid, attr: *const fi_mr_attr, flags: u64, mr: *mut *mut fid_mr
        ) -> c_int),
    }

    pub struct fi_mr_attr {
        pub mr_iov: *const iovec,
        pub iov_count: usize,
        pub access: u64,
        pub offset: u64,
        pub requested_key: u64,
        pub context: *mut c_void,
        pub auth_key_size: usize,
        pub auth_key: *mut u8,
        pub iface: u32,
        pub device: u64,
    }
}
