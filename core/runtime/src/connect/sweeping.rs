//! Removes the sockets that killed processes have left in `shm_dir`.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use super::contact::NAME_PREFIX;

/// File systems that no other host mounts: tmpfs, ramfs, ext4, XFS, Btrfs, ZFS and overlayfs. On
/// any other, a socket that seems dead from here may be in use there.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0x0102_1994, 0x8584_58f6, 0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x794c_7630];

pub(super) fn sweep(directory: &Path) {
    let kind = rustix::fs::statfs(directory).map(|facts| facts.f_type as u32);
    if !kind.is_ok_and(|kind| LOCAL_FILE_SYSTEMS.contains(&kind)) {
        return;
    }
    let (Ok(probe), Ok(entries)) = (UnixDatagram::unbound(), fs::read_dir(directory)) else {
        return;
    };
    for entry in entries.flatten().filter(is_an_endpoints_socket) {
        // A stream socket that is open, even if it has yet to listen, answers a datagram socket
        // with `EPROTOTYPE`, and its owner notices nothing.
        let answer = probe.connect(entry.path());
        if answer.is_err_and(|cause| cause.raw_os_error() == Some(libc::ECONNREFUSED)) {
            _ = fs::remove_file(entry.path());
        }
    }
}

fn is_an_endpoints_socket(entry: &fs::DirEntry) -> bool {
    let name = entry.file_name();
    let id = name.to_str().and_then(|name| name.strip_prefix(NAME_PREFIX));
    id.is_some_and(|id| id.len() == 16 && u64::from_str_radix(id, 16).is_ok())
        && entry.file_type().is_ok_and(|kind| kind.is_socket())
}
