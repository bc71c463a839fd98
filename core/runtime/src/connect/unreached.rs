//! Why a call to a peer found nothing, as far as that can be known.

use std::io;
use std::net::IpAddr;

use spinwire_engine::PeerId;

use super::Connector;
use super::contact::Contact;
use crate::peers::Address;
use crate::peers::address::ANYONE;
use crate::sys::{describe_failure, stream};
use crate::transport::TransportKind;
use spinwire_base::hosts::Host;

const ELSEWHERE: &str = "on another host or in another network namespace (to share memory across \
                         namespaces, set shm_dir to a directory that both see)";

impl Connector {
    /// `is_absent` if the call was refused.
    pub(super) fn explain_unreachable(
        &self,
        peer: PeerId,
        address: &Address,
        contact: &Contact,
        is_absent: bool,
        cause: &io::Error,
    ) -> String {
        let job = self.launcher.as_ref().filter(|job| peer.0 < job.size());
        let is_near = job
            .map(|job| job.is_near(peer.0))
            .or_else(|| has_our_addresses(address).then_some(true));
        let ended =
            if address.id == ANYONE { "has ended or has yet to start" } else { "has ended" };
        let absence = match contact {
            Contact::Tcp(_) if cause.kind() == io::ErrorKind::TimedOut => {
                return format!(
                    "no answer in time, and {}: the host is down, or a firewall drops the call; \
                     the settings `interface` and `port` choose where a peer listens",
                    self.settings.cite("connect_timeout")
                );
            }
            Contact::Tcp(_) if !is_absent => return stream::describe_unreachable(cause),
            Contact::File(_) if !is_absent => {
                return format!(
                    "{}; {}",
                    describe_failure("connect", cause),
                    self.settings.cite("shm_dir")
                );
            }
            _ if !is_absent => return describe_failure("connect", cause),
            _ if is_near == Some(true) => format!("the peer, which is on this host, {ended}"),
            Contact::Tcp(place) if place.ip().is_loopback() && is_near == Some(false) => {
                "the peer is on another host or in another network namespace, but offers only \
                 loopback; bring an interface up there, or change its setting `interface`"
                    .into()
            }
            Contact::Tcp(place) if place.ip().is_loopback() => {
                format!("the peer {ended}, or is on another host, where loopback does not lead")
            }
            Contact::Tcp(_) => format!("the peer {ended}, or a firewall rejects the call"),
            Contact::File(_) => "the peer has ended, or does not see the same shm_dir".into(),
            Contact::Abstract(_) if is_near.is_some() => {
                format!("the peer is {ELSEWHERE}{}", self.lack_of_tcp(address))
            }
            Contact::Abstract(_) => {
                format!("the peer has ended, or is {ELSEWHERE}{}", self.lack_of_tcp(address))
            }
        };
        format!("nothing listens there: {absence}")
    }

    fn lack_of_tcp(&self, address: &Address) -> String {
        match self.settings.exclusion(TransportKind::Tcp) {
            Some(exclusion) if !self.settings.uses_networks() => {
                format!("; TCP is not tried, since {exclusion}")
            }
            _ if address.port == 0 => "; the peer does not listen for TCP".into(),
            _ => String::new(),
        }
    }

    /// A note on addresses of the peer's that were not tried, if it may have any.
    pub(super) fn addresses_left_out(&self, address: &Address) -> Option<String> {
        let is_remote =
            address.id != ANYONE && address.hosts.iter().any(|host| !host.is_loopback());
        let spans_hosts = self.launcher.as_ref().is_some_and(|job| !job.is_on_one_host());
        if is_remote && spans_hosts && self.address.hosts.iter().all(IpAddr::is_loopback) {
            Some(format!(
                "a call to us: this rank offers only loopback, so peers on other hosts cannot reach \
                 it, and may have given up; {}",
                self.settings.cite("interface")
            ))
        } else if address.is_partial {
            Some(
                "its other addresses: there was no room to pass them on; the setting `interface` \
                  at the peer chooses which come first"
                    .into(),
            )
        } else if is_remote && self.settings.interface.is_pinned() && !has_our_addresses(address) {
            Some(format!(
                "any other address: {}, and a peer offers only what its own setting matches",
                self.settings.cite("interface")
            ))
        } else {
            None
        }
    }
}

/// Any host may have a bridge's address, so one of ours among others proves nothing.
fn has_our_addresses(address: &Address) -> bool {
    let ours = Host::all().unwrap_or_default();
    address.hosts.iter().any(|host| !host.is_loopback())
        && address.hosts.iter().all(|&host| ours.iter().any(|own| own.subnet.addr() == host))
}
