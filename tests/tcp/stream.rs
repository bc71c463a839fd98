//! Frames in a byte stream: full sockets, bursts, closing and damage.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SendFlags};
use spinwire::{Endpoint, ErrorKind, PeerEventKind};
use spinwire_tests::*;

use crate::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, count, body| {
        processes(&format!("stream::{name}"), count, body).set("interface", "eth0")
    };
    vec![
        case("send_is_withdrawn_in_mid_frame", 2, send_is_withdrawn_in_mid_frame),
        case("half_written_try_send_never_arrives", 2, half_written_try_send_never_arrives),
        case("close_delivers_despite_unread_data", 2, close_delivers_despite_unread_data),
        case("burst_shares_packets", 2, burst_shares_packets),
        case("idle_link_is_not_read", 2, idle_link_is_not_read),
        case("more_peers_than_are_polled", 7, more_peers_than_are_polled),
        case("overlong_frame", 2, |me| damage(me, &[0x7f; 20], "longer than agreed")),
        case("frame_with_a_bad_end", 2, |me| damage(me, &frame(1, 9), "damaged end")),
        case("frame_of_no_kind", 2, |me| damage(me, &frame(99, 1), "unknown kind")),
    ]
}

/// Joins the job with sockets whose buffers have these sizes.
pub fn join_with_buffers(me: &Member, sending: usize, receiving: usize) -> Endpoint {
    for (name, size) in [("wmem", sending), ("rmem", receiving)] {
        let path = format!("/proc/sys/net/ipv4/tcp_{name}");
        std::fs::write(path, format!("{size} {size} {size}")).unwrap();
    }
    let ep = join(me);
    // A receiver gives credit for longer messages once it has seen some.
    for _ in 0..4 {
        let send = ep.start(me.peer(), Message::new(7, 60_000));
        ep.get(me.peer(), Message::new(7, 60_000));
        ep.finish([send]);
    }
    me.link(&ep);
    ep
}

pub fn join(me: &Member) -> Endpoint {
    let ep = me.join();
    me.link(&ep);
    me.prove_link(&ep, me.peer());
    ep
}

