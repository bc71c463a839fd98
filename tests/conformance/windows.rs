//! One-sided access, to allocated and to exposed memory.

use std::sync::Arc;
use std::time::Duration;

use spinwire::zerocopy::IntoBytes;
use spinwire::{ANY_SOURCE, Config, Endpoint, ErrorKind, Key, Range, Rank, Remote, Rights, Window};
use spinwire_tests::*;

const SOON: Option<Duration> = Some(Duration::from_millis(20));
const KEYS: u64 = 77;

pub fn cases() -> Vec<Case> {
    macro_rules! of_both_kinds {
        ($($body:ident on $ranks:literal $(.$with:ident($($argument:expr),*))*;)*) => {vec![$(
            Case::job(concat!("windows::", stringify!($body), "_allocated"), $ranks, $body::<true>)$(.$with($($argument),*))*.only(tells_kinds_apart),
            Case::job(concat!("windows::", stringify!($body), "_exposed"), $ranks, $body::<false>)$(.$with($($argument),*))*,
        )*]};
    }
    let mut cases = of_both_kinds! {
        every_size on 2 .also_alone();
        ranges_and_requests on 2 .also_alone() .pools(0, 0) .set("requests", 40);
        signals on 2;
        atomics_add_up on 3;
        misuse_touches_nothing on 2 .also_alone();
        closing_stops_writers on 2;
    };
    cases.extend([
        Case::job("windows::a_computing_target_allocated", 2, a_computing_target::<true>),
        Case::job("windows::a_computing_target_exposed", 2, a_computing_target::<false>),
        Case::processes("windows::a_dead_target_allocated", 2, a_dead_target::<true>)
            .with_deaths()
            .only(tells_kinds_apart),
        Case::processes("windows::a_dead_target_exposed", 2, a_dead_target::<false>).with_deaths(),
        Case::processes("windows::a_dead_origin", 2, a_dead_origin).with_deaths(),
        Case::processes("windows::guests_mix_with_ranks", 3, guests_mix_with_ranks),
        Case::job("windows::closing_stops_a_put_that_timed_out", 2, closing_stops_a_late_put),
        Case::job("windows::many_come_and_go", 2, many_come_and_go).set("windows", 3),
    ]);
    cases
}

/// The fabrics register both kinds of memory alike, and their cases are slow.
fn tells_kinds_apart(profile: &Profile) -> bool {
    !matches!(&profile.transport[..], "verbs" | "ofi")
}

fn open<const IS_ALLOCATED: bool>(ep: &Endpoint, len: usize, rights: Rights) -> Window<'_> {
    match IS_ALLOCATED {
        true => ep.window_allocate(len, rights).unwrap(),
        false => ep.expose(vec![0; len], rights).unwrap(),
    }
}

fn both() -> Rights {
    Rights::READ | Rights::WRITE
}

fn key_from(ep: &Endpoint, rank: Rank) -> Key {
    let mut key = [Key::default()];
    ep.recv(rank, KEYS, &mut key, patience()).unwrap();
    key[0]
}

/// Each of two ranks opens a window, and attaches the other's.
fn swap<'a, const IS_ALLOCATED: bool>(
    me: &Member,
    ep: &'a Endpoint,
    len: usize,
    rights: Rights,
) -> (Window<'a>, Remote<'a>) {
    let (window, peer, mut key) =
        (open::<IS_ALLOCATED>(ep, len, rights), me.peer(), [Key::default()]);
    ep.sendrecv(peer, KEYS, &[window.key()], peer, KEYS, &mut key, patience()).unwrap();
    let remote = ep.attach(peer, key[0], patience()).unwrap();
    assert_eq!((remote.rank(), remote.len()), (peer, len));
    me.prove_window(ep, peer, IS_ALLOCATED);
    ep.barrier(patience()).unwrap();
    (window, remote)
}

fn contents(window: &Window<'_>) -> Vec<u8> {
    let mut bytes = vec![1; window.len()];
    window.read(0, &mut bytes).unwrap();
    bytes
}

