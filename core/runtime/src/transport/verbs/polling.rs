//! Finding what has happened, by polling or by being woken. Idle links cost nothing.

use std::time::Instant;

use rustix::event::epoll::EventFlags;
use spinwire_engine::{PeerId, Sink};

use super::abi::{WC_SUCCESS, WC_WITH_IMM};
use super::context::ARRIVALS;
use super::link::{Arrival, Link};
use super::sender::Fault;
use super::{RAILS, Verbs};

/// Each open ring costs a load in every round.
pub(super) const MAX_OPEN_RINGS: usize = 16;

/// A peer counts as busy after this many small frames.
const RING_AFTER: u32 = 16;

/// Puts a link in the lists that its state calls for.
#[inline(always)]
pub(super) fn enlist(link: &mut Link, attended: &mut Vec<PeerId>, watched: &mut Vec<PeerId>) {
    if !link.is_attended && link.side_socket.is_some() && link.needs_attention() {
        link.is_attended = true;
        attended.push(link.peer);
    }
    // Attention posts requests too.
    if link.watched.is_none() && (link.is_attended || link.sender.retired < link.sender.posted) {
        link.watched = Some((link.sender.posted, Instant::now()));
        watched.push(link.peer);
    }
}

impl Verbs {
    pub(super) fn poll_once(&mut self, sink: &mut dyn Sink) -> bool {
        let mut moved = false;
        for context in 0..self.contexts.len() {
            moved |= self.take_arrivals(context, sink);
        }
        let Self { links, contexts, attended, .. } = self;
        attended.retain(|peer| {
            let Some(link) = &mut links[peer.index()] else { return false };
            let Some(context) = &mut contexts[link.context] else { return false };
            while let Some(Arrival { buffer, len, immediate }) = link.early.pop_front() {
                link.on_arrival(immediate, context.buffer(buffer, len), sink);
                context.recycle(buffer);
                moved = true;
            }
            moved |= link.attend(sink);
            if link.is_ending()
                && let Some(departure) = link.departure(context)
            {
                sink.ended(*peer, departure);
                moved = true;
            }
            link.is_attended = link.needs_attention();
            link.is_attended
        });
        if !self.closing.is_empty() {
            let before = self.closing.len();
            self.finish_closing();
            moved |= self.closing.len() < before;
        }
        moved
    }

    #[inline(always)]
    fn take_arrivals(&mut self, place: usize, sink: &mut dyn Sink) -> bool {
        let Some(context) = &mut self.contexts[place] else { return false };
        let most = self.arrivals.len();
        let arrivals = context.arrivals.poll(&mut self.arrivals);
        context.is_broken |= arrivals.is_none();
        let arrivals = arrivals.unwrap_or_default();
        context.taken += if arrivals.len() < most { context.depth } else { most } as u64;
        for completion in arrivals {
            let (buffer, len) = (completion.wr_id as u32, completion.byte_len);
            let immediate = u32::from_be(completion.imm_data);
            let (peer, has_failed) =
                (context.peer_on(completion.qp_num), completion.status != WC_SUCCESS);
            let Some(link) = peer.and_then(|peer| self.links[peer.index()].as_deref_mut()) else {
                if has_failed {
                    context.recycle_if_shared(buffer)
                } else {
                    _ = context.recycle(buffer)
                }
                continue;
            };
            if has_failed {
                link.sender.fail(Fault::Completion(completion.status));
                context.recycle_if_shared(buffer);
                enlist(link, &mut self.attended, &mut self.watched);
                continue;
            }
            if completion.wc_flags & WC_WITH_IMM == 0 {
                link.sender.fail(Fault::Offence("it sent a frame without a number"));
            } else if link.side_socket.is_some() && link.early.is_empty() {
                link.on_arrival(immediate, context.buffer(buffer, len), sink);
            } else if link.early.len() < context.plan.window() {
                link.early.push_back(Arrival { buffer, len, immediate });
                continue;
            } else {
                link.sender.fail(Fault::Offence("it sent more frames than its window allows"));
            }
            link.tally.reposts += u64::from(context.recycle(buffer));
            let is_busy = link.streak >= RING_AFTER && link.mailbox.slots > 0;
            if is_busy && link.control.ring_is_open == 0 && self.ringed.len() < MAX_OPEN_RINGS {
                link.control.ring_is_open = 1;
                self.ringed.push(link.peer);
            }
            enlist(link, &mut self.attended, &mut self.watched);
        }
        !arrivals.is_empty()
    }

