//! Puts failures and the endpoint's state into words.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use spinwire_engine::{Departure, Engine, Envelope, Outcome, Pattern, PeerId, PeerState, Refusal};

use super::multipart::HEADS;
use crate::error::{Error, ErrorKind, ErrorTexts, Result};
use crate::loans::{MAX_LOANS, Pool};
use crate::message::{GROUP_CHANNEL, Rank, Status};
use crate::peers::PeerTable;
use crate::settings::Settings;
use crate::transport::{Router, TransportKind};

/// How many entries of each list an error names.
const LISTED_IN_ERRORS: usize = 4;
const LISTED_IN_DUMPS: usize = 1000;

/// An error looks at so many entries for each that it names, so a full table does not slow it.
const SCANNED_PER_LISTED: usize = 25;

/// Which way a peer's messages travel, and why not another. It prints as a few lines.
#[derive(Clone, Debug)]
pub struct Explanation {
    transport: Option<TransportKind>,
    text: String,
    pub(crate) downgrade: Option<String>,
}

impl Explanation {
    /// The transport that carries, or carried, the peer's messages; `None` before there is a link.
    pub fn transport(&self) -> Option<TransportKind> {
        self.transport
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The parts of a driver that errors and reports are made from.
pub(crate) struct Errors<'a> {
    pub(super) engine: &'a mut Engine<'static>,
    pub(super) router: &'a mut Router,
    pub(super) settings: &'a Settings,
    pub(super) texts: &'a mut ErrorTexts,
}

impl Errors<'_> {
    #[cold]
    pub fn failure(&mut self, outcome: Outcome, status: Status) -> Error {
        let Status { source, tag, len, .. } = status;
        let error = match outcome {
            Outcome::Truncated => self.texts.error(
                ErrorKind::Truncated,
                format_args!(
                    "the message with tag {tag} from rank {source} has {len} bytes, more than the \
                     buffer; use a larger one, or probe for the length first"
                ),
            ),
            Outcome::PeerLost => self.loss(source),
            Outcome::NoWindow
            | Outcome::OutOfBounds
            | Outcome::NotPermitted
            | Outcome::Misaligned => self.no_window(source),
            Outcome::Cancelled => ErrorKind::Cancelled.into(),
            Outcome::TimedOut => ErrorKind::Timeout.into(),
            _ => ErrorKind::Withdrawn.into(),
        };
        error.with_status(status)
    }

    #[cold]
    pub fn loss(&mut self, rank: Rank) -> Error {
        let reason =
            DisconnectReason { rank, peer: self.engine.peer_id(rank), peers: &self.router.peers };
        let error = self.texts.error(ErrorKind::PeerLost, format_args!("{reason}"));
        error.with_status(Status::about(rank))
    }

    #[cold]
    pub fn worded(&mut self, kind: ErrorKind, words: fmt::Arguments<'_>) -> Error {
        self.texts.error(kind, words)
    }

    #[cold]
    pub fn no_window(&mut self, rank: Rank) -> Error {
        let words = format_args!(
            "rank {rank} has no open window with this key: it has closed that window, or the key \
             is another rank's or has been changed; have it keep the window open, or send a new key"
        );
        self.texts.error(ErrorKind::Denied, words)
    }

    /// Why `len` bytes at `offset` are refused, in a window of `size` that is ours or `owner`'s.
    #[cold]
    pub fn misuse(
        &mut self,
        outcome: Outcome,
        owner: Option<Rank>,
        (offset, len): (usize, usize),
        size: u64,
    ) -> Error {
        let (rank, invalid) =
            (owner.unwrap_or(self.engine.config().rank), ErrorKind::InvalidArgument);
        match outcome {
            Outcome::OutOfBounds => self.texts.error(
                invalid,
                format_args!("{len} bytes at offset {offset} do not lie within the window of rank {rank}, which has {size}"),
            ),
            Outcome::Misaligned => self.texts.error(
                invalid,
                format_args!(
                    "the word at offset {offset} in the window of rank {rank} is not aligned; its \
                     address must be a multiple of {len}"
                ),
            ),
            _ => self.texts.error(
                ErrorKind::Denied,
                format_args!(
                    "the window of rank {rank} lacks the right for this; a get needs reading, a put \
                     writing, and an atomic both"
                ),
            ),
        }
    }

    /// `rank` is the one that the call named, if any.
    #[cold]
    pub fn refusal(&mut self, refusal: Refusal, rank: Rank) -> Error {
        let config = *self.engine.config();
        match refusal {
            Refusal::UnknownRank => self.texts.error(
                ErrorKind::InvalidRank,
                format_args!(
                    "no peer has rank {rank}; the job has ranks 0 to {}, and other peers get \
                     theirs from connect",
                    config.size - 1
                ),
            ),
            Refusal::NoFreeRequest => self.texts.error(
                ErrorKind::NoFreeRequest,
                format_args!(
                    "all {} requests are in use; wait for some, or raise the setting `requests`",
                    config.requests
                ),
            ),
            Refusal::PeerGone => self.loss(rank),
            Refusal::TooLong { limit } => self.texts.error(
                ErrorKind::Limit,
                format_args!(
                    "try_send takes at most {limit} bytes for rank {rank}; use send or isend"
                ),
            ),
            _ => ErrorKind::StaleRequest.into(),
        }
    }

