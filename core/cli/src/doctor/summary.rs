//! Everything that the ranks found.

use std::collections::HashMap;

use spinwire::Rank;

use super::examination::{Examination, Link};
use super::plan::{self, Host};
use crate::units::{self, LISTED, abridge, sorted};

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
}
