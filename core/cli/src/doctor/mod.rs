//! `spinwire doctor`: tries real paths, and says what is wrong.
//!
//! Each rank examines itself (`examination`). In a job, rank 0 learns which host each is on
//! (`tree`), chooses pairs to test (`plan`), and gathers what they measured (`measure`), also on
//! each port by itself (`rails`). Alone, two threads test each transport in turn (`alone`). Either
//! way the `summary` of it all becomes a `page`, and a `report` to keep. Every wait has a deadline.

mod alone;
mod examination;
mod findings;
mod job;
mod matrix;
mod measure;
mod odd;
mod page;
mod plan;
mod rails;
mod report;
mod summary;
#[cfg(test)]
mod tests;
mod tree;

use std::path::PathBuf;
use std::time::Duration;

use examination::Examination;
use spinwire::Endpoint;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long to wait for one rank or one path
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = spinwire_launch::server::parse_duration)]
    timeout: Duration,

    /// Where rank 0 saves its report [default: a new file here, if the job has several hosts]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> u8 {
    // The summary has them all, grouped.
    spinwire::diagnosis::silence_notices();
    let is_healthy = Endpoint::init().and_then(|endpoint| {
        let examination = Examination::new(endpoint.rank())?;
        Ok(match endpoint.size() {
            1 => {
                // It may hold the one port that the settings allow.
                drop(endpoint);
                alone::run(examination, options)
            }
            _ => job::run(&endpoint, examination, options),
        })
    });
    u8::from(!is_healthy.inspect_err(|error| crate::say("doctor", error)).unwrap_or(false))
}
