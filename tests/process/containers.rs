//! Processes that are walled off from each other, or short of something.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use rustix::process::{DumpableBehavior, Resource, Rlimit, getegid, geteuid, getrlimit, setrlimit};
use spinwire::{Config, Endpoint, ErrorKind, Rank};
use spinwire_tests::{Case, Checked, Member, Message, Profile, assert_fails, patience};

use crate::forking::{fork, reap};

pub fn cases() -> Vec<Case> {
    let case = |name: &str, body| {
        let is_plain_shm = |profile: &Profile| profile.name == "shm";
        Case::processes(format!("containers::{name}"), 2, body).only(is_plain_shm)
    };
    vec![
        case("a_shared_directory_is_enough_for_shm", share_a_directory as fn(&Member)),
        case("with_nothing_shared_the_error_says_what_to_share", share_nothing),
        case("dev_shm_may_be_full", full_dev_shm),
        case("another_user_cannot_attach", another_user).set("transports", "shm"),
        case("a_plain_user_gets_single_copy", |me| plain_user(me, true))
            .set("single_copy", "always"),
        case("a_peer_that_may_not_be_traced_gets_the_ring", |me| plain_user(me, false))
            .set("single_copy", "always"),
        case("a_low_descriptor_limit_is_named", few_descriptors).set("transports", "shm"),
    ]
}

/// Goes on as process 1 of new user, PID, IPC, network and mount namespaces. The host name stays.
pub fn enter_container() {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let walls = libc::CLONE_NEWUSER
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWNS;
    // SAFETY: this process has one thread, and none of these flags touches its memory.
    assert_eq!(unsafe { libc::unshare(walls) }, 0, "this test needs user namespaces");
    fs::write("/proc/self/setgroups", "deny").unwrap();
    fs::write("/proc/self/uid_map", format!("0 {user} 1")).unwrap();
    fs::write("/proc/self/gid_map", format!("0 {group} 1")).unwrap();
    if let Some(inside) = fork() {
        reap(inside);
        std::process::exit(0);
    }
    let loopback = Command::new("ip").args(["link", "set", "lo", "up"]).status();
    assert!(loopback.expect("this test needs iproute2").success());
}

pub fn swap_addresses(me: &Member, ep: &Endpoint) -> spinwire::Address {
    me.tell(&format!("address-{}", me.rank), ep.address().unwrap());
    me.hear(&format!("address-{}", me.peer())).parse().unwrap()
}

pub fn exchange(me: &Member, ep: &Endpoint, peer: Rank) {
    for number in 0..200 {
        let message = Message::mixed(1, number);
        let send = ep.start(peer, message);
        ep.get(peer, message);
        ep.finish([send]);
    }
    me.prove(ep, peer);
}

/// For cases whose point is that no other link can be made.
fn prove_alone(me: &Member, ep: &Endpoint) {
    exchange(me, ep, ep.rank());
}

pub fn with_directory() -> Endpoint {
    let board = env::var("SPINWIRE_TEST_BOARD").unwrap();
    Endpoint::standalone(Config::new().set("shm_dir", &board).unwrap()).unwrap()
}

fn share_a_directory(me: &Member) {
    enter_container();
    let ep = with_directory();
    let peer = ep.connect(&swap_addresses(me, &ep), patience()).unwrap();
    let explanation = ep.explain(peer).unwrap().to_string();
    assert!(explanation.contains("PID namespace"), "{explanation}");
    exchange(me, &ep, peer);
    // Both are process 1, and neither may take itself for the other.
    assert_eq!(ep.counters().unwrap().pulled, 0);
}

fn share_nothing(me: &Member) {
    enter_container();
    let ep = me.standalone();
    let error = assert_fails(ep.connect(&swap_addresses(me, &ep), patience()), ErrorKind::PeerLost);
    assert!(error.message().contains("set shm_dir"), "{error}");
    prove_alone(me, &ep);
    me.meet();
}

fn full_dev_shm(me: &Member) {
    enter_container();
    let (place, kind, options) = (c"/dev/shm".as_ptr(), c"tmpfs".as_ptr(), c"size=4k".as_ptr());
    // SAFETY: all are C strings, and the mount is seen only in this container.
    assert_eq!(unsafe { libc::mount(kind, place, kind, 0, options.cast()) }, 0);
    assert!(fs::write("/dev/shm/filler", [0; 8192]).is_err());
    let ep = with_directory();
    exchange(me, &ep, ep.connect(&swap_addresses(me, &ep), patience()).unwrap());
}

