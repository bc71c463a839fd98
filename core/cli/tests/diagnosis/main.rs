//! Notices, `spinwire info`, `doctor` and `tune`, with real processes.

mod doctor;
mod info;
#[allow(dead_code, reason = "the launcher's tests use the rest")]
#[path = "../run/job.rs"]
mod job;
mod notices;
#[path = "../../../runtime/src/hardware/sample.rs"]
mod sample;
mod site;
mod tune;
