//! What it costs to register a buffer for one transfer, beside copying it through frames.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::abi::{ACCESS_PAYLOAD, ACCESS_RELAXED_ORDERING};
use super::device::Device;
use super::objects::Block;

const SHORT: usize = 16 << 10;
const LONG: usize = 256 << 10;

/// The least of so many timings counts, since the others were disturbed.
const TIMINGS: usize = 3;

/// A processor's time at one end, in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Costs {
    /// To register and deregister.
    per_registration: f64,
    per_byte_registered: f64,
    per_byte_copied: f64,
}

/// `None` if `action` ever fails.
pub(super) fn least_time(mut action: impl FnMut() -> Option<()>) -> Option<Duration> {
    let time = |_| {
        let start = Instant::now();
        action().map(|()| start.elapsed())
    };
    (0..TIMINGS).map(time).min()?
}

impl Costs {
    /// `None` if so much cannot be registered.
    pub fn measure(device: &Arc<Device>) -> Option<Self> {
        let (mut block, bytes) = (Block::new(device, LONG, 0).ok()?, vec![1u8; LONG]);
        let nanoseconds = |time: Duration| time.as_nanos() as f64;
        let copy = || (block.room(0, LONG).fill(bytes[..].into()) == LONG).then_some(());
        let copying = least_time(copy).map(nanoseconds)?;
        let registering = |len| {
            let access = ACCESS_PAYLOAD | ACCESS_RELAXED_ORDERING;
            least_time(|| block.register_again(len, access).ok()).map(nanoseconds)
        };
        let (short, long) = (registering(SHORT)?, registering(LONG)?);
        let per_byte_registered = (long - short).max(0.0) / (LONG - SHORT) as f64;
        Some(Self {
            per_registration: (short - per_byte_registered * SHORT as f64).max(0.0),
            per_byte_registered,
            per_byte_copied: copying / LONG as f64,
        })
    }

    /// Adds the work for frames of `payload` bytes, each of which is posted in `posting`. Taking
    /// its completion is reckoned to cost as much again.
    pub fn with_frames(self, payload: usize, posting: Duration) -> Self {
        let per_byte = 2.0 * posting.as_nanos() as f64 / payload as f64;
        Self { per_byte_copied: self.per_byte_copied + per_byte, ..self }
    }

    /// The length from which registering is the cheaper; the greatest, if it never is.
    pub fn break_even(&self) -> usize {
        let saving = self.per_byte_copied - self.per_byte_registered;
        if saving > 0.0 { (self.per_registration / saving) as usize } else { usize::MAX }
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { per_registration, per_byte_registered, per_byte_copied } = self;
        write!(
            f,
            "that was measured at {:.1} us and {per_byte_registered:.3} ns a byte, and copying at \
             {per_byte_copied:.3} ns a byte",
            per_registration / 1000.0
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registering_starts_where_it_has_paid_for_itself() {
        let costs = |per_byte_registered| {
            let costs =
                Costs { per_registration: 16e3, per_byte_registered, per_byte_copied: 0.0625 };
            costs.with_frames(8192, Duration::from_nanos(256))
        };
        assert_eq!(
            [0.0, 0.0625, 0.125].map(|it| costs(it).break_even()),
            [128_000, 256_000, usize::MAX]
        );
    }
}
