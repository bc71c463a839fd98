//! Looking at a message before receiving it.

use std::mem::ManuallyDrop;
use std::time::Duration;

use zerocopy::{FromBytes, IntoBytes};

use super::{Endpoint, RecvBuffer, Request};
use crate::error::{Refused, Result};
use crate::message::{Rank, Status, Tag};
use crate::op::{Raw, RequestId, Search, Slot};

/// A message that has been set aside, so that no other receive can take it. Dropping the claim
/// discards the message.
#[must_use = "dropping a claim discards its message"]
pub struct Claim<'a> {
    raw: Raw<'a>,
    id: RequestId,
    status: Status,
}

impl Endpoint {
    /// Waits for a message, and describes it without receiving it.
    pub fn probe(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        timeout: Option<Duration>,
    ) -> Result<Status> {
        let mut probe = Search::probe(self.raw(), tag.into().sent_by(source));
        self.raw().run(&mut probe, timeout).map(|(status, _)| status)
    }

    /// Describes the message that a receive would get now, if any.
    pub fn try_probe(&self, source: Rank, tag: impl Into<Tag>) -> Result<Option<Status>> {
        Ok(Search::now(self.raw(), tag.into().sent_by(source), false)?.map(|(status, _)| status))
    }

    /// Waits for a message, and sets it aside, so that a buffer of the right size can be made.
    ///
    /// ```
    /// # use spinwire::{ANY_SOURCE, ANY_TAG, FOREVER};
    /// # let ep = spinwire::Endpoint::standalone(&spinwire::Config::new())?;
    /// ep.send(0, 1, b"of any length", FOREVER)?;
    /// let claim = ep.claim(ANY_SOURCE, ANY_TAG, FOREVER)?;
    /// let mut bytes = vec![0u8; claim.status().len];
    /// claim.recv(&mut bytes)?;
    /// assert_eq!(bytes, b"of any length");
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn claim(
        &self,
        source: Rank,
        tag: impl Into<Tag>,
        timeout: Option<Duration>,
    ) -> Result<Claim<'_>> {
        let mut claim = Search::claim(self.raw(), tag.into().sent_by(source), Slot::Unreported);
        let (status, id) = self.raw().run(&mut claim, timeout)?;
        Ok(Claim { raw: self.raw(), id, status })
    }

    /// [`claim`](Self::claim) without waiting.
    pub fn try_claim(&self, source: Rank, tag: impl Into<Tag>) -> Result<Option<Claim<'_>>> {
        let found = Search::now(self.raw(), tag.into().sent_by(source), true)?;
        Ok(found.map(|(status, id)| Claim { raw: self.raw(), id, status }))
    }
}

impl<'a> Claim<'a> {
    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives the message.
    pub fn recv<T: FromBytes + IntoBytes>(self, buffer: &mut [T]) -> Result<Status> {
        let Self { raw, id, .. } = *ManuallyDrop::new(self);
        raw.recv_claimed(id, buffer.as_mut_bytes().into())
    }

    /// Starts receiving the message.
    #[allow(unsafe_code)]
    pub fn irecv<B: RecvBuffer + 'static>(self, buffer: B) -> Result<Request<'a, B>, Refused<B>> {
        let Self { raw, id, status } = *ManuallyDrop::new(self);
        let pattern = Tag::from(status.tag).sent_by(status.source);
        // SAFETY: a `'static` buffer that is forgotten lasts for ever.
        unsafe { Request::receive(raw, pattern, Some(id), buffer) }
    }

    /// Throws the message away, as dropping the claim does. Its send ends as delivered.
    pub fn discard(self) {}
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        _ = self.raw.discard(self.id);
    }
}

impl std::fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Claim").field(&self.status).finish()
    }
}
