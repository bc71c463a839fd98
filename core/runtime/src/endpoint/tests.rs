//! What needs an endpoint's insides.

use std::sync::{Barrier, Mutex};
use std::time::Duration;

use crate::{Config, Endpoint, Rank, Result};

const LONG: Option<Duration> = Some(Duration::from_secs(60));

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
fn a_receive_that_panics_leaves_its_buffer_alone() {
    let ep = Endpoint::standalone(&Config::new()).unwrap().into_shared();
    let plant_bug = |driver: &mut crate::driver::Driver| {
        driver.router.wanted.push(spinwire_engine::PeerId(u32::MAX));
        driver.router.request_socket_poll();
        Ok(())
    };
    ep.lock.with(plant_bug).unwrap();
    let mut buffer = [0u8];
    // With no time to wait it takes no fast path, so it is posted before the bug strikes.
    let receive = || ep.recv(crate::ANY_SOURCE, 1, &mut buffer, Some(Duration::ZERO));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(receive)).is_err());
    let sent = ep.ssend(0, 1, &[7u8], LONG).map_err(|error| error.kind());
    assert_eq!((sent, std::hint::black_box(&mut buffer)[0]), (Err(crate::ErrorKind::Closed), 0));
}
