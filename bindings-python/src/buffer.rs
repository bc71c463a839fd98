//! A Python object's bytes, held in place.

use std::convert::Infallible;
use std::ffi::CStr;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyInt;
use pyo3::{ffi, intern};
use spinwire::op::{Destination, Readable, Source, Writable};

use crate::arguments::ORDER;
use crate::dlpack;
use crate::failure::invalid;

/// A format is needed only to refuse arrays of objects, and NumPy is slow to make one. So none is
/// asked for until some buffer has had items as wide as a pointer. This is only a hint.
static ASKS_FOR_FORMATS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

/// Contiguous bytes that neither move nor go away while this exists.
pub struct Buffer {
    start: *mut u8,
    len: usize,
    _keeper: Keeper,
}

#[expect(dead_code, reason = "they are held until dropped")]
enum Keeper {
    View(View),
    Tensor(dlpack::Managed),
}

/// A new `bytes` or `bytearray`. It is uninitialised, so Python must not see it until it is full.
pub struct NewBytes {
    start: *mut u8,
    len: usize,
    object: Py<PyAny>,
}

// SAFETY: the pointer is into the object, which any thread may hold.
unsafe impl Send for NewBytes {}

struct View(ffi::Py_buffer);

// SAFETY: an export or tensor may be used and released on any thread, and Rust makes no reference into it.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>, usage: Use) -> PyResult<Self> {
        let Continue(buffer) = Self::lend(object, usage, |_| None::<Infallible>)?;
        Ok(buffer)
    }

    /// [`Self::of`], unless `attempt` can finish with an ordinary buffer's bytes. That costs less,
    /// since the export is released where it was made. For [`Use::Write`] they are writable.
    #[inline(always)]
    pub fn lend<T>(
        object: &Bound<'_, PyAny>,
        usage: Use,
        attempt: impl FnOnce(Source<'_>) -> Option<T>,
    ) -> PyResult<ControlFlow<T, Self>> {
        let writable = if usage == Use::Write { ffi::PyBUF_WRITABLE } else { 0 };
        let mut view = ffi::Py_buffer::new();
        let mut format = if ASKS_FOR_FORMATS.load(Relaxed) { ffi::PyBUF_FORMAT } else { 0 };
        // SAFETY: the object is alive. An export keeps its bytes and its format until its release,
        // which happens once: here, or in the `View` that takes it over.
        unsafe {
            loop {
                // A shape without strides asks for C order.
                let flags = ffi::PyBUF_ND | format | writable;
                if ffi::PyObject_GetBuffer(object.as_ptr(), &mut view, flags) != 0 {
                    return Self::of_unusual(object, usage, PyErr::fetch(object.py()))
                        .map(Continue);
                }
                if view.itemsize < size_of::<usize>() as isize {
                    break;
                }
                if format != 0 {
                    if view.format.is_null() || !names_objects(CStr::from_ptr(view.format)) {
                        break;
                    }
                    ffi::PyBuffer_Release(&mut view);
                    return Err(holds_objects());
                }
                ffi::PyBuffer_Release(&mut view);
                ASKS_FOR_FORMATS.store(true, Relaxed);
                format = ffi::PyBUF_FORMAT;
            }
            Ok(match attempt(Source::from_raw(view.buf.cast(), view.len as usize)) {
                Some(result) => {
                    ffi::PyBuffer_Release(&mut view);
                    Break(result)
                }
                None => Continue(View::take_over(&mut view).into()),
            })
        }
    }

    #[cold]
    fn of_unusual(object: &Bound<'_, PyAny>, usage: Use, error: PyErr) -> PyResult<Self> {
        let py = object.py();
        // SAFETY: it is a live object.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0 {
            let view = View::strided(object).map_err(|_| error)?;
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
            let (tensor, start, len) = dlpack::export(object, usage)?;
            return Ok(Self { start, len, _keeper: Keeper::Tensor(tensor) });
        }
        if object.hasattr(intern!(py, "__array__"))? {
            return Self::of_array_like(object, usage);
        }
        let (name, is_number) = (object.get_type().name()?, object.is_instance_of::<PyInt>());
        Err(PyTypeError::new_err(format!(
            "a {name} has no bytes to send or receive into; pass bytes, a bytearray, an array or a \
             CPU tensor, or use send_object and recv_object{}",
            if is_number { format!("; if it is a rank, {ORDER}") } else { String::new() }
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
}

// SAFETY: the export or tensor keeps the bytes in place.
unsafe impl Readable for Buffer {
    #[inline]
    fn source(&self) -> Source<'_> {
        // SAFETY: they last as long as `self`, and only an empty export may have no address.
        unsafe { Source::from_raw(self.start, self.len) }
    }
}

// SAFETY: the export or tensor keeps the room in place, and receives ask for it with `Use::Write`.
unsafe impl Writable for Buffer {
    const IS_SHARED: bool = true;

    #[inline]
    fn destination(&mut self) -> Destination<'_> {
        // SAFETY: it lasts as long as `self`, and only an empty export may have no address.
        unsafe { Destination::from_raw(self.start, self.len) }
    }
}

impl NewBytes {
    pub fn new(py: Python<'_>, len: u64, is_mutable: bool) -> PyResult<Self> {
        let (none, size) = (std::ptr::null(), len.try_into()?);
        // SAFETY: with no source these only allocate, and we hold the result.
        unsafe {
            let made = match is_mutable {
                true => ffi::PyByteArray_FromStringAndSize(none, size),
                false => ffi::PyBytes_FromStringAndSize(none, size),
            };
            let object = Bound::from_owned_ptr_or_err(py, made)?.unbind();
            let start = if is_mutable {
                ffi::PyByteArray_AsString(made)
            } else {
                ffi::PyBytes_AsString(made)
            };
            Ok(Self { start: start.cast(), len: size as usize, object })
        }
    }

    /// It must be full.
    pub fn object(&self, py: Python<'_>) -> Py<PyAny> {
        self.object.clone_ref(py)
    }
}

// SAFETY: the object keeps its bytes in place, since nobody who could resize it has it yet.
unsafe impl Writable for NewBytes {
    fn destination(&mut self) -> Destination<'_> {
        // SAFETY: those are the object's bytes.
        unsafe { Destination::from_raw(self.start, self.len) }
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

fn names_objects(format: &CStr) -> bool {
    // The names of fields stand between colons.
    format.to_bytes().split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O'))
}

impl View {
    fn strided(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut view = ffi::Py_buffer::new();
        // SAFETY: the object is alive, and 0 says that the view has been filled in.
        unsafe {
            match ffi::PyObject_GetBuffer(object.as_ptr(), &mut view, ffi::PyBUF_STRIDES) {
                0 => Ok(Self::take_over(&mut view)),
                _ => Err(PyErr::fetch(object.py())),
            }
        }
    }

    /// # Safety
    /// `view` must have been filled in where it is, and must not be used again.
    #[inline]
    unsafe fn take_over(view: &mut ffi::Py_buffer) -> Self {
        // A view may be released from a copy. Only its shape and strides may point into it, and
        // then it is contiguous whatever they say.
        if std::ptr::eq(view.shape, &view.len) {
            (view.shape, view.strides) = (std::ptr::null_mut(), std::ptr::null_mut());
        }
        if std::ptr::eq(view.strides, &view.itemsize) {
            view.strides = std::ptr::null_mut();
        }
        Self(std::mem::replace(view, ffi::Py_buffer::new()))
    }
}

impl From<View> for Buffer {
    #[inline]
    fn from(view: View) -> Self {
        Self { start: view.0.buf.cast(), len: view.0.len as usize, _keeper: Keeper::View(view) }
    }
}

impl Drop for View {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it was filled in, and is released once.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&mut self.0) });
    }
}