    /// Closes the open rings that `is_idle` chooses.
    fn close_rings(&mut self, is_idle: impl Fn(&mut Link) -> bool) {
        self.ringed.retain(|peer| {
            let Some(link) = &mut self.links[peer.index()] else { return false };
            if is_idle(link) {
                (link.control.ring_is_open, link.streak) = (0, 0);
            }
            link.control.ring_is_open != 0
        });
    }

    pub(super) fn arm(&mut self) {
        self.close_rings(|_| true);
        for context in self.contexts.iter_mut().flatten() {
            if !std::mem::replace(&mut context.is_armed, true) {
                context.arrivals.arm();
            }
        }
        self.windows.arm();
        let arm = |link: &mut Link| {
            if !std::mem::replace(&mut link.is_armed, true) {
                link.sender.pair.completions.arm();
            }
            // Arming ignores what is in the queue already.
            link.sender.reap();
        };
        self.closing.iter_mut().for_each(|(link, _)| arm(link));
        for at in 0..self.watched.len() {
            self.with_link(self.watched[at], |link, _, _| arm(link));
        }
        let attended = self.attended.iter().filter_map(|peer| self.links[peer.index()].as_ref());
        let rails = attended.filter_map(|link| link.rails.as_ref().filter(|rails| rails.is_busy()));
        if rails.map(|rails| rails.arm()).count() > 0 {
            // A removed device's descriptor stays ready for ever, so it reports only once.
            let (token, once) = (self.token(RAILS), EventFlags::IN | EventFlags::ONESHOT);
            let live = self.rail_channels.iter().filter(|channel| !channel.device.is_dead());
            live.for_each(|channel| _ = self.poller.watch_for(&**channel, token, once));
        }
    }

    /// One of a device context's descriptors is ready.
    pub(super) fn hear_context(&mut self, place: usize) {
        let Some(Some(context)) = self.contexts.get_mut(place) else { return };
        while let Some(label) = context.channel().next_event() {
            context.is_armed &= label != ARRIVALS;
            let open = self.links.get_mut(label).into_iter().flatten();
            let closing = self
                .closing
                .iter_mut()
                .map(|(link, _)| link)
                .filter(|link| link.peer.index() == label);
            open.chain(closing).for_each(|link| link.is_armed = false);
        }
        context.device().take_events();
        if context.incidents.clear() {
            self.doubt_links(place);
        }
    }

    /// An event does not say which links still work, so each is made to try the path.
    #[cold]
    fn doubt_links(&mut self, place: usize) {
        let Some(context) = &self.contexts[place] else { return };
        let has_failed = context.is_broken || context.device().is_dead();
        if has_failed {
            context.unwatch();
        }
        let doubt = |link: &mut Link| match link.context == place {
            true if has_failed => link.sender.fail(Fault::DeviceFailed),
            is_affected => link.is_doubted |= is_affected,
        };
        self.closing.iter_mut().for_each(|(link, _)| doubt(link));
        for peer in 0..self.links.len() {
            self.with_link(PeerId(peer as u32), |link, _, _| doubt(link));
        }
    }

    pub(super) fn tidy(&mut self, now: Instant) {
        if self.ringed.len() == MAX_OPEN_RINGS {
            self.close_rings(|link| std::mem::take(&mut link.streak) == 0);
        }
        for place in 0..self.contexts.len() {
            let Some(context) = &mut self.contexts[place] else { continue };
            context.destroy_halted(now);
            if context.is_broken {
                self.doubt_links(place);
            }
        }
        // A request that asked for no completion still gets one if it fails.
        for at in (0..self.watched.len()).rev() {
            let peer = self.watched[at];
            self.with_link(peer, |link, _, _| link.sender.reap());
            let Some(link) = &mut self.links[peer.index()] else { continue };
            let (posted, sender) = (link.sender.posted, &link.sender);
            let since = link.watched.filter(|old| old.0 == posted).map_or(now, |old| old.1);
            let is_quiet = now - since > link.terms.patience && !sender.awaits_completion();
            let is_over = !link.is_attended && (sender.retired == posted || is_quiet);
            link.watched = (!is_over).then_some((posted, since));
            if is_over {
                self.watched.swap_remove(at);
            }
        }
    }
}
