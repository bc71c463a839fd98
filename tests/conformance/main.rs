//! What every transport must do, checked between real processes.
//!
//! The `spinwire_tests` crate describes how to run this over another transport.

mod background;
mod backing_out;
mod barrier;
mod collectives;
mod completion;
mod departure;
mod exchanging;
mod failing;
mod groups;
mod guests;
mod layouts;
mod linking;
mod loans;
mod matching;
mod overload;
mod probing;
mod remapping;
mod retrying;
mod sending;
mod sizes;
mod sleeping;
mod tasks;
mod threads;
mod windows;

use std::process::ExitCode;

use spinwire_tests::Profile;

fn main() -> ExitCode {
    let mut profiles = Profile::shared_memory();
    profiles.extend([Profile::alone(), Profile::tcp()]);
    let cases = [
        sizes::cases(),
        matching::cases(),
        sending::cases(),
        probing::cases(),
        loans::cases(),
        remapping::cases(),
        completion::cases(),
        backing_out::cases(),
        overload::cases(),
        barrier::cases(),
        departure::cases(),
        failing::cases(),
        retrying::cases(),
        linking::cases(),
        guests::cases(),
        sleeping::cases(),
        threads::cases(),
        exchanging::cases(),
        layouts::cases(),
        tasks::cases(),
        background::cases(),
        windows::cases(),
        collectives::cases(),
        groups::cases(),
    ];
    spinwire_tests::main(profiles, cases.concat())
}
