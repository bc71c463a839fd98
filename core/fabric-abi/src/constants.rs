//! The flags, enumerations and error numbers that the provider or the transport uses.

use crate::*;

constants! {
    // Capabilities and flags of operations.
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_TAGGED: u64 = 1 << 3;
    FI_ATOMIC: u64 = 1 << 4;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_TRANSMIT: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_MULTI_RECV: u64 = 1 << 16;
    FI_REMOTE_CQ_DATA: u64 = 1 << 17;
    FI_MORE: u64 = 1 << 18;
    FI_PEEK: u64 = 1 << 19;
    FI_COMPLETION: u64 = 1 << 24;
    FI_INJECT: u64 = 1 << 25;
    FI_INJECT_COMPLETE: u64 = 1 << 26;
    FI_TRANSMIT_COMPLETE: u64 = 1 << 27;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_AFFINITY: u64 = 1 << 29;
    FI_MATCH_COMPLETE: u64 = 1 << 31;
    FI_LOCAL_COMM: u64 = 1 << 51;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_SOURCE: u64 = 1 << 57;
    FI_DIRECTED_RECV: u64 = 1 << 59;
    FI_CLAIM: u64 = 1 << 59;
    FI_DISCARD: u64 = 1 << 58;
    FI_SELECTIVE_COMPLETION: u64 = 1 << 59;
    FI_SYMMETRIC: u64 = 1 << 59;
    FI_SYNC_ERR: u64 = 1 << 58;
    FI_FETCH_ATOMIC: u64 = 1 << 58;
    FI_COMPARE_ATOMIC: u64 = 1 << 59;

    // Modes: what a provider asks of its caller.
    FI_CONTEXT: u64 = 1 << 59;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_ASYNC_IOV: u64 = 1 << 57;

    // Orders.
    FI_ORDER_NONE: u64 = 0;
    FI_ORDER_SAS: u64 = 1 << 8;
    FI_ORDER_RAR: u64 = 1 << 0;
    FI_ORDER_RAW: u64 = 1 << 1;
    FI_ORDER_WAR: u64 = 1 << 3;
    FI_ORDER_WAW: u64 = 1 << 4;
    FI_ORDER_RMA_RAR: u64 = 1 << 32;
    FI_ORDER_RMA_RAW: u64 = 1 << 33;
    FI_ORDER_RMA_WAR: u64 = 1 << 34;
    FI_ORDER_RMA_WAW: u64 = 1 << 35;
    FI_ORDER_ATOMIC_RAR: u64 = 1 << 36;
    FI_ORDER_ATOMIC_RAW: u64 = 1 << 37;
    FI_ORDER_ATOMIC_WAR: u64 = 1 << 38;
    FI_ORDER_ATOMIC_WAW: u64 = 1 << 39;

    // Special addresses.
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_ADDR_NOTAVAIL: u64 = u64::MAX;

    // Modes of memory registration.
    FI_MR_BASIC: c_int = 1;
    FI_MR_SCALABLE: c_int = 2;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;

    // Attributes.
    FI_SOCKADDR_IN: u32 = 2;
    FI_SOCKADDR_IN6: u32 = 3;
    FI_AV_UNSPEC: u32 = 0;
    FI_AV_MAP: u32 = 1;
    FI_AV_TABLE: u32 = 2;
    FI_PROGRESS_UNSPEC: u32 = 0;
    FI_PROGRESS_AUTO: u32 = 1;
    FI_PROGRESS_MANUAL: u32 = 2;
    FI_THREAD_SAFE: u32 = 1;
    FI_THREAD_DOMAIN: u32 = 3;
    FI_RM_ENABLED: u32 = 2;
    FI_EP_UNSPEC: u32 = 0;
    FI_EP_RDM: u32 = 3;
    FI_PROV_SPECIFIC: u32 = 1 << 31;

    // Types and operations of atomics.
    FI_INT32: u32 = 4;
    FI_UINT32: u32 = 5;
    FI_INT64: u32 = 6;
    FI_UINT64: u32 = 7;
    FI_MIN: u32 = 0;
    FI_MAX: u32 = 1;
    FI_SUM: u32 = 2;
    FI_PROD: u32 = 3;
    FI_LOR: u32 = 4;
    FI_LAND: u32 = 5;
    FI_BOR: u32 = 6;
    FI_BAND: u32 = 7;
    FI_LXOR: u32 = 8;
    FI_BXOR: u32 = 9;
    FI_ATOMIC_READ: u32 = 10;
    FI_ATOMIC_WRITE: u32 = 11;
    FI_CSWAP: u32 = 12;

    // Queues, counters and waits.
    FI_WAIT_NONE: u32 = 0;
    FI_WAIT_UNSPEC: u32 = 1;
    FI_WAIT_FD: u32 = 3;
    FI_WAIT_YIELD: u32 = 5;
    FI_CQ_FORMAT_UNSPEC: u32 = 0;
    FI_CQ_FORMAT_CONTEXT: u32 = 1;
    FI_CQ_FORMAT_MSG: u32 = 2;
    FI_CQ_FORMAT_DATA: u32 = 3;
    FI_CQ_FORMAT_TAGGED: u32 = 4;
    FI_CNTR_EVENTS_COMP: u32 = 0;

    // Logging, and what `fi_tostr` can print.
    FI_LOG_WARN: u32 = 0;
    FI_LOG_INFO: u32 = 2;
    FI_LOG_CORE: u32 = 0;
    FI_TYPE_CAPS: u32 = 2;
    FI_TYPE_OP_FLAGS: u32 = 3;
    FI_TYPE_MSG_ORDER: u32 = 13;

    // Classes of object, and the longest name.
    FI_CLASS_FABRIC: usize = 1;
    FI_CLASS_DOMAIN: usize = 2;
    FI_CLASS_EP: usize = 3;
    FI_CLASS_AV: usize = 11;
    FI_CLASS_MR: usize = 12;
    FI_CLASS_EQ: usize = 13;
    FI_CLASS_CQ: usize = 14;
    FI_CLASS_CNTR: usize = 15;
    FI_NAME_MAX: usize = 64;

    // Commands of `fi_control`, and options.
    FI_GETOPSFLAG: c_int = 2;
    FI_SETOPSFLAG: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_REFRESH: c_int = 14;
    FI_OPT_ENDPOINT: c_int = 0;
    FI_OPT_MIN_MULTI_RECV: c_int = 0;

    // Errors. Calls return them negated.
    FI_EIO: c_int = 5;
    FI_EAGAIN: c_int = 11;
    FI_ENOMEM: c_int = 12;
    FI_EACCES: c_int = 13;
    FI_EBUSY: c_int = 16;
    FI_EINVAL: c_int = 22;
    FI_ENOSPC: c_int = 28;
    FI_ENOSYS: c_int = 38;
    FI_ENOMSG: c_int = 42;
    FI_ENODATA: c_int = 61;
    FI_EMSGSIZE: c_int = 90;
    FI_ENOPROTOOPT: c_int = 92;
    FI_EOPNOTSUPP: c_int = 95;
    FI_ECONNRESET: c_int = 104;
    FI_ETIMEDOUT: c_int = 110;
    FI_ECANCELED: c_int = 125;
    FI_EKEYREJECTED: c_int = 129;
    FI_EOTHER: c_int = 256;
    FI_ETOOSMALL: c_int = 257;
    FI_EOPBADSTATE: c_int = 258;
    FI_EAVAIL: c_int = 259;
    FI_EBADFLAGS: c_int = 260;
    FI_EDOMAIN: c_int = 262;
    FI_ENOCQ: c_int = 263;
    FI_ETRUNC: c_int = 265;
    FI_ENOKEY: c_int = 266;
    FI_ENOAV: c_int = 267;
}
