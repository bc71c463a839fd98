//! What a message costs in each protocol is what the manual says.

use spinwire::Endpoint;
use spinwire_tests::*;

use crate::drivers::seen;
use crate::{on_fabric, tally};

const MANUAL: &str = include_str!("../../docs/verbs.md");

/// Credits and other upkeep add a little to each figure.
const UPKEEP: f64 = 0.2;

pub fn cases() -> Vec<Case> {
    let by_sends = |me: &Member, ep: &Endpoint| {
        for protocol in ["inline send", "copied send", "rendezvous by frames"] {
            measure(me, ep, protocol, false);
        }
        measure(me, ep, "rendezvous by write", false);
        measure(me, ep, "the same, registered buffers", true);
    };
    let by_ring = |me: &Member, ep: &Endpoint| measure(me, ep, "ring", false);
    let by_rails =
        |me: &Member, ep: &Endpoint| measure(me, ep, "two rails, registered buffers", true);
    let case = |name: &str, driver, body| {
        let case = Case::job(format!("costs::{name}"), 2, body).set("test_driver", driver);
        case.set("verbs_register_from", "64K")
    };
    vec![
        case("sends_and_writes", "bnxt_re", by_sends),
        // Sleeping closes the ring.
        case("ring", "mlx5", by_ring).set("wait", "spin"),
        on_fabric(&["rails"], case("rails", "bnxt_re", by_rails))
            .set("test_devices", "rxe0+rxe2,rxe1+rxe3"),
        case("memory_is_pinned_only_while_needed", "", pinned_only_while_needed),
        case("a_transfer_outlasts_its_registration", "", outlasts_its_registration),
    ]
}

fn measure(me: &Member, ep: &Endpoint, protocol: &str, is_registered: bool) {
    let row = MANUAL.lines().find_map(|line| line.strip_prefix(&format!("| {protocol} |")));
    let cells =
        row.unwrap().split('|').filter_map(|cell| cell.trim().replace(',', "").parse().ok());
    let cells: Vec<f64> = cells.collect();
    let (message, stated) = (Message::new(1, cells[0] as usize), &cells[1..]);
    let count = match message.len {
        ..=8192 => 128,
        8193..=131_072 => 32,
        _ => 4,
    };

    let mut plain = message.bytes().to_vec();
    let mut registered = is_registered.then(|| ep.register(plain.clone()));
    let buffer = registered.as_deref_mut().unwrap_or(&mut plain);
    let mut transfer = |count| {
        for _ in 0..count {
            if me.sends() {
                ep.send(1, 1, &*buffer, patience()).unwrap();
            } else {
                buffer.fill(UNTOUCHED);
                let status = ep.recv(0, 1, &mut *buffer, patience()).unwrap();
                message.check(0, status, buffer);
            }
        }
        // Completions are taken lazily.
        for _ in 0..3 {
            compute(20);
            ep.progress().unwrap();
        }
        let tally = tally(ep, me.peer());
        me.meet();
        [
            tally["work_requests"] as f64,
            tally["doorbells"] as f64,
            (tally["send_completions"] + tally["receive_completions"]) as f64,
            tally["bytes_copied"] as f64 / message.len as f64,
            tally["registrations"] as f64,
            seen().doorbells as f64,
        ]
    };
    // Credit grows, and a ring opens, with use.
    transfer(count / 2);
    let (before, after) = (transfer(count / 2), transfer(count));
    let ours = std::array::from_fn::<_, 6, _>(|at| (after[at] - before[at]) / f64::from(count));
    assert_eq!(ours[1], ours[5], "{protocol}: the driver has counted other doorbells");
    if me.receives() {
        return ep.send(0, 2, &ours[..], patience()).unwrap();
    }
    let mut theirs = [0f64; 6];
    ep.recv(1, 2, &mut theirs[..], patience()).unwrap();
    let measured: Vec<_> = ours.iter().zip(theirs).map(|(ours, theirs)| ours + theirs).collect();
    let agrees = measured.iter().zip(stated).all(|(one, other)| (one - other).abs() <= UPKEEP);
    assert!(agrees && stated.len() == 5, "{protocol}: {measured:?}, but the manual has {stated:?}");
}

fn pinned_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// A key dies with its transfer or its registration, and a later buffer at the same address is
/// not taken for the earlier one.
fn pinned_only_while_needed(me: &Member, ep: &Endpoint) {
    let (peer, idle) = (me.peer(), pinned_kib());
    for number in 0..2 {
        let message = Message::new(1, LARGE).numbered(number);
        let incoming = ep.register(message.buffer());
        assert!(pinned_kib() >= idle + (LARGE >> 10));
        let mut receive = ep.irecv(peer, 1, incoming).unwrap();
        ep.put(peer, message);
        let status = receive.wait(patience()).unwrap();
        message.check(peer, status, &receive.into_buffer().into_vec());
        assert_eq!(pinned_kib(), idle);

        let send = ep.start(peer, message);
        ep.get(peer, message);
        ep.finish([send]);
        assert_eq!(pinned_kib(), idle);
        ep.barrier(patience()).unwrap();
    }
    assert_eq!(tally(ep, peer)["registrations"], 6);
}

/// The other languages can end a registration while the peer holds its key for a transfer.
fn outlasts_its_registration(me: &Member, ep: &Endpoint) {
    let (message, idle) = (Message::new(1, LARGE), pinned_kib());
    if me.sends() {
        let send = ep.start(1, message);
        me.hear_progressing(ep, "announced");
        me.tell("computing", "");
        me.hear("ended");
        ep.finish([send]);
    } else {
        let buffer = message.buffer();
        // SAFETY: the request keeps these bytes where they are, and outlives the registration.
        let registration = unsafe { ep.raw().register(buffer[..].into()) }.unwrap();
        ep.probe(0, 1, patience()).unwrap();
        me.tell("announced", "");
        me.hear("computing");
        let mut receive = ep.irecv(0, 1, buffer).unwrap();
        assert_eq!(receive.test().unwrap(), None);
        drop(registration);
        assert!(pinned_kib() >= idle + (LARGE >> 10));
        me.tell("ended", "");
        let status = receive.wait(patience()).unwrap();
        message.check(0, status, &receive.into_buffer());
        assert_eq!((pinned_kib(), tally(ep, 0)["registrations"]), (idle, 0));
    }
    ep.barrier(patience()).unwrap();
}
