//! A Python object's bytes, held in place.

use std::convert::Infallible;
use std::ffi::{CStr, c_int};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyInt;
use pyo3::{ffi, intern};
use spinwire::Element;
use spinwire::op::{Axis, Destination, Layout, Readable, Source, Writable};

use crate::arguments::ORDER;
use crate::failure::invalid;
use crate::item::Item;
use crate::overlap::Places;
use crate::{dlpack, numpy, torch};

/// A format is needed only to refuse arrays of objects, and NumPy is slow to make one. So none is
/// asked for until some buffer has had items as wide as a pointer. This is only a hint.
static ASKS_FOR_FORMATS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

/// Bytes that neither move nor go away while this exists.
pub struct Buffer {
    start: *mut u8,
    /// It is 0 if they are not contiguous.
    len: usize,
    keeper: Keeper,
}

/// The items of an array, in logical order.
pub struct Shape {
    pub item: usize,
    pub axes: Vec<Axis>,
}

/// Contiguous numbers, which [`torch::keeper`] keeps in place.
pub struct Plain {
    pub start: *mut u8,
    pub len: usize,
    pub element: Element,
}

impl Plain {
    #[inline(always)]
    pub fn of(object: &Bound<'_, PyAny>, usage: Use) -> Option<Self> {
        numpy::plain(object, usage).or_else(|| match torch::values(object)? {
            torch::Values { start, len, item: Item::Number(element) } => {
                Some(Self { start, len, element })
            }
            _ => None,
        })
    }
}

enum Keeper {
    View(View),
    Tensor(dlpack::Managed),
    Storage(torch::Storage),
    /// NumPy's export would hold no more than this.
    Array {
        _object: Py<PyAny>,
        item: Item,
    },
    Strided(Box<(Shape, Keeper)>),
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

    /// [`Self::of`] for what is not a message.
    pub fn contiguous(object: &Bound<'_, PyAny>, usage: Use) -> PyResult<Self> {
        let buffer = Self::of(object, usage)?;
        match buffer.keeper {
            Keeper::Strided(_) => Err(invalid(
                "the array is strided or in Fortran order, not C-contiguous, which only messages \
                 allow; use a contiguous one, such as numpy.ascontiguousarray(array)",
            )),
            _ => Ok(buffer),
        }
    }

