//! A lock-free, two-way frame channel in memory that two processes share.
//!
//! Each direction is a ring of slots with one writer and one reader. A slot holds a stamp, a header
//! and up to [`INLINE_PAYLOAD`] bytes in one cache line, so a small frame costs its reader one cache
//! miss, and two of the smallest share a line. Longer payloads go to a ring of plain bytes beside it.
//! Sending takes no atomic read-modify-write and no fence, and reads the reader's position only when
//! the ring seems full.
//!
//! One more slot, the *baton*, serves both directions: whoever last read it may write it, and its
//! area for a payload. Request and reply then bounce the same lines. A stream uses it once and goes
//! on in the ring.
//!
//! The peer can write anything here at any time. Positions are kept privately, lengths are checked
//! after they are copied out, and no reference to the shared bytes is ever made.

mod bypass;
mod channel;
mod hints;
mod layout;
mod payloads;
#[cfg_attr(loom, path = "region_model.rs")]
mod region;
mod stamp;
mod trial;
mod wake;

pub use bypass::Bypass;
pub use channel::{Channel, Corrupt};
pub use hints::CacheHints;
pub use layout::{INLINE_PAYLOAD, Layout, Side};
pub use region::Region;
pub use wake::Attention;
