//! What a link with two rails must do, on any transport that has them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use spinwire::{Endpoint, Rank};

use crate::member::{Member, patience};
use crate::message::{Checked, Message, UNTOUCHED, assert_untouched};

/// What the explanation of a link says of its second rail.
#[track_caller]
pub fn second_rail(ep: &Endpoint, peer: Rank) -> String {
    let text = ep.explain(peer).unwrap().to_string();
    let line = text.lines().find(|line| line.trim().starts_with("rail 1,"));
    line.unwrap_or_else(|| panic!("there is no second rail: {text}")).into()
}

/// Rank 0 sends 256 MiB, of which each rail must carry a third. `counters` is asked at rank 1, for
/// the bytes that each has received by the system's own count.
pub fn each_rail_carries_its_share(me: &Member, ep: &Endpoint, counters: impl Fn() -> [u64; 2]) {
    const WORDS: usize = 32 << 20;
    let word = |index: usize| (index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    if me.sends() {
        me.hear_progressing(ep, "counted");
        return ep.send(1, 1, &Vec::from_iter((0..WORDS).map(word))[..], patience()).unwrap();
    }
    let (before, mut buffer) = (counters(), vec![0u64; WORDS]);
    me.tell("counted", "");
    ep.recv(0, 1, &mut buffer[..], patience()).unwrap();
    assert!(buffer.iter().copied().eq((0..WORDS).map(word)));
    let (after, third) = (counters(), 8 * WORDS as u64 / 3);
    let carried = [0, 1].map(|rail| after[rail] - before[rail]);
    assert!(carried.iter().all(|&bytes| bytes >= third), "{carried:?}");
}

/// One way to stop a rail.
pub struct Cut {
    /// Given the rail's explanation.
    pub apply: fn(&str),
    /// Undoes that.
    pub heal: fn(&str),
    /// How long after the cut the last of the rail's packets may still arrive.
    pub lag: Duration,
}

/// Each round makes a link, and cuts its second rail at a random moment of a stream of large
/// messages. All must arrive, both ends must say that the rail has failed, and afterwards nothing
/// may touch their buffers.
pub fn survives_cuts(me: &Member, seed: u64, rounds: usize, cuts: &[Cut], longest: usize) {
    // Both ranks draw the same numbers.
    let mut chance = fastrand::Rng::with_seed(seed);
    for round in 0..rounds {
        let (ep, topic) = (me.standalone(), format!("address-{round}"));
        let peer = if me.sends() {
            ep.connect(&me.hear(&topic).parse().unwrap(), patience()).unwrap()
        } else {
            me.tell(&topic, ep.address().unwrap());
            ep.peer_event(patience()).unwrap().rank
        };
        let both = |is_so: bool| {
            let mut theirs = [0u8];
            ep.sendrecv(peer, 0, &[u8::from(is_so)][..], peer, 0, &mut theirs[..], patience())
                .unwrap();
            is_so && theirs == [1]
        };
        me.until("the rail to open", || {
            both(!second_rail(&ep, peer).contains("being opened")).then_some(())
        });

        let (cut, cutter, rail) =
            (&cuts[round % cuts.len()], chance.u32(..2), second_rail(&ep, peer));
        let senders = chance.u32(1..4);
        let (mut plain, mut registered) = (vec![0; longest], ep.register(vec![0; longest]));
        let buffer: &mut [u8] = if chance.bool() { &mut plain } else { &mut registered };
        let (moment, mut lengths) = (chance.f64(), chance.fork());
        let mut exchange = |number| {
            let message = Message::new(1, lengths.usize(512 << 10..=longest)).numbered(number);
            let send = (senders >> me.rank & 1 != 0).then(|| ep.start(peer, message));
            if senders >> me.peer() & 1 != 0 {
                let status = ep.recv(peer, 1, &mut *buffer, patience()).unwrap();
                message.check(peer, status, buffer);
            }
            buffer.fill(UNTOUCHED);
            ep.finish(send);
        };
        let start = Instant::now();
        exchange(0);
        let (pause, is_cut) =
            (start.elapsed().mul_f64(2.0 * moment), AtomicBool::new(me.rank != cutter));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                if me.rank == cutter {
                    std::thread::sleep(pause);
                    (cut.apply)(&rail);
                    is_cut.store(true, Relaxed);
                }
            });
            for number in 1.. {
                exchange(number);
                if both(is_cut.load(Relaxed) && second_rail(&ep, peer).contains("it failed")) {
                    break;
                }
                assert!(Some(start.elapsed()) < patience(), "{}", second_rail(&ep, peer));
            }
        });
        exchange(0);
        std::thread::sleep(cut.lag);
        if me.rank == cutter {
            (cut.heal)(&rail);
        }
        both(true);
        assert_untouched(buffer);
        me.prove(&ep, peer);
        me.meet();
    }
}
