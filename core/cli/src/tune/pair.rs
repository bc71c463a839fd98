//! Two pinned processes, this one and a child, that make a new job for each timing.
//!
//! Where a link's pages happen to lie changes its speed. With new links, that is noise like any other.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{PTracer, Pid, WaitOptions, getpid, set_ptracer, waitpid};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::Deserialize;
use spinwire::{Endpoint, Rank, TransportKind};

use super::Outcome;
use super::cases::{self, PATIENCE, Times};
use super::choice::Choice;
use crate::run::cores;
use crate::units;

pub(super) fn parse_cores(text: &str) -> Result<[usize; 2], &'static str> {
    let numbers: Result<Vec<_>, _> = text.split(',').map(|it| it.trim().parse()).collect();
    match numbers.as_deref() {
        Ok(&[first, second]) if first != second => Ok([first, second]),
        _ => Err("write the numbers of two different CPUs, such as `0,8`"),
    }
}

pub(super) fn choose_cores(named: Option<[usize; 2]>) -> Outcome<[usize; 2]> {
    let cores = cores::allowed();
    let allowed = units::sorted(cores.concat().into_iter().map(|cpu| cpu as u32));
    let is_allowed = |cpu: &usize| cores.iter().any(|core| core.contains(cpu));
    let lack = match (named, &cores[..]) {
        (Some(named), _) if named.iter().all(is_allowed) => return Ok(named),
        (Some(_), _) => "--cores names another; choose two of these",
        (None, [first, second, ..]) => return Ok([first[0], second[0]]),
        (None, _) => "tuning needs two cores; allow it more, or name two threads with --cores",
    };
    Err(format!("this process may run on CPUs {}, and {lack}", units::ranges(&allowed)).into())
}

fn pin(cpu: usize) -> Outcome<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set)
        .map_err(|cause| format!("cannot run on CPU {cpu}: {cause}; try other --cores").into())
}

pub(super) struct Pair {
    socket: UnixStream,
    child: Pid,
    cpu: usize,
}

impl Pair {
    pub fn start(cores: [usize; 2]) -> Outcome<Self> {
        let cannot = |cause| format!("cannot start a second process: {cause}");
        let (socket, theirs) = UnixStream::pair().map_err(cannot)?;
        // Under Yama this lets the child use `process_vm_readv` on us, as ranks can on each other.
        _ = set_ptracer(PTracer::ProcessID(getpid()));
        // SAFETY: the process has one thread, as `main` asks.
        let child = match unsafe { libc::fork() } {
            -1 => return Err(cannot(io::Error::last_os_error()).into()),
            pid => Pid::from_raw(pid),
        };
        let Some(child) = child else {
            drop(socket);
            if let Ok(Err(error)) = catch_unwind(AssertUnwindSafe(|| follow(&theirs, cores[1]))) {
                crate::say("tune", format_args!("in the second process: {error}"));
            }
            // SAFETY: it only ends this copy of the process, which must not return into the caller's.
            unsafe { libc::_exit(0) }
        };
        Ok(Self { socket, child, cpu: cores[0] })
    }

    pub fn time(&mut self, choice: &Choice) -> Outcome<Times> {
        let sent = self.socket.write_all(&serde_json::to_vec(choice)?);
        sent.map_err(|cause| format!("the second process has ended ({cause}); try again"))?;
        take_part(&self.socket, 0, self.cpu, choice)
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        _ = self.socket.shutdown(std::net::Shutdown::Both);
        _ = waitpid(Some(self.child), WaitOptions::empty());
    }
}

fn follow(socket: &UnixStream, cpu: usize) -> Outcome<()> {
    // The reader has no buffer, so it leaves what comes after a choice.
    while let Ok(choice) = Choice::deserialize(&mut serde_json::Deserializer::from_reader(socket)) {
        take_part(socket, 1, cpu, &choice)?;
    }
    Ok(())
}

fn take_part(mut socket: &UnixStream, rank: Rank, cpu: usize, choice: &Choice) -> Outcome<Times> {
    pin(cpu)?;
    let mut config = choice.config()?;
    config.set("transports", "shm")?;
    let endpoint = Endpoint::from_all_gather(&config, rank, 2, |own, all| {
        let (first, second) = all.split_at_mut(own.len());
        let (ours, theirs) = if rank == 0 { (first, second) } else { (second, first) };
        ours.copy_from_slice(own);
        socket.write_all(own).and_then(|()| socket.read_exact(theirs))
    })?;
    endpoint.barrier(PATIENCE)?;
    let path = endpoint.explain(1 - rank)?;
    if path.transport() != Some(TransportKind::Shm) {
        return Err(format!("the two processes do not share memory: {path}").into());
    }
    let times = cases::time_all(&endpoint)?;
    endpoint.try_close()?;
    Ok(times)
}
