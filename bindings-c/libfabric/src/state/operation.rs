//! What libfabric remembers of each operation, and how its end is reported.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use spinwire::op::windows::Action;
use spinwire::op::{Completion, Envelope, Outcome, Raw};
use spinwire::{Rank, RequestId};
use spinwire_fabric_abi::*;

use super::copies::Copied;
use super::{Entry, Port, Reports, Side};
use crate::library::{is_logging, log};

#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub id: RequestId,
    pub context: *mut c_void,
    /// Those of its entry, and `FI_COMPLETION` if it is to have one. 0 once it has ended.
    pub flags: u64,
    /// A receive's room.
    pub buffer: *mut u8,
    pub capacity: usize,
    pub copy: Option<Copied>,
}

impl Operation {
    #[inline(always)]
    pub fn new(id: RequestId, context: *mut c_void, flags: u64) -> Self {
        Self { id, context, flags, buffer: null_mut(), capacity: 0, copy: None }
    }
}

/// What an operation does after its request has ended well.
#[derive(Clone, Copy)]
pub(super) enum Sequel {
    /// Asks whether the peer has a message of this length, unless that is known.
    Receipt(usize),
    /// The request is that question.
    Asking,
    /// Tells the target of a write.
    Data { key: u64, word: u64 },
    /// The request does that.
    Telling,
}

/// Marks an operation that has a sequel. No entry has this flag.
const FOLLOWED: u64 = FI_MORE;

/// Adds what a message says about itself to its receive's entry.
#[inline(always)]
pub(super) fn describe(fields: &mut fi_cq_tagged_entry, message: &Envelope) {
    (fields.len, fields.tag) = (message.len as usize, message.tag);
    fields.data = message.immediate.into();
    fields.flags |= if message.has_immediate { FI_REMOTE_CQ_DATA } else { 0 };
}

impl Port {
    #[inline(always)]
    pub(super) fn remember(&mut self, operation: Operation) {
        let slot = operation.id.slot() as usize;
        if slot >= self.operations.len() {
            self.add_slots(slot + 1);
        }
        self.operations[slot] = operation;
        self.unused_requests -= 1;
    }

    #[cold]
    fn add_slots(&mut self, count: usize) {
        self.operations.resize(count, Operation::new(RequestId::from_bits(0), null_mut(), 0));
    }

    /// Gives a sequel to an operation that has just been remembered.
    pub(super) fn follow(&mut self, id: RequestId, rank: Rank, sequel: Sequel) {
        let slot = id.slot() as usize;
        self.operations[slot].flags |= FOLLOWED;
        self.sequels.resize(self.sequels.len().max(slot + 1), (rank, sequel));
        self.sequels[slot] = (rank, sequel);
    }

    #[inline(always)]
    pub(super) fn report(&mut self, reports: &mut Reports, id: RequestId, completion: Completion) {
        self.unused_requests += 1;
        let operation = &mut self.operations[id.slot() as usize];
        let flags = std::mem::take(&mut operation.flags);
        let mut fields =
            fi_cq_tagged_entry { op_context: operation.context, flags, ..Default::default() };
        let is_plain = completion.outcome == Outcome::Done && operation.copy.is_none();
        if flags & FI_RECV != 0 {
            fields.buf = operation.buffer.cast();
            describe(&mut fields, &completion.envelope);
        }
        if is_plain && flags & (FI_MULTI_RECV | FI_READ | FI_WRITE | FOLLOWED) == 0 {
            reports.succeed(if flags & FI_RECV != 0 { &self.rx } else { &self.tx }, fields);
        } else {
            // A fresh copy, so that this one can stay in registers.
            self.report_in_general(reports, id, fi_cq_tagged_entry { ..fields }, completion);
        }
    }

