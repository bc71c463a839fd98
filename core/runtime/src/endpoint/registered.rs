//! Buffers that stay registered with RDMA devices, so that large transfers need not register them.

#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Endpoint;
use crate::op::{Destination, Readable, Registration, Source, Writable};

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
        let registration = unsafe { self.raw().register(items.destination().as_source()) };
        // A closed endpoint says so when the buffer is used.
        Registered { _registration: registration.ok(), items }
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

// SAFETY: the bytes are those of the `Vec`.
unsafe impl<T: IntoBytes + Immutable> Readable for Registered<T> {
    fn source(&self) -> Source<'_> {
        self.items.source()
    }
}

// SAFETY: the room is that of the `Vec`.
unsafe impl<T: FromBytes + IntoBytes> Writable for Registered<T> {
    fn destination(&mut self) -> Destination<'_> {
        self.items.destination()
    }
}

impl<T> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registered({} items)", self.items.len())
    }
}
