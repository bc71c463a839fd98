//! What the library costs the process that it lives in, and what it leaves behind.

mod allocation;
mod chaos;
mod containers;
mod denied;
mod descriptors;
mod explaining;
mod forgetting;
mod forking;
mod idling;
mod impostor;
mod leftovers;
mod limits;
mod memory;
mod processor;
mod scribbling;
mod signals;
mod stopping;

use std::process::ExitCode;

use spinwire_tests::Profile;

fn main() -> ExitCode {
    let mut profiles = Profile::shared_memory();
    profiles.extend([Profile::alone(), Profile::tcp()]);
    let cases = [
        allocation::cases(),
        memory::cases(),
        processor::cases(),
        denied::cases(),
        forking::cases(),
        forgetting::cases(),
        leftovers::cases(),
        containers::cases(),
        scribbling::cases(),
        impostor::cases(),
        limits::cases(),
        descriptors::cases(),
        signals::cases(),
        stopping::cases(),
        idling::cases(),
        explaining::cases(),
        chaos::cases(),
    ];
    spinwire_tests::main(profiles, cases.concat())
}

/// Leaves out the profiles that only force a way of moving large messages.
fn is_unforced(profile: &Profile) -> bool {
    !profile.name.starts_with("shm-")
}
