//! Axes whose ticks are round numbers in their own terms. Each takes values already scaled by its
//! `*_position` function.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

const MAX_TICKS: usize = 12;

pub struct Axis {
    range: Range<f64>,
    ticks: Vec<(f64, String)>,
}

/// 0 gets the place before 1.
pub fn size_position(size: usize) -> f64 {
    (size as f64).max(0.5).log2()
}

pub fn time_position(ns: f64) -> f64 {
    ns.log10()
}

/// Stretches the tail: 90, 99 and 99.9 are evenly spaced.
pub fn percent_position(percent: f64) -> f64 {
    (100.0 / (100.0 - percent)).log10()
}

pub fn size_label(size: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let fitting = units.into_iter().find(|(shift, _)| size > 0 && size.trailing_zeros() >= *shift);
    let (shift, unit) = fitting.unwrap_or((0, "B"));
    format!("{} {unit}", size >> shift)
}

fn time_label(ns: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| ns >= *scale).unwrap_or((1.0, "ns"));
    format!("{} {unit}", (ns / scale) as f32)
}

/// 1, 2, 5, 10, 20 and so on, over all that results may hold.
fn round_numbers() -> impl Iterator<Item = f64> {
    (-6..24).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)))
}

impl Axis {
    fn new(range: Range<f64>, candidates: impl Iterator<Item = (f64, String)>) -> Self {
        Self { ticks: candidates.filter(|(at, _)| range.contains(at)).collect(), range }
    }

    pub fn sizes(span: Range<f64>, label: fn(usize) -> String) -> Self {
        let step = if span.end - span.start < MAX_TICKS as f64 { 1 } else { 2 };
        let zero = (step == 1).then_some(0);
        let sizes = zero.into_iter().chain((0..=30).step_by(step).map(|shift| 1 << shift));
        let ticks = sizes.map(|size| (size_position(size), label(size)));
        Self::new(span.start - 0.5..span.end + 0.5, ticks)
    }

    pub fn times(span: Range<f64>) -> Self {
        let step = if 3.0 * (span.end - span.start) < MAX_TICKS as f64 { 1 } else { 3 };
        let ticks = round_numbers().step_by(step).map(|ns| (time_position(ns), time_label(ns)));
        Self::new(span.start - 0.25..span.end + 0.25, ticks)
    }

    pub fn percents(span: Range<f64>) -> Self {
        let ticks = [0.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.5, 99.9].into_iter();
        Self::new(0.0..span.end + 0.05, ticks.map(|at| (percent_position(at), format!("p{at}"))))
    }

    pub fn from_zero(span: Range<f64>) -> Self {
        let top = (span.end * 1.1).max(1e-6);
        let step = round_numbers().find(|step| top / step < MAX_TICKS as f64).unwrap_or(top);
        let ticks = (0..MAX_TICKS).map(|index| index as f64 * step);
        Self::new(0.0..top, ticks.map(|at| (at, (at as f32).to_string())))
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let share = (value - self.range.start) / (self.range.end - self.range.start);
        from + (share * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let is_minor = hint.weight().allow_light_points();
        self.ticks.iter().filter(|_| !is_minor).map(|(at, _)| *at).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(at, _)| at == value);
        tick.map(|(_, label)| label.clone()).unwrap_or_default()
    }
}
