//! Detection, and jobs made from an all-gather between threads.

use std::sync::{Barrier, Mutex};

use super::detection::Seat;
use super::*;
use crate::{Config, Endpoint};

const LONG: Option<Duration> = Some(Duration::from_secs(60));

const BATCH: &str = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4";
const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4";
const PMIX: &str = "PMIX_RANK=1 PMIX_NAMESPACE=n";
const HYDRA: &str = "PMI_FD=6 PMI_RANK=5 PMI_SIZE=8";
const TORCH: &str = "TORCHELASTIC_RUN_ID=none RANK=5 WORLD_SIZE=8 MASTER_PORT=1";
const TORQUE: &str = "PBS_JOBID=7.head PBS_NP=4";

/// A later variable replaces an earlier one.
fn detect(variables: &[&str]) -> Result<Launch> {
    let all = variables.join(" ");
    Launch::from_variables(|name| {
        all.rsplit(' ').find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
    })
}

#[test]
fn a_lone_program_is_a_job_of_one() {
    for variables in [
        &[][..],
        &["RANK=3 SPINWIRE_RANK= PMI_FD="],
        &[BATCH],
        &[BATCH, "SLURM_STEP_ID=4294967290"],
        &[STEP, "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"],
        &[TORQUE, "PBS_VNODENUM=0 PBS_TASKNUM=1"],
        &["PBS_JOBID=7.head PBS_NODENUM=0 PBS_TASKNUM=1"],
        &[STEP, PMIX, "SPINWIRE_SIZE=1"],
    ] {
        assert_eq!(detect(variables).unwrap().way, Way::Alone, "{variables:?}");
    }
}

#[test]
fn the_innermost_launcher_counts() {
    for (variables, name) in [
        (&[STEP][..], "srun"),
        (&[STEP, "WORLD_SIZE=4 RANK=0 PMI_RANK=1 PMI_SIZE=4"], "srun"),
        (&[STEP, PMIX], "PMIx"),
        (&[STEP, PMIX, HYDRA], "PMI-1"),
        (&[STEP, HYDRA, PMIX, "OMPI_COMM_WORLD_RANK=1"], "PMIx"),
        (&["PMI_PORT=host:1 PMI_ID=0"], "PMI-1"),
        (&[STEP, PMIX, TORCH], "torchrun"),
        (&[BATCH, "RANK=0 WORLD_SIZE=2"], "torchrun"),
        (&[TORQUE, "PBS_VNODENUM=0 PBS_TASKNUM=2"], "pbsdsh"),
        (&[TORCH, "SPINWIRE_RANK=\t1\r SPINWIRE_SIZE=2"], "by hand"),
        (&[TORCH, "SPINWIRE_RANK=1 SPINWIRE_SIZE=2 SPINWIRE_LAUNCHER=x"], "spinwire run"),
    ] {
        assert_eq!(detect(variables).unwrap().name(), name, "{variables:?}");
    }
}

#[test]
fn steps_and_restarts_are_different_jobs() {
    let job = |variables: &[&str]| match detect(variables).unwrap().way {
        Way::Rendezvous { job, .. } => job,
        other => panic!("{other:?}"),
    };
    assert_eq!(job(&[STEP]), job(&[STEP, "SLURM_PROCID=3"]));
    assert_ne!(job(&[STEP]), job(&[STEP, "SLURM_STEP_ID=1"]));
    assert_ne!(job(&[TORCH]), job(&[TORCH, "MASTER_PORT=2"]));
    assert_ne!(job(&[TORCH]), job(&[TORCH, "TORCHELASTIC_RESTART_COUNT=1"]));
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

/// Runs `body` in each of `size` threads, with its rank and an all-gather among them.
fn in_threads(size: u32, body: impl Fn(Rank, &dyn Fn(&[u8], &mut [u8]) -> Result<()>) + Sync) {
    let (table, barrier) = (Mutex::new(vec![Vec::new(); size as usize]), Barrier::new(size as _));
    let (table, barrier, body) = (&table, &barrier, &body);
    std::thread::scope(|scope| {
        for rank in 0..size {
            scope.spawn(move || {
                body(rank, &|own, all| {
                    table.lock().unwrap()[rank as usize] = own.to_vec();
                    barrier.wait();
                    all.copy_from_slice(&table.lock().unwrap().concat());
                    barrier.wait();
                    Ok(())
                });
            });
        }
    });
}

#[test]
fn each_job_has_one_key_of_its_own() {
    let keys = Mutex::new(Vec::new());
    in_threads(3, |rank, all_gather| {
        for job in 0..2 {
            let ep = Endpoint::from_all_gather(&Config::new(), rank, 3, all_gather).unwrap();
            keys.lock().unwrap().push((job, ep.address().unwrap().key.0));
            ep.barrier(LONG).unwrap();
        }
    });
    let mut keys = keys.into_inner().unwrap();
    keys.sort();
    keys.dedup();
    assert!(matches!(keys[..], [(0, first), (1, second)] if first != second));
}

#[test]
fn a_rank_that_cannot_start_fails_all_and_is_named() {
    in_threads(3, |rank, all_gather| {
        let mut config = Config::new();
        config.set("interface", if rank == 1 { "absent0" } else { "" }).unwrap();
        let error = Endpoint::from_all_gather(&config, rank, 3, all_gather).unwrap_err();
        assert!(error.message().contains("absent0"), "{error}");
        assert_eq!(error.message().contains("rank 1 could not start"), rank != 1);
    });
}

#[test]
fn a_faulty_all_gather_is_explained() {
    let failure = |rank, all_gather: fn(&[u8], &mut [u8]) -> Result<(), &'static str>| {
        Endpoint::from_all_gather(&Config::new(), rank, 2, all_gather).unwrap_err().to_string()
    };
    assert!(failure(2, |_, _| Ok(())).contains("not below the size"));
    assert!(failure(0, |_, _| Err("no route")).contains("failed: no route"));
    assert!(failure(0, |_, _| Ok(())).contains("did not deliver the bytes of rank 0"));
    let twice = |own: &[u8], all: &mut [u8]| {
        all.copy_from_slice(&own.repeat(2));
        Ok(())
    };
    assert!(failure(0, twice).contains("rank 1 of 2 takes itself for rank 0"));
}

#[test]
fn a_size_past_the_limit_is_refused_before_anything_waits() {
    let start = Start { settings: Settings::default(), make: |_, _| Ok(()) };
    let error = rendezvous::join(Seat { rank: 0, size: u32::MAX }, "job", start).unwrap_err();
    assert!(error.message().contains("4294967295"), "{error}");
}
