//! For bindings whose callers poll a queue of completions. Nothing here waits, and an operation's
//! failure is an [`Outcome`](super::raw::Outcome), with no words.

use spinwire_engine::PeerState;

use super::raw::{Completion, Outgoing, Pattern, Raw, RequestId};
use crate::error::Result;
use crate::message::Rank;

impl Raw<'_> {
    /// Sends a message if shared memory takes it right now, and says whether it did. It makes no
    /// progress and no link: after `false`, use another way to send.
    #[inline(always)]
    pub fn send_if_ready(self, message: &Outgoing<'_>) -> bool {
        let sent = self.0.if_open(
            #[inline(always)]
            |driver| Some(driver.engine.send_if_ready(&mut driver.router.shm, message)),
        );
        sent == Some(true)
    }

    /// A round of progress, unless the endpoint is closed.
    #[inline(always)]
    pub fn poll(self) {
        if let Ok(mut driver) = self.0.enter() {
            driver.progress_fast();
        }
    }

    /// Watches shared memory briefly, and says whether a frame is there for the next poll.
    #[inline(always)]
    pub fn await_frame(self) -> bool {
        self.0.if_open(|driver| driver.await_frame().then_some(())).is_some()
    }

    /// Takes the result of the request that ended first, which frees it. Makes no progress.
    #[inline(always)]
    pub fn take_next(self) -> Option<(RequestId, Completion)> {
        self.0.enter().ok()?.engine.take_next()
    }

    /// [`try_claim`](Self::try_claim) if `claims`, and otherwise [`try_probe`](Self::try_probe).
    pub fn look(
        self,
        pattern: Pattern,
        claims: bool,
    ) -> Result<Option<(Completion, Option<RequestId>)>> {
        let driver = &mut *self.0.enter()?;
        driver.progress();
        let found = match claims {
            true => driver.engine.claim(&mut driver.router, pattern),
            false => {
                let found = driver.engine.probe(&mut driver.router, pattern);
                found.map(|found| Some((found?, None)))
            }
        };
        found.map_err(|refusal| driver.refusal(refusal, pattern.source()))
    }

    /// Whether there is a link to this peer now.
    pub fn is_linked(self, rank: Rank) -> bool {
        self.0.enter().is_ok_and(|driver| {
            let state = driver.engine.peer_id(rank).map(|peer| driver.engine.state_of(peer));
            state == Some(PeerState::Connected)
        })
    }
}
