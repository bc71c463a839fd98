//! Starting one rank's process.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{
    PTracer, Pid, Resource, Rlimit, Signal, getpid, getppid, getrlimit,
    set_parent_process_death_signal, set_ptracer, setrlimit,
};
use rustix::thread::{CpuSet, sched_setaffinity};
use spinwire::Rank;
use spinwire_launch::server::Server;

use super::signals::Mask;
use super::tagging::Tagger;
use super::{Fatal, Options, cannot, cores};

/// What the supervisor needs besides one descriptor for each endpoint.
const OWN_DESCRIPTORS: u64 = 16;

pub(super) struct Spawner<'a> {
    options: &'a Options,
    cores: Vec<CpuSet>,
    pub tagger: Option<Arc<Tagger>>,
    /// The caller's, which the ranks get back.
    mask: Mask,
    descriptor_limit: Rlimit,
}

impl<'a> Spawner<'a> {
    /// Also raises this process's limit on descriptors as far as it goes.
    pub fn new(options: &'a Options, mask: Mask) -> Result<Self, Fatal> {
        let limit = getrlimit(Resource::Nofile);
        let needed = u64::from(options.ranks) * if options.tag_output { 3 } else { 1 }
            + u64::from(options.nodes - 1)
            + OWN_DESCRIPTORS;
        if let Some(most) = limit.maximum.filter(|&most| most < needed) {
            return Err(Fatal::new(format!(
                "{} ranks need {needed} descriptors, but the hard limit is {most}; raise the limit \
                 that `ulimit -Hn` shows, or start fewer ranks",
                options.ranks
            )));
        }
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let cores = if options.no_bind { Vec::new() } else { cores::assign(options.ranks) };
        let tagger = options.tag_output.then(Tagger::start).transpose();
        let tagger = tagger.map_err(cannot("start passing output on"))?;
        Ok(Self { options, cores, tagger, mask, descriptor_limit: limit })
    }

    pub fn spawn(&self, rank: Rank, server: &Server) -> Result<Pid, Fatal> {
        let mut command = Command::new(&self.options.command[0]);
        command.args(&self.options.command[1..]).envs(server.environment(rank));
        if rank != 0 {
            command.stdin(Stdio::null());
        }
        if let Some(tagger) = &self.tagger {
            let pipe = |is_stderr| tagger.add(rank, is_stderr).map_err(cannot("make a pipe"));
            command.stdout(pipe(false)?).stderr(pipe(true)?);
        }
        let (supervisor, door) = (getpid(), server.door().as_raw_fd());
        let (mask, limit) = (self.mask, self.descriptor_limit);
        let core = self.cores.get((rank - server.own_ranks().start) as usize).copied();
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(supervisor) {
                return Err(Errno::SRCH.into());
            }
            // Under Yama this lets the other ranks use `process_vm_readv` on this one. Without
            // Yama it fails, and is not needed.
            _ = set_ptracer(PTracer::ProcessID(supervisor));
            if let Some(core) = &core {
                // The cores may have been taken from us since; the rank then runs unpinned.
                _ = sched_setaffinity(None, core);
            }
            // SAFETY: the server keeps the door open until `spawn` has returned.
            fcntl_setfd(unsafe { BorrowedFd::borrow_raw(door) }, FdFlags::empty())?;
            setrlimit(Resource::Nofile, limit)?;
            mask.restore();
            Ok(())
        };
        // SAFETY: `prepare` makes system calls and nothing else.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        child.map(|child| Pid::from_child(&child)).map_err(|cause| self.explain(rank, &cause))
    }

    /// The statuses are a shell's.
    fn explain(&self, rank: Rank, cause: &io::Error) -> Fatal {
        let program = Path::new(&self.options.command[0]);
        let is_bare_name = !program.as_os_str().as_encoded_bytes().contains(&b'/');
        let (status, remedy) = match cause.kind() {
            ErrorKind::NotFound if is_bare_name && program.is_file() => {
                (127, format!("write ./{} for the one in this directory", program.display()))
            }
            ErrorKind::NotFound if program.is_file() => {
                (127, "check the interpreter on its first line, and that line's ending".into())
            }
            ErrorKind::NotFound => (127, "check the name, and PATH".into()),
            ErrorKind::WouldBlock | ErrorKind::OutOfMemory => {
                (super::LAUNCHER_FAILED, "start fewer ranks, or raise `ulimit -u`".into())
            }
            _ => (126, "check that it is a program, and that you may execute it".into()),
        };
        let words = format!("cannot start {} as rank {rank}: {cause}; {remedy}", program.display());
        Fatal { status, words }
    }
}
