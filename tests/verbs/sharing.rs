//! Transports, endpoints and peers side by side.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use spinwire::{ANY_SOURCE, Config, Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::{device_counter, pass_alone};

pub fn cases() -> Vec<Case> {
    vec![
        Case::processes("sharing::one_job_mixes_shm_verbs_and_tcp", 4, mixed),
        Case::processes("sharing::floods_fill_the_pool_of_a_peer_that_computes", 2, floods),
    ]
}

fn mixed(me: &Member) {
    const WAYS: [&str; 4] = ["all", "self,shm", "self,verbs", "self,tcp"];
    let mut config = Config::new();
    config.set("transports", WAYS[me.rank as usize]).unwrap();
    config.set("verbs_device", if me.rank == 0 { "rxe0" } else { "rxe1" }).unwrap();
    let ep = Endpoint::with_config(&config).unwrap();
    let message =
        |rank: u32, turn: usize| Message::new(1, [8, 5000, 300_000][turn]).numbered(rank as _);
    pass_alone(me, &ep);
    if me.rank > 0 {
        (0..3).for_each(|turn| ep.put(0, message(me.rank, turn)));
        me.hear_progressing(&ep, "heard all");
        return assert_eq!(open_devices(), usize::from(me.rank == 2));
    }
    let (mut turns, mut buffer) = ([0; 4], vec![0u8; 300_000]);
    for _ in 0..9 {
        let status = ep.recv(ANY_SOURCE, 1, &mut buffer[..], patience()).unwrap();
        let (source, turn) = (status.source, &mut turns[status.source as usize]);
        let expected = message(source, *turn);
        expected.check_status(source, status);
        assert!(buffer[..expected.len] == *expected.bytes());
        *turn += 1;
    }
    let ways = [1, 2, 3].map(|rank| ep.explain(rank).unwrap().transport().unwrap().name());
    assert_eq!((turns, ways), ([0, 3, 3, 3], ["shm", "verbs", "tcp"]));
    me.tell("heard all", "");
}

fn open_devices() -> usize {
    let files = std::fs::read_dir("/proc/self/fd").unwrap();
    let targets = files.filter_map(|file| std::fs::read_link(file.unwrap().path()).ok());
    targets.filter(|target| target.starts_with("/dev/infiniband")).count()
}

/// The server has 64 buffers, of which one client may fill 16. Together they overrun it, for
/// longer than the device would wait for a dead peer.
fn floods(me: &Member) {
    const CLIENTS: usize = 6;
    let message = |number| Message::new(1, 8).numbered(number);
    if me.receives() {
        let mut rights = capabilities(None).unwrap();
        rights.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, rights).unwrap();
        setrlimit(Resource::Memlock, Rlimit { current: Some(1 << 20), maximum: None }).unwrap();
        let ep = me.standalone();
        me.tell("address", ep.address().unwrap());
        let greet = |_| {
            let rank = ep.recv(ANY_SOURCE, 0, &mut [0u8][..], patience()).unwrap().source;
            (0..64).for_each(|number| ep.get(rank, message(number)));
            ep.send(rank, 0, &[0u8][..], patience()).unwrap();
            rank
        };
        let ranks: Vec<_> = (0..CLIENTS).map(greet).collect();
        let counts = me.hear("counts");
        for (&rank, count) in ranks.iter().zip(counts.split(' ')) {
            (0..count.parse().unwrap()).for_each(|number| ep.get(rank, message(number)));
            me.prove(&ep, rank);
        }
        return me.tell("received", "");
    }
    let address = me.hear("address").parse().unwrap();
    assert_eq!(open_devices(), 0);
    let connect = |_| {
        let ep = me.standalone();
        let server = ep.connect(&address, patience()).unwrap();
        ep.send(server, 0, &[0u8][..], patience()).unwrap();
        // This earns the credit for a flood.
        (0..64).for_each(|number| ep.put(server, message(number)));
        ep.recv(server, 0, &mut [0u8][..], patience()).unwrap();
        me.prove(&ep, server);
        (ep, server)
    };
    let clients: Vec<_> = (0..CLIENTS).map(connect).collect();
    assert_eq!(open_devices(), 1, "endpoints share a device");
    let refusals = device_counter("rxe0", "rcvd_rnr_err");
    let flood = |(ep, server): &(Endpoint, u32)| {
        (0..).find(|&number| !ep.try_send(*server, 1, message(number).bytes()).unwrap()).unwrap()
    };
    let counts: Vec<usize> = clients.iter().map(flood).collect();
    assert!(counts.iter().all(|count| (8..=16).contains(count)), "{counts:?}");
    let (last, server) = &clients[CLIENTS - 1];
    let stalled =
        last.send(*server, 2, Message::new(2, LARGE).bytes(), Some(Duration::from_secs(5)));
    assert_fails(stalled, ErrorKind::Timeout);
    assert!(
        device_counter("rxe0", "rcvd_rnr_err") > refusals,
        "the pool never ran out: {counts:?}"
    );

    // No further call is needed.
    me.tell("counts", counts.iter().map(usize::to_string).collect::<Vec<_>>().join(" "));
    me.hear("received");
}
