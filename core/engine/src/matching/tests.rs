//! Both queues against plain vectors that are searched from the front.

use core::mem::MaybeUninit;
use std::vec;
use std::vec::Vec;

use fastrand::Rng;

use super::{Posted, Unexpected, cells_for};
use crate::arena::Arena;
use crate::envelope::{ANY_SOURCE, ANY_TAG, Envelope, Pattern};
use crate::memory::{Destination, Source};
use crate::request::Request;

fn envelope(rng: &mut Rng, tags: u64) -> Envelope {
    let (tag, source, channel) = (rng.u64(..tags), rng.u32(..3), rng.u8(..2));
    Envelope { tag, source, channel, ..Envelope::default() }
}

/// Has more shapes than there are indexes of unmatched messages.
fn pattern(rng: &mut Rng, tags: u64) -> Pattern {
    let Envelope { tag, source, channel, .. } = envelope(rng, tags);
    let ignore = rng.choice([0, 0, 0, 0, ANY_TAG, 1, 2, 6, 12]).unwrap();
    Pattern::new(if rng.bool() { source } else { ANY_SOURCE }, tag, ignore).on_channel(channel)
}

fn memory(bytes: u64) -> Vec<MaybeUninit<u8>> {
    vec![MaybeUninit::uninit(); bytes as usize + Arena::SLACK]
}

#[test]
fn a_message_finds_the_oldest_receive_that_accepts_it() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (count, tags) = (rng.u32(1..200), 1 << rng.u32(..9));
        let mut memory = memory(Posted::arena_bytes(count));
        let mut posted = Posted::new(&mut Arena::new(&mut memory), count);
        let requests = &mut Vec::from_iter((0..count).map(|_| Request::default()))[..];
        let (mut free, mut model) = (Vec::from_iter(0..count), Vec::new());
        for order in 0..2000 {
            if rng.u8(..5) < 3
                && let Some(slot) = free.pop()
            {
                let request = &mut requests[slot as usize];
                (request.pattern, request.order) = (pattern(rng, tags), order);
                posted.push(requests, slot);
                model.push(slot);
                continue;
            }
            let message = envelope(rng, tags);
            let oldest =
                model.iter().position(|&at| requests[at as usize].pattern.matches(&message));
            assert_eq!(posted.find(requests, &message), oldest.map(|at| model[at]), "seed {seed}");
            // Without a match, some receive is cancelled instead.
            let Some(at) = oldest.or_else(|| rng.choice(0..model.len())) else { continue };
            posted.remove(requests, model[at]);
            match rng.u8(..20) {
                0 => posted.restore(requests, model[at]),
                _ => free.push(model.remove(at)),
            }
        }
        assert_eq!(Vec::from_iter(posted.iter(requests)), model);
    }
}

#[test]
fn a_receive_finds_the_oldest_message_that_it_accepts() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (count, mut cells, tags) = (rng.u32(1..200), rng.u32(..300), 1 << rng.u32(..9));
        let mut memory = memory(Unexpected::arena_bytes(count, cells));
        let mut stored = Unexpected::new(&mut Arena::new(&mut memory), count, cells);
        let mut model: Vec<(u32, Envelope, Vec<u8>)> = Vec::new();
        for arrival in 0..2000 {
            let any = rng.usize(..1500);
            let mut payload = vec![0; rng.choice([0, 32, 33, 256, 257, any]).unwrap()];
            if rng.u8(..5) < 3 && model.len() < count as usize && cells_for(payload.len()) <= cells
            {
                rng.fill(&mut payload);
                cells -= cells_for(payload.len());
                let message = Envelope { len: payload.len() as u64, ..envelope(rng, tags) };
                let body = stored.copy_in(Source::from(&payload[..]));
                let place = stored.store(message, arrival, body);
                stored.enqueue(place);
                model.push((place, message, payload));
                continue;
            }
            let pattern = pattern(rng, tags);
            let oldest = model.iter().position(|(_, message, _)| pattern.matches(message));
            assert_eq!(stored.find(&pattern), oldest.map(|at| model[at].0), "seed {seed}");
            let Some(at) = oldest.or_else(|| rng.choice(0..model.len())) else { continue };
            stored.dequeue(model[at].0);
            if rng.u8(..20) == 0 {
                stored.restore(model[at].0);
                continue;
            }
            let (place, _, mut sent) = model.remove(at);
            cells += cells_for(sent.len());
            stored.take(place, Destination::from(&mut payload[..]));
            sent.resize(payload.len(), 0);
            assert_eq!(payload, sent, "seed {seed}");
        }
        assert!(stored.iter().eq(model.iter().map(|entry| entry.0)));
    }
}
