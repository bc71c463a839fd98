//! Finds out whether the baton goes round sooner if its line is polled for ownership.
//!
//! A reader that gets the line for itself can answer without another transfer. But its polls also
//! take the line from a writer that is about to use it. Which counts for more depends on the
//! processor and on the distance, which changes as threads move.

/// The turns between trials, and those for which each way is timed. Under 1% then go the slower way.
const REST: u16 = 2048;
const TIMED: u16 = 12;

#[derive(Clone, Copy)]
enum Stage {
    Resting,
    Usual { since: u64 },
    Other { since: u64, to_beat: u64 },
}

pub(super) struct Trial {
    pub polls_to_own: bool,
    turns_left: u16,
    stage: Stage,
    /// The other way has won the last trial. It must win twice, since an interrupt can decide one.
    has_won: bool,
    clock: Option<fn() -> u64>,
}

impl Trial {
    /// With no clock it never tries.
    pub fn new(clock: Option<fn() -> u64>) -> Self {
        Self { polls_to_own: false, turns_left: 64, stage: Stage::Resting, has_won: false, clock }
    }

    /// The baton has come back to us.
    #[inline(always)]
    pub fn count_turn(&mut self) {
        self.turns_left = self.turns_left.wrapping_sub(1);
        if self.turns_left == 0 {
            self.next_stage();
        }
    }

    #[cold]
    #[inline(never)]
    fn next_stage(&mut self) {
        let Some(now) = self.clock.map(|clock| clock()) else { return };
        (self.stage, self.turns_left) = match self.stage {
            Stage::Resting => (Stage::Usual { since: now }, TIMED),
            Stage::Usual { since } => {
                self.polls_to_own ^= true;
                let usual = now.wrapping_sub(since);
                (Stage::Other { since: now, to_beat: usual - usual / 16 }, TIMED)
            }
            Stage::Other { since, to_beat } => {
                let wins = now.wrapping_sub(since) < to_beat;
                let stays = wins && self.has_won;
                self.polls_to_own ^= !stays;
                self.has_won = wins && !stays;
                (Stage::Resting, if self.has_won { 4 * TIMED } else { REST })
            }
        };
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use core::cell::Cell;

    use super::*;

    std::thread_local!(static NOW: Cell<u64> = const { Cell::new(0) });

    #[test]
    fn it_keeps_to_the_faster_way_through_interruptions_and_moves() {
        const TURNS: u32 = 400_000;
        let (mut trial, mut random) = (Trial::new(Some(|| NOW.get())), fastrand::Rng::with_seed(1));
        for (reading, owning) in [(500, 330), (130, 150), (500, 330)] {
            let is_wrong = |_: &u32| {
                let took = if trial.polls_to_own { owning } else { reading };
                NOW.set(NOW.get() + took + if random.u16(..500) == 0 { 20_000 } else { 0 });
                trial.count_turn();
                took > reading.min(owning)
            };
            assert!((0..TURNS).filter(is_wrong).count() < TURNS as usize / 50);
        }
    }
}
