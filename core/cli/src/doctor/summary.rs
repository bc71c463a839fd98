//! Everything that the ranks found, and the page that is made of it.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display, Formatter};

use spinwire::Rank;

use super::examination::{Examination, Link};
use super::findings::Findings;
use super::plan::{self, Host};
use super::{matrix, odd};
use crate::units;

/// How many hosts, or values of one limit, a line names.
const LISTED: usize = 4;

pub(super) struct Summary {
    pub size: u32,
    /// In the order of their ranks. Those that did not report are missing.
    pub examinations: Vec<Examination>,
    pub hosts: Vec<Host>,
    pub links: Vec<Link>,
    host_of: HashMap<Rank, usize>,
}

impl Summary {
    pub fn new(size: u32, examinations: Vec<Examination>, links: Vec<Link>) -> Self {
        let hosts = plan::hosts(&examinations);
        let places = hosts.iter().enumerate();
        let places = places.flat_map(|(index, host)| host.ranks.iter().map(move |&r| (r, index)));
        Self { size, examinations, host_of: places.collect(), hosts, links }
    }

    /// Says whether all is well.
    pub fn print(&self) -> bool {
        let findings = Findings::new(self);
        let page = Page(self, &findings).to_string();
        crate::print("doctor", &page) && findings.problems.is_empty()
    }

    pub fn examination(&self, rank: Rank) -> Option<&Examination> {
        let index = self.examinations.binary_search_by_key(&rank, |one| one.rank).ok()?;
        Some(&self.examinations[index])
    }

    pub fn host_of(&self, rank: Rank) -> Option<usize> {
        self.host_of.get(&rank).copied()
    }

    /// The links that were timed, each with its two hosts.
    pub fn paths(&self) -> impl Iterator<Item = ([usize; 2], &Link)> {
        let planned = self.links.iter().filter(|link| link.is_planned);
        planned.filter_map(|link| Some(([self.host_of(link.from)?, self.host_of(link.to)?], link)))
    }

    /// As in "ranks 0,4-7 on a, b".
    pub fn name(&self, ranks: impl IntoIterator<Item = Rank>) -> String {
        let ranks = sorted(ranks);
        let hosts = sorted(ranks.iter().filter_map(|&rank| self.host_of(rank)));
        let hosts = abridge(hosts.iter().map(|&host| self.hosts[host].label.clone()), ", ");
        let runs = ranks.chunk_by(|rank, next| rank + 1 == *next).map(units::ranges);
        let named = match ranks.len() {
            1 => format!("rank {}", ranks[0]),
            count if count == self.size as usize => return "every rank".into(),
            count if runs.count() > 2 * LISTED => format!("{count} ranks"),
            _ => format!("ranks {}", units::ranges(&ranks)),
        };
        if hosts.is_empty() { named } else { format!("{named} on {hosts}") }
    }

    fn write_limits(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut rows = <[(&str, BTreeMap<String, Vec<Rank>>); 4]>::default();
        for Examination { rank, report, .. } in &self.examinations {
            let cpus = match &report.limits.cpus[..] {
                [_] => "1 CPU".into(),
                cpus => format!("{} CPUs", cpus.len()),
            };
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
                false => format!("{value} ({})", self.name(ranks)),
            });
            writeln!(f, "  {name:<14} {}", abridge(values, "; "))?;
        }
        Ok(())
    }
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
        summary.write_limits(f)?;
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

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

pub(super) fn abridge(mut items: impl Iterator<Item = String>, separator: &str) -> String {
    let listed = items.by_ref().take(LISTED).collect::<Vec<_>>().join(separator);
    match items.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}
