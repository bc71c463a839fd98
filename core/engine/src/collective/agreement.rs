//! How the survivors of a group agree on who they are, while more may die.
//!
//! Each greets every other, and so learns who had died before. Then each in turn sends its list to
//! all those above it, after taking over the last list that it has had from below. The first that
//! lives through its turn so gives its list to all the rest.

use super::{Desk, State, Transfer};
use crate::layout::Spread;

impl Desk {
    /// Leaves a byte for each member in `alive`: 1 if it is agreed to be. `greetings` has equally many
    /// bytes for each, of which ours must be there, and gets those of the others that are alive.
    /// `spare` is as long as `alive`.
    pub async fn agree(
        &self,
        own: usize,
        alive: Spread<'_>,
        greetings: Spread<'_>,
        spare: Spread<'_>,
    ) {
        let (size, each) = (alive.len(), greetings.len() / alive.len());
        let mark = |member| alive.part(member, 1).fill_from([1][..].into());
        let note = |transfer: &Transfer| {
            if !transfer.is_send && transfer.state != State::Lost {
                mark(transfer.member);
            }
        };
        alive.clear();
        mark(own);
        for partner in (0..size).map(|round| (round + size - own) % size).filter(|&it| it != own) {
            self.receive(partner, greetings.part(partner * each, each));
            self.send(partner, greetings.part(own * each, each));
            if self.is_full() {
                self.settle_with(note).await;
            }
        }
        self.settle_with(note).await;
        for below in 0..own {
            self.receive(below, spare.part(0, size));
            self.settle_with(|list| {
                if list.state != State::Lost {
                    alive.fill(spare);
                }
            })
            .await;
        }
        for above in own + 1..size {
            self.send(above, alive);
            self.make_room().await;
        }
        self.settle().await;
    }
}
