//! Tries each port of two hosts by itself, on endpoints that may use nothing else.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spinwire::{Address, Config, Endpoint, Rank};

use super::examination::{Examination, Link};
use super::measure::{self, Buffers, Deadline, words};
use super::tree::{encode, receive};

/// `measure` and `tree` have the tags below this.
const TAG: u64 = 5;

/// One port, and the setting that confines an endpoint to it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rail {
    pub transport: String,
    /// The rank whose host has the port.
    pub owner: Rank,
    pub name: String,
    /// 0 if the port does not say.
    pub megabits_per_second: u32,
    setting: (String, String),
    /// Otherwise the peer takes whichever port suits this one.
    binds_both: bool,
}

/// Those of every transport, since only the two ranks will know which their link has.
pub(super) fn between(leader: &Examination, follower: &Examination) -> Vec<Rail> {
    let interfaces = leader.interfaces.iter().filter_map(|ours| {
        let is_across = |theirs: &&spinwire::diagnosis::Interface| {
            theirs.subnet == ours.subnet && theirs.address != ours.address
        };
        let theirs = follower.interfaces.iter().find(is_across)?;
        Some(Rail {
            transport: "tcp".into(),
            owner: leader.rank,
            name: ours.name.clone(),
            megabits_per_second: ours.megabits_per_second.min(theirs.megabits_per_second),
            setting: ("interface".into(), ours.subnet.clone()),
            binds_both: true,
        })
    });
    let mut interfaces: Vec<_> = interfaces.collect();
    interfaces.sort_by(|one, other| one.name.cmp(&other.name));
    interfaces.dedup_by(|one, other| one.name == other.name);
    [leader, follower].into_iter().flat_map(ports).chain(interfaces).collect()
}

fn ports(one: &Examination) -> Vec<Rail> {
    let rail = |transport: &str, name: String, megabits_per_second| Rail {
        transport: transport.into(),
        owner: one.rank,
        setting: (format!("{transport}_device"), name.clone()),
        name,
        megabits_per_second,
        binds_both: false,
    };
    let mut rails = Vec::new();
    for device in &one.report.devices {
        let working = || device.ports.iter().filter(|port| port.trouble.is_none());
        if device.fabric.is_some() && (device.ports.is_empty() || working().count() > 0) {
            let rate = working().map(|port| port.megabits_per_second).max();
            rails.push(rail("ofi", device.name.clone(), rate.unwrap_or(0)));
        }
        rails.extend(working().map(|port| {
            rail("verbs", format!("{}:{}", device.name, port.number), port.megabits_per_second)
        }));
    }
    // The user's own choice of devices stands.
    rails.retain(|Rail { setting: (setting, port), .. }| {
        let chosen = one.settings.iter().find(|it| it.0 == *setting && !it.1.is_empty());
        let names_it = |entry: &str| {
            [port, port.split(':').next().unwrap_or(port)]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(entry))
        };
        chosen.is_none_or(|(_, list)| list.split(',').any(names_it))
    });
    rails
}

impl Rail {
    fn open(&self, rank: Rank, listens: bool) -> Result<Endpoint, String> {
        let open = |config: &mut Config| {
            config.set("transports", &self.transport)?.set("rails", "1")?;
            // So that payloads are written even where the library would choose to copy them.
            config.set("verbs_register_from", "64K")?;
            if self.binds_both || rank == self.owner {
                config.set(&self.setting.0, &self.setting.1)?;
            }
            // The job's own endpoint may hold the only port that the settings allow.
            let at_usual_port = listens.then(|| Endpoint::standalone(config).ok()).flatten();
            at_usual_port.map_or_else(|| Endpoint::standalone(config.set("port", "0")?), Ok)
        };
        open(&mut Config::new()).map_err(words)
    }

    /// `job` is linked to `follower` already.
    pub fn lead(&self, job: &Endpoint, follower: Rank, timeout: Duration) -> Link {
        let deadline = Deadline(Instant::now() + timeout);
        let tried = (|| {
            let address: Result<String, String> = receive(job, follower, TAG, deadline)?;
            let address: Address =
                address.map_err(|why| format!("cannot open it: {why}"))?.parse().map_err(words)?;
            let endpoint = self.open(job.rank(), false)?;
            let (peer, outcome) = match endpoint.connect(&address, deadline.left()) {
                Ok(peer) => {
                    let lead = |buffers| measure::lead(&endpoint, peer, buffers, deadline);
                    (peer, lead(Buffers::Plain).and_then(|_| lead(Buffers::Registered)).map(Some))
                }
                Err(error) => (error.status().map_or(0, |status| status.source), Err(words(error))),
            };
            Ok(Link::new(&endpoint, peer, outcome))
        })();
        _ = job.send(follower, TAG, &encode(&()), Some(timeout));
        let link = tried.unwrap_or_else(|why| Link { failure: Some(why), ..Link::default() });
        Link { from: job.rank(), to: follower, rail: Some(self.clone()), ..link }
    }

    /// The leader reports whatever goes wrong.
    pub fn follow(&self, job: &Endpoint, leader: Rank, timeout: Duration) {
        let deadline = Deadline(Instant::now() + timeout);
        let endpoint = self.open(job.rank(), true).map(Endpoint::into_shared);
        let address =
            endpoint.as_ref().map_err(Clone::clone).and_then(|it| it.address().map_err(words));
        _ = job.send(leader, TAG, &encode(&address.map(|it| it.to_string())), deadline.left());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let endpoint = endpoint.as_ref().ok()?;
                let peer = endpoint.peer_event(deadline.left()).ok()?.rank;
                let follow = |buffers| measure::follow(endpoint, peer, buffers, deadline).ok();
                follow(Buffers::Plain).and_then(|()| follow(Buffers::Registered))
            });
            _ = receive::<()>(job, leader, TAG, Deadline(deadline.0 + timeout));
            endpoint.iter().for_each(|endpoint| endpoint.close());
        });
    }
}
