//! Messages whose buffers are not contiguous.

use std::io::{IoSlice, IoSliceMut};
use std::time::Duration;

use spinwire::{Endpoint, ErrorKind, Layout, Slices};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| Case::job(format!("layouts::{name}"), 2, body);
    vec![
        case("any_meets_any", any_meets_any).also_alone(),
        case("any_meets_any_with_no_room", any_meets_any).pools(0, 0),
        case("a_long_message_is_truncated", truncated).also_alone(),
        case("slices_claims_and_halos", slices_claims_and_halos).also_alone(),
        case("backing_out_loses_nothing", backing_out),
        Case::processes("layouts::dropped_receives_lose_nothing", 2, dropped_receives).also_alone(),
        Case::processes("layouts::a_dead_sender_is_lost", 2, a_dead_sender).with_deaths(),
    ]
}

const GAP: u32 = 0xa5a5_a5a5;

/// A layout, and the index of each of its elements.
struct Shape(Layout<u32>, Vec<usize>);

impl Shape {
    const KINDS: usize = 4;

    /// Contiguous, backwards with gaps, transposed, or in pieces. `len` is a multiple of 5.
    fn new(kind: usize, len: usize) -> Self {
        let (rows, indices) = (len / 5, 0..len);
        let pieces = (0..len).step_by(37).rev().map(|at| 2 * at..2 * at + (len - at).min(37));
        let (layout, places): (_, Vec<_>) = match kind {
            0 => (Layout::strided(1, &[(len, 1)]), indices.map(|at| 1 + at).collect()),
            1 => {
                (Layout::strided(2 * len, &[(len, -2)]), indices.map(|at| 2 * (len - at)).collect())
            }
            2 => (
                Layout::strided(0, &[(5, 1), (rows, 6)]),
                indices.map(|at| at / rows + at % rows * 6).collect(),
            ),
            _ => (Layout::pieces(pieces.clone()), pieces.flatten().collect()),
        };
        Self(layout.unwrap(), places)
    }

    /// An array that has the first `len` elements of a message.
    fn holding(&self, tag: u64, len: usize) -> Vec<u32> {
        let mut array = vec![GAP; 2 * self.1.len() + 2];
        (0..)
            .zip(self.1.iter().take(len))
            .for_each(|(at, &place)| array[place] = 7 * at + tag as u32);
        array
    }

    fn full(&self, tag: u64) -> Vec<u32> {
        self.holding(tag, usize::MAX)
    }

    fn empty(&self) -> Vec<u32> {
        self.holding(0, 0)
    }
}

/// In elements. It takes many frames, and is long enough for every transport's other ways.
const LONG: usize = 80_005;

fn any_meets_any(me: &Member, ep: &Endpoint) {
    let (peer, mut tag) = (me.peer(), 0);
    for len in [0, 5, 1025, 5005, LONG] {
        let shapes = Vec::from_iter((0..Shape::KINDS).map(|kind| Shape::new(kind, len)));
        for (from, to) in shapes.iter().flat_map(|from| shapes.iter().map(move |to| (from, to))) {
            tag += 1;
            let (data, mut array) = (from.full(tag), to.empty());
            let (data, room) = (from.0.of(&data).unwrap(), to.0.of(&mut array).unwrap());
            let status = match tag % 3 {
                0 => ep.sendrecv_view(peer, tag, data, peer, tag, room, patience()),
                1 => ep.scope(|scope| {
                    let mut receive = scope.irecv_view(peer, tag, room)?;
                    ep.send_view(peer, tag, data, patience())?;
                    receive.wait(patience())
                }),
                _ => ep.scope(|scope| {
                    let mut send = scope.isend_view(peer, tag, data)?;
                    assert_eq!(ep.probe(peer, tag, patience())?.len, 4 * len);
                    let status = ep.recv_view(peer, tag, room, patience());
                    send.wait(patience()).and(status)
                }),
            };
            assert_eq!(status.unwrap().len, 4 * len);
            assert!(array == to.full(tag), "message {tag} is wrong");
        }
    }
}

fn truncated(me: &Member, ep: &Endpoint) {
    for (sent, room) in [(10, 5), (5, 10), (1025, 500), (LONG, 5), (LONG, 40_000), (40_000, LONG)] {
        let (from, to) = (Shape::new(1, sent), Shape::new(2, room));
        for is_posted_first in [false, true] {
            let post = || ep.irecv(me.peer(), 1, to.0.of(to.empty()).unwrap()).unwrap();
            let early = is_posted_first.then(post);
            ep.barrier(patience()).unwrap();
            let mut send = ep.isend(me.peer(), 1, from.0.of(from.full(1)).unwrap()).unwrap();
            let mut receive = early.unwrap_or_else(|| {
                ep.probe(me.peer(), 1, patience()).unwrap();
                post()
            });
            let status = match receive.wait(patience()) {
                result if sent > room => {
                    assert_fails(result, ErrorKind::Truncated).status().unwrap()
                }
                result => result.unwrap(),
            };
            assert_eq!(status.len, 4 * sent);
            assert!(receive.into_buffer().into_inner() == to.holding(1, sent));
            send.wait(patience()).unwrap();
        }
    }
}

