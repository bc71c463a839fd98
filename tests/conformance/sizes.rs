//! Messages of every length, and buffers that are too short for them.

use std::collections::BTreeSet;
use std::ptr;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use spinwire::raw::{Destination, Outgoing, Pattern, Source};
use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

const NO_HINTS: &str = "prefetch=0 stream=0 demote=0 reply=0 claim=off bypass=off baton=0 own=off";
const LARGEST_HINTS: &str =
    "prefetch=64K stream=64K demote=64K reply=64K claim=on bypass=64K baton=0";
/// Replies and bypassing would keep payloads from the baton.
const BATON_HINTS: &str = "reply=0 bypass=off baton=64K own=on";
const ODD_HINTS: &str = "prefetch=1 stream=65535 demote=63 reply=65 claim=on bypass=1 baton=999";

pub fn cases() -> Vec<Case> {
    vec![
        Case::job("sizes::receive_first", 2, |me, ep| sweep(me, ep, true)).also_alone(),
        Case::job("sizes::message_first", 2, |me, ep| sweep(me, ep, false)).also_alone(),
        Case::job("sizes::echoed", 2, echoed),
        hinted("sizes::with_no_cache_hints", NO_HINTS),
        hinted("sizes::with_the_largest_cache_hints", LARGEST_HINTS),
        hinted("sizes::with_cache_hints_for_the_baton", BATON_HINTS),
        hinted("sizes::with_odd_cache_hints", ODD_HINTS),
        Case::job("sizes::large_takes_its_path", 2, large_takes_its_path),
        Case::job("sizes::null_buffers", 2, null_buffers).also_alone(),
        Case::job("sizes::typed_slices", 2, typed_slices).also_alone(),
        Case::job("sizes::truncation", 2, truncation).also_alone(),
        Case::job("sizes::truncation_without_room", 2, truncation).pools(0, 0).also_alone(),
        // On shared memory, the two forced profiles cover both paths.
        Case::job("sizes::past_4_gib", 2, past_4_gib).only(|profile| profile.name != "shm"),
    ]
}

/// Messages in turn and then in streams, since hints tell the two apart.
fn hinted(name: &str, hints: &str) -> Case {
    let case = Case::job(name, 2, |me, ep| {
        echoed(me, ep);
        for len in lengths().into_iter().filter(|&len| len <= 64 << 10) {
            let stream = (0..24).map(|tag| Message::new(tag, len));
            if me.sends() {
                ep.finish(Vec::from_iter(stream.map(|message| ep.start(me.peer(), message))));
            } else {
                stream.for_each(|it| it.arrives(me.peer(), ep.post(me.peer(), it.tag, len)));
            }
        }
    });
    case.set("cache_hints", hints).only(|profile| profile.name == "shm")
}

/// Every short length, and both sides of each likely threshold, with or without a header.
fn lengths() -> BTreeSet<usize> {
    let powers = (7..=22).map(|power| 1 << power);
    let less_headers = (8..=16).flat_map(|power| [8, 16, 24, 32, 64].map(|by| (1 << power) - by));
    let others = (10..=17).map(|power| 3 << power);
    let thresholds = powers.chain(less_headers).chain(others);
    let all = (0..=130).chain(thresholds.flat_map(|len| [len - 1, len, len + 1]));
    // Past 128 KiB, a slow machine keeps only the lengths at which a payload is split.
    let splits = [1 << 20, (1 << 20) + 1, (4 << 20) + 1];
    all.filter(|len| slowdown() == 1 || *len <= (128 << 10) + 1 || splits.contains(len)).collect()
}

