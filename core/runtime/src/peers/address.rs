//! What one needs in order to reach an endpoint.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::settings::Config;

const PREFIX: &str = "spinwire:";
const FORMAT: u8 = 1;

/// Added to the format if there was no room for some hosts.
const PARTIAL: u8 = 0x80;

/// The id in an address that was made from a host and a port.
pub(crate) const ANYONE: u64 = 0;

/// The room for an address that only a launcher carries.
const CARD_BYTES: usize = 480;

/// Lets any process that holds it connect to one endpoint.
///
/// It is a secret, since it carries the key: pass it by pipe or private file, not on a command
/// line. It prints as one line of text, and parses back.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub(crate) key: Key,
    /// Random, so a new process is never taken for an old one.
    pub(crate) id: u64,
    /// 0 if it does not listen for TCP.
    pub(crate) port: u16,
    /// Best first.
    pub(crate) hosts: Vec<IpAddr>,
    /// The endpoint has further hosts.
    pub(crate) is_partial: bool,
}

/// Each host follows it, as its IP version in one byte and then its address.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    format: u8,
    key: Key,
    id: U64,
    port: U16,
}

impl Address {
    /// The longest result of [`to_bytes`](Self::to_bytes).
    pub const MAX_BYTES: usize = 64;

    /// The address of whichever endpoint listens at `host:port` and has `key` as its setting `key`.
    /// The host is a name, which is looked up now, or an IP address: `10.0.0.1:7000`, `[::1]:7000`.
    pub fn from_host(host_and_port: &str, key: &str) -> Result<Self> {
        let refuse = |words| Error::new(ErrorKind::InvalidArgument, words);
        let key = Key::from_text(key).map_err(refuse)?;
        // The two may have been swapped, so only a text that ends in a port is quoted.
        let parts = host_and_port.trim().rsplit_once(':');
        let host = parts.filter(|(_, port)| port.parse::<u16>().is_ok()).map(|(host, _)| host);
        let unknown = |cause: &dyn fmt::Display| {
            let cause = host.map_or("it has no port".into(), |host| format!("{host:?}: {cause}"));
            refuse(format!(
                "cannot find the server's host: {cause}; write a name or IP address and a port, \
                 such as `node7:7000` or `[fd00::7]:7000`"
            ))
        };
        let found = host_and_port.trim().to_socket_addrs().map_err(|cause| unknown(&cause))?;
        let (ports, hosts): (Vec<_>, _) = found.map(|found| (found.port(), found.ip())).unzip();
        match ports.first() {
            Some(&port @ 1..) => Ok(Self { key, id: ANYONE, port, hosts, is_partial: false }),
            _ => Err(unknown(&"it has no address, or the port is 0")),
        }
    }

    /// [`from_host`](Self::from_host) with the key that `config` has.
    #[doc(hidden)]
    pub fn listening_at(place: SocketAddr, config: &Config) -> Result<Self> {
        let words = "a host and a port name a peer only with its key; set `key` on both sides";
        let key = config.resolve()?.key.ok_or_else(|| Error::new(ErrorKind::Settings, words))?;
        if place.port() == 0 {
            return Err(Error::new(ErrorKind::InvalidArgument, "nothing listens at port 0"));
        }
        Ok(Self { key, id: ANYONE, port: place.port(), hosts: vec![place.ip()], is_partial: false })
    }

