//! PMI-1's lines of `name=value` fields. What the server sends is untrusted.

use std::io::{self, ErrorKind};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::time_left;
use spinwire_sys::Descriptor;

/// Twice the longest value that known servers take.
const MAX_LINE_BYTES: usize = 2048;

pub struct Wire {
    /// Its flags are shared with the descriptor that we inherited, so they are left alone.
    socket: Descriptor,
    unread: Vec<u8>,
}

pub struct Reply(String);

impl Reply {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0
            .split_ascii_whitespace()
            .find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn is(&self, command: &str) -> bool {
        self.field("cmd") == Some(command)
    }

    /// Some replies have no code.
    pub fn is_success(&self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }

    /// For messages. It leaves out the value, which may be a secret.
    pub fn summary(&self) -> String {
        let fields = ["cmd", "rc", "msg"].into_iter();
        let fields = fields.filter_map(|name| Some(format!("{name}={:.64}", self.field(name)?)));
        format!("{:?}", fields.collect::<Vec<_>>().join(" "))
    }
}

impl Wire {
    pub fn new(socket: Descriptor) -> Self {
        Self { socket, unread: Vec::new() }
    }

    /// Slurm takes each read for one request, so a line goes in one write.
    pub fn send(&mut self, request: &str, deadline: Instant) -> io::Result<()> {
        let line = format!("{request}\n");
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            match send(&self.socket, rest, flags) {
                Ok(len) => rest = &rest[len..],
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::OUT, deadline)?,
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, deadline: Instant) -> io::Result<Reply> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                return Ok(Reply(String::from_utf8_lossy(&line).into()));
            }
            if self.unread.len() > MAX_LINE_BYTES {
                return Err(io::Error::other("it sent a line that is too long"));
            }
            self.wait(PollFlags::IN, deadline)?;
            let mut chunk = [0; 1024];
            match recv(&self.socket, &mut chunk, RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(io::Error::other("it hung up")),
                Ok((len, _)) => self.unread.extend_from_slice(&chunk[..len]),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
    }

    fn wait(&self, readiness: PollFlags, deadline: Instant) -> io::Result<()> {
        let ready = retry_on_intr(|| {
            let left = time_left(deadline).try_into().ok();
            poll(&mut [PollFd::new(&self.socket, readiness)], left.as_ref())
        })?;
        if ready == 0 { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}
