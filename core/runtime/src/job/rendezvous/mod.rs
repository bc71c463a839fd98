//! Meeting when the launcher gives only a rank and a size.

mod directory;
mod folder;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod roll;
mod root;
#[cfg(test)]
mod tests;

use std::time::Duration;

use directory::Directory;
use root::Root;

use super::detection::Seat;
use super::gathered::{self, AllGather};
use super::{Start, cannot_join};
use crate::error::Result;
use crate::settings::Rendezvous;

/// `job` tells the job from others that meet in the same directory at the same time.
pub(super) fn join<T>(seat: Seat, job: &str, start: Start<T>) -> Result<T> {
    let (settings, deadline) = (&start.settings, start.deadline());
    let fits = settings.engine(seat.rank, seat.size).validate();
    fits.map_err(|why| cannot_join(format!("the size is {}, but {why}", seat.size)))?;
    let mut exchange: Box<dyn AllGather> = match &settings.rendezvous {
        Rendezvous::Root { host, port } => {
            Box::new(Root::new(host, *port, seat, settings, deadline)?)
        }
        Rendezvous::Directory(parent) => Box::new(Directory::new(parent, job, seat, deadline)),
        Rendezvous::Home => {
            let home = std::env::home_dir().filter(|home| home.is_absolute()).ok_or_else(|| {
                cannot_join("there is no home directory to meet in; set `rendezvous`")
            })?;
            // All of a user's batch jobs meet here, also those whose ranks are numbered by hand.
            let batch = ["SLURM_JOB_ID", "PBS_JOBID"].map(|name| std::env::var(name).ok());
            let job = format!("{job} {batch:?}");
            Box::new(Directory::new(&home.join(".spinwire"), &job, seat, deadline))
        }
    };
    gathered::join(seat, &mut *exchange, Ok(start))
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

    fn take(&mut self) {
        std::thread::sleep(self.next);
        self.next = (self.next * 5 / 4).min(self.longest);
    }
}
