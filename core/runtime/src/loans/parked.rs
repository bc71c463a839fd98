//! Keeps a loan in a struct of C's or C++'s, so that a binding need allocate nothing for it.

use spinwire_engine::Source;

use super::{Loan, LoanedMessage};
use crate::error::{Error, ErrorKind, Refused, Result};

/// Room for a [`Loaned`], and to spare. Its first word is 0 if it holds none.
type Place = *mut [u64; 8];

/// A [`Loan`], a [`LoanedMessage`] or neither.
#[repr(transparent)]
pub struct Loaned(Held);

#[repr(u64)]
enum Held {
    Nothing = 0,
    Outgoing(Loan),
    Incoming(spinwire_engine::Lease),
}

static_assertions::const_assert!(size_of::<Loaned>() <= 64 && align_of::<Loaned>() <= 8);

impl Loaned {
    /// The bytes.
    #[inline(always)]
    pub fn bytes(&self) -> Source<'_> {
        match &self.0 {
            Held::Nothing => Source::EMPTY,
            Held::Outgoing(Loan(lease)) | Held::Incoming(lease) => lease.bytes(),
        }
    }

    /// Moves it into a place.
    ///
    /// # Safety
    /// The place must be writable.
    #[inline(always)]
    pub unsafe fn park(self, place: Place) {
        // SAFETY: as promised, and it fits.
        unsafe { place.cast::<Self>().write(self) };
    }

    /// Moves it out again, which leaves neither.
    ///
    /// # Safety
    /// The place must hold zeroes, or the one copy of what [`park`](Self::park) wrote.
    #[inline(always)]
    pub unsafe fn unpark(place: Place) -> Self {
        // SAFETY: as promised; and a first word of 0 is `Nothing`.
        unsafe { place.cast::<Self>().replace(Self(Held::Nothing)) }
    }

    /// Sends the first `len` bytes of a parked loan by `call`. After an error it is still there,
    /// with `len` bytes: none, if the peer may have them.
    ///
    /// # Safety
    /// As for [`unpark`](Self::unpark).
    #[inline(always)]
    pub unsafe fn send_parked<T>(
        place: Place,
        len: &mut usize,
        call: impl FnOnce(Loan) -> Result<T, Refused<Loan>>,
    ) -> Result<T> {
        // SAFETY: as promised.
        let (error, held) = match unsafe { Self::unpark(place) }.0 {
            Held::Outgoing(mut loan) if *len <= loan.len() => {
                loan.truncate(*len);
                match call(loan) {
                    Ok(sent) => return Ok(sent),
                    Err(Refused { error, buffer, .. }) => {
                        *len = buffer.len();
                        (error, Held::Outgoing(buffer))
                    }
                }
            }
            held => (held.refusal(*len), held),
        };
        // SAFETY: as promised.
        unsafe { Self(held).park(place) };
        Err(error)
    }
}

impl Held {
    #[cold]
    fn refusal(&self, len: usize) -> Error {
        let words = match self {
            Self::Nothing => "the loan has been sent or given back; take a new one".into(),
            Self::Incoming(_) => "a received message is not a loan to send; send its bytes".into(),
            Self::Outgoing(loan) => {
                format!("the loan has {} bytes, not {len}; take a longer one", loan.len())
            }
        };
        Error::new(ErrorKind::InvalidArgument, words)
    }
}

impl From<Loan> for Loaned {
    #[inline(always)]
    fn from(loan: Loan) -> Self {
        Self(Held::Outgoing(loan))
    }
}

impl From<LoanedMessage> for Loaned {
    #[inline(always)]
    fn from(message: LoanedMessage) -> Self {
        Self(Held::Incoming(message.lease))
    }
}