/// Both ranks put and get at once. The bytes on either side stay as they were.
fn every_size<const IS_ALLOCATED: bool>(me: &Member, ep: &Endpoint) {
    let longest = match slowdown() {
        1 => (5 << 20) - 7,
        // More than one request of verbs, and than all of ofi's bounce buffers.
        2..=10 => (1 << 20) + 5007,
        _ => 300_007,
    };
    let (window, remote) = swap::<IS_ALLOCATED>(me, ep, longest + 9, both());
    let (mut expected, sizes) =
        (vec![0; window.len()], [0, 1, 7, 8, 9, 16, 17, 32, 33, 4096, 4097, 65_536, 70_001]);
    for (number, len) in sizes.into_iter().chain([longest]).enumerate() {
        let (offset, bytes) = (number % 9, Message::new(1, len).numbered(number).bytes());
        remote.put(offset, bytes, patience()).unwrap();
        remote.flush(patience()).unwrap();
        let mut back = vec![UNTOUCHED; len + 1];
        remote.get(offset, &mut back[..len], patience()).unwrap();
        assert!(back[..len] == *bytes && back[len] == UNTOUCHED, "{len} bytes came back changed");
        ep.barrier(patience()).unwrap();
        expected[offset..][..len].copy_from_slice(bytes);
        assert!(contents(&window) == expected, "after a put of {len} bytes");
        ep.barrier(patience()).unwrap();
    }
    let (counters, moved) =
        (ep.peer_counters(me.peer()).unwrap(), (sizes.iter().sum::<usize>() + longest) as u64);
    assert_eq!(
        (counters.puts, counters.gets, counters.bytes_put, counters.bytes_got),
        (14, 14, moved, moved)
    );
    // No byte may have come in frames where there is a better way.
    let by_frames = ep.explain(me.peer()).unwrap().to_string().contains("reached by frames");
    assert_eq!(counters.accesses_served, if by_frames { 28 } else { 0 });
    ep.barrier(patience()).unwrap();
    assert!(window.into_vec() == expected);
}

fn ranges_and_requests<const IS_ALLOCATED: bool>(me: &Member, ep: &Endpoint) {
    const COUNT: usize = 60;
    let (window, remote) = swap::<IS_ALLOCATED>(me, ep, COUNT * 3000, both());
    let data = Message::new(2, COUNT * 3000).bytes();
    let range = |at: usize| Range {
        offset: at * 3000,
        start: (COUNT - 1 - at) * 3000,
        len: at * at * 7 % 3001,
    };
    let ranges: Arc<[Range]> = (0..COUNT).map(range).collect();
    let mut requests = [remote.iput_ranges(ranges.clone(), data).unwrap()];
    // It covers a put that has only been started.
    remote.iflush().unwrap().wait(patience()).unwrap();
    ep.barrier(patience()).unwrap();
    let (mut placed, mut gathered) = (vec![0; data.len()], vec![UNTOUCHED; data.len()]);
    for &Range { offset, start, len } in ranges.iter() {
        placed[offset..][..len].copy_from_slice(&data[start..][..len]);
        gathered[start..][..len].copy_from_slice(&data[start..][..len]);
    }
    assert!(contents(&window) == placed);
    ep.wait_all(&mut requests, patience()).unwrap();
    let mut get = remote.iget_ranges(ranges.clone(), vec![UNTOUCHED; data.len()]).unwrap();
    assert_eq!(
        get.wait(patience()).unwrap().len,
        ranges.iter().map(|range| range.len).sum::<usize>()
    );
    assert!(get.into_buffer().buffer == gathered);
    remote
        .put_ranges(&[], data, patience())
        .and(remote.get_ranges(&[], &mut [0u8], patience()))
        .unwrap();
    ep.barrier(patience()).unwrap();

    // More than a target answers at once, and then one more than there are requests.
    let mut puts =
        Vec::from_iter((0..40).map(|at| remote.iput(at * 100, vec![at as u8; 100]).unwrap()));
    assert_fails(remote.ifetch_add(4000, 1), ErrorKind::NoFreeRequest);
    ep.wait_all(&mut puts, patience()).and_then(|()| remote.flush(patience())).unwrap();
    drop(puts);
    let mut rooms = [[0u8; 100]; 40];
    ep.scope(|scope| {
        let get = |(at, room): (usize, _)| scope.iget(&remote, at * 100, room).unwrap();
        let mut gets =
            Vec::from_iter(rooms.iter_mut().map(|room| &mut room[..]).enumerate().map(get));
        ep.wait_all(&mut gets, patience()).unwrap();
    });
    assert!(rooms.iter().enumerate().all(|(at, room)| *room == [at as u8; 100]));
    let before = u64::from_le_bytes(placed[4000..4008].try_into().unwrap());
    let mut adds = Vec::from_iter((0..40).map(|_| remote.ifetch_add(4000, 1).unwrap()));
    // Requests outlive their remote.
    drop(remote);
    let mut olds =
        Vec::from_iter(adds.iter_mut().map(|add| add.wait(patience()).unwrap().old() - before));
    olds.sort();
    assert_eq!(olds, Vec::from_iter(0..40));
    ep.barrier(patience()).unwrap();
}

