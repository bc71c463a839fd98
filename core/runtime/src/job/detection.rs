//! Telling from the environment alone how a process was started.

use std::fmt;

use super::{RANK_VARIABLE, SIZE_VARIABLE, cannot_join, run};
use crate::error::{Error, Result};
use crate::message::Rank;

/// Slurm numbers its batch, external and interactive steps from here up. Each is one process.
const SLURM_SPECIAL_STEPS: u32 = 0xffff_fff0;

/// Sizes that launchers set. One that no known way of meeting accounts for is an error.
const FOREIGN_SIZES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE"];

/// Ranks that launchers set, likewise.
const FOREIGN_RANKS: [&str; 6] = [
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "FLUX_TASK_RANK",
    "MP_CHILD",
];

/// Which launcher started a process, and how that is known. It prints as both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    name: &'static str,
    reason: String,
    pub(super) way: Way,
}

/// How the ranks meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Alone,
    Run {
        ticket: String,
    },
    /// `otherwise` is for meeting as [`Way::Rendezvous`] does, if libpmix cannot be used.
    Pmix {
        otherwise: Option<(Seat, String)>,
    },
    PmiDescriptor {
        descriptor: i32,
        seat: Seat,
    },
    PmiPort {
        address: String,
        id: u32,
    },
    /// The launcher only numbers the ranks. `job` tells their job from others that run now.
    Rendezvous {
        seat: Seat,
        job: String,
    },
}

/// A rank, which is below the size of its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat {
    pub rank: Rank,
    pub size: u32,
}

impl Launch {
    /// What [`Endpoint::init`](crate::Endpoint::init) would find in this process. Nothing is joined.
    ///
    /// It fails, as `init` would, if a launcher's variables are incomplete or unknown.
    pub fn detect() -> Result<Self> {
        Self::from_variables(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    /// [`detect`](Self::detect) for the environment that `variable` looks names up in.
    pub(super) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variables = Variables(&variable);
        // A launcher inherits the variables of the one that started it, so inner ones come first.
        let tests = [
            Variables::spinwire_run,
            Variables::by_hand,
            Variables::torchrun,
            Variables::open_mpi,
            Variables::pmi,
            Variables::pmix,
            Variables::slurm,
            Variables::foreign,
            Variables::like_torchrun,
            Variables::pbs,
        ];
        let found = tests.iter().find_map(|test| test(&variables).transpose());
        found.unwrap_or_else(|| Ok(variables.alone()))
    }

    /// Such as `spinwire run`, `PMIx`, `PMI-1`, `srun`, `pbsdsh`, `torchrun`, `by hand` or `none`.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The variables that decided it, in words.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.reason)
    }
}

type Found = Result<Option<Launch>>;

