//! A seeded job of 64 or more processes, in which ranks compute, stop, fail and come late.
//!
//! Every rank knows the whole plan. Each survivor must get every completed send in order, hear of
//! each failure once and after that rank's messages, and finish. `SPINWIRE_TEST_SEEDS=0..100` chooses
//! the seeds, and `SPINWIRE_TEST_RANKS` the size.

mod plan;

use std::env;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use plan::{Ending, Pause, Plan};
use rustix::process::{Signal, getpid, kill_process};
use spinwire::{ANY_SOURCE, ANY_TAG, Endpoint, ErrorKind, Rank};
use spinwire_tests::*;

const PEER_TIMEOUT: u64 = 4;

/// What a late guest sends to rank 0, which sends it back.
const VISIT: Message = Message::new(9, 3000);

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().expect(variable))
}

fn main() -> ExitCode {
    let seeds = env::var("SPINWIRE_TEST_SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").expect("SPINWIRE_TEST_SEEDS must be like 0..100");
    let ranks = number("SPINWIRE_TEST_RANKS").unwrap_or(64) as u32;
    let case = |seed: u64| {
        let case = Case::processes(format!("crowd::seed_{seed}"), ranks, play).with_deaths();
        case.set("test_seed", seed).set("peer_timeout", PEER_TIMEOUT * u64::from(slowdown()))
    };
    let together = Case::processes("crowd::collectives", ranks, collectives).with_deaths();
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let cases = seeds.map(case).chain([together]).collect();
    spinwire_tests::main(vec![Profile::new("shm", "shm")], cases)
}

/// All check every collective. Then one dies, and the rest go on without it.
fn collectives(me: &Member) {
    let (ep, victim) = (me.join(), me.size / 3);
    let counts = &[1, 300][..if slowdown() > 1 { 1 } else { 2 }];
    counts.iter().for_each(|&count| check_collectives(&ep.world(), count).unwrap());
    let way = match number("SPINWIRE_TEST_HOSTS") {
        Some(hosts) => format!("between {hosts} hosts"),
        None if me.profile.transport == "shm" => "go through shared memory".into(),
        None => "go by messages, since".into(),
    };
    assert!(ep.world().explain().unwrap().contains(&way), "{:?}", ep.world().explain());
    let neighbour = me.rank ^ 1;
    ep.sendrecv(neighbour, 1, &[0u8], neighbour, 1, &mut [0u8], patience()).unwrap();
    me.prove(&ep, neighbour);
    ep.barrier(patience()).unwrap();
    me.tell(&format!("ready-{}", me.rank), "");
    if me.rank == victim {
        (0..me.size).for_each(|rank| drop(me.hear_progressing(&ep, &format!("ready-{rank}"))));
        me.die();
    }
    let error = assert_fails(check_collectives(&ep.world(), 1), ErrorKind::PeerLost);
    assert_eq!(error.status().unwrap().source, victim, "{error}");
    let rest = ep.world().shrink(patience()).unwrap();
    assert!(rest.members().eq((0..me.size).filter(|&rank| rank != victim)));
    check_collectives(&rest, 1).unwrap();
}

