//! The part of libibverbs's binary interface that we use, under its own names.

use std::ffi::{c_int, c_uint, c_void};

use static_assertions::const_assert_eq;
use zerocopy::FromZeros;

/// Declares structs and constants, and the C conditions that hold if they match the header.
/// A struct that ends in `..` is only the start of the library's. Fields that start with `_` pad.
macro_rules! declare {
    (
        $(struct $name:ident = $c_name:literal {
            $($field:ident $(= $path:literal)?: $type:ty,)*
        } $($rest:literal)?;)*
        constants { $($constant:ident: $constant_type:ty = $value:expr,)* }
    ) => {
        $(
            #[derive(Clone, Copy, FromZeros)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*
        $(pub const $constant: $constant_type = $value;)*

        #[cfg(test)]
        fn conditions() -> Vec<String> {
            let mut all = vec![$(format!("IBV_{} == {}", stringify!($constant), $constant),)*];
            $(
                let name = concat!("struct ", $c_name);
                if concat!($($rest)?).is_empty() {
                    all.push(format!("sizeof({name}) == {}", size_of::<$name>()));
                    all.push(format!("_Alignof({name}) == {}", align_of::<$name>()));
                }
                $(
                    let path = [$($path,)? stringify!($field)][0];
                    if !path.starts_with('_') {
                        let (offset, size) = (memoffset::offset_of!($name, $field), size_of::<$type>());
                        all.push(format!("offsetof({name}, {path}) == {offset}"));
                        all.push(format!("sizeof((({name} *)0)->{path}) == {size}"));
                    }
                )*
            )*
            all
        }
    };
}

pub type Opaque = *mut c_void;

declare! {
    struct Context = "ibv_context" {
        _before_poll_cq: [usize; 12],
        poll_cq = "ops.poll_cq": Option<unsafe extern "C" fn(*mut c_void, c_int, *mut Wc) -> c_int>,
        req_notify_cq = "ops.req_notify_cq": Option<unsafe extern "C" fn(*mut c_void, c_int) -> c_int>,
        _before_post_srq_recv: [usize; 7],
        post_srq_recv = "ops.post_srq_recv":
            Option<unsafe extern "C" fn(*mut c_void, *mut RecvWr, *mut *mut RecvWr) -> c_int>,
        _before_post_send: [usize; 4],
        post_send = "ops.post_send":
            Option<unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int>,
        post_recv = "ops.post_recv":
            Option<unsafe extern "C" fn(*mut Qp, *mut RecvWr, *mut *mut RecvWr) -> c_int>,
        _other_operations: [usize; 5],
        cmd_fd: c_int,
        async_fd: c_int,
    } "..";
    struct DeviceAttr = "ibv_device_attr" {
        _identity: [u64; 10],
        max_mr_size: u64,
        _vendor: [u32; 6],
        max_qp_wr: c_int,
        _before_max_cqe: [c_int; 4],
        max_cqe: c_int,
        _before_max_qp_rd_atom: [c_int; 2],
        max_qp_rd_atom: c_int,
        _before_max_qp_init_rd_atom: [c_int; 2],
        max_qp_init_rd_atom: c_int,
        _before_atomic_cap: c_int,
        atomic_cap: c_uint,
        _before_max_srq: [c_int; 11],
        max_srq: c_int,
        max_srq_wr: c_int,
        _rest: [c_int; 2],
    };
    struct PortAttr = "ibv_port_attr" {
        state: c_uint,
        max_mtu: c_uint,
        active_mtu: c_uint,
        _gids_and_abilities: [u32; 2],
        max_msg_sz: u32,
        _errors: [u32; 2],
        pkey_tbl_len: u16,
        lid: u16,
        _manager: [u8; 5],
        subnet_timeout: u8,
        _link: [u8; 4],
        link_layer: u8,
        flags: u8,
        // Later versions are longer, but the function that we call fills only this much.
        _rest: [u8; 16],
    } "..";
    struct AsyncEvent = "ibv_async_event" {
        element: usize,
        event_type: c_uint,
    };
    struct Wc = "ibv_wc" {
        wr_id: u64,
        status: c_uint,
        opcode: c_uint,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: c_uint,
        _source: [u8; 6],
    };
    struct Mr = "ibv_mr" {
        _owners_and_span: [usize; 4],
        handle: u32,
        lkey: u32,
        rkey: u32,
    };
    struct CompChannel = "ibv_comp_channel" {
        context: usize,
        fd: c_int,
    } "..";
    struct Qp = "ibv_qp" {
        _owners: [usize; 6],
        handle: u32,
        qp_num: u32,
    } "..";
    struct AhAttr = "ibv_ah_attr" {
        dgid = "grh.dgid": [u64; 2],
        flow_label = "grh.flow_label": u32,
        sgid_index = "grh.sgid_index": u8,
        hop_limit = "grh.hop_limit": u8,
        traffic_class = "grh.traffic_class": u8,
        _end_of_grh: u8,
        dlid: u16,
        sl: u8,
        _path_bits_and_rate: [u8; 2],
        is_global: u8,
        port_num: u8,
    };
    struct SrqInitAttr = "ibv_srq_init_attr" {
        srq_context: usize,
        max_wr = "attr.max_wr": u32,
        max_sge = "attr.max_sge": u32,
        srq_limit = "attr.srq_limit": u32,
    };
    struct QpCap = "ibv_qp_cap" {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    };
    struct QpInitAttr = "ibv_qp_init_attr" {
        qp_context: usize,
        send_cq: *mut c_void,
        recv_cq: *mut c_void,
        srq: *mut c_void,
        cap: QpCap,
        qp_type: c_uint,
        sq_sig_all: c_int,
    };
    struct QpAttr = "ibv_qp_attr" {
        qp_state: c_uint,
        cur_qp_state: c_uint,
        path_mtu: c_uint,
        path_mig_state: c_uint,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: c_uint,
        cap: QpCap,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        pkey_index: u16,
        _alternate_and_draining: [u8; 4],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _alternate: [u8; 2],
        rate_limit: u32,
    };
    struct Sge = "ibv_sge" {
        addr: u64,
        length: u32,
        lkey: u32,
    };
    struct SendWr = "ibv_send_wr" {
        wr_id: u64,
        next: *mut SendWr,
        sg_list: *const Sge,
        num_sge: c_int,
        opcode: c_uint,
        send_flags: c_uint,
        imm_data: u32,
        remote_addr = "wr.rdma.remote_addr": u64,
        // A read or a write has its key in the low half.
        rkey_or_operand = "wr.atomic.compare_add": u64,
        swap = "wr.atomic.swap": u64,
        atomic_rkey = "wr.atomic.rkey": u32,
        _other_kinds: [u32; 15],
    };
    struct RecvWr = "ibv_recv_wr" {
        wr_id: u64,
        next: *mut RecvWr,
        sg_list: *const Sge,
        num_sge: c_int,
    };
    constants {
        ACCESS_LOCAL_WRITE: c_uint = 1,
        ACCESS_REMOTE_WRITE: c_uint = 2,
        ACCESS_REMOTE_READ: c_uint = 4,
        ACCESS_REMOTE_ATOMIC: c_uint = 8,
        ACCESS_RELAXED_ORDERING: c_uint = 1 << 20,
        WR_RDMA_WRITE: c_uint = 0,
        WR_SEND_WITH_IMM: c_uint = 3,
        WR_RDMA_READ: c_uint = 4,
        WR_ATOMIC_CMP_AND_SWP: c_uint = 5,
        WR_ATOMIC_FETCH_AND_ADD: c_uint = 6,
        ATOMIC_NONE: c_uint = 0,
        ATOMIC_GLOB: c_uint = 2,
        SEND_SIGNALED: c_uint = 2,
        SEND_INLINE: c_uint = 8,
        WC_SUCCESS: c_uint = 0,
        WC_REM_INV_REQ_ERR: c_uint = 9,
        WC_REM_ACCESS_ERR: c_uint = 10,
        WC_WITH_IMM: c_uint = 2,
        PORT_ACTIVE: c_uint = 4,
        LINK_LAYER_ETHERNET: u8 = 2,
        QPF_GRH_REQUIRED: u8 = 1,
        MTU_256: c_uint = 1,
        MTU_4096: c_uint = 5,
        QPT_RC: c_uint = 2,
        QPS_INIT: c_uint = 1,
        QPS_RTR: c_uint = 2,
        QPS_RTS: c_uint = 3,
        QPS_ERR: c_uint = 6,
        QP_STATE: c_int = 1,
        QP_ACCESS_FLAGS: c_int = 1 << 3,
        QP_PKEY_INDEX: c_int = 1 << 4,
        QP_PORT: c_int = 1 << 5,
        QP_AV: c_int = 1 << 7,
        QP_PATH_MTU: c_int = 1 << 8,
        QP_TIMEOUT: c_int = 1 << 9,
        QP_RETRY_CNT: c_int = 1 << 10,
        QP_RNR_RETRY: c_int = 1 << 11,
        QP_RQ_PSN: c_int = 1 << 12,
        QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13,
        QP_MIN_RNR_TIMER: c_int = 1 << 15,
        QP_SQ_PSN: c_int = 1 << 16,
        QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17,
        QP_DEST_QPN: c_int = 1 << 20,
        EVENT_COMM_EST: c_uint = 4,
        EVENT_DEVICE_FATAL: c_uint = 8,
        EVENT_QP_LAST_WQE_REACHED: c_uint = 16,
    }
}

/// What a buffer needs for the peer to write a payload to it.
pub const ACCESS_PAYLOAD: c_uint = ACCESS_LOCAL_WRITE | ACCESS_REMOTE_WRITE;

const_assert_eq!(size_of::<Wc>(), 48);
const_assert_eq!(size_of::<SendWr>(), 128);
const_assert_eq!(size_of::<QpAttr>(), 144);

#[cfg(test)]
mod tests {
    use std::process::Command;

    /// The compiler's complaints, if the conditions do not all hold.
    fn complaints(conditions: &[String]) -> Option<String> {
        let mut program = String::from("#include <infiniband/verbs.h>\n#include <stddef.h>\n");
        for condition in conditions {
            program += &format!("_Static_assert({condition}, \"{condition}\");\n");
        }
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, program).unwrap();
        let output = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().unwrap();
        (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }

    #[test]
    fn declarations_match_the_header() {
        let mut conditions = super::conditions();
        let place = |path| format!("offsetof(struct ibv_send_wr, wr.{path})");
        conditions.push(format!("{} == {}", place("rdma.rkey"), place("atomic.compare_add")));
        assert!(conditions.len() > 200);
        if let Some(complaints) = complaints(&conditions) {
            panic!("this test needs libibverbs-dev; the compiler says:\n{complaints}");
        }
        assert!(complaints(&["sizeof(struct ibv_wc) == 47".into()]).is_some());
    }
}
