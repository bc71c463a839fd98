//! The table of links. A link has a number of its own, since it can outlast its peer's place.

use spinwire_engine::PeerId;

use super::context::Completion;
use super::frame::{Pass, parse};
use super::link::Link;
use super::port::{Arrival, Inbox, Purpose};

#[derive(Default)]
pub(super) struct Links {
    table: Vec<Option<Box<Link>>>,
    by_peer: Vec<Option<u32>>,
    /// Those that a round of progress looks at.
    pub busy: Vec<u32>,
}

impl Links {
    pub fn free_number(&self) -> u32 {
        self.table.iter().position(Option::is_none).unwrap_or(self.table.len()) as u32
    }

    pub fn insert(&mut self, link: Box<Link>) {
        let (number, peer) = (link.ours.link as usize, link.peer.index());
        self.table.resize_with(self.table.len().max(number + 1), || None);
        self.by_peer.resize(self.by_peer.len().max(peer + 1), None);
        self.busy.reserve(self.table.len());
        self.by_peer[peer] = Some(link.ours.link);
        self.table[number] = Some(link);
    }

    pub fn remove(&mut self, number: u32) -> Option<Box<Link>> {
        self.busy.retain(|&busy| busy != number);
        self.table[number as usize].take()
    }

    pub fn get(&mut self, number: u32) -> Option<&mut Link> {
        self.table.get_mut(number as usize)?.as_deref_mut()
    }

    /// A link, which the next round will look at.
    pub fn rouse(&mut self, number: u32) -> Option<&mut Link> {
        let link = self.table.get_mut(number as usize)?.as_deref_mut()?;
        if !std::mem::replace(&mut link.is_busy, true) {
            self.busy.push(number);
        }
        Some(link)
    }

    pub fn of(&self, peer: PeerId) -> Option<&Link> {
        self.table[(*self.by_peer.get(peer.index())?)? as usize].as_deref()
    }

    pub fn rouse_peer(&mut self, peer: PeerId) -> Option<&mut Link> {
        self.rouse((*self.by_peer.get(peer.index())?)?)
    }

    /// Frees a peer's place for another link.
    pub fn detach(&mut self, peer: PeerId) -> Option<&mut Link> {
        let number = self.by_peer.get_mut(peer.index())?.take()?;
        self.rouse(number)
    }

    pub fn numbers(&self) -> std::ops::Range<u32> {
        0..self.table.len() as u32
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.table.iter().filter_map(Option::as_deref)
    }

    pub fn iter_busy(&self) -> impl Iterator<Item = &Link> {
        self.busy.iter().filter_map(|&number| self.table[number as usize].as_deref())
    }

    /// Tells a completion to the link that it concerns.
    pub fn complete(
        &mut self,
        inbox: &mut Inbox,
        Completion { purpose, result }: Completion<Purpose>,
    ) {
        match purpose {
            Purpose::Arrival { buffer } => {
                let kept = result.ok().and_then(|(len, tag)| {
                    self.keep(inbox, Arrival { buffer, len: len.try_into().ok()? }, tag)
                });
                kept.unwrap_or_else(|| inbox.recycle(buffer));
            }
            Purpose::Frame { link, number, era } => {
                if let Some(link) = self.rouse(link) {
                    link.on_sent(number, era, result.map(drop));
                }
            }
            Purpose::Access { .. } => {}
            Purpose::Sending { link } | Purpose::Receiving { link } => {
                if let Some(link) = self.rouse(link) {
                    link.on_returned(purpose, result.map_or(0, |(len, _)| len));
                }
            }
        }
    }

    /// Anybody on the fabric can send to us, so what is not a link's frame is dropped in silence.
    fn keep(&mut self, inbox: &Inbox, arrival: Arrival, tag: u64) -> Option<()> {
        let (prefix, _) = parse(inbox.bytes(arrival))?;
        let pass = Pass { link: prefix.link, secret: prefix.secret };
        let is_genuine = self.get(pass.link)?.ours == pass && tag == u64::from(prefix.number);
        (is_genuine && self.rouse(pass.link)?.keep(prefix.number, arrival)).then_some(())
    }
}
