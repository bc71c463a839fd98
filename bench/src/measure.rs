//! Timing. The leader holds the clock and makes every choice; the follower does as it is told.

use std::slice;
use std::time::Instant;

use anyhow::{Context, Result};
use spinwire::FOREVER;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::case::Case;
use crate::pair::Link;
use crate::results::{Method, Percentile, Point};
use crate::traffic::{CONTROL_TAG, Traffic, acknowledge};

/// In hundredths of a percent.
const PERCENTILES: [usize; 10] = [100, 1000, 2500, 5000, 7500, 9000, 9500, 9900, 9950, 9990];
const MIN_SAMPLES: usize = 10;
const MAX_SAMPLES: usize = 200_000;

/// What to measure next. Counts of repeats follow it, until one is 0.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Assignment {
    /// An index into `Case::ALL`, or [`DISMISSED`].
    case: u32,
    check: u32,
    size: u64,
}

const DISMISSED: u32 = u32::MAX;

fn tell(link: Link<'_>, value: impl IntoBytes + Immutable) -> Result<()> {
    Ok(link.endpoint.send(link.peer, CONTROL_TAG, slice::from_ref(&value), FOREVER)?)
}

fn hear<T: FromBytes + IntoBytes>(link: Link<'_>) -> Result<T> {
    let mut value = T::new_zeroed();
    link.endpoint.recv(link.peer, CONTROL_TAG, slice::from_mut(&mut value), FOREVER)?;
    Ok(value)
}

pub fn follow(link: Link<'_>) -> Result<()> {
    tell(link, link.cpu as u64)?;
    loop {
        let Assignment { case, check, size } = hear(link)?;
        if case == DISMISSED {
            return acknowledge(link);
        }
        let size = size as usize;
        let case = Case::ALL.get(case as usize).filter(|case| case.limits().contains(&size));
        let case = case.context("the ranks run different versions of spinwire-bench")?;
        let mut traffic = Traffic::new(link, *case, size, check != 0)?;
        while let repeats @ 1.. = hear::<u64>(link)? {
            acknowledge(link)?;
            traffic.run(repeats)?;
        }
    }
}

pub struct Leader<'a> {
    link: Link<'a>,
    method: Method,
}

impl<'a> Leader<'a> {
    /// Also gives the follower's CPU.
    pub fn greet(link: Link<'a>, method: Method) -> Result<(Self, usize)> {
        Ok((Self { link, method }, hear::<u64>(link)? as usize))
    }

    pub fn measure(&self, case: Case, size: usize) -> Result<Point> {
        let check = self.method.checked;
        tell(self.link, Assignment { case: case as u32, check: check.into(), size: size as u64 })?;
        let mut traffic = Traffic::new(self.link, case, size, check)?;
        let ns = self.median_of_batches(&mut traffic)?;
        let samples = if case == Case::Latency { self.sample(&mut traffic, ns)? } else { vec![] };
        tell(self.link, 0u64)?;
        Ok(Point { case: case.name().into(), size, ns, percentiles: percentiles(samples) })
    }

    /// Returns once the follower has verified all that it got.
    pub fn dismiss(self) -> Result<()> {
        tell(self.link, Assignment { case: DISMISSED, check: 0, size: 0 })?;
        acknowledge(self.link)
    }

    fn batch_ns(&self) -> f64 {
        f64::from(self.method.batch_us) * 1000.0
    }

    /// Returns once the follower is about to run its part.
    fn order(&self, repeats: u64) -> Result<()> {
        tell(self.link, repeats)?;
        acknowledge(self.link)
    }

    /// The first batch that is long enough only warms up. One that is too short starts the series
    /// again, since dropping it alone would favour the slow ones.
    fn median_of_batches(&self, traffic: &mut Traffic<'_>) -> Result<f64> {
        let mut times = Vec::new();
        let mut repeats = 1;
        while times.len() <= self.method.batches as usize {
            self.order(repeats)?;
            let start = Instant::now();
            let messages = traffic.run(repeats)?;
            let elapsed = start.elapsed().as_nanos() as f64;
            if elapsed >= self.batch_ns() {
                times.push(elapsed / messages as f64);
            } else {
                let growth = (1.25 * self.batch_ns() / (elapsed + 1.0)).min(10.0);
                repeats = (repeats as f64 * growth) as u64 + 1;
                times.clear();
            }
        }
        let times = &mut times[1..];
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    }

    /// A pass of its own, because each sample also pays for one reading of the clock.
    fn sample(&self, traffic: &mut Traffic<'_>, typical_ns: f64) -> Result<Vec<f64>> {
        let count = f64::from(self.method.batches) * self.batch_ns() / (2.0 * typical_ns);
        // Not zeros, whose pages would fault in during the samples.
        let mut samples = vec![f64::NAN; (count as usize).clamp(MIN_SAMPLES, MAX_SAMPLES)];
        self.order(samples.len() as u64)?;
        let mut before = Instant::now();
        for sample in &mut samples {
            let messages = traffic.run(1)?;
            let after = Instant::now();
            *sample = (after - before).as_nanos() as f64 / messages as f64;
            before = after;
        }
        Ok(samples)
    }
}

/// Only those with a sample above them: the largest of 100 says nothing of p99.9.
fn percentiles(mut samples: Vec<f64>) -> Vec<Percentile> {
    samples.sort_by(f64::total_cmp);
    let pick = |hundredths: usize| {
        let above = samples.len() * (10_000 - hundredths) / 10_000;
        let percent = hundredths as f64 / 100.0;
        (above > 0).then(|| Percentile { percent, ns: samples[samples.len() - 1 - above] })
    };
    PERCENTILES.into_iter().map_while(pick).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tail_of(count: u32) -> Vec<(f64, f64)> {
        let found = percentiles((1..=count).rev().map(f64::from).collect());
        let wanted = found.iter().filter(|at| [50.0, 99.0, 99.9].contains(&at.percent));
        wanted.map(|at| (at.percent, at.ns)).collect()
    }

    #[test]
    fn percentiles_are_nearest_ranks_and_need_enough_samples() {
        assert_eq!(tail_of(1000), [(50.0, 500.0), (99.0, 990.0), (99.9, 999.0)]);
        assert_eq!(tail_of(100), [(50.0, 50.0), (99.0, 99.0)]);
        assert_eq!(tail_of(0), []);
    }
}
