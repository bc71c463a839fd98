//! Passes the ranks' output on in whole lines, each with its rank in front.
//!
//! A thread does it, so that a reader who is slow holds up the ranks that write, and not the supervisor.

use std::collections::HashMap;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::retry_on_intr;
use spinwire::Rank;

/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 20;

struct Stream {
    pipe: PipeReader,
    tag: String,
    is_stderr: bool,
    unfinished: Vec<u8>,
}

pub(super) struct Tagger {
    epoll: OwnedFd,
    /// Those that are open, and their count. The thread takes one out while it passes it on.
    streams: Mutex<(HashMap<u64, Stream>, usize)>,
}

impl Tagger {
    pub fn start() -> io::Result<Arc<Self>> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let tagger = Arc::new(Self { epoll, streams: Mutex::default() });
        let shared = tagger.clone();
        std::thread::Builder::new().spawn(move || shared.relay())?;
        Ok(tagger)
    }

    /// The pipe that a rank is to write to.
    pub fn add(&self, rank: Rank, is_stderr: bool) -> io::Result<PipeWriter> {
        let ((pipe, theirs), id) = (io::pipe()?, 2 * u64::from(rank) + u64::from(is_stderr));
        let (streams, open) = &mut *self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        epoll::add(&self.epoll, &pipe, EventData::new_u64(id), EventFlags::IN)?;
        streams.insert(
            id,
            Stream { pipe, tag: format!("[{rank}] "), is_stderr, unfinished: Vec::new() },
        );
        *open += 1;
        Ok(theirs)
    }

    /// Waits until all output has been passed on, or `is_told_to_stop`, which may take a while to say.
    pub fn finish(&self, mut is_told_to_stop: impl FnMut(Duration) -> bool) {
        let is_open = || self.streams.lock().unwrap_or_else(PoisonError::into_inner).1 > 0;
        while is_open() && !is_told_to_stop(Duration::from_millis(1)) {}
    }

    fn relay(&self) {
        let mut events = Vec::with_capacity(64);
        while retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut events), None)).is_ok()
        {
            for id in events.drain(..).map(|event| event.data.u64()) {
                let lock = || self.streams.lock().unwrap_or_else(PoisonError::into_inner);
                let Some(mut stream) = lock().0.remove(&id) else { continue };
                // If nobody reads any more, closing the pipe tells the rank so.
                if stream.pass_on().unwrap_or(false) {
                    lock().0.insert(id, stream);
                } else {
                    _ = epoll::delete(&self.epoll, &stream.pipe);
                    lock().1 -= 1;
                }
            }
        }
    }
}

impl Stream {
    /// Says whether there may be more.
    fn pass_on(&mut self) -> io::Result<bool> {
        let mut chunk = [0; 64 << 10];
        let len = self.pipe.read(&mut chunk)?;
        let last = chunk[..len].iter().rposition(|&byte| byte == b'\n');
        let whole = last.map_or(0, |last| self.unfinished.len() + last + 1);
        self.unfinished.extend_from_slice(&chunk[..len]);
        let is_cut = len == 0 || self.unfinished.len() - whole > LONGEST_LINE;
        let lines = Vec::from_iter(
            self.unfinished.drain(..if is_cut { self.unfinished.len() } else { whole }),
        );
        let mut text = Vec::new();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            text.extend(
                [self.tag.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat(),
            );
        }
        // Not through `io::stderr`, whose lock the supervisor needs for its own lines.
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let (sink, mut rest) =
            (if self.is_stderr { stderr.as_fd() } else { stdout.as_fd() }, &text[..]);
        while !rest.is_empty() {
            match retry_on_intr(|| rustix::io::write(sink, rest)) {
                Err(rustix::io::Errno::AGAIN) => std::thread::sleep(Duration::from_millis(1)),
                written => rest = &rest[written?..],
            }
        }
        Ok(len > 0)
    }
}
