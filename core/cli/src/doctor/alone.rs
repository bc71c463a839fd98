//! With no job, two threads test each transport that looks usable.

use std::time::Instant;

use spinwire::diagnosis::State;
use spinwire::{Config, Endpoint};

use super::examination::{Examination, Link};
use super::measure::{self, Buffers, Deadline, words};
use super::summary::Summary;
use super::{Options, page};

pub(super) fn run(examination: Examination, options: &Options) -> bool {
    let transports = examination.report.transports.iter();
    let usable = transports.filter(|one| one.state == State::Usable && one.name != "self");
    let links = usable.map(|transport| {
        let tried = try_transport(&transport.name, Deadline(Instant::now() + options.timeout));
        let link = tried.unwrap_or_else(|why| Link { failure: Some(why), ..Link::default() });
        Link { to: 0, transport: Some(transport.name.clone()), is_planned: true, ..link }
    });
    let links = links.collect();
    page::print(&Summary::new(1, vec![examination], links), options)
}

fn try_transport(name: &str, deadline: Deadline) -> Result<Link, String> {
    let mut config = Config::new();
    config.set("transports", name).map_err(words)?;
    let follower = Endpoint::standalone(&config).map_err(words)?.into_shared();
    // The settings may allow just one port, and only the follower is called.
    let leader = config.set("port", "0").and_then(|config| Endpoint::standalone(config));
    let leader = leader.map_err(words)?;
    let address = follower.address().map_err(words)?;
    std::thread::scope(|scope| {
        // Whatever goes wrong for it, the leader sees too.
        scope.spawn(|| {
            let peer = follower.peer_event(deadline.left()).map_err(words)?.rank;
            measure::follow(&follower, peer, Buffers::Plain, deadline)
        });
        let (peer, outcome) = match leader.connect(&address, deadline.left()) {
            Ok(peer) => (peer, measure::lead(&leader, peer, Buffers::Plain, deadline).map(Some)),
            Err(error) => (error.status().map_or(0, |status| status.source), Err(words(error))),
        };
        follower.close();
        Ok(Link::new(&leader, peer, outcome))
    })
}
