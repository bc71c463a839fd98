//! The launcher's end of the protocol. It is for the `spinwire` command of this same version, and
//! is no part of the API.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{self, Errno};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use rustix::process::{Pid, Resource, geteuid, getrlimit};
use zerocopy::{FromBytes, IntoBytes};

use super::channel::Channel;
use super::gathering::{ChannelId, Deed, Gathering};
use super::nodes::Event;
pub use super::nodes::{Nodes, Plan, Report};
use super::protocol::{self, Header, Ticket};
use super::{TICKET_VARIABLE, door};
pub use crate::Interrupt;
use crate::{RANK_VARIABLE, SIZE_VARIABLE};
use spinwire_base::error::{Error, ErrorKind, Result};
use spinwire_base::message::Rank;
pub use spinwire_base::settings::parse_duration;
use spinwire_sys::socket;

const DOOR: ChannelId = 0;
const LISTENER: ChannelId = 1;
const NODES: ChannelId = 2;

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
    nodes: Nodes,
    reports: VecDeque<Report>,
}

impl Server {
    /// A server for this node's ranks.
    pub fn new(nodes: Nodes) -> Result<Self> {
        let name = format!("spinwire-run-{:016x}", spinwire_base::key::random::<u64>()?);
        Self::open(nodes, name).map_err(failure)
    }

    fn open(nodes: Nodes, name: String) -> io::Result<Self> {
        let (door, ranks_door) = socket::pair(SocketType::SEQPACKET)?;
        let listener = socket::stream(AddressFamily::UNIX)?;
        net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&listener, libc::SOMAXCONN)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &door, EventData::new_u64(DOOR), EventFlags::IN)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        if let Some(lines) = nodes.descriptor() {
            epoll::add(&epoll, lines, EventData::new_u64(NODES), EventFlags::IN)?;
        }
        let size = nodes.size();
        Ok(Self {
            epoll,
            door,
            door_inode: rustix::fs::fstat(&ranks_door)?.st_ino,
            ranks_door: io::fcntl_dupfd_cloexec(ranks_door, LOWEST_DOOR_NUMBER)?,
            listener,
            name,
            channels: HashMap::new(),
            last_id: u64::from(nodes.own) << 40 | NODES,
            gathering: Gathering::new(size, nodes.near(), nodes.seed),
            departures: vec![None; size as usize],
            nodes,
            reports: VecDeque::new(),
        })
    }

    /// The socket that every rank must inherit, under the same number.
    pub fn door(&self) -> BorrowedFd<'_> {
        self.ranks_door.as_fd()
    }

    /// The variables that a rank must be given.
    pub fn environment(&self, rank: Rank) -> [(&'static str, String); 3] {
        let (door, inode) = (self.ranks_door.as_raw_fd(), self.door_inode);
        let (name, size) = (self.name.clone(), Some(self.gathering.size()));
        [
            (TICKET_VARIABLE, Ticket { door, inode, rank, name, size }.to_string()),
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
                NODES => {}
                id => self.attend(id),
            }
        }
        self.settle();
        Ok(())
    }

    /// Tells every node's launcher, this one too, by [`next_report`](Self::next_report). A rank that
    /// has failed is a loss to the other ranks, even though it closed its endpoints.
    pub fn announce(&mut self, report: Report) {
        self.nodes.submit(Event::Report(report));
        self.settle();
    }

    /// Every launcher gets them in the same order.
    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// The ranks that this launcher starts.
    pub fn own_ranks(&self) -> Range<Rank> {
        self.nodes.ranks_of(self.nodes.own)
    }

    /// Of the whole job.
    pub fn size(&self) -> u32 {
        self.gathering.size()
    }

    /// The job's nodes.
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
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
        let channel = Channel::new(socket, &self.epoll, self.last_id).map_err(failure)?;
        self.channels.insert(self.last_id, channel);
        Ok(())
    }

    fn attend(&mut self, id: ChannelId) {
        let Some(channel) = self.channels.get_mut(&id) else { return };
        channel.flush(&self.epoll, id);
        let is_open = channel.fill();
        let received = std::mem::take(&mut channel.received);
        let mut rest = &received[..];
        while let Some((header, payload)) = protocol::decode(&mut rest) {
            self.handle(id, header, payload);
        }
        match self.channels.get_mut(&id) {
            Some(channel) if is_open => channel.received = rest.to_vec(),
            _ => self.close(id, Deed::Ended { on_purpose: false }),
        }
    }

    fn handle(&mut self, id: ChannelId, header: Header, payload: &[u8]) {
        let Some(channel) = self.channels.get_mut(&id) else { return };
        let deed = match (header.kind, channel.has_joined) {
            (protocol::JOIN, false) => {
                if let Some(why) = objection(header.number, payload, &self.gathering) {
                    let refusal = protocol::encode(protocol::REFUSED, 0, why.as_bytes());
                    return self.gathering.outbox.push((id, refusal.into()));
                }
                channel.has_joined = true;
                let master_port =
                    u16::read_from_bytes(&payload[size_of_val(&protocol::VERSION)..]).ok();
                Deed::Joined { rank: header.number, master_port }
            }
            (protocol::CARD, true) => Deed::Published(payload.into()),
            (protocol::TIMED_OUT, true) => Deed::TimedOut,
            (protocol::WITHDRAW, _) => return self.close(id, Deed::Withdrew),
            (kind, _) => {
                return self.close(id, Deed::Ended { on_purpose: kind == protocol::LEAVE });
            }
        };
        self.nodes.submit(Event::Deed(id, deed));
    }

    fn close(&mut self, id: ChannelId, deed: Deed) {
        let Some(channel) = self.channels.remove(&id) else { return };
        // Closing is not enough while the rank, or a child of its, still has a copy of this end.
        _ = epoll::delete(&self.epoll, &channel.socket);
        if channel.has_joined {
            self.nodes.submit(Event::Deed(id, deed));
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Deed(channel, deed) => match (self.gathering.note(channel, &deed), deed) {
                (Some(rank), Deed::Joined { .. }) => self.departures[rank as usize] = None,
                (Some(rank), Deed::Ended { .. }) => {
                    self.departures[rank as usize] = Some(Instant::now())
                }
                _ => {}
            },
            Event::Report(Report::Exited { rank, .. }) if !self.gathering.is_running(rank) => {}
            Event::Report(report @ Report::Exited { rank, wait_status, .. }) => {
                self.gathering.rank_exited(rank, wait_status != 0);
                self.reports.push_back(report);
            }
            Event::Report(Report::NodeLost { node, .. }) => {
                let running = self.gathering.lose(self.nodes.ranks_of(node)).len() as u32;
                self.reports.extend((running > 0).then_some(Report::NodeLost { node, running }));
            }
            Event::Report(report) => self.reports.push_back(report),
        }
    }

    /// Applies the events whose turn has come, and answers the ranks.
    fn settle(&mut self) {
        self.nodes.exchange().into_iter().for_each(|event| self.apply(event));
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
