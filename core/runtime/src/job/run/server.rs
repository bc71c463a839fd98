//! The launcher's end of the protocol. It is for the `spinwire` command of this same version, and
//! is no part of the API.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{self, Errno};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use rustix::process::{Pid, Resource, geteuid, getrlimit};
use zerocopy::IntoBytes;

use super::gathering::{ChannelId, Gathering, Seat};
use super::protocol::{self, Header, Ticket};
use super::{TICKET_VARIABLE, door};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{RANK_VARIABLE, SIZE_VARIABLE};
use crate::message::Rank;
pub use crate::settings::parse_duration;
use crate::sys::socket;

const DOOR: ChannelId = 0;
const LISTENER: ChannelId = 1;

/// By edge, and for room only while it is wanted, so that channels are reported in the order in
/// which they ended.
const READING: EventFlags = EventFlags::IN.union(EventFlags::ET);
const WRITING_TOO: EventFlags = READING.union(EventFlags::OUT);

/// Above the descriptors that shell scripts redirect.
const LOWEST_DOOR_NUMBER: RawFd = 10;

/// Introduces the ranks of one launch to each other. It never blocks.
pub struct Server {
    epoll: OwnedFd,
    door: OwnedFd,
    ranks_door: OwnedFd,
    door_inode: u64,
    listener: OwnedFd,
    name: String,
    channels: HashMap<ChannelId, Channel>,
    last_id: ChannelId,
    gathering: Gathering,
    departures: Vec<Option<Instant>>,
}

struct Channel {
    socket: OwnedFd,
    seat: Option<Seat>,
    received: Vec<u8>,
    unsent: VecDeque<Rc<[u8]>>,
    /// Of the first unsent message.
    bytes_sent: usize,
    interest: EventFlags,
}

impl Server {
    /// A server for `size` ranks.
    pub fn new(size: u32) -> Result<Self> {
        let name = format!("spinwire-run-{:016x}", crate::sys::random::<u64>()?);
        Self::open(size, name).map_err(failure)
    }

