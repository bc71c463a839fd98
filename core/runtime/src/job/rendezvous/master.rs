//! Where ranks meet that have torchrun's `MASTER_ADDR` and `MASTER_PORT`.
//!
//! Neither text names a job: each node may spell the host its own way, and jobs on other hosts use
//! the same port. What does is the socket that they lead to, so ranks of several nodes meet there.

use std::sync::Arc;
use std::time::Duration;

use rustix::process::geteuid;

use super::directory::Directory;
use super::place::Place;
use super::roll::Who;
use super::root::Root;
use super::store::{Listener, Store};
use super::{Pause, board, in_a_directory, within_batch};
use crate::error::{Error, Result};
use crate::hardware;
use crate::job::detection::{Master, Seat};
use crate::job::gathered::AllGather;
use crate::job::{Deadline, cannot_join, late};
use crate::key::Key;
use crate::settings::{Rendezvous, Settings};
use crate::sys::Poller;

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
    if master.is_one_node || has_directory && !master.has_store && is_loopback() {
        let job = format!("{job} {:?}", hardware::place());
        return match has_directory {
            true => in_a_directory(seat, &job, settings, deadline),
            false => Ok(board::meet(
                Directory::new(&std::env::temp_dir(), &within_batch(&job)),
                seat,
                deadline,
            )),
        };
    }
    if !master.has_store && (has_directory || place.addresses().is_err()) {
        return in_a_directory(seat, &format!("{job} {}", master.host), settings, deadline);
    }
    let poller = Arc::new(Poller::new().map_err(|cause| Error::system("meet", cause))?);
    let mut pause = Pause::new(seat.size);
    loop {
        let store_key = settings.key.unwrap_or(Key::public(job));
        let patience = deadline.left().max(Duration::from_secs(1));
        let found = match place.call(&poller, settings.connect_timeout, deadline)? {
            Ok(socket) => {
                Ok(Store::greet(socket, &place, job, store_key, &deadline.renewed(patience))?)
            }
            Err(words) => Err(words),
        };
        let cause = match found {
            Ok(Listener::Store(mut store)) if has_directory => {
                return in_a_directory(seat, &store.identity()?, settings, deadline);
            }
            Ok(Listener::Store(store)) => return Ok(board::meet(*store, seat, deadline)),
            Ok(Listener::Other(words)) if seat.rank == 0 => {
                return Err(cannot_join(format!(
                    "what listens at {place} {words}; set MASTER_PORT to a free port"
                )));
            }
            Ok(Listener::Other(words)) => format!("what listens there {words}"),
            Err(words) if seat.rank != 0 => words,
            // Where no store has the port, rank 0 borrows it.
            Ok(Listener::Root) | Err(_) => {
                let name = format!("{} {}", geteuid().as_raw(), within_batch(job));
                let key = settings.key.unwrap_or(Key::public(&name));
                return Ok(Box::new(Root::new(place, Who::Ranks, key, seat, settings, deadline)?));
            }
        };
        if deadline.has_passed()? {
            let way = format!("at {place}, which {} names,", place.origin);
            return Err(late(&[0], &way, &format!("; {cause}")));
        }
        pause.take(deadline)?;
    }
}
