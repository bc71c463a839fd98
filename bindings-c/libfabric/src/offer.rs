//! What the provider offers, and how that meets a caller's hints.

use std::ffi::CStr;

use spinwire::Address;
use spinwire_fabric_abi::*;

use crate::library::flag_names;
use crate::settings::Settings;

/// Of the provider, its fabric and its domain.
pub const NAME: &CStr = c"spinwire";
pub const NAME_BYTES: usize = Address::MAX_BYTES;
const _: () = assert!(NAME_BYTES <= FI_NAME_MAX, "MPI libraries keep no more of a name");
/// As much as Open MPI's own shared memory buffers, which programs have come to rely on.
pub const INJECT_BYTES: usize = 4096;

/// The most buffers of one send, read or write.
pub const VECTOR_LIMIT: usize = 4;

const TWO_SIDED: u64 = FI_MSG | FI_TAGGED;
pub const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const KINDS: u64 = TWO_SIDED | ONE_SIDED;
const DIRECTIONS: u64 = FI_SEND | FI_RECV;
pub const REMOTE: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;
const ACCESS: u64 = FI_READ | FI_WRITE | REMOTE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const CAPS: u64 = KINDS | DIRECTIONS | ACCESS | REACH | FI_DIRECTED_RECV | FI_MULTI_RECV;

/// A peer carries out our reads, writes and atomics in the order in which they were started.
const ORDERS: u64 = FI_ORDER_SAS
    | (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);

const LONGEST: usize = isize::MAX as usize;

/// These end only once a receive has the message.
pub const CONFIRMED: u64 = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// These end only once the peer has it.
pub const RECEIPTED: u64 = FI_TRANSMIT_COMPLETE | CONFIRMED;
pub const SEND_FLAGS: u64 = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | RECEIPTED;
pub const RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;
/// For objects that only memory limits.
const MANY: usize = 1 << 16;

/// An `fi_info` with its attributes in place. In hints, zero asks for nothing.
#[derive(Default)]
pub struct Attributes {
    pub info: fi_info,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub domain: fi_domain_attr,
}

/// The offer for these hints, or the attribute that rules one out.
pub fn answer(api: u32, hints: &Attributes, settings: &Settings) -> Result<Attributes, String> {
    let offer = tailor(api, hints, settings);
    check(hints, &offer).map(|()| offer)
}

fn or<T: Default + PartialEq>(wanted: T, otherwise: T) -> T {
    if wanted == T::default() { otherwise } else { wanted }
}

fn tailor(
    api: u32,
    hints: &Attributes,
    &Settings { requests, windows, .. }: &Settings,
) -> Attributes {
    // Capabilities that change behaviour are given only if they, or none at all, are asked for.
    let wanted = or(hints.info.caps, CAPS) | hints.tx.caps | hints.rx.caps;
    let kinds = or(wanted & KINDS, KINDS);
    let if_any = |kind, all| if kinds & kind == 0 { 0 } else { or(wanted & all, all) };
    let caps = kinds
        | if_any(TWO_SIDED, DIRECTIONS)
        | if_any(ONE_SIDED, ACCESS)
        | wanted & (FI_DIRECTED_RECV | FI_REMOTE_CQ_DATA)
        | REACH
        | FI_MULTI_RECV;
    Attributes {
        info: fi_info { caps, ..fi_info::ZERO },
        tx: fi_tx_attr {
            caps: caps & (KINDS | FI_SEND | FI_READ | FI_WRITE),
            op_flags: hints.tx.op_flags,
            msg_order: ORDERS,
            inject_size: INJECT_BYTES,
            size: requests.div_ceil(2),
            iov_limit: VECTOR_LIMIT,
            rma_iov_limit: 1,
            ..fi_tx_attr::ZERO
        },
        rx: fi_rx_attr {
            caps: caps & (KINDS | FI_RECV | REMOTE | FI_DIRECTED_RECV | FI_MULTI_RECV),
            op_flags: hints.rx.op_flags,
            msg_order: ORDERS,
            size: requests.div_ceil(2),
            iov_limit: 1,
            ..fi_rx_attr::ZERO
        },
        ep: fi_ep_attr {
            r#type: FI_EP_RDM,
            protocol: FI_PROV_SPECIFIC,
            protocol_version: 1,
            max_msg_size: LONGEST,
            max_order_raw_size: LONGEST,
            max_order_war_size: LONGEST,
            max_order_waw_size: LONGEST,
            // Alternating bits mean 64 fields of one bit: any mask works.
            mem_tag_format: or(hints.ep.mem_tag_format, 0xaaaa_aaaa_aaaa_aaaa),
            tx_ctx_cnt: 1,
            rx_ctx_cnt: 1,
            ..fi_ep_attr::ZERO
        },
        domain: fi_domain_attr {
            threading: or(hints.domain.threading, FI_THREAD_SAFE),
            control_progress: or(hints.domain.control_progress, FI_PROGRESS_AUTO),
            data_progress: FI_PROGRESS_MANUAL,
            resource_mgmt: FI_RM_ENABLED,
            av_type: hints.domain.av_type,
            mr_mode: match hints.domain.mr_mode {
                mode @ (FI_MR_BASIC | FI_MR_SCALABLE) => mode,
                // Before 1.5 that is how to ask for nothing.
                _ if api < version(1, 5) => FI_MR_SCALABLE,
                _ => 0,
            },
            mr_key_size: size_of::<u64>(),
            cq_data_size: size_of::<u32>(),
            cq_cnt: MANY,
            ep_cnt: MANY,
            tx_ctx_cnt: MANY,
            rx_ctx_cnt: MANY,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            cntr_cnt: MANY,
            mr_iov_limit: 1,
            mr_cnt: windows,
            caps: REACH,
            ..fi_domain_attr::ZERO
        },
    }
}