    fn open(size: u32, name: String) -> io::Result<Self> {
        let (door, ranks_door) = socket::pair(SocketType::SEQPACKET)?;
        let listener = socket::stream(AddressFamily::UNIX)?;
        net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&listener, libc::SOMAXCONN)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &door, EventData::new_u64(DOOR), EventFlags::IN)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        Ok(Self {
            epoll,
            door,
            door_inode: rustix::fs::fstat(&ranks_door)?.st_ino,
            ranks_door: io::fcntl_dupfd_cloexec(ranks_door, LOWEST_DOOR_NUMBER)?,
            listener,
            name,
            channels: HashMap::new(),
            last_id: LISTENER,
            gathering: Gathering::new(size),
            departures: vec![None; size as usize],
        })
    }

    /// The socket that every rank must inherit, under the same number.
    pub fn door(&self) -> BorrowedFd<'_> {
        self.ranks_door.as_fd()
    }

    /// The variables that a rank must be given.
    pub fn environment(&self, rank: Rank) -> [(&'static str, String); 3] {
        let (door, inode) = (self.ranks_door.as_raw_fd(), self.door_inode);
        [
            (TICKET_VARIABLE, Ticket { door, inode, rank, name: self.name.clone() }.to_string()),
            (RANK_VARIABLE, rank.to_string()),
            (SIZE_VARIABLE, self.gathering.size().to_string()),
        ]
    }

    /// Does some of what is waiting; call it whenever the server's descriptor is readable. A process
    /// that comes without the door is let in only if `is_descendant` vouches for it.
    pub fn serve(&mut self, is_descendant: impl Fn(Pid) -> bool) -> Result<()> {
        let mut events = Vec::with_capacity(256);
        let now = Timespec::default();
        io::retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&now)))
            .map_err(failure)?;
        for event in events {
            match event.data.u64() {
                DOOR => self.admit(door::receive_channel(&self.door))?,
                LISTENER => self.admit(self.accept(&is_descendant))?,
                id => self.attend(id)?,
            }
        }
        self.post();
        Ok(())
    }

    /// Tells the server that the process started for `rank` has ended. If it `has_failed`, it is a
    /// loss to the other ranks, even though it closed its endpoints.
    pub fn rank_exited(&mut self, rank: Rank, has_failed: bool) {
        self.gathering.rank_exited(rank, has_failed);
        self.post();
    }

    /// When this rank last ended an endpoint, unless it has begun another since.
    pub fn departure(&self, rank: Rank) -> Option<Instant> {
        self.departures[rank as usize]
    }

    fn accept(&self, is_descendant: impl Fn(Pid) -> bool) -> io::Result<Option<OwnedFd>> {
        let socket = socket::accept(&self.listener)?;
        let is_ours = socket::peer(&socket).is_ok_and(|peer| {
            peer.user == geteuid().as_raw() && peer.process.is_some_and(is_descendant)
        });
        Ok(is_ours.then_some(socket))
    }

    fn admit(&mut self, arrival: io::Result<Option<OwnedFd>>) -> Result<()> {
        let socket = match arrival {
            Ok(Some(socket)) => socket,
            Ok(None) | Err(Errno::AGAIN | Errno::CONNABORTED) => return Ok(()),
            Err(cause) => return Err(failure(cause)),
        };
        self.last_id += 1;
        epoll::add(&self.epoll, &socket, EventData::new_u64(self.last_id), READING)
            .map_err(failure)?;
        let (received, unsent) = Default::default();
        let channel =
            Channel { socket, seat: None, received, unsent, bytes_sent: 0, interest: READING };
        self.channels.insert(self.last_id, channel);
        Ok(())
    }

    fn attend(&mut self, id: ChannelId) -> Result<()> {
        let Some(channel) = self.channels.get_mut(&id) else { return Ok(()) };
        channel.flush(&self.epoll, id);
        let is_open = channel.fill();
        let received = std::mem::take(&mut channel.received);
        let mut rest = &received[..];
        while let Some((header, payload)) = protocol::decode(&mut rest) {
            self.handle(id, header, payload)?;
        }
        match self.channels.get_mut(&id) {
            Some(channel) if is_open => channel.received = rest.to_vec(),
            _ => self.close(id, false),
        }
        Ok(())
    }

    fn handle(&mut self, id: ChannelId, header: Header, payload: &[u8]) -> Result<()> {
        let Some(channel) = self.channels.get_mut(&id) else { return Ok(()) };
        match (header.kind, channel.seat) {
            (protocol::JOIN, None) => match objection(header.number, payload, &self.gathering) {
                Some(why) => {
                    let refusal = protocol::encode(protocol::REFUSED, 0, why.as_bytes());
                    self.gathering.outbox.push((id, refusal.into()));
                }
                None => {
                    channel.seat = Some(self.gathering.join(id, header.number)?);
                    self.departures[header.number as usize] = None;
                }
            },
            (protocol::CARD, Some(seat)) => self.gathering.publish(seat, payload),
            (protocol::TIMED_OUT, Some(seat)) => self.gathering.time_out(seat),
            (kind, _) => self.close(id, kind == protocol::LEAVE),
        }
        Ok(())
    }

    fn close(&mut self, id: ChannelId, on_purpose: bool) {
        let Some(channel) = self.channels.remove(&id) else { return };
        // Closing is not enough while the rank, or a child of its, still has a copy of this end.
        _ = epoll::delete(&self.epoll, &channel.socket);
        if let Some(seat) = channel.seat {
            self.departures[seat.rank as usize] = Some(Instant::now());
            self.gathering.depart(seat, on_purpose);
        }
    }

    fn post(&mut self) {
        for (id, message) in self.gathering.outbox.drain(..) {
            if let Some(channel) = self.channels.get_mut(&id) {
                channel.unsent.push_back(message);
                channel.flush(&self.epoll, id);
            }
        }
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Channel {
    /// Reads all that has come, and says whether the channel is still good.
    fn fill(&mut self) -> bool {
        let mut buffer = [0; 1024];
        // All that an endpoint ever sends is its card and a few headers.
        while self.received.len() <= 2 * protocol::MAX_CARD_BYTES {
            match socket::receive(&self.socket, &mut buffer, drop) {
                Ok(len) => self.received.extend_from_slice(&buffer[..len]),
                Err(cause) => return cause == Errno::AGAIN,
            }
        }
        false
    }

    /// Sends what fits. Only reading decides how a channel ended, since `LEAVE` may be waiting.
    fn flush(&mut self, epoll: &OwnedFd, id: ChannelId) {
        while let Some(message) = self.unsent.front() {
            let Ok(len) = socket::send(&self.socket, &message[self.bytes_sent..], &[]) else {
                break;
            };
            self.bytes_sent += len;
            if self.bytes_sent == message.len() {
                self.unsent.pop_front();
                self.bytes_sent = 0;
            }
        }
        let interest = if self.unsent.is_empty() { READING } else { WRITING_TOO };
        if std::mem::replace(&mut self.interest, interest) != interest {
            // It allocates nothing, so cannot fail for a socket that is watched.
            _ = epoll::modify(epoll, &self.socket, EventData::new_u64(id), interest);
        }
    }
}

/// Why a request to join cannot be met.
fn objection(rank: Rank, version: &[u8], gathering: &Gathering) -> Option<String> {
    let size = gathering.size();
    if !version.starts_with(protocol::VERSION.as_bytes()) {
        Some(format!(
            "this program's spinwire does not suit the `spinwire run` of version {}; use the \
             command that came with the library",
            env!("CARGO_PKG_VERSION")
        ))
    } else {
        (rank >= size).then(|| {
            format!("a job of {size} has no rank {rank}; pass {TICKET_VARIABLE} on unchanged")
        })
    }
}

fn failure(cause: Errno) -> Error {
    if cause != Errno::MFILE {
        return Error::system("serve the ranks", cause);
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let words = format!(
        "all {limit} descriptors are in use, and the launcher needs one for each open endpoint; \
         raise the hard limit that `ulimit -Hn` shows"
    );
    Error::new(ErrorKind::Limit, words)
}
