//! What one needs in order to reach an endpoint.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyType};

use crate::failure::exception;

/// Lets any process that holds it connect to one endpoint.
///
/// It pickles, and Address(str(address)) and Address(bytes(address)) give it back. It is a secret,
/// since it carries the key: pass it by pipe or private file, not on a command line.
#[pyclass(frozen, eq, hash, module = "spinwire")]
#[derive(PartialEq, Eq, Hash)]
pub struct Address(pub spinwire::Address);

pub fn parse(address: &Bound<'_, PyAny>) -> PyResult<spinwire::Address> {
    if let Ok(address) = address.cast::<Address>() {
        Ok(address.get().0.clone())
    } else if let Ok(text) = address.cast::<PyString>() {
        text.to_cow()?.parse().map_err(|error: spinwire::Error| exception(error))
    } else if let Ok(bytes) = address.cast::<PyBytes>() {
        spinwire::Address::from_bytes(bytes.as_bytes()).map_err(exception)
    } else {
        let name = address.get_type().name()?;
        Err(PyTypeError::new_err(format!(
            "an address is an Address, str or bytes, not {name}; for a host and a port, use \
             Address.from_host(\"host:port\", key)"
        )))
    }
}

#[pymethods]
impl Address {
    #[new]
    fn new(address: &Bound<'_, PyAny>) -> PyResult<Self> {
        parse(address).map(Self)
    }

    /// The address of whichever endpoint listens at "host:port" and has `key` as its setting key.
    #[staticmethod]
    fn from_host(py: Python<'_>, host_and_port: &str, key: &str) -> PyResult<Self> {
        py.detach(|| spinwire::Address::from_host(host_and_port, key)).map(Self).map_err(exception)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.to_bytes())
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Self>(), (self.0.to_string(),))
    }
}
