//! Memory regions. One that peers may access is a window on every endpoint, named by its key.

use std::collections::BTreeSet;

use spinwire::Rights;
use spinwire_fabric_abi::*;

use super::port::translate;
use super::{Port, Slots, State};
use crate::Result;
use crate::library::refuse;
use crate::offer::{ONE_SIDED, REMOTE};

/// Under `FI_MR_BASIC` a key has its region's address in these bits, from which an origin works out
/// offsets, and a serial number above them.
const ADDRESS_BITS: u32 = 48;

#[derive(Clone, Copy)]
struct Region {
    memory: iovec,
    /// `FI_REMOTE_READ` and `FI_REMOTE_WRITE`.
    access: u64,
    key: u64,
}

pub struct Regions {
    all: Slots<Region>,
    /// Of those that peers may access.
    keys: BTreeSet<u64>,
    /// The kinds of remote access that the domain has.
    pub offered: u64,
    is_basic: bool,
    serial: u64,
}

impl Regions {
    pub fn new(caps: u64, mode: std::ffi::c_int) -> Self {
        Self {
            all: Slots::default(),
            keys: BTreeSet::new(),
            offered: if caps & ONE_SIDED == 0 { 0 } else { REMOTE },
            is_basic: mode == FI_MR_BASIC,
            serial: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Where an address that an origin has given lies in the target's region.
    pub fn offset_of(&self, address: u64, key: u64) -> usize {
        let start = if self.is_basic { key & ((1 << ADDRESS_BITS) - 1) } else { 0 };
        address.wrapping_sub(start) as usize
    }

    fn choose_key(&mut self, address: u64, requested: u64) -> Result<u64> {
        let refused = |why| Err(refuse(FI_ENOKEY, c"fi_mr_reg", format_args!("{why}")));
        match (self.is_basic, self.keys.contains(&requested)) {
            (false, false) => return Ok(requested),
            (false, true) => return refused("another region has that key"),
            _ if address >> ADDRESS_BITS != 0 => {
                return refused("FI_MR_BASIC takes addresses of 48 bits; use an mr_mode of 0");
            }
            _ => {}
        }
        for _ in 0..1u64 << (64 - ADDRESS_BITS) {
            self.serial += 1;
            let key = self.serial << ADDRESS_BITS | address;
            if !self.keys.contains(&key) {
                return Ok(key);
            }
        }
        refused("too many regions start at that address")
    }

    /// Opens them all on a new endpoint.
    pub fn open_on(&self, port: &Port) -> Result {
        self.all.indexed().try_for_each(|(_, region)| region.open_on(port))
    }
}

impl Region {
    fn open_on(&self, port: &Port) -> Result {
        let rights = match self.access & port.remote_access() {
            0 => return Ok(()),
            FI_REMOTE_READ => Rights::READ,
            FI_REMOTE_WRITE => Rights::WRITE,
            _ => Rights::READ | Rights::WRITE,
        };
        let (start, len) = (self.memory.iov_base.cast(), self.memory.iov_len as u64);
        // SAFETY: the caller of `register` has promised it.
        let opened = unsafe { port.endpoint.raw().open_window(self.key, start, len, rights) };
        opened.map_err(|error| translate(c"fi_mr_reg", &error))
    }
}

impl State {
    /// Gives the region's index and its key.
    ///
    /// # Safety
    /// What peers access of the memory must last until the region is closed.
    pub unsafe fn register(
        &mut self,
        memory: iovec,
        access: u64,
        key: u64,
    ) -> Result<(usize, u64)> {
        let mut region = Region { memory, access, key };
        if access != 0 {
            region.key = self.regions.choose_key(memory.iov_base.addr() as u64, key)?;
            self.regions.keys.insert(region.key);
        }
        let index = self.regions.all.insert(region);
        let opened = self.ports.iter_mut().try_for_each(|port| region.open_on(port));
        opened.inspect_err(|_| _ = self.deregister(index)).map(|()| (index, region.key))
    }

    /// On return no peer touches its memory.
    pub fn deregister(&mut self, index: usize) -> Result {
        let Region { access, key, .. } = self.regions.all.remove(index).ok_or(FI_EINVAL)?;
        if access != 0 {
            self.regions.keys.remove(&key);
            self.ports.iter_mut().for_each(|port| port.endpoint.raw().close_window(key));
        }
        Ok(())
    }
}
