//! Limits that hold for every launcher.

use super::detection::Seat;
use super::*;

#[test]
fn a_size_past_the_limit_is_refused_before_anything_waits() {
    let start = Start::new(Settings::default(), |_, _| Ok(()), None);
    let error = rendezvous::join(Seat { rank: 0, size: u32::MAX }, "job", None, start).unwrap_err();
    assert!(error.message().contains("4294967295"), "{error}");
}
