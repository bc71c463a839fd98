//! Ranks, tags and timeouts as Python writes them.

use std::time::Duration;

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use spinwire::raw::Pattern;
use spinwire::{ANY_SOURCE, ErrorKind, Rank};

use crate::failure::{invalid, refuse};

/// Separate spaces of tags, so that only what `send_object` sent is ever unpickled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Bytes = 0,
    /// A pickle. Its immediate data is the tag of its parts, or 0 if it has none.
    Pickles = 1,
    /// The out-of-band buffers of pickles, in order. Their immediate data is a [`Part`].
    Parts = 2,
}

pub enum Part {
    More = 0,
    Last = 1,
    /// It is empty, and says that the sender has given up on the object.
    Abandoned = 2,
}

/// The messages that a receive accepts.
#[derive(Clone, Copy)]
pub struct Wanted {
    source: Rank,
    tag: u64,
    ignore: u64,
    pub channel: Channel,
}

impl Wanted {
    #[inline]
    pub fn new(source: Option<Rank>, tag: Option<u64>, ignore: u64) -> Self {
        let (tag, ignore) = tag.map_or((0, u64::MAX), |tag| (tag, ignore));
        Self { source: source.unwrap_or(ANY_SOURCE), tag, ignore, channel: Channel::Bytes }
    }

    pub fn on(self, channel: Channel) -> Self {
        Self { channel, ..self }
    }

    #[inline]
    pub fn pattern(self) -> Pattern {
        Pattern::new(self.source, self.tag, self.ignore).on_channel(self.channel as u8)
    }

    pub fn accepts(self, status: &spinwire::Status, channel: Channel) -> bool {
        channel == self.channel
            && (status.tag ^ self.tag) & !self.ignore == 0
            && (self.source == ANY_SOURCE || self.source == status.source)
    }

    pub fn describe(self) -> String {
        let what = match self.channel {
            Channel::Bytes => "a message",
            Channel::Pickles => "an object (from send_object)",
            Channel::Parts => return format!("the rest of an object from rank {}", self.source),
        };
        format!("{what} with {}", self.on(Channel::Bytes).pattern())
    }
}

#[inline]
pub fn rank(value: &Bound<'_, PyAny>) -> PyResult<Rank> {
    match value.extract::<Rank>() {
        Ok(rank) if rank != ANY_SOURCE => Ok(rank),
        Err(error) if !error.is_instance_of::<PyOverflowError>(value.py()) => Err(error),
        _ => Err(refuse(
            ErrorKind::InvalidRank,
            format!("no peer has rank {value}; to receive from any source, pass None"),
        )),
    }
}

#[inline]
pub fn source(value: &Bound<'_, PyAny>) -> PyResult<Option<Rank>> {
    if value.is_none() { Ok(None) } else { rank(value).map(Some) }
}

#[inline]
pub fn tag(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    value.extract().map_err(|error: PyErr| {
        match error.is_instance_of::<PyOverflowError>(value.py()) {
            true => invalid(format!(
                "tags and masks go from 0 to 2**64 - 1, not {value}; to receive any tag, pass None"
            )),
            false => error,
        }
    })
}

#[inline]
pub fn wanted_tag(value: &Bound<'_, PyAny>) -> PyResult<Option<u64>> {
    if value.is_none() { Ok(None) } else { tag(value).map(Some) }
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