fn found(name: &'static str, reason: impl Into<String>, way: Way) -> Found {
    Ok(Some(Launch { name, reason: reason.into(), way }))
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn spinwire_run(&self) -> Found {
        let Some(ticket) = self.text(run::TICKET_VARIABLE) else { return Ok(None) };
        found("spinwire run", format!("{} is set", run::TICKET_VARIABLE), Way::Run { ticket })
    }

    fn by_hand(&self) -> Found {
        match (self.number(RANK_VARIABLE)?, self.number(SIZE_VARIABLE)?) {
            (None, None) => Ok(None),
            (None | Some(0), Some(1)) => found("none", format!("{SIZE_VARIABLE} is 1"), Way::Alone),
            _ => self.numbered("by hand", RANK_VARIABLE, SIZE_VARIABLE, &[]),
        }
    }

    fn torchrun(&self) -> Found {
        if !self.has("TORCHELASTIC_RUN_ID") {
            return Ok(None);
        }
        // The run's id is often "none"; the master's port is what no two running jobs share.
        let job =
            ["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"];
        self.numbered("torchrun", "RANK", "WORLD_SIZE", &job)
    }

    /// Others set torchrun's two variables. `RANK` alone is too common a word to mean anything.
    fn like_torchrun(&self) -> Found {
        if self.text("WORLD_SIZE").is_none_or(|size| size == "1") {
            return Ok(None);
        }
        self.numbered("torchrun", "RANK", "WORLD_SIZE", &["MASTER_ADDR", "MASTER_PORT"])
    }

    fn open_mpi(&self) -> Found {
        if self.has("OMPI_COMM_WORLD_RANK") { self.pmix() } else { Ok(None) }
    }

    fn pmix(&self) -> Found {
        match (self.has("PMIX_RANK"), self.has("PMIX_NAMESPACE")) {
            (false, false) => Ok(None),
            (true, true) => {
                let sizes = ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
                let size = if self.has("OMPI_COMM_WORLD_RANK") { sizes[0] } else { sizes[1] };
                let seat = self.seat("PMIX_RANK", "PMIX_RANK", size).ok();
                // Open MPI 4's namespace is a small number, which its launcher's address makes unique.
                let job = self.job("PMIx", &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"]);
                let way = Way::Pmix { otherwise: seat.map(|seat| (seat, job)) };
                found("PMIx", "PMIX_RANK and PMIX_NAMESPACE are set", way)
            }
            (true, false) => Err(half_set("PMIX_RANK", "PMIX_NAMESPACE")),
            (false, true) => Err(half_set("PMIX_NAMESPACE", "PMIX_RANK")),
        }
    }

    fn pmi(&self) -> Found {
        if let Some(descriptor) = self.number("PMI_FD")? {
            let seat = self.seat("PMI_FD", "PMI_RANK", "PMI_SIZE")?;
            let descriptor = descriptor.try_into().unwrap_or(i32::MAX);
            return found("PMI-1", "PMI_FD is set", Way::PmiDescriptor { descriptor, seat });
        }
        let Some(address) = self.text("PMI_PORT") else { return Ok(None) };
        let id = self.number("PMI_ID")?.ok_or_else(|| half_set("PMI_PORT", "PMI_ID"))?;
        found("PMI-1", "PMI_PORT is set", Way::PmiPort { address, id })
    }

    fn slurm(&self) -> Found {
        // A batch script has SLURM_PROCID and SLURM_NTASKS too, but no step.
        if self.number("SLURM_STEP_ID")?.is_none_or(|step| step >= SLURM_SPECIAL_STEPS) {
            return match self.number("SLURM_PROCID")? {
                Some(1..) => Err(half_set("SLURM_PROCID", "SLURM_STEP_ID")),
                _ => Ok(None),
            };
        }
        let seat = self.seat("SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")?;
        // The step may only have started another launcher's daemons.
        let differs = |name: &&str| self.text(name).is_some_and(|n| n != seat.size.to_string());
        if seat.size == 1 || FOREIGN_SIZES.iter().any(differs) {
            return Ok(None);
        }
        let job = ["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"];
        self.numbered("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", &job)
    }

    fn pbs(&self) -> Found {
        // The job's script is task 1, and has the same PBS_VNODENUM and PBS_NP as rank 0.
        let is_script = self.text("PBS_TASKNUM").is_none_or(|task| task.parse() == Ok(1));
        if is_script && self.number("PBS_VNODENUM")?.is_none_or(|rank| rank == 0) {
            return Ok(None);
        }
        self.seat("PBS_TASKNUM", "PBS_VNODENUM", "PBS_NP")?;
        self.numbered("pbsdsh", "PBS_VNODENUM", "PBS_NP", &["PBS_JOBID"])
    }

    fn foreign(&self) -> Found {
        let size = FOREIGN_SIZES.into_iter().find(|name| self.has(name));
        if size.is_some_and(|name| self.text(name).is_some_and(|size| size == "1")) {
            return Ok(None);
        }
        match size.or_else(|| FOREIGN_RANKS.into_iter().find(|name| self.has(name))) {
            None => Ok(None),
            Some(name) => Err(cannot_join(format!(
                "{name} is set, so a launcher started this process, but it offers neither PMIx \
                 (PMIX_RANK) nor PMI-1 (PMI_FD); pass all its variables on, or set \
                 {RANK_VARIABLE} and {SIZE_VARIABLE} from them, or set {SIZE_VARIABLE}=1 for a \
                 job of one"
            ))),
        }
    }

    fn alone(&self) -> Launch {
        let reason = if self.has("SLURM_JOB_ID") {
            "SLURM_JOB_ID is set, but srun did not start this process as one of several"
        } else if self.has("PBS_JOBID") {
            "PBS_JOBID is set, but pbsdsh did not start this process"
        } else {
            "no launcher's variables are set"
        };
        Launch { name: "none", reason: reason.into(), way: Way::Alone }
    }

    /// A launcher that gives a rank and a size, and names its job in the variables `job`.
    fn numbered(&self, name: &'static str, rank: &str, size: &str, job: &[&str]) -> Found {
        let sign = [&[rank, size], job].concat().into_iter().find(|name| self.has(name));
        let seat = self.seat(sign.unwrap_or(rank), rank, size)?;
        let job = self.job(name, job);
        let way = if seat.size == 1 { Way::Alone } else { Way::Rendezvous { seat, job } };
        found(name, format!("{rank} is {} and {size} is {}", seat.rank, seat.size), way)
    }

    fn job(&self, launcher: &str, variables: &[&str]) -> String {
        let parts = variables.iter().filter_map(|name| self.text(name));
        parts.fold(launcher.to_owned(), |job, part| format!("{job} {part}"))
    }

    /// The rank and the size that must come with the variable `sign`.
    fn seat(&self, sign: &str, rank: &str, size: &str) -> Result<Seat> {
        let required = |name| self.number(name)?.ok_or_else(|| half_set(sign, name));
        let seat = Seat { rank: required(rank)?, size: required(size)? };
        if seat.rank >= seat.size {
            return Err(cannot_join(format!(
                "{rank} is {} and {size} is {}; ranks count from 0, and must be below the size",
                seat.rank, seat.size
            )));
        }
        Ok(seat)
    }

    /// An empty variable counts as unset.
    fn text(&self, name: &str) -> Option<String> {
        Some(self.0(name)?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    fn number(&self, name: &str) -> Result<Option<u32>> {
        let parse = |text: String| {
            let bad = format!("{name} is {text:?}; set it to a whole number, or unset it");
            text.parse().map_err(|_| cannot_join(bad))
        };
        self.text(name).map(parse).transpose()
    }
}

fn half_set(present: &str, absent: &str) -> Error {
    cannot_join(format!(
        "{present} is set, but {absent} is not; pass all the launcher's variables on, or set both \
         {RANK_VARIABLE} and {SIZE_VARIABLE}, or set only {SIZE_VARIABLE}=1 for a job of one"
    ))
}
