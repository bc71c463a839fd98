//! Starting a job and watching it.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

pub const SPINWIRE: &str = env!("CARGO_BIN_EXE_spinwire");

/// `spinwire run OPTIONS --`
pub fn launcher(options: &str) -> Command {
    let mut command = Command::new(SPINWIRE);
    command.arg("run").args(options.split_whitespace()).arg("--");
    command
}

/// The launcher, started by a shell that runs `setup` first.
pub fn launcher_after(setup: &str, options: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", &format!("{setup}; exec \"$0\" run {options} -- \"$@\""), SPINWIRE]);
    command
}

/// A job whose ranks run a shell script.
pub fn shell_job(options: &str, script: &str) -> Job {
    Job::start(launcher(options).args(["sh", "-c", script]))
}

/// It is killed if a test fails.
pub struct Job {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Job {
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn lines(&mut self, count: usize) -> Vec<String> {
        let lines: Vec<_> = (&mut self.stdout).lines().take(count).map(Result::unwrap).collect();
        assert_eq!(lines.len(), count, "{lines:?}");
        lines
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once every process that holds the job's output has ended.
    pub fn finish(mut self) -> Ended {
        drop(self.child.stdin.take());
        let errors = self.child.stderr.take().unwrap();
        let stderr = std::thread::spawn(|| std::io::read_to_string(errors).unwrap());
        let mut stdout = String::new();
        self.stdout.read_to_string(&mut stdout).unwrap();
        Ended { status: self.child.wait().unwrap().code(), stdout, stderr: stderr.join().unwrap() }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Ended {
    /// Checks the status, and that stderr has these words or, given none, is empty.
    #[track_caller]
    pub fn expect(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        assert_eq!(self.stderr.is_empty(), words.is_empty(), "{self:#?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{self:#?}");
        self
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort();
        lines
    }
}
