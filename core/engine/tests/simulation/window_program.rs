//! What a node does next with windows, at random.

use std::ops::Range as Span;

use fastrand::Rng;
use spinwire_engine::window::{Notice, READ, Range, Signal, Update, Verb, WRITE};

use crate::link::pick;
use crate::window_model::word;
use crate::windows::{Attachment, COUNTER, Deed};
use crate::world::World;

/// A region starts with words for signals, and atomics use the few after those.
const SIGNAL_BYTES: usize = 24;
const ATOMIC_BYTES: usize = 24;

pub fn act(world: &mut World, rng: &mut Rng, node: usize, has_lanes: bool) {
    let windows = 0..world.windows.len();
    match rng.u8(..100) {
        0..4 => {
            let rights = pick(rng, &[READ, WRITE, READ | WRITE, READ | WRITE, READ | WRITE]);
            world.open_window(node, pick(rng, &[64, 200, 1600]), rights);
        }
        4..14 => {
            _ = rng.choice(windows).map(|at| world.attach(node, at, has_lanes && rng.u8(..4) > 0))
        }
        14 => {
            let is_ours =
                |&at: &usize| world.windows[at].node == node && world.windows[at].last.is_none();
            if let Some(at) = rng.choice(Vec::from_iter(windows.filter(is_ours))) {
                world.close_window(at, rng.u8(..4) > 0);
            }
        }
        roll => {
            let all = world.attachments.iter().enumerate();
            let own = all.filter(|(_, it)| it.node == node && !it.is_detached).map(|(at, _)| at);
            if let Some(from) = rng.choice(Vec::from_iter(own)) {
                // A burst passes the number of answers that may be owed.
                (0..if roll == 15 { 24 } else { 1 }).for_each(|_| access(world, rng, from));
            }
        }
    }
}

fn access(world: &mut World, rng: &mut Rng, from: usize) {
    let attachment = &world.attachments[from];
    let (window, region) = (&world.windows[attachment.window], attachment.region.clone());
    let (data, len) = (region.start + SIGNAL_BYTES..region.end, window.initial.len());
    let (mut ranges, room) = ranges(rng, data.clone());
    let mut offset = data.start + 8 * rng.usize(..ATOMIC_BYTES / 8);
    let mut signal =
        Signal { offset: region.start + 8 * rng.usize(..SIGNAL_BYTES / 8), value: rng.u64(..) };
    // A secret must not get into a frame as an operand.
    let update =
        update(rng, if window.rights == WRITE { &[0; 8] } else { &window.bytes()[offset..] });
    offset += if update.is_wide { 0 } else { pick(rng, &[0, 4]) };
    let mut is_forged = false;
    match rng.u8(..40) {
        0 => is_forged = !ranges.is_empty(),
        1 => (offset, signal.offset) = (offset + rng.usize(1..4), signal.offset + 4),
        2 => [offset, signal.offset] = [pick(rng, &[len, len - 2, usize::MAX - 7]); 2],
        3 | 4 => {
            if let Some(range) = rng.choice(&mut ranges) {
                range.offset = pick(rng, &[len + 1 - range.len, len + 1, usize::MAX]);
            }
        }
        _ => {}
    }
    let (deed, room) = match rng.u8(..100) {
        _ if attachment.is_detached => return,
        0..35 => {
            let signal = Some(signal).filter(|_| rng.u8(..3) == 0);
            (Deed::Put { ranges, signal, is_confirmed: rng.u8(..4) == 0 }, room)
        }
        35..58 => (Deed::Get(ranges), room),
        58..80 => (Deed::Atomic(offset, update), update.bytes()),
        80..88 => (Deed::Atomic(COUNTER.start, Update::new(Verb::Add, 8, 1, 0)), 8),
        88..99 => (Deed::Flush, 0),
        _ => {
            let words = [(); 3].map(|()| rng.u64(..));
            (Deed::Notice(Notice { topic: rng.u16(1..), detail: rng.u16(..), words }), 32)
        }
    };
    if attachment.lane.is_none() || !is_forged && suits_lane(world, attachment, &deed) {
        world.access(from, deed, room, is_forged);
    }
}

/// A lane checks nothing and keeps no order, so an access must be allowed, and apart from the open.
fn suits_lane(world: &World, attachment: &Attachment, deed: &Deed) -> bool {
    let open = attachment.accesses.iter().map(|&at| &world.accesses[at]);
    let open = open.filter(|record| record.result.is_none()).flat_map(|it| it.deed.parts());
    let taken = Vec::from_iter(open.map(|part| part.span()).filter(|span| *span != COUNTER));
    deed.parts().iter().all(|part| {
        let Span { start, end } = part.span();
        part.refusal(&world.windows[attachment.window]).is_none()
            && taken.iter().all(|other| other.end <= start || end <= other.start)
    })
}

/// Ranges that are apart both in the window and in their buffer, and that buffer's length.
fn ranges(rng: &mut Rng, within: Span<usize>) -> (Vec<Range>, usize) {
    let count = pick(rng, &[1, 1, 1, 1, 1, 1, 0, 2, 3, 20]);
    let mut cuts = Vec::from_iter((0..2 * count).map(|_| rng.usize(within.start..=within.end)));
    cuts.sort_unstable();
    let mut room = 0;
    let mut ranges = Vec::from_iter(cuts.chunks(2).map(|cut| {
        let len = (cut[1] - cut[0]).min(pick(rng, &[1, 8, 16, 17, 33, usize::MAX, usize::MAX]));
        let start = room + pick(rng, &[0, 0, 3]);
        room = start + len;
        Range { offset: cut[0], start, len }
    }));
    rng.shuffle(&mut ranges);
    (ranges, room)
}

fn update(rng: &mut Rng, held: &[u8]) -> Update {
    let verbs = Vec::from_iter((0..).map_while(|code| Update::from_code(code, [0; 2])));
    let (bytes, any) = (pick(rng, &[4, 8]), rng.u64(..));
    let values = [0, 1, 1 << 31, 1 << 32, 1 << 63, u64::MAX, any, any, any];
    let expected = pick(rng, &[word(&held[..8]), word(&held[4..8]), 0]);
    let update = Update::new(pick(rng, &verbs).verb, bytes, pick(rng, &values), expected);
    Update { fetches: rng.u8(..4) > 0, ..update }
}
