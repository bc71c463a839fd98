//! The page that rank 0 prints.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use spinwire::Rank;

use super::examination::Examination;
use super::findings::Findings;
use super::summary::Summary;
use super::{Options, matrix, odd, report};
use crate::units::{self, abridge, count};

/// Says whether all is well.
pub(super) fn print(summary: &Summary, options: &Options) -> bool {
    let findings = Findings::new(summary);
    let page = Page(summary, &findings).to_string();
    let is_told =
        crate::print("doctor", &page) & report::save(summary, &page, options.report.as_deref());
    is_told && findings.problems.is_empty()
}

pub(super) struct Page<'a>(pub &'a Summary, pub &'a Findings);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(summary, Findings { problems, notes }) = self;
        let (ranks, hosts) = (summary.size as usize, summary.hosts.len());
        writeln!(f, "{} on {}", count(ranks, "rank"), count(hosts, "host"))?;
        writeln!(f, "\npaths (one-way latency at 8 B, bandwidth at 1 MiB)")?;
        matrix::write(f, summary)?;
        matrix::write_rails(f, summary)?;
        write_example(f, summary)?;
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

/// The saved report has all the others.
fn write_example(f: &mut Formatter<'_>, summary: &Summary) -> fmt::Result {
    let mut between = summary.paths().filter(|([one, other], _)| one != other);
    let example = between.find_map(|(ends, link)| Some((ends, link.explanation.as_ref()?)));
    let Some((ends, explanation)) = example else { return Ok(()) };
    let [from, to] = ends.map(|host| &summary.hosts[host].label);
    writeln!(f, "\nthe link from {from} to {to}")?;
    let lines = explanation.lines().filter(|line| !line.trim().starts_with("not by"));
    lines.flat_map(|line| line.split("; ")).try_for_each(|part| writeln!(f, "  {}", part.trim()))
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
