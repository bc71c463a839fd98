//! The ways to make an endpoint.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use spinwire::Config;

use crate::blocking::Pace;
use crate::endpoint::Endpoint;
use crate::failure::invalid;
use crate::handle::lock;
use crate::settings::config;

/// How long an interrupted `init` waits for its thread, which a name server may be holding up.
const BACKING_OUT: Duration = Duration::from_secs(3);

/// Joins the job that started this process. With no launcher it is a job of one.
///
/// Keyword arguments are settings, and come before SPINWIRE_* variables and the settings file.
#[pyfunction(signature = (**settings))]
pub fn init<'py>(
    py: Python<'py>,
    settings: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, Endpoint>> {
    let config = config(settings)?;
    let is_alone = spinwire::Launch::detect().is_ok_and(|launch| launch.name() == "none");
    let joined = match is_alone {
        true => py.detach(|| spinwire::Endpoint::with_config(&config)),
        false => interruptibly(py, config)?,
    };
    Endpoint::open(py, joined)
}

/// Waiting for the other ranks cannot be sliced, so a thread does it while this one checks for signals.
fn interruptibly(py: Python<'_>, config: Config) -> PyResult<spinwire::Result<spinwire::Endpoint>> {
    let ((give, take), is_interrupted) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
    let flag = is_interrupted.clone();
    // Relaxed: the flag guards no data.
    let interrupt = Arc::new(move || flag.load(Relaxed));
    let join = move || _ = give.send(spinwire::Endpoint::interruptibly(&config, interrupt));
    let thread = std::thread::Builder::new().spawn(join)?;
    let (take, mut pace) = (Mutex::new(take), Pace::new(None));
    loop {
        let result =
            pace.slice(py, |time, _| lock(&take).recv_timeout(time.unwrap_or(Duration::MAX)));
        if let Err(signal) = py.check_signals() {
            is_interrupted.store(true, Relaxed);
            // If the job was formed meanwhile, the other ranks must not wait for this one.
            py.detach(|| {
                let made = result.or_else(|_| lock(&take).recv_timeout(BACKING_OUT));
                made.into_iter().flatten().for_each(|endpoint| _ = endpoint.abort());
            });
            return Err(signal);
        }
        if !matches!(result, Err(RecvTimeoutError::Timeout)) {
            py.detach(|| thread.join()).unwrap_or_else(|panic| resume_unwind(panic));
            return Ok(result.expect("the thread sends unless it panics"));
        }
    }
}

/// Makes a job of one, even under a launcher. It gains peers by address and connect.
#[pyfunction(signature = (**settings))]
pub fn standalone<'py>(
    py: Python<'py>,
    settings: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, Endpoint>> {
    let config = config(settings)?;
    Endpoint::open(py, py.detach(|| spinwire::Endpoint::standalone(&config)))
}

/// Makes a job out of processes that can already talk, through MPI or torch.distributed, say.
///
/// `all_gather(own)` must give every rank's bytes, in the order of the ranks, as mpi4py's
/// `comm.allgather` does. They carry the job's key. It is called a few times, before this returns.
#[pyfunction(signature = (rank, size, all_gather, **settings))]
pub fn from_all_gather<'py>(
    rank: u32,
    size: u32,
    all_gather: &Bound<'py, PyAny>,
    settings: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, Endpoint>> {
    let (py, all_gather, config) = (all_gather.py(), all_gather.as_unbound(), config(settings)?);
    let gather = |py: Python<'_>, own: &[u8], all: &mut [u8]| {
        let gathered = all_gather.bind(py).call1((PyBytes::new(py, own),))?.try_iter()?;
        let pieces = gathered.map(|piece| piece?.extract()).collect::<PyResult<Vec<Vec<u8>>>>()?;
        if pieces.len() != size as usize || pieces.iter().any(|piece| piece.len() != own.len()) {
            return Err(invalid(format!(
                "all_gather must give the bytes of each of {size} ranks, unchanged"
            )));
        }
        all.copy_from_slice(&pieces.concat());
        Ok(())
    };
    let mut raised = None;
    // Making the links waits for the other ranks, which may be threads of this process.
    let started = py.detach(|| {
        spinwire::Endpoint::from_all_gather(&config, rank, size, |own, all| {
            let gathered = Python::attach(|py| gather(py, own, all));
            gathered.map_err(|error| raised.get_or_insert(error).to_string())
        })
    });
    raised.map_or_else(|| Endpoint::open(py, started), Err)
}
