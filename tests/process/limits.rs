//! Going past a stated limit is refused at once, in a process that has little memory to spare.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};
use spinwire::{Address, Config, Endpoint, ErrorKind};
use spinwire_tests::{Case, Member, Message, assert_fails, patience};

use crate::containers::{exchange, swap_addresses, with_directory};

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| {
        Case::processes(format!("limits::{name}"), 2, body).only(crate::is_unforced)
    };
    vec![
        case("requests_and_lengths", requests_and_lengths as fn(&Member)),
        case("guests", guests).set("guests", 2),
        case("half_open_connections", half_open_connections)
            .set("handshake_timeout", "1h")
            .only(|profile| profile.name == "shm"),
        case("init_under_any_limit_on_memory", init_under_any_limit)
            .only(|profile| profile.name == "shm"),
        case("a_crowd_of_guests_at_once", crowd_of_guests).set("guests", CROWD),
        case("pools_that_do_not_fit", pools_that_do_not_fit).only(|profile| profile.name == "shm"),
    ]
}

/// From now on, this process can map only so much more.
fn cap_memory(mebibytes: u64) {
    cap_memory_at(mebibytes << 20);
}

fn cap_memory_at(bytes: u64) {
    Message::new(0, 0).bytes();
    let pages = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = pages.split(' ').next().unwrap().parse().unwrap();
    // SAFETY: it only reads a constant.
    let cap = pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64 + bytes;
    setrlimit(Resource::As, Rlimit { current: Some(cap), ..getrlimit(Resource::As) }).unwrap();
}

#[track_caller]
fn assert_says(error: spinwire::Error, words: &str) {
    assert!(error.message().contains(words), "{error}");
}

fn requests_and_lengths(me: &Member) {
    let (ep, peer) = (me.join(), me.peer());
    me.link(&ep);
    let long = format!("spinwire:{}", "A".repeat(8 << 20));
    cap_memory(4);
    assert_fails(long.parse::<Address>(), ErrorKind::InvalidArgument);
    assert_says(Address::from_bytes(&[1; Address::MAX_BYTES + 1]).unwrap_err(), "too long");
    assert_says(assert_fails(ep.try_send(peer, 1, long.as_bytes()), ErrorKind::Limit), "at most");

    let open = Vec::from_iter((0..4096).map(|tag| ep.irecv(peer, tag, Vec::<u8>::new()).unwrap()));
    for _ in 0..10_000 {
        let refused = ep.irecv(peer, 1, Vec::<u8>::new()).map_err(spinwire::Error::from);
        assert_says(assert_fails(refused, ErrorKind::NoFreeRequest), "the setting `requests`");
    }
    drop(open);
    ep.barrier(patience()).unwrap();
    exchange(me, &ep, peer);
}

/// Rank 0 has two places, and rank 1 three endpoints.
fn guests(me: &Member) {
    let own = [(); 3].map(|_| me.standalone());
    let theirs = swap_addresses(me, &own[2]);
    cap_memory(8);
    if me.sends() {
        let ep = &own[2];
        me.hear_progressing(ep, "refused");
        assert_says(
            assert_fails(ep.connect(&theirs, patience()), ErrorKind::Limit),
            "all 2 places",
        );
        let first = ep.peer_event(patience()).unwrap().rank;
        me.tell("refused here too", "");
        exchange(me, ep, first);
    } else {
        let server = own[0].connect(&theirs, patience()).unwrap();
        own[1].connect(&theirs, patience()).unwrap();
        for _ in 0..50 {
            let error = assert_fails(own[2].connect(&theirs, patience()), ErrorKind::PeerLost);
            assert_says(error, "raise the setting `guests`");
        }
        me.tell("refused", "");
        me.hear("refused here too");
        exchange(me, &own[0], server);
    }
    me.meet();
}

