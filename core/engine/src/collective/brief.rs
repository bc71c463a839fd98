//! The fast path of the commonest collectives on one host. It takes the very step that the general
//! path would, so each member may go either way.

use super::kernels::Reduction;
use super::local::LEAST_PIECE;
use super::{Board, Call, Kind, Op, Signature, Vectors};
use crate::layout::Spread;

/// A barrier, a broadcast, or an allreduce of two members, on contiguous bytes that fit one step.
#[derive(Clone, Copy)]
pub struct Brief<'c> {
    signature: Signature,
    /// Each is empty, or has the signature's length.
    input: Spread<'c>,
    output: Spread<'c>,
    /// Whose cell has the result, or the other operand.
    from: usize,
    reduction: Option<Reduction>,
}

impl<'c> Brief<'c> {
    /// `None` for any other call, and for one that would fail its checks.
    #[inline(always)]
    pub fn of(call: &'c Call<'_>, board: &Board<'_>, vectors: Vectors) -> Option<Self> {
        let (own, size, root) = (board.own(), board.size(), call.root as usize);
        let whole = call.output.spread().if_contiguous()?;
        let (len, unit) = (whole.len(), call.unit());
        let fits = len <= LEAST_PIECE.min(board.cell_bytes())
            && unit.is_power_of_two()
            && len & (unit - 1) == 0
            && !call.is_split;
        let (none, signature) = (Spread::EMPTY, |kind, root, len| call.plain(kind, root, len));
        let (signature, input, output, from, reduction) = match call.kind {
            _ if !fits => return None,
            Kind::Barrier => (signature(Kind::Barrier, 0, 0), none, none, own, None),
            Kind::Broadcast if root < size => {
                let (input, output) = if own == root { (whole, none) } else { (none, whole) };
                (signature(Kind::Broadcast, call.root, len), input, output, root, None)
            }
            Kind::Allreduce if size == 2 && call.op != Op::Average => {
                let element = call.element.filter(|element| element.allows(call.op))?;
                let input = match &call.input {
                    Some(input) => input.spread().if_contiguous().filter(|it| it.len() == len)?,
                    None => whole,
                };
                let reduction = Some(Reduction::new(vectors, element, call.op));
                (signature(Kind::Allreduce, 0, len), input, whole, 1 - own, reduction)
            }
            _ => return None,
        };
        debug_assert_eq!(call.signature(own, size), Ok(signature));
        Some(Self { signature, input, output, from, reduction })
    }

    /// See [`Member::try_now`](super::Member::try_now).
    #[inline(always)]
    pub fn try_now(self, board: &Board<'_>, polls: u32, published: impl FnOnce()) -> bool {
        let Self { signature, input, output, from, reduction } = self;
        let len = signature.len as usize;
        board.next(len).fill(input);
        board.publish(&signature);
        published();
        if !board.advance_if_agreed(&signature, polls) {
            return false;
        }
        match (reduction, board.last(from, len)) {
            (None, theirs) => output.fill(theirs),
            (Some(reduction), theirs) if from == 0 => reduction.combine(output, theirs, input),
            (Some(reduction), theirs) => reduction.combine(output, input, theirs),
        }
        true
    }
}
