//! The bytes of a CPU tensor, through DLPack.

use std::ffi::c_void;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};
use spinwire::op::Axis;

use crate::buffer::{Shape, Use, check_rights};
use crate::failure::invalid;
use crate::item::Item;

/// `kDLCPU`, and the pinned host memory of CUDA and ROCm.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const READ_ONLY: u64 = 1 << 0;
const IS_COPIED: u64 = 1 << 1;

/// `DLTensor`.
#[repr(C)]
pub struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

impl Tensor {
    /// Its first byte, its length and its items, if it has some, and they lie side by side in the
    /// CPU's memory.
    ///
    /// # Safety
    /// Its shape and its strides must be there.
    #[inline]
    pub unsafe fn contiguous(&self) -> Option<(*mut u8, usize, Item)> {
        let mut items = 1;
        for axis in (0..self.ndim as usize).rev() {
            // SAFETY: the shape has `ndim` entries, and so have the strides unless they are null.
            unsafe {
                let extent = *self.shape.add(axis);
                (extent == 1 || self.strides.is_null() || *self.strides.add(axis) == items)
                    .then(|| items *= extent)?;
            }
        }
        let (size, start) = (usize::from(self.bits / 8), self.data);
        (self.device_type == HOST_DEVICES[0] && self.lanes == 1 && !start.is_null()).then(|| {
            let start = start.wrapping_add(self.byte_offset as usize);
            (start, items as usize * size, Item::of_dlpack(self.code, size))
        })
    }
}

type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    manager: *mut c_void,
    deleter: Deleter,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: Deleter,
    flags: u64,
    tensor: Tensor,
}

/// A tensor that we have taken from its capsule, so that nobody else can free it.
pub struct Managed {
    tensor: *mut c_void,
    deleter: Deleter,
    pub item: Item,
}

impl Drop for Managed {
    fn drop(&mut self) {
        // SAFETY: its consumer calls this once, and its capsule no longer will.
        Python::try_attach(|_| self.deleter.map(|delete| unsafe { delete(self.tensor) }));
    }
}

/// Gives a tensor, its first item and its shape.
pub fn export(object: &Bound<'_, PyAny>, usage: Use) -> PyResult<(Managed, *mut u8, Shape)> {
    let py = object.py();
    let (method, options) = (intern!(py, "__dlpack__"), PyDict::new(py));
    options.set_item("max_version", (1, 0))?;
    let capsule = match object.call_method(method, (), Some(&options)) {
        // The protocol says that this is how a producer from before version 1 answers.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0(method),
        capsule => capsule,
    }?;
    let open = |name: &std::ffi::CStr| {
        // SAFETY: any object may be asked, and a valid capsule gives its pointer.
        unsafe {
            (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
                .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
        }
    };
    // SAFETY: a capsule's name tells what it points to, which lasts until its deleter is called.
    let (managed, tensor, flags, deleter, used) = unsafe {
        match (open(c"dltensor_versioned"), open(c"dltensor")) {
            (Some(managed), _) if *managed.cast::<u32>() == 1 => {
                let Versioned { tensor, flags, deleter, .. } = &*managed.cast();
                (managed, tensor, *flags, *deleter, c"used_dltensor_versioned")
            }
            (_, Some(managed)) => {
                let Unversioned { tensor, deleter, .. } = &*managed.cast();
                (managed, tensor, 0, *deleter, c"used_dltensor")
            }
            _ => {
                let words = "__dlpack__ gave no unused tensor of version 0 or 1";
                return Err(PyTypeError::new_err(words));
            }
        }
    };
    if !HOST_DEVICES.contains(&tensor.device_type) {
        return Err(invalid("the tensor is not in the CPU's memory; move it there first"));
    }
    let item_bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
    if item_bits % 8 != 0 {
        return Err(invalid("the tensor's items are not whole bytes; view it as bytes first"));
    }
    let (item, mut items) = (item_bits / 8, 1i64);
    let mut axes = vec![Axis::default(); tensor.ndim.max(0) as usize];
    for axis in (0..axes.len()).rev() {
        // SAFETY: the shape has `ndim` entries, and so have the strides unless they are null.
        let (extent, stride) = unsafe {
            (
                *tensor.shape.add(axis),
                (!tensor.strides.is_null()).then(|| *tensor.strides.add(axis)),
            )
        };
        let stride = (stride.unwrap_or(items) as isize).wrapping_mul(item as isize);
        (axes[axis], items) =
            (Axis { count: extent.try_into()?, stride }, items.wrapping_mul(extent));
    }
    check_rights(flags & (READ_ONLY | IS_COPIED) != 0, usage)?;
    let start = tensor.data.wrapping_add(tensor.byte_offset as usize);
    // SAFETY: the capsule is valid, and the name is static. It tells others that the tensor is ours.
    if unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr()) } != 0 {
        return Err(PyErr::fetch(py));
    }
    let kind =
        if tensor.lanes == 1 { Item::of_dlpack(tensor.code, item) } else { Item::Other(item) };
    Ok((Managed { tensor: managed, deleter, item: kind }, start, Shape { item, axes }))
}
