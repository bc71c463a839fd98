//! Making a link: opening the port if need be, exchanging names, and trying the path.

use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spinwire_engine::wire::Header;
use spinwire_engine::{PeerId, Source};

use super::Ofi;
use super::frame::{PAYLOAD_LIMIT, Pass, kind};
use super::link::{Contact, FRESH_ANSWER, Link, Stage, Tally};
use super::outbox::Room;
use super::port::Port;
use super::provider::{Wish, job_variable};
use super::side_socket::SideSocket;
use crate::key::random;
use crate::message::Rank;
use crate::sys::{Socket, describe_failure};
use crate::transport::{Carrier, LinkContext, Offer, Parting, Setup};

#[derive(Serialize, Deserialize)]
struct Terms {
    provider: String,
    address_format: u32,
    name: Vec<u8>,
    pass: Pass,
    is_suspected: bool,
}

/// The time that a trial gets once an earlier one has failed, and none has ever passed.
const BRIEF_TRIAL: Duration = Duration::from_millis(500);

const SKIPPED: &str = "the peer skipped a step of connecting";

impl Ofi {
    fn open_port(&mut self, shared: &LinkContext<'_>) -> Result<(), String> {
        // The listener's key is the one that both hold.
        let listener = if shared.is_dialer { shared.theirs } else { shared.ours };
        let local = rustix::net::getsockname(shared.socket).ok();
        let local = local.and_then(|local| SocketAddr::try_from(local).ok());
        let mut wish = Wish::new(shared.ofi_provider(), &shared.ours.host.ofi, &self.devices);
        (wish.address, wish.job) = (local.map(|it| it.ip().to_canonical()), listener.host.ofi.job);
        let (Some(Port { provider, .. }), Some(granted)) = (&self.port, &self.wish) else {
            self.port = Some(Port::open(&wish, self.places)?);
            self.wish = Some(wish);
            return Ok(());
        };
        if !wish.is_met_by(provider) {
            return Err(format!(
                "this endpoint's one libfabric context is in use with the provider {provider}; \
                 open another endpoint for this peer"
            ));
        }
        match job_variable(provider) {
            Some(variable) if wish.job != granted.job && std::env::var_os(variable).is_none() => {
                Err(format!(
                    "{provider} joins only one job at a time, and this endpoint has joined \
                     another; open another endpoint for this peer, or set {variable} to the same \
                     UUID everywhere"
                ))
            }
            _ => Ok(()),
        }
    }

    fn connecting(&mut self, peer: PeerId) -> Result<(&mut Link, &mut Port), String> {
        let link = self.links.rouse_peer(peer).ok_or(SKIPPED)?;
        let port = self.port.as_mut().filter(|_| link.stage == Stage::Connecting);
        Ok((link, port.ok_or("the libfabric context had to be replaced meanwhile")?))
    }
}

impl Setup for Ofi {
    fn offer(&mut self, shared: &LinkContext<'_>) -> Result<Offer, String> {
        let secret = random().map_err(|cause| cause.to_string())?;
        self.open_port(shared)?;
        let port = self.port.as_mut().ok_or(SKIPPED)?;
        let pass = Pass { link: self.links.free_number(), secret };
        self.links.insert(Link::new(port, shared.peer, pass)?);
        Ok(Offer::new(&Terms {
            provider: port.provider.clone(),
            address_format: port.context.info.address_format(),
            name: port.context.name.clone(),
            pass,
            is_suspected: self.has_worked == Some(false),
        }))
    }

