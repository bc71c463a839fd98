//! Loading libfabric, and asking it what it offers.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::IpAddr;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use spinwire_fabric_abi::*;

/// The interface that we ask for, if the library has it. With an older one, `efa` does without
/// the device's RDMA on early parts.
const API: u32 = version(1, 18);

const MODES: u64 = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV;
const REGISTRATION_MODES: c_int =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_ENDPOINT;

/// The provider that is spinwire itself.
const OWN_PROVIDER: &str = "spinwire";

/// `OFI_GETINFO_HIDDEN`, by which one provider finds another that `FI_PROVIDER` hides. It is in no
/// public header, and has had this value since libfabric 1.9.1.
const WITH_HIDDEN: u64 = 1 << 60;

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;

pub(super) struct Library {
    getinfo: GetInfo,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    version: unsafe extern "C" fn() -> u32,
    pub fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
}

impl Library {
    /// Loads it for good, or gives the loader's words. Call it under a
    /// [`Guard`](super::guard::Guard).
    pub fn load() -> Result<&'static Self, String> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        LIBRARY.get_or_init(Self::open).as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self, String> {
        // SAFETY: the result is null, or a string that lasts until this thread's next such call.
        let failure = || unsafe { text(libc::dlerror()) };
        // SAFETY: this is the system's libfabric, whose initialisers are fit to run.
        let handle = unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW) };
        let handle = NonNull::new(handle).ok_or_else(failure)?;
        // Without a version, the loader would give whichever layout of structs is newest.
        let find = |name: &CStr, version: &CStr| {
            // SAFETY: the handle is open, and both are strings.
            NonNull::new(unsafe { libc::dlvsym(handle.as_ptr(), name.as_ptr(), version.as_ptr()) })
                .ok_or_else(failure)
        };
        #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
        // SAFETY: these are the functions' types at these versions, and they are never unloaded.
        Ok(unsafe {
            use std::mem::transmute;
            Self {
                getinfo: transmute(find(c"fi_getinfo", c"FABRIC_1.3")?),
                dupinfo: transmute(find(c"fi_dupinfo", c"FABRIC_1.3")?),
                freeinfo: transmute(find(c"fi_freeinfo", c"FABRIC_1.3")?),
                strerror: transmute(find(c"fi_strerror", c"FABRIC_1.0")?),
                version: transmute(find(c"fi_version", c"FABRIC_1.0")?),
                fabric: transmute(find(c"fi_fabric", c"FABRIC_1.1")?),
            }
        })
    }

    pub fn version_number(&self) -> u32 {
        // SAFETY: it only returns a number.
        unsafe { (self.version)() }
    }

    /// Such as `1.17`.
    pub fn version(&self) -> String {
        format!("{}.{}", self.version_number() >> 16, self.version_number() & 0xffff)
    }

    /// Words for an error number of either sign.
    pub fn explain(&self, code: c_int) -> String {
        // SAFETY: it gives a string for any number.
        unsafe { text((self.strerror)(code.saturating_abs())) }
    }

    /// The kinds of endpoint that can carry our frames, best first, from one provider or all.
    pub fn offers(&'static self, provider: Option<&str>) -> Vec<Info> {
        self.offers_of(FI_TAGGED, provider)
    }

    /// The same as `info`, with RMA, if its provider has that.
    pub fn with_rma(&'static self, info: &Info) -> Option<Info> {
        let identity =
            |it: &Info| (it.provider(), it.domain(), it.address_format(), it.ip_address());
        let mut offers = self.offers_of(FI_TAGGED | FI_RMA, Some(&info.provider())).into_iter();
        offers.find(|offer| offer.has_rma() && identity(offer) == identity(info))
    }

    fn offers_of(&'static self, caps: u64, provider: Option<&str>) -> Vec<Info> {
        let Ok(name) = provider.map(CString::new).transpose() else { return Vec::new() };
        let Some(hints) = self.copy(ptr::null()) else { return Vec::new() };
        let (mut list, filter) = (ptr::null_mut(), own_filter());
        let (api, flags) =
            (API.min(self.version_number()), filter.as_ref().map_or(0, |_| WITH_HIDDEN));
        // SAFETY: the library has allocated every part of the hints, and frees the name with them.
        unsafe {
            let hints = &mut *hints.as_ptr();
            // `psm` refuses hints that name `FI_REMOTE_COMM`, though it has that.
            (hints.caps, hints.mode) = (caps, MODES);
            (*hints.ep_attr).r#type = FI_EP_RDM;
            (*hints.tx_attr).msg_order = FI_ORDER_SAS;
            (*hints.rx_attr).msg_order = FI_ORDER_SAS;
            let domain = &mut *hints.domain_attr;
            (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
            (domain.mr_mode, domain.data_progress) = (REGISTRATION_MODES, FI_PROGRESS_MANUAL);
            (*hints.fabric_attr).prov_name =
                name.map_or(ptr::null_mut(), |name| libc::strdup(name.as_ptr()));
            if (self.getinfo)(api, ptr::null(), ptr::null(), flags, hints, &mut list) != 0 {
                return Vec::new();
            }
        }
        let list = NonNull::new(list).map(|start| Info { library: self, start });
        let entries = std::iter::successors(list.as_ref().map(|list| list.start), |entry| {
            // SAFETY: the entries live as long as `list`.
            NonNull::new(unsafe { entry.as_ref() }.next)
        });
        let entries = entries.filter_map(|entry| self.copy(entry.as_ptr()));
        // A layer looks for its core again as it opens, and then does not see a hidden one.
        let can_open = |provider: &str| match filter.as_ref().zip(provider.split_once(';')) {
            Some((filter, (core, _))) => names(filter, core),
            None => true,
        };
        let is_fit = |provider: String| !is_own(&provider) && can_open(&provider);
        entries.filter(|info| is_fit(info.provider()) && info.reaches_other_hosts()).collect()
    }

    fn copy(&'static self, info: *const fi_info) -> Option<Info> {
        // SAFETY: callers pass null or one of the library's own.
        NonNull::new(unsafe { (self.dupinfo)(info) }).map(|start| Info { library: self, start })
    }
}