/// The two take turns, with no flush and no message.
fn signals<const IS_ALLOCATED: bool>(me: &Member, ep: &Endpoint) {
    let (window, remote) = swap::<IS_ALLOCATED>(me, ep, 200_008, Rights::WRITE);
    for round in 1..=scaled(200) {
        let bytes = Message::new(3, [8, 100, 200_000][round % 3]).numbered(round).bytes();
        let put = || match round % 2 {
            0 => remote.put_signal(8, bytes, 0, round as u64, patience()),
            _ => remote.iput_signal(8, bytes, 0, round as u64)?.wait(patience()).map(drop),
        };
        if me.sends() {
            put().unwrap();
        }
        assert_eq!(window.wait(me.peer(), 0, round as u64, patience()).unwrap(), round as u64);
        assert!(contents(&window)[8..][..bytes.len()] == *bytes, "round {round}");
        if me.receives() {
            put().unwrap();
        }
    }
    assert_fails(window.wait(ANY_SOURCE, 0, u64::MAX, SOON), ErrorKind::Timeout);
    assert_fails(window.wait(ANY_SOURCE, 4, 0, SOON), ErrorKind::InvalidArgument);
    ep.barrier(patience()).unwrap();
}

/// Adds in every way, also to the two halves of one word, and counts under a lock.
fn hammer(remote: &Remote<'_>, rounds: usize) {
    let wait = patience();
    for round in 0..rounds {
        remote.fetch_add(0, 1, wait).unwrap();
        remote.fetch_add32(8, 1, wait).unwrap();
        remote.ifetch_add32(12, u32::MAX).unwrap().wait(wait).unwrap();
        if round % 8 == 0 {
            while remote.compare_swap(16, 0, 5, wait).unwrap() != 0 {
                std::thread::yield_now();
            }
            let mut count = [0u64];
            remote.get(24, &mut count, wait).unwrap();
            remote.put(24, &[count[0] + 1], wait).and_then(|()| remote.flush(wait)).unwrap();
            assert_eq!(remote.swap(16, 0, wait).unwrap(), 5);
        }
    }
}

fn check_hammered(window: &Window<'_>, rounds: usize, hammers: u64) {
    let (mut words, total) = ([0u64; 4], hammers * rounds as u64);
    window.read(0, &mut words).unwrap();
    let halves = total | u64::from((total as u32).wrapping_neg()) << 32;
    assert_eq!(words, [total, halves, 0, hammers * rounds.div_ceil(8) as u64]);
}

/// The owner joins in late, so a device that has had the atomics to itself must give them up.
fn atomics_add_up<const IS_ALLOCATED: bool>(me: &Member, ep: &Endpoint) {
    let (window, rounds) = (open::<IS_ALLOCATED>(ep, 64, both()), scaled(1500));
    if me.rank == 0 {
        (0..me.size).for_each(|rank| ep.send(rank, KEYS, &[window.key()], patience()).unwrap());
        window.wait(ANY_SOURCE, 0, rounds as u64 / 2, patience()).unwrap();
    }
    let remote = ep.attach(0, key_from(ep, 0), patience()).unwrap();
    hammer(&remote, rounds);
    me.prove_window(ep, 0, IS_ALLOCATED);
    let mine = 32 + 4 * me.rank as usize;
    assert_eq!(remote.swap32(mine, 9, patience()).unwrap(), 0);
    assert_eq!(
        [8, 9].map(|guess| remote.compare_swap32(mine, guess, 3, patience()).unwrap()),
        [9, 9]
    );
    assert_eq!(remote.icompare_swap32(mine, 0, 0).unwrap().wait(patience()).unwrap().old(), 3);
    ep.barrier(patience()).unwrap();
    if me.rank == 0 {
        check_hammered(&window, rounds, 3);
    }
}

