//! Buffers that stay registered with RDMA devices, so that large transfers need not register them.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use spinwire_engine::{Destination, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Endpoint;
use super::buffer::sealed::{Readable, Writable};
use super::raw::Raw;
use crate::error::Result;
use crate::transport::{Pinned, Router};

/// Keeps memory registered until it is dropped, which may be after its endpoint has closed.
pub struct Registration(ManuallyDrop<Arc<Pinned>>);

/// A buffer from [`Endpoint::register`]. It is a slice, and any part of it can be sent or received
/// into. It owns its memory, so that not even `mem::forget` can leave a stale registration.
pub struct Registered<T> {
    // First, so that it ends before the memory is freed.
    _registration: Option<Registration>,
    items: Vec<T>,
}

impl Endpoint {
    /// Keeps a buffer registered with the RDMA devices that this endpoint uses, now or later. Large
    /// messages in it then cost no registration each. Peers that have sent to it keep the means to
    /// write it. Without verbs, or past the limit on locked memory, it is an ordinary buffer.
    ///
    /// ```
    /// let ep = spinwire::Endpoint::init()?;
    /// let mut buffer = ep.register(vec![0f64; 1 << 17]);
    /// ep.send(0, 1, &[1.5f64], spinwire::FOREVER)?;
    /// ep.recv(0, 1, &mut buffer[..], spinwire::FOREVER)?;
    /// assert_eq!(buffer.into_vec()[0], 1.5);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn register<T: FromBytes + IntoBytes>(&self, mut items: Vec<T>) -> Registered<T> {
        // SAFETY: any bytes are valid items, and the result neither moves nor frees them before it
        // has dropped the registration.
        let registration = unsafe {
            self.raw()
                .register(Source::from_raw(items.as_mut_ptr().cast(), size_of_val(&items[..])))
        };
        // A closed endpoint says so when the buffer is used.
        Registered { _registration: registration.ok(), items }
    }
}

impl Raw<'_> {
    /// [`Endpoint::register`] for memory that the caller owns.
    ///
    /// # Safety
    /// The memory must stay mapped, and hold only plain data, until the result is dropped and the
    /// operations on it that are pending then have ended.
    pub unsafe fn register(self, memory: Source<'_>) -> Result<Registration> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Registration::new(&mut self.0.enter()?.router, memory) })
    }
}

impl Registration {
    /// # Safety
    /// As for [`Raw::register`].
    pub(super) unsafe fn new(router: &mut Router, memory: Source<'_>) -> Self {
        // SAFETY: the caller's promise; dropping the result ends it.
        let pinned = unsafe { Pinned::new(memory) };
        router.networks().iter_mut().for_each(|network| network.register(&pinned));
        Self(ManuallyDrop::new(pinned))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            self.0.end();
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

impl<T> Registered<T> {
    /// Ends the registration, and gives the buffer back.
    pub fn into_vec(self) -> Vec<T> {
        self.items
    }
}

impl<T> Deref for Registered<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for Registered<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

impl<T: IntoBytes + Immutable> Readable for Registered<T> {
    fn source(&self) -> Source<'_> {
        self.items.source()
    }
}

impl<T: FromBytes + IntoBytes> Writable for Registered<T> {
    fn destination(&mut self) -> Destination<'_> {
        self.items.destination()
    }
}

impl<T> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registered({} items)", self.items.len())
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Registration")
    }
}
