//! Learning that operations have ended.

use std::time::Duration;

use spinwire::raw::RequestId;
use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::job("completion::test", 2, test).also_alone(),
        Case::job("completion::wait_any", 2, wait_any).also_alone(),
        Case::job("completion::wait_all", 2, wait_all).also_alone(),
        Case::job("completion::drain", 2, drain).also_alone(),
    ]
}

const BRIEF: Option<Duration> = Some(Duration::from_millis(2));

/// Testing alone makes progress, and a result is kept.
fn test(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    for message in [Message::new(1, 8), Message::new(2, LARGE)] {
        let mut receive = ep.post(peer, message.tag, message.len);
        assert!(receive.test().unwrap().is_none());
        ep.barrier(patience()).unwrap();
        let mut send = ep.start(peer, message);
        let status = me.until("both ends", || send.test().unwrap().and(receive.test().unwrap()));
        message.check_status(peer, status);
        message.arrives(peer, receive);
    }
}

fn wait_any(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let message = |index: usize| Message::new(index as u64, [8, LARGE, 0, 5000][index]);
    let mut receives = [0, 1, 2, 3].map(|index| ep.post(peer, index as u64, message(index).len));
    for index in [2, 0, 3, 1] {
        assert_fails(ep.wait_any(&mut receives, BRIEF), ErrorKind::Timeout);
        ep.barrier(patience()).unwrap();
        ep.put(peer, message(index));
        assert_eq!(ep.wait_any(&mut receives, patience()).unwrap(), Some(index));
    }
    assert_eq!(ep.wait_any(&mut receives, patience()).unwrap(), None);
    assert_eq!(ep.wait_any(&mut receives[..0], patience()).unwrap(), None);
    for (index, receive) in receives.into_iter().enumerate() {
        message(index).arrives(peer, receive);
    }
}

fn wait_all(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let [first, long, last] = [(0, LARGE), (1, 1000), (2, 8)].map(|(t, len)| Message::new(t, len));
    let mut receives = [ep.post(peer, 0, LARGE), ep.post(peer, 1, 0), ep.post(peer, 2, 8)];
    ep.put(peer, first);
    assert_fails(ep.wait_all(&mut receives, BRIEF), ErrorKind::Timeout);
    ep.barrier(patience()).unwrap();
    ep.put(peer, long);
    ep.put(peer, last);
    assert_fails(ep.wait_all(&mut receives, patience()), ErrorKind::Truncated);

    let [to_first, mut to_long, mut to_last] = receives;
    assert!(to_last.test().unwrap().is_some(), "a failure cut the wait short");
    long.check_status(peer, assert_fails(to_long.test(), ErrorKind::Truncated).status().unwrap());
    first.arrives(peer, to_first);
    last.arrives(peer, to_last);
}

fn drain(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let messages = (0..100).map(|number| Message::mixed(number as u64, number));
    let receives: Vec<_> = messages.clone().map(|next| ep.post(peer, next.tag, next.len)).collect();
    let mut batch = [RequestId::from_bits(0); 7];
    assert_eq!(ep.drain(&mut batch).unwrap(), 0);
    ep.barrier(patience()).unwrap();
    let sends: Vec<_> = messages.clone().map(|message| ep.start(peer, message)).collect();

    let mut open: Vec<_> = receives.iter().map(|receive| receive.id()).collect();
    open.extend(sends.iter().map(|send| send.id()));
    while !open.is_empty() {
        let count = me.until("an end", || Some(ep.drain(&mut batch).unwrap()).filter(|&n| n > 0));
        for id in &batch[..count] {
            let at = open.iter().position(|open| open == id).expect("an id came twice");
            open.swap_remove(at);
        }
    }
    assert_eq!(ep.drain(&mut batch).unwrap(), 0);
    messages.zip(receives).for_each(|(message, receive)| message.arrives(peer, receive));
    ep.finish(sends);
}
