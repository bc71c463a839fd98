//! Collectives: their results, their order, and their failures.

use std::time::Duration;

use spinwire::{Config, Endpoint, ErrorKind, Group, InPlace, Layout, Op, Rank};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let on_each_transport = [
        Case::processes("collectives::of_1_to_17_ranks", 17, |me| every_size(me, &me.join())),
        Case::job("collectives::of_every_length", 3, every_length).also_alone(),
        Case::job("collectives::with_the_smallest_pools", 3, |me, ep| {
            check(me, ep, &[1, 700, 9000])
        })
        .pools(0, 0)
        .set("requests", 1),
        Case::processes("collectives::deaths_at_random_moments", 8, |me| deaths(me, &me.join()))
            .with_deaths(),
    ];
    let on_both_ways = [
        Case::job("collectives::of_views", 3, views),
        Case::job("collectives::several_at_once", 3, several_at_once),
        Case::processes("collectives::as_futures", 3, futures),
        Case::job("collectives::wake_a_sleeper", 3, sleepers),
        Case::job("collectives::that_disagree", 3, disagreeing),
        Case::job("collectives::that_are_misused", 2, misuse),
        Case::job("collectives::a_timeout_names_the_absent", 5, absent::<true>),
        Case::job("collectives::a_first_timeout_names_the_absent", 5, absent::<false>),
        Case::job("collectives::a_dropped_request_breaks_the_group", 3, dropped),
        Case::processes("collectives::a_rank_may_close_right_after", 4, closing),
    ];
    let on_a_mix = [
        Case::processes("collectives::of_1_to_17_ranks_on_mixed_hosts", 17, |me| {
            every_size(me, &mixed(me, "hosts"))
        }),
        Case::processes("collectives::give_the_same_bits_anywhere", 7, same_bits),
        Case::processes("collectives::deaths_on_mixed_hosts", 8, |me| {
            deaths(me, &mixed(me, "hosts"))
        })
        .with_deaths(),
    ];
    let cases =
        on_each_transport.map(|case| case.only(|profile| !profile.name.starts_with("shm-")));
    let cases = cases.into_iter().chain(on_both_ways.map(|case| case.only(is_one_of_both_ways)));
    cases.chain(on_a_mix.map(|case| case.only(|profile| profile.name == "shm"))).collect()
}

/// A group knows only boards and messages, so one profile for each shows what it does by itself.
pub fn is_one_of_both_ways(profile: &Profile) -> bool {
    matches!(&profile.name[..], "shm" | "tcp")
}

/// Ranks take turns among two hosts, as groups see it, and being alone with only TCP.
fn mixed(me: &Member, order: &str) -> Endpoint {
    let mut config = Config::new();
    config.set("reduction_order", order).unwrap();
    match me.rank % 5 {
        0 | 3 => config.set("shm_dir", &std::env::var("SPINWIRE_TEST_BOARD").unwrap()).unwrap(),
        2 => config.set("transports", "tcp").unwrap(),
        _ => &mut config,
    };
    let ep = Endpoint::with_config(&config).unwrap();
    ep.world().barrier(patience()).unwrap();
    let hosts = if order == "hosts" {
        format!("between {} hosts", 2 + (me.size + 2) / 5)
    } else {
        "rules that out".into()
    };
    assert!(ep.world().explain().unwrap().contains(&hosts), "{:?}", ep.world().explain());
    ep
}

/// Checks the way of a group's collectives, and the transport of a link that they have used.
fn prove(me: &Member, ep: &Endpoint, group: &Group<'_>) {
    let words = group.explain().unwrap();
    let has_talked = |&peer: &Rank| ep.peer_counters(peer).unwrap().messages_received > 0;
    if words.contains("hosts") || words.contains("rules") && me.profile.transport == "shm" {
        // The links differ, and `mixed` has checked the hosts.
        return me.prove_otherwise();
    }
    let way =
        if me.profile.transport == "shm" { "go through shared memory" } else { "go by messages" };
    assert!(group.size() == 1 || words.contains(way), "{words}");
    me.prove_link(ep, me.others().find(has_talked).unwrap_or(me.rank));
}

fn check(me: &Member, ep: &Endpoint, counts: &[usize]) {
    counts.iter().for_each(|&count| check_collectives(&ep.world(), count).unwrap());
    prove(me, ep, &ep.world());
}

