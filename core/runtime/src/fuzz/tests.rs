//! The short form: each target gets its samples, and then seeded mutations of them.

use std::panic::catch_unwind;

use fastrand::Rng;

use super::TARGETS;

const EDGES: [&str; 9] = [
    "0",
    "-1",
    "255",
    "65536",
    "2147483647",
    "4294967295",
    "18446744073709551615",
    "1e400",
    "\"\"",
];

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>, donor: &[u8]) {
    let at = rng.usize(..=bytes.len());
    let span = at..bytes.len().min(at + rng.usize(1..=8));
    let (span, new) = match rng.u8(..7) {
        0 | 1 => {
            return bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8));
        }
        2 => (span, Vec::new()),
        3 => (span.clone(), vec![rng.choice([0, 0x7f, 0xff]).unwrap(); span.len()]),
        4 => (at..bytes.len(), donor[rng.usize(..=donor.len())..].to_vec()),
        5 => (at..at, bytes[span].repeat(rng.usize(1..40))),
        _ => {
            let start = at + bytes[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
            let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (start..start + digits, rng.choice(EDGES).unwrap().into())
        }
    };
    bytes.splice(span, new);
}

fn fuzz(name: &str, rounds: usize) {
    let target = TARGETS.into_iter().find(|target| target.name == name).unwrap();
    let run = |input: &[u8]| {
        let outcome = catch_unwind(|| (target.run)(input));
        outcome.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
    };
    let samples = (target.samples)();
    for sample in &samples {
        assert!(run(sample), "a sample was refused: {}", sample.escape_ascii());
    }
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..rounds {
        let [mut input, donor] = [(); 2].map(|_| rng.choice(&samples).unwrap().clone());
        (0..1 << rng.u8(..3)).for_each(|_| mutate(&mut rng, &mut input, &donor));
        accepted += usize::from(run(&input));
    }
    assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} mutations were accepted");
}

#[test]
fn numbers_that_once_overflowed_are_refused() {
    let welcome = [3, i32::MAX as u32, 16, 7, 7, 7, 7].map(u32::to_ne_bytes).concat();
    assert!(!(crate::launch::FUZZ_TARGETS[2].run)(&welcome));
    assert!(crate::Config::new().set("unmatched_bytes", "18446744073709551615.5e3K").is_err());
}

macro_rules! cases {
    ($($name:ident: $rounds:literal,)+) => {
        static_assertions::const_assert_eq!([$($rounds),+].len(), TARGETS.len());
        $(#[test]
        fn $name() {
            fuzz(stringify!($name), $rounds);
        })+
    };
}

cases! {
    frames: 5000,
    stream: 1500,
    address: 10_000,
    handshake: 800,
    facts: 3000,
    pmi: 3000,
    from_ranks: 1500,
    from_launcher: 1000,
    rendezvous: 10_000,
    settings: 3000,
}
