//! One endpoint's end of its channel to `spinwire run`.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{self, Errno};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use rustix::process::{PTracer, geteuid, set_ptracer};
use zerocopy::{FromBytes, IntoBytes};

use super::protocol::{self, Header, Ticket};
use super::{TICKET_VARIABLE, door};
use crate::{Deadline, Launcher, Notice, SIZE_VARIABLE, cannot_join};
use spinwire_base::error::{Error, ErrorKind, Result};
use spinwire_base::key::Key;
use spinwire_base::message::Rank;
use spinwire_sys::{Descriptor, fork_generation, socket};

/// How long past `start_timeout` the launcher itself may take to answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// What an endpoint opens besides one descriptor for each peer, with some to spare.
const OTHER_DESCRIPTORS: RawFd = 32;

pub(crate) struct Client {
    channel: Channel,
    rank: Rank,
    size: u32,
    /// The ranks on this host.
    near: Range<Rank>,
    key: Key,
    /// When to stop waiting for other ranks.
    deadline: Deadline,
    cards: Vec<Vec<u8>>,
    /// The loss notice that is being read, and how many of its bytes have come.
    notice: (Header, usize),
    generation: u64,
}

impl Client {
    pub(crate) fn join(ticket: &str, master_port: Option<u16>, deadline: Deadline) -> Result<Self> {
        let ticket = Ticket::parse(ticket).ok_or_else(|| {
            cannot_join(format!(
                "{TICKET_VARIABLE} is {ticket:?}, which `spinwire run` did not write; unset it"
            ))
        })?;
        let mut channel = Channel::open(&ticket, Instant::now() + deadline.left() + PATIENCE)?;
        let join = [protocol::VERSION.as_bytes(), master_port.as_slice().as_bytes()].concat();
        channel.send(protocol::JOIN, ticket.rank, &join)?;
        let (size, welcome) = channel.receive(protocol::WELCOME)?;
        let (key, rest) = Key::read_from_prefix(&welcome).map_err(|_| garbled())?;
        let [first, count] = <[u32; 2]>::read_from_bytes(rest).unwrap_or([0, size]);
        channel.move_above_links(size);
        Ok(Self {
            channel,
            rank: ticket.rank,
            size,
            near: first..first.saturating_add(count),
            key,
            deadline,
            cards: Vec::new(),
            notice: Default::default(),
            generation: fork_generation(),
        })
    }
}

impl Launcher for Client {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn is_on_one_host(&self) -> bool {
        self.near == (0..self.size)
    }

    fn is_near(&self, rank: Rank) -> bool {
        self.near.contains(&rank)
    }

    fn job_key(&self) -> Option<Key> {
        Some(self.key)
    }

    fn publish(&mut self, card: &[u8]) -> Result<()> {
        debug_assert!(card.len() <= protocol::MAX_CARD_BYTES);
        self.channel.send(protocol::CARD, self.rank, card)
    }

    fn fence(&mut self) -> Result<()> {
        let socket = &self.channel.socket;
        let answered = self
            .deadline
            .wait(|slice| Ok(wait(socket, PollFlags::IN, Instant::now() + slice).ok()));
        // This process may have been stopped for a while, which is no fault of the launcher's.
        self.channel.deadline = Instant::now() + PATIENCE;
        if answered
            .inspect_err(|_| _ = self.channel.send(protocol::WITHDRAW, self.rank, &[]))?
            .is_none()
        {
            self.channel.send(protocol::TIMED_OUT, self.rank, &[])?;
        }
        let (_, cards) = self.channel.receive(protocol::CARDS)?;
        let mut rest = &cards[..];
        let cards = std::iter::from_fn(|| protocol::decode(&mut rest));
        self.cards = cards.map(|(_, card)| card.to_vec()).collect();
        if self.cards.len() == self.size as usize { Ok(()) } else { Err(garbled()) }
    }

    fn look_up(&mut self, rank: Rank) -> Result<Vec<u8>> {
        self.cards.get(rank as usize).cloned().ok_or(ErrorKind::InvalidRank.into())
    }

    fn loss_notices(&self) -> Option<BorrowedFd<'_>> {
        Some(self.channel.socket.as_fd())
    }

    fn next_loss(&mut self) -> Notice {
        let (header, filled) = &mut self.notice;
        while *filled < size_of::<Header>() {
            match socket::receive(&self.channel.socket, &mut header.as_mut_bytes()[*filled..], drop)
            {
                Ok(len) => *filled += len,
                Err(Errno::AGAIN) => return Notice::Nothing,
                Err(_) => return Notice::LauncherGone,
            }
        }
        *filled = 0;
        if header.kind == protocol::LOST && header.number < self.size {
            Notice::Lost(header.number)
        } else {
            Notice::LauncherGone
        }
    }

    fn leave(&mut self) {
        if self.generation == fork_generation() {
            // It fits, since so little was sent before; and a launcher that is gone needs no word.
            let leave = Header { kind: protocol::LEAVE, number: self.rank, len: 0 };
            _ = socket::send(&self.channel.socket, leave.as_bytes(), &[]);
        }
    }
}

/// Whole messages, each of which waits no longer than the deadline.
struct Channel {
    socket: Descriptor,
    deadline: Instant,
}