fn sweep(me: &Member, ep: &Endpoint, receive_first: bool) {
    let peer = me.peer();
    for len in lengths() {
        let message = Message::new(len as u64, len);
        let post = || ep.post(peer, message.tag, len);
        let early = (me.receives() && receive_first).then(post);
        ep.barrier(patience()).unwrap();
        let send = me.sends().then(|| ep.start(peer, message));
        if me.receives() {
            let receive = early.unwrap_or_else(|| {
                message.check_status(peer, ep.probe(peer, message.tag, patience()).unwrap());
                post()
            });
            message.arrives(peer, receive);
        }
        ep.finish(send);
    }
    let counters = ep.peer_counters(peer).unwrap();
    let all = (lengths().len() as u64, lengths().iter().sum::<usize>() as u64);
    if me.sends() {
        assert_eq!((counters.messages_sent, counters.bytes_sent), all);
    }
    if me.receives() {
        assert_eq!((counters.messages_received, counters.bytes_received), all);
        assert_eq!(counters.arrived_unmatched, if receive_first { 0 } else { all.0 });
    }
}

/// Blocking calls in turn, with buffers that fit exactly and are reused at once.
fn echoed(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    for len in lengths() {
        let (message, mut buffer) = (Message::new(1, len), vec![UNTOUCHED; len]);
        if me.sends() {
            ep.put(peer, message);
        }
        let status = ep.recv(peer, 1, &mut buffer[..], patience()).unwrap();
        message.check(peer, status, &buffer);
        if me.receives() {
            ep.send(peer, 1, &buffer[..], patience()).unwrap();
            std::hint::black_box(&mut buffer).fill(0);
        }
    }
}

fn large_takes_its_path(me: &Member, ep: &Endpoint) {
    let count = scaled(20).max(3) as u64;
    for tag in 0..count {
        let send = ep.start(me.peer(), Message::new(tag, LARGE));
        ep.get(me.peer(), Message::new(tag, LARGE));
        ep.finish([send]);
    }
    let counters = ep.peer_counters(me.peer()).unwrap();
    assert_eq!(counters.rendezvous_sent, count);
    match me.profile.pulls {
        Pulls::Always => assert_eq!(counters.pulled, count),
        Pulls::Never => assert_eq!(counters.pulled, 0),
        Pulls::Either => assert!(counters.pulled <= count),
    }
}

fn null_buffers(me: &Member, ep: &Endpoint) {
    let (raw, peer) = (ep.raw(), me.peer());
    // SAFETY: a buffer of no bytes is never read, so it may be null.
    let nothing = unsafe { Source::from_raw(ptr::null(), 0) };
    // SAFETY: nor is it written.
    let nowhere = || unsafe { Destination::from_raw(ptr::null_mut(), 0) };
    for (synchronous, len) in [(false, 0), (true, 0), (false, 8), (false, LARGE)] {
        let message = Message::new(7, len);
        let payload = if len == 0 { nothing } else { message.bytes().into() };
        let mut outgoing = Outgoing::new(peer, 7, payload);
        outgoing.synchronous = synchronous;
        let send = me.sends().then(|| raw.isend(outgoing).unwrap());
        if me.receives() {
            let result = raw.recv(Pattern::new(peer, 7, 0), nowhere(), patience());
            let status = match len {
                0 => result.unwrap(),
                _ => assert_fails(result, ErrorKind::Truncated).status().unwrap(),
            };
            message.check_status(peer, status);
        }
        if let Some(send) = send {
            raw.wait(send, patience()).unwrap();
        }
    }
}

fn typed_slices(me: &Member, ep: &Endpoint) {
    let values: Vec<f64> = (0..10_000).map(|index| f64::from(index) / 3.0).collect();
    let send = me.sends().then(|| ep.isend(me.peer(), 1, values.clone()).unwrap());
    if me.receives() {
        let mut buffer = vec![0f64; values.len()];
        let status = ep.recv(me.peer(), 1, &mut buffer[..], patience()).unwrap();
        assert_eq!(status.len, 80_000, "lengths are in bytes");
        assert!(buffer == values);
    }
    ep.finish(send);
}

