//! No wake-up is lost, in the library's own waits or on its descriptor.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{Timespec, epoll};
use spinwire::{Endpoint, ErrorKind, FOREVER, Request, Status};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::job("sleeping::waits_are_woken", 2, waits_are_woken),
        Case::job("sleeping::sender_is_woken_by_room", 2, sender_is_woken_by_room),
        Case::job("sleeping::epoll", 2, with_epoll).unlinked(),
        Case::job("sleeping::epoll_without_room", 2, with_epoll).unlinked().pools(0, 0),
        Case::processes("sleeping::epoll_beside_a_thread", 2, beside_a_thread),
        Case::processes("sleeping::epoll_is_quiet_until_a_death", 2, quiet_until_a_death)
            .with_deaths(),
    ]
}

/// Pauses of every scale, so that messages come while the peer spins, falls asleep and sleeps.
fn pause(random: &mut fastrand::Rng, longest_power: u32) {
    let most = 1 << random.u32(8..=longest_power);
    let (start, time) = (Instant::now(), Duration::from_nanos(random.u64(..most)));
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}

/// These waits have no timeout to rescue them.
fn waits_are_woken(me: &Member, ep: &Endpoint) {
    let (peer, mut random) = (me.peer(), fastrand::Rng::with_seed(me.rank.into()));
    let mut buffer = vec![0u8; LARGE];
    for message in (0..scaled(600)).map(|number| Message::mixed(1, number)) {
        pause(&mut random, 22);
        if message.number % 2 == me.rank as usize {
            ep.send(peer, 1, message.bytes(), FOREVER).unwrap();
        } else {
            let status = ep.recv(peer, 1, &mut buffer[..], FOREVER).unwrap();
            message.check(peer, status, &buffer);
        }
    }
}

fn sender_is_woken_by_room(me: &Member, ep: &Endpoint) {
    for (count, len) in [(scaled(30_000), 8), (scaled(1000), 8000)] {
        for message in (0..count).map(|number| Message::new(1, len).numbered(number)) {
            if me.sends() {
                ep.send(1, 1, message.bytes(), FOREVER).unwrap();
            } else {
                if message.number % count.div_ceil(3) == 0 {
                    compute(15);
                }
                ep.get(0, message);
            }
        }
    }
}

/// An event loop that sleeps only on the endpoint's descriptor.
struct EventLoop<'a> {
    ep: &'a Endpoint,
    epoll: OwnedFd,
    sleeps: usize,
}

impl<'a> EventLoop<'a> {
    fn new(ep: &'a Endpoint) -> Self {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let data = epoll::EventData::new_u64(0);
        epoll::add(&epoll, ep.fd().unwrap(), data, epoll::EventFlags::IN).unwrap();
        Self { ep, epoll, sleeps: 0 }
    }

    fn is_woken_within(&mut self, timeout: Duration) -> bool {
        self.sleeps += 1;
        let (mut events, timeout) = ([MaybeUninit::uninit()], Timespec::try_from(timeout).unwrap());
        !epoll::wait(&self.epoll, &mut events, Some(&timeout)).unwrap().0.is_empty()
    }

    #[track_caller]
    fn wait<B>(&mut self, request: &mut Request<'_, B>) -> spinwire::Result<Status> {
        loop {
            if let Some(status) = request.test()? {
                return Ok(status);
            }
            if self.ep.arm().unwrap() {
                assert!(self.is_woken_within(patience().unwrap()), "a wake-up was lost");
            }
        }
    }
}

/// Another thread ends the request between the loop's last look and its call of `arm`.
fn beside_a_thread(me: &Member) {
    let (ep, message) = (me.join().into_shared(), Message::new(1, 8));
    me.link(&ep);
    if me.sends() {
        me.hear_progressing(&ep, "looked");
        [1, 2].into_iter().for_each(|tag| ep.put(1, Message { tag, ..message }));
        me.hear_progressing(&ep, "armed");
    } else {
        let mut receive = ep.post(0, 1, 8);
        assert_eq!(receive.test().unwrap(), None);
        me.tell("looked", "");
        std::thread::scope(|scope| _ = scope.spawn(|| ep.get(0, Message { tag: 2, ..message })));
        assert!(!ep.arm().unwrap());
        message.arrives(0, receive);
        me.tell("armed", "");
    }
    me.prove(&ep, me.peer());
}

fn with_epoll(me: &Member, ep: &Endpoint) {
    let (peer, mut random) = (me.peer(), fastrand::Rng::with_seed(me.rank.into()));
    let mut events = EventLoop::new(ep);
    for message in (0..scaled(2000).max(20)).map(|number| Message::mixed(1, number)) {
        pause(&mut random, 16);
        if message.number % 2 == me.rank as usize {
            events.wait(&mut ep.start(peer, message)).unwrap();
        } else {
            let mut receive = ep.post(peer, 1, message.len);
            events.wait(&mut receive).unwrap();
            message.arrives(peer, receive);
        }
    }
    assert!(events.sleeps > 0, "arming never allowed a sleep");
}

/// Whether `tests/ofi/descriptor.c` has shown that the libfabric provider has no descriptor that
/// fits under an event loop. Then the loop must be made first, and is woken all the time.
fn provider_is_restless() -> bool {
    std::env::var("SPINWIRE_TEST_EPOLL_DEPTH").is_ok_and(|depth| depth.parse::<i32>().unwrap() < 3)
}

fn quiet_until_a_death(me: &Member) {
    let (ep, peer, is_restless) = (me.join(), me.peer(), provider_is_restless());
    let early = is_restless.then(|| EventLoop::new(&ep));
    let send = ep.start(peer, Message::new(1, 8));
    ep.get(peer, Message::new(1, 8));
    ep.finish([send]);
    me.prove(&ep, peer);
    if me.sends() {
        me.hear_progressing(&ep, "quiet");
        me.die();
    }
    let mut events = early.unwrap_or_else(|| EventLoop::new(&ep));
    let (mut receive, moment) = (ep.post(0, 2, 8), Duration::from_millis(20));
    me.until_progressing(&ep, "the descriptor to settle", || {
        (ep.arm().unwrap() && events.is_woken_within(moment) == is_restless).then_some(())
    });
    me.tell("quiet", "");
    assert_fails(events.wait(&mut receive), ErrorKind::PeerLost);
}