fn every_size(me: &Member, ep: &Endpoint) {
    for size in me.rank + 1..=me.size {
        let group = ep.world().subgroup(&Vec::from_iter((0..size).rev()), patience()).unwrap();
        assert_eq!((group.rank(), group.size()), (size - 1 - me.rank, size));
        let counts = [size as usize % 3 + 1, 1100 + size as usize];
        counts[..if slowdown() > 1 { 1 } else { 2 }]
            .iter()
            .for_each(|&count| check_collectives(&group, count).unwrap());
    }
    check(me, ep, &[0]);
}

fn every_length(me: &Member, ep: &Endpoint) {
    check(me, ep, &[0, 1, 4, 5, 86, 683, 1024, 1025, 5000, 16_385, scaled(200_003)]);
    let sent = ep.counters().unwrap().bytes_sent;
    ep.world().allreduce(InPlace, &mut vec![1u8; 1 << 16], Op::Max, patience()).unwrap();
    let is_by_messages = ep.counters().unwrap().bytes_sent > sent + (1 << 16);
    assert_eq!(is_by_messages, !matches!(&me.profile.transport[..], "shm" | "self"));
}

/// Each reads a column, and writes the reverse of a row or another column.
fn views(me: &Member, ep: &Endpoint) {
    for rows in [2, 3000, scaled(150_000)] {
        let (world, rank) = (ep.world(), me.rank as usize);
        let grid = Vec::from_iter((0..4 * rows).map(|at| (at * (rank + 1)) as u32));
        let column = Layout::strided(1, &[(rows, 4)]).unwrap();
        let (first, stride) = if me.rank == 1 { (rows - 1, -1) } else { (0, 2) };
        let (target, mut result) =
            (Layout::strided(first, &[(rows, stride)]).unwrap(), vec![0u32; 3 * rows]);
        let place = |row: usize| first.wrapping_add_signed(row as isize * stride);
        world
            .allreduce(
                column.of(&grid).unwrap(),
                target.of(&mut result).unwrap(),
                Op::Sum,
                patience(),
            )
            .unwrap();
        assert!((0..rows).all(|row| result[place(row)] == 6 * (4 * row as u32 + 1)));
        world
            .scan(column.of(&grid).unwrap(), target.of(&mut result).unwrap(), Op::Max, patience())
            .unwrap();
        world.broadcast(target.of(&mut result).unwrap(), 1, patience()).unwrap();
        assert!((0..rows).all(|row| result[place(row)] == 2 * (4 * row as u32 + 1)));
        let transposed = Layout::strided(0, &[(3, 1), (rows, 3)]).unwrap();
        world
            .allgather(column.of(&grid).unwrap(), transposed.of(&mut result).unwrap(), patience())
            .unwrap();
        assert!(
            result.iter().zip(0..).all(|(&value, at)| value == (at % 3 + 1) * (at / 3 * 4 + 1))
        );
    }
}

/// Two groups' collectives are started in opposite orders, with a message between them.
fn several_at_once(me: &Member, ep: &Endpoint) {
    let other = ep.world().split(Some(0), -i64::from(me.rank), patience()).unwrap().unwrap();
    let mut groups = [(1, ep.world()), (2, other)];
    groups.rotate_left(me.rank as usize % 2);
    let mut requests = Vec::new();
    for (factor, group) in &groups {
        for len in [1, 40_000, 3, 9000] {
            let request =
                group.iallreduce(InPlace, vec![factor * (me.rank + 1); len], Op::Sum).unwrap();
            requests.push((6 * factor, request));
        }
    }
    ep.sendrecv((me.rank + 1) % 3, 1, &[1u8], (me.rank + 2) % 3, 1, &mut [0u8], patience())
        .unwrap();
    let (mut all, world) = ([9; 3], ep.world());
    ep.scope(|scope| scope.group(&world)?.iallgather(vec![me.rank], &mut all)?.wait(patience()))
        .unwrap();
    assert_eq!(all, [0, 1, 2]);
    // They outlast their group.
    drop(groups);
    for (expected, mut request) in requests.into_iter().rev() {
        request.wait(patience()).unwrap();
        assert!(request.into_buffer().1.iter().all(|&sum| sum == expected));
    }
}

fn futures(me: &Member) {
    let ep = me.join().into_async().unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let world = ep.world();
        let (long, short) = (
            world.allreduce(InPlace, vec![f64::from(me.rank); 50_000], Op::Average),
            world.barrier(),
        );
        let pair = world.split((me.rank > 0).then_some(7), 0).await.unwrap();
        short.await.unwrap();
        assert!(long.await.unwrap().1.iter().all(|&mean| mean == 1.0));
        if let Some(pair) = pair {
            let pair = pair.subgroup(&[1, 0]).await.unwrap().shrink().await.unwrap();
            assert_eq!(pair.allgather(vec![me.rank], vec![0; 2]).await.unwrap().1, [2, 1]);
        }
        let refused = world.broadcast(vec![7u8], 3).await.unwrap_err();
        assert_eq!((refused.error.kind(), refused.buffer), (ErrorKind::InvalidArgument, vec![7]));
        world.barrier().await.unwrap();
    });
    prove(me, ep.endpoint(), &ep.endpoint().world());
}

