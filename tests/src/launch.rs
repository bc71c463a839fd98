//! Starting a case's processes, and judging how they ended.
//!
//! The processes share a directory, the board. Each rank leaves `passed-RANK` or `failed-RANK`
//! there, because the launcher's status cannot tell a planned death from a crash.

use std::fmt::Write;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, set_parent_process_death_signal,
};

use crate::case::Case;
use crate::member::{Member, PATIENCE};
use crate::profile::Profile;

/// How long the other ranks get to add their own failures to the first.
const GRACE: Duration = Duration::from_millis(300);

/// How often the board is searched for failures.
const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

impl Case {
    /// Runs the case, and gives the report if it fails.
    pub(crate) fn run(&self, profile: &Profile) -> Result<(), String> {
        self.supervise(profile).map_err(|error| format!("cannot run the case: {error}"))?
    }

    fn supervise(&self, profile: &Profile) -> io::Result<Result<(), String>> {
        let board = tempfile::Builder::new().prefix("spinwire-test-").tempdir()?;
        let (board, ranks) = (board.path(), if profile.is_alone() { 1 } else { self.ranks });
        let mut job = Job(self.command(profile, ranks, board)?.spawn()?);
        let status = job.watch(board, 2 * PATIENCE * profile.slowdown)?;
        drop(job);

        let mut report = failures(board)?.concat();
        let output = String::from_utf8_lossy(&fs::read(board.join("output"))?).into_owned();
        let unfinished: Vec<_> =
            (0..ranks).filter(|rank| !board.join(format!("passed-{rank}")).exists()).collect();
        match status {
            _ if !report.is_empty() => {}
            None => _ = writeln!(report, "the deadline passed; unfinished ranks: {unfinished:?}"),
            Some(status) if !unfinished.is_empty() || !(status.success() || self.has_deaths) => {
                _ = writeln!(report, "the job ended ({status}); unfinished ranks: {unfinished:?}");
            }
            Some(_) if self.has_deaths || output.is_empty() => return Ok(Ok(())),
            Some(_) => report.push_str("a healthy run must print nothing\n"),
        }
        if !output.is_empty() {
            _ = write!(report, "output:\n{output}");
        }
        Ok(Err(report))
    }

    fn command(&self, profile: &Profile, ranks: u32, board: &Path) -> io::Result<Command> {
        let program = env::current_exe()?;
        let launcher = env::var_os("SPINWIRE_TEST_LAUNCHER").unwrap_or(program.clone().into());
        let mut words = self.wrapper.iter().map(Into::into).chain([launcher]);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).args(["run", "-n", &ranks.to_string(), "--no-bind"]);
        command.args(self.has_deaths.then_some("--keep-going"));
        command.arg("--");
        if !profile.prefix.is_empty() {
            let script = format!("RANK=$SPINWIRE_RANK; exec {} \"$0\"", profile.prefix);
            command.args(["sh", "-c", &script]);
        }
        command.arg(program);

        let mut profile = profile.clone();
        profile.settings.extend_from_slice(&self.settings);
        profile.export(&mut command);
        let output = File::options().create(true).append(true).open(board.join("output"))?;
        command
            .env("SPINWIRE_TEST_CASE", &self.name)
            .env("SPINWIRE_TEST_BOARD", board)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0);
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Ok(command)
    }
}

/// A launcher and its process group, which ends when this is dropped.
struct Job(Child);

impl Job {
    /// The launcher's status, unless a rank fails or the time runs out first.
    fn watch(&mut self, board: &Path, limit: Duration) -> io::Result<Option<ExitStatus>> {
        let (start, mut limit) = (Instant::now(), limit);
        let launcher = pidfd_open(Pid::from_child(&self.0), PidfdFlags::empty())?;
        while start.elapsed() <= limit {
            let mut end = [PollFd::new(&launcher, PollFlags::IN)];
            retry_on_intr(|| poll(&mut end, Some(&LOOK_EVERY)))?;
            if let Some(status) = self.0.try_wait()? {
                return Ok(Some(status));
            }
            if !failures(board)?.is_empty() {
                limit = limit.min(start.elapsed() + GRACE);
            }
        }
        Ok(None)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        _ = self.0.wait();
    }
}

/// What the ranks that failed had to say, earliest first, since later ones are often its effect.
fn failures(board: &Path) -> io::Result<Vec<String>> {
    let mut failures = Vec::new();
    for entry in fs::read_dir(board)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"failed-") {
            failures.push(fs::read_to_string(entry.path())?);
        }
    }
    failures.sort();
    Ok(failures)
}

/// Acts as a case's launcher or as one of its ranks, if this process was started as that.
pub(crate) fn play_role(cases: &[Case]) -> Option<ExitCode> {
    let name = env::var("SPINWIRE_TEST_CASE").ok()?;
    let number = |variable| env::var(variable).ok()?.parse::<u32>().ok();
    let Some(rank) = number("SPINWIRE_RANK") else {
        return Some(spinwire_cli::main(env::args_os()).into());
    };
    let board = PathBuf::from(env::var_os("SPINWIRE_TEST_BOARD")?);
    if let Ok(devices) = env::var("SPINWIRE_TEST_DEVICES") {
        let device = devices.split(',').cycle().nth(rank as usize)?;
        // SAFETY: there is no other thread yet.
        unsafe { env::set_var("SPINWIRE_VERBS_DEVICE", device.replace('+', ",")) };
    }

    let failure = board.join(format!("failed-{rank}"));
    std::panic::set_hook(Box::new(move |panic| {
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        // Other threads, or a child, may have failed first.
        let file = File::options().create(true).append(true).open(&failure);
        _ = file.and_then(|mut file| {
            io::Write::write_all(
                &mut file,
                format!("[{time:016.6}] rank {rank} {panic}\n").as_bytes(),
            )
        });
        // Unwinding would wait for requests, and other threads would wait for this one.
        std::process::exit(101);
    }));
    let me = Member::new(rank, number("SPINWIRE_SIZE")?, board);
    cases.iter().find(|case| case.name == name)?.play(&me);
    me.pass();
    Some(ExitCode::SUCCESS)
}
