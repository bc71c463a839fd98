//! A peer that overwrites, or tries to shrink, the memory that it shares with us.

use std::fs;

use fastrand::Rng;
use spinwire::{Endpoint, ErrorKind};
use spinwire_tests::{Case, Checked, LARGE, Member, Message, assert_fails, compute, patience};

const VANDAL: u32 = 2;
const POOL: usize = 1 << 20;
const LENT: Message = Message::new(4, 5000);

pub fn cases() -> Vec<Case> {
    let is_shm = |profile: &spinwire_tests::Profile| profile.transport == "shm";
    vec![
        Case::processes("scribbling::the_peer_is_dropped_and_others_carry_on", 3, scribbled)
            .set("loan_bytes", POOL)
            .only(is_shm),
        Case::job("scribbling::segments_cannot_be_shrunk", 2, shrunk).only(is_shm),
        Case::job("scribbling::a_borrower_cannot_write_the_pool", 2, borrowed).only(is_shm),
    ]
}

/// The address ranges of the shared memory that this process can write, as the kernel spells them.
fn segments() -> Vec<String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let shared =
        maps.lines().filter(|line| line.contains("memfd:spinwire") && line.contains("rw-s"));
    shared.map(|line| line.split(' ').next().unwrap().into()).collect()
}

fn scribble(rng: &mut Rng) {
    for range in segments() {
        let (start, end) = range.split_once('-').unwrap();
        let [start, end] = [start, end].map(|bound| usize::from_str_radix(bound, 16).unwrap());
        for word in (start..end).step_by(8) {
            // SAFETY: the kernel lists these pages as ours, and no reference points into them.
            unsafe {
                std::ptr::with_exposed_provenance_mut::<u64>(word).write_volatile(rng.u64(..))
            };
        }
    }
}

fn scribbled(me: &Member) {
    let ep = me.join();
    me.link(&ep);
    let large = Message::new(1, LARGE);
    if me.rank == VANDAL {
        let _held = [0, 1].map(|peer| ep.swap_loans(peer, LENT));
        let _open = [0, 1].map(|peer| ep.start(peer, large));
        me.prove_link(&ep, 0);
        (0..2).for_each(|peer| _ = me.hear_progressing(&ep, &format!("ready-{peer}")));
        let mut rng = Rng::with_seed(1);
        // It stays alive, so only the damage can get it dropped.
        me.until("being dropped", || {
            scribble(&mut rng);
            (0..2).try_for_each(|peer| me.heard(&format!("dropped-{peer}")).map(drop))
        });
        me.exit();
    }
    let other = 1 - me.rank;
    let got = ep.swap_loans(VANDAL, LENT);
    ep.probe(VANDAL, large.tag, patience()).unwrap();
    let mut unanswered = ep.post(VANDAL, 2, 8);
    me.tell(&format!("ready-{}", me.rank), "");
    let error = me.until("the vandal's end", || {
        // A parked link is looked at only once it is used. An offer does that.
        drop(ep.start(VANDAL, large));
        compute(1);
        unanswered.test().err()
    });
    assert!(error.message().contains("damaged the shared ring"), "{error}");
    me.tell(&format!("dropped-{}", me.rank), "");
    assert_fails(ep.send(VANDAL, 1, &[0u8], patience()), ErrorKind::PeerLost);
    for number in 0..200 {
        let message = Message::mixed(3, number);
        let send = ep.start(other, message);
        ep.get(other, message);
        ep.finish([send]);
        ep.swap_loans(other, message);
    }
    me.prove(&ep, other);
    // What it lent is spoilt but still readable, and what it held is back although its receipt is junk.
    assert!(*got != *LENT.bytes());
    ep.loan(POOL, patience()).unwrap();
}

fn borrowed(me: &Member, ep: &Endpoint) {
    let got = ep.swap_loans(me.peer(), LENT);
    let page = got.as_ptr().map_addr(|address| address & !4095).cast_mut().cast();
    // SAFETY: it could only allow more.
    assert_eq!(unsafe { libc::mprotect(page, 1, libc::PROT_READ | libc::PROT_WRITE) }, -1);
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EACCES));
}

fn shrunk(me: &Member, ep: &Endpoint) {
    ep.swap_loans(me.peer(), LENT);
    let segments = segments();
    assert_eq!(segments.len(), 6, "two bells, the rings, our pool and two tables of receipts");
    for range in segments {
        // Only a privileged process can get a descriptor back from a mapping at all.
        let file = fs::File::options().write(true).open(format!("/proc/self/map_files/{range}"));
        let refusal = file.and_then(|file| file.set_len(0)).unwrap_err();
        assert_eq!(refusal.raw_os_error(), Some(libc::EPERM));
    }
    me.meet();
    let send = ep.start(me.peer(), Message::new(1, LARGE));
    ep.get(me.peer(), Message::new(1, LARGE));
    ep.finish([send]);
}
