//! Making a link. The socket is there already, so only further rails need any agreement.

use spinwire_engine::PeerId;

use super::frame::PAYLOAD_LIMIT;
use super::link::Link;
use super::rails::{Rails, Terms};
use super::{MAX_HOT, RAIL, Tcp};
use crate::message::Rank;
use crate::sys::{Socket, Token, describe_failure, stream, table};
use crate::transport::{LinkContext, Offer, RailTicket, Setup};

/// A link that is being made, and may have several rails.
pub(super) enum Pending {
    Offered(Terms),
    Joined(Box<Rails>),
}

/// How many rails the link may have, if more than one.
fn most_rails(shared: &LinkContext<'_>) -> Option<usize> {
    shared.ours.rails_with(shared.theirs).filter(|&most| most > 1)
}

impl Setup for Tcp {
    fn offer(&mut self, shared: &LinkContext<'_>) -> Result<Offer, String> {
        let Some(most) = most_rails(shared) else { return Ok(Offer::default()) };
        let terms = Terms::new(shared, most, &self.interfaces)?;
        let offer = Offer::new(&terms);
        self.pending.insert(shared.peer, Pending::Offered(terms));
        Ok(offer)
    }

    fn join(&mut self, shared: &LinkContext<'_>, theirs: Offer) -> Result<(), String> {
        let pending = self.pending.remove(&shared.peer);
        if let Some((Pending::Offered(ours), most)) = pending.zip(most_rails(shared)) {
            let token = Token::Carrier { carrier: self.network, detail: RAIL | shared.peer.0 };
            let rails = Rails::new(
                shared,
                [ours, theirs.read()?],
                most,
                (&self.poller, token, self.retry_time),
            );
            self.pending.extend(rails.map(|rails| (shared.peer, Pending::Joined(rails))));
        }
        Ok(())
    }

    fn adopt(&mut self, peer: PeerId, rank: Rank, socket: Socket) -> Result<usize, String> {
        let pending = self.pending.remove(&peer);
        let failed = |cause| describe_failure("get memory for a link", &cause);
        if self.links.is_empty() {
            self.links = table(self.places, || None).map_err(failed)?;
        }
        let delivery = self.limits.adopt(&socket, rank)?;
        let token = Token::Carrier { carrier: self.network, detail: peer.0 };
        let mut link = Link::new(socket, delivery, token).map_err(failed)?;
        link.watch();
        if let Some(Pending::Joined(mut rails)) = pending {
            rails.dial_all();
            link.rails = Some(rails);
        }
        self.links[peer.index()] = Some(Box::new(link));
        self.count += 1;
        self.hot.reserve(MAX_HOT);
        self.due.reserve(self.count);
        self.striping.reserve(self.count);
        self.closed.reserve(self.count);
        self.mark_due(peer);
        self.rouse_rails(peer);
        Ok(PAYLOAD_LIMIT)
    }

    fn adopt_rail(&mut self, ticket: RailTicket, socket: Socket) {
        let peer = PeerId(ticket.place);
        // The dialer's call can overtake its last step of the handshake.
        if let Some(Pending::Joined(rails)) = self.pending.get_mut(&peer) {
            rails.adopt(ticket, socket);
        } else if let Some(rails) = self.rouse_rails(peer) {
            rails.adopt(ticket, socket);
        }
    }

    fn abandon(&mut self, peer: PeerId) {
        self.pending.remove(&peer);
    }

    fn describe(&self, peer: PeerId) -> String {
        let link = self.links.get(peer.index()).and_then(Option::as_ref);
        let ends = link.and_then(|link| stream::ends(&link.socket));
        let ends = ends.map(|(ours, theirs)| format!("from {ours} to {theirs}; "));
        let rails = match link.and_then(|link| link.rails.as_ref()) {
            Some(rails) => rails.describe(),
            None if self.wants_rails => {
                "; one rail, as the peer allows no more, or no other interface shares a subnet with it".into()
            }
            None => String::new(),
        };
        let ends = ends.unwrap_or_default();
        format!("{ends}messages of up to {PAYLOAD_LIMIT} bytes go at once{rails}")
    }
}
