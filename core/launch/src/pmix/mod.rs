//! Meeting through PMIx, as under Open MPI's `mpirun` and `srun --mpi=pmix`.

mod abi;
mod library;

use std::ffi::{CStr, CString};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use abi::{Process, Status};
use library::Datum;
pub(super) use library::Library;

use super::detection::Seat;
use super::gathered::garbled;
use super::session::Server;
use super::{Deadline, cannot_join, late, time_left};
use spinwire_base::error::{Error, Result};
use spinwire_base::message::Rank;

/// How long the server has to say who has come, once the deadline has passed.
const ROLL_CALL: Duration = Duration::from_secs(3);

pub(super) struct Client {
    library: Library,
    own: Process,
    size: u32,
    /// The fence that was last started.
    fence: Option<Receiver<Status>>,
}

impl Client {
    pub fn connect(library: Library) -> Result<Self> {
        let own = library.init().map_err(|status| {
            cannot_join(format!(
                "PMIX_RANK is set, but PMIx_Init fails with {}; if the launcher that set it has \
                 ended or did not start this process, set SPINWIRE_SIZE=1 for a job of one; \
                 otherwise put the launcher's own libpmix.so.2 on LD_LIBRARY_PATH",
                library.describe(status)
            ))
        })?;
        match library.get(&Process { rank: abi::RANK_WILDCARD, ..own }, abi::JOB_SIZE) {
            Ok(Datum::Number(size)) if own.rank < size => {
                Ok(Self { library, own, size, fence: None })
            }
            _ => {
                library.finalize();
                Err(cannot_join(
                    "the PMIx server gives no size for the job; set SPINWIRE_RANK and \
                     SPINWIRE_SIZE to meet without it",
                ))
            }
        }
    }

    fn process(&self, rank: Rank) -> Process {
        Process { rank, ..self.own }
    }

    /// The ranks that have not published `key`.
    fn missing(&self, key: &CStr) -> Vec<Rank> {
        let others = (0..self.size).filter(|&rank| rank != self.own.rank);
        let ask = |rank| (rank, self.library.start_get(&self.process(rank), key));
        let mut questions: Vec<_> = others.map(ask).collect();
        let deadline = Instant::now() + ROLL_CALL;
        questions
            .retain(|(_, answer)| answer.recv_timeout(time_left(deadline)) != Ok(abi::SUCCESS));
        questions.into_iter().map(|(rank, _)| rank).collect()
    }

    fn failure(&self, action: &str, status: Status) -> Error {
        cannot_join(format!(
            "PMIx cannot {action}: {}; a rank or the launcher may have ended, so see the \
             launcher's own messages",
            self.library.describe(status)
        ))
    }
}

impl Server for Client {
    fn seat(&self) -> Seat {
        Seat { rank: self.own.rank, size: self.size }
    }

    fn give(&mut self, key: &str, block: &[u8]) -> Result<()> {
        let key = CString::new(key).expect("our keys have no NUL");
        self.library.publish(&key, block).map_err(|status| self.failure("publish", status))?;
        self.fence = Some(self.library.start_fence(&self.process(abi::RANK_WILDCARD)));
        Ok(())
    }

    fn gather(&mut self, key: &str, deadline: &Deadline) -> Result<Vec<Vec<u8>>> {
        let key = CString::new(key).expect("our keys have no NUL");
        let fence = self.fence.as_ref().expect("a block was given");
        match deadline.wait(|slice| Ok(fence.recv_timeout(slice).ok()))? {
            Some(abi::SUCCESS) => {}
            Some(status) => return Err(self.failure("wait for the other ranks", status)),
            None => return Err(late(&self.missing(&key), "through PMIx", "")),
        }
        let fetch = |rank| match self.library.get(&self.process(rank), &key) {
            Ok(Datum::Bytes(block)) => Ok(block),
            Ok(_) => Err(garbled(rank)),
            Err(status) => Err(cannot_join(format!(
                "PMIx has nothing from rank {rank}: {}; call init on every rank, and on all \
                 before or on all after MPI_Init",
                self.library.describe(status)
            ))),
        };
        (0..self.size).map(fetch).collect()
    }

    fn finalize(&mut self) {
        self.library.finalize();
    }
}
