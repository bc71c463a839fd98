//! The roll call: every member learns whether all have made the same call, and gets the result of
//! their data if that is short enough to *ride* along.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::kernels::Reduction;
use super::{Board, Desk, Member, Signature, State, tree};
use crate::layout::Spread;

const NOBODY: u32 = u32::MAX;

/// What some members have called. It starts each message of the roll call.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Verdict {
    /// One call, and one that differs from it unless its member is `NOBODY`.
    calls: [Signature; 2],
    members: [u32; 2],
    /// The sum of the digests.
    balance: u64,
}

pub(super) const VERDICT_BYTES: usize = size_of::<Verdict>();

/// Why a collective did not begin. Every member finds the same, so the group is still in step.
#[derive(Clone, Copy, Debug)]
pub struct Disagreement(Verdict);

impl Disagreement {
    /// One of the members that disagree, if that is known: not `own`.
    pub fn other_than(&self, own: usize) -> Option<usize> {
        let [first, second] = self.0.members.map(|member| member as usize);
        (second != NOBODY as usize).then_some(if second == own { first } else { second })
    }
}

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Verdict { calls: [one, other], members: [first, second], .. } = self.0;
        if second == NOBODY {
            let advice = "what each sends must be what the other expects";
            return write!(f, "the ranks disagree on the lengths in {one}; {advice}");
        }
        let what = one.difference(&other).unwrap_or("the call");
        write!(
            f,
            "the ranks disagree on {what}: rank {first} called {one}, and rank {second} called {other}"
        )
    }
}

impl Verdict {
    fn of(member: usize, call: Signature) -> Self {
        Self { calls: [call; 2], members: [member as u32, NOBODY], balance: call.digest }
    }

    fn is_unanimous(&self) -> bool {
        self.members[1] == NOBODY
    }

    fn and(self, right: Self) -> Self {
        let (ours, theirs) = (self.calls[0], right.calls[0]);
        let merged = match (ours != theirs).then(|| ours.difference(&theirs)).flatten() {
            _ if !self.is_unanimous() => self,
            _ if !right.is_unanimous() => right,
            Some(_) => {
                Self { calls: [ours, theirs], members: [self.members[0], right.members[0]], ..self }
            }
            None if ours.is_untyped() => right,
            None => self,
        };
        Self { balance: self.balance.wrapping_add(right.balance), ..merged }
    }

    /// That of the last step on a board, whose members these are.
    pub fn on(board: &Board<'_>, members: &[u32]) -> Self {
        let each = members
            .iter()
            .enumerate()
            .map(|(at, &member)| Self::of(member as usize, board.signature_of(at)));
        each.reduce(Self::and).expect("a host has members")
    }

    /// For the verdict of all members.
    pub fn result(self) -> Result<(), Disagreement> {
        let is_balanced = self.balance == 0 || !self.calls[0].is_pairwise();
        if self.is_unanimous() && is_balanced { Ok(()) } else { Err(Disagreement(self)) }
    }

    fn read(message: Spread<'_>) -> Self {
        let mut verdict = Self::of(0, Signature::default());
        message.copy_to(verdict.as_mut_bytes().into());
        verdict
    }
}

/// The data that rides on a roll call.
#[derive(Clone, Copy)]
pub(super) struct Ride {
    pub len: usize,
    pub reduction: Reduction,
    /// If only one member has any, which.
    pub only_from: Option<usize>,
}

impl<'a> Member<'a> {
    /// The roll call of several hosts. `deposit` writes our part of the data, and it gives the result.
    pub(super) async fn call_roll(
        &self,
        signature: Signature,
        ride: Ride,
        deposit: impl FnOnce(Spread<'_>),
    ) -> Result<Spread<'a>, Disagreement> {
        let (host, message) =
            (self.hosts.host_of(self.rank), self.work.part(0, VERDICT_BYTES + ride.len));
        let mut data = message.part(VERDICT_BYTES, ride.len);
        let mut verdict = Verdict::of(self.rank, signature);
        deposit(self.board.map_or(data, |board| board.next(ride.len)));
        if let Some(board) = &self.board {
            self.step(board, &signature).await;
            verdict = Verdict::on(board, self.hosts.members_of(host));
            if board.own() == 0 && verdict.is_unanimous() {
                match ride.only_from {
                    Some(member) => self
                        .place_on_host(member)
                        .into_iter()
                        .for_each(|at| data.fill(board.last(at, ride.len))),
                    None => {
                        ride.reduction.fold(data, board.size(), 0, |at| board.last(at, ride.len))
                    }
                }
            }
        }
        self.desk.heard.set((host, 1));
        if self.is_leader() {
            let has_data = ride.only_from.is_none_or(|member| self.hosts.host_of(member) == host);
            verdict = self.merge_hosts(verdict, message, has_data, ride.reduction).await;
        }
        if let Some(board) = &self.board {
            // A member that disagrees expects another length, and must still find the verdict.
            let cell_bytes = board.cell_bytes();
            if board.own() == 0 {
                message.fill_from(verdict.as_bytes().into());
                board.next(cell_bytes).fill(message);
            }
            self.step(board, &signature).await;
            verdict = Verdict::read(board.last(0, cell_bytes));
            data.fill(board.last(0, cell_bytes).part(VERDICT_BYTES, ride.len));
        }
        data = data.part(0, ride.len);
        self.desk.heard.set((0, self.hosts.count()));
        verdict.result().map(|()| data)
    }

    /// The leaders' part. `message` has room for the verdict, and then has the data.
    async fn merge_hosts(
        &self,
        mut verdict: Verdict,
        message: Spread<'_>,
        mut has_data: bool,
        reduction: Reduction,
    ) -> Verdict {
        let (desk, incoming): (&Desk, _) =
            (self.desk, self.spare.part(0, VERDICT_BYTES + self.limits.ride));
        let data = message.part(VERDICT_BYTES, usize::MAX);
        for merge in tree::merges(self.hosts.host_of(self.rank), self.hosts.count()) {
            let leader_at = |position| self.hosts.leader_of(merge.node_at(position));
            message.fill_from(verdict.as_bytes().into());
            let outgoing = if has_data { message } else { message.part(0, VERDICT_BYTES) };
            for position in merge.neighbours().filter(|&it| merge.source_of(it) == merge.position) {
                desk.send(leader_at(position), outgoing);
            }
            desk.post(leader_at(merge.source_of(merge.position)), false, incoming, true);
            let mut len = 0;
            desk.settle_with(|transfer| {
                if let (false, State::Done(received)) = (transfer.is_send, transfer.state) {
                    len = received;
                }
            })
            .await;
            desk.heard.set((merge.first, merge.count));
            let (theirs, their_data) =
                (Verdict::read(incoming.part(0, len)), incoming.part(VERDICT_BYTES, data.len()));
            verdict = if merge.is_left() { verdict.and(theirs) } else { theirs.and(verdict) };
            if verdict.is_unanimous() && len == message.len() {
                match (core::mem::replace(&mut has_data, true), merge.is_left()) {
                    (false, _) => data.fill(their_data),
                    (true, true) => reduction.combine(data, data, their_data),
                    (true, false) => reduction.combine(data, their_data, data),
                }
            }
        }
        verdict
    }
}
