//! PyTorch's tensors. Their `__dlpack__` is slow, refuses some that have values, and exports others
//! whose memory is not their value.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3::{ffi, intern};
use spinwire::Element;
use spinwire::op::Axis;

use crate::buffer::{Shape, Use};
use crate::dlpack::Tensor;
use crate::item::Item;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    earlier: *const c_void,
    others: [*const c_void; 3],
    describe: Option<Describe>,
}

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int;

struct Known {
    /// `Tensor` and `Parameter`. A subclass may mean anything by its memory.
    types: [Py<PyAny>; 2],
    describe: Option<Describe>,
    is_neg: Py<PyAny>,
}

const LONGEST_STORAGE: usize = 1 << 40;

/// It is set when the first tensor comes.
static KNOWN: OnceLock<Known> = OnceLock::new();

/// Where an ordinary contiguous tensor has its values.
pub struct Values {
    pub start: *mut u8,
    pub len: usize,
    pub item: Item,
}

/// A tensor's storage, which lasts even if the tensor is given another.
pub struct Storage {
    _object: Py<PyAny>,
    pub item: Item,
}

#[inline(always)]
fn known_to_be_one(object: &Bound<'_, PyAny>) -> Option<&'static Known> {
    let is_its = |class: &Py<PyAny>| class.as_ptr() == object.get_type_ptr().cast();
    KNOWN.get().filter(|known| known.types.iter().any(is_its))
}

#[inline(always)]
pub fn values(object: &Bound<'_, PyAny>) -> Option<Values> {
    known_to_be_one(object)?.values(object)
}

impl Known {
    #[inline(never)]
    fn values(&self, object: &Bound<'_, PyAny>) -> Option<Values> {
        let py = object.py();
        // SAFETY: the arguments are alive, and end in null. The result is new, or null.
        let is_negated = unsafe {
            let (method, end) = (self.is_neg.as_ptr(), std::ptr::null_mut::<ffi::PyObject>());
            let result = ffi::PyObject_CallFunctionObjArgs(method, object.as_ptr(), end);
            Bound::from_owned_ptr_or_err(py, result).ok()?.as_ptr() != ffi::Py_False()
        };
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: it is a tensor. After 0 the description is whole, and good until Python code runs.
        let (start, len, item) = unsafe {
            if self.describe?(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                drop(PyErr::take(py));
                return None;
            }
            tensor.assume_init_ref().contiguous()?
        };
        let is_conjugated = || object.call_method0(intern!(py, "is_conj"))?.is_truthy();
        let is_ordinary = match item {
            Item::Number(Element::ComplexF32 | Element::ComplexF64) => !is_conjugated().ok()?,
            Item::Number(_) | Item::Bool => true,
            _ => false,
        };
        // A view of a storage that has been freed, as FSDP does, has its offset for an address.
        let offset = || object.call_method0(intern!(py, "storage_offset"))?.extract::<usize>();
        let is_freed =
            start.addr() < LONGEST_STORAGE && start.addr() == offset().ok()? * item.size();
        (is_ordinary && !is_negated && !is_freed).then_some(Values { start, len, item })
    }

    fn of(torch: &Bound<'_, PyAny>) -> PyResult<Self> {
        let tensor = torch.getattr("Tensor")?;
        let describe = match tensor.getattr_opt("__dlpack_c_exchange_api__")? {
            Some(capsule) if capsule.is_instance_of::<PyCapsule>() => {
                let table =
                    capsule.cast::<PyCapsule>()?.pointer_checked(Some(c"dlpack_exchange_api"));
                // SAFETY: its name tells what it is, and that lasts for as long as the process.
                let table = unsafe { table?.cast::<Exchange>().as_ref() };
                table.describe.filter(|_| table.version[0] == 1)
            }
            _ => None,
        };
        let (is_neg, parameter) =
            (tensor.getattr("is_neg")?, torch.getattr("nn")?.getattr("Parameter")?);
        Ok(Self { types: [tensor.unbind(), parameter.unbind()], describe, is_neg: is_neg.unbind() })
    }
}

/// What keeps the [`values`] of an object in place: a tensor's storage, or else the object.
pub fn keeper(object: &Bound<'_, PyAny>) -> Py<PyAny> {
    let storage = known_to_be_one(object)
        .and_then(|_| object.call_method0(intern!(object.py(), "untyped_storage")).ok());
    storage.unwrap_or_else(|| object.clone()).unbind()
}

impl Storage {
    pub fn of(tensor: &Bound<'_, PyAny>, item: Item) -> Self {
        Self { _object: keeper(tensor), item }
    }
}

/// For a tensor of any kind: its storage, its first item and its shape.
pub fn export(
    object: &Bound<'_, PyAny>,
    usage: Use,
) -> PyResult<Option<(Storage, *mut u8, Shape)>> {
    let py = object.py();
    let Some(torch) = crate::numpy::imported(intern!(py, "torch"))? else { return Ok(None) };
    match torch.getattr_opt(intern!(py, "Tensor"))? {
        Some(class) if object.is_instance(&class)? => {}
        _ => return Ok(None),
    }
    if KNOWN.get().is_none() {
        _ = KNOWN.set(Known::of(&torch)?);
    }
    let tensors = py.import(intern!(py, "spinwire._tensors"))?;
    let described = tensors.call_method1(intern!(py, "describe"), (object, usage == Use::Write))?;
    let (storage, start, family, item, axes): (_, usize, u8, usize, Vec<(usize, isize)>) =
        described.extract()?;
    let axes = axes.into_iter().map(|(count, stride)| Axis { count, stride }).collect();
    let storage = Storage { _object: storage, item: Item::of_dlpack(family, item) };
    Ok(Some((storage, std::ptr::with_exposed_provenance_mut(start), Shape { item, axes })))
}
