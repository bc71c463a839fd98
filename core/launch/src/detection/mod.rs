//! Telling how a process was started.
//!
//! Each launcher whose variables are set makes a claim (`claims`). A launcher inherits the variables
//! of the one that started it, so `nesting` finds the innermost, with the help of `ancestors`.

mod ancestors;
mod claims;
mod nesting;
#[cfg(test)]
mod tests;
mod variables;

use std::fmt;

use ancestors::Ancestor;
use variables::Variables;

use spinwire_base::error::Result;
use spinwire_base::message::Rank;

/// Which launcher started a process, and how that is known. It prints as both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    name: &'static str,
    reason: String,
    pub(super) way: Way,
    /// Of torchrun's variables, if they were taken for a copy of this launcher's.
    pub(super) shadowed_master: Option<Master>,
}

/// How the ranks meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// Nothing says that there is a launcher or a batch job.
    Unlaunched,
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
        master: Option<Master>,
    },
}

/// `MASTER_ADDR` and `MASTER_PORT`, where PyTorch's own ranks would meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Master {
    pub host: String,
    pub port: u16,
    /// The launcher says that it has started every rank on this node.
    pub is_one_node: bool,
    /// The launcher says that it keeps a store there.
    pub has_store: bool,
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
    /// It fails, as `init` would, if a launcher's variables are incomplete or unknown, or if those of
    /// several launchers disagree and the innermost cannot be told.
    pub fn detect() -> Result<Self> {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        Self::among(Variables(&variable), &ancestors::of_this_process)
    }

    /// `ancestors` gives the parent first. It is called only if need be.
    fn among(variables: Variables<'_>, ancestors: &dyn Fn() -> Vec<Ancestor>) -> Result<Self> {
        let claims = claims::all(variables, ancestors);
        match claims.len() {
            0 => Ok(claims::none(variables)),
            _ => nesting::innermost(claims, variables, ancestors),
        }
    }

    fn new(name: &'static str, reason: impl Into<String>, way: Way) -> Self {
        Self { name, reason: reason.into(), way, shadowed_master: None }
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
