//! One epoll set for all of an endpoint's descriptors.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::Descriptor;

const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// Whose descriptor is ready. An event may be stale, so its owner must expect to find nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Timer,
    Launcher,
    Listener(u32),
    Handshake(u32),
    /// A call between ranks that watch each other.
    Watch(u32),
    /// `detail` is the carrier's own business.
    Carrier {
        carrier: u8,
        detail: u32,
    },
}

impl Token {
    fn to_bits(self) -> u64 {
        let (owner, detail) = match self {
            Self::Timer => (0, 0),
            Self::Launcher => (1, 0),
            Self::Listener(index) => (2, index),
            Self::Handshake(index) => (3, index),

            Self::Watch(serial) => (4, serial),
            Self::Carrier { carrier, detail } => (5 + u64::from(carrier), detail),
        };
        owner << 32 | u64::from(detail)
    }

    fn from_bits(bits: u64) -> Self {
        match (bits >> 32, bits as u32) {
            (0, _) => Self::Timer,
            (1, _) => Self::Launcher,
            (2, index) => Self::Listener(index),
            (3, index) => Self::Handshake(index),

            (4, serial) => Self::Watch(serial),
            (owner, detail) => Self::Carrier { carrier: (owner - 5) as u8, detail },
        }
    }
}

/// Level-triggered, and itself readable while any of its descriptors is ready.
pub struct Poller {
    epoll: Descriptor,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: Descriptor::open(|| epoll::create(CreateFlags::CLOEXEC))? })
    }

    /// Reports `fd` under `token` whenever it is readable or has hung up.
    pub fn watch(&self, fd: impl AsFd, token: Token) -> io::Result<()> {
        self.watch_for(fd, token, EventFlags::IN)
    }

    /// Starts watching `fd`, or changes how it is watched.
    pub fn watch_for(&self, fd: impl AsFd, token: Token, events: EventFlags) -> io::Result<()> {
        let data = EventData::new_u64(token.to_bits());
        match epoll::add(&self.epoll, &fd, data, events) {
            Err(Errno::EXIST) => Ok(epoll::modify(&self.epoll, &fd, data, events)?),
            added => Ok(added?),
        }
    }

    pub fn forget(&self, fd: impl AsFd) {
        _ = epoll::delete(&self.epoll, fd);
    }

    /// Whether this process could open so many more descriptors.
    pub fn has_spare_descriptors(&self, count: usize) -> bool {
        let copies = (0..count).map(|_| self.as_fd().try_clone_to_owned());
        copies.collect::<io::Result<Vec<_>>>().is_ok()
    }

    /// Hands a bounded number of ready tokens to `handle`, without waiting.
    pub fn for_each_ready(&self, mut handle: impl FnMut(Token)) {
        let mut events = [MaybeUninit::<libc::epoll_event>::uninit(); 64];
        let (epoll, room) = (self.epoll.as_raw_fd() as usize, events.as_mut_ptr());
        // Not rustix's wrapper: it leaves the last argument unset, which Valgrind reports in every
        // program that uses us.
        // SAFETY: the kernel writes at most `events.len()` events; there is no signal mask.
        let count = unsafe {
            libc::syscall(libc::SYS_epoll_pwait, epoll, room, events.len(), 0usize, 0usize, 0usize)
        };
        for event in &events[..count.max(0) as usize] {
            // SAFETY: the kernel has written the first `count`.
            handle(Token::from_bits(unsafe { event.assume_init() }.u64));
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// Makes a poller readable at a chosen time, so that whoever sleeps on it keeps our deadlines.
pub struct Timer {
    fd: Descriptor,
    set_for: Option<Instant>,
}

impl Timer {
    pub fn new(poller: &Poller) -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let fd = Descriptor::open(|| time::timerfd_create(TimerfdClockId::Monotonic, flags))?;
        poller.watch(&fd, Token::Timer)?;
        Ok(Self { fd, set_for: None })
    }

    pub fn set(&mut self, time: Option<Instant>) {
        if std::mem::replace(&mut self.set_for, time) != time {
            // Zero would disarm it.
            let left = |time: Instant| (time - Instant::now()).max(Duration::from_nanos(1));
            let it_value = time.map(left).and_then(|left| left.try_into().ok()).unwrap_or(ZERO);
            let setting = Itimerspec { it_interval: ZERO, it_value };
            _ = time::timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &setting);
        }
    }
}

/// Sleeps until a descriptor is readable, a signal comes or the time is up.
pub fn await_readable<const N: usize>(fds: [BorrowedFd<'_>; N], limit: Option<Duration>) {
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let limit: Option<Timespec> = limit.and_then(|limit| limit.try_into().ok());
    _ = rustix::event::poll(&mut fds, limit.as_ref());
}
