//! NumPy's arrays, read from their own fields. An export costs as much as a short message does.

use std::ffi::{c_int, c_long, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyString, PyType};
use pyo3::{ffi, intern};
use spinwire::Element::{self, *};

use crate::buffer::{Plain, Use};

/// `numpy.ndarray`, once the program has imported a version whose layout is the one below. It is
/// only compared with.
static NDARRAY: AtomicPtr<ffi::PyTypeObject> = AtomicPtr::new(null_mut());

const C_CONTIGUOUS: c_int = 0x1;
const WRITEABLE: c_int = 0x400;

/// The start of `PyArrayObject`, which is the same in the ABIs of NumPy 1 and 2.
#[repr(C)]
struct Array {
    head: ffi::PyObject,
    data: *mut u8,
    ndim: c_int,
    shape: *const usize,
    strides: *const isize,
    base: *mut c_void,
    dtype: *const Dtype,
    flags: c_int,
}

/// The same of `PyArray_Descr`.
#[repr(C)]
struct Dtype {
    head: ffi::PyObject,
    scalar_type: *mut c_void,
    kind: u8,
    code: u8,
    byte_order: u8,
    unused: u8,
    number: c_int,
}

/// A module, if the program has imported it.
pub fn imported<'py>(name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
    // SAFETY: it is a borrowed reference, which the interpreter keeps.
    let modules = unsafe { Bound::from_borrowed_ptr(name.py(), ffi::PyImport_GetModuleDict()) };
    Ok(modules.cast_into::<PyDict>()?.get_item(name)?.filter(|it| !it.is_none()))
}

/// The same for NumPy.
pub fn module(py: Python<'_>) -> PyResult<Option<Bound<'_, PyAny>>> {
    let Some(numpy) = imported(intern!(py, "numpy"))? else { return Ok(None) };
    if NDARRAY.load(Relaxed).is_null() {
        // Another thread may be in the middle of importing it.
        let (Some(version), Some(ndarray)) =
            (numpy.getattr_opt("__version__")?, numpy.getattr_opt("ndarray")?)
        else {
            return Ok(None);
        };
        if matches!(version.extract::<&str>()?.split('.').next(), Some("1" | "2")) {
            NDARRAY.store(ndarray.cast_into::<PyType>()?.into_ptr().cast(), Relaxed);
        }
    }
    Ok(Some(numpy))
}

/// Calls [`module`] if this object may be the program's first array.
#[inline(always)]
pub fn learn_from(object: &Bound<'_, PyAny>) {
    /// It is only compared with, to spare a loop the search for a module that is not there.
    static LAST_TYPE: AtomicPtr<ffi::PyTypeObject> = AtomicPtr::new(null_mut());
    if NDARRAY.load(Relaxed).is_null()
        && !object.is_exact_instance_of::<PyBytes>()
        && !object.is_exact_instance_of::<PyByteArray>()
        && LAST_TYPE.load(Relaxed) != object.get_type_ptr()
    {
        LAST_TYPE.store(object.get_type_ptr(), Relaxed);
        // After a failure arrays are exported, like any other buffer.
        _ = module(object.py());
    }
}

/// The numbers of a contiguous array. It knows arrays only after a call of [`module`].
#[inline(always)]
pub fn plain(object: &Bound<'_, PyAny>, usage: Use) -> Option<Plain> {
    (object.get_type_ptr() == NDARRAY.load(Relaxed)).then_some(())?;
    // SAFETY: it is an array, which has a dtype and `ndim` extents.
    unsafe {
        let Array { data, ndim, shape, dtype, flags, .. } = *object.as_ptr().cast();
        let needed = if usage == Use::Write { C_CONTIGUOUS | WRITEABLE } else { C_CONTIGUOUS };
        (flags & needed == needed && matches!((*dtype).byte_order, b'=' | b'|')).then_some(())?;
        let element = element_of((*dtype).number)?;
        let len = (0..ndim as usize).fold(element.bytes(), |len, axis| len * *shape.add(axis));
        Some(Plain { start: data, len, element })
    }
}

#[inline(always)]
fn element_of(type_number: c_int) -> Option<Element> {
    const LONG_IS_WIDE: bool = size_of::<c_long>() == 8;
    Some(match type_number {
        1 => I8,
        2 => U8,
        3 => I16,
        4 => U16,
        5 => I32,
        6 => U32,
        7 | 9 if LONG_IS_WIDE => I64,
        8 | 10 if LONG_IS_WIDE => U64,
        11 => F32,
        12 => F64,
        14 => ComplexF32,
        15 => ComplexF64,
        23 => F16,
        _ => return None,
    })
}
