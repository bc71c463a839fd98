//! The receiver's end of the protocols.

pub(crate) mod back_out;
pub(crate) mod fetch;
mod granting;
mod matcher;
mod probe;
pub(crate) mod replay;
mod resume;
mod returned;
mod store;

pub(crate) use fetch::Fetcher;
pub(crate) use granting::Granting;
pub(crate) use matcher::{Found, Matcher};
pub(crate) use probe::Listed;
pub(crate) use replay::Replay;
pub use resume::Overtime;
pub(crate) use returned::Returned;

use crate::envelope::{Envelope, Pattern, Rank};
use crate::request::{Outcome, Requests};

/// Ends a receive or probe that has no message.
#[cold]
pub(crate) fn end_unmatched(
    requests: &mut Requests<'_>,
    slot: u32,
    source: Rank,
    outcome: Outcome,
) {
    requests[slot].envelope = Envelope { source, ..Envelope::default() };
    requests.end(slot, outcome);
}

/// The tags of the earlier messages that a receive which took `tag` would also have accepted.
fn overtaken_tags(pattern: &Pattern, tag: u64) -> u64 {
    if pattern.has_exact_tag() { tag_bit(tag) } else { !0 }
}

fn tag_bit(tag: u64) -> u64 {
    1 << (tag % 64)
}

#[inline(always)]
pub(crate) fn delivery(delivered: u64, sent: u64) -> Outcome {
    if delivered < sent { Outcome::Truncated } else { Outcome::Done }
}
