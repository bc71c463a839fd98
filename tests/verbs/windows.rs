//! Whose atomics a window gets, and what a closed one refuses.

use spinwire::{Config, Endpoint, ErrorKind, Key, Remote, Rights, Window};
use spinwire_tests::*;

use crate::{assert_says, explanation, tally};

pub fn cases() -> Vec<Case> {
    let job = |name: &str, body| Case::job(format!("windows::{name}"), 2, body);
    let with = |fault, case: Case| case.set("test_driver", "bnxt_re").set("test_fault", fault);
    vec![
        with("reused-keys", job("a_reused_key_is_refused", a_reused_key_is_refused)),
        with("no-atomics", job("a_device_without_atomics", a_device_without_atomics)),
        job("a_guest_ends_the_devices_atomics", a_guest_ends_the_devices_atomics),
    ]
}

fn open(ep: &Endpoint) -> Window<'_> {
    let window = ep.expose(vec![0u8; 16], Rights::READ | Rights::WRITE).unwrap();
    ep.send(0, 7, &[window.key()], patience()).unwrap();
    window
}

fn attach(ep: &Endpoint) -> (Remote<'_>, Key) {
    let mut key = [Key::default()];
    ep.recv(1, 7, &mut key, patience()).unwrap();
    (ep.attach(1, key[0], patience()).unwrap(), key[0])
}

/// The origin makes no call between the close and its access, so only the device can refuse that.
fn a_reused_key_is_refused(me: &Member, ep: &Endpoint) {
    for is_put in [true, false] {
        let (window, remote) = (me.receives().then(|| open(ep)), me.sends().then(|| attach(ep).0));
        ep.barrier(patience()).unwrap();
        me.meet();
        let memory = window.map(Window::into_vec);
        me.meet();
        if let Some(remote) = remote {
            let result = match is_put {
                true => remote.put_signal(0, &[1u64], 8, 1, patience()),
                false => remote.fetch_add(0, 1, patience()).map(drop),
            };
            assert_fails(result, ErrorKind::Denied);
        }
        ep.barrier(patience()).unwrap();
        assert!(std::hint::black_box(memory).is_none_or(|memory| memory == [0; 16]));
    }
}

fn a_device_without_atomics(me: &Member, ep: &Endpoint) {
    let _window = me.receives().then(|| open(ep));
    if me.sends() {
        let (remote, _) = attach(ep);
        remote.put(0, &[5u64], patience()).and_then(|()| remote.flush(patience())).unwrap();
        assert_eq!([1, 2].map(|value| remote.fetch_add(0, value, patience()).unwrap()), [5, 6]);
        assert_says(explanation(ep, 1), &["atomics go by frames", "rdma_writes=1 rdma_atomics=0"]);
    }
    ep.barrier(patience()).unwrap();
}

/// Soft-RoCE does not say that its atomics are atomic with the processor's.
fn a_guest_ends_the_devices_atomics(me: &Member, ep: &Endpoint) {
    if me.receives() {
        me.tell("address", ep.address().unwrap());
        let _window = open(ep);
        ep.barrier(patience()).unwrap();
        return assert_eq!(ep.peer_counters(0).unwrap().accesses_served, 2);
    }
    let (remote, key) = attach(ep);
    let add = |remote: &Remote<'_>| remote.fetch_add(0, 1, patience()).unwrap();
    assert_eq!((add(&remote), tally(ep, 1)["rdma_atomics"]), (0, 1));
    let guest = Endpoint::standalone(Config::new().set("transports", "tcp").unwrap()).unwrap();
    let host = guest.connect(&me.hear("address").parse().unwrap(), patience()).unwrap();
    let visitor = guest.attach(host, key, patience()).unwrap();
    assert_eq!([&visitor, &remote, &remote].map(add), [1, 2, 3]);
    let mut word = [0u64];
    remote.get(0, &mut word, patience()).unwrap();
    assert_eq!(word, [4]);
    assert_says(explanation(ep, 1), &["atomics go by frames", "rdma_reads=1"]);
    ep.barrier(patience()).unwrap();
}
