//! The table of paths: host by host for a few hosts, and by kind of path for many.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use super::examination::Link;
use super::measure::Speed;
use super::plan::FEW_HOSTS;
use super::summary::Summary;
use crate::units::{count, median};

const LISTED_RAILS: usize = 16;

pub(super) fn write(f: &mut Formatter<'_>, summary: &Summary) -> fmt::Result {
    let rows = match summary.hosts.len() {
        _ if summary.paths().next().is_none() => vec![vec!["none could be tried".into()]],
        _ if summary.size == 1 => summary.links.iter().map(|link| vec![cell(link)]).collect(),
        ..=FEW_HOSTS => by_host(summary),
        _ => by_kind(summary),
    };
    write_rows(f, &rows)
}

/// Each port beside its rate. Of many, it shows those that come least near theirs.
pub(super) fn write_rails(f: &mut Formatter<'_>, summary: &Summary) -> fmt::Result {
    let row = |link: &Link| {
        let rail = link.rail.as_ref()?;
        let peer = if rail.owner == link.from { link.to } else { link.from };
        let [owner, peer] = [rail.owner, peer].map(|rank| summary.host_of(rank));
        let [owner, peer] = [owner?, peer?].map(|host| &summary.hosts[host].label);
        let gigabits = f64::from(rail.megabits_per_second) / 1000.0;
        let share = link.speed.map_or(0.0, |speed| 800.0 * speed.gigabytes_per_second / gigabits);
        let rate = match gigabits > 0.0 {
            true => format!("{share:.0}% of {gigabits} Gb/s"),
            false => "of an unknown rate".into(),
        };
        Some((
            share,
            vec![format!("{owner} {}", rail.name), format!("with {peer}"), cell(link), rate],
        ))
    };
    let mut rows: Vec<_> = summary.links.iter().filter_map(row).collect();
    let all = rows.len();
    if all > LISTED_RAILS {
        rows.sort_by(|one, other| one.0.total_cmp(&other.0));
        rows.truncate(LISTED_RAILS);
    }
    match all {
        0 => return Ok(()),
        1..=LISTED_RAILS => writeln!(f, "\nrails (each alone, from registered buffers)")?,
        _ => writeln!(f, "\nrails (each alone, from registered buffers; the worst of {all})")?,
    }
    write_rows(f, &Vec::from_iter(rows.into_iter().map(|(_, row)| row)))
}

fn write_rows(f: &mut Formatter<'_>, rows: &[Vec<String>]) -> fmt::Result {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    for row in rows {
        let cells = row.iter().enumerate();
        let cells = cells.map(|(column, cell)| format!("  {cell:0$} ", width(column).unwrap_or(0)));
        writeln!(f, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

fn cell(link: &Link) -> String {
    match (&link.transport, link.speed) {
        (Some(transport), Some(speed)) => format!("{transport} {}", figures(speed)),
        (Some(transport), None) => format!("{transport} failed"),
        (None, _) => "failed".into(),
    }
}

fn figures(speed: Speed) -> String {
    format!("{:.2} us {:.2} GB/s", speed.microseconds, speed.gigabytes_per_second)
}

fn by_host(summary: &Summary) -> Vec<Vec<String>> {
    let labels = || summary.hosts.iter().map(|host| host.label.clone());
    let row = |(from, label): (usize, String)| {
        let cells = (0..summary.hosts.len()).map(|to| {
            let path = summary.paths().find(|&(ends, _)| ends == [from, to] || ends == [to, from]);
            path.map_or("-".into(), |(_, link)| cell(link))
        });
        [label].into_iter().chain(cells).collect()
    };
    let heading = [String::new()].into_iter().chain(labels()).collect();
    [heading].into_iter().chain(labels().enumerate().map(row)).collect()
}

fn by_kind(summary: &Summary) -> Vec<Vec<String>> {
    let mut kinds = BTreeMap::<_, Vec<Option<Speed>>>::new();
    for ([from, to], link) in summary.paths() {
        let transport = link.speed.and(link.transport.as_deref()).unwrap_or("failed");
        kinds.entry((from != to, transport)).or_default().push(link.speed);
    }
    let row = |((is_between, transport), speeds): ((bool, &str), Vec<Option<Speed>>)| {
        let latencies = || speeds.iter().flatten().map(|speed| speed.microseconds);
        let bandwidths = || speeds.iter().flatten().map(|speed| speed.gigabytes_per_second);
        let shown = |(microseconds, gigabytes_per_second)| {
            figures(Speed { microseconds, gigabytes_per_second })
        };
        vec![
            if is_between { "between hosts" } else { "within a host" }.into(),
            transport.into(),
            count(speeds.len(), "path"),
            median(latencies()).zip(median(bandwidths())).map_or("-".into(), shown),
            latencies()
                .reduce(f64::max)
                .zip(bandwidths().reduce(f64::min))
                .map_or("-".into(), shown),
        ]
    };
    let heading = ["", "", "", "median", "worst"].map(String::from).into();
    [heading].into_iter().chain(kinds.into_iter().map(row)).collect()
}
