//! Windows, where the provider's RMA fails or its context is replaced.

use std::time::Duration;

use spinwire::{Endpoint, ErrorKind, Key, Remote, Rights, Window};
use spinwire_tests::*;

use crate::guest::contexts;
use crate::stand_in;
use crate::traffic::frames_take_the_fabric;

const LEN: usize = 200_000;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| {
        Case::job(format!("windows::{name}"), 2, body).only(|it| stand_in(it) == Some("efa"))
    };
    vec![
        case("no_rma", |me, ep| frames_stand_in(me, ep, "has no RMA")).set("test_fault", "no-rma"),
        case("failing_rma", |me, ep| frames_stand_in(me, ep, "the provider has failed an access"))
            .set("test_fault", "failing-rma"),
        case("a_stray_put_costs_the_context", stray_put).set("test_fault", "stalled-rma"),
        case("a_close_needs_no_further_call", a_close_needs_no_further_call)
            .set("test_fault", "drops")
            .only(|profile| stand_in(profile) == Some("psm2")),
        // With keys that the provider chooses, and with keys that we do.
        case("another_window_outlives_the_context", another_window_outlives_the_context)
            .only(|profile| matches!(stand_in(profile), Some("cxi" | "opx"))),
    ]
}

/// Rank 1 gets a window, and rank 0 attaches it.
fn share<'a>(me: &Member, ep: &'a Endpoint) -> (Option<Window<'a>>, Option<Remote<'a>>) {
    if me.receives() {
        let window = ep.expose(vec![0u8; LEN], Rights::READ | Rights::WRITE).unwrap();
        ep.send(0, 7, &[window.key()], patience()).unwrap();
        ep.barrier(patience()).unwrap();
        return (Some(window), None);
    }
    let mut key = [Key::default()];
    ep.recv(1, 7, &mut key, patience()).unwrap();
    let remote = ep.attach(1, key[0], patience()).unwrap();
    ep.barrier(patience()).unwrap();
    (None, Some(remote))
}

/// Puts and gets, and says whether that went by frames.
fn goes_by_frames(ep: &Endpoint, remote: &Option<Remote<'_>>) -> bool {
    let served = || ep.peer_counters(0).unwrap().accesses_served;
    let mut by_frames = [0u8];
    if let Some(remote) = remote {
        let (bytes, mut back) = (Message::new(1, LEN).bytes(), vec![UNTOUCHED; LEN]);
        ep.recv(1, 8, &mut [0u8], patience()).unwrap();
        remote.put(0, bytes, patience()).and_then(|()| remote.flush(patience())).unwrap();
        remote.get(0, &mut back, patience()).unwrap();
        assert!(back == bytes);
        ep.barrier(patience()).unwrap();
        ep.recv(1, 8, &mut by_frames, patience()).unwrap();
    } else {
        let before = served();
        ep.send(0, 8, &[0u8], patience()).and_then(|()| ep.barrier(patience())).unwrap();
        by_frames[0] = u8::from(served() > before);
        ep.send(0, 8, &by_frames, patience()).unwrap();
    }
    by_frames == [1]
}

fn frames_stand_in(me: &Member, ep: &Endpoint, words: &str) {
    let (_window, remote) = share(me, ep);
    assert!(goes_by_frames(ep, &remote));
    let explanation = ep.explain(me.peer()).unwrap().to_string();
    assert!(me.receives() || explanation.contains(words), "{explanation}");
    frames_take_the_fabric(ep, me.peer());
}

/// The provider would repeat the notice only in a call that never comes.
fn a_close_needs_no_further_call(me: &Member, ep: &Endpoint) {
    let (window, remote) = share(me, ep);
    me.meet();
    drop(window);
    if let Some(remote) = remote {
        assert_fails(remote.fetch_add(0, 1, patience()), ErrorKind::Denied);
    }
    me.meet();
}

/// Both windows are detached before they close, but the provider still has a put to the second.
fn stray_put(me: &Member, ep: &Endpoint) {
    for (has_stray, expected) in [(false, 1), (true, 2)] {
        let ((window, remote), (_last, last)) = (share(me, ep), share(me, ep));
        if let Some(remote) = remote.filter(|_| has_stray) {
            assert_fails(remote.put(0, &[1u8], Some(Duration::from_millis(5))), ErrorKind::Timeout);
        }
        // Its answer shows that the target has heard all about the first.
        last.iter().for_each(|last| assert_eq!(last.fetch_add(0, 1, patience()).unwrap(), 0));
        drop(last);
        ep.barrier(patience()).unwrap();
        drop(window);
        assert!(me.sends() || contexts(me, 1).len() == expected, "{:?}", contexts(me, 1));
        me.link(ep);
    }
}

/// The first window closes while it is attached. In the next context, its key is another's.
fn another_window_outlives_the_context(me: &Member, ep: &Endpoint) {
    let ((closed, stale), (_kept, remote)) = (share(me, ep), share(me, ep));
    assert!(!goes_by_frames(ep, &remote));
    drop(closed);
    me.link(ep);
    assert_eq!(contexts(me, 1).len(), 2);
    let successors = [share(me, ep), share(me, ep)];
    if let Some(stale) = stale {
        let put = stale.put(0, &[1u8], patience()).and_then(|()| stale.flush(patience()));
        assert_fails(put, ErrorKind::Denied);
    }
    frames_take_the_fabric(ep, me.peer());
    assert!(!goes_by_frames(ep, &remote));
    for window in successors.into_iter().filter_map(|(window, _)| window) {
        assert!(window.into_vec() == [0; LEN]);
    }
}
