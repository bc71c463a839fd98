//! Once there is a link, small sends need neither their receiver nor a later call.

use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case =
        |name: &str, ranks, body| Case::job(format!("linking::{name}"), ranks, body).unlinked();
    let is_shm = |profile: &Profile| profile.name == "shm";
    vec![
        case("a_small_job_starts_linked", 9, send_to_all_that_compute).only(is_shm),
        case("a_job_of_64_starts_linked", 64, send_to_all_that_compute).only(is_shm),
        case("on_request", 4, on_request),
        case("refusals", 2, refusals),
        // Other networks may need a call to see a frame off.
        case("a_halo_leaves_at_once", 2, halo)
            .only(|profile| ["shm", "tcp"].contains(&&*profile.transport)),
    ]
}

/// Each rank in turn is the only one that makes a call.
fn send_to_all_that_compute(me: &Member, ep: &Endpoint) {
    let message = Message::new(1, 8 << 10);
    for sender in [0, me.size - 1] {
        if me.rank == sender {
            for peer in me.others() {
                assert!(ep.try_send(peer, 1, message.bytes()).unwrap(), "rank {peer} is awaited");
            }
            me.tell(&format!("sent-{sender}"), "");
        }
        me.hear(&format!("sent-{sender}"));
    }
    [0, me.size - 1]
        .into_iter()
        .filter(|&sender| sender != me.rank)
        .for_each(|sender| ep.get(sender, message));
}

fn on_request(me: &Member, ep: &Endpoint) {
    ep.link(&Vec::from_iter(0..me.size), patience()).unwrap();
    me.meet();
    send_to_all_that_compute(me, ep);
}

fn refusals(me: &Member, ep: &Endpoint) {
    assert_fails(ep.link(&[me.peer(), 7], patience()), ErrorKind::InvalidRank);
    ep.link(&[], None).unwrap();
    ep.link(&[me.peer(), me.peer()], patience()).unwrap();
    me.prove_link(ep, me.peer());
}

fn halo(me: &Member, ep: &Endpoint) {
    let faces = || (0..26).map(|face| Message::new(face, 400));
    me.link(ep);
    if me.sends() {
        let sends = Vec::from_iter(faces().map(|face| ep.start(1, face)));
        me.hear("received");
        ep.finish(sends);
    } else {
        faces().for_each(|face| ep.get(0, face));
        me.tell("received", "");
    }
}
