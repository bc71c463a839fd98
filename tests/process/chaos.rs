//! Ranks exchange checked, numbered messages of every protocol, while guests join them and are
//! killed at random moments: connecting, copying, asleep, stopped or closing.
//!
//! `SPINWIRE_TEST_KILLS` sets the number of kills and `SPINWIRE_TEST_SEED` their timing. With
//! `SPINWIRE_TEST_REPORT`, each rank adds a line of figures to that file.

use std::io::Write;
use std::time::{Duration, Instant};
use std::{env, fs};

use fastrand::Rng;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use spinwire::{ANY_TAG, Address, Endpoint, ErrorKind, PeerEventKind, Rank, Request};
use spinwire_tests::{Case, Checked, Member, Message, patience, scaled};

use crate::forking::fork;

const RANKS: u32 = 3;

/// How far one side's sends may run ahead of what it has received.
const LEAD: usize = 16;

pub fn cases() -> Vec<Case> {
    // So few places for guests that each is used many times.
    let case = |name: &str| Case::job(name, RANKS, survive).set("guests", 24);
    vec![case("chaos::kills"), case("chaos::kills_with_small_pools").pools(8, 8192)]
}

fn variable(name: &str) -> Option<usize> {
    env::var(name).ok().map(|value| value.parse().expect(name))
}

/// A guest's tag says whose child it is.
fn message(tag: u64, number: usize) -> Message {
    let len =
        if number % 5 == 3 { 50_000 << (number % 6) } else { Message::mixed(tag, number).len };
    Message { tag, len, number }
}

/// The two streams between us and one peer.
struct Talk<'a> {
    peer: Rank,
    their_tag: Option<u64>,
    sent: usize,
    received: usize,
    send: Option<Request<'a, &'static [u8]>>,
    /// `None` once the peer is gone and all that it had sent has been received.
    receive: Option<Request<'a, Vec<u8>>>,
}

struct Talks<'a> {
    ep: &'a Endpoint,
    tag: u64,
    all: Vec<Talk<'a>>,
    is_sending: bool,
}

impl Talks<'_> {
    fn add(&mut self, peer: Rank) {
        let receive = Some(self.ep.post(peer, ANY_TAG, message(0, 0).len));
        self.all.push(Talk { peer, their_tag: None, sent: 0, received: 0, send: None, receive });
    }

    fn among_ranks(&self) -> impl Iterator<Item = &Talk<'_>> {
        self.all.iter().filter(|talk| talk.peer < RANKS)
    }

    /// Takes what steps it can, and naps if there are none.
    fn step(&mut self) {
        let (ep, mut moved) = (self.ep, false);
        let is_guest = |peer, kind| kind == ErrorKind::PeerLost && peer >= ep.size();
        for talk in &mut self.all {
            match talk.send.as_mut().map(Request::test) {
                Some(Ok(Some(_))) => (talk.send, talk.sent, moved) = (None, talk.sent + 1, true),
                Some(Err(error)) => assert!(is_guest(talk.peer, error.kind()), "{error}"),
                None if self.is_sending && talk.sent < talk.received + LEAD => {
                    talk.send = Some(ep.start(talk.peer, message(self.tag, talk.sent)));
                    moved = true;
                }
                _ => {}
            }
            let Some(mut receive) = talk.receive.take() else { continue };
            talk.receive = match receive.test() {
                Ok(None) => Some(receive),
                Ok(Some(status)) => {
                    let tag = *talk.their_tag.get_or_insert(status.tag);
                    message(tag, talk.received).arrives(talk.peer, receive);
                    (talk.received, moved) = (talk.received + 1, true);
                    Some(ep.post(talk.peer, ANY_TAG, message(tag, talk.received).len))
                }
                Err(error) if is_guest(talk.peer, error.kind()) => None,
                Err(error) => panic!("{error}"),
            };
        }
        self.all.retain(|talk| talk.receive.is_some());
        if !moved && ep.arm().unwrap() {
            let nap = Timespec { tv_sec: 0, tv_nsec: 200_000 };
            poll(&mut [PollFd::new(&ep.fd().unwrap(), PollFlags::IN)], Some(&nap)).unwrap();
        }
    }

    /// Serves everyone until `is_over`.
    #[track_caller]
    fn serve(&mut self, what: &str, mut is_over: impl FnMut(&Self) -> bool) {
        let start = Instant::now();
        loop {
            while let Some(event) = self.ep.try_peer_event().unwrap() {
                if event.kind == PeerEventKind::Connected && event.rank >= self.ep.size() {
                    self.add(event.rank);
                }
            }
            if is_over(self) {
                return;
            }
            self.step();
            assert!(Some(start.elapsed()) < patience(), "{what}: {}", self.ep.dump().unwrap());
        }
    }
}

