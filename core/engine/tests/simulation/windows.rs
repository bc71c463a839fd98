//! Windows in the simulated world, and the accesses that a program can start on them.
//!
//! A window is a counter that every origin adds to, and then one region for each attachment. So
//! only the order of one origin's accesses decides what a region holds.

use std::ops::Range as Span;

use spinwire_engine::window::{
    Access, Action, Memory, Notice, READ, Range, Ranges, Signal, Unopened, Update,
};
use spinwire_engine::{Completion, Destination, Refusal};

use crate::history::{Buffer, payload};
use crate::lanes::Lane;
use crate::world::{Contact, Operation, World};

/// Fills what no peer may read: the guards, closed windows, and those that lack the right.
pub const SECRET: u8 = 0xa7;
pub const COUNTER: Span<usize> = 0..8;
const GUARD: usize = 64;
const REGIONS: usize = 3;

pub struct Window {
    pub node: usize,
    pub name: u64,
    pub rights: u8,
    pub initial: Vec<u8>,
    /// What it held when it was closed.
    pub last: Option<Vec<u8>>,
    /// A liar has had the right to write it.
    pub is_spoiled: bool,
    block: Buffer,
    start: usize,
}

impl Window {
    pub fn bytes(&self) -> &[u8] {
        self.last.as_deref().unwrap_or(&self.block.bytes()[self.start..][..self.initial.len()])
    }

    pub fn check_nothing_else_was_written(&self) {
        let len = if self.last.is_some() { 0 } else { self.initial.len() };
        let (before, rest) = self.block.bytes().split_at(self.start);
        let is_intact = before.iter().chain(&rest[len..]).all(|&byte| byte == SECRET);
        assert!(is_intact, "a write was outside a window, or came after its close");
    }

    fn room(&self) -> Destination<'static> {
        self.block.destination().skip(self.start).take(self.initial.len())
    }

    fn memory(&self) -> Memory {
        // SAFETY: buffers outlive every use of the engines, and are borrowed only between calls.
        unsafe { Memory::new(self.room().as_ptr(), self.initial.len() as u64, self.rights) }
    }
}

pub struct Attachment {
    pub node: usize,
    pub target: Contact,
    pub window: usize,
    pub region: Span<usize>,
    pub lane: Option<u32>,
    pub is_detached: bool,
    /// In the order of starting.
    pub accesses: Vec<usize>,
}

/// What a program asks for.
#[derive(Clone, Debug)]
pub enum Deed {
    Put {
        ranges: Vec<Range>,
        signal: Option<Signal>,
        is_confirmed: bool,
    },
    Get(Vec<Range>),
    Atomic(usize, Update),
    Flush,
    /// It also ends its attachment.
    Notice(Notice),
}

pub struct Record {
    pub attachment: usize,
    pub deed: Deed,
    /// It names a window that was never opened.
    pub is_forged: bool,
    pub came_after_close: bool,
    pub has_backed_out: bool,
    pub is_signalled: bool,
    pub buffer: Buffer,
    /// What the buffer held at the start of a put, or at the end of any other access.
    pub bytes: Vec<u8>,
    pub result: Option<Completion>,
}

/// One range that is a whole buffer needs no list.
fn ranges_of(list: &[Range], room: usize) -> Ranges<'static> {
    match *list {
        [Range { offset, start: 0, len }] if len == room => Ranges::At(offset),
        // SAFETY: a record keeps its list, unchanged, until the run is over.
        _ => Ranges::List(unsafe { std::slice::from_raw_parts(list.as_ptr(), list.len()) }),
    }
}

impl Record {
    fn action(&self) -> Action<'static> {
        let (buffer, room) = (&self.buffer, self.buffer.room());
        match &self.deed {
            &Deed::Put { ref ranges, signal, is_confirmed } => {
                let (bytes, ranges) = (buffer.source().take(room), ranges_of(ranges, room));
                Action::Put { bytes, ranges, signal, is_confirmed }
            }
            Deed::Get(ranges) => Action::Get(buffer.destination(), ranges_of(ranges, room)),
            &Deed::Atomic(offset, update) => Action::Atomic(offset, update, buffer.destination()),
            Deed::Flush => Action::Flush,
            &Deed::Notice(notice) => Action::Notice(notice, buffer.destination()),
        }
    }
}

