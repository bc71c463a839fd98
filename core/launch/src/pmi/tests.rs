//! The client against a server that says what each test tells it to.

use std::os::fd::AsRawFd;

use super::fuzz::gather;
use super::*;

const GREETING: &str = "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=job\n";
const PASSED: &str = "cmd=put_result rc=0\ncmd=barrier_out\n";

#[test]
fn fields_may_come_in_any_order() {
    let values = "rc=0 value=YQ cmd=get_result\r\ncmd=get_result  msg=success value=Yg rc=0\n";
    assert_eq!(gather(format!("{GREETING}{PASSED}{values}")).unwrap(), [b"a", b"b"]);
}

#[test]
fn bad_replies_are_errors_that_show_no_value() {
    let long_name = format!("cmd=response_to_init\ncmd=my_kvsname kvsname={}\n", "k".repeat(300));
    for (script, expected) in [
        (String::new(), "hung up"),
        ("x".repeat(9000), "too long"),
        ("\u{1b}[2J\0\n".into(), "response_to_init was due"),
        ("cmd=response_to_init rc=-1\n".into(), "rc=-1"),
        (long_name, "no usable name"),
        (format!("{GREETING}cmd=put_result rc=1 msg=full\n"), "msg=full"),
        (format!("{GREETING}cmd=put_result\ncmd=barrier_out rc=1\n"), "barrier_out was due"),
        (format!("{GREETING}{PASSED}cmd=get_result value=*secret\n"), "rank 0 makes no sense"),
        (format!("{GREETING}{PASSED}cmd=other value=secret\n"), "get_result was due"),
    ] {
        let words = gather(&script).unwrap_err().to_string();
        assert!(words.contains(expected) && !words.contains("secret"), "{words}");
    }
}

#[test]
fn a_descriptor_that_is_no_socket_is_not_written_to() {
    let file = tempfile::tempfile().unwrap();
    for descriptor in [file.as_raw_fd(), i32::MAX] {
        let error = Client::inherit(descriptor, Seat { rank: 0, size: 2 }).err().unwrap();
        assert!(error.message().contains("no open socket"), "{error}");
    }
    assert_eq!(file.metadata().unwrap().len(), 0);
}
