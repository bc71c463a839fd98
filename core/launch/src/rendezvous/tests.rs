//! Meetings in a directory, between threads.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::thread::{scope, sleep};
use std::time::SystemTime;

use super::folder::Folder;
use super::roll::{Answer, Roll, Setback};
use super::*;

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_secs(2);

type Gathered = Result<Vec<Vec<u8>>>;

/// Two rounds, in which each rank gives its number. A block that starts with 0 would say that it has failed.
fn gather(parent: &Path, rank: u32, size: u32, timeout: Duration) -> Gathered {
    let deadline = Deadline::after(timeout, None);
    let mut directory = board::meet(Directory::new(parent, "job"), Seat { rank, size }, &deadline);
    let first = directory.all_gather(&[1 + rank as u8])?;
    assert_eq!(directory.all_gather(&[1 + rank as u8])?, first);
    Ok(first)
}

/// Starts each (rank, size) a little after the one before.
fn meet(parent: &Path, seats: &[(u32, u32)], timeout: Duration) -> Vec<Gathered> {
    scope(|scope| {
        let start = |&(rank, size)| {
            sleep(Duration::from_millis(30));
            scope.spawn(move || gather(parent, rank, size, timeout))
        };
        let threads: Vec<_> = seats.iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn entries(parent: &Path) -> Vec<PathBuf> {
    fs::read_dir(parent).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn job_directory(parent: &Path) -> PathBuf {
    Directory::new(parent, "job").path
}

fn assert_all_fail(outcomes: Vec<Gathered>, expected: &str) {
    for outcome in outcomes {
        let error = outcome.unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    }
}

#[test]
fn what_a_crashed_job_left_at_any_stage_is_ignored_and_removed() {
    let parent = tempfile::tempdir().unwrap();
    let old = |rank| Answer::new(Who::Ranks, Seat { rank, size: 3 }, 0, b"stale").unwrap();
    let old = [old(0), old(1), old(2)];
    let mut late = Roll::call(&old[0], old[1..2].iter());
    Setback::default().close(&mut late, true);
    let rolls = [Roll::call(&old[0], old[1..2].iter()), Roll::call(&old[0], old[1..].iter()), late];
    for roll in rolls.iter().map(roll::encode).chain([b"[1,{\"ro".to_vec()]) {
        for order in [[(2, 3), (1, 3), (0, 3)], [(0, 3), (1, 3), (2, 3)]] {
            let folder = Folder::create(&job_directory(parent.path())).unwrap();
            folder.write("roll", 0, &roll).unwrap();
            for answer in &old[1..] {
                let name = format!("answer-{:x}-{}-{:x}", old[0].nonce, answer.rank, answer.nonce);
                folder.write(&name, 0, &roll::encode(answer)).unwrap();
            }
            for outcome in meet(parent.path(), &order, LONG) {
                assert_eq!(outcome.unwrap(), [[1], [2], [3]]);
            }
            assert_eq!(entries(parent.path()), [] as [PathBuf; 0]);
        }
    }
}

#[test]
fn every_rank_names_those_that_are_missing() {
    let parent = tempfile::tempdir().unwrap();
    assert_all_fail(meet(parent.path(), &[(2, 6), (0, 6)], SHORT), "ranks 1, 3-5 did not come");
    assert_all_fail(meet(parent.path(), &[(1, 3), (2, 3)], SHORT), "rank 0 did not come");
    assert_eq!(entries(parent.path()), [] as [PathBuf; 0]);
}

#[test]
fn ranks_that_disagree_all_fail_at_once() {
    let parent = tempfile::tempdir().unwrap();
    assert_all_fail(meet(parent.path(), &[(0, 3), (1, 3), (1, 3)], LONG), "for rank 1;");
    assert_all_fail(meet(parent.path(), &[(0, 2), (1, 3)], LONG), "takes the size for 3");
    let outcomes = meet(parent.path(), &[(0, 2), (0, 2)], SHORT);
    assert!(outcomes.into_iter().any(|it| it.unwrap_err().message().contains("for rank 0;")));
}

#[test]
fn a_directory_that_others_could_read_or_plant_is_refused() {
    let parent = tempfile::tempdir().unwrap();
    let path = job_directory(parent.path());
    fs::create_dir(&path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o750)).unwrap();
    assert_all_fail(meet(parent.path(), &[(0, 2), (1, 2)], LONG), "its mode is 750");

    let target = parent.path().join("precious");
    fs::rename(&path, &target).unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o700)).unwrap();
    fs::write(target.join("file"), "").unwrap();
    symlink(&target, &path).unwrap();
    assert_all_fail(meet(parent.path(), &[(0, 2), (1, 2)], LONG), "cannot meet in the directory");
    assert_eq!(entries(&target).len(), 1);
}

#[test]
fn only_old_directories_of_jobs_are_swept() {
    let parent = tempfile::tempdir().unwrap();
    let job = |digit: &str| format!("{}{}", folder::PREFIX, digit.repeat(32));
    for (name, days) in [(job("a"), 8), (job("b"), 1), (job("x"), 8), ("results".into(), 8)] {
        let path = parent.path().join(name);
        Folder::create(&path).unwrap().write("roll", 0, b"").unwrap();
        let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        File::open(path).unwrap().set_modified(then).unwrap();
    }
    folder::sweep(parent.path());
    assert_eq!(entries(parent.path()).len(), 3);
    assert!(!parent.path().join(job("a")).exists());
}