fn truncation(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    // Half of either is still more than any transport sends in frames.
    let longest = if slowdown() == 1 { LARGE } else { 300_000 };
    for len in [1, 40, 41, 1000, 16 << 10, (16 << 10) + 1, 64 << 10, 100_000, longest] {
        for (capacity, probe_first) in
            [0, len / 2, len - 1].into_iter().flat_map(|fit| [(fit, false), (fit, true)])
        {
            let long = Message::new(1, len).numbered(capacity);
            let after = [Message::new(1, 8), Message::new(1, len)];
            let mut buffer = long.buffer();
            ep.scope(|scope| {
                let mut room = Some(&mut buffer[..capacity]);
                let mut post = || scope.irecv(peer, 1, room.take().unwrap()).unwrap();
                let early = (me.receives() && !probe_first).then(&mut post);
                ep.barrier(patience()).unwrap();
                let mut sends = Vec::new();
                if me.sends() {
                    sends.extend([long, after[0], after[1]].map(|next| ep.start(peer, next)));
                }
                if me.receives() {
                    let mut receive = early.unwrap_or_else(|| {
                        ep.probe(peer, 1, patience()).unwrap();
                        post()
                    });
                    let error = assert_fails(receive.wait(patience()), ErrorKind::Truncated);
                    long.check(peer, error.status().unwrap(), receive.into_buffer());
                    after.into_iter().for_each(|next| ep.get(peer, next));
                }
                ep.finish(sends);
            });
            assert_untouched(&buffer[capacity..]);
        }
    }
}

/// Does not divide 2^32, so an offset that wraps lands on other bytes.
const TILE: usize = 63 << 16;
const HUGE: usize = (4 << 30) + 1;

/// The payload is one tile over and over. The receiver has memory of its own for the tiles at each
/// end, at 2 GiB and at every sixteenth place; the rest land on one shared tile.
fn past_4_gib(me: &Member, ep: &Endpoint) {
    let (peer, tile) = (me.peer(), Message::new(1, TILE).bytes());
    if me.sends() {
        ep.send(peer, 1, &*tiled(tile, |_| false), patience()).unwrap();
        assert_eq!(ep.peer_counters(peer).unwrap().bytes_sent, HUGE as u64);
    } else {
        let is_own = |at| at % 16 == 0 || at == (2 << 30) / TILE || at + 1 >= HUGE / TILE;
        let buffer = tiled(&vec![UNTOUCHED; TILE], is_own);
        assert_eq!(ep.recv(peer, 1, buffer, patience()).unwrap().len, HUGE);
        for (at, got) in buffer.chunks(TILE).enumerate().filter(|&(at, _)| is_own(at) || at == 1) {
            assert!(*got == tile[..got.len()], "tile {at} is wrong");
        }
        assert_eq!(ep.peer_counters(peer).unwrap().bytes_received, HUGE as u64);
    }
    ep.barrier(patience()).unwrap();
    if me.receives() && me.profile.pulls == Pulls::Always {
        assert_eq!(ep.peer_counters(peer).unwrap().pulled, 1);
    }
}

/// `HUGE` bytes, in which the tiles that are not a buffer's own all share one copy of `content`.
fn tiled(content: &[u8], is_own: impl Fn(usize) -> bool) -> &'static mut [u8] {
    let mut file = std::fs::File::from(memfd_create("tile", MemfdFlags::CLOEXEC).unwrap());
    std::io::Write::write_all(&mut file, content).unwrap();
    let (tiles, access) = (HUGE.div_ceil(TILE), ProtFlags::READ | ProtFlags::WRITE);
    let reserved = MapFlags::PRIVATE | MapFlags::NORESERVE;
    let shared = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
    // SAFETY: the tiles replace parts of a new mapping, which is never unmapped.
    unsafe {
        let start = mmap_anonymous(ptr::null_mut(), tiles * TILE, access, reserved).unwrap();
        for at in (0..tiles).filter(|&at| !is_own(at)) {
            mmap(start.byte_add(at * TILE), TILE, access, shared, &file, 0).unwrap();
        }
        std::slice::from_raw_parts_mut(start.cast(), HUGE)
    }
}
