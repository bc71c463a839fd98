//! What each launcher's variables say, taken by themselves.

use super::ancestors::Ancestor;
use super::variables::{self, Variables, half_set};
use super::{Launch, Master, Seat, Way};
use crate::run::{TICKET_VARIABLE, Ticket};
use crate::{RANK_VARIABLE, SIZE_VARIABLE, cannot_join};
use spinwire_base::error::Result;

/// Slurm numbers its batch, external and interactive steps from here up, and from 26.05 on prints
/// them as negative. Each is one process.
const SLURM_SPECIAL_STEPS: u32 = 0xffff_fff0;

const SLURM_STARTERS: &[&str] = &["slurmstepd"];
const OPEN_MPI_STARTERS: &[&str] =
    &["mpirun", "mpirun.openmpi", "mpiexec", "orterun", "orted", "prterun", "prted", "prte"];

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

/// One launcher's claim to have started this process.
pub(super) struct Claim {
    pub launch: Result<Launch>,
    pub kind: Kind,
    /// Variables of which some change wherever this launcher starts a process.
    pub signs: Vec<&'static str>,
    /// The names of this launcher's processes that start ranks, if it carries variables to them from
    /// elsewhere.
    pub starters: &'static [&'static str],
    pub rank: Option<u32>,
    /// And the variable that gives it.
    pub size: Option<(&'static str, u32)>,
    /// On how many nodes it runs.
    pub nodes: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Launcher,
    ByHand,
    /// `RANK` and `WORLD_SIZE`, which wrappers and programs set too.
    Loose,
}

/// In the usual order of nesting, the innermost first.
pub(super) fn all(variables: Variables<'_>, ancestors: &dyn Fn() -> Vec<Ancestor>) -> Vec<Claim> {
    let is_open_mpi = variables.has("OMPI_COMM_WORLD_RANK") && !is_slurms_pmix(variables);
    let (open_mpi, other_pmix) = match pmix(variables, is_open_mpi) {
        claim if is_open_mpi => (claim, None),
        claim => (None, claim),
    };
    let has_agent = variables.has("TORCHELASTIC_RUN_ID");
    let (torchrun, like_torchrun) = match torch(variables, has_agent) {
        claim if has_agent => (claim, None),
        claim => (None, claim),
    };
    let claims = [
        spinwire_run(variables).or_else(|| by_hand(variables)),
        torchrun,
        open_mpi,
        pmi(variables),
        other_pmix,
        slurm(variables),
        foreign(variables),
        like_torchrun,
        pbs(variables, ancestors),
    ];
    claims.into_iter().flatten().collect()
}

pub(super) fn none(variables: Variables<'_>) -> Launch {
    let (reason, way) = if variables.has("SLURM_JOB_ID") {
        ("SLURM_JOB_ID is set, but srun did not start this process", Way::Alone)
    } else if variables.has("PBS_JOBID") {
        ("PBS_JOBID is set, but pbsdsh did not start this process", Way::Alone)
    } else if variables.has("WORLD_SIZE") {
        ("WORLD_SIZE is 1", Way::Alone)
    } else {
        ("no launcher's variables are set", Way::Unlaunched)
    };
    Launch::new("none", reason, way)
}