/// Bytes in this host's one socket that the peer has yet to confirm.
pub fn unsent() -> usize {
    shell("ss -Htn state established").split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn socket_counter(name: &str) -> usize {
    let counters = shell("ss -Htni state established");
    counters.split_whitespace().find_map(|word| word.strip_prefix(name)).unwrap().parse().unwrap()
}

fn send_is_withdrawn_in_mid_frame(me: &Member) {
    let (ep, next) = (join_with_buffers(me, 16384, 16384), Message::new(1, LARGE));
    if me.sends() {
        // So large that freeing it unmaps it, after which reading it would break the link.
        let mut send = ep.isend(1, 1, vec![0xEEu8; 64 << 20]).unwrap();
        me.hear_progressing(&ep, "accepted");
        me.until_progressing(&ep, "a full socket", || (unsent() > 4096).then_some(()));
        assert!(send.cancel().unwrap());
        drop(send);
        me.tell("withdrawn", "");
        ep.put(1, next);
    } else {
        ep.probe(0, 1, patience()).unwrap();
        let mut receive = ep.post(0, 1, 64 << 20);
        me.tell("accepted", "");
        me.hear("withdrawn");
        let status = receive.wait(patience()).unwrap();
        next.check(0, status, &receive.into_buffer());
    }
}

fn half_written_try_send_never_arrives(me: &Member) {
    let ep = join_with_buffers(me, 8192, 8192);
    let written = || socket_counter("bytes_acked:") + unsent();
    let mut was_half_written = false;
    // The first tries may only ask for credit.
    for round in 0..6 {
        let (topic, message) = (format!("try {round}"), Message::new(1, 60_000).numbered(round));
        me.meet();
        if me.sends() {
            let before = written();
            let is_sent = ep.try_send(1, 1, message.bytes()).unwrap();
            was_half_written |= !is_sent && written() > before + 1000;
            me.tell(&topic, is_sent);
        } else if me.hear(&topic) == "true" {
            ep.get(0, message);
        }
        me.link(&ep);
        assert!(ep.try_probe(me.peer(), 1).unwrap().is_none());
    }
    assert!(was_half_written || me.receives(), "no frame was half written");
    me.meet();
}

fn close_delivers_despite_unread_data(me: &Member) {
    let ep = join_with_buffers(me, 1 << 20, 8192);
    let messages = || (0..40).map(|number| Message::new(1, 1000).numbered(number));
    me.meet();
    if me.sends() {
        messages().for_each(|message| ep.put(1, message));
        assert!(unsent() > 10_000, "the messages have already arrived");
        me.meet();
        drop(ep);
    } else {
        me.meet();
        compute(200);
        // A closed socket would answer this with a reset.
        _ = ep.try_send(0, 2, &[0u8][..]);
        compute(50);
        messages().for_each(|message| ep.get(0, message));
        assert_eq!(ep.peer_event(patience()).unwrap().kind, PeerEventKind::Connected);
        assert_eq!(ep.peer_event(patience()).unwrap().kind, PeerEventKind::Closed);
    }
}

fn burst_shares_packets(me: &Member) {
    let ep = join(me);
    let message = |number| Message::new(1, 8).numbered(number);
    let packets = || socket_counter("data_segs_out:");
    ep.put(me.peer(), HELLO);
    ep.get(me.peer(), HELLO);
    if me.sends() {
        ep.progress().unwrap();
        let before = packets();
        let sends: Vec<_> = (0..200).map(|number| ep.start(1, message(number))).collect();
        me.hear("the first came with no further call");
        ep.finish(sends);
        me.hear("so did the rest, once complete");
        // The first 32 leave at once, since so few may be all that comes before a computation.
        assert!(packets() - before <= 32 + 16, "{} packets", packets() - before);
    } else {
        ep.get(0, message(0));
        me.tell("the first came with no further call", "");
        (1..200).for_each(|number| ep.get(0, message(number)));
        me.tell("so did the rest, once complete", "");
    }
    me.meet();
}

/// A read that is denied would end the link.
fn idle_link_is_not_read(me: &Member) {
    let mut ep = join(me);
    for _ in 0..100 {
        ep.put(me.peer(), HELLO);
        ep.get(me.peer(), HELLO);
    }
    let idle = |ep: &Endpoint| (0..100).for_each(|_| _ = (ep.progress().unwrap(), compute(2)));
    me.meet();
    idle(&ep);
    let denied = std::thread::spawn(move || {
        deny_calls(&[libc::SYS_recvfrom, libc::SYS_recvmsg]);
        idle(&ep);
        ep
    });
    ep = denied.join().unwrap();
    me.meet();
    ep.put(me.peer(), HELLO);
    ep.get(me.peer(), HELLO);
}

fn more_peers_than_are_polled(me: &Member) {
    let ep = me.join();
    for round in 0..60 {
        let message = Message::new(1, [8, 3000, 200_000][round % 3]).numbered(round);
        let sends: Vec<_> = me.others().map(|peer| ep.start(peer, message)).collect();
        me.others().for_each(|peer| ep.get(peer, message));
        ep.finish(sends);
    }
    me.others().for_each(|peer| me.prove(&ep, peer));
    ep.barrier(patience()).unwrap();
}

/// A frame with no payload.
fn frame(kind: u8, mark: u8) -> [u8; 21] {
    let mut frame = [0; 21];
    (frame[4], frame[20]) = (kind, mark);
    frame
}

/// Rank 0 writes to its link's socket behind the library's back.
fn damage(me: &Member, bytes: &[u8], offence: &str) {
    let ep = join(me);
    if me.sends() {
        // SAFETY: a descriptor that is not open only makes the calls fail.
        let mut open = (3..64).map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let link = open.find(|fd| {
            matches!(net::getpeername(fd), Ok(Some(peer)) if peer.address_family() == AddressFamily::INET)
        });
        ep.put(1, HELLO);
        me.meet();
        net::send(link.unwrap(), bytes, SendFlags::empty()).unwrap();
    } else {
        me.meet();
        ep.get(0, HELLO);
    }
    let error = ep.recv(me.peer(), 2, &mut [0u8][..], Some(Duration::from_secs(20)));
    let error = assert_fails(error, ErrorKind::PeerLost);
    assert_says(error, &[if me.sends() { "was lost" } else { offence }]);
}
