//! One libfabric endpoint with all that it needs: the hardware context.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};

use spinwire_fabric_abi::*;

use super::library::Info;
use super::provider::can_wake;

/// How many operations the provider may hold at once.
pub(super) const OPERATIONS: usize = 2048;
pub(super) const LONGEST_NAME: usize = 256;
const COMPLETIONS_PER_READ: usize = 32;

/// Calls an operation from one of an object's tables, as libfabric's inline functions do.
macro_rules! call {
    ($table:expr, $name:ident($($argument:expr),*)) => {
        (*$table).$name.map_or(-FI_ENOSYS as _, |function| function($($argument),*))
    };
}

/// Memory that the provider may use, or nothing if it needs no registration.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Region(Option<NonNull<fid_mr>>);

// SAFETY: it is only a name, and only its context uses it.
unsafe impl Send for Region {}

/// Memory for an operation.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: *mut u8,
    pub len: usize,
    pub region: Region,
}

// SAFETY: whoever posts it answers for the memory.
unsafe impl Send for Span {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Posted {
    Yes,
    /// There is no room just now.
    Later,
    Failed(c_int),
}

pub(super) struct Completion<P> {
    pub purpose: P,
    /// For a receive, the length and the tag.
    pub result: Result<(usize, u64), c_int>,
}

/// `P` says what an operation is for. Dropping this ends every operation, which nothing else can.
pub(super) struct Context<P> {
    pub info: Info,
    fabric: *mut fid_fabric,
    domain: *mut fid_domain,
    queue: *mut fid_cq,
    addresses: *mut fid_av,
    endpoint: *mut fid_ep,
    pub name: Vec<u8>,
    wait_descriptor: Option<c_int>,
    regions: Vec<Region>,
    last_key: u64,
    /// The provider's own room in each operation, which `FI_CONTEXT` and `FI_CONTEXT2` ask for.
    scratch: Vec<fi_context2>,
    /// Each operation's buffer and its descriptor, which `FI_ASYNC_IOV` lets the provider read later.
    vectors: Vec<(iovec, *mut c_void)>,
    /// The same for the peer's memory.
    places: Vec<fi_rma_iov>,
    purposes: Vec<Option<P>>,
    free: Vec<u16>,
}

// SAFETY: `FI_THREAD_DOMAIN` lets any thread use a domain, one at a time.
unsafe impl<P: Send> Send for Context<P> {}

impl<P: Copy> Context<P> {
    /// Call it under a [`Guard`](super::guard::Guard). `links` sizes tables.
    pub fn open(info: Info, links: usize) -> Result<Self, String> {
        let mut context = Self {
            info,
            fabric: ptr::null_mut(),
            domain: ptr::null_mut(),
            queue: ptr::null_mut(),
            addresses: ptr::null_mut(),
            endpoint: ptr::null_mut(),
            name: vec![0; LONGEST_NAME],
            wait_descriptor: None,
            // Each link has a ring and a piece each way; and there are the buffers for arrivals.
            regions: Vec::with_capacity(3 * links + 1),
            last_key: 0,
            scratch: vec![fi_context2::ZERO; OPERATIONS],
            vectors: vec![
                (iovec { iov_base: ptr::null_mut(), iov_len: 0 }, ptr::null_mut());
                OPERATIONS
            ],
            places: vec![fi_rma_iov::ZERO; OPERATIONS],
            purposes: vec![None; OPERATIONS],
            free: (0..OPERATIONS as u16).rev().collect(),
        };
        context.assemble(links).map_err(|(call, code)| {
            let Self { info, .. } = &context;
            format!(
                "the provider {} cannot open {}: {call} gave \"{}\"; check that the port is up and \
                 has a free context, and see FI_LOG_LEVEL=warn",
                info.provider(),
                info.domain(),
                info.library.explain(code)
            )
        })?;
        Ok(context)
    }

