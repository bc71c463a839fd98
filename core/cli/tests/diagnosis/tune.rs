//! `spinwire tune`, with real timings whose verdict may go either way.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::job::{Ended, Job, SPINWIRE};
use crate::site::assert_has;

fn spinwire(directory: &Path, file: &str, words: &str) -> Ended {
    let mut command = Command::new(SPINWIRE);
    command.args(words.split(' ')).current_dir(directory).env("SPINWIRE_CONFIG", file);
    Job::start(&mut command).finish()
}

#[test]
fn the_manuals_command_writes_a_file_that_is_read_and_keeps_the_settings_in_use() {
    let manual = include_str!("../../../../docs/tuning.md");
    let example = manual.lines().find_map(|line| line.strip_prefix("spinwire tune --only"));
    let directory = tempfile::tempdir().unwrap();
    let (site, tuned) = (directory.path().join("site.toml"), directory.path().join("tuned.toml"));
    let old = "requests = 777\ncache_hints = 'reply=320'\n";
    fs::write(&site, old).unwrap();
    fs::set_permissions(&site, PermissionsExt::from_mode(0o600)).unwrap();
    fs::write(&tuned, "stale").unwrap();

    let words = format!("tune --only{} --force", example.unwrap());
    let report = spinwire(directory.path(), "site.toml", &words).expect(0, &[]).stdout;
    assert_has(&report, &["claim", "export SPINWIRE_CONFIG=", "tuned.toml"]);
    assert_ne!(report.contains("Nothing gained"), report.contains("cache_hints = "), "{report}");
    assert_has(&fs::read_to_string(&tuned).unwrap(), &["# Tuned by spinwire", spinwire::VERSION]);
    assert_eq!(fs::metadata(&tuned).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_to_string(&site).unwrap(), old);
    let info = spinwire(directory.path(), "tuned.toml", "info").stdout;
    assert_has(&info, &["777", "reply=320", "tuned.toml"]);
}

#[test]
fn mistakes_are_refused_before_any_timing() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("spinwire.toml");
    fs::write(&file, "mine").unwrap();
    for (words, status, remedy) in [
        ("tune", 1, "--force"),
        ("tune -o missing/new.toml", 1, "--output"),
        ("tune -o new.toml --cores 0,99999", 1, "choose two of these"),
        ("tune -o new.toml --cores 1,1", 2, "two different CPUs"),
        ("tune -o new.toml --only clam", 2, "claim"),
    ] {
        assert_eq!(spinwire(directory.path(), "", words).expect(status, &[remedy]).stdout, "");
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "mine");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}