/// Where the target need not call, it does not. Elsewhere an access times out, and holds nothing.
fn a_computing_target<const IS_ALLOCATED: bool>(me: &Member, ep: &Endpoint) {
    let (window, remote) = swap::<IS_ALLOCATED>(me, ep, LARGE + 16, both());
    let (is_passive, bytes) =
        (me.prove_window(ep, me.peer(), IS_ALLOCATED), Message::new(4, LARGE).bytes());
    let (is_ofi, is_verbs) = (me.profile.transport == "ofi", me.profile.transport == "verbs");
    let has_passive_atomics = is_passive && !is_ofi && (IS_ALLOCATED || is_verbs);
    me.meet();
    let mut back = vec![UNTOUCHED; LARGE];
    if me.sends() && is_passive {
        remote.put(16, &bytes[..8], patience()).unwrap();
        let put = match is_ofi {
            // Its signals go by frames.
            true => remote.put(16, bytes, patience()).and(remote.put(0, &[7u64], patience())),
            false => remote.put_signal(16, bytes, 0, 7, patience()),
        };
        put.and_then(|()| remote.flush(patience())).unwrap();
        remote
            .get(16, &mut back[..8], patience())
            .and_then(|()| remote.get(16, &mut back, patience()))
            .unwrap();
        assert!(back == bytes);
    } else if me.sends() {
        for _ in 0..20 {
            let error = assert_fails(
                remote.get(16, &mut back, Some(Duration::from_millis(2))),
                ErrorKind::Timeout,
            );
            assert!(error.message().contains("a window of rank 1"), "{error}");
        }
        assert!(ep.dump().unwrap().contains(": 0 of"), "a request is still in use");
    }
    if me.sends() && has_passive_atomics {
        assert_eq!([1, 2].map(|value| remote.fetch_add(8, value, patience()).unwrap()), [0, 1]);
    }
    me.meet();
    if me.receives() && is_passive {
        let found = contents(&window);
        assert!(
            found[16..] == *bytes && found[0] == 7 && found[8] == 3 * u8::from(has_passive_atomics)
        );
    }
    me.meet();
    // The late answers go nowhere, and the link works as before.
    remote.put(8, &[6u64], patience()).and_then(|()| remote.flush(patience())).unwrap();
    assert_eq!(remote.swap(8, 0, patience()).unwrap(), 6);
    if !is_passive {
        assert_untouched(&back);
    }
    ep.barrier(patience()).unwrap();
}

fn misuse_touches_nothing<const IS_ALLOCATED: bool>(me: &Member, ep: &Endpoint) {
    let (wait, peer, invalid) = (patience(), me.peer(), ErrorKind::InvalidArgument);
    let (window, remote) = swap::<IS_ALLOCATED>(me, ep, 100, both());
    let (only_read, reader) = swap::<IS_ALLOCATED>(me, ep, 100, Rights::READ);
    let (only_written, writer) = swap::<IS_ALLOCATED>(me, ep, 100, Rights::WRITE);
    let (ones, mut room) = ([1u8; 101], [UNTOUCHED; 101]);
    for (offset, len) in [(0, 101), (93, 8), (101, 0), (usize::MAX, 2), (usize::MAX - 3, 8)] {
        assert_fails(remote.put(offset, &ones[..len], wait), invalid);
        assert_fails(remote.get(offset, &mut room[..len], wait), invalid);
    }
    let good = Range { offset: 0, start: 0, len: 50 };
    for bad in [
        Range { offset: 51, ..good },
        Range { start: 52, ..good },
        Range { start: usize::MAX, ..good },
    ] {
        assert_fails(remote.put_ranges(&[good, bad], &ones, wait), invalid);
        assert_fails(remote.get_ranges(&[good, bad], &mut room, wait), invalid);
    }
    for offset in [4, 96, 104] {
        assert_fails(remote.fetch_add(offset, 1, wait), invalid);
        assert_fails(remote.put_signal(0, &ones[..8], offset, 1, wait), invalid);
    }
    assert!(assert_fails(remote.swap32(2, 1, wait), invalid).message().contains("not aligned"));
    assert_fails(reader.put(0, &ones[..8], wait), ErrorKind::Denied);
    assert_fails(writer.get(0, &mut room[..8], wait), ErrorKind::Denied);
    assert_fails(reader.fetch_add(0, 1, wait), ErrorKind::Denied);
    assert_fails(writer.iswap(0, 1), ErrorKind::Denied);
    assert_untouched(&room);
    // The last word that there is room for.
    assert_eq!([1, u32::MAX].map(|value| remote.fetch_add32(96, value, wait).unwrap()), [0, 1]);

    let mut key = [Key::default()];
    ep.sendrecv(peer, KEYS, &[only_read.key()], peer, KEYS, &mut key, wait).unwrap();
    for at in 0..size_of::<Key>() {
        let mut forged = key[0];
        forged.as_mut_bytes()[at] ^= 2;
        assert_fails(ep.attach(peer, forged, wait), ErrorKind::Denied);
    }
    if peer != me.rank {
        assert_fails(ep.attach(peer, window.key(), wait), ErrorKind::Denied);
    }
    assert_fails(ep.attach(4242, key[0], wait), ErrorKind::InvalidRank);
    ep.barrier(wait).unwrap();
    assert_eq!([only_read.into_vec(), only_written.into_vec(), contents(&window)], [[0; 100]; 3]);
    ep.barrier(wait).unwrap();
    let _successor = open::<IS_ALLOCATED>(ep, 100, Rights::READ);
    assert_fails(ep.attach(peer, key[0], wait), ErrorKind::Denied);
    assert_fails(reader.get(0, &mut room[..8], wait), ErrorKind::Denied);
    assert_fails(
        writer.put(0, &ones[..8], wait).and_then(|()| writer.flush(wait)),
        ErrorKind::Denied,
    );
    // Neither the link nor another window has suffered.
    remote.get(0, &mut room[..100], wait).unwrap();
    ep.barrier(wait).unwrap();
}

