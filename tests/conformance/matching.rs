//! Which receive gets which message.

use std::collections::VecDeque;

use spinwire::raw::{Outgoing, Pattern};
use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint, Tag};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::job("matching::masks", 2, masks).also_alone(),
        Case::job("matching::masks_without_room", 2, masks).pools(0, 0).also_alone(),
        Case::job("matching::receives_in_posted_order", 2, receives_in_posted_order).also_alone(),
        Case::job("matching::deep_queues", 2, deep_queues).also_alone(),
        Case::job("matching::immediate_and_channel", 2, immediate_and_channel).also_alone(),
        Case::job("matching::any_source", 3, any_source),
        Case::job("matching::order_across_protocols", 2, order_across_protocols).also_alone(),
        Case::job("matching::order_in_conversation", 2, order_in_conversation),
        Case::job("matching::requests_wrap_around", 2, requests_wrap_around)
            .set("requests", 2)
            .also_alone(),
    ]
}

fn masks(me: &Member, ep: &Endpoint) {
    const TOP: u64 = 1 << 63;
    let peer = me.peer();
    let tags = [0x10, 0x21, TOP | 0x21, 0x22, u64::MAX, 0, 0x21, 1 << 32];
    let message = |number: usize| Message::mixed(tags[number], number + 4);
    // Each pattern, and the message that is the oldest left to fit it.
    let picks = [
        (peer, Tag::from(0), 5),
        (ANY_SOURCE, Tag::from(u64::MAX), 4),
        (peer, Tag::masked(0x2f, 0x0f), 1),
        (ANY_SOURCE, Tag::masked(0x21, TOP), 2),
        (peer, Tag::masked(0, !0xffff_ffff), 7),
        (peer, Tag::from(0x21), 6),
        (ANY_SOURCE, ANY_TAG, 0),
        (peer, ANY_TAG, 3),
    ];
    let count = if me.sends() { tags.len() } else { 0 };
    let sends: Vec<_> = (0..count).map(|number| ep.start(peer, message(number))).collect();
    if me.receives() {
        for (source, tag, number) in picks {
            ep.get_by(source, tag, peer, message(number));
        }
    }
    ep.finish(sends);
}

fn receives_in_posted_order(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let tags = [Tag::from(5), ANY_TAG, Tag::masked(4, 1)];
    let patterns = tags.into_iter().flat_map(|tag| [(peer, tag), (ANY_SOURCE, tag)]);
    let messages = (0..60).map(|number| Message::mixed(5, number));
    let (mut receives, mut bystander) = (Vec::new(), None);
    if me.receives() {
        bystander = Some(ep.post(peer, 6, 8));
        for (message, (source, tag)) in messages.clone().zip(patterns.cycle()) {
            receives.push(ep.post(source, tag, message.len));
        }
    }
    ep.barrier(patience()).unwrap();
    if me.sends() {
        messages.clone().for_each(|message| ep.put(peer, message));
    }
    messages.zip(receives).for_each(|(message, receive)| message.arrives(peer, receive));
    if let Some(mut bystander) = bystander {
        assert!(bystander.cancel().unwrap(), "a receive matched another tag");
    }
}

/// The defaults hold thousands of open receives, and of small unmatched messages.
fn deep_queues(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let messages = (0..scaled(4000) as u64).map(|tag| Message::new(tag << 20, 16));
    let mut receives = Vec::new();
    if me.receives() {
        receives.extend(messages.clone().map(|message| ep.post(peer, message.tag, 16)));
    }
    ep.barrier(patience()).unwrap();
    if me.sends() {
        messages.clone().rev().for_each(|message| ep.put(peer, message));
    }
    messages.clone().zip(receives).for_each(|(message, receive)| message.arrives(peer, receive));

    if me.sends() {
        messages.clone().for_each(|message| ep.put(peer, message));
    }
    ep.barrier(patience()).unwrap();
    if me.receives() {
        for message in messages.rev() {
            ep.get_by(ANY_SOURCE, Tag::masked(message.tag, 0xff), peer, message);
        }
    }
}

