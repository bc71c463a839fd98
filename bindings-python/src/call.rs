//! An operation of the runtime, with the way to give its result to Python.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use spinwire::op::{Detach, Interest, Raw};

use crate::blocking::Pace;
use crate::failure::exception;
use crate::handle::Handle;

pub type Converted = PyResult<Py<PyAny>>;

/// Dropping it detaches the operation.
pub struct Call {
    pub handle: Arc<Handle>,
    steps: Box<dyn Steps>,
}

/// [`Detach`] for any output.
trait Steps: Send {
    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest>;
    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest>;
    fn expire(&mut self, raw: Raw<'_>) -> spinwire::Result<()>;
    fn finish(&mut self, py: Python<'_>, handle: &Arc<Handle>) -> Converted;
    fn end(&mut self, raw: Raw<'_>);
}

impl<O, C, E> Steps for (O, C, E)
where
    O: Detach,
    C: FnMut(&mut O, Python<'_>, &Arc<Handle>) -> Converted + Send,
    E: FnMut(&mut O) + Send,
{
    fn poll(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.0.poll(raw)
    }

    fn cancel(&mut self, raw: Raw<'_>) -> Option<Interest> {
        self.0.cancel(raw)
    }

    fn expire(&mut self, raw: Raw<'_>) -> spinwire::Result<()> {
        self.0.expire(raw)
    }

    fn finish(&mut self, py: Python<'_>, handle: &Arc<Handle>) -> Converted {
        self.1(&mut self.0, py, handle)
    }

    fn end(&mut self, raw: Raw<'_>) {
        self.0.detach(raw);
        self.2(&mut self.0);
    }
}

impl Call {
    /// `convert` takes the operation's result.
    pub fn new<O: Detach>(
        handle: &Arc<Handle>,
        operation: O,
        convert: impl FnMut(&mut O, Python<'_>, &Arc<Handle>) -> Converted + Send + 'static,
    ) -> Self {
        Self::with_end(handle, operation, convert, |_| {})
    }

    /// `at_end` runs last, however it ends.
    pub fn with_end<O: Detach>(
        handle: &Arc<Handle>,
        operation: O,
        convert: impl FnMut(&mut O, Python<'_>, &Arc<Handle>) -> Converted + Send + 'static,
        at_end: impl FnMut(&mut O) + Send + 'static,
    ) -> Self {
        Self { handle: handle.clone(), steps: Box::new((operation, convert, at_end)) }
    }

    pub fn poll(&mut self) -> Option<Interest> {
        self.steps.poll(self.handle.raw())
    }

    pub fn cancel(&mut self) -> Option<Interest> {
        self.steps.cancel(self.handle.raw())
    }

    pub fn finish(&mut self, py: Python<'_>) -> Converted {
        // Python would raise a pending signal as soon as we return, and drop the result.
        py.check_signals()?;
        self.steps.finish(py, &self.handle)
    }

    /// Runs it to its end. After an exception it has been backed out of.
    pub fn run(mut self, py: Python<'_>, timeout: Option<Duration>) -> Converted {
        let result = self.block(py, &mut Pace::new(timeout));
        while result.is_err()
            && let Some(interest) = self.cancel()
        {
            let handle = &self.handle;
            py.detach(|| handle.raw().block(interest, None, &mut Default::default()));
        }
        result
    }

    fn block(&mut self, py: Python<'_>, pace: &mut Pace) -> Converted {
        let mut pending = self.poll();
        while let Some(interest) = pending {
            let Self { handle, steps } = self;
            if !pace.slice(py, |time, idle| handle.raw().block(interest, time, idle))
                && pace.is_over()
            {
                py.detach(|| steps.expire(handle.raw())).map_err(exception)?;
                break;
            }
            pending = self.poll();
            pending.map(|_| pace.check_signals(py)).transpose()?;
        }
        self.finish(py)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.steps.end(self.handle.raw());
        self.handle.raw().drop_garbage();
    }
}
