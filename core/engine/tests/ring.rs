//! The shared-memory ring against a plain queue, and against a peer that scribbles on it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::NonNull;

use fastrand::Rng;
use spinwire_engine::ring::{
    Bypass, CacheHints, Channel, Corrupt, INLINE_PAYLOAD, Layout, Region, Side,
};
use spinwire_engine::wire::Header;
use spinwire_engine::{Destination, Source};
use zerocopy::transmute;

type Frame = (Header, Vec<u8>);

#[derive(Clone, PartialEq)]
#[repr(align(64))]
struct Line([u8; 64]);

/// Zeroed lines on each side of a region, as many as the longest payload could reach.
const GUARD_LINES: usize = 64;

thread_local! {
    /// A clock that has been read so many times, and how long it makes a load seem.
    static READINGS: Cell<u64> = const { Cell::new(0) };
    static LOAD_TICKS: Cell<u64> = const { Cell::new(0) };
    static BYPASSED: Cell<usize> = const { Cell::new(0) };
}

/// Reading its clock costs more than a far load does. Every third reading follows a load.
const BYPASS: Bypass = Bypass {
    from_bytes: 512,
    copy: |mut to, from| {
        assert!(to.as_ptr().addr().is_multiple_of(64));
        BYPASSED.set(BYPASSED.get() + 1);
        to.fill(from);
    },
    clock: || {
        READINGS.set(READINGS.get() + 1);
        READINGS.get() * 500 + READINGS.get() / 3 * LOAD_TICKS.get()
    },
    far_ticks: 200,
};

struct Shared {
    lines: Vec<Line>,
    start: NonNull<u8>,
    layout: Layout,
    ends: [Channel; 2],
}

impl Shared {
    fn new(slots: u32, data_bytes: u32) -> Self {
        Self::with_baton(slots, data_bytes, 0)
    }

    fn with_baton(slots: u32, data_bytes: u32, baton_bytes: u32) -> Self {
        let layout = Layout::new(slots, data_bytes).unwrap();
        let mut lines = vec![Line([0; 64]); layout.bytes() / 64 + 2 * GUARD_LINES];
        let start = NonNull::new(lines.as_mut_ptr().wrapping_add(GUARD_LINES)).unwrap().cast();
        // SAFETY: the lines are aligned, and are kept as long as the channels.
        let region = unsafe { Region::new(start, layout.bytes()) };
        let mut hints = CacheHints::default();
        (hints.prefetch_bytes, hints.demote_bytes, hints.bypass) = (256, 128, Some(BYPASS));
        (hints.claims_slots, hints.baton_bytes) = (true, baton_bytes);
        let ends =
            [Side::First, Side::Second].map(|side| Channel::new(region, layout, side, hints));
        Self { lines, start, layout, ends }
    }

    fn random(rng: &mut Rng) -> Self {
        Self::with_baton(1 << rng.u32(1..6), 1 << rng.u32(8..14), rng.u32(..3000))
    }

    fn word(&mut self, index: usize) -> &mut u64 {
        assert!(index < self.layout.bytes() / 8);
        // SAFETY: it is in bounds, and no channel runs during the borrow.
        unsafe { self.start.cast().add(index).as_mut() }
    }

    /// The lines that are not all zero.
    fn lines_touched(&self) -> Vec<usize> {
        (0..self.lines.len()).filter(|&at| self.lines[at] != Line([0; 64])).collect()
    }
}

fn frame(rng: &mut Rng, limit: usize) -> Frame {
    let any = rng.usize(..=limit);
    let len = rng.choice([0, 8, 9, INLINE_PAYLOAD, INLINE_PAYLOAD + 1, limit, any, any]).unwrap();
    let mut payload = vec![0; len];
    rng.fill(&mut payload);
    (transmute!(rng.u128(..)), payload)
}

fn send(channel: &mut Channel, (header, payload): &Frame) -> bool {
    channel.send(*header, Source::from(&payload[..]))
}

fn receive(channel: &mut Channel) -> Option<Frame> {
    let mut frame = None;
    let found = channel.receive(|header, payload| {
        let mut bytes = vec![0; payload.len()];
        Destination::from(&mut bytes[..]).fill(payload);
        frame = Some((header, bytes));
    });
    assert_eq!(found, Ok(frame.is_some()));
    channel.publish_progress();
    frame
}