fn play(me: &Member) {
    let plan = Plan::new(number("SPINWIRE_TEST_SEED").unwrap(), me.size);
    let (ep, part) = (me.join(), &plan.parts[me.rank as usize]);
    if me.rank == 0 {
        me.tell("address", ep.address().unwrap());
    }
    compute(part.late_by);
    if part.visits {
        let guest = me.standalone();
        let hub = guest.connect(&me.hear("address").parse().unwrap(), patience()).unwrap();
        guest.put(hub, VISIT);
        guest.get(hub, VISIT);
        me.prove(&guest, hub);
    }
    let start = |&(dest, message): &(Rank, Message)| match message.number % 5 {
        0 => (dest, Err(ep.isend_loan(dest, message.tag, ep.filled(message)).unwrap())),
        _ => (dest, Ok(ep.start(dest, message))),
    };
    let sends = Vec::from_iter(part.sends.iter().map(start));
    if part.ending == Ending::Close {
        receive_all(me, &ep, &plan);
    }
    for (dest, send) in sends {
        match send.map_or_else(|mut loan| loan.wait(patience()), |mut send| send.wait(patience())) {
            Ok(_) => me.prove(&ep, dest),
            Err(error) if plan.fails(dest) && error.kind() == ErrorKind::PeerLost => {}
            Err(error) => panic!("{error}"),
        }
    }
    me.pass();
    match part.ending {
        Ending::Close => ep.try_close().unwrap(),
        Ending::Abort => ep.abort().unwrap(),
        Ending::Panic => unwind_through(ep),
        Ending::Status => {
            ep.close();
            std::process::exit(3)
        }
        Ending::Kill => me.die(),
    }
}

/// Receives from any source, by tries that are too short for the long messages.
fn receive_all(me: &Member, ep: &Endpoint, plan: &Plan) {
    let (mut expected, part) = (plan.messages_for(me.rank), &plan.parts[me.rank as usize]);
    let mut unreported = Vec::from_iter((0..me.size).filter(|&rank| plan.fails(rank)));
    let mut visits = plan.parts.iter().filter(|part| part.visits && me.rank == 0).count();
    let (mut buffer, mut pause, mut heard_at) = (vec![0u8; LARGE], part.pause, Instant::now());
    while expected.iter().any(|left| !left.is_empty()) || !unreported.is_empty() || visits > 0 {
        // Short tries would take both cores from the ranks that are awaited.
        let timeout = Duration::from_micros(200).max(heard_at.elapsed() / 2);
        match ep.recv(ANY_SOURCE, ANY_TAG, &mut buffer, Some(timeout)) {
            Ok(status) if status.source >= me.size => {
                VISIT.check(status.source, status, &buffer);
                ep.put(status.source, VISIT);
                visits -= 1;
            }
            Ok(status) => {
                let message =
                    expected[status.source as usize].pop_front().expect("a surplus message");
                message.check(status.source, status, &buffer);
                take(std::mem::take(&mut pause));
            }
            Err(error) if error.kind() == ErrorKind::Timeout => {
                let is_stuck = Some(heard_at.elapsed()) > patience();
                assert!(
                    !is_stuck,
                    "no news of the losses {unreported:?}, or of a message: {error}"
                );
                continue;
            }
            Err(error) => {
                let lost = assert_fails(Err::<(), _>(error.clone()), ErrorKind::PeerLost)
                    .status()
                    .unwrap()
                    .source;
                let at = unreported.iter().position(|&rank| rank == lost);
                unreported
                    .remove(at.unwrap_or_else(|| panic!("a false or second report: {error}")));
                // A network's buffers end with a process that is killed.
                let may_lose = plan.parts[lost as usize].ending == Ending::Kill
                    && me.profile.transport != "shm";
                let left = std::mem::take(&mut expected[lost as usize]);
                assert!(
                    left.is_empty() || may_lose,
                    "{} completed sends are missing: {error}",
                    left.len()
                );
            }
        }
        heard_at = Instant::now();
    }
}

/// Makes no call for longer than `peer_timeout`, on a machine of the usual speed.
fn take(pause: Pause) {
    match pause {
        Pause::None => {}
        Pause::Compute => compute(1000 * PEER_TIMEOUT + 500),
        Pause::Stop => {
            // It goes on trying, in case this process has yet to stop.
            let script =
                format!("sleep {PEER_TIMEOUT}; while kill -CONT $PPID; do sleep 0.5; done");
            let mut waker = Command::new("sh").args(["-c", &script]).spawn().unwrap();
            kill_process(getpid(), Signal::STOP).unwrap();
            waker.kill().and_then(|()| waker.wait()).unwrap();
        }
    }
}
