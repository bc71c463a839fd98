//! A Python object's bytes, held in place.

use std::ffi::CStr;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::{ffi, intern};
use spinwire::raw::{Destination, Source};

use crate::dlpack;
use crate::failure::invalid;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

/// Contiguous bytes that neither move nor go away while this exists.
pub struct Buffer {
    start: *mut u8,
    len: usize,
    keeper: Keeper,
}

enum Keeper {
    View(#[expect(dead_code, reason = "held for its drop")] View),
    /// A capsule, or an object that we have made and nobody else can resize.
    Object(Py<PyAny>),
}

struct View(ffi::Py_buffer);

// SAFETY: an export may be used and released on any thread, and Rust makes no reference into it.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>, usage: Use) -> PyResult<Self> {
        let writable = if usage == Use::Write { ffi::PyBUF_WRITABLE } else { 0 };
        // A shape without strides asks for C order.
        match View::of(object, ffi::PyBUF_ND | ffi::PyBUF_FORMAT | writable) {
            Ok(view) if view.holds_objects() => Err(holds_objects()),
            Ok(view) => Ok(view.into()),
            Err(error) => Self::of_unusual(object, usage, error),
        }
    }

    #[cold]
    fn of_unusual(object: &Bound<'_, PyAny>, usage: Use, error: PyErr) -> PyResult<Self> {
        let py = object.py();
        // SAFETY: it is a live object.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0 {
            let view = View::of(object, ffi::PyBUF_STRIDES).map_err(|_| error)?;
            // SAFETY: the view has been filled in.
            let is_contiguous = unsafe { ffi::PyBuffer_IsContiguous(&view.0, b'C' as _) } != 0;
            check_layout(is_contiguous, view.0.readonly != 0, usage)?;
            // What is left has a type that no format describes, such as NumPy's dates or strings.
            let dtype = object.getattr_opt(intern!(py, "dtype"))?;
            let flag = dtype.map(|dtype| dtype.getattr(intern!(py, "hasobject"))?.is_truthy());
            return if flag.transpose()? == Some(true) {
                Err(holds_objects())
            } else {
                Ok(view.into())
            };
        }
        if object.hasattr(intern!(py, "__dlpack__"))? {
            let (capsule, start, len) = dlpack::export(object, usage)?;
            return Ok(Self { start, len, keeper: Keeper::Object(capsule.unbind()) });
        }
        if object.hasattr(intern!(py, "__array__"))? {
            return Self::of_array_like(object, usage);
        }
        Err(PyTypeError::new_err(format!(
            "a {} has no bytes to send or receive into; pass bytes, a bytearray, an array or a CPU \
             tensor, or use send_object and recv_object",
            object.get_type().name()?
        )))
    }

    fn of_array_like(object: &Bound<'_, PyAny>, usage: Use) -> PyResult<Self> {
        let export = || {
            let array = object.call_method0(intern!(object.py(), "__array__"))?;
            // SAFETY: it is a live object.
            match unsafe { ffi::PyObject_CheckBuffer(array.as_ptr()) } {
                0 => Err(PyTypeError::new_err("__array__ gave something that is not an array")),
                _ => Self::of(&array, usage),
            }
        };
        let buffer = export()?;
        // Two copies that exist at once cannot have the same address.
        if usage == Use::Write && buffer.len > 0 && export()?.start != buffer.start {
            return Err(invalid(
                "this object's __array__ gives a copy, where the message would be lost; receive \
                 into an array",
            ));
        }
        Ok(buffer)
    }

    /// A new `bytes`. It is uninitialised, so Python must not see it until it is full.
    pub fn new_bytes(py: Python<'_>, len: usize) -> PyResult<Self> {
        // SAFETY: with no source it only allocates, and we hold the result.
        unsafe {
            let made = ffi::PyBytes_FromStringAndSize(std::ptr::null(), len.try_into()?);
            let keeper = Keeper::Object(Bound::from_owned_ptr_or_err(py, made)?.unbind());
            Ok(Self { start: ffi::PyBytes_AsString(made).cast(), len, keeper })
        }
    }

    /// The same for a `bytearray`.
    pub fn new_bytearray(py: Python<'_>, len: usize) -> PyResult<Self> {
        // SAFETY: as in `new_bytes`.
        unsafe {
            let made = ffi::PyByteArray_FromStringAndSize(std::ptr::null(), len.try_into()?);
            let keeper = Keeper::Object(Bound::from_owned_ptr_or_err(py, made)?.unbind());
            Ok(Self { start: ffi::PyByteArray_AsString(made).cast(), len, keeper })
        }
    }

    /// The object of a buffer that we have made.
    pub fn object<'py>(&self, py: Python<'py>) -> Bound<'py, PyAny> {
        match &self.keeper {
            Keeper::Object(object) => object.bind(py).clone(),
            Keeper::View(_) => unreachable!("only buffers that we made are handed out"),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Copies as much as fits. `self` must be writable.
    pub fn fill_from(&self, other: &Self) {
        let len = self.len.min(other.len);
        if len > 0 {
            // SAFETY: both are held, and have this many bytes.
            unsafe { std::ptr::copy(other.start, self.start, len) };
        }
    }

    /// # Safety
    /// `self` must outlive every use of the result.
    #[inline]
    pub unsafe fn source(&self) -> Source<'static> {
        // SAFETY: the caller keeps the bytes.
        unsafe { Source::from_raw(self.address(), self.len) }
    }

    /// # Safety
    /// As for [`Self::source`], and `self` must be writable.
    #[inline]
    pub unsafe fn destination(&self) -> Destination<'static> {
        // SAFETY: the caller keeps the bytes.
        unsafe { Destination::from_raw(self.address(), self.len) }
    }

    /// An empty export may have no address.
    #[inline]
    fn address(&self) -> *mut u8 {
        if self.len == 0 { std::ptr::dangling_mut() } else { self.start }
    }
}

