//! What only waits costs nothing. These count wake-ups and system calls, not time.

use std::time::Duration;

use spinwire::{ANY_SOURCE, Endpoint, ErrorKind, FOREVER};
use spinwire_tests::*;

pub fn cases() -> Vec<Case> {
    let only = crate::is_unforced;
    vec![
        Case::processes("idling::waiting_threads_sleep_on", 2, waiting_threads).only(only),
        Case::processes("idling::the_background_thread_sleeps", 2, the_background_thread)
            .set("progress", "background")
            .only(only),
        Case::processes("idling::a_pending_link_is_not_polled", 2, a_pending_link)
            .only(|profile| profile.name == "shm"),
        Case::job("idling::a_stalled_sender_is_passed", 3, a_stalled_sender)
            .only(|profile| ["tcp", "shm-piped"].contains(&&profile.name[..])),
    ]
}

/// Each thread of this name, as the text of its status.
fn statuses(name: &str) -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let all =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
    all.filter(|status| field(status, "Name") == name).collect()
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t")).unwrap()
}

fn sleeps(name: &str) -> Vec<u64> {
    statuses(name).iter().map(|it| field(it, "voluntary_ctxt_switches").parse().unwrap()).collect()
}

fn await_stillness(me: &Member, name: &str) -> Vec<u64> {
    me.until("the threads to sleep", || {
        let before = sleeps(name);
        compute(100);
        let is_asleep = |status: &String| field(status, "State").starts_with('S');
        (sleeps(name) == before && statuses(name).iter().all(is_asleep)).then_some(before)
    })
}

fn ping_pong(me: &Member, ep: &Endpoint, rounds: usize) {
    for message in (0..rounds).map(|number| Message::new(1, 8).numbered(number)) {
        if me.sends() {
            ep.put(1, message);
        }
        ep.get(me.peer(), message);
        if me.receives() {
            ep.put(0, message);
        }
    }
}

fn waiting_threads(me: &Member) {
    let ep = &me.join().into_shared();
    ping_pong(me, ep, 1);
    std::thread::scope(|scope| {
        let wait = || assert_fails(ep.recv(ANY_SOURCE, 9, &mut [0u8], FOREVER), ErrorKind::Closed);
        for _ in 0..32 {
            std::thread::Builder::new().name("idle".into()).spawn_scoped(scope, wait).unwrap();
        }
        let before = await_stillness(me, "idle");
        me.meet();
        ping_pong(me, ep, 2000);
        let woken = sleeps("idle").iter().zip(&before).filter(|(now, then)| now != then).count();
        me.prove(ep, me.peer());
        me.meet();
        ep.close();
        assert_eq!(before.len(), 32);
        assert!(woken <= 1, "{woken} threads were woken, where only their leader should be");
    });
}

fn the_background_thread(me: &Member) {
    let ep = me.join();
    ping_pong(me, &ep, 100);
    me.prove(&ep, me.peer());
    assert_eq!(await_stillness(me, "spinwire").len(), 1);
    let blocked = u64::from_str_radix(field(&statuses("spinwire")[0], "SigBlk"), 16).unwrap();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGALRM, libc::SIGUSR1, libc::SIGCHLD] {
        assert_ne!(blocked & 1 << (signal - 1), 0, "it takes signal {signal}");
    }
    me.meet();
    ep.close();
    me.until("the thread's end", || statuses("spinwire").is_empty().then_some(()));
}

/// The call to `silent` gets no answer. A trap on `epoll` counts the looks at the sockets.
fn a_pending_link(me: &Member) {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static POLLS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: libc::c_int, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
        POLLS.fetch_add(1, Relaxed);
        // SAFETY: the kernel passes the context of the call, whose result this sets to no events.
        unsafe { set_result(&mut *context.cast()) };
    }

    let (ep, silent) = (me.join(), me.standalone());
    ping_pong(me, &ep, 1);
    me.prove(&ep, me.peer());
    let call = ep.connect(&silent.address().unwrap(), Some(Duration::from_millis(20)));
    assert_fails(call, ErrorKind::Timeout);
    me.meet();
    std::thread::spawn(move || {
        // SAFETY: the struct is all integers, and the handler is safe in any context.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (count as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut());
        }
        trap(libc::SYS_epoll_pwait);
        let started = std::time::Instant::now();
        (0..20_000).for_each(|_| _ = ep.progress().unwrap());
        // The kernel's tick is a millisecond or longer, and each allows one look.
        let (polls, ticks) = (POLLS.load(Relaxed), started.elapsed().as_millis() as u64);
        assert!(polls <= ticks + 2, "{polls} looks at the sockets in {ticks} ms");
        std::mem::forget(ep);
    })
    .join()
    .unwrap();
    me.meet();
}

fn set_result(context: &mut libc::ucontext_t) {
    #[cfg(target_arch = "x86_64")]
    let result = &mut context.uc_mcontext.gregs[libc::REG_RAX as usize];
    #[cfg(target_arch = "aarch64")]
    let result = &mut context.uc_mcontext.regs[0];
    *result = 0;
}

/// Makes a system call raise `SIGSYS` in this thread instead.
fn trap(call: libc::c_long) {
    let step = |code: u32, jt, jf, k| libc::sock_filter { code: code as u16, jt, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 0, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, 0, libc::SECCOMP_RET_TRAP),
        step(libc::BPF_RET | libc::BPF_K, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel only reads the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

/// Rank 1 computes with its payload unsent, and rank 2's later message must not wait behind it.
fn a_stalled_sender(me: &Member, ep: &Endpoint) {
    let (large, small) = (Message::new(1, 5 << 20), Message::new(1, 8));
    me.link(ep);
    match me.rank {
        0 => {
            ep.probe(1, 1, patience()).unwrap();
            me.tell("announced", "");
            me.hear("computing");
            ep.get_by(ANY_SOURCE, 1, 2, small);
            me.tell("served", "");
            ep.get(1, large);
        }
        1 => {
            let send = ep.start(0, large);
            me.hear_progressing(ep, "announced");
            me.tell("computing", "");
            me.hear("served");
            ep.finish([send]);
        }
        _ => {
            me.hear_progressing(ep, "computing");
            ep.put(0, small);
        }
    }
}
