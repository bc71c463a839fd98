//! Timeouts and cancellation lose nothing, and leave the buffer alone afterwards.

use std::hint::black_box;
use std::time::{Duration, Instant};

use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint, ErrorKind};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| Case::job(format!("backing_out::{name}"), 2, body);
    vec![
        case("receive_times_out", receive_times_out).also_alone(),
        case("receive_is_cancelled", receive_is_cancelled).also_alone(),
        case("wait_leaves_pending", wait_leaves_pending).also_alone(),
        case("matched_receive_times_out", |me, ep| matched_receive(me, ep, false)),
        case("matched_receive_is_cancelled", |me, ep| matched_receive(me, ep, true)),
        case("send_times_out", send_times_out).also_alone(),
        case("send_times_out_before_the_link", send_times_out).unlinked(),
        case("send_times_out_without_room", send_times_out).pools(0, 0).also_alone(),
        case("send_is_cancelled", send_is_cancelled).also_alone(),
        case("send_times_out_once_matched", send_times_out_once_matched),
        case("timeouts_race", timeouts_race),
        case("timeouts_race_without_room", timeouts_race).pools(0, 0),
        case("cancels_race", cancels_race),
        case("cancels_race_with_little_room", cancels_race).pools(2, 256),
    ]
}

const BRIEF: Duration = Duration::from_millis(5);

fn receive_times_out(me: &Member, ep: &Endpoint) {
    let (peer, message) = (me.peer(), Message::new(1, 100));
    let mut abandoned = message.buffer();
    for (source, timeout) in [(peer, Duration::ZERO), (peer, BRIEF), (ANY_SOURCE, BRIEF)] {
        let start = Instant::now();
        assert_fails(ep.recv(source, 1, &mut abandoned[..], Some(timeout)), ErrorKind::Timeout);
        assert!(start.elapsed() >= timeout, "it gave up early");
    }
    ep.barrier(patience()).unwrap();
    ep.put(peer, message);

    // A message that is here needs no time.
    let mut buffer = message.buffer();
    ep.probe(peer, 1, Some(Duration::MAX)).unwrap();
    let status = ep.recv(peer, 1, &mut buffer[..], Some(Duration::ZERO)).unwrap();
    message.check(peer, status, &buffer);
    assert_untouched(black_box(&abandoned));
}

fn receive_is_cancelled(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let [first, second] = [0, 1].map(|number| Message::new(1, 100).numbered(number));
    let [mut to_first, mut cancelled, dropped, to_second] = [(); 4].map(|_| ep.post(peer, 1, 100));
    assert!(cancelled.cancel().unwrap());
    assert_fails(cancelled.wait(patience()), ErrorKind::Cancelled);
    drop(dropped);
    ep.barrier(patience()).unwrap();
    ep.put(peer, first);
    ep.put(peer, second);
    second.arrives(peer, to_second);
    assert_untouched(&cancelled.into_buffer());

    // Too late: the result stands.
    to_first.cancel().unwrap();
    first.arrives(peer, to_first);
}

fn wait_leaves_pending(me: &Member, ep: &Endpoint) {
    let peer = me.peer();
    let (awaited, unawaited) = (Message::new(1, 8), Message::new(2, LARGE));
    let (mut receive, mut send) = (ep.post(peer, 1, 8), ep.start(peer, unawaited));
    for timeout in [Duration::ZERO, BRIEF] {
        assert_fails(receive.wait(Some(timeout)), ErrorKind::Timeout);
        assert_fails(send.wait(Some(timeout)), ErrorKind::Timeout);
    }
    ep.barrier(patience()).unwrap();
    ep.put(peer, awaited);
    ep.get(peer, unawaited);
    awaited.arrives(peer, receive);
    ep.finish([send]);
}

