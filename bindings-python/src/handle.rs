//! An endpoint that its Python objects share, and how it ends.

use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use spinwire::SharedEndpoint;
use spinwire::op::{Raw, warn};

use crate::blocking::Pace;
use crate::exit::{self, Cause};
use crate::failure::exception;

pub struct Handle {
    pub endpoint: ManuallyDrop<SharedEndpoint>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints an error of ours where it cannot be raised, or would hide the program's.
pub fn or_warn(py: Python<'_>, result: PyResult<()>) -> PyResult<()> {
    result.or_else(|error| match error.is_instance_of::<PyException>(py) {
        true => {
            warn(&error.value(py).to_string());
            Ok(())
        }
        false => Err(error),
    })
}

impl Handle {
    #[inline]
    pub fn raw(&self) -> Raw<'_> {
        self.endpoint.raw()
    }

    /// Closes or aborts. Ctrl-C ends the wait for peers that compute.
    pub fn close(&self, py: Python<'_>, aborts: bool) -> PyResult<()> {
        let Some(mut closing) = py.detach(|| self.endpoint.begin_close(aborts)) else {
            return Ok(());
        };
        let mut pace = Pace::new(None);
        while !pace.slice(py, |time, _| closing.wait(time)) {
            if let Err(signal) = py.check_signals() {
                closing.finish().unwrap_or_else(|error| warn(error.message()));
                return Err(signal);
            }
        }
        py.detach(|| closing.finish()).map_err(exception)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let end = |py: Python<'_>| {
            // An exception may be on its way up, and no Python code can run meanwhile.
            let raised = PyErr::take(py);
            let cause =
                if self.endpoint.is_open() { exit::cause_of_freeing(py) } else { Cause::Unused };
            if cause != Cause::Exit {
                _ = or_warn(py, self.close(py, cause == Cause::Failure));
            }
            raised.into_iter().for_each(|raised| raised.restore(py));
        };
        Python::try_attach(end);
        // SAFETY: nothing uses the field after this.
        let endpoint = unsafe { ManuallyDrop::take(&mut self.endpoint) };
        if endpoint.is_open() {
            exit::leave(endpoint);
        }
    }
}
