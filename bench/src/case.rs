//! What can be measured, and how each figure is written.

use std::iter;
use std::ops::RangeInclusive;

/// Below the default limit on open requests.
pub const MAX_DEPTH: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Latency,
    Used,
    Rate,
    Bandwidth,
    Bidirectional,
    Deep,
    DeepWild,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Messages,
    Bytes,
}

use Case::*;

impl Case {
    pub const ALL: [Self; 7] = [Latency, Used, Rate, Bandwidth, Bidirectional, Deep, DeepWild];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|case| case.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Latency => "latency",
            Used => "used",
            Rate => "rate",
            Bandwidth => "bandwidth",
            Bidirectional => "bidirectional",
            Deep => "deep",
            DeepWild => "deep-wild",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Latency => "half a round trip",
            Used => "latency with every byte written, then read",
            Rate => "messages a second, 64 at a time",
            Bandwidth => "one way, 64 messages at a time",
            Bidirectional => "bandwidth both ways at once, summed",
            Deep => "time a message, with receives matched last first",
            DeepWild => "deep, with every other receive from any source",
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Latency | Used | Deep | DeepWild => Unit::Nanoseconds,
            Rate => Unit::Messages,
            Bandwidth | Bidirectional => Unit::Bytes,
        }
    }

    /// Whether a size counts posted receives, not bytes.
    pub fn size_is_depth(self) -> bool {
        matches!(self, Deep | DeepWild)
    }

    pub fn limits(self) -> RangeInclusive<usize> {
        match self {
            Latency | Used | Rate => 0..=1 << 30,
            Bandwidth | Bidirectional => 1..=1 << 30,
            Deep | DeepWild => 1..=MAX_DEPTH,
        }
    }

    pub fn sweep(self, max_size: usize) -> Vec<usize> {
        let most = match self {
            Deep | DeepWild => return vec![1, 4, 16, 64, 256, 1024, MAX_DEPTH],
            Rate => max_size.min(4096),
            _ => max_size,
        };
        let sizes = iter::once(0).chain((0..=30).map(|shift| 1 << shift));
        sizes.filter(|size| *size <= most && self.limits().contains(size)).collect()
    }
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "ns",
            Self::Messages => "M/s",
            Self::Bytes => "GB/s",
        }
    }

    /// The figure for messages that take `ns` each.
    pub fn figure(self, size: usize, ns: f64) -> f64 {
        match self {
            Self::Nanoseconds => ns,
            Self::Messages => 1000.0 / ns,
            Self::Bytes => size as f64 / ns,
        }
    }
}
