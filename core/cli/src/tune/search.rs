//! Trying one change at a time, and keeping those that gain twice over and lose nowhere.

use super::Outcome;
use super::cases::{CASES, Times};
use super::choice::{Choice, Knob, Values};
use super::evidence::Gain;

const SCREENING_ROUNDS: usize = 7;
const CONFIRMING_ROUNDS: usize = 25;

type Gains = [Gain; CASES.len()];

pub(super) struct Found {
    pub choice: Choice,
    /// What each change gained, in words.
    pub gains: Vec<String>,
}

/// `in_force` has each knob's value at the `start`. `tell` gets a line for each knob.
pub(super) fn run<'a>(
    start: &Choice,
    in_force: &Values,
    knobs: impl Iterator<Item = &'a Knob>,
    mut time: impl FnMut(&Choice) -> Outcome<Times>,
    tell: impl Fn(&str),
) -> Outcome<Found> {
    let mut found = Found { choice: start.clone(), gains: Vec::new() };
    for Knob { name, values } in knobs {
        let now = &in_force[*name];
        let values: Vec<_> = values.iter().filter(|value| *value != now).collect();
        let rivals: Vec<_> = values.iter().map(|value| found.choice.with(name, value)).collect();
        let screened = series(&found.choice, &rivals, SCREENING_ROUNDS, &mut time)?;
        let mut verdict = format!("{name} stays {now}: no gain that repeats");
        for (rival, case) in promising(&screened) {
            let (change, rival) = (format!("{name}={}", values[rival]), &rivals[rival]);
            let gains = confirm(&found.choice, rival, &mut time)?;
            // If the most promising one was noise, the others are not worth the time.
            if !gains[case].is_sure() {
                break;
            }
            let mut loss = worst_loss(&gains);
            // Losses that are each too small to matter could add up.
            if loss.is_none() && found.choice != *start {
                loss = worst_loss(&confirm(start, rival, &mut time)?);
            }
            let gain = words(case, gains[case]);
            if let Some(loss) = loss {
                verdict = format!("{name} stays {now}: with {change}, {gain}, but {loss}");
            } else {
                verdict = format!("With {change} in place of {now}, {gain}.");
                found.choice = rival.clone();
                found.gains.push(verdict.clone());
                break;
            }
        }
        tell(&format!("  {verdict}"));
    }
    Ok(found)
}

/// The rivals that may be better, best first, each with the one case that must show it again.
fn promising(screened: &[Gains]) -> Vec<(usize, usize)> {
    let best_case = |(rival, gains): (usize, &Gains)| {
        let cases = (0..CASES.len()).filter(|&case| gains[case].is_promising());
        let best = cases.max_by(|&a, &b| gains[a].at_least().total_cmp(&gains[b].at_least()))?;
        (total(gains) > 0.0).then_some((rival, best))
    };
    let mut rivals: Vec<_> = screened.iter().enumerate().filter_map(best_case).collect();
    rivals.sort_by(|a, b| total(&screened[b.0]).total_cmp(&total(&screened[a.0])));
    rivals
}

/// Of the cases that stand out from the noise, whose sum would otherwise drown a single gain.
fn total(gains: &Gains) -> f64 {
    gains.iter().filter(|gain| gain.stands_out()).map(|gain| gain.mean).sum()
}

fn worst_loss(gains: &Gains) -> Option<String> {
    let losses = gains.iter().enumerate().filter(|(_, gain)| gain.is_loss());
    losses.min_by(|a, b| a.1.mean.total_cmp(&b.1.mean)).map(|(case, &gain)| words(case, gain))
}

fn words(case: usize, gain: Gain) -> String {
    let change = (-gain.mean).exp_m1() * 100.0;
    let way = if change < 0.0 { "less" } else { "more" };
    format!("{} takes {:.0}% {way} time", CASES[case], change.abs())
}

fn confirm(
    base: &Choice,
    rival: &Choice,
    time: &mut impl FnMut(&Choice) -> Outcome<Times>,
) -> Outcome<Gains> {
    Ok(series(base, std::slice::from_ref(rival), CONFIRMING_ROUNDS, time)?[0])
}

/// Each round times every choice, in an order that turns, so that a drift favours none.
fn series(
    base: &Choice,
    rivals: &[Choice],
    rounds: usize,
    time: &mut impl FnMut(&Choice) -> Outcome<Times>,
) -> Outcome<Vec<Gains>> {
    let choices: Vec<_> = [base].into_iter().chain(rivals).collect();
    let mut times = vec![Vec::new(); choices.len()];
    for round in 0..rounds {
        for at in (0..choices.len()).map(|turn| (round + turn) % choices.len()) {
            times[at].push(time(choices[at])?);
        }
    }
    let gains = |rival: &Vec<Times>| {
        let pairs = || times[0].iter().zip(rival);
        std::array::from_fn(|case| Gain::of(pairs().map(|(base, it)| (base[case], it[case]))))
    };
    Ok(times[1..].iter().map(gains).collect())
}