    /// A timeout that lists what is waiting, which shows a wrong tag or source at a glance.
    #[cold]
    pub fn timeout(&mut self, awaited: fmt::Arguments<'_>) -> Error {
        let backlog = Backlog { engine: self.engine, limit: LISTED_IN_ERRORS, separator: "; " };
        let rank = self.engine.config().rank;
        let words = format_args!("rank {rank} timed out waiting for {awaited}{backlog}");
        self.texts.error(ErrorKind::Timeout, words)
    }

    /// The timeout of a receive or probe.
    #[cold]
    pub fn no_message(&mut self, pattern: Pattern) -> Error {
        let (hint, plain) = (self.hint(pattern), pattern.on_channel(0));
        match pattern {
            _ if pattern == plain => self.timeout(format_args!("a message with {plain}{hint}")),
            _ if pattern == plain.on_channel(HEADS) => {
                self.timeout(format_args!("an object (from send_object) with {plain}{hint}"))
            }
            _ if pattern == plain.on_channel(GROUP_CHANNEL) => self.timeout(format_args!(
                "a message within a group, with {plain}; the upper half of that tag is the group's"
            )),
            _ => self.timeout(format_args!("the rest of an object from rank {}", plain.source())),
        }
    }

    /// Adds to the loss that a receive or probe has met, if it was waiting for the wrong thing.
    #[cold]
    pub fn explain_loss(&mut self, error: Error, pattern: Pattern) -> Error {
        match (error.kind(), error.status(), self.hint(pattern)) {
            (ErrorKind::PeerLost, Some(status), hint) if !hint.is_empty() => self
                .texts
                .error(ErrorKind::PeerLost, format_args!("{error}{hint}"))
                .with_status(status),
            _ => error,
        }
    }

    fn hint(&self, pattern: Pattern) -> &'static str {
        let backlog = self.engine.backlog();
        let mut oldest = backlog.unmatched().take(SCANNED_PER_LISTED * LISTED_IN_ERRORS);
        let (bytes, objects) = (pattern.on_channel(0), pattern.on_channel(HEADS));
        if pattern == bytes && oldest.any(|message| objects.matches(&message)) {
            "; an object from send_object is waiting, which only recv_object takes"
        } else if pattern == objects && oldest.any(|message| bytes.matches(&message)) {
            "; plain bytes are waiting, which recv and recv_into take"
        } else {
            ""
        }
    }

    #[cold]
    pub fn loan_too_long(&mut self, len: usize) -> Error {
        let limit = self.settings.loan_bytes;
        let words = format_args!(
            "a loan of {len} bytes cannot fit the pool of {limit}; raise the setting `loan_bytes`, \
             or use a buffer of your own"
        );
        self.texts.error(ErrorKind::Limit, words)
    }

    #[cold]
    pub fn lack_of_loans(&mut self, len: usize) -> Error {
        let (count, bytes) = self.router.loans.as_ref().map_or((0, 0), Pool::usage);
        let (rank, limit) = (self.engine.config().rank, self.settings.loan_bytes);
        let words = format_args!(
            "rank {rank} timed out waiting for room to loan {len} bytes: {count} of {MAX_LOANS} \
             loans are out, with {bytes} of {limit} bytes; have them received and given back, or \
             raise the setting `loan_bytes`"
        );
        self.texts.error(ErrorKind::Timeout, words)
    }

    pub fn dump(&self) -> String {
        let config = self.engine.config();
        let backlog = Backlog { engine: self.engine, limit: LISTED_IN_DUMPS, separator: "\n" };
        let in_use = self.engine.backlog().requests_in_use();
        let (rank, size, requests) = (config.rank, config.size, config.requests);
        format!("rank {rank} of {size}: {in_use} of {requests} requests in use{backlog}\n")
    }

    pub fn place_of(&mut self, rank: Rank) -> Result<PeerId> {
        self.engine.peer_id(rank).ok_or_else(|| {
            // With no place to connect, this only tells a former guest from a wrong rank.
            let refusal = self.engine.connect(self.router, rank).err();
            self.refusal(refusal.unwrap_or(Refusal::UnknownRank), rank)
        })
    }

    pub fn explain(&mut self, rank: Rank) -> Result<Explanation> {
        let peer = self.place_of(rank)?;
        let transport = self.router.peers.find(peer).and_then(|record| record.transport);
        let downgrade = self.router.peers.find(peer).and_then(|record| record.downgrade.clone());
        let mut text = match (self.engine.state_of(peer), transport) {
            (PeerState::Gone, _) => {
                let text = DisconnectReason { rank, peer: Some(peer), peers: &self.router.peers }
                    .to_string();
                return Ok(Explanation { transport, text, downgrade });
            }
            (_, Some(transport)) => match self.router.setup(transport) {
                Some(setup) => format!("rank {rank}: {transport}: {}", setup.describe(peer)),
                None => format!("rank {rank}: {transport}"),
            },
            (PeerState::Connecting, _) => {
                format!("rank {rank}: connecting, which needs the peer to make a call")
            }
            _ => format!("rank {rank}: no link yet; one is made on first use"),
        };
        for note in self.router.peers.find(peer).into_iter().flat_map(|record| &record.notes) {
            text += &format!("\n  not by {note}");
        }
        let held = self.router.attachments.held.values();
        let held =
            held.filter(|it| it.attachment.peer == peer && !it.is_revoked && !it.way.is_empty());
        let ways = BTreeMap::from_iter(held.map(|it| (it.attachment.number, it.way.clone())));
        let mut lines = Vec::from_iter(ways.into_iter().map(|(number, way)| {
            self.router.attaching(peer).and_then(|it| it.describe_lane(number)).unwrap_or(way)
        }));
        lines.dedup();
        lines.iter().for_each(|line| text += &format!("\n  a window is reached {line}"));
        Ok(Explanation { transport, text, downgrade })
    }
}