fn immediate_and_channel(me: &Member, ep: &Endpoint) {
    let (raw, peer) = (ep.raw(), me.peer());
    for len in [0, 8, 1000, LARGE] {
        let message = |channel: u8| Message::new(3, len).numbered(channel.into());
        let sends = me.sends().then(|| {
            [1, 0].map(|channel| {
                let mut outgoing = Outgoing::new(peer, 3, message(channel).bytes().into());
                (outgoing.channel, outgoing.immediate) = (channel, u32::MAX - u32::from(channel));
                raw.isend(outgoing).unwrap()
            })
        });
        for channel in [0, 1].into_iter().filter(|_| me.receives()) {
            let mut buffer = message(channel).buffer();
            let pattern = Pattern::new(ANY_SOURCE, 0, u64::MAX).on_channel(channel);
            let status = raw.recv(pattern, (&mut buffer[..]).into(), patience()).unwrap();
            message(channel).check(peer, status, &buffer);
            assert_eq!(status.immediate, u32::MAX - u32::from(channel));
        }
        for send in sends.into_iter().flatten() {
            raw.wait(send, patience()).unwrap();
        }
    }
}

fn any_source(me: &Member, ep: &Endpoint) {
    let count = scaled(1000);
    let message = |source: u32, number| Message::mixed(source.into(), number);
    if me.rank != 0 {
        (0..count).for_each(|number| ep.put(0, message(me.rank, number)));
        ep.barrier(patience()).unwrap();
        if me.rank == 2 {
            me.hear_progressing(ep, "first is here");
        }
        return ep.put(0, Message::new(9, 8).numbered(me.rank as usize));
    }
    let (mut next, mut buffer) = ([0; 3], vec![0u8; LARGE]);
    for _ in 0..2 * count {
        let status = ep.recv(ANY_SOURCE, ANY_TAG, &mut buffer[..], patience()).unwrap();
        let number = &mut next[status.source as usize];
        message(status.source, *number).check(status.source, status, &buffer);
        *number += 1;
    }
    assert_eq!(next, [0, count, count]);

    // A receive that names its source passes over an older message from another.
    ep.barrier(patience()).unwrap();
    ep.probe(1, 9, patience()).unwrap();
    me.tell("first is here", "");
    ep.get(2, Message::new(9, 8).numbered(2));
    ep.get(1, Message::new(9, 8).numbered(1));
}

/// Ring positions start just short of wrapping, so this crosses the wrap, and many laps.
fn order_across_protocols(me: &Member, ep: &Endpoint) {
    let (peer, mut random) = (me.peer(), fastrand::Rng::with_seed(7));
    let (mut sends, mut number) = (VecDeque::new(), 0);
    while number < scaled(20_000) {
        let burst = number..number + random.usize(1..200);
        number = burst.end;
        for message in burst.clone().filter(|_| me.sends()).map(|at| Message::mixed(1, at)) {
            sends.push_back(match message.number % 11 {
                0 => ep.issend(peer, 1, message.bytes()).unwrap(),
                _ => ep.start(peer, message),
            });
        }
        for message in burst.filter(|_| me.receives()).map(|at| Message::mixed(1, at)) {
            match message.number % 3 {
                0 => ep.get_by(ANY_SOURCE, ANY_TAG, peer, message),
                _ => ep.get(peer, message),
            }
        }
        ep.finish(sends.drain(..sends.len().saturating_sub(100)));
    }
    ep.finish(sends);
}

/// Turn-taking and bursts may travel by different lanes, and must stay in one order.
fn order_in_conversation(me: &Member, ep: &Endpoint) {
    let (peer, mut random) = (me.peer(), fastrand::Rng::with_seed(8));
    let mut numbers = 0..;
    for turn in 0..scaled(20_000) {
        let burst = if random.u8(..8) == 0 { random.usize(2..6) } else { 1 };
        for number in numbers.by_ref().take(burst) {
            let len = if random.u8(..8) == 0 { random.usize(..200) } else { 8 };
            let message = Message::new(number as u64, len).numbered(number);
            match turn % 2 == me.rank as usize {
                true => ep.put(peer, message),
                false => ep.get_by(peer, ANY_TAG, peer, message),
            }
        }
    }
}

/// Generations start just short of wrapping; no id may come back, or stay valid, across the wrap.
fn requests_wrap_around(me: &Member, ep: &Endpoint) {
    let (peer, mut seen) = (me.peer(), Vec::new());
    for number in 0..100 {
        let message = Message::mixed(1, number);
        let (receive, send) = (ep.post(peer, 1, message.len), ep.start(peer, message));
        for &old in &seen {
            assert_fails(ep.raw().take(old), spinwire::ErrorKind::StaleRequest);
        }
        seen.extend([receive.id(), send.id()]);
        message.arrives(peer, receive);
        ep.finish([send]);
        // A slot may be held until the peer has been told of its end.
        ep.barrier(patience()).unwrap();
    }
    let generations = || seen.iter().map(|id| id.to_bits() >> 32);
    assert!(generations().any(|generation| generation > 1 << 31), "the run began after the wrap");
    assert!(generations().any(|generation| generation < 1000), "the run ended before the wrap");
}
