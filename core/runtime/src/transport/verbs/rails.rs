//! A link's extra rails, and the keys that each striped transfer has on them.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;

use spinwire_engine::wire::Header;
use spinwire_engine::{Data, Sent, Source, Urgency};
use zerocopy::IntoBytes;

use super::abi::{ACCESS_PAYLOAD, Sge};
use super::hold::Hold;
use super::link::Link;
use super::pinned::Pins;
use super::rail::Rail;
use super::sender::{Fault, Remote};
use crate::settings::MAX_RAILS;
use crate::transport::stripes::{Chunk, Paths, Stripes, note};

/// Further transfers at the same time keep to the ordered path.
const MAX_TRANSFERS: usize = 128;

#[derive(Clone, Copy)]
pub(super) enum RailFault {
    Here(Fault),
    AtPeer,
    /// Its entry in `names` says why.
    Unmade,
}

impl fmt::Display for RailFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Here(fault) => fault.fmt(f),
            Self::AtPeer => f.write_str("the peer has given it up"),
            Self::Unmade => f.write_str("it could not be connected"),
        }
    }
}

/// An exposed buffer's remote keys, by rail.
#[derive(Clone, Copy)]
struct Offered {
    window: u32,
    /// A bit for each rail that has a key.
    rails: u8,
    keys: [u32; MAX_RAILS],
}

/// A send that is striped.
struct Transfer {
    slot: u32,
    /// By rail: the local key and the remote one.
    keys: [Option<[u32; 2]>; MAX_RAILS],
    /// The ordered path is done with it once so many of that path's writes are retired.
    writes: u64,
}

pub(super) struct Rails {
    /// By number, so the first is always `None`. They come before the holds, so end before them.
    rails: Vec<Option<Rail>>,
    names: Vec<String>,
    stripes: Stripes<RailFault>,
    offered: VecDeque<Offered>,
    transfers: Vec<Transfer>,
    holds: Vec<(u32, Hold)>,
}

/// [`Rails`] beside the ordered path, for one call.
struct Wiring<'a> {
    link: &'a mut Link,
    rails: &'a mut [Option<Rail>],
    transfers: &'a mut [Transfer],
    refusal: Option<(usize, Fault)>,
}

impl Paths for Wiring<'_> {
    fn put(&mut self, number: usize, chunk: &Chunk) -> bool {
        let transfer = self.transfers.iter_mut().find(|transfer| transfer.slot == chunk.slot);
        let Some(transfer) = transfer else { return false };
        let Some([lkey, key]) = transfer.keys[number] else { return false };
        let span =
            Sge { addr: chunk.bytes.as_ptr() as u64, length: chunk.bytes.len() as u32, lkey };
        let to = Remote { address: chunk.window[0], key }.at(chunk.offset);
        let Some(rail) = &mut self.rails[number] else {
            return self.link.write(span, to).map(|writes| transfer.writes = writes).is_some();
        };
        // SAFETY: `release` keeps the hold until the chunk has landed or the rail is halted.
        let posted = unsafe { rail.write(span, to) };
        self.link.tally.chunk_writes += u64::from(posted.is_ok());
        posted.map_err(|fault| self.refusal = Some((number, fault))).is_ok()
    }

    fn tell(&mut self, header: Header) -> bool {
        self.link.send(header, Source::EMPTY, Urgency::Now) != Sent::Full
    }
}

impl Rails {
    /// Each extra rail is connected, or else says why not.
    pub fn new(extra: Vec<Result<Rail, String>>) -> Box<Self> {
        let count = extra.len() + 1;
        let mut this = Box::new(Self {
            rails: vec![None],
            names: vec![String::new()],
            stripes: Stripes::new(count),
            offered: VecDeque::with_capacity(MAX_TRANSFERS),
            transfers: Vec::with_capacity(MAX_TRANSFERS),
            holds: Vec::with_capacity(2 * MAX_TRANSFERS * extra.len()),
        });
        for (number, rail) in (1..).zip(extra) {
            this.names.push(match &rail {
                Ok(rail) => rail.path.iter().map(ToString::to_string).collect(),
                Err(cause) => cause.clone(),
            });
            if rail.is_err() {
                this.stripes.fail(number, RailFault::Unmade, true);
            }
            this.rails.push(rail.ok());
        }
        this
    }

