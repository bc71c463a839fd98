//! Which frames leave at once, and which wait to share a system call.
//!
//! The sends of a halo exchange must leave before their program computes. Those of a flood are
//! followed by a wait at once, and go ten times as fast together.

use std::time::{Duration, Instant};

/// Messages since the last round of progress that leave at once. One more makes a flood.
const PROMPT: u32 = 32;

/// The same, soon after a flood.
const PROMPT_IN_FLOOD: u32 = 3;

const FLOOD_LASTS: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Burst {
    round: u64,
    messages: u32,
    flooded_at: Option<Instant>,
}

impl Burst {
    /// Counts a frame that is sent after this round of progress, and says whether it leaves now.
    pub fn is_prompt(&mut self, round: u64, is_message: bool) -> bool {
        let is_first = std::mem::replace(&mut self.round, round) != round;
        if is_first {
            self.messages = 0;
            self.flooded_at.take_if(|at| at.elapsed() > FLOOD_LASTS);
        }
        if !is_message {
            return is_first;
        }
        self.messages = self.messages.saturating_add(1);
        if self.messages > PROMPT && self.messages % PROMPT == 1 {
            self.flooded_at = Some(Instant::now());
        }
        self.messages <= if self.flooded_at.is_some() { PROMPT_IN_FLOOD } else { PROMPT }
    }
}
