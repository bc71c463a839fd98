//! Results as text, in the manner of the OSU benchmarks.

use std::io::{Result, Write, stdout};

use crate::case::{Case, Unit};
use crate::results::{Machine, Method, Point, Results, Series};

const SHOWN_PERCENTILES: [f64; 3] = [50.0, 99.0, 99.9];

/// Prints each row as it comes.
pub struct Table {
    current: Option<Case>,
}

impl Table {
    pub fn start(series: &Series, machine: &Machine, method: &Method) -> Result<Self> {
        let Series { library, version, transport, .. } = series;
        let Machine { cpu, kernel, pinned_to, .. } = machine;
        let mut out = stdout();
        writeln!(out, "# {library} {version}, transport {transport}")?;
        writeln!(out, "# {cpu}, Linux {kernel}, pinned to CPUs {pinned_to:?}")?;
        let batch_ms = f64::from(method.batch_us) / 1000.0;
        writeln!(out, "# Medians of {} batches of at least {batch_ms} ms", method.batches)?;
        if method.checked {
            writeln!(out, "# Every payload is verified, and the times include that")?;
        }
        Ok(Self { current: None })
    }

    /// Passes over a case that this build does not know.
    pub fn row(&mut self, point: &Point) -> Result<()> {
        let Some(case) = Case::named(&point.case) else { return Ok(()) };
        let unit = case.unit();
        let percents = if case == Case::Latency { &SHOWN_PERCENTILES[..] } else { &[] };
        let mut out = stdout();
        if self.current.replace(case) != Some(case) {
            let size = if case.size_is_depth() { "Receives" } else { "Size" };
            write!(
                out,
                "\n# {}: {}\n# {size:<10}{:>14}",
                case.name(),
                case.meaning(),
                unit.name()
            )?;
            for percent in percents {
                write!(out, "{:>14}", format!("p{percent}"))?;
            }
            writeln!(out)?;
        }
        let decimals = if unit == Unit::Nanoseconds { 1 } else { 3 };
        write!(out, "{:<12}{:>14.decimals$}", point.size, unit.figure(point.size, point.ns))?;
        for percent in percents {
            match point.percentiles.iter().find(|at| at.percent == *percent) {
                Some(at) => write!(out, "{:>14.1}", at.ns)?,
                None => write!(out, "{:>14}", "-")?,
            }
        }
        writeln!(out)
    }
}

pub fn print_saved(results: &Results) -> Result<()> {
    for (index, series) in results.series.iter().enumerate() {
        if index > 0 {
            writeln!(stdout())?;
        }
        let mut table = Table::start(series, &results.machine, &results.method)?;
        series.points.iter().try_for_each(|point| table.row(point))?;
    }
    Ok(())
}
