//! Ends the endpoints that the program has not: as a close if it succeeds, and otherwise as a loss.
//! Only the exit status tells which, so those that are open when the interpreter ends wait for that.

use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use spinwire::op::{at_exit, warn};
use spinwire::{Endpoint, SharedEndpoint};

use crate::handle::{Handle, lock};

static OPENED: Mutex<Vec<Weak<Handle>>> = Mutex::new(Vec::new());

/// Those whose objects were freed as the interpreter ended.
static LEFT: Mutex<Vec<SharedEndpoint>> = Mutex::new(Vec::new());

/// How long one closing endpoint waits before the next has its turn.
const TURN: Duration = Duration::from_millis(10);

/// Why an endpoint's object is being freed.
#[derive(PartialEq, Eq)]
pub enum Cause {
    Unused,
    Failure,
    Exit,
}

/// The end comes after all Python code: until then an exit handler may use the endpoint, and a
/// waiting thread would report the close as an error.
pub fn close_last(handle: &Arc<Handle>) {
    /// Registered this late, it runs before the handlers of the libraries that the transports use.
    extern "C" fn await_status() {
        at_exit(end_all);
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the function uses no Python, and extension modules are never unloaded.
    REGISTERED.call_once(|| _ = unsafe { pyo3::ffi::Py_AtExit(Some(await_status)) });
    let mut handles = lock(&OPENED);
    handles.retain(|handle| handle.strong_count() > 0);
    handles.push(Arc::downgrade(handle));
}

pub fn leave(endpoint: SharedEndpoint) {
    lock(&LEFT).push(endpoint);
}

pub fn cause_of_freeing(py: Python<'_>) -> Cause {
    let ask = || py.import("spinwire._exit")?.call_method0("has_failed")?.extract();
    match ask() {
        Ok(Some(false)) => Cause::Unused,
        Ok(Some(true)) => Cause::Failure,
        // Importing fails once the modules are being cleared.
        Ok(None) | Err::<_, PyErr>(_) => Cause::Exit,
    }
}

fn end_all(is_success: bool) {
    let handles = Vec::from_iter(lock(&OPENED).iter().filter_map(Weak::upgrade));
    let left = lock(&LEFT);
    let all = handles.iter().map(|handle| &*handle.endpoint).chain(left.iter());
    // They wait in turns, since one may be another's peer.
    let begin = |endpoint: &Endpoint| endpoint.begin_close(!is_success);
    let mut closings = Vec::from_iter(all.filter_map(|endpoint| begin(endpoint)));
    while !closings.iter_mut().fold(true, |all, closing| closing.wait(Some(TURN)) & all) {}
    for closing in closings {
        closing.finish().unwrap_or_else(|error| warn(error.message()));
    }
    // Dropping them would release Python's buffers.
    std::mem::forget(handles);
}