/// The sender computes, so a matched receive either finishes alone or gives the message back.
fn matched_receive(me: &Member, ep: &Endpoint, cancels: bool) {
    let (large, small) = (Message::new(1, LARGE), Message::new(1, 8));
    if me.sends() {
        let sends = [ep.start(1, large), ep.start(1, small)];
        me.hear_progressing(ep, "announced");
        me.tell("computing", "");
        me.hear("backed out");
        return ep.finish(sends);
    }
    ep.probe(0, 1, patience()).unwrap();
    me.tell("announced", "");
    me.hear("computing");
    let mut buffer = large.buffer();
    let result: spinwire::Result<_> = ep.scope(|scope| {
        if !cancels {
            return Ok(ep.recv(0, 1, &mut buffer[..], Some(BRIEF)));
        }
        let mut receive = scope.irecv(0, 1, &mut buffer[..])?;
        ep.progress()?;
        if !receive.cancel()? {
            me.tell("backed out", "");
        }
        Ok(receive.wait(patience()))
    });
    me.tell("backed out", "");
    match result.unwrap() {
        Ok(status) => large.check(0, status, &buffer),
        failed => {
            assert_fails(failed, if cancels { ErrorKind::Cancelled } else { ErrorKind::Timeout });
            buffer.fill(UNTOUCHED);
            ep.get(0, large);
            assert_untouched(black_box(&buffer));
        }
    }
    ep.get(0, small);
}

/// The receiver makes no call meanwhile, and then must not get what was withdrawn.
fn send_times_out(me: &Member, ep: &Endpoint) {
    let (peer, after) = (me.peer(), Message::new(1, 24));
    me.meet();
    if me.sends() {
        let (start, large) = (Instant::now(), Message::new(1, LARGE));
        assert_fails(ep.send(peer, 1, large.bytes(), Some(BRIEF)), ErrorKind::Timeout);
        assert_fails(ep.ssend(peer, 1, &[1u8][..], Some(BRIEF)), ErrorKind::Timeout);
        assert!(start.elapsed() >= 2 * BRIEF, "it gave up early");
    }
    me.meet();
    let send = me.sends().then(|| ep.start(peer, after));
    if me.receives() {
        ep.get(peer, after);
    }
    ep.finish(send);
}

/// The receiver has seen the message, but not asked for it.
fn send_is_cancelled(me: &Member, ep: &Endpoint) {
    let (peer, after) = (me.peer(), Message::new(1, 24));
    let send = me.sends().then(|| ep.start(peer, Message::new(1, LARGE)));
    if me.receives() {
        ep.probe(peer, 1, patience()).unwrap();
    }
    ep.barrier(patience()).unwrap();
    if let Some(mut send) = send {
        assert!(send.cancel().unwrap());
        assert_fails(send.wait(patience()), ErrorKind::Cancelled);
        ep.put(peer, after);
    }
    me.meet();
    if me.receives() {
        ep.get(peer, after);
    }
}

/// The receiver posts a receive and computes. The sender gives up, and reuses its buffer. Nothing
/// of the half-done transfer may show in the next.
fn send_times_out_once_matched(me: &Member, ep: &Endpoint) {
    let (large, after) = (Message::new(1, 4 << 20), Message::new(1, LARGE));
    if me.sends() {
        let mut buffer = large.bytes().to_vec();
        let outgoing = |bytes| spinwire::raw::Outgoing::new(1, 1, bytes);
        // SAFETY: the buffer is left alone until `give_up` has ended the send.
        let payload = unsafe { spinwire::raw::Source::from_raw(buffer.as_ptr(), buffer.len()) };
        let send = ep.raw().isend(outgoing(payload)).unwrap();
        me.hear_progressing(ep, "announced");
        me.tell("computing", "");
        me.hear("matched");
        for _ in 0..3 {
            ep.progress().unwrap();
        }
        let result = ep.raw().give_up(send);
        black_box(&mut buffer).fill(0);
        me.tell("gave up", result.is_ok());
        if result.is_err() {
            assert_fails(result, ErrorKind::Timeout);
        }
        return ep.put(1, after);
    }
    ep.probe(0, 1, patience()).unwrap();
    me.tell("announced", "");
    me.hear("computing");
    let mut receive = ep.post(0, 1, large.len);
    ep.progress().unwrap();
    me.tell("matched", "");
    let was_sent = me.hear("gave up") == "true";
    let status = receive.wait(patience()).unwrap();
    let buffer = receive.into_buffer();
    if was_sent || status.len == large.len {
        large.check(0, status, &buffer);
        ep.get(0, after);
    } else {
        after.check(0, status, &buffer);
    }
}

