//! The setting `progress = "background"`.

use spinwire::{Endpoint, FOREVER};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| {
        Case::job(format!("background::{name}"), 2, body).set("progress", "background")
    };
    vec![
        case("a_transfer_ends_behind_a_computation", behind_a_computation).unlinked(),
        case("the_owner_comes_and_goes", the_owner_comes_and_goes).also_alone(),
        case("the_descriptor_wakes_for_its_work", the_descriptor_wakes),
    ]
}

/// Neither rank makes a call between starting its half and the last byte's arrival.
fn behind_a_computation(me: &Member, ep: &Endpoint) {
    let len = if slowdown() > 1 { 2 << 20 } else { 128 << 20 };
    let mut bytes = vec![if me.sends() { 7u8 } else { 0 }; len];
    if me.sends() {
        let mut send = ep.isend(1, 1, bytes).unwrap();
        me.hear("arrived");
        send.wait(patience()).unwrap();
        return;
    }
    let watched = [0, len / 2, len - 1].map(|at| bytes.as_mut_ptr().wrapping_add(at));
    let mut receive = ep.irecv(0, 1, bytes).unwrap();
    // SAFETY: the request keeps the buffer. Reading it early is what this test is about.
    let has_arrived = || watched.iter().all(|byte| unsafe { byte.read_volatile() } == 7);
    me.until("the payload", || has_arrived().then_some(()));
    me.tell("arrived", "");
    receive.wait(patience()).unwrap();
    assert!(receive.into_buffer().iter().all(|&byte| byte == 7));
}

/// Pauses of every length around the thread's naps make the two take turns in every state.
fn the_owner_comes_and_goes(me: &Member, ep: &Endpoint) {
    let (peer, mut chance) = (me.peer(), fastrand::Rng::with_seed(me.rank.into()));
    let mut pause = || std::thread::sleep(std::time::Duration::from_micros(chance.u64(..3000)));
    for round in 0..scaled(150) {
        let message = Message::mixed(1, round);
        let (receive, send) = (ep.post(peer, 1, message.len), ep.start(peer, message));
        pause();
        for small in (0..round % 20).map(|number| Message::new(2, 8).numbered(number)) {
            ep.put(peer, small);
            ep.get(peer, small);
        }
        message.arrives(peer, receive);
        ep.finish([send]);
    }
}

fn the_descriptor_wakes(me: &Member, ep: &Endpoint) {
    use rustix::event::{PollFd, PollFlags, poll};
    let fd = ep.fd().unwrap();
    for round in 0..scaled(40) {
        let message = Message::mixed(1, round);
        if me.sends() {
            compute(round as u64 % 4);
            ep.ssend(1, 1, message.bytes(), FOREVER).unwrap();
            continue;
        }
        let mut receive = ep.post(0, 1, message.len);
        while receive.test().unwrap().is_none() {
            // The thread may finish the receive here, or during the sleep.
            compute(round as u64 % 3);
            if ep.arm().unwrap() {
                poll(&mut [PollFd::new(&fd, PollFlags::IN)], None).unwrap();
            }
        }
        message.arrives(0, receive);
    }
}