fn another_user(me: &Member) {
    let ep = me.standalone();
    let address = swap_addresses(me, &ep);
    if me.sends() {
        let stranger = fork().unwrap_or_else(|| {
            // SAFETY: it changes only the credentials of this child, which has one thread.
            assert_eq!(unsafe { libc::setuid(65534) }, 0, "this test needs root");
            let refusal = me.standalone().connect(&address, patience());
            let error = assert_fails(refusal, ErrorKind::PeerLost);
            assert!(error.message().contains("the same user"), "{error}");
            std::process::exit(0)
        });
        reap(stranger);
        me.tell("refused", "");
    }
    me.hear_progressing(&ep, "refused");
    assert_eq!(ep.try_peer_event().unwrap(), None);
    prove_alone(me, &ep);
}

/// The kernel refuses to copy from a process that is not dumpable, by the check that Yama extends.
fn plain_user(me: &Member, may_be_traced: bool) {
    let board = env::var("SPINWIRE_TEST_BOARD").unwrap();
    fs::set_permissions(board, fs::Permissions::from_mode(0o777)).unwrap();
    // SAFETY: these change only the standing of this process, which has one thread.
    unsafe {
        assert_eq!(libc::setuid(65534), 0, "this test needs root");
        libc::prctl(libc::PR_SET_DUMPABLE, libc::c_ulong::from(may_be_traced));
        libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
    }
    let ep = me.standalone();
    let peer = ep.connect(&swap_addresses(me, &ep), patience()).unwrap();
    let explanation = ep.explain(peer).unwrap().to_string();
    assert_eq!(explanation.contains("kernel.yama.ptrace_scope"), !may_be_traced, "{explanation}");
    exchange(me, &ep, peer);
    assert_eq!(ep.counters().unwrap().pulled > 0, may_be_traced);

    // The permission may also go while the link is in use.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
    me.meet();
    let before = ep.counters().unwrap().pulled;
    exchange(me, &ep, peer);
    assert_eq!(ep.counters().unwrap().pulled, before);
    let explanation = ep.explain(peer).unwrap().to_string();
    assert!(explanation.contains("kernel.yama.ptrace_scope"), "{explanation}");
}

/// Runs `body` with exactly `free` descriptors to spare.
fn with_free_descriptors<T>(free: usize, body: impl FnOnce() -> T) -> T {
    let usual = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..usual }).unwrap();
    let mut fillers = Vec::from_iter(std::iter::from_fn(|| fs::File::open("/dev/null").ok()));
    fillers.truncate(fillers.len() - free);
    let result = body();
    setrlimit(Resource::Nofile, usual).unwrap();
    result
}

fn few_descriptors(me: &Member) {
    let names_the_limit = |error: spinwire::Error| {
        let words = error.message();
        assert!(words.contains("64 descriptors") && words.contains("ulimit -n"), "{error}");
    };
    let start = |free| with_free_descriptors(free, || Endpoint::standalone(&Config::new()));
    let needed = (0..).position(|free| start(free).map_err(names_the_limit).is_ok()).unwrap();
    assert!((1..=10).contains(&needed), "{needed}");

    // A listener that runs out at any step of connecting says so to its caller, and lives on.
    let ep = me.standalone();
    let address = swap_addresses(me, &ep);
    for free in 0..3 {
        me.meet();
        if me.sends() {
            me.hear(&format!("short-{free}"));
            names_the_limit(me.standalone().connect(&address, patience()).unwrap_err());
            me.tell(&format!("refused-{free}"), "");
        } else {
            let board = std::path::PathBuf::from(env::var_os("SPINWIRE_TEST_BOARD").unwrap());
            me.tell("draft", "");
            with_free_descriptors(free, || {
                fs::rename(board.join("draft"), board.join(format!("short-{free}"))).unwrap();
                let is_refused = || board.join(format!("refused-{free}")).exists().then_some(());
                me.until_progressing(&ep, "the refusal", is_refused);
            });
            // The refused caller's socket is still to be closed.
            (0..10).for_each(|_| _ = ep.arm());
        }
    }
    me.meet();
    exchange(me, &ep, ep.connect(&address, patience()).unwrap());
}
