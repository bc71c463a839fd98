//! Ranks exchange checked, numbered messages and loans of every protocol, while guests join them and are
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
use spinwire::{
    ANY_TAG, Address, Endpoint, ErrorKind, LoanedMessage, PeerEventKind, Rank, Request,
};
use spinwire_tests::{Case, Checked, Member, Message, patience, scaled};

use crate::forking::fork;

const RANKS: u32 = 3;

/// How far one side's sends may run ahead of what it has received.
const LEAD: usize = 16;

/// Enough for the living peers, and soon used up if the dead kept their loans.
const POOL: usize = 24 << 20;

pub fn cases() -> Vec<Case> {
    // So few places for guests that each is used many times.
    let case =
        |name: &str| Case::job(name, RANKS, survive).set("guests", 24).set("loan_bytes", POOL);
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
    send: Option<Send<'a>>,
    /// `None` if the next message is to be received in place.
    receive: Option<Request<'a, Vec<u8>>>,
    /// The last message that was received in place.
    kept: Option<(Message, LoanedMessage)>,
}

enum Send<'a> {
    Plain(Request<'a, &'static [u8]>),
    Loan(Request<'a, ()>),
}

impl<'a> Talk<'a> {
    /// Each of these two says whether it took a step.
    fn send(&mut self, ep: &'a Endpoint, tag: u64, may_start: bool) -> spinwire::Result<bool> {
        let ended = match &mut self.send {
            Some(Send::Plain(send)) => send.test()?,
            Some(Send::Loan(send)) => send.test()?,
            None if may_start && self.sent < self.received + LEAD => {
                let next = message(tag, self.sent);
                self.send = Some(match self.sent % 3 == 1 && next.len <= 400_000 {
                    true => Send::Loan(ep.isend_loan(self.peer, tag, ep.filled(next))?),
                    false => Send::Plain(ep.start(self.peer, next)),
                });
                return Ok(true);
            }
            None => None,
        };
        if ended.is_some() {
            (self.send, self.sent) = (None, self.sent + 1);
        }
        Ok(ended.is_some())
    }

    fn receive(&mut self, ep: &'a Endpoint) -> spinwire::Result<bool> {
        let found = match &mut self.receive {
            Some(receive) => receive.test()?,
            None => ep.try_probe(self.peer, ANY_TAG)?,
        };
        let Some(status) = found else { return Ok(false) };
        let tag = *self.their_tag.get_or_insert(status.tag);
        let wanted = message(tag, self.received);
        if let Some(receive) = self.receive.take() {
            wanted.arrives(self.peer, receive);
        } else if let Some((old, got)) =
            self.kept.replace((wanted, ep.get_in_place(self.peer, wanted)))
        {
            old.check(self.peer, got.status(), &got);
        }
        self.received += 1;
        // Receiving in place blocks, so it is not for a peer that may be stopped.
        let is_host = self.peer < RANKS || ep.size() == 1;
        if !is_host || self.received % 4 != 1 {
            self.receive = Some(ep.post(self.peer, ANY_TAG, message(tag, self.received).len));
        }
        Ok(true)
    }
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
        self.all.push(Talk {
            peer,
            their_tag: None,
            sent: 0,
            received: 0,
            send: None,
            receive,
            kept: None,
        });
    }

    fn among_ranks(&self) -> impl Iterator<Item = &Talk<'_>> {
        self.all.iter().filter(|talk| talk.peer < RANKS)
    }

    /// Takes what steps it can, and naps if there are none.
    fn step(&mut self) {
        let (ep, mut moved) = (self.ep, false);
        let is_guest = |peer, kind| kind == ErrorKind::PeerLost && peer >= ep.size();
        // A talk ends once its peer is gone and all that it had sent has been received.
        self.all.retain_mut(|talk| {
            let steps = [talk.send(ep, self.tag, self.is_sending), talk.receive(ep)];
            for step in &steps {
                match step {
                    Ok(has_moved) => moved |= has_moved,
                    Err(error) => assert!(is_guest(talk.peer, error.kind()), "{error}"),
                }
            }
            steps[1].is_ok()
        });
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
    for rank in me.others() {
        (0..8).for_each(|_| _ = ep.swap_loans(rank, Message::new(0, 8)));
    }
    ep.barrier(patience()).unwrap();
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
    ep.loan(POOL, patience()).expect("every loan comes back");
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
