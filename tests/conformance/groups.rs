//! Groups: their members, and the messages within them.

use std::time::Duration;

use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::collectives::is_one_of_both_ways;

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::job("groups::split_sorts_by_colour_and_key", 5, splitting),
        Case::job("groups::messages_match_only_their_own", 3, isolation),
        Case::job("groups::many_come_and_go", 2, many).set("windows", 1),
        Case::job("groups::shrink_goes_on_after_a_timeout", 3, slow_shrink),
        Case::processes("groups::a_death_reaches_only_its_groups", 3, death).with_deaths(),
    ];
    cases.map(|case| case.only(is_one_of_both_ways)).into()
}

fn splitting(me: &Member, ep: &Endpoint) {
    let color = (me.rank != 2).then_some(me.rank % 2);
    let half = ep.world().split(color, [5, 0, 0, 0, -5][me.rank as usize], patience()).unwrap();
    let members = half.as_ref().map(|half| Vec::from_iter(half.members()));
    assert_eq!(members, color.map(|color| if color == 0 { vec![4, 0] } else { vec![1, 3] }));
    if let Some(half) = half {
        check_collectives(&half, 10).unwrap();
        let alone = half.split(Some(half.rank()), 0, patience()).unwrap().unwrap();
        assert!(alone.members().eq([me.rank]));
        check_collectives(&alone, 10).unwrap();
    }
    me.prove_link(ep, (me.rank + 1) % 2);
}

fn isolation(me: &Member, ep: &Endpoint) {
    // So that the ranks' own numbers for a group differ.
    let _extra =
        Vec::from_iter((0..me.rank).map(|_| ep.world().subgroup(&[me.rank], patience()).unwrap()));
    let groups = [
        ep.world(),
        ep.world().subgroup(&[2, 0, 1], patience()).unwrap(),
        ep.world().subgroup(&[2, 0, 1], patience()).unwrap(),
    ];
    let mut stray = ep.post(ANY_SOURCE, ANY_TAG, 8);
    let (tag, message) =
        (u64::from(u32::MAX), |number| Message::new(0, [8, 70_000, 300][number]).numbered(number));
    let next = |group: &spinwire::Group<'_>, by| (group.rank() + by) % 3;
    let sends = Vec::from_iter(
        groups
            .iter()
            .zip(0..)
            .map(|(it, at)| it.isend(next(it, 1), tag, message(at).bytes()).unwrap()),
    );
    for (group, at) in groups.iter().zip(0..3).rev() {
        check_collectives(group, 1).unwrap();
        let (probed, mut buffer) =
            (group.probe(ANY_SOURCE, ANY_TAG, patience()).unwrap(), message(at).buffer());
        let status = match at {
            1 => group.recv(next(group, 2), tag, &mut buffer, patience()),
            _ => ep.scope(|scope| {
                scope.group(group)?.irecv(ANY_SOURCE, ANY_TAG, &mut buffer[..])?.wait(patience())
            }),
        };
        assert_eq!(probed, status.unwrap());
        assert_eq!((probed.source, probed.tag), (next(group, 2), tag));
        assert!(buffer[..probed.len] == *message(at).bytes());
    }
    ep.finish(sends);
    let (group, mut got) = (&groups[1], [0u32]);
    group.sendrecv(next(group, 1), 1, &[me.rank], next(group, 2), 1, &mut got, patience()).unwrap();
    assert_eq!((got[0], stray.test().unwrap()), ((me.rank + 2) % 3, None));
    assert_fails(group.send(0, tag + 1, &got, patience()), ErrorKind::Limit);
    assert_fails(group.send(3, 1, &got, patience()), ErrorKind::InvalidRank);
}

/// A board is a window, and has a descriptor, only while its group is being made.
fn many(me: &Member, ep: &Endpoint) {
    let count = |what| std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count();
    let make = || ep.world().subgroup(&[0, 1], patience()).unwrap();
    drop(make());
    let before = ["fd", "map_files"].map(count);
    let groups = Vec::from_iter((0..scaled(200)).map(|_| make()));
    groups.iter().for_each(|group| group.barrier(patience()).unwrap());
    assert_eq!(
        groups.last().unwrap().explain().unwrap().contains("through shared"),
        me.profile.transport == "shm"
    );
    assert!(count("fd") <= before[0] + 4);
    drop(groups);
    assert!(count("map_files") <= before[1] + 4);
}

fn slow_shrink(me: &Member, ep: &Endpoint) {
    let world = ep.world();
    world.barrier(patience()).unwrap();
    if me.rank == 0 {
        let error = assert_fails(world.shrink(Some(Duration::from_millis(50))), ErrorKind::Timeout);
        assert!(error.message().contains("ranks 1 and 2 to call shrink"), "{error}");
        me.tell("late", "");
    }
    me.hear_progressing(ep, "late");
    let error = assert_fails(world.barrier(patience()), ErrorKind::Broken);
    assert!(error.message().contains("rank 0 has called shrink"), "{error}");
    let again = world.shrink(patience()).unwrap();
    let next = (me.rank + 1) % 3;
    again.sendrecv(next, 1, &[0u8], ANY_SOURCE, 1, &mut [0u8], patience()).unwrap();
    check_collectives(&again, 1).unwrap();
}

fn death(me: &Member) {
    let ep = me.join();
    me.link(&ep);
    me.prove_link(&ep, (me.rank + 1) % 3);
    let all = ep.world().subgroup(&[2, 1, 0], patience()).unwrap();
    let freed = ep.world().subgroup(&[0, 1, 2], patience()).unwrap();
    if me.rank == 2 {
        me.hear("posted-0");
        me.hear("posted-1");
        me.die();
    }
    let pair = ep.world().subgroup(&[0, 1], patience()).unwrap();
    let mut safe = pair.irecv(ANY_SOURCE, 1, vec![0u8]).unwrap();
    let mut doomed = all.irecv(ANY_SOURCE, 1, vec![0u8]).unwrap();
    let mut orphan = freed.irecv(ANY_SOURCE, 1, vec![0u8]).unwrap();
    drop(freed);
    me.tell(&format!("posted-{}", me.rank), "");
    let results = [
        doomed.wait(patience()).map(drop),
        orphan.wait(patience()).map(drop),
        all.recv(ANY_SOURCE, 1, &mut [0u8], patience()).map(drop),
        all.recv(0, 1, &mut [0u8], patience()).map(drop),
        all.send(0, 1, &[0u8], patience()),
        all.barrier(patience()),
        // The endpoint's own report has gone to none of those.
        ep.recv(ANY_SOURCE, 1, &mut [0u8], patience()).map(drop),
    ];
    for result in results {
        assert_eq!(assert_fails(result, ErrorKind::PeerLost).status().unwrap().source, 2);
    }
    pair.send(1 - me.rank, 1, &[1u8], patience()).unwrap();
    assert_eq!(safe.wait(patience()).unwrap().source, 1 - me.rank);
    check_collectives(&pair, 1).unwrap();
}