impl World {
    /// The length of a region must be a multiple of 8.
    pub fn open_window(&mut self, node: usize, region: usize, rights: u8) -> Option<usize> {
        let (name, len) = (self.net.rng.u64(..), COUNTER.end + REGIONS * region);
        let mut initial = vec![SECRET; len];
        if rights & READ != 0 {
            self.net.rng.fill(&mut initial);
            initial[COUNTER].fill(0);
        }
        let block = Buffer::new(vec![SECRET; len + 3 * GUARD]);
        let start = GUARD + block.bytes().as_ptr().align_offset(8);
        let window =
            Window { node, name, rights, initial, last: None, is_spoiled: false, block, start };
        window.room().fill(window.initial[..].into());
        let open = self.windows.iter().filter(|it| it.node == node && it.last.is_none()).count();
        let engine = &mut self.nodes[node].engine;
        if open == engine.config().windows as usize {
            assert_eq!(engine.one_sided().open(name, window.memory()), Err(Unopened::NoRoom));
            return None;
        }
        for result in [Ok(()), Err(Unopened::NameInUse)] {
            assert_eq!(engine.one_sided().open(name, window.memory()), result);
        }
        self.windows.push(window);
        Some(self.windows.len() - 1)
    }

    pub fn close_window(&mut self, at: usize, tells_origins: bool) {
        let window = &mut self.windows[at];
        let (node, name) = (window.node, window.name);
        self.nodes[node].engine.one_sided().close(name);
        window.last = Some(window.bytes().to_vec());
        window.room().fill(vec![SECRET; window.initial.len()][..].into());
        let lanes = self.net.lanes.iter_mut().filter(|lane| lane.window == name);
        lanes.for_each(|lane| lane.memory = None);
        let attached = self.attachments.iter().filter(|it| it.window == at && tells_origins);
        for target in Vec::from_iter(attached.map(|it| it.target.my_rank)) {
            let notice = Notice { topic: Notice::REVOKED, ..Notice::default() };
            let action = Action::Notice(notice, Destination::EMPTY);
            self.nodes[node].ensure_spare_request();
            let (engine, mut port) = self.engine(node);
            let access = Access { target, window: name, lane: None, action };
            let id = engine.one_sided().start(&mut port, access, false, true).unwrap();
            engine.one_sided().forget(id);
        }
        self.harvest(node);
    }

    /// Takes a free region of a window of somebody whom the node knows.
    pub fn attach(&mut self, node: usize, at: usize, has_lane: bool) -> Option<usize> {
        let window = &mut self.windows[at];
        let target = *self.nodes[node].contacts.iter().find(|known| known.node == window.node)?;
        let taken = self.attachments.iter().filter(|it| it.window == at).count();
        if taken == REGIONS || window.last.is_some() {
            return None;
        }
        window.is_spoiled |= self.net.liar == Some(node) && window.rights != READ;
        let len = (window.initial.len() - COUNTER.end) / REGIONS;
        let region = COUNTER.end + taken * len..COUNTER.end + (taken + 1) * len;
        let lane = has_lane.then(|| {
            let (memory, has_atomics) = (Some(window.memory()), self.net.rng.bool());
            let (end, window) = (target.end, window.name);
            self.net.lanes.push(Lane { end, window, memory, has_atomics, ..Lane::default() });
            self.net.lanes.len() as u32 - 1
        });
        let (window, is_detached, accesses) = (at, false, Vec::new());
        let attachment = Attachment { node, target, window, region, lane, is_detached, accesses };
        self.attachments.push(attachment);
        Some(self.attachments.len() - 1)
    }

    /// Starts an access with a buffer of `room` bytes, unless it lacks a request.
    pub fn access(&mut self, from: usize, deed: Deed, room: usize, forges: bool) -> Option<usize> {
        let Attachment { node, target, window, lane, .. } = self.attachments[from];
        let (at, window) = (self.accesses.len(), &self.windows[window]);
        let (buffer, mut bytes) = (Buffer::with_room(room), Vec::new());
        if matches!(deed, Deed::Put { .. }) {
            bytes = payload(!at, room);
            buffer.destination().fill(bytes[..].into());
        }
        let record = Record {
            attachment: from,
            deed,
            is_forged: forges,
            came_after_close: window.last.is_some(),
            has_backed_out: false,
            is_signalled: false,
            buffer,
            bytes,
            result: None,
        };
        let (window, action) = (window.name ^ u64::from(forges), record.action());
        let (access, reported) =
            (Access { target: target.rank, window, lane, action }, at % 2 == 0);
        let (engine, mut port) = self.engine(node);
        let id = match engine.one_sided().start(&mut port, access, reported, false) {
            Err(Refusal::NoFreeRequest) => return None,
            started => started.unwrap(),
        };
        self.attachments[from].is_detached = matches!(record.deed, Deed::Notice(_));
        self.attachments[from].accesses.push(at);
        self.accesses.push(record);
        self.open(node, id, Operation::Access(at), reported);
        self.harvest(node);
        Some(at)
    }

    pub fn access_ended(&mut self, at: usize, result: Completion) {
        let record = &mut self.accesses[at];
        let held = record.buffer.bytes()[..record.buffer.room()].to_vec();
        let is_put = matches!(record.deed, Deed::Put { .. });
        assert!(!is_put || held == record.bytes, "a put's buffer was written to");
        (record.bytes, record.result) = (held, Some(result));
        record.buffer.poison(record.buffer.room());
    }
}