/// The last to come only starts its part, and then computes until the others have ended theirs.
fn sleepers(me: &Member, ep: &Endpoint) {
    let world = ep.world();
    for late in 0..me.size {
        world.barrier(patience()).unwrap();
        compute(if me.rank == late { 30 } else { 0 });
        let mut request = world.ibarrier().unwrap();
        if me.rank == late && me.profile.transport == "shm" {
            me.others().for_each(|other| drop(me.hear(&format!("{late}-{other}"))));
        }
        request.wait(patience()).unwrap();
        me.tell(&format!("{late}-{}", me.rank), "");
    }
}

/// One host, mixed hosts with the setting, and TCP alone all follow the tree of the ranks.
fn same_bits(me: &Member) {
    fn in_halves(ranks: std::ops::Range<Rank>, at: usize) -> f32 {
        let middle = ranks.start + ranks.len().div_ceil(2) as Rank;
        match ranks.len() {
            1 => ((ranks.start as usize * 7919 + at * 104_729) % 1000) as f32 / 7.0,
            _ => in_halves(ranks.start..middle, at) + in_halves(middle..ranks.end, at),
        }
    }
    let mut only_tcp = Config::new();
    only_tcp.set("transports", "tcp").unwrap();
    for ep in [me.join(), mixed(me, "ranks"), Endpoint::with_config(&only_tcp).unwrap()] {
        for len in [50, 3000, 300_000] {
            let mut sums = Vec::from_iter((0..len).map(|at| in_halves(me.rank..me.rank + 1, at)));
            ep.world().allreduce(InPlace, &mut sums, Op::Sum, patience()).unwrap();
            assert!(sums.iter().enumerate().all(|(at, &sum)| sum == in_halves(0..me.size, at)));
        }
        prove(me, &ep, &ep.world());
    }
}

fn disagreeing(me: &Member, ep: &Endpoint) {
    let (world, is_odd, time) = (ep.world(), me.rank == 2, patience());
    let (mut short, mut long) = ([5i32; 2], vec![5i32; 100_000]);
    let results = [
        (
            world.allreduce(InPlace, &mut short, if is_odd { Op::Max } else { Op::Sum }, time),
            "the operation",
        ),
        (
            world.allreduce(InPlace, &mut long[..if is_odd { 100_000 } else { 1 }], Op::Sum, time),
            "the length",
        ),
        (world.broadcast(&mut long, me.rank / 2, time), "the root"),
        (
            if is_odd {
                world.scan(InPlace, &mut [0f32; 2], Op::Sum, time)
            } else {
                world.scan(InPlace, &mut short, Op::Sum, time)
            },
            "the type",
        ),
        (
            if is_odd { world.barrier(time) } else { world.split(None, 0, time).map(drop) },
            "which collective",
        ),
    ];
    for (result, what) in results {
        let words = assert_fails(result, ErrorKind::Mismatch).to_string();
        assert!(words.contains(what) && words.contains("rank 2 called"), "{words}");
    }
    let result =
        world.gatherv(&[1; 2][..1 + usize::from(is_odd)], &mut long[..3], &[1, 1, 1], 0, time);
    assert_fails(result, ErrorKind::Mismatch);
    assert!(short.iter().chain(&long).all(|&value| value == 5));
    check(me, ep, &[3]);
}

fn misuse(me: &Member, ep: &Endpoint) {
    let (world, time) = (ep.world(), patience());
    let results = [
        (world.broadcast(&mut [0u8], 2, time), "the root is 2"),
        (world.allreduce(InPlace, &mut [0f32], Op::Xor, time), "it takes integers"),
        (world.allreduce(&[0u8; 2], &mut [0u8; 3], Op::Sum, time), "must have 2"),
        (world.alltoall(InPlace, &mut [0u16; 3], time), "give counts"),
        (world.allgatherv(&[0u8], &mut [0u8; 3], &[1, 1, 1], time), "3 counts"),
        (world.allgatherv(&[0u8], &mut [0u8; 3], &[1, usize::MAX], time), "its output has 3 bytes"),
        (world.subgroup(&[me.rank, me.rank], time).map(drop), "twice"),
        (world.subgroup(&[me.peer()], time).map(drop), "lacks this rank"),
    ];
    for (result, words) in results {
        let error = assert_fails(result, ErrorKind::InvalidArgument);
        assert!(error.message().contains(words), "{error}");
    }
    assert_fails(world.subgroup(&[0, 1, 2], time), ErrorKind::InvalidRank);
    check(me, ep, &[1]);
}

