//! Blocking calls whose buffers need not be contiguous. The calls that own a buffer take a view as
//! they do any other.

use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Endpoint;
use crate::arrays::{Array, ArrayMut};
use crate::error::Result;
use crate::message::{Rank, Status, Tag};
use crate::op::{Outgoing, Source};
use crate::views::Layout;

impl Endpoint {
    /// [`send`](Self::send) from a [`View`](crate::View), [`Slices`](crate::Slices) or any other array.
    pub fn send_view(
        &self,
        dest: Rank,
        tag: u64,
        data: impl Array,
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.raw().send_layout(Outgoing::new(dest, tag, Source::EMPTY), data.layout(), timeout)
    }

    /// [`recv`](Self::recv) into one of those. A shorter message fills its first elements.
    pub fn recv_view(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        mut buffer: impl ArrayMut,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        self.raw().recv_layout(tag.into().sent_by(source), buffer.layout_mut(), timeout)
    }

    /// [`sendrecv`](Self::sendrecv) between two of those. For two parts of one array, see
    /// [`sendrecv_within`](Self::sendrecv_within).
    #[expect(clippy::too_many_arguments, reason = "those of `send` and of `recv`")]
    pub fn sendrecv_view(
        &self,
        dest: Rank,
        send_tag: u64,
        data: impl Array,
        source: Rank,
        recv_tag: impl Into<Tag>,
        mut buffer: impl ArrayMut,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let send = (Outgoing::new(dest, send_tag, Source::EMPTY), data.layout());
        let pattern = recv_tag.into().sent_by(source);
        self.raw().sendrecv_layout(send, pattern, buffer.layout_mut(), timeout)
    }

    /// [`sendrecv`](Self::sendrecv) from one part of `array` and into another, such as an edge and a
    /// halo, which cannot be borrowed apart. If they share an element, its value is not specified.
    #[expect(clippy::too_many_arguments, reason = "those of `send` and of `recv`")]
    pub fn sendrecv_within<T: FromBytes + IntoBytes + Immutable>(
        &self,
        array: &mut [T],
        dest: Rank,
        send_tag: u64,
        sent: &Layout<T>,
        source: Rank,
        recv_tag: impl Into<Tag>,
        received: &Layout<T>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let [data, room] = Layout::both_of([sent, received], array)?;
        let send = (Outgoing::new(dest, send_tag, Source::EMPTY), data);
        self.raw().sendrecv_layout(send, recv_tag.into().sent_by(source), room, timeout)
    }
}