impl Claim {
    /// `rank` and `size` name variables, which are signs too.
    fn new(
        variables: Variables<'_>,
        [rank, size]: [&'static str; 2],
        signs: &[&'static str],
        launch: Result<Launch>,
    ) -> Self {
        Self {
            launch,
            kind: Kind::Launcher,
            signs: [&[rank, size], signs].concat(),
            starters: &[],
            rank: variables.any_number(rank),
            size: variables.any_number(size).map(|count| (size, count)),
            nodes: None,
        }
    }
}

/// A launcher that gives only a rank and a size, in the variables of these names.
fn numbered(name: &'static str, names: [&str; 2], seat: Seat, way: Way) -> Launch {
    let reason = format!("{} is {} and {} is {}", names[0], seat.rank, names[1], seat.size);
    Launch::new(name, reason, if seat.size == 1 { Way::Alone } else { way })
}

fn spinwire_run(variables: Variables<'_>) -> Option<Claim> {
    let ticket = variables.text(TICKET_VARIABLE)?;
    // If a wrapper has numbered its processes anew, they are numbered by hand.
    let given = Ticket::parse(&ticket).map_or([None; 2], |it| [Some(it.rank), it.size]);
    let names = [RANK_VARIABLE, SIZE_VARIABLE];
    let mut pairs = given.into_iter().zip(names.map(|name| variables.any_number(name)));
    if pairs.any(|(given, now)| given.zip(now).is_some_and(|(given, now)| given != now)) {
        return None;
    }
    let launch =
        Launch::new("spinwire run", format!("{TICKET_VARIABLE} is set"), Way::Run { ticket });
    Some(Claim::new(variables, names, &[TICKET_VARIABLE], Ok(launch)))
}

fn by_hand(variables: Variables<'_>) -> Option<Claim> {
    let names @ [rank, size] = [RANK_VARIABLE, SIZE_VARIABLE];
    let sign = names.into_iter().find(|name| variables.has(name))?;
    let launch = match (variables.number(rank), variables.number(size)) {
        (Ok(None | Some(0)), Ok(Some(1))) => {
            Ok(Launch::new("none", format!("{size} is 1"), Way::Alone))
        }
        _ => variables.seat(sign, rank, size).map(|seat| {
            numbered(
                "by hand",
                names,
                seat,
                Way::Rendezvous { seat, job: "by hand".into(), master: None },
            )
        }),
    };
    Some(Claim { kind: Kind::ByHand, ..Claim::new(variables, names, &[], launch) })
}

/// Others set torchrun's variables too, such as DeepSpeed's launcher. `RANK` alone is too common a
/// word to mean anything.
fn torch(variables: Variables<'_>, has_agent: bool) -> Option<Claim> {
    if !has_agent && variables.text("WORLD_SIZE").is_none_or(|size| size == "1") {
        return None;
    }
    let names @ [rank, size] = ["RANK", "WORLD_SIZE"];
    let sign = [rank, size].into_iter().find(|name| variables.has(name));
    let launch =
        variables.seat(sign.unwrap_or("TORCHELASTIC_RUN_ID"), rank, size).and_then(|seat| {
            if let Some(port) =
                variables.text("MASTER_PORT").filter(|it| it.parse::<u16>().is_err())
            {
                return Err(cannot_join(format!(
                    "MASTER_PORT is {port:?}; set it to a port up to 65535"
                )));
            }
            // Each agent counts restarts for itself, and spells MASTER_ADDR its own way.
            let job = variables.job("torchrun", &["TORCHELASTIC_RUN_ID", "MASTER_PORT"]);
            Ok(numbered(
                "torchrun",
                names,
                seat,
                Way::Rendezvous { seat, job, master: master(variables) },
            ))
        });
    Some(Claim {
        kind: if has_agent { Kind::Launcher } else { Kind::Loose },
        nodes: variables.any_number("GROUP_WORLD_SIZE").or(variables.any_number("CROSS_SIZE")),
        ..Claim::new(variables, names, &["TORCHELASTIC_RUN_ID"], launch)
    })
}

pub(super) fn master(variables: Variables<'_>) -> Option<Master> {
    let local = variables.any_number("LOCAL_WORLD_SIZE").or(variables.any_number("LOCAL_SIZE"));
    Some(Master {
        host: variables.text("MASTER_ADDR")?,
        port: variables.text("MASTER_PORT")?.parse().ok().filter(|&port| port != 0)?,
        is_one_node: local == variables.any_number("WORLD_SIZE"),
        has_store: variables.text("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|it| it == "True"),
    })
}

fn is_slurms_pmix(variables: Variables<'_>) -> bool {
    variables.text("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm.pmix"))
}

fn pmix(variables: Variables<'_>, is_open_mpi: bool) -> Option<Claim> {
    let size = if is_open_mpi { "OMPI_COMM_WORLD_SIZE" } else { "SLURM_STEP_NUM_TASKS" };
    let launch = match (variables.has("PMIX_RANK"), variables.has("PMIX_NAMESPACE")) {
        (false, false) => return None,
        (true, true) => {
            let seat = variables.seat("PMIX_RANK", "PMIX_RANK", size).ok();
            // Open MPI 4's namespace is a small number, which its launcher's address makes unique.
            let job = variables.job("PMIx", &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"]);
            let way = Way::Pmix { otherwise: seat.map(|seat| (seat, job)) };
            Ok(Launch::new("PMIx", "PMIX_RANK and PMIX_NAMESPACE are set", way))
        }
        (true, false) => Err(half_set("PMIX_RANK", "PMIX_NAMESPACE")),
        (false, true) => Err(half_set("PMIX_NAMESPACE", "PMIX_RANK")),
    };
    let (claim, is_slurm) =
        (Claim::new(variables, ["PMIX_RANK", size], &[], launch), is_slurms_pmix(variables));
    Some(Claim {
        signs: vec!["PMIX_RANK", "PMIX_NAMESPACE"],
        starters: if is_slurm { SLURM_STARTERS } else { OPEN_MPI_STARTERS },
        size: claim.size.filter(|_| is_open_mpi || is_slurm),
        ..claim
    })
}

fn pmi(variables: Variables<'_>) -> Option<Claim> {
    let (names, launch) = if variables.has("PMI_FD") {
        let launch = variables.required("PMI_FD", "PMI_FD").and_then(|descriptor| {
            let seat = variables.seat("PMI_FD", "PMI_RANK", "PMI_SIZE")?;
            let descriptor = descriptor.try_into().unwrap_or(i32::MAX);
            Ok(Launch::new("PMI-1", "PMI_FD is set", Way::PmiDescriptor { descriptor, seat }))
        });
        (["PMI_RANK", "PMI_SIZE"], launch)
    } else {
        let address = variables.text("PMI_PORT")?;
        let launch = |id| Launch::new("PMI-1", "PMI_PORT is set", Way::PmiPort { address, id });
        (["PMI_ID", "PMI_SIZE"], variables.required("PMI_PORT", "PMI_ID").map(launch))
    };
    let claim = Claim::new(variables, names, &["PMI_FD", "PMI_PORT"], launch);
    let starters = if variables.has("PMI_JOBID") { SLURM_STARTERS } else { &["hydra_pmi_proxy"] };
    Some(Claim { starters, ..claim })
}

fn slurm(variables: Variables<'_>) -> Option<Claim> {
    let names @ [rank, size] = ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"];
    // A batch script has SLURM_PROCID and SLURM_NTASKS too.
    let step = variables.text("SLURM_STEP_ID").filter(|step| {
        !step.parse::<i64>().is_ok_and(|step| step < 0 || step >= SLURM_SPECIAL_STEPS.into())
    });
    let launch = match (step, variables.number(rank)) {
        (None, Ok(None | Some(0))) => return None,
        (None, number) => number.and(Err(half_set(rank, "SLURM_STEP_ID"))),
        (Some(_), _) => variables.seat("SLURM_STEP_ID", rank, size).map(|seat| {
            // Clusters that share a home may have the same name, and so the same ids.
            let ids =
                ["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"];
            let ids = [&ids[..], &["SLURM_STEP_NODELIST", "SLURM_SRUN_COMM_PORT"]].concat();
            let job = variables.job("srun", &ids);
            match seat.size {
                1 => Launch::new("none", "srun started this process alone", Way::Alone),
                _ => numbered("srun", names, seat, Way::Rendezvous { seat, job, master: None }),
            }
        }),
    };
    let claim = Claim::new(variables, names, &["SLURM_JOB_ID", "SLURM_STEP_ID"], launch);
    Some(Claim { starters: SLURM_STARTERS, ..claim })
}

fn pbs(variables: Variables<'_>, ancestors: &dyn Fn() -> Vec<Ancestor>) -> Option<Claim> {
    let (rank, task) = ("PBS_VNODENUM", variables.text("PBS_TASKNUM"));
    // The job's script is task 1, and has the same PBS_VNODENUM as rank 0.
    let seems_script = task.as_ref().is_none_or(|task| task.parse() == Ok(1));
    // `pbsdsh -E` gives every task the script's PBS_TASKNUM, and the `_` that the shell gave it.
    let is_pbsdsh = |command: String| command.rsplit('/').next() == Some("pbsdsh");
    let is_copy = || {
        variables.text("_").is_some_and(is_pbsdsh)
            || ancestors().iter().filter_map(|ancestor| ancestor.variable("_")).any(is_pbsdsh)
    };
    let size = pbs_size(variables);
    let launch = if seems_script
        && !(task.is_some() && is_copy())
        && variables.any_number(rank).is_none_or(|rank| rank == 0)
    {
        return None;
    } else if seems_script && task.is_some() && !is_copy() {
        Err(cannot_join(format!(
            "{rank} is not 0, but PBS_TASKNUM is the job script's, as after `pbsdsh -E`; rank 0 \
             cannot tell itself from the script, and runs alone; leave out -E"
        )))
    } else {
        variables.required("PBS_TASKNUM", rank).and_then(|number| {
            let size = size.ok_or_else(|| half_set("PBS_TASKNUM", "PBS_NUM_NODES"))?;
            let seat = variables::seat((rank, number), size)?;
            let way = Way::Rendezvous {
                seat,
                job: variables.job("pbsdsh", &["PBS_JOBID"]),
                master: None,
            };
            Ok(numbered("pbsdsh", [rank, size.0], seat, way))
        })
    };
    let claim = Claim::new(variables, [rank, "PBS_JOBID"], &["PBS_TASKNUM"], launch);
    Some(Claim { starters: &["pbs_mom"], size, ..claim })
}

/// Only the job's script has `PBS_NP`. The product is wrong where nodes differ, but rank 0 is on
/// the node that has the file, and refuses a rank that takes the job for another size.
fn pbs_size(variables: Variables<'_>) -> Option<(&'static str, u32)> {
    let listed = || {
        let nodes = std::fs::read_to_string(variables.text("PBS_NODEFILE")?).ok()?;
        u32::try_from(nodes.split_whitespace().count()).ok().filter(|&count| count > 0)
    };
    let product =
        || variables.any_number("PBS_NUM_NODES")?.checked_mul(variables.any_number("PBS_NUM_PPN")?);
    (variables.any_number("PBS_NP").map(|size| ("PBS_NP", size)))
        .or_else(|| Some(("the length of PBS_NODEFILE", listed()?)))
        .or_else(|| Some(("PBS_NUM_NODES times PBS_NUM_PPN", product()?)))
}

fn foreign(variables: Variables<'_>) -> Option<Claim> {
    let has_pmi = variables.has("PMI_FD") || variables.has("PMI_PORT");
    let is_foreign = |name: &&str| match name.split('_').next() {
        Some("OMPI") => variables.has(name) && !variables.has("PMIX_RANK"),
        Some("PMI") => variables.has(name) && !has_pmi,
        _ => variables.has(name),
    };
    let (size, rank) =
        (FOREIGN_SIZES.into_iter().find(is_foreign), FOREIGN_RANKS.into_iter().find(is_foreign));
    let name =
        size.or(rank).filter(|_| size.is_none_or(|size| variables.any_number(size) != Some(1)))?;
    let refusal = cannot_join(format!(
        "{name} is set, so a launcher started this process, but it offers neither PMIx \
         (PMIX_RANK) nor PMI-1 (PMI_FD); pass all its variables on, or set {RANK_VARIABLE} and \
         {SIZE_VARIABLE} from them, or set {SIZE_VARIABLE}=1 for a job of one"
    ));
    let claim = Claim::new(variables, [rank.unwrap_or(name), name], &[], Err(refusal));
    Some(Claim { size: claim.size.filter(|_| size.is_some()), ..claim })
}