/// Ranks 1 and 3 come only after the others have given up, each at a time of its own.
fn absent<const IS_SET_UP: bool>(me: &Member, ep: &Endpoint) {
    let world = ep.world();
    if IS_SET_UP {
        world.barrier(patience()).unwrap();
    }
    ep.link(&Vec::from_iter(me.others()), patience()).unwrap();
    ep.barrier(patience()).unwrap();
    if me.rank.is_multiple_of(2) {
        let mut started = (me.rank > 0).then(|| world.ibarrier().unwrap());
        me.tell(&format!("started-{}", me.rank), "");
        _ = [2, 4].map(|rank| me.hear_progressing(ep, &format!("started-{rank}")));
        let error = match &mut started {
            Some(request) => assert_fails(request.wait(patience()), ErrorKind::Broken),
            None => assert_fails(
                world.barrier(Some(Duration::from_millis(500) * slowdown())),
                ErrorKind::Timeout,
            ),
        };
        assert!(error.message().contains("ranks 1 and 3 have not come"), "{error}");
        me.tell(&format!("late-{}", me.rank), "");
    }
    _ = [0, 2, 4].map(|rank| me.hear_progressing(ep, &format!("late-{rank}")));
    let error = check_collectives(&world, 1).unwrap_err();
    assert!(
        error.message().contains("timed out") && world.explain().unwrap().contains("broken"),
        "{error}"
    );
    let again = world.shrink(patience()).unwrap();
    assert!(again.members().eq(0..5));
    check_collectives(&again, 2000).unwrap();
}

fn dropped(me: &Member, ep: &Endpoint) {
    let (world, len) = (ep.world(), 1 << 20);
    world.barrier(patience()).unwrap();
    let mut first = world.iallreduce(InPlace, vec![1u32; len], Op::Sum).unwrap();
    let mut second = world.iallreduce(InPlace, vec![1u32; len], Op::Sum).unwrap();
    if me.rank == 1 {
        assert!(!second.cancel().unwrap());
        drop(second);
    } else {
        let error = assert_fails(second.wait(patience()), ErrorKind::Broken);
        assert!(error.message().contains("rank 1 has given up"), "{error}");
    }
    first.wait(patience()).unwrap();
    assert!(first.into_buffer().1.iter().all(|&sum| sum == 3));
    check_collectives(&world.shrink(patience()).unwrap(), 5).unwrap();
}

/// Whoever has ended a collective has left the others all that they need.
fn closing(me: &Member) {
    for round in 0..scaled(12) {
        let ep = me.join();
        let mut sums = vec![1u32; [1, 100_000][round % 2]];
        ep.world().allreduce(InPlace, &mut sums, Op::Sum, patience()).unwrap();
        assert!(sums.iter().all(|&sum| sum == 4));
        me.prove_link(&ep, me.rank ^ 1);
    }
}

/// Three die within some milliseconds: in any collective, or while the others shrink.
fn deaths(me: &Member, ep: &Endpoint) {
    let (victims, mut group) = ([0, 3, 6], ep.world());
    check(me, ep, &[1]);
    let random = &mut fastrand::Rng::with_seed(me.rank.into());
    let pause = Duration::from_micros(random.u64(..30_000)) * slowdown();
    me.meet();
    std::thread::scope(|scope| {
        if victims.contains(&me.rank) {
            scope.spawn(|| {
                std::thread::sleep(pause);
                me.die()
            });
        }
        while group.size() > 5 || victims.contains(&me.rank) {
            let error = [1, 3000, 30]
                .into_iter()
                .cycle()
                .find_map(|count| check_collectives(&group, count).err());
            let error = assert_fails(error.map_or(Ok(()), Err), ErrorKind::PeerLost);
            let named = error.status().unwrap().source;
            assert!(
                victims.contains(&named) && error.message().contains(&format!("rank {named} ")),
                "{error}"
            );
            assert_fails(group.barrier(patience()), ErrorKind::PeerLost);
            group = group.shrink(patience()).unwrap();
        }
    });
    assert!(group.members().eq([1, 2, 4, 5, 7]));
    check_collectives(&group, 3000).unwrap();
}
