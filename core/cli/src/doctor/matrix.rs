//! The table of paths: host by host for a few hosts, and by kind of path for many.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use super::examination::Link;
use super::measure::Speed;
use super::plan::FEW_HOSTS;
use super::summary::Summary;
use crate::units::{count, median};

pub(super) fn write(f: &mut Formatter<'_>, summary: &Summary) -> fmt::Result {
    let rows = match summary.hosts.len() {
        _ if summary.paths().next().is_none() => vec![vec!["none could be tried".into()]],
        _ if summary.size == 1 => summary.links.iter().map(|link| vec![cell(link)]).collect(),
        ..=FEW_HOSTS => by_host(summary),
        _ => by_kind(summary),
    };
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    for row in &rows {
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
