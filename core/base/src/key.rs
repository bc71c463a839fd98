//! The secret that admits a process, and proofs of holding it.

use std::collections::BTreeSet;
use std::fmt;

use hmac::{Hmac, Mac};
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::error::{Error, Result};

pub type Proof = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Key(pub [u8; 16]);

impl Key {
    /// The key that a text stands for, or what to write instead. Whoever sees a handshake can test
    /// guesses at leisure, so a text that is plainly weak is refused.
    pub fn from_text(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.chars().count() < 16 || text.chars().collect::<BTreeSet<_>>().len() < 6 {
            return Err("a key needs at least 16 characters, 6 of them different; make one with \
                        `openssl rand -hex 16`"
                .into());
        }
        Ok(Self::hashed("spinwire key\n", text))
    }

    /// One that anybody can work out. It keeps apart jobs with different names, and hides nothing.
    pub fn public(name: &str) -> Self {
        Self::hashed("spinwire name\n", name)
    }

    /// The key of one of the jobs that this one stands for.
    pub fn of_job(&self, job: u64) -> Self {
        let digest = self.prove(&[b"a job's key", &job.to_le_bytes()]);
        Self(std::array::from_fn(|index| digest[index]))
    }

    fn hashed(prefix: &str, text: &str) -> Self {
        let digest = Sha256::new_with_prefix(prefix).chain_update(text).finalize();
        Self(std::array::from_fn(|index| digest[index]))
    }

    pub fn prove(&self, parts: &[&[u8]]) -> Proof {
        self.mac(parts).finalize().into_bytes().into()
    }

    /// A name for the job on a fabric, from which the key cannot be worked out.
    pub fn fabric_job(&self) -> [u8; 16] {
        let digest = self.prove(&[b"the job's name on a fabric"]);
        std::array::from_fn(|index| digest[index])
    }

    /// Compares in constant time.
    pub fn accepts(&self, parts: &[&[u8]], proof: &Proof) -> bool {
        self.mac(parts).verify_slice(proof).is_ok()
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.0).expect("HMAC takes keys of any length");
        parts.iter().fold(mac, |mac: Hmac<Sha256>, part| mac.chain_update(part))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(hidden)")
    }
}

/// A value that nobody can guess.
pub fn random<T: FromBytes + IntoBytes>() -> Result<T> {
    const { assert!(size_of::<T>() <= 256, "longer reads may be cut short") };
    let mut value = T::new_zeroed();
    rustix::io::retry_on_intr(|| getrandom(value.as_mut_bytes(), GetRandomFlags::empty()))
        .map_err(|cause| Error::system("get random bytes", cause))?;
    Ok(value)
}
