//! Checks the ring and its sleep/wake code under the memory model. `tests/run loom` runs it.
#![cfg(loom)]

use loom::thread::{spawn, yield_now};
use spinwire_engine::ring::{CacheHints, Channel, INLINE_PAYLOAD, Layout, Region, Side};
use spinwire_engine::wire::Header;
use spinwire_engine::{Destination, Source};
use zerocopy::{IntoBytes, transmute};

const SHORT: usize = INLINE_PAYLOAD;
const IN_BATON: usize = 48;
const LONG: usize = 64;

fn pair(slots: u32, has_membarrier: bool) -> [Channel; 2] {
    let layout = Layout::new(slots, 256).unwrap();
    let region = Region::model(layout.bytes(), has_membarrier);
    let ends = [Side::First, Side::Second].map(|side| {
        let mut hints = CacheHints::default();
        hints.baton_bytes = IN_BATON as u32;
        Channel::new(region.clone(), layout, side, hints)
    });
    if !has_membarrier {
        ends[0].attention().require_fences();
    }
    ends
}

fn try_send(channel: &mut Channel, number: u8, len: usize) -> bool {
    channel.send(transmute!([number; 16]), Source::from(&[number; LONG][..len]))
}

fn send(channel: &mut Channel, number: u8, len: usize) {
    while !try_send(channel, number, len) {
        yield_now();
    }
}

fn expect(channel: &mut Channel, number: u8, len: usize) {
    let check = |header: Header, payload: Source<'_>| {
        let mut bytes = [0; LONG];
        let copied = Destination::from(&mut bytes[..]).fill(payload);
        assert_eq!(header.as_bytes(), [number; 16]);
        assert_eq!(bytes[..copied], [number; LONG][..len]);
    };
    while !channel.receive(check).unwrap() {
        yield_now();
    }
    channel.publish_progress();
}

fn stream(slots: u32, lens: &'static [usize]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(move || {
        let [mut writer, mut reader] = pair(slots, true);
        let writing =
            spawn(move || (1..).zip(lens).for_each(|(n, &len)| send(&mut writer, n, len)));
        (1..).zip(lens).for_each(|(number, &len)| expect(&mut reader, number, len));
        writing.join().unwrap();
    });
}

#[test]
fn the_baton_keeps_its_place_and_slots_are_reused() {
    stream(2, &[SHORT; 4]);
}

#[test]
fn the_baton_follows_a_frame_in_the_ring() {
    stream(2, &[LONG, SHORT, SHORT]);
}

#[test]
fn frames_share_a_line_or_skip_the_rest_of_it() {
    stream(2, &[8, 8, 8, 8, SHORT, 8]);
}

#[test]
fn the_data_ring_is_reused() {
    stream(8, &[LONG; 5]);
}

#[test]
fn the_baton_goes_to_and_fro() {
    loom::model(|| {
        let [mut client, mut server] = pair(2, true);
        let serving = spawn(move || {
            expect(&mut server, 1, IN_BATON);
            send(&mut server, 2, IN_BATON);
            expect(&mut server, 3, SHORT);
            expect(&mut server, 4, SHORT);
        });
        send(&mut client, 1, IN_BATON);
        expect(&mut client, 2, IN_BATON);
        send(&mut client, 3, SHORT);
        send(&mut client, 4, SHORT);
        serving.join().unwrap();
    });
}

#[test]
fn a_sleeping_reader_misses_no_frame() {
    for (has_membarrier, len) in [(true, SHORT), (true, LONG), (false, SHORT), (false, LONG)] {
        loom::model(move || {
            let [mut writer, reader] = pair(2, has_membarrier);
            let writing = spawn(move || {
                send(&mut writer, 1, len);
                writer.attention().peer_needs_waking()
            });
            // An earlier nap, whose end may race with the writer.
            reader.attention().request_waking();
            reader.attention().withdraw_request();
            reader.attention().request_waking();
            let sleeps = !reader.has_frame();
            let wakes = writing.join().unwrap();
            assert!(wakes || !sleeps, "a lost wake-up");
        });
    }
}

#[test]
fn a_sleeping_writer_misses_no_room() {
    for has_membarrier in [true, false] {
        loom::model(move || {
            let [mut reader, mut writer] = pair(2, has_membarrier);
            while try_send(&mut writer, 1, SHORT) {}
            let reading = spawn(move || {
                expect(&mut reader, 1, SHORT);
                reader.attention().peer_needs_waking()
            });
            writer.attention().request_waking();
            let sleeps = !try_send(&mut writer, 2, SHORT);
            let wakes = reading.join().unwrap();
            assert!(wakes || !sleeps, "a lost wake-up");
        });
    }
}