/// The target closes in the middle of a stream of puts, and makes no call until the origin knows.
fn closing_stops_writers<const IS_ALLOCATED: bool>(me: &Member, ep: &Endpoint) {
    const LEN: usize = 300_000;
    for round in 0..scaled(30).max(2) {
        let (window, remote) = swap::<IS_ALLOCATED>(me, ep, LEN + 8, both());
        let told = format!("refused-{round}");
        if me.sends() {
            let bytes = vec![0xffu8; LEN];
            let put =
                |count| remote.put_signal(8, &bytes[..[LEN, 8][round % 2]], 0, count, patience());
            let error = (1..)
                .find_map(|count| put(count).and_then(|()| remote.flush(patience())).err())
                .unwrap();
            assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
            assert_fails(remote.fetch_add(0, 1, patience()), ErrorKind::Denied);
            me.tell(&told, "");
            ep.barrier(patience()).unwrap();
        } else {
            window.wait(0, 0, 1 + round as u64 % 5, patience()).unwrap();
            let mut memory = window.into_vec();
            memory.fill(0);
            me.hear(&told);
            ep.barrier(patience()).unwrap();
            assert!(
                std::hint::black_box(&memory).iter().all(|&byte| byte == 0),
                "it was written after its close"
            );
        }
    }
}

/// The origin has given the put up and detached, and some of it may still be on its way.
fn closing_stops_a_late_put(me: &Member, ep: &Endpoint) {
    let (window, remote) = swap::<false>(me, ep, LARGE, both());
    me.meet();
    if me.sends() {
        let put = remote.put(0, &vec![0xffu8; LARGE], SOON);
        assert!(put.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::Timeout), "{put:?}");
    }
    drop(remote);
    (0..4).for_each(|_| _ = ep.progress().unwrap());
    me.meet();
    (0..4).for_each(|_| _ = ep.progress().unwrap());
    let mut memory = window.into_vec();
    memory.fill(0);
    me.link(ep);
    assert!(std::hint::black_box(&memory).iter().all(|&byte| byte == 0), "written after its close");
}

