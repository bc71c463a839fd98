//! What one needs in order to reach an endpoint.

use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;

const PREFIX: &str = "spinwire:";
const FORMAT: u8 = 1;

/// Lets any process that holds it connect to one endpoint.
///
/// It is a secret, since it carries the key: pass it by pipe or private file, not on a command
/// line. It prints as one line of text, and parses back.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub(crate) key: Key,
    /// Random, so a new process is never taken for an old one.
    pub(crate) id: u64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    format: u8,
    key: Key,
    id: U64,
}

impl Address {
    /// The longest result of [`to_bytes`](Self::to_bytes).
    pub const MAX_BYTES: usize = 64;

    /// The compact form.
    pub fn to_bytes(&self) -> Vec<u8> {
        Head { format: FORMAT, key: self.key, id: self.id.into() }.as_bytes().to_vec()
    }

    /// The reverse of [`to_bytes`](Self::to_bytes). Zeroes may pad it to [`Self::MAX_BYTES`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(invalid("it is too long"));
        }
        let (head, rest) = Head::read_from_prefix(bytes).map_err(|_| invalid("it is cut short"))?;
        if head.format != FORMAT {
            let format = head.format;
            return Err(invalid(&format!(
                "it has format {format}, and this version reads {FORMAT}"
            )));
        }
        if rest.iter().any(|&byte| byte != 0) {
            return Err(invalid("it has extra bytes at its end"));
        }
        Ok(Self { key: head.key, id: head.id.get() })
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

    #[test]
    fn text_survives_whitespace_and_damage_is_refused() {
        let address = Address { key: Key([7; 16]), id: 0x1234 };
        let text = address.to_string();
        assert_eq!(format!(" {text}\r\n").parse::<Address>().unwrap(), address);
        for bad in ["", "localhost:80", &text[..text.len() - 4], &text.repeat(9)] {
            assert_eq!(bad.parse::<Address>().unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
    }
}
