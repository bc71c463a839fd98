//! Everything that belongs to one domain. Objects refer to each other by index.

mod book;
mod inject;
mod port;
mod receive;
mod reports;
mod send;
mod slots;

pub use book::Book;
pub use port::Port;
pub use receive::Receive;
pub use reports::{Counter, Entry, Queue, Reports, Side};
pub use send::Send;
pub use slots::Slots;

#[derive(Default)]
pub struct State {
    pub ports: Slots<Box<Port>>,
    pub books: Slots<Book>,
    pub reports: Reports,
    pub regions: Slots<()>,
}

impl State {
    /// A round of progress on every endpoint, since one may wait for another.
    #[inline(always)]
    pub fn progress(&mut self) {
        for port in self.ports.iter_mut() {
            port.progress(&mut self.reports);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
            && self.books.is_empty()
            && self.regions.is_empty()
            && self.reports.queues.is_empty()
            && self.reports.counters.is_empty()
    }

    pub fn sides(&mut self) -> impl Iterator<Item = &Side> {
        self.ports.iter_mut().flat_map(|port| [&port.tx, &port.rx])
    }
}

/// An empty vector that takes `count` entries without growing.
fn room_for<T>(count: usize) -> crate::Result<Vec<T>> {
    let mut room = Vec::new();
    room.try_reserve_exact(count).map_err(|_| spinwire_fabric_abi::FI_ENOMEM)?;
    Ok(room)
}
