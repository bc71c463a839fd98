//! Closes the endpoints that outlive the interpreter, as one that a daemon thread holds does.
//! Their peers would otherwise take a normal exit for a death.

use std::sync::{Arc, Mutex, Once, Weak};

use crate::station::{Station, lock};

static OPENED: Mutex<Vec<Weak<Station>>> = Mutex::new(Vec::new());

/// The close comes after all Python code: until then an exit handler may use the endpoint, and a
/// waiting thread would report the close as an error.
pub fn close_last(station: &Arc<Station>) {
    static REGISTERED: Once = Once::new();
    // SAFETY: the function uses no Python, and extension modules are never unloaded.
    REGISTERED.call_once(|| _ = unsafe { pyo3::ffi::Py_AtExit(Some(close_all)) });
    let mut stations = lock(&OPENED);
    stations.retain(|station| station.strong_count() > 0);
    stations.push(Arc::downgrade(station));
}

extern "C" fn close_all() {
    for station in lock(&OPENED).iter().filter_map(Weak::upgrade) {
        station.endpoint.close();
        // Dropping it would release Python's buffers.
        std::mem::forget(station);
    }
}
