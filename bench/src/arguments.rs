//! The command line.

use std::path::PathBuf;

use clap::{Parser, value_parser};

use crate::case::Case;

/// Measures spinwire between two processes.
///
/// Started alone, it makes its own second process. Under a launcher it measures between ranks 0 and
/// 1, and any others wait. SPINWIRE_* settings apply.
#[derive(Parser)]
#[command(name = "spinwire-bench", version, after_help = list_cases())]
pub struct Arguments {
    /// What to measure, such as latency:8,4k; a case without sizes gets a sweep [default: all]
    #[arg(long, value_name = "CASE[:SIZE,...]", num_args = 1.., value_parser = parse_selection)]
    case: Vec<Selection>,

    /// The largest message of a sweep
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = parse_max_size)]
    max_size: usize,

    /// Verify every byte of every message; the times then include that work
    #[arg(long)]
    pub check: bool,

    /// Each figure is the median of this many batches
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u32).range(1..=100_000))]
    pub batches: u32,

    /// The least time of a batch, in microseconds
    #[arg(long, default_value_t = 8000)]
    pub batch_us: u32,

    /// Save the results as JSON; without FILE, print that instead of the table
    #[arg(long, value_name = "FILE")]
    pub json: Option<Option<PathBuf>>,

    /// Draw SVG plots into this directory
    #[arg(long, value_name = "DIR")]
    pub plot: Option<PathBuf>,

    /// Print or plot saved results, from --json or from the comparison, and measure nothing
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["case", "max_size", "check", "batches", "batch_us", "json"])]
    pub from: Option<PathBuf>,
}

#[derive(Clone)]
struct Selection {
    case: Case,
    sizes: Option<Vec<usize>>,
}

impl Arguments {
    pub fn prints_table(&self) -> bool {
        self.json != Some(None)
    }

    /// Each case and size to measure, in order.
    pub fn plan(&self) -> Vec<(Case, usize)> {
        let all = Case::ALL.map(|case| Selection { case, sizes: None });
        let chosen = if self.case.is_empty() { &all[..] } else { &self.case };
        let expand = |Selection { case, sizes }| {
            let sizes = sizes.unwrap_or_else(|| case.sweep(self.max_size));
            sizes.into_iter().map(move |size| (case, size))
        };
        chosen.iter().cloned().flat_map(expand).collect()
    }
}

fn list_cases() -> String {
    let lines = Case::ALL.map(|case| format!("\n  {:15}{}", case.name(), case.meaning()));
    format!("Cases:{}", lines.concat())
}

fn parse_selection(text: &str) -> Result<Selection, String> {
    let (name, sizes) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
    let case = Case::named(name).ok_or_else(|| {
        format!("no case is called '{name}'; choose from {}", Case::ALL.map(Case::name).join(", "))
    })?;
    let parse_all = |sizes: &str| sizes.split(',').map(|size| parse_size(size, case)).collect();
    Ok(Selection { case, sizes: sizes.map(parse_all).transpose()? })
}

fn parse_max_size(text: &str) -> Result<usize, String> {
    parse_size(text, Case::Bandwidth)
}

fn parse_size(text: &str, case: Case) -> Result<usize, String> {
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.trim_end_matches(char::is_alphabetic);
    let unit: Option<usize> = match &lower[digits.len()..] {
        "" | "b" => Some(1),
        "k" | "kb" | "ki" | "kib" => Some(1 << 10),
        "m" | "mb" | "mi" | "mib" => Some(1 << 20),
        "g" | "gb" | "gi" | "gib" => Some(1 << 30),
        _ => None,
    };
    let (unit, count) = unit
        .zip(digits.trim().parse().ok())
        .ok_or_else(|| format!("'{text}' is not a size; write it as 8, 4k or 1MiB"))?;
    let limits = case.limits();
    unit.checked_mul(count)
        .filter(|size| limits.contains(size))
        .ok_or_else(|| format!("'{text}' is not from {} to {}", limits.start(), limits.end()))
}