/// What became of a peer that is gone.
struct DisconnectReason<'a> {
    rank: Rank,
    peer: Option<PeerId>,
    peers: &'a PeerTable,
}

impl Display for DisconnectReason<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} ", self.rank)?;
        let Some(record) = self.peer.and_then(|peer| self.peers.find(peer)) else {
            return write!(f, "is gone; its own output may say why");
        };
        match (record.transport, record.departure) {
            (_, Some(Departure::Misbehaved(offence))) => write!(
                f,
                "was dropped because {offence}; look in that process for stray writes to memory"
            ),
            (Some(_), _) if record.has_failed_since => write!(
                f,
                "was lost: it closed, and the launcher then saw it fail; its own output may say why"
            ),
            (Some(_), Some(Departure::Closed)) => {
                write!(f, "has closed or was disconnected; finish exchanging messages before that")
            }
            (Some(transport), _) if record.failure.is_some() => write!(
                f,
                "was lost: its {transport} link failed, as {}; check the peer, both ports and the \
                 fabric between them",
                record.failure.as_deref().unwrap_or_default()
            ),
            (Some(transport), _) => write!(
                f,
                "was lost: its {transport} link ended without a close, so it has died, failed or \
                 been cut off; its own output may say why"
            ),
            (None, None) => write!(f, "is gone; its own output may say why"),
            (None, _) if record.notes.is_empty() => {
                write!(f, "was disconnected before any link was made")
            }
            (None, _) => {
                write!(f, "cannot be reached")?;
                record.notes.iter().try_for_each(|note| write!(f, "\n  {note}"))
            }
        }
    }
}

/// Everything that is waiting. Each list that has entries starts with the separator.
struct Backlog<'a> {
    engine: &'a Engine<'static>,
    limit: usize,
    separator: &'static str,
}

impl Backlog<'_> {
    fn list<T: Display>(
        &self,
        f: &mut Formatter<'_>,
        title: &str,
        mut entries: impl Iterator<Item = T>,
    ) -> fmt::Result {
        for (index, entry) in entries.by_ref().take(self.limit).enumerate() {
            match index {
                0 => write!(f, "{}{title}: {entry}", self.separator)?,
                _ => write!(f, ", {entry}")?,
            }
        }
        let most = SCANNED_PER_LISTED * self.limit;
        match entries.take(most + 1).count() {
            0 => Ok(()),
            more if more > most => write!(f, " and over {most} more"),
            more => write!(f, " and {more} more"),
        }
    }
}

impl Display for Backlog<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let backlog = self.engine.backlog();
        self.list(f, "posted receives", backlog.posted())?;
        self.list(
            f,
            "unmatched messages",
            backlog.unmatched().map(|sent| ListedMessage("from", sent)),
        )?;
        self.list(f, "unfinished sends", backlog.sends().map(|sent| ListedMessage("to", sent)))?;
        let targets = backlog.accesses().filter(|&(_, len)| len > 0).map(|(rank, _)| rank);
        self.list(f, "ranks with unfinished accesses to their windows", targets)?;
        self.list(f, "ranks starved of room for their messages", backlog.starved_peers())?;
        self.list(f, "ranks yet to answer a connection", backlog.connecting_peers())
    }
}

struct ListedMessage(&'static str, Envelope);

impl Display for ListedMessage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(direction, Envelope { tag, source, len, .. }) = self;
        write!(f, "tag {tag} {direction} rank {source} ({len} bytes)")
    }
}
