//! What the launcher, or else the watch, tells of the other ranks: where they are, and when one dies.

use std::time::Instant;

use rustix::net::Shutdown;
use spinwire_engine::{Departure, PeerId};

use super::watch::{Caller, Watch};
use super::{Connector, Parts};
use crate::error::{Error, Result};
use crate::launch::Notice;
use crate::peers::Address;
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

    /// Starts the watch, unless the launcher or the links will show every death.
    pub fn watch_ranks(&mut self, parts: &mut Parts<'_>) {
        let is_untold = self
            .launcher
            .as_ref()
            .is_some_and(|job| job.size() > 1 && job.loss_notices().is_none());
        if is_untold && !self.all_link_early(parts) {
            self.watch = self.caller().map(|mut caller| Box::new(Watch::start(&mut caller)));
            self.with_watch(parts, |_, _| {});
        }
    }

    /// Whether `init` need wait no longer for the watch.
    pub fn is_watching(&self) -> bool {
        self.watch.as_ref().is_none_or(|watch| watch.is_open())
    }

    fn caller(&mut self) -> Option<Caller<'_>> {
        let Self { launcher, settings, poller, job_key, slow_contacts: slow, .. } = self;
        Some(Caller { launcher: launcher.as_deref_mut()?, settings, poller, key: *job_key, slow })
    }

    /// Runs `action`, and then does whatever follows from it.
    pub(super) fn with_watch(
        &mut self,
        parts: &mut Parts<'_>,
        action: impl FnOnce(&mut Watch, &mut Caller<'_>),
    ) {
        let Some((mut watch, mut caller)) = self.watch.take().zip(self.caller()) else { return };
        action(&mut watch, &mut caller);
        watch.attend(&mut caller);
        let losses = std::mem::take(&mut watch.ring.fresh);
        self.watch = Some(watch);
        for (rank, sign) in losses {
            // A link knows better, and ends only after the messages that it holds.
            let record = parts.router.peers.record(PeerId(rank));
            if record.transport.is_none() && record.departure.is_none() {
                parts.router.peers.note(PeerId(rank), sign.into());
                parts.engine.disconnect(parts.router, PeerId(rank), Departure::Lost);
                self.forget_departed(parts);
            }
        }
    }

    /// Says whether anything was due.
    pub(super) fn attend_watch(&mut self, parts: &mut Parts<'_>) -> bool {
        let due = self.watch.as_ref().and_then(|watch| watch.deadline());
        let Some(now) = due.and_then(|due| Some(Instant::now()).filter(|&now| due <= now)) else {
            return false;
        };
        let has_heard_all = self.accept_all(parts);
        self.with_watch(parts, |watch, _| {
            if has_heard_all {
                watch.ring.judge(now);
            }
        });
        has_heard_all
    }

    /// Stops listening, and tells the watch why.
    pub(super) fn leave_watch(&mut self, parts: &mut Parts<'_>, how: Departure) {
        if self.watch.is_some() {
            // A local listener then refuses further calls, and still gives those that wait.
            let local = self.listeners.iter().filter(|listener| listener.socket.is_local());
            local.for_each(|listener| _ = rustix::net::shutdown(&listener.socket, Shutdown::Read));
            self.accept_all(parts);
        }
        self.listeners.clear();
        // A rank that is leaving word must not take our silence for computing.
        self.handshakes.retain(|_, caller| !caller.is_ungreeted());
        if let Some((watch, mut caller)) = self.watch.take().zip(self.caller()) {
            watch.leave(&mut caller, how != Departure::Closed);
        }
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
        let peers = &mut parts.router.peers;
        if peers.record(peer).transport.is_some() {
            // Its link ends first, after the messages that it still holds.
            self.failed_ranks.push(peer);
        } else {
            peers.note(peer, "the launcher saw it fail, or end without closing".into());
            if peers.record(peer).departure == Some(Departure::Closed) {
                peers.note_departure(peer, Departure::Lost);
            }
            parts.engine.disconnect(parts.router, peer, Departure::Lost);
        }
        self.forget_departed(parts);
    }

    /// Turns the close of a rank that has failed since into a loss.
    pub(super) fn report_failed_ranks(&mut self, parts: &mut Parts<'_>) {
        self.failed_ranks.retain(|&peer| {
            let record = parts.router.peers.record(peer);
            let departure = record.departure;
            if departure == Some(Departure::Closed) && !record.is_dismissed {
                record.has_failed_since = true;
                parts.router.peers.note_departure(peer, Departure::Lost);
                parts.engine.disconnect(parts.router, peer, Departure::Lost);
            }
            departure.is_none()
        });
    }
}
