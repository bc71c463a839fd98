//! Launchers' variables, alone and nested.

use super::*;

const BATCH: &str = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4";
const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4";
const PMIX: &str = "PMIX_RANK=1 PMIX_NAMESPACE=n";
const HYDRA: &str = "PMI_FD=6 PMI_RANK=5 PMI_SIZE=8";
const TORCH: &str = "TORCHELASTIC_RUN_ID=none RANK=5 WORLD_SIZE=8 MASTER_PORT=1";
const OPEN_MPI: &str = "PMIX_RANK=1 PMIX_NAMESPACE=n OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3";
const DEEPSPEED: &str = "RANK=11 LOCAL_RANK=3 WORLD_SIZE=16 CROSS_SIZE=4";
const RUN: &str = "SPINWIRE_LAUNCHER=9:9:0:name:2 SPINWIRE_RANK=0 SPINWIRE_SIZE=2";
const TORQUE: &str = "PBS_JOBID=7.head PBS_NP=4";

/// A later variable replaces an earlier one.
fn detect(variables: &[&str]) -> Result<Launch> {
    nested(&[("sh", &variables.join(" "))])
}

/// Each process, the outermost first, starts the next with these further variables. One that is
/// named `slurmstepd` is root's, and has been sent the others.
fn nested(processes: &[(&str, &str)]) -> Result<Launch> {
    let environment = |count: usize| {
        let added = processes[..count].iter().rev().flat_map(|(_, added)| added.rsplit(' '));
        Ancestor { name: String::new(), environment: Vec::from_iter(added).join("\0").into() }
    };
    let ancestor = |(count, &(name, _)): (usize, &(&str, &str))| Ancestor {
        name: name.into(),
        ..environment(if name == "slurmstepd" { 0 } else { count })
    };
    let own = environment(processes.len());
    let ancestors = || processes.iter().enumerate().rev().map(ancestor).collect();
    Launch::among(Variables(&|name| own.variable(name)), &ancestors)
}

#[test]
fn a_lone_program_is_a_job_of_one() {
    for variables in [
        &[][..],
        &["RANK=3 SPINWIRE_RANK= PMI_FD="],
        &[BATCH],
        &[BATCH, "SLURM_STEP_ID=4294967290"],
        &[BATCH, "SLURM_STEP_ID=-5"],
        &[BATCH, "SLURM_STEP_ID=-6"],
        &[STEP, "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"],
        &[TORQUE, "PBS_VNODENUM=0 PBS_TASKNUM=1"],
        &["PBS_JOBID=7.head PBS_NODENUM=0 PBS_TASKNUM=1"],
        &[STEP, PMIX, "SPINWIRE_SIZE=1"],
    ] {
        let way = detect(variables).unwrap().way;
        assert!(matches!(way, Way::Alone | Way::Unlaunched), "{variables:?}");
    }
}

#[test]
fn with_no_help_from_ancestors_the_usual_order_counts() {
    for (variables, name) in [
        (&[STEP][..], "srun"),
        (&[STEP, "WORLD_SIZE=4 RANK=0 PMI_RANK=1 PMI_SIZE=4"], "srun"),
        (&[STEP, PMIX], "PMIx"),
        (&[STEP, PMIX, HYDRA], "PMI-1"),
        (&[STEP, HYDRA, PMIX, "OMPI_COMM_WORLD_RANK=1"], "PMIx"),
        (&["PMI_PORT=host:1 PMI_ID=0"], "PMI-1"),
        (&[STEP, PMIX, TORCH], "torchrun"),
        (&[BATCH, "SLURM_STEP_ID=-5 RANK=0 WORLD_SIZE=2"], "torchrun"),
        (&[STEP, DEEPSPEED], "torchrun"),
        (&[STEP, "WORLD_SIZE=16"], "srun"),
        (&[TORQUE, "PBS_VNODENUM=0 PBS_TASKNUM=2"], "pbsdsh"),
        (&[TORCH, "SPINWIRE_RANK=\t1\r SPINWIRE_SIZE=2"], "by hand"),
        (&[TORCH, "SPINWIRE_RANK=1 SPINWIRE_SIZE=8 SPINWIRE_LAUNCHER=x"], "spinwire run"),
    ] {
        assert_eq!(detect(variables).unwrap().name(), name, "{variables:?}");
    }
}

#[test]
fn the_innermost_launcher_counts_in_any_order() {
    let launchers = [
        (("slurmstepd", STEP), "srun"),
        (("prterun", OPEN_MPI), "PMIx"),
        (("hydra_pmi_proxy", HYDRA), "PMI-1"),
        (("torchrun", TORCH), "torchrun"),
        (("spw-supervisor", RUN), "spinwire run"),
        (("pbs_mom", "PBS_JOBID=7 PBS_NP=6 PBS_VNODENUM=2 PBS_TASKNUM=4"), "pbsdsh"),
    ];
    for (outer, _) in launchers {
        for (inner, name) in launchers {
            assert_eq!(nested(&[outer, inner]).unwrap().name(), name, "{inner:?} in {outer:?}");
            assert_eq!(nested(&[outer, inner, ("sh", "")]).unwrap().name(), name);
        }
        let per_node = nested(&[outer, ("python", DEEPSPEED)]).unwrap();
        assert_eq!(per_node.reason(), "RANK is 11 and WORLD_SIZE is 16", "in {outer:?}");
    }
    let renumbered = nested(&[("spw-supervisor", RUN), ("sh", "SPINWIRE_SIZE=4")]);
    assert_eq!(renumbered.unwrap().name(), "by hand");
}

