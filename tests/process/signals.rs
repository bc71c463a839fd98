//! The library leaves a process's signals and threads as it found them.

use spinwire::ErrorKind;
use spinwire_tests::*;

use crate::containers::exchange;

pub fn cases() -> Vec<Case> {
    let case = Case::processes("signals::none_is_handled_or_raised", 2, untouched);
    vec![case.with_deaths().only(crate::is_unforced)]
}

fn dispositions() -> Vec<String> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let names = ["SigBlk", "SigIgn", "SigCgt", "Threads"];
    let lines = status.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
    lines.map(String::from).collect()
}

fn untouched(me: &Member) {
    // SAFETY: it installs no handler. Rust ignores this signal, and a C program dies of it.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let before = dispositions();
    let ep = me.join();
    exchange(me, &ep, me.peer());
    assert_eq!(dispositions(), before);
    me.meet();
    if me.receives() {
        // It dies ready to be woken, so that a send over shared memory writes to the socket too.
        while !ep.arm().unwrap() {}
        me.tell("pid", std::process::id());
        me.die();
    }
    let process = std::path::Path::new("/proc").join(me.hear("pid"));
    me.until("the death", || (!process.exists()).then_some(()));
    let error = me.until("the loss", || ep.send(1, 1, &[0u8], patience()).err());
    assert_eq!(error.kind(), ErrorKind::PeerLost);
    drop(ep);
    assert_eq!(dispositions(), before);
}
