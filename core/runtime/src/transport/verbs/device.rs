//! An open RDMA device, which all endpoints of a process share.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use zerocopy::FromZeros;

use super::abi::{self, AsyncEvent, Context, DeviceAttr, Opaque, PortAttr};
use super::costs::Costs;
use super::library::Library;
use crate::sys::{Alarm, describe_failure, fork_generation};

pub(super) struct Device {
    pub name: String,
    pub library: &'static Library,
    pub limits: DeviceAttr,
    context: NonNull<Context>,
    domain: Opaque,
    /// A plain flag. Whoever sets it then raises the listeners, which orders it for them.
    is_dead: AtomicBool,
    listeners: Mutex<Vec<Weak<Alarm>>>,
    costs: OnceLock<Costs>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// The devices that this process has open.
struct Registry {
    generation: u64,
    devices: Mutex<Vec<Weak<Device>>>,
}

/// A forked child leaves its parent's registry alone: the devices are not its own, and another
/// thread may have held the lock.
fn registry() -> &'static Registry {
    static CURRENT: AtomicPtr<Registry> = AtomicPtr::new(ptr::null_mut());
    loop {
        // Acquire pairs with the release in the exchange below.
        let current = CURRENT.load(Ordering::Acquire);
        // SAFETY: registries are never freed.
        match unsafe { current.as_ref() } {
            Some(registry) if registry.generation == fork_generation() => return registry,
            _ => {
                let new = Registry { generation: fork_generation(), devices: Mutex::default() };
                let new = Box::into_raw(Box::new(new));
                _ = CURRENT.compare_exchange(current, new, Ordering::Release, Ordering::Relaxed);
            }
        }
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The result of a call that gives null on failure.
pub(super) fn made<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// The result of a call that gives an error number.
pub(super) fn done(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        code => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

impl Device {
    pub fn open(name: &str) -> Result<Arc<Self>, String> {
        let library = Library::get()?;
        let mut devices = lock(&registry().devices);
        devices.retain(|device| device.strong_count() > 0);
        let mut open = devices.iter().filter_map(Weak::upgrade);
        if let Some(device) = open.find(|device| device.name == name && !device.is_dead()) {
            return Ok(device);
        }
        let context = open_context(library, name)?;
        let mut device = Self {
            name: name.into(),
            library,
            limits: DeviceAttr::new_zeroed(),
            context,
            domain: ptr::null_mut(),
            is_dead: AtomicBool::new(false),
            listeners: Mutex::default(),
            costs: OnceLock::new(),
        };
        device.prepare().map_err(|cause| describe_failure(&format!("set up {name}"), &cause))?;
        let device = Arc::new(device);
        devices.push(Arc::downgrade(&device));
        Ok(device)
    }

    fn prepare(&mut self) -> io::Result<()> {
        // SAFETY: the context is open, and `limits` has the library's layout.
        unsafe {
            done((self.library.query_device)(self.context(), &mut self.limits))?;
            self.domain = made((self.library.alloc_pd)(self.context()))?.as_ptr();
        }
        Ok(rustix::io::ioctl_fionbio(self.events(), true)?)
    }

    pub fn context(&self) -> *mut Context {
        self.context.as_ptr()
    }

    /// The driver's own functions, which the header calls inline.
    #[inline(always)]
    pub fn operations(&self) -> &Context {
        // SAFETY: the context is open, and the part that we declare never changes.
        unsafe { self.context.as_ref() }
    }

    pub fn domain(&self) -> Opaque {
        self.domain
    }

    /// They are measured once. `None` if too little memory can be locked for that.
    pub fn costs(self: &Arc<Self>) -> Option<Costs> {
        let known = self.costs.get().copied().or_else(|| Costs::measure(self))?;
        Some(*self.costs.get_or_init(|| known))
    }

    pub fn port(&self, number: u8) -> io::Result<PortAttr> {
        let mut port = PortAttr::new_zeroed();
        // SAFETY: the context is open, and `port` is longer than what the call writes.
        done(unsafe { (self.library.query_port)(self.context(), number, &mut port) })?;
        Ok(port)
    }

    /// Readable when [`take_events`](Self::take_events) has something to do.
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw(self.operations().async_fd) }
    }

    /// Has `alarm` raised after each event that may have broken a link.
    pub fn report_to(&self, alarm: &Arc<Alarm>) {
        let mut listeners = lock(&self.listeners);
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(alarm));
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead.load(Ordering::Relaxed)
    }

    /// Only one endpoint gets each event, so it tells all.
    pub fn take_events(&self) {
        let mut matters = false;
        while !self.is_dead() {
            let mut event = AsyncEvent::new_zeroed();
            // SAFETY: the context is open, and `event` has the library's layout.
            let is_fatal =
                match unsafe { (self.library.get_async_event)(self.context(), &mut event) } {
                    0 => {
                        // SAFETY: it was just taken. Until this call its object cannot be destroyed.
                        unsafe { (self.library.ack_async_event)(&mut event) };
                        event.event_type == abi::EVENT_DEVICE_FATAL
                    }
                    _ if io::Error::last_os_error().raw_os_error() == Some(libc::EIO) => true,
                    _ => break,
                };
            self.is_dead.fetch_or(is_fatal, Ordering::Relaxed);
            matters |=
                !matches!(event.event_type, abi::EVENT_COMM_EST | abi::EVENT_QP_LAST_WQE_REACHED);
        }
        if matters {
            lock(&self.listeners).iter().filter_map(Weak::upgrade).for_each(|alarm| alarm.raise());
        }
    }
}

fn open_context(library: &Library, name: &str) -> Result<NonNull<Context>, String> {
    let mut count = 0;
    // SAFETY: the list has `count` devices, which have names and stay valid until it is freed.
    let opened = unsafe {
        let list = (library.get_device_list)(&mut count);
        made(list).ok().and_then(|_| {
            let is_named = |&&device: &&Opaque| {
                CStr::from_ptr((library.get_device_name)(device)).to_bytes() == name.as_bytes()
            };
            let found = std::slice::from_raw_parts(list, count as usize).iter().find(is_named);
            let opened = found.map(|&device| made((library.open_device)(device)));
            (library.free_device_list)(list);
            opened
        })
    };
    match opened {
        Some(Ok(context)) => Ok(context),
        Some(Err(cause)) if cause.raw_os_error() == Some(libc::EMFILE) => {
            Err(describe_failure(&format!("open {name}"), &cause))
        }
        Some(Err(cause)) => Err(format!(
            "cannot open {name}: {cause}; let this user, or this container, read and write \
             /dev/infiniband/uverbs*"
        )),
        None => Err(format!(
            "libibverbs does not list {name}; install its driver (on Debian, ibverbs-providers), \
             and in a container pass in /dev/infiniband"
        )),
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every object that was made from them holds the device, so is gone.
        unsafe {
            if !self.domain.is_null() {
                (self.library.dealloc_pd)(self.domain);
            }
            (self.library.close_device)(self.context());
        }
    }
}

/// The bytes in a packet of the library's MTU code.
pub(super) fn mtu_bytes(code: u32) -> u32 {
    128 << code.clamp(abi::MTU_256, abi::MTU_4096)
}

/// Opens a device as a link would, and gives a port's MTU in bytes; or the cause and the remedy.
pub(crate) fn probe(device: &str, port: u8) -> Result<u32, String> {
    let found = Device::open(device)?.port(port);
    let found = found.map_err(|cause| describe_failure(&format!("query {device}:{port}"), &cause));
    Ok(mtu_bytes(found?.active_mtu))
}
