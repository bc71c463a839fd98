//! Loads libibverbs when it is first needed, and never unloads it.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use super::abi::*;

type DataInOrder = unsafe extern "C" fn(*mut Qp, c_uint, u32) -> c_int;

type RegisterWithOptions = unsafe extern "C" fn(Opaque, *mut c_void, usize, u64, c_uint) -> *mut Mr;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            // Old versions lack these.
            pub query_qp_data_in_order: Option<DataInOrder>,
            /// Only this one takes optional flags, which it drops if the kernel has none.
            pub reg_mr_iova2: Option<RegisterWithOptions>,
        }

        /// # Safety
        /// `handle` must be libibverbs.
        unsafe fn resolve(handle: Opaque) -> Result<Library, String> {
            // SAFETY: each symbol is a function with the signature that its manual page gives.
            unsafe {
                Ok(Library {
                    $($name: symbol(handle, concat!("ibv_", stringify!($name), "\0")).ok_or(concat!(
                        "libibverbs.so.1 lacks ibv_", stringify!($name), "; install a newer rdma-core"
                    ))?,)*
                    query_qp_data_in_order: symbol(handle, "ibv_query_qp_data_in_order\0"),
                    reg_mr_iova2: symbol(handle, "ibv_reg_mr_iova2\0"),
                })
            }
        }
    };
}

functions! {
    get_device_list(*mut c_int) -> *mut Opaque;
    free_device_list(*mut Opaque);
    get_device_name(Opaque) -> *const c_char;
    open_device(Opaque) -> *mut Context;
    close_device(*mut Context) -> c_int;
    query_device(*mut Context, *mut DeviceAttr) -> c_int;
    query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    get_async_event(*mut Context, *mut AsyncEvent) -> c_int;
    ack_async_event(*mut AsyncEvent);
    alloc_pd(*mut Context) -> Opaque;
    dealloc_pd(Opaque) -> c_int;
    reg_mr(Opaque, *mut c_void, usize, c_uint) -> *mut Mr;
    dereg_mr(*mut Mr) -> c_int;
    create_comp_channel(*mut Context) -> *mut CompChannel;
    destroy_comp_channel(*mut CompChannel) -> c_int;
    create_cq(*mut Context, c_int, usize, *mut CompChannel, c_int) -> Opaque;
    destroy_cq(Opaque) -> c_int;
    get_cq_event(*mut CompChannel, *mut Opaque, *mut usize) -> c_int;
    ack_cq_events(Opaque, c_uint);
    create_srq(Opaque, *mut SrqInitAttr) -> Opaque;
    destroy_srq(Opaque) -> c_int;
    create_qp(Opaque, *mut QpInitAttr) -> *mut Qp;
    modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    destroy_qp(*mut Qp) -> c_int;
    wc_status_str(c_uint) -> *const c_char;
}

/// # Safety
/// `handle` must be open, `name` must end in a zero, and `F` must be that function's type.
unsafe fn symbol<F>(handle: Opaque, name: &str) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<Opaque>()) };
    // SAFETY: as the caller promises.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr().cast());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

impl Library {
    pub fn get() -> Result<&'static Self, String> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        LIBRARY.get_or_init(Self::load).as_ref().map_err(String::clone)
    }

    fn load() -> Result<Self, String> {
        // SAFETY: the name is a C string, and `dlerror` has a message after a failure.
        unsafe {
            let handle = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
            if handle.is_null() {
                return Err(format!(
                    "libibverbs cannot be loaded ({}); install rdma-core (on Debian, libibverbs1 \
                     and ibverbs-providers)",
                    CStr::from_ptr(libc::dlerror()).to_string_lossy()
                ));
            }
            resolve(handle)
        }
    }

    pub fn status_name(&self, status: c_uint) -> &'static str {
        // SAFETY: it gives a static string for any number.
        unsafe { CStr::from_ptr((self.wc_status_str)(status)) }.to_str().unwrap_or("unknown")
    }
}
