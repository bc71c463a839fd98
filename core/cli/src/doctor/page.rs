//! The page that rank 0 prints.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use spinwire::Rank;

use super::examination::Examination;
use super::findings::Findings;
use super::summary::Summary;
use super::{matrix, odd};
use crate::units::{self, abridge, count};

/// Says whether all is well.
pub(super) fn print(summary: &Summary) -> bool {
    let findings = Findings::new(summary);
    crate::print("doctor", &Page(summary, &findings).to_string()) && findings.problems.is_empty()
}

pub(super) struct Page<'a>(pub &'a Summary, pub &'a Findings);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(summary, Findings { problems, notes }) = self;
        let (ranks, hosts) = (summary.size as usize, summary.hosts.len());
        writeln!(f, "{} on {}", count(ranks, "rank"), count(hosts, "host"))?;
        writeln!(f, "\npaths (one-way latency at 8 B, bandwidth at 1 MiB)")?;
        matrix::write(f, summary)?;
        writeln!(f, "\nlimits")?;
        write_limits(f, summary)?;
        writeln!(f)?;
        notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))?;
        odd::hosts(summary).iter().try_for_each(|odd| writeln!(f, "odd one out: {odd}"))?;
        problems.iter().try_for_each(|problem| writeln!(f, "problem: {problem}"))?;
        match problems.len() {
            0 => writeln!(f, "no problems found"),
            found => writeln!(f, "{} found", count(found, "problem")),
        }
    }
}

fn write_limits(f: &mut Formatter<'_>, summary: &Summary) -> fmt::Result {
    let mut rows = <[(&str, BTreeMap<String, Vec<Rank>>); 4]>::default();
    for Examination { rank, report, .. } in &summary.examinations {
        let cpus = count(report.limits.cpus.len(), "CPU");
        let limits = units::limits(&report.limits).into_iter().chain([("CPU binding", cpus)]);
        for (row, (name, value)) in rows.iter_mut().zip(limits) {
            row.0 = name;
            row.1.entry(value).or_default().push(*rank);
        }
    }
    for (name, values) in rows {
        let is_uniform = values.len() == 1;
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by_key(|(_, ranks)| ranks.len());
        let values = values.into_iter().map(|(value, ranks)| match is_uniform {
            true => value,
            false => format!("{value} ({})", summary.name(ranks)),
        });
        writeln!(f, "  {name:<14} {}", abridge(values, "; "))?;
    }
    Ok(())
}
