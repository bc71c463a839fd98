//! Address vectors. In a map as in a table, an `fi_addr_t` is an index.

use spinwire::Address;
use spinwire_fabric_abi::*;

use super::{Slots, State};
use crate::Result;
use crate::library::refuse;

pub type Book = Slots<Address>;

impl State {
    pub fn insert_name(&mut self, book: usize, name: &[u8]) -> Result<fi_addr_t> {
        let address = Address::from_bytes(name)
            .map_err(|error| refuse(FI_EINVAL, c"fi_av_insert", format_args!("{error}")))?;
        let index = self.books[book].insert(address.clone());
        let mut users = self.ports.iter_mut().filter(|port| port.book == Some(book));
        let added = users.try_for_each(|port| port.add_route(index, &address));
        drop(users);
        if added.is_err() {
            self.remove_name(book, index)?;
        }
        added.map(|()| index as fi_addr_t)
    }

    /// The link stays, since the peer may still have our name.
    pub fn remove_name(&mut self, book: usize, index: usize) -> Result {
        self.books[book].remove(index).ok_or(FI_EINVAL)?;
        let users = self.ports.iter_mut().filter(|port| port.book == Some(book));
        users.for_each(|port| port.remove_route(index));
        Ok(())
    }

    pub fn bind_book(&mut self, port: usize, book: usize) -> Result {
        let port = &mut self.ports[port];
        if port.book.is_some() {
            return Err(refuse(FI_EINVAL, c"fi_ep_bind", format_args!("it has an address vector")));
        }
        port.book = Some(book);
        self.books[book].indexed().try_for_each(|(index, address)| port.add_route(index, address))
    }
}
