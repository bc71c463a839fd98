//! The endpoint for async programs, on tokio's threaded runtime.

use std::future::Future;
use std::time::Duration;

use spinwire::{ANY_SOURCE, ANY_TAG, AsyncEndpoint, ErrorKind};
use spinwire_tests::*;
use tokio::time::timeout;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| Case::processes(format!("tasks::{name}"), 2, body);
    vec![
        case("share_an_endpoint", |me| run(me, share_an_endpoint)).also_alone(),
        case("outnumber_the_requests", |me| run(me, outnumber_the_requests))
            .set("requests", 4)
            .also_alone(),
        case("reach_past_a_full_pool", |me| run(me, outnumber_the_requests)).pools(2, 256),
        case("dropped_receives_lose_nothing", |me| run(me, dropped_receives)).also_alone(),
        case("a_dropped_send_is_withdrawn", |me| run(me, a_dropped_send)).also_alone(),
        case("a_receive_moves_before_it_is_polled", |me| run(me, unpolled_receives)).also_alone(),
        case("a_stalled_sender_keeps_its_order", a_stalled_sender).set("single_copy", "never"),
        case("a_receive_outlives_its_sender", a_receive_outlives_its_sender)
            .set("loan_bytes", "48 MiB")
            .set("single_copy", "never"),
        case("every_other_call", |me| run(me, every_other_call)).also_alone(),
        case("a_dropped_receive_passes_a_loss_on", a_dropped_receive_passes_a_loss_on),
    ]
}

fn block_on<T>(body: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_time().build();
    runtime.unwrap().block_on(body)
}

fn run<F: Future<Output = ()>>(me: &Member, body: fn(AsyncEndpoint, u32) -> F) {
    let ep = me.join().into_async().unwrap();
    block_on(async {
        body(ep.clone(), me.peer()).await;
        me.prove(ep.endpoint(), me.peer());
        ep.barrier().await.unwrap();
        ep.close().await.unwrap();
    });
}

async fn share_an_endpoint(ep: AsyncEndpoint, peer: u32) {
    let messages = |tag| (0..scaled(100)).map(move |number| Message::mixed(tag, number));
    let mut tasks = Vec::new();
    for tag in 0..8 {
        let (sender, receiver) = (ep.clone(), ep.clone());
        tasks.push(tokio::spawn(async move {
            for message in messages(tag) {
                sender.send(peer, tag, message.bytes()).await.unwrap();
            }
        }));
        tasks.push(tokio::spawn(async move {
            for message in messages(tag) {
                let (status, buffer) = match tag % 2 {
                    0 => receiver.recv_vec(peer, tag).await.unwrap(),
                    _ => receiver.recv(peer, tag, message.buffer()).await.unwrap(),
                };
                message.check(peer, status, &buffer);
            }
        }));
    }
    for task in tasks {
        task.await.unwrap();
    }
}

/// Receives match in the order of the calls, and the sends come in the opposite order of tags.
async fn outnumber_the_requests(ep: AsyncEndpoint, peer: u32) {
    let count = scaled(600);
    let message = |number: usize| Message::new(number as u64 / 2, 8).numbered(number);
    let sends = (0..count).map(|at| message(count - 2 - at / 2 * 2 + at % 2));
    let sends = Vec::from_iter(sends.map(|it| tokio::spawn(ep.ssend(peer, it.tag, it.bytes()))));
    let receives =
        Vec::from_iter((0..count).map(|at| tokio::spawn(ep.recv_vec(peer, message(at).tag))));
    for (number, receive) in receives.into_iter().enumerate() {
        let (status, bytes) = receive.await.unwrap().unwrap();
        message(number).check(peer, status, &bytes);
    }
    for send in sends {
        send.await.unwrap().unwrap();
    }
}

async fn unpolled_receives(ep: AsyncEndpoint, peer: u32) {
    let message = Message::new(1, LARGE);
    let (in_vec, in_pool) = (ep.recv_vec(peer, 1), ep.recv_loan(peer, 1));
    for _ in 0..2 {
        timeout(patience().unwrap(), ep.send(peer, 1, message.bytes())).await.unwrap().unwrap();
    }
    let ((status, bytes), lent) = (in_vec.await.unwrap(), in_pool.await.unwrap());
    message.check(peer, status, &bytes);
    message.check(peer, lent.status(), &lent);
}

/// Rank 0 computes while it owes a long message. Its short one still goes to the first receive.
fn a_stalled_sender(me: &Member) {
    let (ep, short) = (me.join(), Message::new(1, 8));
    me.link(&ep);
    me.prove_link(&ep, me.peer());
    if me.sends() {
        let long = ep.start(1, Message::new(2, LARGE));
        ep.put(1, short);
        me.tell("sent", "");
        me.hear("received");
        return ep.finish([long]);
    }
    let ep = ep.into_async().unwrap();
    me.hear("sent");
    block_on(async {
        let long = ep.recv(ANY_SOURCE, 2, vec![0u8; LARGE]);
        compute(300);
        let (first, _second) = (ep.recv_vec(ANY_SOURCE, 1), ep.recv_vec(ANY_SOURCE, 1));
        let (status, bytes) = timeout(patience().unwrap(), first).await.unwrap().unwrap();
        short.check(0, status, &bytes);
        me.tell("received", "");
        long.await.unwrap();
    });
}

