//! `spinwire doctor`: tries real paths, and says what is wrong.
//!
//! Each rank examines itself (`examination`). In a job, rank 0 learns which host each is on
//! (`tree`), chooses pairs to test (`plan`), and gathers what they measured (`measure`). Alone, two
//! threads test each transport in turn (`alone`). Either way the `summary` of it all becomes a
//! `page`. Every wait has a deadline.

mod alone;
mod examination;
mod findings;
mod job;
mod matrix;
mod measure;
mod odd;
mod page;
mod plan;
mod summary;
#[cfg(test)]
mod tests;
mod tree;

use std::time::Duration;

use examination::Examination;
use spinwire::Endpoint;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long to wait for one rank or one path
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = spinwire_launch::server::parse_duration)]
    timeout: Duration,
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
                alone::run(examination, options.timeout)
            }
            _ => job::run(&endpoint, examination, options.timeout),
        })
    });
    u8::from(!is_healthy.inspect_err(|error| crate::say("doctor", error)).unwrap_or(false))
}