/// Each run passes the point where positions wrap, which is 128 lines and 64 KiB from the start.
#[test]
fn frames_arrive_whole_and_in_order() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut shared = Shared::random(&mut rng);
        let mut in_flight = [VecDeque::new(), VecDeque::new()];
        let eagerness = rng.u8(3..8);
        for _ in 0..20_000 {
            let side = rng.usize(..2);
            let end = &mut shared.ends[side];
            if rng.u8(..10) < eagerness {
                let frame = frame(&mut rng, shared.layout.payload_limit());
                match send(end, &frame) {
                    true => in_flight[side].push_back(frame),
                    false => assert!(!in_flight[side].is_empty(), "seed {seed}: full when empty"),
                }
            } else {
                assert_eq!(end.has_frame(), !in_flight[1 - side].is_empty(), "seed {seed}");
                assert_eq!(receive(end), in_flight[1 - side].pop_front(), "seed {seed}");
            }
        }
    }
}

#[test]
fn request_and_reply_share_one_line() {
    let mut shared = Shared::new(8, 256);
    for turn in 0..100 {
        let frame = (Header::default(), vec![turn as u8; INLINE_PAYLOAD]);
        assert!(send(&mut shared.ends[turn % 2], &frame));
        assert_eq!(receive(&mut shared.ends[1 - turn % 2]), Some(frame));
    }
    assert_eq!(shared.lines_touched().len(), 1);
}

#[test]
fn long_requests_and_replies_share_their_lines_too() {
    let mut shared = Shared::with_baton(8, 4096, 1024);
    for turn in 0..100 {
        let frame = (Header::default(), vec![turn as u8 + 1; 1024]);
        assert!(send(&mut shared.ends[turn % 2], &frame));
        assert_eq!(receive(&mut shared.ends[1 - turn % 2]), Some(frame));
    }
    assert_eq!(shared.lines_touched().len(), 1 + 1024 / 64);
}

#[test]
fn two_of_the_shortest_frames_share_a_line() {
    let (mut shared, frame) = (Shared::new(8, 256), (Header::default(), vec![1; 8]));
    let sent = (0..).take_while(|_| send(&mut shared.ends[1], &frame)).count();
    assert_eq!((sent, shared.lines_touched().len()), (16, 8));
}

/// The second half of a line holds a payload in one lap, and a stamp in the next.
#[test]
fn an_old_payload_never_passes_for_a_stamp() {
    let short = (Header::default(), vec![1; 8]);
    let lap = |shared: &mut Shared, frame: &Frame, frames| {
        for _ in 0..frames {
            assert!(send(&mut shared.ends[1], frame));
            assert_eq!(receive(&mut shared.ends[0]).as_ref(), Some(frame));
            assert!(!shared.ends[0].has_frame());
        }
    };
    let mut model = Shared::new(2, 256);
    lap(&mut model, &short, 4 + 2);
    let first = model.lines_touched().into_iter().rev().nth(1).unwrap();
    let mut forgery = (Header::default(), vec![0; INLINE_PAYLOAD]);
    forgery.1[8..].copy_from_slice(&model.lines[first].0[32..]);
    assert_ne!(forgery.1[8..16], [0; 8]);

    let mut shared = Shared::new(2, 256);
    lap(&mut shared, &forgery, 2);
    lap(&mut shared, &short, 2);
}

#[test]
fn a_payload_in_pieces_is_copied_whole_or_stays() {
    let mut shared = Shared::with_baton(8, 256 << 10, 64 << 10);
    std::thread::scope(|scope| {
        for (side, end) in shared.ends.iter_mut().enumerate() {
            scope.spawn(move || {
                let (mut rng, mut buffer) = (Rng::with_seed(1), vec![0; 64 << 10]);
                for turn in 0..600 {
                    let (mut payload, polls) =
                        (vec![0; rng.usize(16_000..=64 << 10)], rng.u32(1..200));
                    rng.fill(&mut payload);
                    if turn % 2 == side {
                        assert!(send(end, &(Header::default(), payload)));
                        continue;
                    }
                    let mut room = Destination::from(&mut buffer[..]);
                    let len = loop {
                        match end.copy_soon_if(polls, true, &mut room, |_, len| Some(len)) {
                            Some(len) => break len,
                            None => std::thread::yield_now(),
                        }
                    };
                    assert!(buffer[..len] == payload, "turn {turn}");
                }
            });
        }
    });
}