const END: u64 = u64::MAX;

/// Numbered by its tag, so that the receiver can tell which ones are missing.
fn racer(tag: u64) -> Message {
    Message::new(tag, [8, 300_000, 5000, 20_000, 70_000][tag as usize % 5])
}

fn short_time(random: &mut fastrand::Rng) -> Option<Duration> {
    let most = 1 << random.u32(..19);
    Some(Duration::from_nanos(random.u64(..most)))
}

/// Receives until the end, backing out at random, and gives the tags that came.
fn receive_racers(ep: &Endpoint) -> Vec<u64> {
    let (mut random, mut tags) = (fastrand::Rng::with_seed(2), Vec::new());
    let (mut buffer, mut resting) = (vec![UNTOUCHED; 300_000], vec![UNTOUCHED; 300_000]);
    loop {
        // On a slow link no short receive is long enough for a large message.
        let timeout = if random.u8(..32) == 0 { patience() } else { short_time(&mut random) };
        let result = match random.bool() {
            true => ep.recv(0, ANY_TAG, &mut buffer[..], timeout),
            false => ep.scope(|scope| {
                let mut receive = scope.irecv(0, ANY_TAG, &mut buffer[..])?;
                _ = receive.wait(timeout);
                receive.cancel()?;
                receive.wait(patience())
            }),
        };
        match result.as_ref().map_err(|error| error.kind()) {
            Ok(status) if status.tag == END => return tags,
            Ok(&status) => {
                racer(status.tag).check(0, status, &buffer);
                assert!(tags.last() < Some(&status.tag), "{} came out of order", status.tag);
                tags.push(status.tag);
            }
            Err(ErrorKind::Timeout | ErrorKind::Cancelled | ErrorKind::Withdrawn) => {}
            Err(_) => panic!("{result:?}"),
        }
        // A buffer rests for a turn, to show any write that comes after its receive has ended.
        buffer.fill(UNTOUCHED);
        assert_untouched(black_box(&resting));
        std::mem::swap(&mut buffer, &mut resting);
    }
}

/// `send` says whether its message was delivered. The ones that were must all arrive.
fn race(me: &Member, ep: &Endpoint, send: impl Fn(u64, &[u8], Option<Duration>) -> bool) {
    if me.sends() {
        let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), vec![0u8; 300_000]);
        let mut delivered = Vec::new();
        for message in (0..scaled(1500) as u64).map(racer) {
            let bytes = &mut buffer[..message.len];
            bytes.copy_from_slice(message.bytes());
            // Some wait for the receiver, so that the sender cannot finish before it starts.
            let timeout = if message.tag % 16 == 0 { patience() } else { short_time(&mut random) };
            if send(message.tag, bytes, timeout) {
                delivered.push(message.tag);
            } else {
                assert!(timeout < patience(), "{message:?} was stuck:\n{}", ep.dump().unwrap());
            }
            black_box(bytes).fill(0);
        }
        ep.put(1, Message::new(END, 0));
        ep.send(1, 0, &delivered[..], patience()).unwrap();
    } else {
        let (arrived, mut delivered) = (receive_racers(ep), vec![0u64; 1500]);
        let len = ep.recv(0, 0, &mut delivered[..], patience()).unwrap().len;
        for tag in &delivered[..len / 8] {
            assert!(arrived.binary_search(tag).is_ok(), "message {tag} was sent, and lost");
        }
    }
}

fn timeouts_race(me: &Member, ep: &Endpoint) {
    race(me, ep, |tag, bytes, timeout| match ep.send(1, tag, bytes, timeout) {
        Ok(()) => true,
        failed => {
            assert_fails(failed, ErrorKind::Timeout);
            false
        }
    });
}

fn cancels_race(me: &Member, ep: &Endpoint) {
    race(me, ep, |tag, bytes, timeout| {
        ep.scope(|scope| {
            let mut send = scope.issend(1, tag, bytes).unwrap();
            _ = send.wait(timeout);
            send.cancel().unwrap();
            let result = send.wait(patience());
            result.is_ok() || {
                assert_fails(result, ErrorKind::Cancelled);
                false
            }
        })
    });
}