#[test]
fn variables_that_a_program_sets_are_no_launcher() {
    let copied = nested(&[("prterun", OPEN_MPI), ("python", "RANK=1 WORLD_SIZE=3")]);
    assert_eq!(copied.unwrap().name(), "PMIx");
    let lone_mpi = nested(&[("torchrun", TORCH), ("python", PMIX)]);
    assert_eq!(lone_mpi.unwrap().name(), "torchrun");
}

#[test]
fn a_nesting_that_cannot_be_told_names_the_variables() {
    for (variables, sizes) in [
        (&[STEP, "RANK=3 WORLD_SIZE=16"][..], ["SLURM_STEP_NUM_TASKS is 4", "WORLD_SIZE is 16"]),
        (&[STEP, TORCH, "GROUP_WORLD_SIZE=1"], ["SLURM_STEP_NUM_TASKS is 4", "WORLD_SIZE is 8"]),
        (&[HYDRA, RUN], ["PMI_SIZE is 8", "SPINWIRE_SIZE is 2"]),
    ] {
        let error = detect(variables).unwrap_err();
        assert!(sizes.iter().all(|size| error.message().contains(size)), "{error}");
    }
}

/// The variables are those of Torque's `InitUserEnv` and `start_process`.
#[test]
fn pbsdsh_needs_no_pbs_np() {
    let nodes = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&nodes, "a\na\nb\n").unwrap();
    let listed = format!("PBS_NODEFILE={}", nodes.path().display());
    let task = "PBS_JOBID=7.head PBS_NUM_NODES=2 PBS_NUM_PPN=2 PBS_TASKNUM=2 PBS_VNODENUM=0";
    let size = |variables: &[&str]| match detect(variables).unwrap().way {
        Way::Rendezvous { seat, .. } => seat.size,
        _ => 1,
    };
    assert_eq!(size(&[task, &listed]), 3);
    assert_eq!(size(&[task, "PBS_NODEFILE=/absent"]), 4);
    // With -E, the script's variables replace the task's.
    assert_eq!(size(&[task, "PBS_TASKNUM=1 PBS_NP=5 _=/usr/bin/pbsdsh"]), 5);
    assert_eq!(size(&[task, "PBS_TASKNUM=1 PBS_NP=5 _=./program"]), 1);
    let refusal = detect(&[task, "PBS_TASKNUM=1 PBS_NP=5 PBS_VNODENUM=1"]).unwrap_err();
    assert!(refusal.message().contains("leave out -E"), "{refusal}");
}

#[test]
fn steps_are_different_jobs_and_restarts_are_not() {
    let job = |variables: &[&str]| match detect(variables).unwrap().way {
        Way::Rendezvous { job, .. } => job,
        other => panic!("{other:?}"),
    };
    assert_eq!(job(&[STEP]), job(&[STEP, "SLURM_PROCID=3"]));
    assert_ne!(job(&[STEP]), job(&[STEP, "SLURM_STEP_ID=1"]));
    assert_ne!(job(&[TORCH]), job(&[TORCH, "MASTER_PORT=2"]));
    assert_eq!(job(&[TORCH]), job(&[TORCH, "TORCHELASTIC_RESTART_COUNT=1 MASTER_ADDR=other"]));
}

#[test]
fn unknown_or_half_set_variables_are_errors() {
    for (variables, expected) in [
        (&["SPINWIRE_SIZE=2"][..], "SPINWIRE_RANK is not"),
        (&["SPINWIRE_RANK=0"], "SPINWIRE_SIZE is not"),
        (&["SPINWIRE_RANK=2 SPINWIRE_SIZE=2"], "count from 0"),
        (&["SPINWIRE_RANK=0 SPINWIRE_SIZE=0"], "count from 0"),
        (&["SPINWIRE_RANK=-1 SPINWIRE_SIZE=2"], "a whole number"),
        (&["WORLD_SIZE=2"], "but RANK is not"),
        (&["PMIX_RANK=0"], "PMIX_NAMESPACE is not"),
        (&["PMI_FD=6"], "PMI_RANK is not"),
        (&["PMI_PORT=host:1"], "PMI_ID is not"),
        (&["PMI_RANK=0 PMI_SIZE=2"], "PMI_SIZE is set"),
        (&[STEP, "PMI_RANK=5 PMI_SIZE=8"], "PMI_SIZE is set"),
        (&["OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2"], "offers neither"),
        (&["PALS_RANKID=0"], "offers neither"),
        (&["SLURM_PROCID=1"], "SLURM_STEP_ID is not"),
        (&["SLURM_STEP_ID=0 SLURM_PROCID=0"], "SLURM_STEP_NUM_TASKS is not"),
        (&["PBS_JOBID=7.head PBS_TASKNUM=0000000A"], "PBS_VNODENUM is not"),
    ] {
        let error = detect(variables).unwrap_err();
        assert!(error.message().contains(expected), "{variables:?}: {error}");
    }
}
