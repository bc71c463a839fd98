//! The arrays and scalars that a collective takes, and those that it gives.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyComplex, PyFloat, PyInt, PyList};
use pyo3::{IntoPyObjectExt, intern};
use spinwire::Element::{ComplexF64, F64, I64};
use spinwire::Op;

use crate::buffer::{Buffer, Use};
use crate::call::Converted;
use crate::failure::invalid;
use crate::item::Item;
use crate::numpy;

/// An array, or a scalar that has been put into one.
#[derive(Clone)]
pub struct Operand<'py> {
    pub object: Bound<'py, PyAny>,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Array,
    NumpyScalar,
    /// In a `bytearray`.
    Number(Item),
    Numbers(Item),
}

/// The first axis of a new array, beside that of its model.
#[derive(Clone, Copy)]
pub enum Rows {
    Same,
    InFront(usize),
    Instead(usize),
}

/// What a collective gives, once it has ended.
pub struct Value(Py<PyAny>, Form);

impl<'py> Operand<'py> {
    pub fn array(object: &Bound<'py, PyAny>) -> Self {
        Self { object: object.clone(), form: Form::Array }
    }

    /// `op` is that of a reduction. As in Python, a sum of bools counts, and an average is a float.
    pub fn of(object: &Bound<'py, PyAny>, op: Option<Op>) -> PyResult<Self> {
        let py = object.py();
        let number = |item, bytes: &[u8]| {
            Ok(Self { object: PyByteArray::new(py, bytes).into_any(), form: Form::Number(item) })
        };
        if let Some(numpy) = numpy::module(py)?
            && object.is_instance(&numpy.getattr(intern!(py, "generic"))?)?
        {
            let object = numpy.call_method1(intern!(py, "array"), (object,))?;
            return Ok(Self { object, form: Form::NumpyScalar });
        }
        let is_integer = object.is_instance_of::<PyInt>();
        if object.is_instance_of::<PyFloat>() || is_integer && op == Some(Op::Average) {
            number(Item::Number(F64), &object.extract::<f64>()?.to_ne_bytes())
        } else if object.is_instance_of::<PyBool>() && op != Some(Op::Sum) {
            number(Item::Bool, &[object.is_truthy()?.into()])
        } else if is_integer {
            let words = || format!("{object} does not fit into an int64; use the object forms");
            let value: i64 = object.extract().map_err(|_| invalid(words()))?;
            number(Item::Number(I64), &value.to_ne_bytes())
        } else if let Ok(value) = object.cast::<PyComplex>() {
            let parts = [value.real(), value.imag()].map(f64::to_ne_bytes);
            number(Item::Number(ComplexF64), parts.as_flattened())
        } else {
            Ok(Self::array(object))
        }
    }

    pub fn open(&self, usage: Use) -> PyResult<(Buffer, Item)> {
        let buffer = Buffer::of(&self.object, usage)?;
        match self.form {
            Form::Number(item) | Form::Numbers(item) => Ok((buffer, item)),
            _ => match buffer.item(self.object.py())? {
                Item::Swapped => Err(invalid(
                    "the array is not in this machine's byte order; pass \
                     array.astype(array.dtype.newbyteorder('='))",
                )),
                item => Ok((buffer, item)),
            },
        }
    }

    /// The length of its first axis.
    pub fn rows(&self) -> PyResult<usize> {
        let lacking = || invalid("a scalar cannot be divided among ranks; pass an array");
        match self.form {
            Form::Array | Form::NumpyScalar => self.object.len().map_err(|_| lacking()),
            Form::Number(_) => Err(lacking()),
            Form::Numbers(item) => Ok(self.object.len()? / item.size()),
        }
    }

    /// A new one of its kind.
    pub fn like(&self, rows: Rows) -> PyResult<Self> {
        let py = self.object.py();
        let (object, form) = match (self.form, rows) {
            (Form::Number(item), Rows::Same) => (zeros(py, item.size())?, self.form),
            (Form::Number(item), Rows::InFront(rows) | Rows::Instead(rows)) => {
                (zeros(py, item.size().saturating_mul(rows))?, Form::Numbers(item))
            }
            _ => {
                let arguments = match rows {
                    Rows::Same => (&self.object, None, 0),
                    Rows::InFront(rows) => (&self.object, Some(rows), 0),
                    Rows::Instead(rows) => (&self.object, Some(rows), 1),
                };
                static NEW: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
                (NEW.import(py, "spinwire._arrays", "new")?.call1(arguments)?, self.form)
            }
        };
        Ok(Self { object, form })
    }
}

pub fn zeros(py: Python<'_>, len: usize) -> PyResult<Bound<'_, PyAny>> {
    py.get_type::<PyByteArray>().call1((len,))
}

impl From<Operand<'_>> for Value {
    fn from(operand: Operand<'_>) -> Self {
        Self(operand.object.unbind(), operand.form)
    }
}

impl Value {
    pub fn none(py: Python<'_>) -> Self {
        Self(py.None(), Form::Array)
    }

    pub fn get(&self, py: Python<'_>) -> Converted {
        let bytes = || PyResult::Ok(self.0.bind(py).cast::<PyByteArray>()?.to_vec());
        match self.1 {
            Form::Array => Ok(self.0.clone_ref(py)),
            Form::NumpyScalar => Ok(self.0.bind(py).get_item(())?.unbind()),
            Form::Number(item) => number(py, item, &bytes()?),
            Form::Numbers(item) => {
                let bytes = bytes()?;
                let numbers = bytes.chunks(item.size()).map(|bytes| number(py, item, bytes));
                PyList::new(py, numbers.collect::<PyResult<Vec<_>>>()?)?.into_py_any(py)
            }
        }
    }
}

fn number(py: Python<'_>, item: Item, bytes: &[u8]) -> Converted {
    let word = |index: usize| bytes.as_chunks().0[index];
    let real = |index| f64::from_ne_bytes(word(index));
    match item {
        Item::Bool => (bytes[0] != 0).into_py_any(py),
        Item::Number(I64) => i64::from_ne_bytes(word(0)).into_py_any(py),
        Item::Number(F64) => real(0).into_py_any(py),
        _ => PyComplex::from_doubles(py, real(0), real(1)).into_py_any(py),
    }
}
