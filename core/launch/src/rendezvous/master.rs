//! Where ranks meet that have torchrun's `MASTER_ADDR` and `MASTER_PORT`.
//!
//! Neither text names a job: each node may spell the host its own way, and jobs on other hosts use
//! the same port. What does is the socket that they lead to, so ranks of several nodes meet there.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::geteuid;

use super::directory::Directory;
use super::place::Place;
use super::roll::Who;
use super::root::Root;
use super::store::{Listener, Store};
use super::{Pause, board, usual_directory, within_batch};
use crate::detection::{Master, Seat};
use crate::gathered::AllGather;
use crate::{Deadline, cannot_join, late};
use spinwire_base::error::{Error, Result};
use spinwire_base::key::Key;
use spinwire_base::settings::{Rendezvous, Settings};
use spinwire_sys::Poller;
use spinwire_sys::host;

struct AtMaster {
    master: Master,
    place: Place,
    seat: Seat,
    job: String,
    settings: Settings,
    deadline: Deadline,
    /// The way in which the first round went through.
    found: Option<Box<dyn AllGather>>,
    /// Set if the store that was last found has failed.
    is_broken: Rc<Cell<bool>>,
}

pub fn meet(
    master: &Master,
    seat: Seat,
    job: &str,
    settings: &Settings,
    deadline: &Deadline,
) -> Result<Box<dyn AllGather>> {
    let place = Place::new(&master.host, master.port, "MASTER_ADDR with MASTER_PORT");
    let has_directory = matches!(settings.rendezvous, Rendezvous::Directory(_));
    let is_loopback =
        || place.addresses().is_ok_and(|all| all.iter().all(|it| it.ip().is_loopback()));
    let (named, is_local) = (format!("{job} {}", master.host), master.is_one_node);
    let on_this_host = || format!("{named} {:?}", host::place());
    let directory = match has_directory {
        false if is_local => Directory::new(&std::env::temp_dir(), &within_batch(&on_this_host()))
            .because("the job has one node; TMPDIR names the place"),
        true if is_local || !master.has_store && is_loopback() => {
            usual_directory(&on_this_host(), settings)?
        }
        true if !master.has_store => usual_directory(&named, settings)?,
        _ => match unknown_name(master, &place, seat, deadline)? {
            Some(why) => usual_directory(&named, settings)?
                .because(&format!("MASTER_ADDR is of no use: {why}")),
            None => {
                let (master, job, settings, deadline) =
                    (master.clone(), job.into(), settings.clone(), deadline.clone());
                let (found, is_broken) = Default::default();
                return Ok(Box::new(AtMaster {
                    master,
                    place,
                    seat,
                    job,
                    settings,
                    deadline,
                    found,
                    is_broken,
                }));
            }
        },
    };
    Ok(board::meet(directory, seat, deadline))
}

/// A name may come late, as under Kubernetes, so it gets a share of the time.
fn unknown_name(
    master: &Master,
    place: &Place,
    seat: Seat,
    deadline: &Deadline,
) -> Result<Option<String>> {
    let (patience, mut pause) = (deadline.renewed(deadline.left() / 4), Pause::new(seat.size));
    loop {
        match place.addresses() {
            Err(why) if !master.has_store && patience.has_passed()? => return Ok(Some(why)),
            Err(_) if !master.has_store => pause.take(&patience)?,
            _ => return Ok(None),
        }
    }
}

impl AtMaster {
    fn find(&mut self) -> Result<Box<dyn AllGather>> {
        let poller = Arc::new(Poller::new().map_err(|cause| Error::system("meet", cause))?);
        let mut pause = Pause::new(self.seat.size);
        loop {
            let cause = match self.try_to_find(&poller)? {
                Ok(found) => return Ok(found),
                Err(cause) => cause,
            };
            let Self { place, deadline, .. } = self;
            if deadline.has_passed()? {
                let way = format!("at {place}, which {} names,", place.origin);
                return Err(match self.seat.rank {
                    0 => cannot_join(format!("cannot reach torchrun's store {way} since {cause}")),
                    _ => late(&[0], &way, &format!("; {cause}")),
                });
            }
            pause.take(deadline)?;
        }
    }

    /// The inner error is a cause that may pass.
    fn try_to_find(&mut self, poller: &Arc<Poller>) -> Result<Result<Box<dyn AllGather>, String>> {
        let Self { ref place, seat, ref job, ref settings, ref deadline, .. } = *self;
        let patience = deadline.renewed(deadline.left().max(Duration::from_secs(1)));
        let key = settings.key.unwrap_or(Key::public(job));
        let listener = match place.call(poller, settings.connect_timeout, deadline)? {
            Ok(socket) => Ok(Store::greet(socket, place, job, key, &patience)?),
            Err(words) => Err(words),
        };
        // Where no store has the port, rank 0 borrows it.
        let at_root = || {
            let name = format!("{} {}", geteuid().as_raw(), within_batch(job));
            let key = settings.key.unwrap_or(Key::public(&name));
            let root = Root::new(place.clone(), Who::Ranks, key, seat, settings, deadline)?;
            Ok(Box::new(root) as Box<dyn AllGather>)
        };
        match listener {
            Ok(Listener::Store(mut store)) if settings.rendezvous != Rendezvous::Home => {
                Ok(Ok(board::meet(usual_directory(&store.identity()?, settings)?, seat, deadline)))
            }
            Ok(Listener::Store(store)) => {
                self.is_broken = store.is_broken.clone();
                Ok(Ok(board::meet(*store, seat, &self.deadline)))
            }
            Ok(Listener::Root) => at_root().map(Ok),
            Ok(Listener::Other(words)) if seat.rank == 0 => Err(cannot_join(format!(
                "what listens at {place} {words}; set MASTER_PORT to a free port"
            ))),
            Ok(Listener::Other(words)) => Ok(Err(format!("what listens there {words}"))),
            Err(words) if seat.rank != 0 => Ok(Err(words)),
            // If the port is taken, that is by the store which we could not reach.
            Err(words) if self.master.has_store => Ok(at_root().map_err(|_: Error| words)),
            Err(_) => at_root().map(Ok),
        }
    }
}

impl AllGather for AtMaster {
    fn all_gather(&mut self, block: &[u8]) -> Result<Vec<Vec<u8>>> {
        if let Some(found) = &mut self.found {
            return found.all_gather(block);
        }
        loop {
            let mut found = self.find()?;
            let blocks = found.all_gather(block);
            // Rank 0 may have been about to end a store of its own.
            if blocks.is_ok()
                || self.master.has_store
                || !self.is_broken.take()
                || self.deadline.has_passed()?
            {
                self.found = Some(found);
                return blocks;
            }
        }
    }
}
