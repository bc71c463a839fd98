//! Runs the target that `SPINWIRE_TEST_TARGET` names, having put its samples into the directory
//! `SPINWIRE_TEST_CORPUS`. Without a target it lists them.
#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
mod under_libfuzzer {
    use std::sync::LazyLock;
    use std::{env, fs};

    use spinwire::fuzz::{TARGETS, Target};

    static TARGET: LazyLock<Target> = LazyLock::new(|| {
        let Ok(name) = env::var("SPINWIRE_TEST_TARGET") else {
            TARGETS.iter().for_each(|target| println!("{}", target.name));
            std::process::exit(0)
        };
        TARGETS.into_iter().find(|target| target.name == name).expect("a target of that name")
    });

    fn write_samples() {
        let samples = (TARGET.samples)();
        let corpus = env::var("SPINWIRE_TEST_CORPUS").expect("SPINWIRE_TEST_CORPUS");
        fs::create_dir_all(&corpus).unwrap();
        for (number, sample) in samples.iter().enumerate() {
            fs::write(format!("{corpus}/sample-{number}"), sample).unwrap();
        }
    }

    libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
        (TARGET.run)(input);
    });
}

#[cfg(not(fuzzing))]
fn main() -> Result<(), &'static str> {
    Err("this needs libFuzzer; run tests/long/fuzz")
}