    /// Those that work, or may yet.
    fn live(&self) -> impl Iterator<Item = (usize, &Rail)> {
        let rails = self.rails.iter().enumerate().filter(|(at, _)| !self.stripes.is_down(*at));
        rails.filter_map(|(number, rail)| Some((number, rail.as_ref()?)))
    }

    /// The link does not wait for these, so a dead rail delays nothing.
    pub fn start_trials(&mut self) {
        for number in 1..self.rails.len() {
            if let Some(Err(fault)) = self.rails[number].as_mut().map(Rail::start_trial) {
                self.fail(number, RailFault::Here(fault));
            }
        }
    }

    fn fail(&mut self, number: usize, fault: RailFault) {
        self.rails[number].iter().for_each(|rail| rail.pair.halt());
        self.stripes.fail(number, fault, !matches!(fault, RailFault::AtPeer));
    }

    fn wired<T>(
        &mut self,
        link: &mut Link,
        action: impl FnOnce(&mut Stripes<RailFault>, &mut Wiring<'_>) -> T,
    ) -> T {
        let Self { rails, transfers, stripes, .. } = self;
        let mut wiring = Wiring { link, rails, transfers, refusal: None };
        let result = action(stripes, &mut wiring);
        if let Some((number, fault)) = wiring.refusal {
            self.fail(number, RailFault::Here(fault));
        }
        result
    }

    /// Holds a buffer on each live rail whose bit is in `wanted`, and shows each hold to `take`.
    ///
    /// # Safety
    /// The bytes must be the buffer of the operation in `slot`.
    unsafe fn hold(
        &mut self,
        link: &mut Link,
        pins: &Pins,
        (slot, bytes, access): (u32, Source<'_>, u32),
        wanted: u8,
        mut take: impl FnMut(usize, &Hold),
    ) {
        for number in (1..self.rails.len()).filter(|number| wanted >> number & 1 != 0) {
            let rail = self.rails[number].as_ref().filter(|_| !self.stripes.is_down(number));
            let rail = rail.filter(|_| self.holds.len() < self.holds.capacity());
            // SAFETY: `release` ends the hold, and the engine calls that before the operation ends.
            let hold =
                rail.and_then(|it| unsafe { Hold::new(it.device(), pins, bytes, access, 0) });
            if let Some(hold) = hold {
                take(number, &hold);
                link.tally.registrations += hold.cost();
                self.holds.push((slot, hold));
            }
        }
    }

    /// Lets the peer write an exposed buffer by the extra rails too, if the link has room to say so.
    ///
    /// # Safety
    /// The bytes must be the buffer of the receive in `slot`.
    pub unsafe fn expose(
        &mut self,
        link: &mut Link,
        pins: &Pins,
        slot: u32,
        bytes: Source<'_>,
        window: u64,
    ) {
        let (mut rails, mut keys) = (0, [0; MAX_RAILS]);
        let take = |number: usize, hold: &Hold| {
            (rails, keys[number]) = (rails | 1 << number, hold.keys.remote);
        };
        // SAFETY: as the caller promises.
        unsafe { self.hold(link, pins, (slot, bytes, ACCESS_PAYLOAD), u8::MAX, take) };
        let header = Header::note(note::KEYS, rails, window as u32, 0);
        if rails != 0 && link.send(header, keys.as_bytes().into(), Urgency::Now) == Sent::Full {
            self.release(slot);
        }
    }

    /// Takes a note from the peer, and says whether it made sense.
    pub fn hear(
        &mut self,
        (topic, rails, count, _): (u16, u8, u32, u64),
        payload: Source<'_>,
    ) -> bool {
        match (topic, payload.read()) {
            (note::DOWN, _) if (1..self.rails.len()).contains(&rails.into()) => {
                self.fail(rails.into(), RailFault::AtPeer)
            }
            (note::KEYS, Some(keys)) if self.offered.len() < MAX_TRANSFERS => {
                self.offered.push_back(Offered { window: count, rails, keys })
            }
            (note::KEYS, Some(_)) => {}
            _ => return false,
        }
        true
    }

    /// Stripes a send whose writing is about to begin, if the peer has given keys for its window.
    /// `keys` are those of the ordered path.
    pub fn begin(
        &mut self,
        link: &mut Link,
        pins: &Pins,
        data: &Data<'static>,
        window: u32,
        keys: [u32; 2],
    ) {
        // Windows are written in the order of their numbers, so earlier ones never will be.
        let is_due = |offered: &&Offered| window.wrapping_sub(offered.window) as i32 >= 0;
        let due = self.offered.iter().take_while(is_due).count();
        let offered = self.offered.drain(..due).next_back();
        let has_room = self.transfers.len() < MAX_TRANSFERS;
        let Some(offered) = offered.filter(|it| it.window == window && has_room) else { return };
        let mut transfer = Transfer { slot: data.slot, keys: [None; MAX_RAILS], writes: 0 };
        transfer.keys[0] = Some(keys);
        let take = |number: usize, hold: &Hold| {
            transfer.keys[number] = Some([hold.keys.local, offered.keys[number]]);
        };
        // SAFETY: the engine has lent us these bytes, for that slot.
        unsafe { self.hold(link, pins, (data.slot, data.bytes, 0), offered.rails, take) };
        self.transfers.push(transfer);
    }

    /// `None` if the send is not striped.
    pub fn send_data(&mut self, link: &mut Link, data: Data<'static>) -> Option<usize> {
        self.transfers.iter().find(|transfer| transfer.slot == data.slot)?;
        Some(self.wired(link, |stripes, wiring| stripes.send_data(wiring, data)))
    }

    #[inline]
    pub fn hold_back(&mut self, header: Header) -> Option<Sent> {
        self.stripes.hold_back(header)
    }

    pub fn is_busy(&self) -> bool {
        self.stripes.is_busy() || self.live().any(|(_, rail)| rail.is_waiting())
    }

    /// Takes completions and sends what waited for them. Says whether anything happened.
    pub fn attend(&mut self, link: &mut Link) -> bool {
        let mut moved = false;
        for number in 1..self.rails.len() {
            let rail = self.rails[number].as_mut().filter(|_| !self.stripes.is_down(number));
            match rail.map_or(Ok(None), Rail::reap) {
                Ok(None) => continue,
                Ok(Some(landed)) => {
                    self.stripes.open(number);
                    self.stripes.note_landed(number, landed);
                }
                Err(fault) => self.fail(number, RailFault::Here(fault)),
            }
            moved = true;
        }
        self.wired(link, |stripes, wiring| stripes.advance(wiring)) | moved
    }

    /// Has the next completion of each rail make its device's channel readable.
    pub fn arm(&self) {
        let waiting = self.live().filter(|(_, rail)| rail.is_waiting());
        waiting.for_each(|(_, rail)| rail.pair.completions.arm());
    }

    /// Starts no further write from a send's buffer. It raises `writes` to cover those on the
    /// ordered path, and says whether the other rails are done with theirs.
    pub fn stop(&mut self, slot: u32, writes: &mut u64) -> bool {
        let transfer = self.transfers.iter().position(|transfer| transfer.slot == slot);
        transfer.inspect(|&at| *writes = self.transfers.remove(at).writes.max(*writes));
        self.stripes.forget(slot)
    }

    /// On return no extra rail uses the buffer.
    pub fn release(&mut self, slot: u32) {
        // Only a link that is ending has not waited.
        if !self.stripes.forget(slot) {
            (1..self.rails.len())
                .for_each(|number| self.fail(number, RailFault::Here(Fault::Stuck)));
        }
        self.holds.retain(|hold| hold.0 != slot);
    }

    pub fn describe(&self) -> String {
        self.stripes.describe(|number| self.names[number].clone())
    }
}