    #[inline(never)]
    fn report_in_general(
        &mut self,
        reports: &mut Reports,
        id: RequestId,
        mut fields: fi_cq_tagged_entry,
        completion: Completion,
    ) {
        let Operation { capacity, copy, .. } = self.operations[id.slot() as usize];
        if let Some(copy) = copy {
            self.release_copy(copy);
        }
        let error = if fields.flags & FOLLOWED == 0 {
            self.error_of(&completion)
        } else {
            fields.flags &= !FOLLOWED;
            let Some(error) = self.go_on(id, &fields, &completion) else { return };
            error
        };
        let mut entry = Entry { fields, overflow: 0, error };
        entry.fields.len = match error {
            0 => fields.len,
            FI_ETRUNC => capacity,
            _ => 0,
        };
        if error == FI_ETRUNC {
            entry.overflow = fields.len - capacity;
        }
        if fields.flags & FI_MULTI_RECV != 0 {
            self.advance_buffer(&mut entry);
        }
        let side = match fields.flags & (FI_RECV | FI_READ | FI_WRITE) {
            FI_RECV => self.rx,
            FI_READ => Side { counter: self.read_counter, ..self.tx },
            FI_WRITE => Side { counter: self.write_counter, ..self.tx },
            _ => self.tx,
        };
        match error {
            0 => reports.succeed(&side, entry.fields),
            _ => reports.fail(&side, entry),
        }
    }

    /// Starts an operation's sequel. If none is needed, it gives the operation's error, or 0.
    fn go_on(
        &mut self,
        id: RequestId,
        fields: &fi_cq_tagged_entry,
        completion: &Completion,
    ) -> Option<c_int> {
        let (raw, (rank, sequel)) = (self.endpoint.raw(), self.sequels[id.slot() as usize]);
        let (key, action, next) = match (sequel, completion.outcome) {
            // Any answer shows that the peer has read what came before. One that has closed instead
            // has either received the message or dropped it, as it would have after answering.
            (Sequel::Asking, Outcome::NoWindow) => return Some(0),
            (Sequel::Asking, Outcome::PeerLost) if raw.has_closed(rank) => return Some(0),
            (Sequel::Receipt(len), Outcome::Done) if raw.may_be_in_transit(rank, len) => {
                (0, Action::Flush, Sequel::Asking)
            }
            (Sequel::Data { key, word }, Outcome::Done) => {
                (key, Raw::data_notice(word), Sequel::Telling)
            }
            _ => return Some(self.error_of(completion)),
        };
        // The request that has just ended is free.
        let id = match raw.access(rank, key, action) {
            Ok(id) => id,
            Err(error) => return Some(self.refusal(error)),
        };
        self.remember(Operation::new(id, fields.op_context, fields.flags));
        self.follow(id, rank, next);
        None
    }

    pub(super) fn error_of(&self, completion: &Completion) -> c_int {
        match completion.outcome {
            Outcome::Done => 0,
            Outcome::Truncated => FI_ETRUNC,
            Outcome::Cancelled => FI_ECANCELED,
            Outcome::NoWindow => FI_EKEYREJECTED,
            Outcome::OutOfBounds | Outcome::NotPermitted => FI_EACCES,
            Outcome::Misaligned => FI_EINVAL,
            Outcome::PeerLost => {
                if is_logging(FI_LOG_WARN)
                    && let Ok(why) = self.endpoint.explain(completion.envelope.source)
                {
                    log(FI_LOG_WARN, c"transfer", format_args!("{why}"));
                }
                FI_ECONNRESET
            }
            _ => FI_EIO,
        }
    }

    /// Cancels one operation with this context, unless it has ended or is too far along.
    pub fn cancel(&mut self, reports: &mut Reports, context: *mut c_void) {
        let is_named = |operation: &&Operation| {
            let slot = operation.id.slot() as usize;
            let has_had_effect = operation.flags & FOLLOWED != 0
                && matches!(self.sequels[slot].1, Sequel::Asking | Sequel::Telling);
            operation.flags != 0
                && operation.context == context
                && operation.copy.is_none()
                && !has_had_effect
        };
        match self.operations.iter().find(is_named) {
            Some(operation) if operation.flags & FI_MULTI_RECV != 0 => {
                // If this message is too far along, it is the buffer's last.
                self.held[0].is_cancelled = true;
                _ = self.endpoint.raw().cancel(operation.id);
            }
            Some(operation) => _ = self.endpoint.raw().cancel(operation.id),
            None => self.cancel_unposted(reports, context),
        }
    }
}