/// Whether a provider's name, which may have layers, includes ours.
pub(super) fn is_own(provider: &str) -> bool {
    names(provider, OWN_PROVIDER)
}

fn names(list: &str, provider: &str) -> bool {
    list.split([',', ';']).any(|name| name.trim().eq_ignore_ascii_case(provider))
}

/// `FI_PROVIDER`, if it is there to make an MPI choose our provider, and so says nothing about the
/// fabric beneath that.
pub(super) fn own_filter() -> Option<String> {
    std::env::var("FI_PROVIDER").ok().filter(|filter| !filter.starts_with('^') && is_own(filter))
}

/// One kind of endpoint.
pub(super) struct Info {
    pub library: &'static Library,
    start: NonNull<fi_info>,
}

// SAFETY: it owns plain memory from `malloc`.
unsafe impl Send for Info {}

impl Info {
    pub fn as_ptr(&self) -> *mut fi_info {
        self.start.as_ptr()
    }

    fn fields(&self) -> &fi_info {
        // SAFETY: we own it.
        unsafe { self.start.as_ref() }
    }

    fn domain_attributes(&self) -> &fi_domain_attr {
        // SAFETY: every result has each of its parts.
        unsafe { &*self.fields().domain_attr }
    }

    pub fn provider(&self) -> String {
        // SAFETY: every result has each of its parts, and names are strings.
        unsafe { text((*self.fields().fabric_attr).prov_name) }
    }

    pub fn domain(&self) -> String {
        // SAFETY: names are strings.
        unsafe { text(self.domain_attributes().name) }
    }

    /// A provider that names neither reach has both.
    fn reaches_other_hosts(&self) -> bool {
        let caps = self.fields().caps | self.domain_attributes().caps;
        caps & (FI_LOCAL_COMM | FI_REMOTE_COMM) != FI_LOCAL_COMM
    }

    pub fn registration_mode(&self) -> c_int {
        self.domain_attributes().mr_mode
    }

    pub fn has_rma(&self) -> bool {
        self.fields().caps & FI_RMA != 0 && (1..=8).contains(&self.domain_attributes().mr_key_size)
    }

    /// The bits that a region's key has.
    pub fn key_mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.domain_attributes().mr_key_size.clamp(1, 8))
    }

    pub fn address_format(&self) -> u32 {
        self.fields().addr_format
    }

    pub fn longest_message(&self) -> usize {
        // SAFETY: every result has each of its parts.
        unsafe { (*self.fields().ep_attr).max_msg_size }
    }

    /// The IP address that it would use, if it uses one.
    pub fn ip_address(&self) -> Option<IpAddr> {
        let &fi_info { addr_format, src_addr, src_addrlen, .. } = self.fields();
        let start = NonNull::new(src_addr.cast::<u8>())?;
        // SAFETY: the address has this length.
        let bytes = unsafe { std::slice::from_raw_parts(start.as_ptr(), src_addrlen) };
        match addr_format {
            FI_SOCKADDR_IN => Some(IpAddr::from(*bytes.get(4..)?.first_chunk::<4>()?)),
            FI_SOCKADDR_IN6 => Some(IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?)),
            _ => None,
        }
    }

    /// Limits the domain and its endpoints to peers that have the same key.
    pub fn set_authorisation_key(&mut self, key: [u8; 16]) {
        // SAFETY: we own the parts, and the library frees their keys with `free`.
        unsafe {
            let replace = |old: *mut u8| {
                let new = libc::realloc(old.cast(), key.len()).cast::<[u8; 16]>();
                NonNull::new(new).map_or((old, 0), |new| {
                    new.write(key);
                    (new.as_ptr().cast(), key.len())
                })
            };
            let (domain, endpoint) = (&mut *self.fields().domain_attr, &mut *self.fields().ep_attr);
            (domain.auth_key, domain.auth_key_size) = replace(domain.auth_key);
            (endpoint.auth_key, endpoint.auth_key_size) = replace(endpoint.auth_key);
        }
    }
}

impl std::fmt::Display for Info {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {}, libfabric {}", self.provider(), self.domain(), self.library.version())
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the library made it, and we own it.
        unsafe { (self.library.freeinfo)(self.as_ptr()) }
    }
}

/// # Safety
/// `string` is null, or ends with a zero.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}
