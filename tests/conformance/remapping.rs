//! New pages at an old buffer's address are not taken for the old ones.

use spinwire::Endpoint;
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    vec![Case::job("remapping::new_pages_at_the_same_address", 2, same_address)]
}

fn same_address(me: &Member, ep: &Endpoint) {
    let (mut start, mut flags) = (std::ptr::null_mut(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    for message in (0..3).map(|number| Message::new(1, LARGE).numbered(number)) {
        // SAFETY: only the last round's pages are replaced, and its slice has ended.
        let buffer = unsafe {
            start = libc::mmap(start, LARGE, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            std::slice::from_raw_parts_mut(start.cast::<u8>(), LARGE)
        };
        flags |= libc::MAP_FIXED;
        if me.sends() {
            buffer.copy_from_slice(message.bytes());
            ep.send(1, message.tag, &*buffer, patience()).unwrap();
        } else {
            let status = ep.recv(0, message.tag, buffer, patience()).unwrap();
            message.check(0, status, buffer);
        }
    }
}
