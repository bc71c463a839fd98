//! The values of the settings for links between hosts.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;

use super::value::{self, Parsed, Show};
use crate::key::Key;

/// Keepalives cannot be sent more often than once a second.
const SHORTEST_PEER_TIMEOUT: Duration = Duration::from_secs(2);

/// The value of `interface`, best first. It is empty if nothing is pinned.
#[derive(Clone, Debug)]
pub struct Interfaces(Vec<Selector>);

#[derive(Clone, Debug)]
enum Selector {
    Name(String),
    Subnet(IpNet),
}

impl Interfaces {
    pub fn parse(text: &str) -> Parsed<Self> {
        let selector =
            |word: &str| match word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)) {
                Ok(subnet) if subnet.addr().is_unspecified() => Ok(Selector::Subnet(
                    IpNet::new(subnet.addr(), 0).expect("0 is a valid prefix length"),
                )),
                Ok(subnet) => Ok(Selector::Subnet(subnet)),
                Err(_) if !value::is_name(word) || word.len() >= libc::IFNAMSIZ => Err(format!(
                    "{word:?} is neither a name like `eth0` nor a subnet like `10.1.0.0/16`"
                )),
                Err(_) => Ok(Selector::Name(word.into())),
            };
        value::words(text).map(selector).collect::<Parsed<_>>().map(Self)
    }

    pub fn is_pinned(&self) -> bool {
        !self.0.is_empty()
    }

    /// Where in the list an interface's address first matches.
    pub fn position(&self, name: &str, address: IpAddr) -> Option<usize> {
        self.0.iter().position(|selector| match selector {
            Selector::Name(wanted) => wanted.eq_ignore_ascii_case(name),
            Selector::Subnet(subnet) => subnet.contains(&address),
        })
    }
}

impl Show for Interfaces {
    fn show(&self) -> String {
        let words = self.0.iter().map(|selector| match selector {
            Selector::Name(name) => name.clone(),
            Selector::Subnet(subnet) => subnet.to_string(),
        });
        words.collect::<Vec<_>>().join(",")
    }
}

pub(super) fn ports(text: &str) -> Parsed<Option<RangeInclusive<u16>>> {
    if text.is_empty() || text == "0" {
        return Ok(None);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Some(first..=last)),
        _ => {
            Err("write a port up to 65535, such as `7000`, or a range, such as `7000-7063`".into())
        }
    }
}

impl Show for Option<RangeInclusive<u16>> {
    fn show(&self) -> String {
        match self.clone().map(RangeInclusive::into_inner) {
            None => String::new(),
            Some((first, last)) if first == last => first.to_string(),
            Some((first, last)) => format!("{first}-{last}"),
        }
    }
}

pub(super) fn key(text: &str) -> Parsed<Option<Key>> {
    (!text.is_empty()).then(|| Key::from_text(text)).transpose()
}

impl Show for Option<Key> {
    fn show(&self) -> String {
        self.map(|_| "(hidden)".into()).unwrap_or_default()
    }
}

pub(super) fn peer_timeout(text: &str) -> Parsed<Duration> {
    Some(value::duration(text)?)
        .filter(|&timeout| timeout >= SHORTEST_PEER_TIMEOUT)
        .ok_or_else(|| "write a time of at least `2s`".into())
}
