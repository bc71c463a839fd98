//! Whether paired timings show a gain or a loss, or only noise.

/// A smaller difference, of about 3%, is not worth a setting, nor worth refusing one.
const MATTERS: f64 = 0.03;

/// A loss of this much counts however noisy it is.
const GRAVE: f64 = 0.10;

/// In standard errors. Screening only picks what to look at; a second series must then be sure.
const PROMISING: f64 = 2.0;
const SURE: f64 = 4.5;
const REAL_LOSS: f64 = 2.5;

/// How much faster one case ran with a change, as the logarithm of a ratio of times.
#[derive(Clone, Copy)]
pub(super) struct Gain {
    pub mean: f64,
    error: f64,
}

impl Gain {
    /// From each round's time without the change and with it. The fifth of the rounds at either end
    /// counts only as the nearest other one does, since an interruption can spoil any round.
    pub fn of(rounds: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut gains: Vec<_> = rounds.map(|(without, with)| (without / with).ln()).collect();
        gains.sort_by(f64::total_cmp);
        let (all, cut) = (gains.len() as f64, gains.len() / 5);
        let middle = &gains[cut..gains.len() - cut];
        let kept = middle.len() as f64;
        let clamped = gains.iter().map(|gain| gain.clamp(middle[0], middle[middle.len() - 1]));
        let centre = clamped.clone().sum::<f64>() / all;
        let squares: f64 = clamped.map(|gain| (gain - centre).powi(2)).sum();
        // Yuen's standard error of a trimmed mean.
        let error = (squares / (kept * (kept - 1.0))).sqrt();
        Self { mean: middle.iter().sum::<f64>() / kept, error }
    }

    /// What is left of it after allowing for the noise.
    pub fn at_least(self) -> f64 {
        self.mean - PROMISING * self.error
    }

    pub fn is_promising(self) -> bool {
        self.mean > 0.0 && self.stands_out()
    }

    pub fn stands_out(self) -> bool {
        self.mean.abs() > MATTERS.max(PROMISING * self.error)
    }

    pub fn is_sure(self) -> bool {
        self.mean > MATTERS.max(SURE * self.error)
    }

    pub fn is_loss(self) -> bool {
        -self.mean > (REAL_LOSS * self.error).clamp(MATTERS, GRAVE)
    }
}
