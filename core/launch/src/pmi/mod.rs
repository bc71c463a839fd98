//! Meeting through the PMI-1 wire protocol, as under Hydra's `mpiexec` and `srun --mpi=pmi2`.

pub(super) mod fuzz;
#[cfg(test)]
mod tests;
mod wire;

use std::fmt::Display;
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use rustix::net::{SocketType, sockopt};
use wire::{Reply, Wire};

use super::detection::Seat;
use super::gathered::garbled;
use super::session::Server;
use super::{Deadline, cannot_join, late, loaded};
use spinwire_base::error::{Error, Result};
use spinwire_base::message::Rank;
use spinwire_sys::Descriptor;

/// How long the server may take over a request that needs no other rank.
const PATIENCE: Duration = Duration::from_secs(30);

/// With a block in base64, a request then stays within the 1,024 bytes that Slurm reads.
const MAX_STORE_NAME: usize = 256;

pub(super) struct Client {
    wire: Wire,
    seat: Seat,
    /// The name of the job's key-value store.
    store: String,
    /// The barrier's reply may come before that of a later request.
    is_in_barrier: bool,
}

/// The connection takes one client, and an MPI counts on being it.
pub(super) fn refuse_beside_mpi() -> Result<()> {
    let other = loaded::mpi();
    match other.or_else(|| loaded::library(&["libpmi.", "libpmi2."])) {
        None => Ok(()),
        Some(library) => Err(cannot_join(format!(
            "the launcher speaks PMI-1, whose one connection belongs to {library} in this \
             process; make the endpoint from MPI's all-gather instead (Endpoint::from_all_gather, \
             or spw_init_from_all_gather in C)"
        ))),
    }
}

impl Client {
    pub fn inherit(descriptor: RawFd, seat: Seat) -> Result<Self> {
        let copy = Descriptor::open(|| {
            // SAFETY: `fcntl` takes any number, and a copy that it makes is ours.
            match unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) } {
                ..0 => Err(()),
                // SAFETY: as above.
                copy => Ok(unsafe { OwnedFd::from_raw_fd(copy) }),
            }
        });
        let socket = copy.ok().filter(|copy| sockopt::socket_type(copy) == Ok(SocketType::STREAM));
        let socket = socket.ok_or_else(|| {
            cannot_join(format!(
                "PMI_FD is {descriptor}, which is no open socket; keep inherited descriptors open \
                 in wrappers, or set SPINWIRE_SIZE=1 for a job of one"
            ))
        })?;
        Self::greet(Wire::new(socket), seat)
    }

    pub fn dial(address: &str, id: u32, limit: Duration) -> Result<Self> {
        let mut wire = Wire::new(connect(address, limit).map_err(|cause| {
            cannot_join(format!(
                "cannot reach the launcher at PMI_PORT, {address:?}: {cause}; if it has ended, \
                 set SPINWIRE_SIZE=1 for a job of one"
            ))
        })?);
        let deadline = Instant::now() + PATIENCE;
        wire.send(&format!("cmd=initack pmiid={id}"), deadline).map_err(broken)?;
        let mut next = |command| expect(wire.receive(deadline).map_err(broken)?, command);
        next("initack")?;
        let settings = [next("set")?, next("set")?, next("set")?];
        let number = |name| settings.iter().find_map(|reply| reply.field(name)?.parse().ok());
        match (number("rank"), number("size")) {
            (Some(rank), Some(size)) if rank < size => Self::greet(wire, Seat { rank, size }),
            _ => Err(broken("it gave no rank below a size")),
        }
    }

    fn greet(wire: Wire, seat: Seat) -> Result<Self> {
        let mut client = Self { wire, seat, store: String::new(), is_in_barrier: false };
        client.demand("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let reply = client.demand("cmd=get_my_kvsname", "my_kvsname")?;
        let store =
            reply.field("kvsname").filter(|name| (1..=MAX_STORE_NAME).contains(&name.len()));
        client.store = store.ok_or_else(|| broken("it gave no usable name for the job"))?.into();
        Ok(client)
    }

    fn ask(&mut self, request: &str) -> Result<Reply> {
        let deadline = Instant::now() + PATIENCE;
        self.wire.send(request, deadline).map_err(broken)?;
        let reply = self.wire.receive(deadline).map_err(broken)?;
        if self.is_in_barrier && reply.is("barrier_out") {
            self.is_in_barrier = false;
            expect(reply, "barrier_out")?;
            return self.wire.receive(deadline).map_err(broken);
        }
        Ok(reply)
    }

    fn demand(&mut self, request: &str, answer: &str) -> Result<Reply> {
        expect(self.ask(request)?, answer)
    }

    /// Says whether the barrier has ended.
    fn await_barrier(&mut self, deadline: &Deadline) -> Result<bool> {
        if self.is_in_barrier {
            let reply = deadline.wait(|slice| match self.wire.receive(Instant::now() + slice) {
                Err(cause) if cause.kind() == io::ErrorKind::TimedOut => Ok(None),
                reply => expect(reply.map_err(broken)?, "barrier_out").map(Some),
            })?;
            self.is_in_barrier = reply.is_none();
        }
        Ok(!self.is_in_barrier)
    }

    /// What is put stays hidden until the barrier ends, but a published name shows at once. So a
    /// rank that is kept waiting publishes one, by which the others can tell who is missing.
    fn barrier(&mut self, key: &str, deadline: &Deadline) -> Result<()> {
        if self.await_barrier(&deadline.renewed(deadline.left() / 8))? {
            return Ok(());
        }
        let (Seat { rank: own, size }, prefix) = (self.seat, format!("{key}.{}", self.store));
        let reply = self.ask(&format!("cmd=publish_name service={prefix}.{own} port=waiting"))?;
        if self.await_barrier(deadline)? {
            return Ok(());
        }
        let mut missing: Vec<Rank> = Vec::new();
        for rank in (0..size).filter(|&rank| rank != own && reply.is_success()) {
            let found = self.ask(&format!("cmd=lookup_name service={prefix}.{rank}"))?;
            missing.extend((found.field("port") != Some("waiting")).then_some(rank));
        }
        // The others go on if the last rank has come meanwhile, so this one must too.
        if self.await_barrier(&deadline.renewed(Duration::ZERO))? {
            Ok(())
        } else {
            Err(late(&missing, "through PMI-1", ""))
        }
    }
}

