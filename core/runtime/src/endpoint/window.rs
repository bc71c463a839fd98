//! Memory that peers may use.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Endpoint;
use crate::error::{Refused, Result};
use crate::in_flight::InFlight;
use crate::message::Rank;
use crate::op::windows::{Key, Opened, Rights};
use crate::op::{Destination, Idle};

/// Memory that peers may put to, get from and update, by its [`key`](Self::key). Dropping it closes
/// it, after which no peer writes the memory.
///
/// Peers may change it at any moment, so it is copied in and out, and never borrowed.
pub struct Window<'a, T = u8> {
    opened: Opened,
    /// Unless the memory was allocated.
    items: ManuallyDrop<Option<InFlight<Vec<T>>>>,
    _endpoint: PhantomData<&'a Endpoint>,
}

impl Endpoint {
    /// Makes a window of a vector's items, until [`Window::into_vec`] gives them back.
    pub fn expose<T: FromBytes + IntoBytes>(
        &self,
        items: Vec<T>,
        rights: Rights,
    ) -> Result<Window<'_, T>, Refused<Vec<T>>> {
        let mut items = InFlight::new(items);
        // SAFETY: any bytes are valid items, which the window keeps until it is closed. It borrows
        // the endpoint, so stays on its thread.
        match unsafe { self.open_exposed(items.destination(), rights) } {
            Ok(opened) => {
                Ok(Window { opened, items: ManuallyDrop::new(Some(items)), _endpoint: PhantomData })
            }
            Err(error) => Err(Refused::new(error, items.into_inner())),
        }
    }

    /// Makes a window of `len` zero bytes, aligned to a page. Peers on this host reach it by loads
    /// and stores, which is the fastest way.
    ///
    /// ```
    /// # use spinwire::{FOREVER, Rights};
    /// let ep = spinwire::Endpoint::init()?;
    /// let window = ep.window_allocate(64, Rights::READ | Rights::WRITE)?;
    /// let remote = ep.attach(ep.rank(), window.key(), FOREVER)?;
    /// remote.put_signal(8, &[1.5f64, 2.5], 0, 1, FOREVER)?;
    /// window.wait(ep.rank(), 0, 1, FOREVER)?;
    /// let mut values = [0f64; 2];
    /// window.read(8, &mut values)?;
    /// assert_eq!(values, [1.5, 2.5]);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn window_allocate(&self, len: usize, rights: Rights) -> Result<Window<'_>> {
        // SAFETY: the window borrows the endpoint, so stays on its thread.
        let opened = unsafe { self.open_allocated(len, rights) }?;
        Ok(Window { opened, items: ManuallyDrop::new(None), _endpoint: PhantomData })
    }

    /// [`expose`](Self::expose) for bindings.
    ///
    /// # Safety
    /// The memory must stay mapped, and hold only plain data to which no reference is used, until
    /// the window or the endpoint is closed. Only the endpoint's threads may use the result.
    #[doc(hidden)]
    pub unsafe fn open_exposed(&self, memory: Destination<'_>, rights: Rights) -> Result<Opened> {
        // SAFETY: the caller's promise.
        unsafe { Opened::expose(&self.lock, memory, rights) }
    }

    /// [`window_allocate`](Self::window_allocate) for bindings.
    ///
    /// # Safety
    /// Only the threads that may use the endpoint may use the result.
    #[doc(hidden)]
    pub unsafe fn open_allocated(&self, len: usize, rights: Rights) -> Result<Opened> {
        // SAFETY: the caller's promise.
        unsafe { Opened::allocate(&self.lock, len, rights) }
    }
}

impl<T> Window<'_, T> {
    /// What a peer attaches it by.
    pub fn key(&self) -> Key {
        self.opened.key()
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.opened.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its first byte, for code that knows when no peer is writing.
    pub fn as_ptr(&self) -> *mut u8 {
        self.opened.start()
    }

    /// Fills `buffer` with the bytes from `offset` on, whatever rights peers have.
    pub fn read<U: FromBytes + IntoBytes>(&self, offset: usize, buffer: &mut [U]) -> Result<()> {
        self.opened.read(offset, buffer.as_mut_bytes().into())
    }

    /// Writes `data` from `offset` on, whatever rights peers have.
    pub fn write<U: IntoBytes + Immutable>(&self, offset: usize, data: &[U]) -> Result<()> {
        self.opened.write(offset, data.as_bytes().into())
    }

    /// Makes progress until the `u64` at `offset` is `least` or more, and gives it. It fails if
    /// `source`, who is to set it, goes first; [`ANY_SOURCE`](crate::ANY_SOURCE) names nobody.
    pub fn wait(
        &self,
        source: Rank,
        offset: usize,
        least: u64,
        timeout: Option<Duration>,
    ) -> Result<u64> {
        self.opened.wait(source, offset, least, timeout, &mut Idle::default())
    }

    /// Closes it, as dropping does.
    pub fn close(self) {}

    /// Closes it, and gives the vector back. Of allocated memory it gives a copy.
    pub fn into_vec(mut self) -> Vec<T>
    where
        T: FromBytes + IntoBytes,
    {
        self.opened.close();
        self.items.take().map(InFlight::into_inner).unwrap_or_else(|| {
            let mut copy = Vec::from_iter(std::iter::repeat_with(T::new_zeroed).take(self.len()));
            self.read(0, &mut copy).expect("the items of allocated memory are bytes");
            copy
        })
    }
}

impl<T> Drop for Window<'_, T> {
    fn drop(&mut self) {
        self.opened.close();
        self.items.take().map(InFlight::into_inner);
    }
}

impl<T> fmt::Debug for Window<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Window({} bytes)", self.len())
    }
}