fn check(hints: &Attributes, offer: &Attributes) -> Result<(), String> {
    let caps = CAPS | FI_REMOTE_CQ_DATA;
    for (name, wanted, offered, kind) in [
        ("caps", hints.info.caps, caps, FI_TYPE_CAPS),
        ("tx_attr->caps", hints.tx.caps, caps, FI_TYPE_CAPS),
        ("rx_attr->caps", hints.rx.caps, caps, FI_TYPE_CAPS),
        ("domain_attr->caps", hints.domain.caps, REACH, FI_TYPE_CAPS),
        ("tx_attr->op_flags", hints.tx.op_flags, SEND_FLAGS, FI_TYPE_OP_FLAGS),
        ("rx_attr->op_flags", hints.rx.op_flags, RECEIVE_FLAGS, FI_TYPE_OP_FLAGS),
        ("tx_attr->msg_order", hints.tx.msg_order, ORDERS, FI_TYPE_MSG_ORDER),
        ("rx_attr->msg_order", hints.rx.msg_order, ORDERS, FI_TYPE_MSG_ORDER),
        ("tx_attr->comp_order", hints.tx.comp_order, FI_ORDER_NONE, FI_TYPE_MSG_ORDER),
        ("rx_attr->comp_order", hints.rx.comp_order, FI_ORDER_NONE, FI_TYPE_MSG_ORDER),
    ] {
        if wanted & !offered != 0 {
            let missing = flag_names(wanted & !offered, kind);
            return Err(format!("{name} asks for {missing}, which is not offered"));
        }
    }

    macro_rules! require {
        ($holds:tt $words:literal: $($part:ident $prefix:literal [$($field:ident)*])*) => {$($(
            let (wanted, offered) = (hints.$part.$field, offer.$part.$field);
            let is_met = wanted == 0 || wanted $holds offered;
            if !is_met {
                let name = stringify!($field);
                return Err(format!("{}{name} is {wanted}, and {} {offered}", $prefix, $words));
            }
        )*)*};
    }
    require!(<= "the limit is":
        tx "tx_attr->" [inject_size iov_limit rma_iov_limit]
        rx "rx_attr->" [iov_limit]
        ep "ep_attr->" [
            protocol_version max_msg_size max_order_raw_size max_order_war_size max_order_waw_size
            tx_ctx_cnt rx_ctx_cnt auth_key_size
        ]
        domain "domain_attr->" [
            mr_key_size cq_data_size cq_cnt ep_cnt tx_ctx_cnt rx_ctx_cnt max_ep_tx_ctx
            max_ep_rx_ctx max_ep_stx_ctx max_ep_srx_ctx cntr_cnt mr_iov_limit auth_key_size
        ]
    );
    require!(<= "half of the setting `requests` is": tx "tx_attr->" [size] rx "rx_attr->" [size]);
    require!(<= "the setting `windows` is": domain "domain_attr->" [mr_cnt]);
    require!(== "the only one offered is": info "" [addr_format] ep "ep_attr->" [protocol]);

    let domain = &hints.domain;
    let refusal = if !matches!(hints.ep.r#type, FI_EP_UNSPEC | FI_EP_RDM) {
        "ep_attr->type is not FI_EP_RDM, the only one offered"
    } else if !matches!(domain.data_progress, FI_PROGRESS_UNSPEC | FI_PROGRESS_MANUAL) {
        "domain_attr->data_progress is not FI_PROGRESS_MANUAL, the only one offered"
    } else if domain.av_type > FI_AV_TABLE {
        "domain_attr->av_type is neither FI_AV_MAP nor FI_AV_TABLE"
    } else if !hints.info.dest_addr.is_null() && hints.info.dest_addrlen != NAME_BYTES {
        "dest_addrlen is not the length that fi_getname gives"
    } else {
        return Ok(());
    };
    Err(refusal.into())
}