/// Each caller announces the longest message, and sends all but its last byte.
fn half_open_connections(me: &Member) {
    const KEPT: usize = 64 + 1;
    if me.sends() {
        let ep = with_directory();
        cap_memory(5);
        me.tell("address", ep.address().unwrap());
        return exchange(me, &ep, ep.peer_event(patience()).unwrap().rank);
    }
    let address = me.hear("address").parse().unwrap();
    let board = fs::read_dir(env::var("SPINWIRE_TEST_BOARD").unwrap()).unwrap().flatten();
    let mut sockets = board.filter(|it| it.file_name().to_string_lossy().starts_with("spinwire-"));
    let path = sockets.next().unwrap().path();
    let call = |len: u16| {
        let mut caller = UnixStream::connect(&path).unwrap();
        caller.set_read_timeout(patience()).unwrap();
        let start = [&b"spinwire\x02\x00"[..], &len.to_le_bytes(), &[b' '; 8191]].concat();
        caller.write_all(&start).unwrap();
        caller
    };
    let is_dropped = |mut caller: &UnixStream| match caller.read(&mut [0]) {
        Ok(len) => len == 0,
        Err(cause) => cause.kind() == std::io::ErrorKind::ConnectionReset,
    };
    assert!(is_dropped(&call(8193)));
    // Together they send three times the cap.
    let mut callers = std::collections::VecDeque::from_iter((0..KEPT).map(|_| call(8192)));
    for _ in 0..2000 {
        callers.push_back(call(8192));
        assert!(is_dropped(&callers.pop_front().unwrap()), "the oldest caller was kept");
    }
    let ep = me.standalone();
    exchange(me, &ep, ep.connect(&address, patience()).unwrap());
}

fn pools_that_do_not_fit(me: &Member) {
    cap_memory(32);
    for name in ["requests", "guests", "unmatched_messages", "unmatched_bytes"] {
        let value = if name == "unmatched_bytes" { "1 GiB" } else { "16777216" };
        let refusal = Endpoint::standalone(Config::new().set(name, value).unwrap());
        assert_says(refusal.err().unwrap(), "bytes for the pools");
    }
    exchange(me, &me.join(), me.peer());
}

/// Each try is a child, since an abort would end it.
fn init_under_any_limit(me: &Member) {
    let mut config = Config::new();
    config.set("requests", "131072").and_then(|config| config.set("guests", "20000")).unwrap();
    let pools = config.footprint(1).unwrap() as u64;
    let endings = Vec::from_iter((0..100).map(|step| {
        // SAFETY: this process has one thread.
        let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
            cap_memory_at(pools + step * (64 << 10));
            let error = Endpoint::standalone(&config).err();
            let is_explained =
                error.as_ref().is_some_and(|error| error.message().contains("ulimit -v"));
            // SAFETY: it only ends the child.
            unsafe {
                libc::_exit(if is_explained {
                    1
                } else if error.is_some() {
                    2
                } else {
                    0
                })
            };
        };
        waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status()
    }));
    assert!(endings.iter().all(|ending| matches!(ending, Some(0 | 1))), "{endings:?}");
    assert_eq!((endings[0], endings[99]), (Some(1), Some(0)), "the limits span no edge");
    exchange(me, &me.join(), me.peer());
}

const CROWD: usize = 300;

/// All are in the handshake together, and none may be hung up on.
fn crowd_of_guests(me: &Member) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(4096), ..getrlimit(Resource::Nofile) })
        .unwrap();
    if me.sends() {
        let ep = me.standalone();
        me.tell("address", ep.address().unwrap());
        me.hear("dialled");
        me.until_progressing(&ep, "every caller", || {
            let open = fs::read_dir("/proc/self/fd").unwrap().count();
            (open > CROWD).then_some(())
        });
        me.tell("accepted", "");
        me.hear_progressing(&ep, "connected");
        // A caller is connected once it has sent its last step, which we may have yet to read.
        me.until_progressing(&ep, "the last link", || {
            ep.explain(CROWD as u32).unwrap().transport()
        });
        return me.prove_link(&ep, CROWD as u32);
    }
    let (address, mut config) = (me.hear("address").parse().unwrap(), Config::new());
    for name in ["requests", "guests", "unmatched_messages", "unmatched_bytes"] {
        config.set(name, "1").unwrap();
    }
    let clients = Vec::from_iter((0..CROWD).map(|_| Endpoint::standalone(&config).unwrap()));
    for ep in &clients {
        assert_fails(ep.connect(&address, Some(Duration::from_micros(200))), ErrorKind::Timeout);
    }
    me.tell("dialled", "");
    me.hear("accepted");
    clients.iter().for_each(|ep| me.prove_link(ep, ep.connect(&address, patience()).unwrap()));
    me.tell("connected", "");
}