    fn assemble(&mut self, links: usize) -> Result<(), (&'static str, c_int)> {
        let check = |call, code| if code == 0 { Ok(()) } else { Err((call, code)) };
        let (info, none) = (self.info.as_ptr(), ptr::null_mut());
        // SAFETY: each object is used only once it has been opened, with arguments that outlive
        // the call. Every object begins with its `fid`.
        unsafe {
            let open_fabric = self.info.library.fabric;
            let opened = open(&mut self.fabric, |out| open_fabric((*info).fabric_attr, out, none));
            check("fi_fabric", opened)?;
            let fabric = self.fabric;
            let opened =
                open(&mut self.domain, |out| call!((*fabric).ops, domain(fabric, info, out, none)));
            check("fi_domain", opened)?;
            let domain = self.domain;

            let mut open_queue = |wait_obj| {
                let (size, format) = (OPERATIONS, FI_CQ_FORMAT_TAGGED);
                let mut attributes = fi_cq_attr { size, format, wait_obj, ..fi_cq_attr::ZERO };
                open(&mut self.queue, |out| {
                    call!((*domain).ops, cq_open(domain, &mut attributes, out, none))
                })
            };
            let has_descriptor = can_wake(&self.info) && open_queue(FI_WAIT_FD) == 0;
            if !has_descriptor {
                check("fi_cq_open", open_queue(FI_WAIT_NONE))?;
            }

            let r#type = (*(*info).domain_attr).av_type;
            let mut attributes = fi_av_attr { r#type, count: links, ..fi_av_attr::ZERO };
            let opened = open(&mut self.addresses, |out| {
                call!((*domain).ops, av_open(domain, &mut attributes, out, none))
            });
            check("fi_av_open", opened)?;

            let opened = open(&mut self.endpoint, |out| {
                call!((*domain).ops, endpoint(domain, info, out, none))
            });
            check("fi_endpoint", opened)?;
            let (endpoint, queue) = (self.endpoint.cast::<fid>(), self.queue.cast::<fid>());
            check("fi_ep_bind", call!((*endpoint).ops, bind(endpoint, self.addresses.cast(), 0)))?;
            let both_ways = FI_TRANSMIT | FI_RECV;
            check("fi_ep_bind", call!((*endpoint).ops, bind(endpoint, queue, both_ways)))?;
            check("fi_enable", call!((*endpoint).ops, control(endpoint, FI_ENABLE, none)))?;

            let (name, mut len) = (self.name.as_mut_ptr().cast(), self.name.len());
            check("fi_getname", call!((*self.endpoint).cm, getname(endpoint, name, &mut len)))?;
            self.name.truncate(len);

            let mut descriptor: c_int = -1;
            let out = (&raw mut descriptor).cast();
            if has_descriptor && call!((*queue).ops, control(queue, FI_GETWAIT, out)) == 0 {
                self.wait_descriptor = (descriptor >= 0).then_some(descriptor);
            }
        }
        Ok(())
    }

    /// The address of the endpoint with this name, which is untrusted.
    pub fn resolve(&mut self, name: &[u8]) -> Option<fi_addr_t> {
        // The provider reads as much as it expects, or up to a zero.
        let mut padded = [0u64; LONGEST_NAME / 8 + 1];
        zerocopy::IntoBytes::as_mut_bytes(&mut padded[..LONGEST_NAME / 8])
            .get_mut(..name.len())?
            .copy_from_slice(name);
        let (table, name) = (self.addresses, padded.as_ptr().cast());
        let mut address = FI_ADDR_NOTAVAIL;
        // SAFETY: the table is open, and the name is as long as any that the provider has.
        let count = unsafe {
            call!((*table).ops, insert(table, name, 1, &mut address, 0, ptr::null_mut()))
        };
        (count == 1 && address != FI_ADDR_NOTAVAIL).then_some(address)
    }

    /// Prepares memory for sending or receiving, as `access` says.
    pub fn register(&mut self, start: *mut u8, len: usize, access: u64) -> Result<Span, c_int> {
        if self.info.registration_mode() & FI_MR_LOCAL == 0 {
            return Ok(Span { start, len, region: Region(None) });
        }
        // Without `FI_MR_PROV_KEY` the keys are ours to keep apart.
        self.last_key += 1;
        self.register_as(start, len, access, self.last_key)
    }

    /// Lets peers reach memory, and gives its key. That is made from `secret`, if we may choose it.
    pub fn expose(
        &mut self,
        start: *mut u8,
        len: usize,
        access: u64,
        secret: u64,
    ) -> Result<(Region, u64), c_int> {
        let Span { region, .. } =
            self.register_as(start, len, access, secret & self.info.key_mask())?;
        // SAFETY: the region is open.
        Ok((region, region.0.map_or(0, |region| unsafe { region.as_ref().key })))
    }

    fn register_as(
        &mut self,
        start: *mut u8,
        len: usize,
        access: u64,
        key: u64,
    ) -> Result<Span, c_int> {
        let (mode, domain, none) = (self.info.registration_mode(), self.domain, ptr::null_mut());
        let check = |code| if code == 0 { Ok(()) } else { Err(code) };
        let mut region = ptr::null_mut();
        // SAFETY: the domain is open, and registering alone touches no byte.
        check(unsafe {
            let (domain, table, start) = (domain.cast(), (*domain).mr, start.cast());
            call!(table, reg(domain, start, len, access, 0, key, 0, &mut region, none))
        })?;
        let span = Span { start, len, region: Region(NonNull::new(region)) };
        self.regions.push(span.region);
        if mode & FI_MR_ENDPOINT != 0 {
            let region = region.cast::<fid>();
            // SAFETY: both are open.
            let enabled = unsafe {
                check(call!((*region).ops, bind(region, self.endpoint.cast(), 0)))
                    .and_then(|()| check(call!((*region).ops, control(region, FI_ENABLE, none))))
            };
            enabled.inspect_err(|_| self.deregister(span.region))?;
        }
        Ok(span)
    }

    /// No operation may be using it.
    pub fn deregister(&mut self, region: Region) {
        if let Some(index) = self.regions.iter().rposition(|&known| known == region) {
            // SAFETY: it is open, and is forgotten once closed.
            if unsafe { region.close() } {
                self.regions.swap_remove(index);
            }
        }
    }

    /// Its completion means that the peer's host has the bytes, but see [`Quirks`](super::provider::Quirks).
    ///
    /// # Safety
    /// The span is registered here, and stays readable until the completion or this context's end.
    pub unsafe fn send(&mut self, to: fi_addr_t, tag: u64, span: Span, purpose: P) -> Posted {
        let (endpoint, flags) = (self.endpoint, FI_COMPLETION | FI_TRANSMIT_COMPLETE);
        self.post(span, purpose, |message| {
            let message = fi_msg_tagged { addr: to, tag, ..message };
            // SAFETY: the caller's promise.
            unsafe { call!((*endpoint).tagged, sendmsg(endpoint, &message, flags)) }
        })
    }

    /// # Safety
    /// The span is registered here, and is the provider's alone until the completion or this
    /// context's end.
    pub unsafe fn receive(&mut self, tag: u64, ignore: u64, span: Span, purpose: P) -> Posted {
        let endpoint = self.endpoint;
        self.post(span, purpose, |message| {
            let message = fi_msg_tagged { addr: FI_ADDR_UNSPEC, tag, ignore, ..message };
            // SAFETY: the caller's promise.
            unsafe { call!((*endpoint).tagged, recvmsg(endpoint, &message, FI_COMPLETION)) }
        })
    }

    /// Writes or reads a peer's memory. A write's completion means that the bytes are in place.
    ///
    /// # Safety
    /// As for [`receive`](Self::receive).
    pub unsafe fn access(
        &mut self,
        to: fi_addr_t,
        place: fi_rma_iov,
        span: Span,
        writes: bool,
        purpose: P,
    ) -> Posted {
        let Some(&index) = self.free.last() else { return Posted::Later };
        self.places[usize::from(index)] = place;
        let (endpoint, rma_iov) = (self.endpoint, &raw const self.places[usize::from(index)]);
        self.post(span, purpose, |fi_msg_tagged { msg_iov, desc, iov_count, context, .. }| {
            let message = fi_msg_rma {
                msg_iov,
                desc,
                iov_count,
                addr: to,
                rma_iov,
                rma_iov_count: 1,
                context,
                data: 0,
            };
            // SAFETY: the caller's promise.
            unsafe {
                match writes {
                    true => call!(
                        (*endpoint).rma,
                        writemsg(endpoint, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                    ),
                    false => call!((*endpoint).rma, readmsg(endpoint, &message, FI_COMPLETION)),
                }
            }
        })
    }

    fn post(&mut self, span: Span, purpose: P, start: impl Fn(fi_msg_tagged) -> isize) -> Posted {
        let Some(index) = self.free.last().map(|&index| usize::from(index)) else {
            return Posted::Later;
        };
        let vector = iovec { iov_base: span.start.cast(), iov_len: span.len };
        // SAFETY: the region is open.
        let descriptor =
            span.region.0.map_or(ptr::null_mut(), |region| unsafe { region.as_ref().mem_desc });
        self.vectors[index] = (vector, descriptor);
        let kept = &mut self.vectors[index];
        let code = start(fi_msg_tagged {
            msg_iov: &raw const kept.0,
            desc: &raw mut kept.1,
            iov_count: 1,
            context: self.scratch.as_mut_ptr().wrapping_add(index).cast(),
            ..fi_msg_tagged::ZERO
        });
        match -code as c_int {
            0 => {
                self.free.pop();
                self.purposes[index] = Some(purpose);
                Posted::Yes
            }
            FI_EAGAIN => Posted::Later,
            code => Posted::Failed(code),
        }
    }

    /// Lets the provider work, and hands over a bounded number of completions.
    pub fn progress(&mut self, mut handle: impl FnMut(Completion<P>)) -> bool {
        let queue = self.queue;
        let mut entries = [const { std::mem::MaybeUninit::uninit() }; COMPLETIONS_PER_READ];
        let room = entries.as_mut_ptr().cast();
        // SAFETY: the queue is open, and there is room for that many entries of its format.
        let count = unsafe { call!((*queue).ops, read(queue, room, entries.len())) };
        for entry in &entries[..count.max(0) as usize] {
            // SAFETY: the provider has written the first `count`.
            let fi_cq_tagged_entry { op_context, len, tag, .. } = unsafe { entry.assume_init() };
            self.finish(op_context, Ok((len, tag))).map(&mut handle);
        }
        if count == -FI_EAVAIL as isize {
            // Later versions have longer entries.
            let mut room = [fi_cq_err_entry::ZERO; 2];
            // SAFETY: the queue is open, and there is room for an entry.
            if unsafe { call!((*queue).ops, readerr(queue, room.as_mut_ptr(), 0)) } > 0 {
                self.finish(room[0].op_context, Err(room[0].err)).map(&mut handle);
                return true;
            }
        }
        count > 0
    }

    fn finish(
        &mut self,
        operation: *mut c_void,
        result: Result<(usize, u64), c_int>,
    ) -> Option<Completion<P>> {
        // Some errors belong to no operation.
        let offset = operation.addr().checked_sub(self.scratch.as_ptr().addr())?;
        let index = offset / size_of::<fi_context2>();
        let purpose = self.purposes.get_mut(index)?.take()?;
        self.free.push(index as u16);
        Some(Completion { purpose, result })
    }

    pub fn wait_descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open as long as the queue.
        self.wait_descriptor.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// Whether the descriptor will become readable once the provider has work.
    pub fn may_sleep(&mut self) -> bool {
        let (fabric, mut queue) = (self.fabric, self.queue.cast());
        // SAFETY: both are open.
        self.wait_descriptor.is_some()
            && unsafe { call!((*fabric).ops, trywait(fabric, &mut queue, 1)) } == 0
    }
}

impl Region {
    /// # Safety
    /// As for [`close`].
    unsafe fn close(self) -> bool {
        // SAFETY: the caller's promise.
        self.0.is_none_or(|region| unsafe { close(region.as_ptr()) })
    }
}

/// Keeps what `call` makes only if it succeeds. One that fails may leave a pointer to what it has
/// freed, as `ofi_rxm` does for a domain.
fn open<T>(place: &mut *mut T, call: impl FnOnce(*mut *mut T) -> c_int) -> c_int {
    let mut object = ptr::null_mut();
    let code = call(&raw mut object);
    if code == 0 {
        *place = object;
    }
    code
}

/// Says whether it is gone, and not still open because something is bound to it.
///
/// # Safety
/// `object` is null, or an open object that is not used again once it is gone.
unsafe fn close<T>(object: *mut T) -> bool {
    let object = object.cast::<fid>();
    // SAFETY: every object begins with its `fid`.
    object.is_null() || -FI_EBUSY != unsafe { call!((*object).ops, close(object)) }
}

impl<P> Drop for Context<P> {
    fn drop(&mut self) {
        // SAFETY: each is null or open, and is closed once.
        unsafe {
            // Of a region and the endpoint that it is bound to, providers differ on which refuses
            // to go first.
            if self.info.registration_mode() & FI_MR_ENDPOINT != 0 {
                self.regions.retain(|region| !region.close());
            }
            close(self.endpoint);
            self.regions.retain(|region| !region.close());
            close(self.addresses);
            close(self.queue);
            close(self.domain);
            close(self.fabric);
        }
    }
}
