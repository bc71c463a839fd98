//! A root's lines to its callers, or a caller's one line to the root. Nothing here blocks unasked.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::line::{Fault, Line};
use super::place::Place;
use super::roll;
use spinwire_base::error::{Error, Result};
use spinwire_base::key::Key;
use spinwire_base::key::random;
use spinwire_sys::{Poller, Socket, Token, await_readable, stream};

pub type LineId = u32;

/// How long the last messages may take to leave.
const LINGER: Duration = Duration::from_secs(5);

/// Callers that have yet to prove the key, beyond those that are expected.
const SPARE_CALLERS: usize = 64;

pub struct Lines {
    pub poller: Arc<Poller>,
    key: Key,
    peer_timeout: Duration,
    listener: Option<Socket>,
    most_lines: usize,
    lines: BTreeMap<LineId, Line>,
    last_id: LineId,
    ready: VecDeque<LineId>,
    /// The last caller that spoke spinwire and was turned away, and why.
    pub turned_away: Option<String>,
    /// Whether the other end of the last line to end had proved the key.
    pub was_proved: bool,
}

impl Lines {
    pub fn new(key: Key, peer_timeout: Duration) -> Result<Self> {
        Ok(Self {
            poller: Arc::new(Poller::new().map_err(|cause| Error::system("meet", cause))?),
            key,
            peer_timeout,
            listener: None,
            most_lines: usize::MAX,
            lines: BTreeMap::new(),
            last_id: 0,
            ready: VecDeque::new(),
            turned_away: None,
            was_proved: false,
        })
    }

    pub fn listen(&mut self, place: &Place, callers: u32) -> Result<()> {
        let listener = place.listen(&self.poller)?;
        listener
            .watch(Token::Listener(0))
            .map_err(|cause| Error::system("watch a socket", cause))?;
        (self.listener, self.most_lines) = (Some(listener), callers as usize + SPARE_CALLERS);
        Ok(())
    }

    /// Frees the port, and hangs up on all but these.
    pub fn keep_only(&mut self, is_kept: impl Fn(&LineId) -> bool) {
        self.listener = None;
        self.lines.retain(|id, _| is_kept(id));
    }

    pub fn add(&mut self, socket: Socket, is_caller: bool) -> Result<LineId> {
        // One that has ended already shows that in reading.
        _ = stream::tune(&socket, self.peer_timeout);
        self.last_id = self.last_id.wrapping_add(1);
        self.lines.insert(self.last_id, Line::new(socket, self.key, is_caller, random()?));
        self.flush(self.last_id);
        Ok(self.last_id)
    }

    pub fn is_proved(&self, id: LineId) -> bool {
        self.lines.get(&id).is_some_and(Line::is_proved)
    }

    pub fn send<'a>(
        &mut self,
        ids: impl IntoIterator<Item = &'a LineId>,
        message: &impl Serialize,
    ) {
        let bytes = roll::encode(message);
        for id in ids {
            self.lines.get_mut(id).into_iter().for_each(|line| line.send(&bytes));
            self.flush(*id);
        }
    }

    /// The next message, or the fault that has ended a line.
    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<(LineId, Result<T, Fault>)>> {
        if self.ready.is_empty() {
            self.survey()?;
        }
        while let Some(&id) = self.ready.front() {
            self.flush(id);
            let received = self.lines.get_mut(&id).and_then(|line| line.receive().transpose());
            let Some(received) = received else {
                self.flush(id);
                self.ready.pop_front();
                continue;
            };
            let message = received.and_then(|bytes| roll::decode(&bytes).ok_or(Fault::Junk));
            if let Err(fault) = &message {
                self.was_proved = self.is_proved(id);
                let ends = self.lines.remove(&id).and_then(|line| stream::ends(&line.socket));
                if let Fault::OtherKey | Fault::OtherVersion(_) = fault {
                    let from = ends.map(|(_, theirs)| format!(" from {}", theirs.ip()));
                    self.turned_away =
                        Some(format!("a caller{} {fault}", from.unwrap_or_default()));
                }
            }
            return Ok(Some((id, message)));
        }
        Ok(None)
    }

    /// Waits until [`next`](Self::next) may have something.
    pub fn wait(&self, limit: Duration) {
        if self.ready.is_empty() {
            await_readable([self.as_fd()], Some(limit));
        }
    }

    fn survey(&mut self) -> Result<()> {
        let mut has_callers = false;
        self.poller.for_each_ready(|token| match token {
            Token::Handshake(id) => self.ready.push_back(id),
            _ => has_callers = true,
        });
        for _ in 0..if has_callers { SPARE_CALLERS } else { 0 } {
            match self.listener.as_ref().map(Socket::accept) {
                Some(Ok(socket)) => _ = self.add(socket, false)?,
                Some(Err(cause)) if cause.raw_os_error() == Some(libc::EMFILE) => {
                    return Err(Error::system("take the calls of all who meet here", cause));
                }
                _ => break,
            }
            if self.lines.len() > self.most_lines {
                let oldest = self.lines.iter().find(|(_, line)| !line.is_proved());
                oldest.map(|(&id, _)| id).and_then(|id| self.lines.remove(&id));
            }
        }
        Ok(())
    }

    fn flush(&mut self, id: LineId) {
        if let Some(line) = self.lines.get_mut(&id) {
            let room = if line.flush() { EventFlags::empty() } else { EventFlags::OUT };
            _ = line.socket.watch_for(Token::Handshake(id), EventFlags::IN | room);
        }
    }
}

impl AsFd for Lines {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Drop for Lines {
    /// A socket that is closed too soon answers its peer with a reset, which drops what is unsent.
    fn drop(&mut self) {
        self.listener = None;
        let until = Instant::now() + LINGER;
        while Instant::now() < until && !self.lines.is_empty() {
            self.lines.retain(|_, line| {
                line.flush();
                line.is_proved() && line.receive().is_ok() && !line.is_delivered()
            });
            std::thread::sleep(Duration::from_micros(if self.lines.is_empty() { 0 } else { 500 }));
        }
    }
}