    /// Where its bytes are, in logical order. All that this refers to stays in place if it moves.
    #[inline]
    pub fn layout(&self) -> Layout<'_> {
        // SAFETY: the keeper has the bytes for as long as `self`.
        unsafe {
            match &self.keeper {
                Keeper::Strided(it) => {
                    Layout::strided(self.start, it.0.item, &it.0.axes).expect("it was checked")
                }
                _ => Layout::contiguous(self.start, self.len),
            }
        }
    }

    pub fn places(&self) -> Places<'_> {
        match &self.keeper {
            Keeper::Strided(it) => {
                Places { first: self.start.addr(), block: it.0.item, axes: &it.0.axes }
            }
            _ => Places { first: self.start.addr(), block: self.len, axes: &[] },
        }
    }

    pub fn item(&self, py: Python<'_>) -> PyResult<Item> {
        let mut keeper = &self.keeper;
        loop {
            match keeper {
                Keeper::View(view) => return view.item(py),
                Keeper::Tensor(tensor) => return Ok(tensor.item),
                Keeper::Storage(storage) => return Ok(storage.item),
                Keeper::Array { item, .. } => return Ok(*item),
                Keeper::Strided(it) => keeper = &it.1,
            }
        }
    }

    /// `keeper` has the items that `shape` names from `start` on.
    fn shaped(start: *mut u8, mut shape: Shape, keeper: Keeper, usage: Use) -> PyResult<Self> {
        shape.axes.retain(|axis| axis.count != 1);
        // SAFETY: it is only looked at.
        let layout = unsafe { Layout::strided(start, shape.item, &shape.axes) };
        let layout = layout.ok_or_else(|| invalid("the array is too long; send it in parts"))?;
        if layout.spread().start().is_some() {
            return Ok(Self { start, len: layout.len(), keeper });
        }
        if usage == Use::Write && shape.axes.iter().any(|axis| axis.stride == 0) {
            return Err(invalid(
                "the array is broadcast, so its items share their bytes; receive into a copy of it",
            ));
        }
        Ok(Self { start, len: 0, keeper: Keeper::Strided(Box::new((shape, keeper))) })
    }

    /// [`Self::of`], unless `attempt` can finish with an ordinary buffer's bytes. That costs less,
    /// since the export is released where it was made. For [`Use::Write`] they are writable.
    #[inline(always)]
    pub fn lend<T>(
        object: &Bound<'_, PyAny>,
        usage: Use,
        attempt: impl FnOnce(Source<'_>) -> Option<T>,
    ) -> PyResult<ControlFlow<T, Self>> {
        // One call of `attempt` for all kinds, so that it is inlined once.
        let array = numpy::plain(object, usage);
        let tensor = if array.is_none() { torch::values(object) } else { None };
        let writable = if usage == Use::Write { ffi::PyBUF_WRITABLE } else { 0 };
        let mut view = ffi::Py_buffer::new();
        let mut format = if ASKS_FOR_FORMATS.load(Relaxed) { ffi::PyBUF_FORMAT } else { 0 };
        // SAFETY: the object is alive. An export keeps its bytes and its format until its release,
        // which happens once: here, or in the `View` that takes it over. The view of a plain
        // array or a tensor has no object, and needs no release.
        unsafe {
            if let Some(array) = &array {
                (view.buf, view.len) = (array.start.cast(), array.len as isize);
            } else if let Some(tensor) = &tensor {
                (view.buf, view.len) = (tensor.start.cast(), tensor.len as isize);
            } else {
                numpy::learn_from(object);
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
            }
            Ok(match attempt(Source::from_raw(view.buf.cast(), view.len as usize)) {
                Some(result) => {
                    if !view.obj.is_null() {
                        ffi::PyBuffer_Release(&mut view);
                    }
                    Break(result)
                }
                None => Continue(match (array, tensor) {
                    (None, None) => View::take_over(&mut view).into(),
                    (Some(Plain { start, len, element }), _) => {
                        let (_object, item) = (object.clone().unbind(), Item::Number(element));
                        Self { start, len, keeper: Keeper::Array { _object, item } }
                    }
                    (_, Some(torch::Values { start, len, item })) => Self {
                        start,
                        len,
                        keeper: Keeper::Storage(torch::Storage::of(object, item)),
                    },
                }),
            })
        }
    }

    #[cold]
    fn of_unusual(object: &Bound<'_, PyAny>, usage: Use, error: PyErr) -> PyResult<Self> {
        let py = object.py();
        // SAFETY: it is a live object.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0 {
            // No format describes some types, such as NumPy's dates and strings.
            let view =
                View::strided(object, ffi::PyBUF_FORMAT).or_else(|_| View::strided(object, 0));
            let view = view.map_err(|_| error)?;
            check_rights(view.0.readonly != 0, usage)?;
            let has_objects = if view.0.format.is_null() {
                let dtype = object.getattr_opt(intern!(py, "dtype"))?;
                let flag = dtype.map(|dtype| dtype.getattr(intern!(py, "hasobject"))?.is_truthy());
                flag.transpose()? == Some(true)
            } else {
                // SAFETY: the export keeps its format.
                names_objects(unsafe { CStr::from_ptr(view.0.format) })
            };
            return match view.shape() {
                _ if has_objects => Err(holds_objects()),
                Some(shape) => Self::shaped(view.0.buf.cast(), shape, Keeper::View(view), usage),
                None => Ok(view.into()),
            };
        }
        if let Some((storage, start, shape)) = torch::export(object, usage)? {
            return Self::shaped(start, shape, Keeper::Storage(storage), usage);
        }
        if object.hasattr(intern!(py, "__dlpack__"))? {
            let (tensor, start, shape) = dlpack::export(object, usage)?;
            return Self::shaped(start, shape, Keeper::Tensor(tensor), usage);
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
        if usage == Use::Write && !buffer.layout().is_empty() && export()?.start != buffer.start {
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

    #[inline]
    fn scattered(&self) -> Option<Layout<'_>> {
        matches!(self.keeper, Keeper::Strided(_)).then(|| self.layout())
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

    #[inline]
    fn scattered_room(&mut self) -> Option<Layout<'_>> {
        self.scattered()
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

pub fn check_rights(is_read_only: bool, usage: Use) -> PyResult<()> {
    if is_read_only && usage == Use::Write {
        return Err(invalid(
            "the buffer is read-only; receive into a bytearray or a writable array, or use recv",
        ));
    }
    Ok(())
}

fn holds_objects() -> PyErr {
    invalid("the array holds pointers to Python objects, not data; use send_object and recv_object")
}

fn names_objects(format: &CStr) -> bool {
    // The names of fields stand between colons.
    format.to_bytes().split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O'))
}

impl View {
    fn strided(object: &Bound<'_, PyAny>, flags: c_int) -> PyResult<Self> {
        let mut view = ffi::Py_buffer::new();
        // SAFETY: the object is alive, and 0 says that the view has been filled in.
        unsafe {
            match ffi::PyObject_GetBuffer(object.as_ptr(), &mut view, ffi::PyBUF_STRIDES | flags) {
                0 => Ok(Self::take_over(&mut view)),
                _ => Err(PyErr::fetch(object.py())),
            }
        }
    }

    fn item(&self, py: Python<'_>) -> PyResult<Item> {
        let size = self.0.itemsize as usize;
        // SAFETY: the export keeps its object.
        let Some(object) = (unsafe { Bound::from_borrowed_ptr_or_opt(py, self.0.obj) }) else {
            return Ok(Item::Other(size));
        };
        let described = self.0.format.is_null().then(|| Self::strided(&object, ffi::PyBUF_FORMAT));
        let format = match &described {
            None => self.0.format,
            Some(Ok(view)) if !view.0.format.is_null() => view.0.format,
            Some(_) => return Ok(Item::Other(size)),
        };
        // SAFETY: its export keeps the format.
        Ok(match unsafe { CStr::from_ptr(format) }.to_bytes() {
            b"B" | b"c" if !object.hasattr(intern!(py, "dtype"))? => Item::Bytes,
            format => Item::of_format(format, size),
        })
    }

    /// `None` if it has no strides, and so is contiguous.
    fn shape(&self) -> Option<Shape> {
        let ffi::Py_buffer { ndim, shape, strides, itemsize, .. } = self.0;
        // SAFETY: the export keeps both lists, which have `ndim` entries.
        let axis =
            |at| unsafe { Axis { count: *shape.add(at) as usize, stride: *strides.add(at) } };
        (!shape.is_null() && !strides.is_null()).then(|| Shape {
            item: itemsize as usize,
            axes: (0..ndim as usize).map(axis).collect(),
        })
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