    fn join(&mut self, shared: &LinkContext<'_>, theirs: Offer) -> Result<(), String> {
        let (theirs, has_failed) = (theirs.read::<Terms>()?, self.has_worked == Some(false));
        let (link, port) = self.connecting(shared.peer)?;
        link.is_suspected = has_failed || theirs.is_suspected;
        let provider = &port.provider;
        if theirs.provider != *provider {
            return Err(format!(
                "libfabric chose the provider {provider} at one end and {:.40?} at the other; \
                 name one in the setting `ofi_provider`",
                theirs.provider
            ));
        }
        let is_like_ours = theirs.address_format == port.context.info.address_format();
        let address = is_like_ours.then(|| port.context.resolve(&theirs.name)).flatten();
        link.address = address.ok_or_else(|| {
            format!("{provider} refuses the peer's address; check that both are on one fabric")
        })?;
        (link.name, link.theirs) = (theirs.name.into_iter().collect(), theirs.pass);
        // The link has no socket yet, so only the fabric can carry this.
        link.push(kind::EMPTY, Header::default(), Source::EMPTY, Room::Ordinary);
        Ok(())
    }

    fn trial(&mut self, peer: PeerId, together: Duration) -> Poll<Result<(), String>> {
        self.run_provider();
        let limit = self.trial_time;
        let (link, port) = self.connecting(peer)?;
        let limit = if link.is_suspected { BRIEF_TRIAL } else { limit };
        let answer_time = together - std::mem::replace(&mut link.together, together);
        if !answer_time.is_zero() && answer_time < FRESH_ANSWER {
            link.contact = Contact::Safe;
        }
        link.post(port);
        if link.outbox.safe > 0 && link.has_next_arrival() {
            link.has_passed_trial = true;
            self.has_worked = Some(true);
            return Poll::Ready(Ok(()));
        }
        let cause = match link.tally.last_error {
            Some(code) => format!("failed ({})", port.context.info.library.explain(code)),
            // The time that it took to find the peer in a call is not the fabric's.
            None if link.contact != Contact::Safe => {
                link.unproved = together;
                return Poll::Pending;
            }
            None if together - link.unproved > limit => format!("did not cross within {limit:?}"),
            None => return Poll::Pending,
        };
        let failure = format!(
            "a trial message by {} on {} {cause}; check the fabric with `fi_pingpong -e rdm -p \
             '{0}'`",
            port.provider,
            port.context.info.domain()
        );
        // A fabric that has worked is not to blame for one peer.
        self.has_worked.get_or_insert(false);
        Poll::Ready(Err(failure))
    }

    fn is_interrupted(&self, peer: PeerId) -> bool {
        self.links.of(peer).is_some_and(|link| link.stage == Stage::Ended)
    }

    fn awaits_answer(&self, peer: PeerId) -> bool {
        self.links.of(peer).is_some_and(|link| link.contact != Contact::Safe)
    }

    fn adopt(&mut self, peer: PeerId, rank: Rank, socket: Socket) -> Result<usize, String> {
        let number = self.connecting(peer)?.0.ours.link;
        let watched = socket.watch(self.token(number));
        watched.map_err(|cause| describe_failure("watch a socket", &cause))?;
        let side_socket = SideSocket::new(socket, &self.limits, rank)?;
        let (link, _) = self.connecting(peer)?;
        (link.stage, link.side_socket) = (Stage::Open, Some(side_socket));
        Ok(PAYLOAD_LIMIT)
    }

    fn abandon(&mut self, peer: PeerId) {
        self.close(peer, Parting::Cut);
        if self.links.iter().next().is_none() {
            self.close_port();
        }
    }

    fn describe(&self, peer: PeerId) -> String {
        let (Some(link), Some(port)) = (self.links.of(peer), &self.port) else {
            return String::new();
        };
        let (info, Tally { by_fabric, by_socket, bytes_given, bytes_taken, last_error }) =
            (&port.context.info, &link.tally);
        let trouble = last_error.map_or(String::new(), |code| {
            format!("; the provider's last error was \"{}\"", info.library.explain(code))
        });
        format!(
            "{info}; {by_fabric} frames came by the fabric and {by_socket} by the \
             socket; {bytes_taken} bytes came and {bytes_given} went without a copy{trouble}"
        )
    }
}
