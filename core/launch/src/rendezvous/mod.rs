//! Meeting when the launcher gives only a rank and a size.
//!
//! Rank 0 calls a `roll`. That travels on a `board`, which is a `directory` or PyTorch's `store`, or
//! over `lines` to a `root`. `master` chooses for ranks that have torchrun's variables.

mod board;
mod directory;
mod folder;
pub(super) mod fuzz;
mod line;
mod lines;
mod master;
mod place;
mod roll;
mod root;
mod store;
#[cfg(test)]
mod tests;

use std::time::Duration;

use directory::Directory;
pub(super) use lines::{LineId, Lines};
pub(super) use place::Place;
pub(super) use roll::Who;
pub(super) use root::Root;

use super::detection::{Master, Seat};
use super::gathered::{self, AllGather};
use super::{Deadline, Start, cannot_join};
use spinwire_base::error::Result;
use spinwire_base::settings::{Rendezvous, Settings};

/// `job` tells the job from others that meet in the same place at the same time.
pub(super) fn join<T>(seat: Seat, job: &str, master: Option<Master>, start: Start<T>) -> Result<T> {
    let (settings, deadline) = (&start.settings, &start.deadline);
    let fits = settings.engine(seat.rank, seat.size).validate();
    fits.map_err(|why| cannot_join(format!("the size is {}, but {why}", seat.size)))?;
    let mut exchange: Box<dyn AllGather> = match (&settings.rendezvous, master) {
        (Rendezvous::Root { host, port }, _) => {
            let place = Place::new(host, *port, "`rendezvous`");
            let key = settings.key.ok_or_else(|| {
                cannot_join(format!(
                    "meeting at {place} needs a secret; give every rank the same SPINWIRE_KEY, \
                     made with `openssl rand -hex 16`"
                ))
            })?;
            Box::new(Root::new(place, Who::Ranks, key, seat, settings, deadline)?)
        }
        (_, Some(master)) => master::meet(&master, seat, job, settings, deadline)?,
        (_, None) => board::meet(usual_directory(job, settings)?, seat, deadline),
    };
    gathered::join(seat, &mut *exchange, Ok(start))
}

fn usual_directory(job: &str, settings: &Settings) -> Result<Directory> {
    Ok(match &settings.rendezvous {
        Rendezvous::Directory(parent) => Directory::new(parent, job),
        _ => {
            let home = std::env::home_dir().filter(|home| home.is_absolute()).ok_or_else(|| {
                cannot_join("there is no home directory to meet in; set `rendezvous`")
            })?;
            Directory::new(&home.join(".spinwire"), &within_batch(job))
        }
    })
}

/// For places where all of a user's batch jobs meet, also those whose ranks are numbered by hand.
fn within_batch(job: &str) -> String {
    let batch = ["SLURM_JOB_ID", "PBS_JOBID"].map(|name| std::env::var(name).ok());
    format!("{job} {batch:?}")
}

/// Sleeps that grow, and more so in a large job, to spare the server that all ranks poll.
struct Pause {
    next: Duration,
    longest: Duration,
}

impl Pause {
    fn new(size: u32) -> Self {
        let longest = Duration::from_micros(u64::from(size) * 500);
        let longest = longest.clamp(Duration::from_millis(25), Duration::from_secs(2));
        Self { next: longest / 100, longest }
    }

    fn take(&mut self, deadline: &Deadline) -> Result<()> {
        let time = self.next;
        self.next = (time * 5 / 4).min(self.longest);
        deadline.sleep(time)
    }
}
