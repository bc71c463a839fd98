//! Keeps to the cheaper of two ways, and tries the other now and then.

/// A sample is at least two transfers, and twice what a ring can hold unless it has this many.
const SAMPLE_BYTES: usize = 2 << 20;
const SAMPLE_TRANSFERS: (u32, u32) = (2, 16);

/// Transfers that wait together end unevenly, so a sample goes on until they all have, or this many.
/// One of half that length is a round by itself.
const LONGEST_SAMPLE: u32 = 64;

/// The choice serves this many times as many transfers as the last trial did, at first and at most.
const REST: (u32, u32) = (8, 1024);

/// A challenger must cost less than this share of the choice's cost.
const TO_WIN: f32 = 0.95;

/// If the choice's cost moves by this factor, the last trial says nothing any more.
const CHANGE: f32 = 1.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Ring,
    Pull,
}

#[derive(Clone, Copy, Default)]
struct Sample {
    transfers: u32,
    bytes: usize,
    seconds: f32,
}

#[derive(Clone, Copy)]
pub(super) struct Selector {
    way: Way,
    is_trial: bool,
    /// A transfer that follows one of the other way may have overlapped it, and does not count.
    last_ended: Way,
    /// Transfers that were chosen and have yet to end. A guess: some never do.
    open: u32,
    sample: Sample,
    /// Seconds per byte. A round costs its middle sample's, which ignores a page fault or an interrupt.
    samples: [f32; 3],
    samples_run: usize,
    /// The choice's last rounds. A cold start or other work may have spoiled one.
    rounds: [f32; 3],
    /// The choice's cost at the last trial.
    record: f32,
    /// Transfers since the last trial began, and how many of them it took.
    chosen: u32,
    tried: u32,
    rest: u32,
}

fn sorted(mut costs: [f32; 3]) -> [f32; 3] {
    costs.sort_by(f32::total_cmp);
    costs
}

impl Selector {
    pub const NEW: Self = Self {
        way: Way::Pull,
        is_trial: false,
        last_ended: Way::Pull,
        open: 0,
        sample: Sample { transfers: 0, bytes: 0, seconds: 0.0 },
        samples: [0.0; 3],
        samples_run: 0,
        rounds: [f32::MAX; 3],
        record: f32::MAX,
        chosen: 0,
        tried: 0,
        rest: REST.0,
    };

    pub fn way(&self) -> Way {
        self.way
    }

    pub fn choose(&mut self) -> Way {
        (self.chosen, self.open) = (self.chosen.saturating_add(1), self.open.saturating_add(1));
        self.way
    }

    pub fn record(&mut self, way: Way, bytes: usize, seconds: f32) {
        self.open = self.open.saturating_sub(1);
        if std::mem::replace(&mut self.last_ended, way) != way || way != self.way || bytes == 0 {
            return;
        }
        let sample = &mut self.sample;
        (sample.transfers, sample.bytes) = (sample.transfers + 1, sample.bytes + bytes);
        sample.seconds += seconds;
        let fewest =
            if sample.bytes < SAMPLE_BYTES { SAMPLE_TRANSFERS.1 } else { SAMPLE_TRANSFERS.0 };
        if sample.transfers < if self.open > 0 { LONGEST_SAMPLE } else { fewest } {
            return;
        }
        let sample = std::mem::take(sample);
        let cost = sample.seconds / sample.bytes as f32;
        if sample.transfers >= LONGEST_SAMPLE / 2 {
            (self.samples, self.samples_run) = ([cost; 3], 0);
        } else {
            self.samples[self.samples_run] = cost;
            self.samples_run = (self.samples_run + 1) % self.samples.len();
        }
        if self.samples_run == 0 {
            let [_, cost, _] = sorted(self.samples);
            if self.is_trial { self.judge(cost) } else { self.review(cost) }
        }
    }

    /// The choice has run a round.
    fn review(&mut self, cost: f32) {
        self.rounds = [cost, self.rounds[0], self.rounds[1]];
        let [best, usual, worst] = sorted(self.rounds);
        let has_changed = best > self.record * CHANGE || worst < self.record / CHANGE;
        let rest = if has_changed { REST.0 } else { self.rest };
        if worst < f32::MAX && self.chosen >= self.tried.saturating_mul(rest) {
            (self.is_trial, self.record, self.chosen, self.rest) = (true, usual, 0, rest);
            self.swap();
        }
    }

    /// The challenger has.
    fn judge(&mut self, cost: f32) {
        (self.is_trial, self.tried) = (false, self.chosen);
        if cost < self.record * TO_WIN {
            (self.record, self.rounds, self.rest) = (cost, [cost; 3], REST.0);
        } else {
            self.rest = (self.rest * 4).min(REST.1);
            self.swap();
        }
    }

    fn swap(&mut self) {
        self.way = if self.way == Way::Ring { Way::Pull } else { Way::Ring };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRANSFERS: usize = 32_000;

    /// The ways of a whole window are chosen before any of its transfers ends.
    fn share_of_pulls(
        selector: &mut Selector,
        window: usize,
        mut cost: impl FnMut(Way) -> f32,
    ) -> f32 {
        let mut pulls = 0;
        for _ in 0..TRANSFERS / window {
            for way in Vec::from_iter((0..window).map(|_| selector.choose())) {
                selector.record(way, 1 << 20, cost(way));
                pulls += usize::from(way == Way::Pull);
            }
        }
        pulls as f32 / TRANSFERS as f32
    }

    fn costs(ring: f32, pull: f32) -> impl Fn(Way) -> f32 {
        move |way| if way == Way::Ring { ring } else { pull }
    }

    #[test]
    fn the_cheaper_way_wins_and_a_change_in_its_cost_is_noticed() {
        for (window, waste) in [(1, 0.01), (64, 0.04)] {
            let mut selector = Selector::NEW;
            assert!(share_of_pulls(&mut selector, window, costs(1.0, 2.0)) < waste);
            assert!(share_of_pulls(&mut selector, window, costs(3.0, 2.0)) > 1.0 - waste);
            assert!(share_of_pulls(&mut selector, window, costs(0.5, 1.0)) < waste);
        }
    }

    #[test]
    fn a_change_in_the_other_ways_cost_is_noticed_in_time() {
        let mut selector = Selector::NEW;
        assert!(share_of_pulls(&mut selector, 1, costs(3.0, 2.0)) > 0.99);
        assert!(share_of_pulls(&mut selector, 1, costs(1.0, 2.0)) < 0.25);
    }

    #[test]
    fn a_cold_start_and_a_fast_start_to_each_window_do_not_mislead() {
        let mut ended = 0;
        let cost = |way| {
            ended += 1;
            match way {
                Way::Pull if ended < 8 => 50.0,
                Way::Pull => 2.0,
                Way::Ring if ended % 64 < 40 => 1.0,
                Way::Ring => 6.0,
            }
        };
        assert!(share_of_pulls(&mut { Selector::NEW }, 64, cost) > 0.98);
    }

    #[test]
    fn interruptions_do_not_mislead() {
        let mut random = fastrand::Rng::with_seed(1);
        let cost = |way| costs(1.0, 2.0)(way) + if random.u8(..20) == 0 { 50.0 } else { 0.0 };
        assert!(share_of_pulls(&mut { Selector::NEW }, 1, cost) < 0.02);
    }
}
