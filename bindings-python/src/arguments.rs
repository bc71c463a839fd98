//! Ranks, tags and timeouts as Python writes them.

use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyInt;
use spinwire::op::{Outgoing, Pattern, Source};
use spinwire::{ANY_SOURCE, ErrorKind, Rank};

use crate::failure::{invalid, refuse};

#[inline]
pub fn pattern(source: Option<Rank>, tag: Option<u64>, ignore: u64) -> Pattern {
    let (tag, ignore) = tag.map_or((0, u64::MAX), |tag| (tag, ignore));
    Pattern::new(source.unwrap_or(ANY_SOURCE), tag, ignore)
}

/// A message that has no bytes yet.
#[inline]
pub fn outgoing(dest: Rank, tag: u64, synchronous: bool) -> Outgoing<'static> {
    let mut message = Outgoing::new(dest, tag, Source::EMPTY);
    message.synchronous = synchronous;
    message
}

/// Other libraries have other orders, and other names for a receive into a buffer.
pub const ORDER: &str = "the calls are send(data, dest, tag), recv(source, tag), recv_into(buffer, \
                         source, tag) and sendrecv(data, dest, buffer, source, tag)";

#[cold]
fn not_a_number(value: &Bound<'_, PyAny>, what: &str, error: PyErr) -> PyErr {
    match value.get_type().name() {
        Ok(name) if error.is_instance_of::<PyTypeError>(value.py()) => {
            PyTypeError::new_err(format!("a {what} is an integer, not {name}; {ORDER}"))
        }
        _ => error,
    }
}

/// A plain `int` from 0 to 2**63 - 1, in a third of the time that `extract` takes.
#[inline(always)]
fn natural(value: &Bound<'_, PyAny>) -> Option<u64> {
    value.is_exact_instance_of::<PyInt>().then_some(())?;
    // SAFETY: it is a live `int`, for which this raises nothing, and gives -1 on overflow.
    unsafe { ffi::PyLong_AsLongLongAndOverflow(value.as_ptr(), &mut 0) }.try_into().ok()
}

#[inline(always)]
pub fn rank(value: &Bound<'_, PyAny>) -> PyResult<Rank> {
    match natural(value) {
        Some(rank) if rank < ANY_SOURCE.into() => Ok(rank as Rank),
        _ => any_rank(value),
    }
}

#[cold]
fn any_rank(value: &Bound<'_, PyAny>) -> PyResult<Rank> {
    match value.extract::<Rank>() {
        Ok(rank) if rank != ANY_SOURCE => Ok(rank),
        Err(error) if !error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(not_a_number(value, "rank", error))
        }
        _ => Err(refuse(
            ErrorKind::InvalidRank,
            format!("no peer has rank {value}; to receive from any source, pass None"),
        )),
    }
}

#[inline(always)]
pub fn source(value: &Bound<'_, PyAny>) -> PyResult<Option<Rank>> {
    if value.is_none() { Ok(None) } else { rank(value).map(Some) }
}

#[inline(always)]
pub fn tag(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    natural(value).map_or_else(|| any_tag(value), Ok)
}

#[cold]
fn any_tag(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    value.extract().map_err(|error: PyErr| {
        match error.is_instance_of::<PyOverflowError>(value.py()) {
            true => invalid(format!(
                "tags and masks go from 0 to 2**64 - 1, not {value}; to receive any tag, pass None"
            )),
            false => not_a_number(value, "tag", error),
        }
    })
}

#[inline(always)]
pub fn wanted_tag(value: &Bound<'_, PyAny>) -> PyResult<Option<u64>> {
    if value.is_none() { Ok(None) } else { tag(value).map(Some) }
}

/// The value of a signal.
pub fn signal(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    value.extract().map_err(|error: PyErr| {
        match error.is_instance_of::<PyOverflowError>(value.py()) {
            true => invalid(format!("signals go from 0 to 2**64 - 1, not {value}")),
            false => error,
        }
    })
}

/// An offset or a length.
#[inline]
pub fn offset(value: &Bound<'_, PyAny>) -> PyResult<usize> {
    value.extract().map_err(|error: PyErr| {
        match error.is_instance_of::<PyOverflowError>(value.py()) {
            true => {
                invalid(format!("offsets and lengths count bytes from 0 up, so {value} is none"))
            }
            false => error,
        }
    })
}

#[inline]
pub fn timeout(value: &Bound<'_, PyAny>) -> PyResult<Option<Duration>> {
    if value.is_none() {
        return Ok(None);
    }
    match value.extract::<f64>()? {
        // What is too long to represent is for ever.
        seconds if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).ok()),
        _ => Err(invalid(format!("a timeout is 0 or more seconds, or None for ever, not {value}"))),
    }
}