/// Rank 0 closes while two receives from any source have its messages. The one that was dropped
/// gives its room in the pool back, and the other waits for the next message.
fn a_receive_outlives_its_sender(me: &Member) {
    // Too long to cross while rank 0 closes.
    let (ep, long) = (me.join(), || vec![0u8; 32 << 20]);
    me.link(&ep);
    me.prove_link(&ep, me.peer());
    if me.sends() {
        std::mem::forget([1, 2].map(|tag| ep.isend(1, tag, long()).unwrap()));
        ep.put(1, Message::new(3, 8));
        me.tell("sent", "");
        return drop(me.hear("claimed"));
    }
    let ep = ep.into_async().unwrap();
    me.hear("sent");
    block_on(async {
        ep.recv_vec(0, 3).await.unwrap();
        drop(ep.recv_loan(ANY_SOURCE, 1));
        let waiting = tokio::spawn(ep.recv_loan(ANY_SOURCE, 2));
        me.tell("claimed", "");
        while ep.peer_event().await.unwrap().kind != spinwire::PeerEventKind::Closed {}
        timeout(patience().unwrap(), ep.send(1, 2, long())).await.unwrap().unwrap();
        assert_eq!(waiting.await.unwrap().unwrap().status().source, 1);
    });
}

async fn dropped_receives(ep: AsyncEndpoint, peer: u32) {
    let messages =
        || (0..scaled(90)).map(|at| Message::new(1, [8, 5000, 1 << 20][at % 3]).numbered(at));
    let sender = ep.clone();
    let sending = tokio::spawn(async move {
        for message in messages() {
            sender.send(peer, 1, message.bytes()).await.unwrap();
        }
    });
    let mut chance = fastrand::Rng::with_seed(7);
    for message in messages() {
        // Each is dropped before, during or after its transfer.
        for _ in 0..3 {
            let pause = Duration::from_micros(chance.u64(..400));
            match chance.u8(..3) {
                0 => drop((ep.recv(ANY_SOURCE, 1, message.buffer()), std::thread::sleep(pause))),
                1 => drop((ep.recv_vec(peer, ANY_TAG), std::thread::sleep(pause))),
                _ => drop((ep.recv_loan(peer, 1), std::thread::sleep(pause))),
            }
        }
        let (status, bytes) = match chance.u8(..3) {
            0 => ep.recv(peer, 1, message.buffer()).await.unwrap(),
            1 => ep.recv_vec(peer, 1).await.unwrap(),
            _ => ep.recv_loan(peer, 1).await.map(|it| (it.status(), it.to_vec())).unwrap(),
        };
        message.check(peer, status, &bytes);
    }
    sending.await.unwrap();
}

async fn a_dropped_send(ep: AsyncEndpoint, peer: u32) {
    let (dropped, kept) = (Message::new(1, 1 << 20), Message::new(1, 8));
    let send = ep.send(peer, 1, dropped.bytes().to_vec());
    assert!(timeout(Duration::from_millis(20), send).await.is_err());
    ep.barrier().await.unwrap();
    let (send, receive) = (ep.send(peer, 1, kept.bytes()), ep.recv_vec(peer, 1));
    let (status, bytes) = receive.await.unwrap();
    kept.check(peer, status, &bytes);
    send.await.unwrap();
}

async fn every_other_call(ep: AsyncEndpoint, peer: u32) {
    ep.link(&[peer]).await.unwrap();
    let large = Message::new(1, 1 << 20);
    let exchange = ep.sendrecv(peer, 1, large.bytes(), peer, 1, large.buffer());
    let (status, (_, buffer)) = exchange.await.unwrap();
    large.check(peer, status, &buffer);

    let mut loan = ep.loan(large.len).await.unwrap();
    loan.copy_from_slice(large.bytes());
    let send = ep.send_loan(peer, 1, loan);
    large.check_status(peer, ep.probe(ANY_SOURCE, 1).await.unwrap());
    let refused = ep.recv(peer, 1, vec![0u8; 3]).await.unwrap_err();
    assert_eq!(
        (refused.error.kind(), &refused.buffer[..]),
        (ErrorKind::Truncated, &large.bytes()[..3])
    );
    send.await.unwrap();
    assert_eq!(ep.send(99, 1, vec![5u8]).await.unwrap_err().buffer, [5]);
}

fn a_dropped_receive_passes_a_loss_on(me: &Member) {
    let ep = me.join().into_async().unwrap();
    block_on(async {
        let first = ep.recv_vec(ANY_SOURCE, 1);
        ep.barrier().await.unwrap();
        me.prove_link(ep.endpoint(), me.peer());
        ep.barrier().await.unwrap();
        if me.receives() {
            return ep.endpoint().abort().unwrap();
        }
        while ep.peer_event().await.unwrap().kind != spinwire::PeerEventKind::Lost {}
        drop(first);
        let mut request = ep.endpoint().irecv(ANY_SOURCE, 1, vec![0u8]).unwrap();
        assert!(request.cancel().unwrap());
        drop(request);
        assert_fails(ep.recv_vec(ANY_SOURCE, 1).await, ErrorKind::PeerLost);
        let waiting = tokio::spawn(ep.recv_vec(ANY_SOURCE, 1));
        ep.close().await.unwrap();
        assert_fails(waiting.await.unwrap(), ErrorKind::Closed);
    });
}
