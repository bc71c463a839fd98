//! Signals, read from a descriptor.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{mem, ptr};

use rustix::process::Signal;

/// These ask the job to end.
const ENDING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
/// These mean what the program makes of them.
const PASSING: [Signal; 3] = [Signal::USR1, Signal::USR2, Signal::ALARM];

/// The signals that the launcher handles. After `fork`, each process reads its own.
pub(super) struct Signals {
    fd: OwnedFd,
    pub original_mask: Mask,
}

#[derive(Clone, Copy)]
pub(super) struct Mask(libc::sigset_t);

#[derive(Clone, Copy)]
pub(super) struct Received {
    pub signal: Signal,
    /// It came from the keyboard, so everything in our process group has it already.
    pub was_typed: bool,
}

impl Signals {
    pub fn take_over() -> io::Result<Self> {
        // What `nohup` has us ignore stays ignored, here and in the ranks.
        let wanted = ENDING.into_iter().chain(PASSING).filter(|&signal| !is_ignored(signal));
        // SAFETY: all zeroes is a valid set, each call gets pointers to live sets, the default
        // action is always a valid one, and the new descriptor has no other owner.
        unsafe {
            let (mut set, mut original) = (mem::zeroed(), mem::zeroed());
            libc::sigemptyset(&raw mut set);
            for signal in wanted.chain([Signal::CHILD]) {
                libc::sigaddset(&raw mut set, signal.as_raw());
            }
            // If it were ignored, the kernel would throw the ranks' exit statuses away.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &raw const set, &raw mut original);
            match libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self { fd: OwnedFd::from_raw_fd(fd), original_mask: Mask(original) }),
            }
        }
    }

    /// Waits for a signal.
    pub fn next(&self) -> io::Result<Received> {
        let mut bytes = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::retry_on_intr(|| rustix::io::read(&self.fd, &mut bytes))?;
        // SAFETY: the structure is integers alone, and of this size.
        let info: libc::signalfd_siginfo = unsafe { mem::transmute(bytes) };
        let signal = named(info.ssi_signo as i32)?;
        let has_a_key = signal == Signal::INT || signal == Signal::QUIT;
        Ok(Received { signal, was_typed: has_a_key && info.ssi_code == libc::SI_KERNEL })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Mask {
    /// Safe between `fork` and `exec`.
    pub fn restore(&self) {
        // SAFETY: the set is one that the kernel filled.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &raw const self.0, ptr::null_mut()) };
    }
}

impl Received {
    pub fn ends_the_job(self) -> bool {
        ENDING.contains(&self.signal)
    }

    pub fn to_bytes(self) -> [u8; 2] {
        [self.signal.as_raw() as u8, self.was_typed.into()]
    }

    /// The next that the front has passed on. It fails if the front was killed.
    pub fn read(mut front: &PipeReader) -> io::Result<Self> {
        let mut bytes = [0; 2];
        front.read_exact(&mut bytes)?;
        Ok(Self { signal: named(bytes[0].into())?, was_typed: bytes[1] != 0 })
    }
}

/// A shell goes on with its script after Ctrl-C, unless the command itself died by `SIGINT`.
pub(super) fn die_by_interrupt() {
    // SAFETY: the default action is a valid one, and all zeroes is a valid, empty set.
    unsafe {
        libc::signal(libc::SIGINT, libc::SIG_DFL);
        let mut set = mem::zeroed();
        libc::sigaddset(&raw mut set, libc::SIGINT);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const set, ptr::null_mut());
        libc::raise(libc::SIGINT);
    }
}

pub(super) fn named(number: i32) -> io::Result<Signal> {
    Signal::from_named_raw(number).ok_or(io::ErrorKind::InvalidData.into())
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid action, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal.as_raw(), ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
