//! The steps of sending a buffer or an object.

use std::collections::VecDeque;

use pyo3::intern;
use pyo3::prelude::*;
use spinwire::{ErrorKind, Rank};

use crate::arguments::{Channel, Part};
use crate::buffer::{Buffer, Use};
use crate::failure::exception;
use crate::operation::Need;
use crate::station::Station;
use crate::transfer::{Label, Transfer};

/// Sends its messages one after another, so an object needs one request however many parts it has.
pub struct Sending {
    /// The first message.
    label: Label,
    current: Option<Transfer>,
    unsent: VecDeque<(Label, Buffer)>,
    /// The peer may have some of the messages, and will not get all unless we go on.
    is_partial: bool,
}

impl Sending {
    pub fn of_buffer(label: Label, buffer: Buffer) -> Self {
        Self { label, current: None, unsent: [(label, buffer)].into(), is_partial: false }
    }

    pub fn of_object(
        station: &Station,
        object: &Bound<'_, PyAny>,
        dest: Rank,
        tag: u64,
    ) -> PyResult<Self> {
        let py = object.py();
        let pickling = py.import(intern!(py, "spinwire._pickling"))?;
        let (pickle, parts): (Bound<'_, PyAny>, Vec<Bound<'_, PyAny>>) =
            pickling.call_method1(intern!(py, "dump"), (object,))?.extract()?;
        let immediate = if parts.is_empty() { 0 } else { station.parts_tag() };
        let label = Label { channel: Channel::Pickles, immediate, ..Label::new(dest, tag) };
        let mut sending = Self::of_buffer(label, Buffer::of(&pickle, Use::Read)?);
        for (index, part) in parts.iter().enumerate() {
            let place = if index + 1 < parts.len() { Part::More } else { Part::Last };
            sending.unsent.push_back((sending.part_label(place), Buffer::of(part, Use::Read)?));
        }
        Ok(sending)
    }

    fn part_label(&self, part: Part) -> Label {
        let Label { dest, immediate: tag, .. } = self.label;
        Label { channel: Channel::Parts, immediate: part as u32, ..Label::new(dest, tag.into()) }
    }

    pub fn advance(&mut self, station: &Station) -> PyResult<Option<Need>> {
        loop {
            if let Some(current) = &mut self.current {
                match current.poll(station.raw()).cloned() {
                    None => return Ok(current.pending().map(Need::Request)),
                    Some(outcome) => outcome?,
                };
                self.current = None;
                self.is_partial = !self.unsent.is_empty();
            }
            let Some((label, buffer)) = self.unsent.pop_front() else { return Ok(None) };
            // SAFETY: the transfer keeps the buffer.
            let started =
                station.with_request(|raw| raw.isend_unreported(unsafe { label.on(&buffer) }));
            self.current = Some(Transfer::started(started.map_err(exception)?, buffer));
        }
    }

    /// Withdraws the current message, and says whether the whole has ended in some other way.
    pub fn halt(&mut self, py: Python<'_>, station: &Station) -> bool {
        let Some(current) = &mut self.current else { return false };
        current.stop(py, station);
        let kind = current.outcome().and_then(|outcome| Some(outcome.as_ref().err()?.kind));
        match kind {
            None => self.is_partial = !self.unsent.is_empty(),
            // It may still arrive.
            Some(ErrorKind::Timeout) => self.is_partial = self.label.immediate != 0,
            Some(ErrorKind::Cancelled) => {}
            Some(_) => return true,
        }
        kind.is_none() && self.unsent.is_empty()
    }

    /// Stops for good, and has the receiver forget what it has of an object.
    pub fn back_out(&mut self, py: Python<'_>, station: &Station) -> PyResult<()> {
        self.halt(py, station);
        self.current = None;
        self.unsent.clear();
        if std::mem::take(&mut self.is_partial) {
            let (label, empty) = (self.part_label(Part::Abandoned), Buffer::new_bytes(py, 0)?);
            if let Ok(id) = station.with_request(|raw| {
                // SAFETY: the transfer keeps the buffer.
                raw.isend_unreported(unsafe { label.on(&empty) })
            }) {
                station.adopt(Transfer::started(id, empty), true);
            }
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        let Label { dest, tag, channel, .. } = self.label;
        let what = if channel == Channel::Bytes { "a message" } else { "an object" };
        format!("rank {dest} to take {what} with tag {tag}")
    }
}
