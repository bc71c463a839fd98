//! Which frames leave at once, and which wait to share a system call.
//!
//! The sends of a halo exchange must leave before their program computes. Those of a flood are
//! followed by a wait at once, and go ten times as fast together.

use std::time::{Duration, Instant};

/// Messages in a row, with no progress or pause between, that leave at once. One more makes a flood.
const PROMPT: u32 = 32;

/// The same, soon after a flood.
const PROMPT_IN_FLOOD: u32 = 3;

const FLOOD_LASTS: Duration = Duration::from_millis(1);

/// Beside a gap this long between two messages, a system call costs little.
const PAUSE: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Burst {
    round: u64,
    messages: u32,
    last_at: Option<Instant>,
    flooded_at: Option<Instant>,
}

impl Burst {
    /// Counts a frame that is sent after this round of progress, and says whether it leaves now.
    pub fn is_prompt(&mut self, round: u64, is_message: bool) -> bool {
        let is_first = std::mem::replace(&mut self.round, round) != round;
        if is_first {
            self.messages = 0;
        }
        if is_message { self.count_message(Instant::now()) } else { is_first }
    }

    fn count_message(&mut self, now: Instant) -> bool {
        let has_paused = self.last_at.replace(now).is_some_and(|last| now - last > PAUSE);
        self.messages = if has_paused { 1 } else { self.messages.saturating_add(1) };
        self.flooded_at.take_if(|at| now - *at > FLOOD_LASTS);
        if self.messages > PROMPT {
            self.flooded_at = Some(now);
        }
        self.messages <= if self.flooded_at.is_some() { PROMPT_IN_FLOOD } else { PROMPT }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flood_is_held_back() {
        let (mut burst, mut now) = (Burst::default(), Instant::now());
        let mut prompt_of_100 = |pause: Duration, gap: Duration| {
            now += pause;
            let is_prompt = |_: &u32| {
                now += gap;
                burst.count_message(now)
            };
            (0..100).filter(is_prompt).count() as u32
        };
        let brief = Duration::from_micros(5);
        assert_eq!(prompt_of_100(PAUSE, brief), PROMPT);
        assert_eq!(prompt_of_100(PAUSE, brief), PROMPT_IN_FLOOD);
        assert_eq!(prompt_of_100(PAUSE, 2 * PAUSE), 100);
        assert_eq!(prompt_of_100(PAUSE, brief), PROMPT);
    }
}