impl Channel {
    fn open(ticket: &Ticket, deadline: Instant) -> Result<Self> {
        let socket = match Descriptor::open(|| door::inherited(ticket.door, ticket.inode)) {
            Ok(door) => through_door(&door, deadline),
            Err(_) => by_name(&ticket.name, deadline),
        };
        Ok(Self { socket: socket.map_err(explain)?, deadline })
    }

    /// Linux releases a dying process's descriptors from the highest down. From up there, the
    /// launcher hears of the death before any peer does, and can tell it from the peers' failures.
    fn move_above_links(&mut self, size: u32) {
        let floor = (self.socket.as_raw_fd() + OTHER_DESCRIPTORS).saturating_add_unsigned(size);
        if let Ok(moved) = Descriptor::open(|| io::fcntl_dupfd_cloexec(&self.socket, floor)) {
            self.socket = moved;
        }
    }

    fn send(&self, kind: u32, number: u32, payload: &[u8]) -> Result<()> {
        let message = protocol::encode(kind, number, payload);
        let mut rest = &message[..];
        while !rest.is_empty() {
            let send = || socket::send(&self.socket, rest, &[]);
            let len = retry(&self.socket, PollFlags::OUT, self.deadline, send).map_err(explain)?;
            rest = &rest[len..];
        }
        Ok(())
    }

    /// The number and payload of the next message, which must be of this kind.
    fn receive(&self, kind: u32) -> Result<(u32, Vec<u8>)> {
        let mut header = Header::default();
        self.fill(header.as_mut_bytes())?;
        if header.kind != kind && header.kind != protocol::REFUSED {
            return Err(garbled());
        }
        // It grows as bytes come, so that a false length costs no memory.
        let mut payload = Vec::new();
        while payload.len() < header.len as usize {
            let filled = payload.len();
            payload.resize((header.len as usize).min(2 * filled + 4096), 0);
            self.fill(&mut payload[filled..])?;
        }
        if header.kind == protocol::REFUSED {
            return Err(cannot_join(String::from_utf8_lossy(&payload)));
        }
        Ok((header.number, payload))
    }

    fn fill(&self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let receive = || socket::receive(&self.socket, buffer, drop);
            let len =
                retry(&self.socket, PollFlags::IN, self.deadline, receive).map_err(explain)?;
            buffer = &mut buffer[len..];
        }
        Ok(())
    }
}

fn through_door(door: &Descriptor, deadline: Instant) -> io::Result<Descriptor> {
    let mut theirs = None;
    let ours = Descriptor::open(|| {
        socket::pair(SocketType::STREAM).map(|(ours, other)| {
            theirs = Some(other);
            ours
        })
    })?;
    let theirs = theirs.expect("the pair was made");
    retry(door, PollFlags::OUT, deadline, || door::send_channel(door, theirs.as_fd()))?;
    admit_siblings(socket::peer(door).ok());
    Ok(ours)
}

fn by_name(name: &str, deadline: Instant) -> io::Result<Descriptor> {
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
    let channel = Descriptor::open(|| socket::stream(AddressFamily::UNIX))?;
    loop {
        match rustix::net::connect(&channel, &address) {
            Ok(()) => break,
            // Room in a listener's queue cannot be polled for.
            Err(Errno::AGAIN) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(cause) => return Err(cause),
        }
    }
    // Anybody may take the name once the launcher has ended.
    let launcher = socket::peer(&channel).ok().filter(|peer| peer.user == geteuid().as_raw());
    admit_siblings(Some(launcher.ok_or(Errno::CONNREFUSED)?));
    Ok(channel)
}

/// Under Yama, lets the launcher's descendants use `process_vm_readv` on this process. The launcher
/// does so for its own children, but a wrapper that forks does not pass it on.
fn admit_siblings(launcher: Option<socket::Peer>) {
    if let Some(launcher) = launcher.and_then(|peer| peer.process)
        && Some(launcher) != rustix::process::getppid()
    {
        // Without Yama it fails, and is not needed.
        _ = set_ptracer(PTracer::ProcessID(launcher));
    }
}

fn retry<T>(
    socket: &Descriptor,
    readiness: PollFlags,
    deadline: Instant,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match attempt() {
            Err(Errno::AGAIN) => wait(socket, readiness, deadline)?,
            result => return result,
        }
    }
}

fn wait(socket: &Descriptor, readiness: PollFlags, deadline: Instant) -> io::Result<()> {
    let ready = io::retry_on_intr(|| {
        let left = deadline.saturating_duration_since(Instant::now()).try_into().ok();
        poll(&mut [PollFd::new(socket, readiness)], left.as_ref())
    })?;
    if ready == 0 { Err(Errno::TIMEDOUT) } else { Ok(()) }
}

fn explain(cause: Errno) -> Error {
    match cause {
        Errno::TIMEDOUT | Errno::AGAIN => cannot_join(
            "`spinwire run` does not answer; continue it if it is stopped, or raise the setting \
             `start_timeout`",
        ),
        Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE | Errno::NOTCONN => {
            cannot_join(format!(
                "the `spinwire run` that set {TICKET_VARIABLE} has ended, did not start this \
                 process, or is out of reach; keep inherited descriptors open in wrappers, or \
                 unset {TICKET_VARIABLE} and {SIZE_VARIABLE} for a job of one"
            ))
        }
        _ => Error::system("reach `spinwire run`", cause),
    }
}

fn garbled() -> Error {
    cannot_join("the launcher's answer makes no sense; use the `spinwire` command of this version")
}
