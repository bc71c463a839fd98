//! The plan and the page, for jobs larger than a test could start.

use spinwire::diagnosis::{State, TransportReport};

use super::examination::{Examination, Link};
use super::findings::Findings;
use super::measure::Speed;
use super::page::Page;
use super::plan;
use super::summary::Summary;

const RANKS_PER_HOST: u32 = 8;

fn job(hosts: u32) -> Vec<Examination> {
    let examination = |rank| {
        let mut one = Examination { rank, ..Examination::default() };
        one.report.host = format!("node{}", rank / RANKS_PER_HOST);
        one.report.limits.cpus = vec![rank % RANKS_PER_HOST];
        let usable = |name: &str| TransportReport {
            name: name.into(),
            state: State::Usable,
            detail: String::new(),
        };
        one.report.transports = vec![usable("verbs"), usable("tcp")];
        one
    };
    (0..hosts * RANKS_PER_HOST).map(examination).collect()
}

/// `spoil` changes the paths between `node5` and other hosts.
fn page(examinations: Vec<Examination>, spoil: impl Fn(&mut Link)) -> String {
    let pairs = plan::pairs(&examinations);
    let links = pairs.iter().map(|pair| {
        let hosts = [pair.leader, pair.follower].map(|rank| rank / RANKS_PER_HOST);
        let mut link = Link {
            from: pair.leader,
            to: pair.follower,
            transport: Some(if hosts[0] == hosts[1] { "shm" } else { "verbs" }.into()),
            speed: Some(Speed { microseconds: 1.0, gigabytes_per_second: 12.0 }),
            is_planned: true,
            ..Link::default()
        };
        if hosts[0] != hosts[1] && hosts.contains(&5) {
            spoil(&mut link);
        }
        link
    });
    let size = examinations.last().unwrap().rank + 1;
    let summary = Summary::new(size, examinations, links.collect());
    Page(&summary, &Findings::new(&summary)).to_string()
}

fn lines<'a>(page: &'a str, start: &str) -> Vec<&'a str> {
    page.lines().filter_map(|line| line.strip_prefix(start)).collect()
}

#[test]
fn a_plan_takes_few_rounds_and_no_rank_twice_in_one() {
    for hosts in [1, 2, 3, 4, 5, 500, 501] {
        let pairs = plan::pairs(&job(hosts));
        let between = if hosts > 4 { hosts } else { hosts * (hosts - 1) / 2 };
        assert_eq!(pairs.len() as u32, hosts + between);
        let turns = pairs.iter().flat_map(|p| [(p.round, p.leader), (p.round, p.follower)]);
        assert_eq!(crate::units::sorted(turns).len(), 2 * pairs.len());
        assert!(pairs.iter().all(|pair| pair.round < 4));
    }
}

#[test]
fn a_healthy_job_of_4096_ranks_takes_a_few_lines() {
    let page = page(job(512), |_| {});
    assert!(page.lines().count() < 20 && page.ends_with("\n\nno problems found\n"), "{page}");
    let row = lines(&page, "  between hosts")[0].split_whitespace().take(7).collect::<Vec<_>>();
    assert_eq!(row.join(" "), "verbs 512 paths 1.00 us 12.00 GB/s");
}

#[test]
fn the_same_finding_from_many_ranks_is_one_line() {
    let mut examinations = job(64);
    for one in &mut examinations[8..] {
        one.report.transports[0].state = State::Unusable;
        one.report.transports[0].detail = "it is down".into();
    }
    examinations.drain(16..24);
    let page = page(examinations, |_| {});
    assert_eq!(
        lines(&page, "problem: "),
        [
            "ranks 16-23: no report reached rank 0",
            "ranks 8-15,24-511 on node1, node3, node4, node5 and 58 more: verbs is unusable: it is down"
        ]
    );
    assert_eq!(lines(&page, "odd one out: "), ["node0: verbs is usable, but unusable on 62 hosts"]);
}

#[test]
fn the_host_whose_paths_differ_is_named_and_its_neighbours_are_not() {
    let odd = |spoil: fn(&mut Link)| lines(&page(job(9), spoil), "odd one out: ").join("\n");
    assert_eq!(
        odd(|link| link.transport = Some("tcp".into())),
        "node5: it reaches other hosts by tcp, where the rest use verbs"
    );
    assert_eq!(
        odd(|link| link.speed = Some(Speed { microseconds: 1.0, gigabytes_per_second: 0.2 })),
        "node5: all its paths are over 3 times slower than the rest"
    );
    assert_eq!(
        odd(|link| (link.speed, link.failure) = (None, Some("is gone".into()))),
        "node5: none of its paths to other hosts works"
    );
}
