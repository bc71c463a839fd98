//! Everything that belongs to one domain. Objects refer to each other by index.

mod access;
mod book;
mod copies;
mod deferred;
mod inject;
mod operation;
mod port;
mod receive;
mod regions;
mod reports;
mod send;
mod slots;

pub use access::Access;
pub use book::Book;
pub use port::{Port, unknown_address};
pub use receive::{Claim, Receive};
pub use regions::Regions;
pub use reports::{Counter, Entry, Queue, Reports, Side};
pub use send::Send;
pub use slots::Slots;

pub struct State {
    pub ports: Slots<Box<Port>>,
    pub books: Slots<Book>,
    pub reports: Reports,
    pub regions: Regions,
}

impl State {
    pub fn new(regions: Regions) -> Self {
        Self {
            ports: Slots::default(),
            books: Slots::default(),
            reports: Reports::default(),
            regions,
        }
    }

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

    pub fn uses_counter(&mut self, counter: usize) -> bool {
        let all =
            |port: &Port| [port.tx.counter, port.rx.counter, port.read_counter, port.write_counter];
        self.ports.iter_mut().any(|port| all(port).contains(&Some(counter)))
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