    /// The compact form.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode(Self::MAX_BYTES)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes). Zeroes may pad it to [`Self::MAX_BYTES`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(invalid("it is too long"));
        }
        Self::from_card(bytes)
    }

    /// Tells guests apart. Without an id, the place where one listens has to do.
    pub(crate) fn identity(&self) -> u64 {
        match self.id {
            ANYONE => BuildHasherDefault::<DefaultHasher>::new().hash_one(self),
            id => id,
        }
    }

    /// Without the hosts that the compact form has no room for.
    pub(crate) fn trimmed(&self) -> Self {
        Self::from_bytes(&self.to_bytes()).expect("an address reads back")
    }

    pub(crate) fn to_card(&self) -> Vec<u8> {
        self.encode(CARD_BYTES)
    }

    fn encode(&self, room: usize) -> Vec<u8> {
        let Self { key, id, port, .. } = *self;
        let head = Head { format: FORMAT, key, id: id.into(), port: port.into() };
        let mut bytes = head.as_bytes().to_vec();
        for host in &self.hosts {
            let entry = match host {
                IpAddr::V4(host) => [&[4][..], &host.octets()].concat(),
                IpAddr::V6(host) => [&[6][..], &host.octets()].concat(),
            };
            if bytes.len() + entry.len() <= room {
                bytes.extend(entry);
            } else {
                bytes[0] |= PARTIAL;
            }
        }
        bytes[0] |= if self.is_partial { PARTIAL } else { 0 };
        bytes
    }

    pub(crate) fn from_card(bytes: &[u8]) -> Result<Self> {
        let cut_short = || invalid("it is cut short");
        let (head, mut rest) = Head::read_from_prefix(bytes).map_err(|_| cut_short())?;
        if head.format & !PARTIAL != FORMAT {
            let format = head.format;
            return Err(invalid(&format!(
                "it has format {format}, and this version reads {FORMAT}"
            )));
        }
        let mut hosts = Vec::new();
        while let [version @ (4 | 6), entry @ ..] = rest {
            let host = match version {
                4 => entry.split_first_chunk::<4>().map(|(&host, rest)| (host.into(), rest)),
                _ => entry.split_first_chunk::<16>().map(|(&host, rest)| (host.into(), rest)),
            };
            let (host, after) = host.ok_or_else(cut_short)?;
            hosts.push(host);
            rest = after;
        }
        if rest.iter().any(|&byte| byte != 0) {
            return Err(invalid("it has extra bytes at its end"));
        }
        if head.port != 0 && hosts.is_empty() {
            return Err(cut_short());
        }
        let is_partial = head.format != FORMAT;
        Ok(Self { key: head.key, id: head.id.get(), port: head.port.get(), hosts, is_partial })
    }
}

/// Never quotes the address, which may be nearly right, and so a secret.
fn invalid(cause: &str) -> Error {
    let words = format!("not a spinwire address: {cause}; pass what `address` gave, unchanged");
    Error::new(ErrorKind::InvalidArgument, words)
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let body = text.trim().strip_prefix(PREFIX);
        let is_port = |(_, port): (_, &str)| port.parse::<u16>().is_ok();
        if body.is_none() && text.trim().rsplit_once(':').is_some_and(is_port) {
            let words = "not a spinwire address, but a host and a port; make an address of them \
                         and the listener's setting `key` with `Address.from_host` (in C, \
                         `spw_address_from_host`)";
            return Err(Error::new(ErrorKind::InvalidArgument, words));
        }
        let body = body.ok_or_else(|| invalid(&format!("it does not start with `{PREFIX}`")))?;
        let mut bytes = [0; 2 * Self::MAX_BYTES];
        let len = URL_SAFE_NO_PAD.decode_slice(body, &mut bytes);
        Self::from_bytes(&bytes[..len.map_err(|_| invalid("it is damaged or too long"))?])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(self.to_bytes()))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address(endpoint {:016x}, key hidden)", self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Address {
        fn sample(hosts: &str) -> Self {
            let hosts = hosts.split(' ').map(|host| host.parse().unwrap()).collect();
            Self { key: Key([7; 16]), id: 0x1234, port: 7000, hosts, is_partial: false }
        }
    }

    #[test]
    fn the_best_hosts_that_fit_are_kept() {
        let address =
            Address::sample("10.0.0.1 fd00::1 fd00::2 10.0.0.2 10.0.0.3 10.0.0.4 10.0.0.5");
        assert_eq!(Address::from_card(&address.to_card()).unwrap(), address);
        let mut bytes = address.to_bytes();
        assert_eq!(bytes.len(), Address::MAX_BYTES);
        let kept = Address::sample("10.0.0.1 fd00::1 10.0.0.2 10.0.0.3 10.0.0.4");
        assert_eq!(Address::from_bytes(&bytes).unwrap(), Address { is_partial: true, ..kept });
        bytes[size_of::<Head>()] = 5;
        assert!(Address::from_bytes(&bytes).is_err());
    }

    #[test]
    fn text_survives_whitespace_and_damage_is_refused() {
        let address = Address::sample("10.0.0.1 fd00::1");
        let text = address.to_string();
        assert_eq!(format!(" {text}\r\n").parse::<Address>().unwrap(), address);
        for bad in ["", "localhost:80", &text[..text.len() - 4], &text.repeat(9)] {
            assert_eq!(bad.parse::<Address>().unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
    }
}
