//! The steps of sending a loan. Unless the send succeeds, the loan returns to its Python object.

use pyo3::prelude::*;
use spinwire::{ErrorKind, Rank};

use crate::failure::exception;
use crate::loans::Loan;
use crate::operation::Need;
use crate::station::Station;
use crate::transfer::Transfer;

pub struct Lending {
    dest: Rank,
    tag: u64,
    owner: Py<Loan>,
    /// The loan, from its first step until it is sent or restored.
    underway: Option<(spinwire::Loan, Transfer)>,
}

impl Lending {
    pub fn new(owner: Py<Loan>, dest: Rank, tag: u64) -> Self {
        Self { dest, tag, owner, underway: None }
    }

    pub fn advance(&mut self, station: &Station) -> PyResult<Option<Need>> {
        let Self { dest, tag, ref owner, ref mut underway } = *self;
        let (_, transfer) = match underway {
            Some(underway) => underway,
            None => {
                let Err(loan) = station.raw().send_loan_promptly(dest, tag, owner.get().take()?)
                else {
                    return Ok(None);
                };
                // SAFETY: no view of it exists, and `back_out` restores it only after a failure.
                match station.with_request(|raw| unsafe { raw.start_send_loan(dest, tag, &loan) }) {
                    Ok(id) => underway.insert((loan, Transfer::of_loan(id))),
                    Err(error) => {
                        owner.get().restore(loan);
                        return Err(exception(error));
                    }
                }
            }
        };
        match transfer.poll(station.raw()).cloned() {
            None => Ok(transfer.pending().map(Need::Request)),
            Some(outcome) => Ok(outcome.map(|_| None)?),
        }
    }

    /// Withdraws the message, and says whether the send has ended in some other way.
    pub fn halt(&mut self, py: Python<'_>, station: &Station) -> bool {
        let Some((_, transfer)) = &mut self.underway else { return false };
        transfer.stop(py, station);
        let is_withdrawal = |kind| matches!(kind, ErrorKind::Timeout | ErrorKind::Cancelled);
        !matches!(transfer.outcome(), Some(Err(failure)) if is_withdrawal(failure.kind))
    }

    pub fn back_out(&mut self, py: Python<'_>, station: &Station) {
        self.halt(py, station);
        if let Some((mut loan, transfer)) = self.underway.take()
            && let Some(Err(failure)) = transfer.outcome()
        {
            if failure.kind == ErrorKind::Closed {
                // The result has gone with the endpoint, and the peer may have the bytes.
                loan.truncate(0);
            }
            self.owner.get().restore(loan);
        }
    }

    pub fn describe(&self) -> String {
        format!("rank {} to take a message with tag {}", self.dest, self.tag)
    }
}
