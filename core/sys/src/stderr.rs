//! The library's only output.

use std::mem::MaybeUninit;
use std::ptr::null_mut;

/// Prints one line. `words` may quote a peer.
pub fn warn(words: &str) {
    let words = words.replace(char::is_control, " ");
    // One write keeps the line whole among those of other ranks.
    write_without_sigpipe(format!("spinwire: {words}\n").as_bytes());
}

fn write_without_sigpipe(line: &[u8]) {
    let (mut pipe, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read, `line` is readable for its length, and this
    // thread's mask is put back.
    unsafe {
        libc::sigemptyset(pipe.as_mut_ptr());
        libc::sigaddset(pipe.as_mut_ptr(), libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, pipe.as_ptr(), before.as_mut_ptr());
        let written = libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        if written < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EPIPE) {
            let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            libc::sigtimedwait(pipe.as_ptr(), null_mut(), &at_once);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
    }
}