fn a_dead_target<const IS_ALLOCATED: bool>(me: &Member) {
    let ep = me.join();
    let (window, remote) = swap::<IS_ALLOCATED>(me, &ep, LARGE, both());
    if me.receives() {
        window.wait(0, 0, 3, patience()).unwrap();
        me.die();
    }
    let (bytes, mut room) = (vec![9u8; LARGE - 8], vec![0u8; LARGE]);
    let access = |count| {
        remote
            .put_signal(8, &bytes, 0, count, patience())
            .and_then(|()| remote.get(0, &mut room, patience()))
    };
    let error = (1..).map(access).find_map(Result::err).unwrap();
    assert_eq!(
        (error.kind(), error.status().map(|it| it.source)),
        (ErrorKind::PeerLost, Some(1)),
        "{error}"
    );
    assert_fails(window.wait(1, 0, 1, patience()), ErrorKind::PeerLost);
    assert_fails(remote.put(0, &[1u64], patience()), ErrorKind::PeerLost);
    assert_fails(remote.get(0, &mut [1u64], patience()), ErrorKind::PeerLost);
    assert_fails(remote.fetch_add(0, 1, patience()), ErrorKind::PeerLost);
    assert_fails(remote.flush(patience()), ErrorKind::PeerLost);
    assert_fails(ep.attach(1, window.key(), patience()), ErrorKind::PeerLost);
}

/// It dies with gets and puts open, and the target's window goes on serving.
fn a_dead_origin(me: &Member) {
    let ep = me.join();
    let (window, remote) = swap::<false>(me, &ep, LARGE, both());
    if me.sends() {
        let _gets = Vec::from_iter((0..4).map(|_| remote.iget(0, vec![0u8; LARGE]).unwrap()));
        let _put = remote.iput(8, Message::new(5, LARGE - 8).bytes()).unwrap();
        me.die();
    }
    assert_fails(window.wait(0, 0, 1, patience()), ErrorKind::PeerLost);
    let own = ep.attach(1, window.key(), patience()).unwrap();
    assert_eq!([0, 1].map(|_| own.fetch_add(0, 1, patience()).unwrap()), [0, 1]);
    assert_eq!(window.into_vec().len(), LARGE);
}

/// One window is reached by the profile's transport, and by a guest over TCP.
fn guests_mix_with_ranks(me: &Member) {
    let mut config = Config::new();
    let allowed = std::env::var("SPINWIRE_TRANSPORTS").map(|names| format!("{names},tcp"));
    allowed.into_iter().for_each(|names| _ = config.set("transports", &names).unwrap());
    let (ep, rounds) = (Endpoint::with_config(&config).unwrap(), scaled(1000));
    me.link(&ep);
    if me.rank == 0 {
        let window = open::<true>(&ep, 32, both());
        me.tell("address", ep.address().unwrap());
        (1..3).for_each(|rank| ep.send(rank, KEYS, &[window.key()], patience()).unwrap());
        ep.barrier(patience()).unwrap();
        check_hammered(&window, rounds, 2);
        return me.prove(&ep, 1);
    }
    let key = key_from(&ep, 0);
    me.prove(&ep, 0);
    if me.rank == 1 {
        hammer(&ep.attach(0, key, patience()).unwrap(), rounds);
    } else {
        let guest = Endpoint::standalone(config.set("transports", "tcp").unwrap()).unwrap();
        let host = guest.connect(&me.hear("address").parse().unwrap(), patience()).unwrap();
        let remote = guest.attach(host, key, patience()).unwrap();
        assert!(guest.explain(host).unwrap().to_string().contains("reached by frames"));
        hammer(&remote, rounds);
    }
    ep.barrier(patience()).unwrap();
}

/// Nothing is left of a window or an attachment: no place, and no descriptor.
fn many_come_and_go(me: &Member, ep: &Endpoint) {
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let mut before = 0;
    for round in 0..scaled(300).max(3) {
        let pairs = [swap::<true>(me, ep, 8, both()), swap::<false>(me, ep, 8, both())];
        pairs
            .iter()
            .for_each(|(_, remote)| assert_eq!(remote.fetch_add(0, 1, patience()).unwrap(), 0));
        let _empty = open::<true>(ep, 0, both());
        assert!(
            assert_fails(ep.window_allocate(8, both()), ErrorKind::Limit)
                .message()
                .contains("`windows`")
        );
        let windows = pairs.map(|(window, _)| window);
        ep.barrier(patience()).unwrap();
        drop(windows);
        before = if round == 1 { descriptors() } else { before };
    }
    assert!(descriptors() <= before, "{} descriptors, after {before}", descriptors());
    assert!(!ep.explain(me.peer()).unwrap().to_string().contains("a window"));
    assert_fails(ep.window_allocate(1 << 50, both()), ErrorKind::System);
}
