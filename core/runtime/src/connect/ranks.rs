//! What the launcher tells of the other ranks: where they are, and when one dies.

use spinwire_engine::{Departure, PeerId};

use super::{Address, Connector, Parts};
use crate::error::{Error, Result};
use crate::job::Notice;
use crate::sys::Token;

impl Connector {
    pub(super) fn meet_ranks(&mut self) -> Result<()> {
        let Some(launcher) = &mut self.launcher else { return Ok(()) };
        launcher.publish(&self.address.to_card())?;
        launcher.fence()?;
        self.job_key = match launcher.job_key() {
            Some(key) => key,
            None => Address::from_card(&launcher.look_up(0)?)?.key,
        };
        if let Some(notices) = launcher.loss_notices() {
            let watched = self.poller.watch(notices, Token::Launcher);
            watched.map_err(|cause| Error::system("watch the launcher", cause))?;
        }
        Ok(())
    }

    pub(super) fn hear_launcher(&mut self, parts: &mut Parts<'_>) {
        while let Some(launcher) = &mut self.launcher {
            match launcher.next_loss() {
                Notice::Nothing => break,
                Notice::LauncherGone => {
                    launcher.loss_notices().inspect(|notices| self.poller.forget(notices));
                    break;
                }
                Notice::Lost(rank) => self.on_loss(parts, PeerId(rank)),
            }
        }
    }

    fn on_loss(&mut self, parts: &mut Parts<'_>, peer: PeerId) {
        let config = parts.engine.config();
        // A link reports the loss itself, after the messages that it still holds.
        if peer.0 >= config.size || peer.0 == config.rank {
            return;
        }
        let roster = &mut parts.router.roster;
        if roster.story(peer).transport.is_none() {
            roster.note(peer, "the launcher saw it end without closing".into());
            if roster.story(peer).departure == Some(Departure::Closed) {
                roster.note_departure(peer, Departure::Lost);
            }
            parts.engine.disconnect(parts.router, peer, Departure::Lost);
            self.forget_departed(parts);
        }
    }
}
