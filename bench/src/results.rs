//! Saved results, which the comparison writes too. New fields must be optional; any other change
//! needs a new version, and the old one must keep opening.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub format_version: u32,
    pub command: String,
    pub machine: Machine,
    pub method: Method,
    pub series: Vec<Series>,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cpu_count: usize,
    pub kernel: String,
    /// The CPU of each of the two processes.
    pub pinned_to: Vec<usize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Method {
    pub rounds: u32,
    pub batches: u32,
    pub batch_us: u32,
    /// Whether the times include verifying every payload.
    #[serde(default)]
    pub checked: bool,
}

/// One library's figures.
#[derive(Serialize, Deserialize)]
pub struct Series {
    pub library: String,
    pub version: String,
    pub transport: String,
    pub points: Vec<Point>,
}

#[derive(Serialize, Deserialize)]
pub struct Point {
    /// Text, so that a file with a case that this build lacks still opens.
    pub case: String,
    /// Bytes in a message; for the deep cases, posted receives.
    pub size: usize,
    /// The time of one message. Rates and bandwidths follow from it.
    pub ns: f64,
    /// Only those that there were enough samples for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub percentiles: Vec<Percentile>,
}

#[derive(Serialize, Deserialize)]
pub struct Percentile {
    pub percent: f64,
    pub ns: f64,
}

impl Results {
    pub fn load(path: &Path) -> Result<Self> {
        let parse = || Self::parse(&fs::read_to_string(path)?);
        parse().with_context(|| format!("cannot read results from {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let Header { format_version } = serde_json::from_str(text)?;
        ensure!(
            format_version == FORMAT_VERSION,
            "it has format version {format_version} and this build reads {FORMAT_VERSION}; \
             use a newer spinwire-bench"
        );
        let results: Self = serde_json::from_str(text)?;
        for point in results.series.iter().flat_map(|series| &series.points) {
            let is_time = |ns: f64| (1e-3..1e15).contains(&ns);
            let is_sound = |at: &Percentile| is_time(at.ns) && (0.0..100.0).contains(&at.percent);
            ensure!(
                is_time(point.ns) && point.percentiles.iter().all(is_sound),
                "{} {} has a time or a percentile out of range",
                point.case,
                point.size
            );
        }
        Ok(results)
    }
}