/// A guest's life, which ends sooner than this if it is killed first.
fn visit(me: &Member, hosts: &[Address], rng: &mut Rng) -> ! {
    let ep = me.standalone();
    let mut talks =
        Talks { ep: &ep, tag: (RANKS + me.rank).into(), all: Vec::new(), is_sending: true };
    hosts.iter().for_each(|host| talks.add(ep.raw().add_peer(host).unwrap()));
    (0..1 << rng.u32(..12)).for_each(|_| talks.step());
    match rng.u32(..3) {
        0 => ep.close(),
        1 => _ = ep.probe(0, 0, patience()),
        _ => {}
    }
    // SAFETY: it only ends the process, running none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}

fn kill(guest: Pid) {
    kill_process(guest, Signal::KILL).unwrap();
    let (_, status) = waitpid(Some(guest), WaitOptions::empty()).unwrap().unwrap();
    let is_expected =
        status.terminating_signal() == Some(libc::SIGKILL) || status.exit_status() == Some(0);
    assert!(is_expected, "a guest ended by itself: {status:?}");
}

/// The descriptors and shared mappings of this process.
fn holdings() -> (usize, usize) {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    (fs::read_dir("/proc/self/fd").unwrap().count(), maps.matches("memfd:spinwire").count())
}

fn survive(me: &Member, ep: &Endpoint) {
    me.tell(&format!("address-{}", me.rank), ep.address().unwrap());
    ep.fd().unwrap();
    let before = holdings();
    me.meet();
    let hosts =
        Vec::from_iter((0..RANKS).map(|rank| me.hear(&format!("address-{rank}")).parse().unwrap()));
    let mut rng = Rng::with_seed(
        (variable("SPINWIRE_TEST_SEED").unwrap_or(1) as u64) << 8 | u64::from(me.rank),
    );
    let mut talks = Talks { ep, tag: me.rank.into(), all: Vec::new(), is_sending: true };
    me.others().for_each(|rank| talks.add(rank));

    let kills = variable("SPINWIRE_TEST_KILLS").unwrap_or(scaled(36)).div_ceil(RANKS as usize);
    let (own_guest, mut slowest) = (Some(u64::from(RANKS + me.rank)), Duration::ZERO);
    for _ in 0..kills {
        let mut their_rng = rng.fork();
        let guest = fork().unwrap_or_else(|| visit(me, &hosts, &mut their_rng));
        // From before it has started until well into its streams.
        let doom = Instant::now() + Duration::from_micros(rng.u64(500..1000) << rng.u32(..8));
        talks.serve("a guest's life", |_| Instant::now() >= doom);
        if rng.u8(..4) == 0 {
            kill_process(guest, Signal::STOP).unwrap();
            let goals = Vec::from_iter(talks.among_ranks().map(|talk| talk.received + 2));
            talks.serve("the ranks' messages, beside a stopped guest", |talks| {
                talks.among_ranks().zip(&goals).all(|(talk, &goal)| talk.received >= goal)
            });
        }
        let killed = Instant::now();
        kill(guest);
        talks.serve("news of a death", |talks| {
            talks.all.iter().all(|talk| talk.their_tag != own_guest)
        });
        slowest = slowest.max(killed.elapsed());
    }

    let agree = |talks: &mut Talks, topic: &str| {
        me.tell(&format!("{topic}-{}", me.rank), "");
        talks.serve(topic, |_| {
            me.others().all(|rank| me.heard(&format!("{topic}-{rank}")).is_some())
        });
    };
    agree(&mut talks, "killed");
    talks.is_sending = false;
    talks.serve("the last sends", |talks| {
        talks.all.iter().all(|talk| talk.peer < RANKS && talk.send.is_none())
    });
    for talk in &talks.all {
        me.tell(&format!("sent-{}-{}", me.rank, talk.peer), talk.sent);
    }
    agree(&mut talks, "sent");
    let has_all = |talk: &Talk| {
        talk.peer < RANKS
            && me.hear(&format!("sent-{}-{}", talk.peer, me.rank)) == talk.received.to_string()
    };
    talks.serve("the last messages", |talks| talks.all.iter().all(has_all) && holdings() == before);
    assert!(talks.all.iter().all(|talk| talk.received > 0));
    drop(talks);
    let dump = ep.dump().unwrap();
    assert!(dump.contains(": 0 of") && dump.lines().count() == 1, "{dump}");

    if let Some(path) = env::var_os("SPINWIRE_TEST_REPORT") {
        let received = ep.counters().unwrap().messages_received;
        let line = format!(
            "{}: {kills} kills, {received} messages checked, slowest news {slowest:?}\n",
            me.profile.name
        );
        fs::File::options()
            .append(true)
            .create(true)
            .open(path)
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }
}