#[test]
fn a_writer_that_stops_between_pieces_leaves_no_frame_yet() {
    const TO_COME: u64 = 2 << 58;
    let mut shared = Shared::with_baton(8, 256 << 10, 64 << 10);
    let (frame, mut buffer) = ((Header::default(), vec![7; 64 << 10]), vec![0; 64 << 10]);
    assert!(send(&mut shared.ends[0], &frame));
    *shared.word(0) ^= TO_COME;
    for (may_spoil, copied) in [(false, 0), (true, 32 << 10)] {
        let mut room = Destination::from(&mut buffer[..]);
        assert_eq!(shared.ends[1].copy_soon_if(3, may_spoil, &mut room, |_, len| Some(len)), None);
        assert_eq!(buffer.iter().filter(|&&byte| byte == 7).count(), copied);
        assert!(!shared.ends[1].has_frame());
    }
    *shared.word(0) ^= TO_COME;
    assert_eq!(receive(&mut shared.ends[1]), Some(frame));
}

#[test]
fn only_long_payloads_for_a_far_reader_bypass_the_caches() {
    const FRAMES: usize = 200;
    let (mut shared, mut rng) = (Shared::new(8, 4096), Rng::with_seed(1));
    let mut bypassed = |load_ticks, len| {
        LOAD_TICKS.set(load_ticks);
        for count in 0..2 * FRAMES {
            // The first half gives the writer time to notice.
            if count == FRAMES {
                BYPASSED.set(0);
            }
            let frame = (Header::default(), (0..len).map(|_| rng.u8(..)).collect());
            assert!(send(&mut shared.ends[0], &frame));
            assert_eq!(receive(&mut shared.ends[1]), Some(frame));
        }
        BYPASSED.get()
    };
    assert_eq!(bypassed(200, 1000), 0);
    assert_eq!(bypassed(201, 1000), FRAMES);
    assert_eq!(bypassed(201, 512), FRAMES);
    assert_eq!(bypassed(201, 511), 0);
    assert_eq!(bypassed(100, 1000), 0);
}

#[test]
fn two_threads_stream_both_ways() {
    const FRAMES: usize = 20_000;
    let mut shared = Shared::new(32, 4096);
    std::thread::scope(|scope| {
        for (side, end) in (0..).zip(&mut shared.ends) {
            let frames = |seed| {
                let mut rng = Rng::with_seed(seed);
                (0..FRAMES).map(move |_| frame(&mut rng, 1024)).peekable()
            };
            let (mut mine, mut theirs) = (frames(side), frames(1 - side));
            scope.spawn(move || {
                while mine.peek().is_some() || theirs.peek().is_some() {
                    while mine.next_if(|frame| send(end, frame)).is_some() {}
                    while let Some(frame) = receive(end) {
                        assert_eq!(Some(frame), theirs.next());
                    }
                    std::thread::yield_now();
                }
            });
        }
    });
}

#[test]
fn scribbles_cause_no_panic_and_no_access_out_of_bounds() {
    let mut corruptions = 0;
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let mut shared = Shared::random(&mut rng);
        let (bytes, limit) = (shared.layout.bytes(), shared.layout.payload_limit());
        let region = shared.start.addr().get()..=shared.start.addr().get() + bytes;
        for _ in 0..500 {
            let end = &mut shared.ends[rng.usize(..2)];
            match rng.u8(..16) {
                0..8 => _ = send(end, &frame(&mut rng, limit)),
                8..15 => {
                    let found = end.receive(|_, payload| {
                        let start = payload.as_ptr().addr();
                        assert!(
                            region.contains(&start) && region.contains(&(start + payload.len()))
                        );
                    });
                    corruptions += u32::from(found == Err(Corrupt));
                    end.publish_progress();
                }
                _ => {
                    // Stamps and positions start half a line. A near miss gets further than noise.
                    let halves = if rng.bool() { 20 } else { bytes / 32 };
                    let word = shared.word(rng.usize(..halves) * 4);
                    let (noise, nudge) = (rng.u64(..), rng.u64(..40) << 32 | rng.u64(..9000));
                    let lies = [noise, *word ^ 1 << rng.u32(..64), word.wrapping_add(nudge)];
                    *word = rng.choice(lies).unwrap();
                }
            }
        }
        let inside = GUARD_LINES..GUARD_LINES + bytes / 64;
        assert!(shared.lines_touched().iter().all(|line| inside.contains(line)), "seed {seed}");
    }
    assert!(corruptions > 0);
}

#[test]
fn a_request_to_be_woken_is_answered_once() {
    let Shared { ends: [sleeper, waker], lines: _kept, .. } = Shared::new(2, 256);
    let (sleeper, waker) = (sleeper.attention(), waker.attention());
    for _ in 0..2 {
        assert!(!waker.peer_needs_waking());
        sleeper.request_waking();
        assert!(waker.peer_needs_waking() && !waker.peer_needs_waking());
        sleeper.request_waking();
        sleeper.withdraw_request();
        assert!(!waker.peer_needs_waking());
        sleeper.require_fences();
    }
}