pub fn check_layout(is_contiguous: bool, is_read_only: bool, usage: Use) -> PyResult<()> {
    if is_read_only && usage == Use::Write {
        return Err(invalid(
            "the buffer is read-only; receive into a bytearray or a writable array, or use recv",
        ));
    }
    match (is_contiguous, usage) {
        (true, _) => Ok(()),
        (false, Use::Read) => Err(invalid(
            "the array is strided or in Fortran order, not C-contiguous; send \
             numpy.ascontiguousarray(array), or use send_object",
        )),
        (false, Use::Write) => Err(invalid(
            "the array is strided or in Fortran order, not C-contiguous; receive into a \
             contiguous one, and assign from that",
        )),
    }
}

fn holds_objects() -> PyErr {
    invalid("the array holds pointers to Python objects, not data; use send_object and recv_object")
}

impl View {
    #[inline]
    fn of(object: &Bound<'_, PyAny>, flags: i32) -> PyResult<Self> {
        let mut view = ffi::Py_buffer::new();
        // SAFETY: both are valid. A view may be released from a copy, as `memoryview` does. Only
        // its shape and strides may point into it, and a simple one is contiguous whatever they say.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut view, flags) } {
            0 => {
                if std::ptr::eq(view.shape, &view.len) {
                    view.shape = std::ptr::null_mut();
                }
                if std::ptr::eq(view.strides, &view.itemsize) {
                    view.strides = std::ptr::null_mut();
                }
                Ok(Self(view))
            }
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    #[inline]
    fn holds_objects(&self) -> bool {
        if self.0.itemsize < size_of::<usize>() as isize || self.0.format.is_null() {
            return false;
        }
        // SAFETY: a format is a C string that lasts as long as its view.
        let format = unsafe { CStr::from_ptr(self.0.format) }.to_bytes();
        // The names of fields stand between colons.
        format.split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O'))
    }
}

impl From<View> for Buffer {
    #[inline]
    fn from(view: View) -> Self {
        Self { start: view.0.buf.cast(), len: view.0.len as usize, keeper: Keeper::View(view) }
    }
}

impl Drop for View {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it was filled in, and is released once.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&mut self.0) });
    }
}
