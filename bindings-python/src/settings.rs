//! Settings as keyword arguments.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use spinwire::Config;

use crate::failure::exception;

/// One setting as an endpoint would have it.
#[pyclass(frozen, get_all, module = "spinwire")]
pub struct Setting {
    /// Its name as a keyword argument and in the settings file.
    name: &'static str,
    /// Its value, in a standard form. It is empty if there is none.
    value: String,
    /// Where the value came from.
    origin: String,
    /// The value that it has if nothing sets it.
    default: &'static str,
    /// What it does.
    meaning: &'static str,
}

#[pymethods]
impl Setting {
    fn __repr__(&self) -> String {
        format!("<spinwire.Setting {} = {:?}, from {}>", self.name, self.value, self.origin)
    }
}

pub fn config(settings: Option<&Bound<'_, PyDict>>) -> PyResult<Config> {
    let mut config = Config::new();
    for (name, value) in settings.into_iter().flatten() {
        let name = name.extract::<String>()?;
        let text = if value.is_none() {
            String::new()
        } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            let items = value.try_iter()?.map(|item| item?.str()?.extract());
            items.collect::<PyResult<Vec<String>>>()?.join(",")
        } else if let (true, Ok(seconds)) = (name.ends_with("_timeout"), value.extract::<f64>()) {
            format!("{}us", (seconds * 1e6).ceil())
        } else {
            value.str()?.extract()?
        };
        config.set(&name, &text).map_err(exception)?;
    }
    Ok(config)
}

/// Every setting by name, as an endpoint made now with these arguments would have it.
#[pyfunction(name = "settings", signature = (**settings))]
pub fn list_settings<'py>(
    py: Python<'py>,
    settings: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyDict>> {
    let listed = PyDict::new(py);
    for setting in config(settings)?.settings().map_err(exception)? {
        let spinwire::Setting { name, value, origin, default, meaning, .. } = setting;
        listed.set_item(
            name,
            Setting { name, value, origin: origin.to_string(), default, meaning },
        )?;
    }
    Ok(listed)
}

/// The bytes that an endpoint's pools take in a job of `size` ranks, with these settings.
#[pyfunction(signature = (size, **settings))]
pub fn footprint(size: u32, settings: Option<&Bound<'_, PyDict>>) -> PyResult<usize> {
    config(settings)?.footprint(size).map_err(exception)
}
