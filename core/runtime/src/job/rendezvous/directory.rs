//! An all-gather through files, on a file system that all ranks see.
//!
//! Rank 0 writes a roll with a fresh nonce. Each rank answers in a file named after that nonce, so
//! rank 0 reads nothing old. The roll lists the nonces of the answers, so no rank believes an old
//! one. A rank removes its answer once it has read the last roll, and rank 0 then removes the rest.
//! No clock is compared and no lock is taken, since shared file systems are poor at both.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use super::Pause;
use super::folder::{self, Folder, if_present};
use super::roll::{self, Answer, Nonce, Roll};
use crate::error::{Error, Result};
use crate::job::detection::Seat;
use crate::job::gathered::AllGather;
use crate::job::{cannot_join, late};
use crate::message::Rank;

const ROLL: &str = "roll";

/// How long past the deadline, or past a failure, rank 0 leaves the last roll for others to read.
const LINGER: Duration = Duration::from_secs(5);

pub struct Directory {
    path: PathBuf,
    seat: Seat,
    deadline: Instant,
    follows: Nonce,
}

impl Directory {
    pub fn new(parent: &Path, job: &str, seat: Seat, deadline: Instant) -> Self {
        // A job's name may hold any text, and other users may have a job of the same name.
        let name = Sha256::digest(format!("{} {job}", geteuid().as_raw()));
        if seat.rank == 0 {
            folder::sweep(parent);
        }
        Self {
            path: parent.join(format!("{}{name:.32x}", folder::PREFIX)),
            seat,
            deadline,
            follows: 0,
        }
    }

    fn lead(&self, own: &Answer) -> io::Result<Roll> {
        let folder = Folder::create(&self.path)?;
        let roll = self.collect(&folder, own);
        if matches!(roll, Ok(None)) {
            // The directory is now the other's.
            let state = roll::State::Refused(roll::twins(0));
            return Ok(Roll { state, ..Roll::call(own, [].iter()) });
        }
        folder.names().iter().flatten().for_each(|name| folder.remove(name));
        _ = std::fs::remove_dir(&self.path);
        Ok(roll?.expect("it is there"))
    }

    /// Gives the last roll once the others have read it, or `None` if another rank 0 took over.
    fn collect(&self, folder: &Folder, own: &Answer) -> io::Result<Option<Roll>> {
        let prefix = answer_prefix(own.nonce);
        let answered = || -> io::Result<Vec<String>> {
            let names = if_present(folder.names())?.unwrap_or_default();
            Ok(names.into_iter().filter(|name| name.starts_with(&prefix)).collect())
        };
        let is_ours = || -> io::Result<bool> {
            let roll = if_present(folder.read(ROLL))?.and_then(|it| roll::decode::<Roll>(&it));
            Ok(roll.is_some_and(|roll| roll.round == own.nonce))
        };
        let mut answers = BTreeMap::<String, Answer>::new();
        let mut came = BTreeSet::new();
        let mut roll = Roll::call(own, answers.values());
        folder.write(ROLL, own.nonce, &roll::encode(&roll))?;
        let mut pause = Pause::new(self.seat.size);
        while roll.is_open() {
            pause.take();
            if !is_ours()? {
                return Ok(None);
            }
            let mut earlier = std::mem::take(&mut answers);
            for name in answered()? {
                let answer = match earlier.remove(&name) {
                    None => if_present(folder.read(&name))?.and_then(|it| roll::decode(&it)),
                    known => known,
                };
                answers.extend(answer.map(|answer| (name, answer)));
            }
            came.extend(answers.values().map(|answer| answer.rank));
            let mut latest = Roll::call(own, answers.values()).excusing(&came);
            if Instant::now() >= self.deadline {
                latest.stop_waiting();
            }
            if latest != roll {
                roll = latest;
                folder.write(ROLL, own.nonce, &roll::encode(&roll))?;
            }
        }
        let is_complete = matches!(roll.state, roll::State::Complete(_));
        let limit = if is_complete { self.deadline } else { Instant::now() } + LINGER;
        let mut pause = Pause::new(self.seat.size);
        while !answered()?.is_empty() && Instant::now() < limit {
            pause.take();
        }
        Ok(is_ours()?.then_some(roll))
    }

    /// The last roll that counted `own`, if any did.
    fn follow(&self, own: &Answer) -> io::Result<Option<Roll>> {
        let mut given: Option<Given> = None;
        let mut believed = None;
        let mut pause = Pause::new(self.seat.size);
        loop {
            if let Some(folder) = if_present(Folder::open(&self.path))?
                && let Some(bytes) = if_present(folder.read(ROLL))?
                && let Some(roll) = roll::decode::<Roll>(&bytes)
            {
                let name = format!("{}{}-{:x}", answer_prefix(roll.round), own.rank, own.nonce);
                if roll.heard.contains(&own.nonce) {
                    believed = Some(roll);
                } else if roll.is_open()
                    && roll.follows == own.follows
                    && given.as_ref().is_none_or(|given| given.name != name)
                    && if_present(folder.write(&name, own.nonce, &roll::encode(own)))?.is_some()
                {
                    given = Some(Given { folder, name });
                }
            }
            let is_over = believed.as_ref().is_some_and(|roll| !roll.is_open());
            if is_over || Instant::now() >= self.deadline {
                return Ok(believed);
            }
            pause.take();
        }
    }

    fn late(&self, ranks: &[Rank]) -> Error {
        let way = format!("in the directory {}", self.path.display());
        let advice = "; if the ranks do not all see that directory, set `rendezvous` to one that \
                      they do, or to rank 0's host:port";
        late(ranks, &way, advice)
    }
}

impl AllGather for Directory {
    fn all_gather(&mut self, block: &[u8]) -> Result<Vec<Vec<u8>>> {
        let own = Answer::new(self.seat, self.follows, block)?;
        let roll = if own.rank == 0 { self.lead(&own).map(Some) } else { self.follow(&own) };
        let roll = roll.map_err(|cause| {
            cannot_join(format!(
                "cannot meet in the directory {}: {cause}; remove it if it is there, or set \
                 `rendezvous` to a directory that you can write and that all ranks see",
                self.path.display()
            ))
        })?;
        let roll = roll.ok_or_else(|| self.late(&[0]))?;
        self.follows = roll.round;
        roll.blocks(self.seat.size, |ranks| self.late(ranks))
    }
}

fn answer_prefix(round: Nonce) -> String {
    format!("answer-{round:x}-")
}

/// An answer's file, which is removed when its writer has stopped waiting.
struct Given {
    folder: Folder,
    name: String,
}

impl Drop for Given {
    fn drop(&mut self) {
        self.folder.remove(&self.name);
    }
}
