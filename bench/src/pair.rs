//! Getting two processes: a launcher's first two ranks, or this one and a child.

use std::io::{self, PipeReader, Read, Write};
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{self, Pid, Signal, WaitOptions};
use spinwire::{Address, Config, Endpoint, FOREVER, Rank};

use crate::machine;

const MEETING_TIMEOUT: Option<Duration> = Some(Duration::from_secs(30));

/// One process's view of the pair.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub endpoint: &'a Endpoint,
    pub peer: Rank,
    pub is_leader: bool,
    pub cpu: usize,
}

impl<'a> Link<'a> {
    fn pinned(endpoint: &'a Endpoint, peer: Rank, is_leader: bool) -> Result<Self> {
        Ok(Self { endpoint, peer, is_leader, cpu: machine::pin(is_leader)? })
    }
}

/// Runs `lead` in one process and `follow` in another. Only the leader gets a value.
pub fn run<T>(
    lead: impl FnOnce(Link<'_>) -> Result<T>,
    follow: fn(Link<'_>) -> Result<()>,
) -> Result<Option<T>> {
    let endpoint = Endpoint::init()?;
    if endpoint.size() == 1 {
        drop(endpoint);
        return with_child(lead, follow).map(Some);
    }
    let mut value = None;
    match endpoint.rank() {
        0 => value = Some(lead(Link::pinned(&endpoint, 1, true)?)?),
        1 => follow(Link::pinned(&endpoint, 0, false)?)?,
        _ => {}
    }
    endpoint.barrier(FOREVER)?;
    Ok(value)
}

/// Forks, because the executable may be an interpreter that cannot simply be started again.
fn with_child<T>(
    lead: impl FnOnce(Link<'_>) -> Result<T>,
    follow: fn(Link<'_>) -> Result<()>,
) -> Result<T> {
    // The address holds the key, so it goes where no other process can see it.
    let (address_in, mut address_out) = io::pipe()?;
    let parent = process::getpid();
    // SAFETY: `main` asks for a process with no other thread. PMIx may have started one since, but
    // the child makes no call into PMIx, and the C library makes its own locks safe across a fork.
    let pid = unsafe { libc::fork() };
    ensure!(pid >= 0, "cannot start a second process: {}", io::Error::last_os_error());
    let Some(pid) = Pid::from_raw(pid) else {
        drop(address_out);
        let body = AssertUnwindSafe(|| crate::exit_status(be_child(parent, address_in, follow)));
        let status = panic::catch_unwind(body).unwrap_or(101);
        // SAFETY: it only ends the child, which must not return into its copy of the caller.
        unsafe { libc::_exit(status.into()) }
    };
    drop(address_in);

    // Declared first so that it outlives the child, which would otherwise report our failure too.
    #[allow(clippy::needless_late_init)]
    let endpoint;
    let _child = Child(pid);
    endpoint = Endpoint::standalone(&Config::new())?;
    write!(address_out, "{}", endpoint.address()?)?;
    drop(address_out);
    let arrival = endpoint.peer_event(MEETING_TIMEOUT).context("the second process never came")?;
    lead(Link::pinned(&endpoint, arrival.rank, true)?)
}

fn be_child(
    parent: Pid,
    mut address_in: PipeReader,
    follow: fn(Link<'_>) -> Result<()>,
) -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(process::getppid() == Some(parent), "the first process has ended");
    let mut text = String::new();
    address_in.read_to_string(&mut text)?;
    let address: Address = text.parse().context("the first process gave no address")?;
    let endpoint = Endpoint::standalone(&Config::new())?;
    let peer = endpoint.connect(&address, MEETING_TIMEOUT)?;
    // Left open until the exit, since the parent ends us once it sees the link go, and any error
    // must be printed first.
    let endpoint = ManuallyDrop::new(endpoint);
    follow(Link::pinned(&endpoint, peer, false)?).context("in the second process")
}

/// Ends and reaps the child.
struct Child(Pid);

impl Drop for Child {
    fn drop(&mut self) {
        let _ = process::kill_process(self.0, Signal::KILL);
        let _ = process::waitpid(Some(self.0), WaitOptions::empty());
    }
}