fn slices_claims_and_halos(me: &Member, ep: &Endpoint) {
    let (peer, mut head, mut body) = (me.peer(), [0; 2], [0; 5]);
    let sent = [&b"spin"[..], b"", b"wire"].map(IoSlice::new);
    ep.send_view(peer, 1, Slices(&sent), patience()).unwrap();
    let mut room = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut body)];
    assert_fails(ep.recv_view(peer, 1, Slices(&mut room), patience()), ErrorKind::Truncated);
    assert_eq!((&head, &body), (b"sp", b"inwir"));

    for len in [5, LONG] {
        let shape = Shape::new(3, len);
        let mut send = ep.issend(peer, 2, shape.0.of(shape.full(2)).unwrap()).unwrap();
        let claim = ep.claim(peer, 2, patience()).unwrap();
        let mut receive = claim.irecv(shape.0.of(shape.empty()).unwrap()).unwrap();
        receive.wait(patience()).and(send.wait(patience())).unwrap();
        assert!(receive.into_buffer().into_inner() == shape.full(2));
    }

    let column = |at| Layout::strided(at, &[(2, 3)]).unwrap();
    let mut grid = [0, 1, me.rank, 0, 2, 9];
    ep.sendrecv_within(&mut grid, peer, 3, &column(2), peer, 3, &column(0), patience()).unwrap();
    assert_eq!(grid, [peer, 1, me.rank, 9, 2, 9]);
    let past_the_end =
        ep.sendrecv_within(&mut grid, peer, 3, &column(2), peer, 3, &column(3), None);
    assert_fails(past_the_end, ErrorKind::InvalidArgument);
}

fn backing_out(me: &Member, ep: &Endpoint) {
    let (from, to) = (Shape::new(2, LONG), Shape::new(1, LONG));
    if me.sends() {
        let late =
            ep.send_view(1, 1, from.0.of(from.full(9)).unwrap(), Some(Duration::from_millis(5)));
        assert_fails(late, ErrorKind::Timeout);
        ep.barrier(patience()).unwrap();
        return ep.send_view(1, 1, from.0.of(from.full(1)).unwrap(), patience()).unwrap();
    }
    ep.barrier(patience()).unwrap();
    let mut array = to.empty();
    me.until("the message", || {
        match ep.recv_view(0, 1, to.0.of(&mut array).unwrap(), Some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::Timeout => None,
            result => Some(result.unwrap()),
        }
    });
    assert!(array == to.full(1));
}

fn dropped_receives(me: &Member) {
    let (ep, peer) = (me.join().into_async().unwrap(), me.peer());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        for (tag, len) in (0..12).zip([5, 1025, LONG].into_iter().cycle()) {
            let [from, dropped, to] = [1, 2, 3].map(|kind| Shape::new(kind, len));
            let send = ep.send(peer, tag, from.0.of(from.full(tag)).unwrap());
            ep.probe(peer, tag).await.unwrap();
            let receive = ep.recv(peer, tag, dropped.0.of(dropped.empty()).unwrap());
            // It may be dropped before, during or after its transfer.
            (0..tag * tag).for_each(|_| _ = ep.endpoint().progress());
            drop(receive);
            let (_, view) = ep.recv(peer, tag, to.0.of(to.empty()).unwrap()).await.unwrap();
            assert!(view.into_inner() == to.full(tag), "message {tag} is wrong");
            send.await.unwrap();
        }
        me.prove(ep.endpoint(), peer);
        ep.barrier().await.unwrap();
        ep.close().await.unwrap();
    });
}

fn a_dead_sender(me: &Member) {
    let (ep, shape) = (me.join(), Shape::new(1, LONG));
    me.link(&ep);
    me.prove_link(&ep, me.peer());
    if me.sends() {
        let _send = ep.isend(1, 1, shape.0.of(shape.full(1)).unwrap()).unwrap();
        me.hear_progressing(&ep, "announced");
        me.tell("stopped", "");
        me.hear("posted");
        me.die();
    }
    ep.probe(0, 1, patience()).unwrap();
    me.tell("announced", "");
    me.hear("stopped");
    let mut receive = ep.irecv(0, 1, shape.0.of(shape.empty()).unwrap()).unwrap();
    me.tell("posted", "");
    assert_fails(receive.wait(patience()), ErrorKind::PeerLost);
}
