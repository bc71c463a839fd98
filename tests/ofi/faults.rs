//! What goes wrong beneath the transport, at the moments that `strict.c` chooses.

use std::hint::black_box;

use spinwire::raw::{Outgoing, Source};
use spinwire::{ANY_TAG, Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::guest::contexts;
use crate::traffic::frames_take_the_fabric;
use crate::{is_psm_family, is_strict, stand_in, tally};

pub fn cases() -> Vec<Case> {
    let case = |fault: &str, ranks, body| {
        let name = format!("faults::{}", fault.replace('-', "_"));
        Case::processes(name, ranks, body).set("test_fault", fault).only(has_faults)
    };
    vec![
        case("unreachable", 2, |me| linking_fails(me, "failed (No route to host)")),
        case("no-domain", 2, |me| linking_fails(me, "fi_domain gave")),
        case("silent", 2, silent_fabric).set("handshake_timeout", "5s"),
        case("drops", 2, dropped_frames_need_no_further_call).only(is_psm_family),
        case("dies-in-trial", 2, death_before_the_first_send).with_deaths().only(is_psm_family),
        Case::processes("faults::a_trial_waits_for_a_peer_that_computes", 2, computing_in_a_trial)
            // A second address would give a second trial.
            .set("interface", "127.0.0.1")
            .set("handshake_timeout", "5s")
            .only(|profile| crate::is_ofi(profile) && !is_strict(profile)),
        case("slow-queue", 2, confirmed_frames_outlast_their_sender).with_deaths(),
        case("forgeries", 2, forgeries_are_dropped),
        case("unregistrable", 2, unregistrable_buffers_are_copied),
        case("giver-dies", 3, |me| death_in_a_piece(me, true)).with_deaths(),
        case("taker-dies", 3, |me| death_in_a_piece(me, false)).with_deaths(),
        case("taker-stops", 3, taker_stops),
    ]
}

/// One provider whose completions are trusted, and one whose are not. Both need registration.
fn has_faults(profile: &Profile) -> bool {
    matches!(stand_in(profile), Some("efa" | "psm3"))
}

const HUGE: Message = Message::new(1, 4 << 20);

fn join(me: &Member) -> Endpoint {
    let ep = me.join();
    me.link(&ep);
    me.others().for_each(|peer| me.prove_link(&ep, peer));
    ep
}

pub fn linking_fails(me: &Member, words: &str) {
    let ep = me.join();
    let error = assert_fails(ep.ssend(me.peer(), 1, &[0u8][..], patience()), ErrorKind::PeerLost);
    assert!(error.to_string().contains(words), "{error}");
    me.tell(&format!("refused-{}", me.rank), "");
    me.hear_progressing(&ep, &format!("refused-{}", me.peer()));
    pass_alone(me, &ep);
}

/// Only the first of a server's clients waits for long.
fn silent_fabric(me: &Member) {
    let server = me.receives().then(|| me.standalone());
    if let Some(ep) = &server {
        me.tell("address", ep.address().unwrap());
        me.hear_progressing(ep, "refused");
    }
    for words in ["did not cross within 5s", "within 500ms"].iter().filter(|_| me.sends()) {
        let outcome = me.standalone().connect(&me.hear("address").parse().unwrap(), patience());
        let error = assert_fails(outcome, ErrorKind::PeerLost);
        assert!(error.to_string().contains(words), "{error}");
    }
    me.tell(if me.sends() { "refused" } else { "done" }, "");
    pass_alone(me, &me.standalone());
}

fn pass_alone(me: &Member, ep: &Endpoint) {
    ep.put(ep.rank(), Message::new(1, 8));
    me.prove(ep, ep.rank());
}

/// The provider completes the send, and would repeat its frame only in a call that never comes.
fn dropped_frames_need_no_further_call(me: &Member) {
    let (ep, message) = (join(me), Message::new(1, 8));
    if me.sends() {
        ep.put(1, message);
        me.hear("received");
    } else {
        ep.get(0, message);
        me.tell("received", "");
    }
}

fn death_before_the_first_send(me: &Member) {
    let ep = me.join();
    pass_alone(me, &ep);
    if me.receives() {
        me.pass();
        _ = ep.recv(0, 2, &mut [0u8][..], patience());
        unreachable!("the provider kills this rank");
    }
    assert_fails(ep.ssend(1, 2, &[0u8][..], patience()), ErrorKind::PeerLost);
}

/// Each of rank 1's calls takes the handshake a step further, so one of its pauses falls in the
/// trial. They are longer than a trial may take, from its third call on.
fn computing_in_a_trial(me: &Member) {
    let (ep, message) = (me.join(), Message::new(1, 8));
    if me.sends() {
        ep.put(1, message);
        return me.prove(&ep, 1);
    }
    for pause in [300, 300, 6000, 6000, 6000, 6000] {
        if ep.explain(0).unwrap().transport().is_none() {
            compute(pause);
            ep.progress().unwrap();
        }
    }
    ep.get(0, message);
    me.prove(&ep, 0);
}

/// The socket ends while frames that it never carried are still in the receiver's provider.
fn confirmed_frames_outlast_their_sender(me: &Member) {
    let (ep, messages) = (join(me), (0..10).map(|number| Message::new(1, 8).numbered(number)));
    frames_take_the_fabric(&ep, me.peer());
    if me.sends() {
        me.hear_progressing(&ep, "hold");
        messages.for_each(|message| ep.put(1, message));
        me.tell("sent", "");
        me.die();
    }
    me.tell("hold", "");
    while me.heard("sent").is_none() {
        ep.progress().unwrap();
    }
    compute(300);
    me.tell("release", "");
    messages.for_each(|message| ep.get(0, message));
}

fn forgeries_are_dropped(me: &Member) {
    let ep = join(me);
    frames_take_the_fabric(&ep, me.peer());
    assert!(me.hear(&format!("forged-{}", me.peer())).len() > 1);
    ep.barrier(patience()).unwrap();
}

fn unregistrable_buffers_are_copied(me: &Member) {
    let ep = join(me);
    for _ in 0..3 {
        if me.sends() { ep.put(1, HUGE) } else { ep.get(0, HUGE) }
    }
    assert!(tally(&ep, me.peer(), "went without a copy") <= 3 * (2 << 20));
    ep.barrier(patience()).unwrap();
}

/// Rank 2 dies. Rank 0 was exchanging a piece with it, and then goes on with rank 1.
fn death_in_a_piece(me: &Member, giver_dies: bool) {
    let ep = join(me);
    if me.rank == 2 {
        me.pass();
    }
    if me.rank == 1 {
        me.hear_progressing(&ep, "lost");
    } else {
        let (peer, mut buffer) = (me.peer(), HUGE.buffer());
        let mut transfer = || match giver_dies == (me.rank == 2) {
            true => ep.send(peer, 1, HUGE.bytes(), patience()),
            false => ep.recv(peer, 1, &mut buffer[..], patience()).map(drop),
        };
        let error = me.until("a piece", || transfer().err());
        assert_eq!((me.rank, error.kind()), (0, ErrorKind::PeerLost), "{error}");
        me.tell("lost", "");
    }
    frames_take_the_fabric(&ep, 1 - me.rank);
    me.tell(&format!("done-{}", me.rank), "");
    me.hear_progressing(&ep, &format!("done-{}", 1 - me.rank));
}

/// Rank 2 is frozen while the provider has rank 0's buffer. Rank 0 gets it back all the same, and
/// neither that link nor the one to rank 1 loses a message.
fn taker_stops(me: &Member) {
    let (ep, after) = (join(me), Message::new(2, 100));
    let stream = || (0..scaled(500)).map(|number| Message::new(3, 1000).numbered(number));
    match me.rank {
        0 => {
            let mut buffer = HUGE.bytes().to_vec();
            let is_stopped = || me.heard("stopped-2").is_some();
            while !is_stopped() {
                // SAFETY: the buffer is left alone until `give_up` has ended the send.
                let payload = unsafe { Source::from_raw(buffer.as_ptr(), buffer.len()) };
                let send = ep.raw().isend(Outgoing::new(2, 1, payload)).unwrap();
                for _ in (0..2000).take_while(|_| !is_stopped()) {
                    ep.progress().unwrap();
                }
                let result = ep.raw().give_up(send);
                assert!(result.is_err() || !is_stopped());
            }
            black_box(&mut buffer).fill(0);
            assert_eq!(contexts(me, 0).len(), 2, "only a new context frees the buffer");
            // This would be the new context's first send to a peer that cannot answer.
            ep.put(2, after);
            me.tell("go on", "");
            stream().for_each(|message| ep.get(1, message));
            frames_take_the_fabric(&ep, 1);
            frames_take_the_fabric(&ep, 2);
        }
        1 => {
            for message in stream() {
                ep.put(0, message);
                compute(if me.heard("go on").is_some() { 0 } else { 10 });
            }
            frames_take_the_fabric(&ep, 0);
        }
        _ => {
            let mut buffer = HUGE.buffer();
            loop {
                let status = ep.recv(0, ANY_TAG, &mut buffer[..], patience()).unwrap();
                if status.tag == after.tag {
                    assert_eq!(buffer[..status.len], *after.bytes());
                    break;
                }
                HUGE.check(0, status, &buffer);
            }
            frames_take_the_fabric(&ep, 0);
        }
    }
    ep.barrier(patience()).unwrap();
}
