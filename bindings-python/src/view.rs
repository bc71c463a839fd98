//! Shows our bytes to Python, and knows whether it can still reach them.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use crate::buffer::Use;
use crate::handle::lock;

/// The exporter behind one memoryview. It keeps the bytes for its whole life, not only during
/// exports: `numpy.ndarray(buffer=...)` releases its export at once, and keeps just the exporter.
#[pyclass(frozen, module = "spinwire._spinwire", name = "_Exporter")]
struct Exporter {
    _keeper: Arc<dyn Send + Sync>,
    span: Span,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub start: *mut u8,
    pub len: usize,
    pub usage: Use,
}

// SAFETY: Rust only hands the pointer to Python.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

#[pymethods]
impl Exporter {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Span { start, len, usage } = this.get().span;
        let (owner, is_read_only) = (this.as_ptr(), c_int::from(usage == Use::Read));
        // SAFETY: Python gives the view, which gets a reference to us, and we keep the bytes.
        match unsafe {
            ffi::PyBuffer_FillInfo(view, owner, start.cast(), len as _, is_read_only, flags)
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// # Safety
/// `keeper` must keep `span` valid for its use.
pub unsafe fn of(
    py: Python<'_>,
    keeper: Arc<dyn Send + Sync>,
    span: Span,
) -> PyResult<Bound<'_, PyMemoryView>> {
    PyMemoryView::from(Bound::new(py, Exporter { _keeper: keeper, span })?.as_any())
}

/// An owner of bytes, which can be taken out only while no view of them exists.
pub struct Viewed<T>(Mutex<Option<(Arc<T>, Span)>>);

impl<T: Send + Sync + 'static> Viewed<T> {
    /// # Safety
    /// `keeper` must keep `span` valid for its use.
    pub unsafe fn new(keeper: T, span: Span) -> Self {
        Self(Mutex::new(Some((Arc::new(keeper), span))))
    }

    /// Undoes [`Self::take`].
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn restore(&self, keeper: T, span: Span) {
        *lock(&self.0) = Some((Arc::new(keeper), span));
    }

    pub fn len(&self) -> Option<usize> {
        lock(&self.0).as_ref().map(|(_, span)| span.len)
    }

    pub fn truncate(&self, len: usize) {
        lock(&self.0).iter_mut().for_each(|(_, span)| span.len = span.len.min(len));
    }

    pub fn view<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyMemoryView>>> {
        let Some((keeper, span)) = lock(&self.0).clone() else { return Ok(None) };
        // SAFETY: `new` was promised that.
        unsafe { of(py, keeper, span) }.map(Some)
    }

    pub fn take(&self) -> PyResult<Option<(T, Span)>> {
        let mut held = lock(&self.0);
        let Some((keeper, span)) = held.take() else { return Ok(None) };
        Arc::try_unwrap(keeper).map(|keeper| Some((keeper, span))).map_err(|keeper| {
            *held = Some((keeper, span));
            PyBufferError::new_err(
                "a memoryview or array of this loan's `data` still exists; `del` it first",
            )
        })
    }

    /// Leaves the bytes to the views, if there are any.
    pub fn let_go(&self) {
        let held = lock(&self.0).take();
        drop(held);
    }
}
