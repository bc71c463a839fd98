//! Names the hosts that differ from most, in what they have or in how their paths do.

use std::collections::{BTreeMap, HashMap};

use super::examination::{Examination, Link};
use super::summary::Summary;
use crate::units::{self, abridge, count, median};

/// How many times worse than usual a host's paths must all be.
const SLOWER: f64 = 3.0;

/// One line for all the hosts that differ in the same way.
pub(super) fn hosts(summary: &Summary) -> Vec<String> {
    let mut odd = BTreeMap::<String, Vec<usize>>::new();
    for (host, words) in by_traits(summary).into_iter().chain(by_paths(summary)) {
        odd.entry(words).or_default().push(host);
    }
    let line = |(words, hosts): (String, Vec<usize>)| {
        let labels = hosts.iter().map(|&host| summary.hosts[host].label.clone());
        format!("{}: {words}", abridge(labels, ", "))
    };
    odd.into_iter().map(line).collect()
}

/// What ought to be the same on all the hosts of a job.
fn traits(examination: &Examination) -> Vec<(String, String)> {
    let Examination { version, report, settings, .. } = examination;
    let ports =
        report.devices.iter().flat_map(|device| device.ports.iter().map(move |p| (device, p)));
    let ports = ports.filter(|(_, port)| port.trouble.is_none()).map(|(device, port)| {
        let rate = units::rate(port);
        let mtu = port.mtu.map(|mtu| format!(" with MTU {mtu}")).unwrap_or_default();
        format!("{} at {rate}{mtu}", device.driver)
    });
    let ports = ports.collect::<Vec<_>>().join(" + ");
    let mut traits =
        vec![("spinwire".into(), version.clone()), ("the RDMA hardware".into(), ports)];
    traits.extend(report.transports.iter().map(|one| (one.name.clone(), one.state.name().into())));
    let limits = units::limits(&report.limits);
    traits.extend(limits.map(|(name, value)| (format!("the limit on {name}"), value)));
    traits.extend(settings.iter().map(|(name, value)| (format!("`{name}`"), value.clone())));
    traits
}

fn by_traits(summary: &Summary) -> Vec<(usize, String)> {
    let mut values = BTreeMap::<String, Vec<(usize, String)>>::new();
    for (index, host) in summary.hosts.iter().enumerate() {
        for (name, value) in summary.examination(host.ranks[0]).into_iter().flat_map(traits) {
            let value = if value.is_empty() { "none".into() } else { value };
            values.entry(name).or_default().push((index, value));
        }
    }
    let mut odd = Vec::new();
    for (name, values) in &values {
        let Some((usual, hosts)) = majority(values.iter().map(|(_, value)| value)) else {
            continue;
        };
        for (host, value) in values.iter().filter(|(_, value)| value != usual) {
            odd.push((
                *host,
                format!("{name} is {value}, but {usual} on {}", count(hosts, "host")),
            ));
        }
    }
    odd
}

fn by_paths(summary: &Summary) -> Vec<(usize, String)> {
    let between: Vec<_> = summary.paths().filter(|([one, other], _)| one != other).collect();
    let judge = |host: usize| {
        let (own, others): (Vec<_>, Vec<_>) =
            between.iter().partition(|(ends, _)| ends.contains(&host));
        let links =
            |paths: Vec<&(_, _)>| paths.into_iter().map(|path| path.1).collect::<Vec<&Link>>();
        Some((host, compare(&links(own), &links(others))?))
    };
    (0..summary.hosts.len()).filter_map(judge).collect()
}

/// One bad path could be either end's fault, so all of a host's must be bad.
fn compare(own: &[&Link], others: &[&Link]) -> Option<String> {
    let working = |link: &&Link| link.transport.clone().filter(|_| link.failure.is_none());
    let usual = majority(others.iter().map(working)).filter(|_| own.len() > 1)?.0?;
    if own.iter().all(|link| link.failure.is_some()) {
        return Some("none of its paths to other hosts works".into());
    }
    if own.iter().all(|link| working(link).as_ref() != Some(&usual)) {
        let used = own.iter().find_map(working)?;
        return Some(format!("it reaches other hosts by {used}, where the rest use {usual}"));
    }
    let speeds = || others.iter().filter_map(|link| link.speed);
    let latency = median(speeds().map(|speed| speed.microseconds))?;
    let bandwidth = median(speeds().map(|speed| speed.gigabytes_per_second))?;
    let is_slow = |link: &&Link| {
        link.speed.is_none_or(|speed| {
            speed.microseconds > latency * SLOWER || speed.gigabytes_per_second < bandwidth / SLOWER
        })
    };
    own.iter()
        .all(is_slow)
        .then(|| format!("all its paths are over {SLOWER} times slower than the rest"))
}

/// The value that more than half have, and how many have it.
fn majority<T: Eq + std::hash::Hash>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = HashMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    let total: usize = counts.values().sum();
    counts.into_iter().find(|&(_, count)| 2 * count > total)
}
