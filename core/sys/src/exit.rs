//! Delivers what is in the sockets of endpoints that are still open when the process exits.
//!
//! The kernel would go on sending, but only until a byte from the peer draws a reset.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::stream::{self, Silence};
use super::{Socket, fork_generation, warn};
use spinwire_engine::Rank;

#[derive(Clone, Copy)]
struct Terms {
    rank: Rank,
    peer_timeout: Duration,
    close_timeout: Option<Duration>,
    generation: u64,
}

static STREAMS: Mutex<BTreeMap<RawFd, Terms>> = Mutex::new(BTreeMap::new());

/// The process that last added a stream, so that others need not take the lock. It orders nothing.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// This comes after every exit handler and static destructor, any of which may use an endpoint.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = drain_all;

/// While this exists, an exit waits for its socket. It must be dropped before the socket.
pub struct DrainAtExit(RawFd);

impl DrainAtExit {
    pub fn new(
        socket: &Socket,
        rank: Rank,
        peer_timeout: Duration,
        close_timeout: Option<Duration>,
    ) -> Self {
        // A static library gives a program only the parts that something refers to.
        std::hint::black_box(&AT_EXIT);
        OWNER.store(std::process::id(), Relaxed);
        let (fd, generation) = (socket.as_fd().as_raw_fd(), fork_generation());
        with_streams(|streams| {
            streams.insert(fd, Terms { rank, peer_timeout, close_timeout, generation })
        });
        Self(fd)
    }
}

impl Drop for DrainAtExit {
    fn drop(&mut self) {
        with_streams(|streams| streams.remove(&self.0));
    }
}

fn with_streams<T>(action: impl FnOnce(&mut BTreeMap<RawFd, Terms>) -> T) -> T {
    super::fork::between_forks(|| {
        action(&mut STREAMS.lock().unwrap_or_else(PoisonError::into_inner))
    })
}

extern "C" fn drain_all() {
    if OWNER.load(Relaxed) != std::process::id() {
        return;
    }
    let mut streams: Vec<_> = with_streams(|streams| {
        let ours = streams.iter().filter(|(_, terms)| terms.generation == fork_generation());
        // SAFETY: a stream leaves the table, whose lock we hold, before its socket is closed.
        let ours = ours.map(|(&fd, &terms)| (unsafe { BorrowedFd::borrow_raw(fd) }, terms));
        if ours.clone().all(|(socket, _)| stream::unacknowledged(socket) == 0) {
            return Vec::new();
        }
        // Idle ones too, which then close: their peers may be waiting for us to read, in a ring.
        ours.filter_map(|(socket, terms)| Some((seize(socket)?, terms, Silence::default())))
            .collect()
    });
    let started = Instant::now();
    while !streams.is_empty() {
        streams.retain_mut(|(socket, Terms { rank, peer_timeout, close_timeout, .. }, silence)| {
            // The peer may be exiting too, and waiting for us in turn.
            let read =
                std::iter::repeat_with(|| recv(&*socket, &mut [0; 16 << 10], RecvFlags::empty()));
            let end = read.take(64).find(|read| !matches!(read, Ok((1.., _))));
            let bytes = stream::unacknowledged(&*socket);
            if bytes == 0 || !matches!(end, None | Some(Err(Errno::AGAIN | Errno::INTR))) {
                return false;
            }
            let limit = match close_timeout.is_some_and(|limit| started.elapsed() >= limit) {
                true => "close_timeout",
                false if silence.is_too_long(&*socket, Instant::now(), *peer_timeout) => {
                    "peer_timeout"
                }
                false => return true,
            };
            warn(&format!(
                "at exit, rank {rank} had yet to take up to {bytes} bytes when `{limit}` ran out"
            ));
            false
        });
        std::thread::sleep(stream::linger_interval(started));
    }
}

/// Takes a socket from any thread that is still using it. `None` if it has nothing to deliver.
fn seize(socket: BorrowedFd<'_>) -> Option<OwnedFd> {
    let (seized, stand_in) = (socket.try_clone_to_owned().ok()?, eventfd(0, EventfdFlags::CLOEXEC));
    // SAFETY: the number stays open for its owner, to whom the link now looks broken.
    unsafe { libc::dup2(stand_in.as_ref().ok()?.as_raw_fd(), socket.as_raw_fd()) };
    (stream::unacknowledged(&seized) > 0).then_some(seized)
}