impl Server for Client {
    fn seat(&self) -> Seat {
        self.seat
    }

    fn give(&mut self, key: &str, block: &[u8]) -> Result<()> {
        let (place, value) = (format!("kvsname={} key={key}", self.store), BASE64.encode(block));
        self.demand(&format!("cmd=put {place}.{} value={value}", self.seat.rank), "put_result")?;
        self.is_in_barrier = true;
        self.wire.send("cmd=barrier_in", Instant::now() + PATIENCE).map_err(broken)
    }

    fn gather(&mut self, key: &str, deadline: &Deadline) -> Result<Vec<Vec<u8>>> {
        let place = format!("kvsname={} key={key}", self.store);
        self.barrier(key, deadline)?;
        let ranks = 0..self.seat.size;
        let fetch = |rank| {
            let reply = self.demand(&format!("cmd=get {place}.{rank}"), "get_result")?;
            let block = reply.field("value").and_then(|value| BASE64.decode(value).ok());
            block.ok_or_else(|| garbled(rank))
        };
        ranks.map(fetch).collect()
    }

    fn finalize(&mut self) {
        // An MPI that was loaded later may have done so already, and the server has then hung up.
        _ = self.ask("cmd=finalize");
    }
}

fn connect(address: &str, limit: Duration) -> io::Result<Descriptor> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        let limit = limit.clamp(Duration::from_secs(1), PATIENCE);
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, limit));
    }
    Descriptor::open(|| outcome)
}

fn expect(reply: Reply, command: &str) -> Result<Reply> {
    if reply.is(command) && reply.is_success() {
        return Ok(reply);
    }
    Err(broken(format!("it sent {} where a successful {command} was due", reply.summary())))
}

fn broken(cause: impl Display) -> Error {
    cannot_join(format!(
        "the launcher's PMI-1 server failed: {cause}; see the launcher's own messages. It serves \
         only the first program that joins as each rank, so start one program for each"
    ))
}
