//! Allocations whose size follows from the settings. Rust's own would abort if memory were short.

use std::io;

use super::Mapping;

/// Enough for the small allocations that follow a table, which cannot report a failure.
const HEADROOM: usize = 512 << 10;

pub fn check_headroom() -> io::Result<()> {
    Mapping::private(HEADROOM).map(drop)
}

/// Refuses more than the host has. Reserving a file's pages would go on until the kernel killed us.
pub fn check_host_memory(len: usize) -> io::Result<()> {
    let host = rustix::system::sysinfo();
    let total = (host.totalram as u128 + host.totalswap as u128) * u128::from(host.mem_unit);
    if len as u128 > total { Err(io::Error::from_raw_os_error(libc::ENOMEM)) } else { Ok(()) }
}

/// An empty vector that takes `count` entries without growing.
pub fn room_for<T>(count: usize) -> io::Result<Vec<T>> {
    let mut room = Vec::new();
    room.try_reserve_exact(count).map_err(|_| io::Error::from_raw_os_error(libc::ENOMEM))?;
    check_headroom().map(|()| room)
}

pub fn table<T>(count: usize, entry: impl FnMut() -> T) -> io::Result<Vec<T>> {
    let mut table = room_for(count)?;
    table.resize_with(count, entry);
    Ok(table)
}
