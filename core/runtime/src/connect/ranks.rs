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
        if peer.0 >= config.size || peer.0 == config.rank {
            return;
        }
        let roster = &mut parts.router.roster;
        if roster.story(peer).transport.is_some() {
            // Its link ends first, after the messages that it still holds.
            self.failed_ranks.push(peer);
        } else {
            roster.note(peer, "the launcher saw it fail, or end without closing".into());
            if roster.story(peer).departure == Some(Departure::Closed) {
                roster.note_departure(peer, Departure::Lost);
            }
            parts.engine.disconnect(parts.router, peer, Departure::Lost);
        }
        self.forget_departed(parts);
    }

    /// Turns the close of a rank that has failed since into a loss.
    pub(super) fn report_failed_ranks(&mut self, parts: &mut Parts<'_>) {
        self.failed_ranks.retain(|&peer| {
            let story = parts.router.roster.story(peer);
            let departure = story.departure;
            if departure == Some(Departure::Closed) && !story.is_dismissed {
                story.has_failed_since = true;
                parts.router.roster.note_departure(peer, Departure::Lost);
                parts.engine.disconnect(parts.router, peer, Departure::Lost);
            }
            departure.is_none()
        });
    }
}
