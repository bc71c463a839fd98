//! Collectives whose input and output may be the same memory, which only C and C++ can pass.

use spinwire::op::groups::{Call, Kind, Roster};

use crate::{Noted, Result};

/// Makes a call in place if its contiguous buffers lie as for that, and refuses any other overlap.
#[inline(always)]
pub fn settle_overlap(call: &mut Call<'_>, roster: &Roster) -> Result<()> {
    let Some(input) = &call.input else { return Ok(()) };
    let (Some(from), Some(to)) = (input.spread().start(), call.output.spread().start()) else {
        return Ok(());
    };
    let (from, to, lens) = (from.addr(), to.addr(), (input.len(), call.output.len()));
    if from.saturating_add(lens.0).min(to.saturating_add(lens.1)) <= from.max(to) {
        return Ok(());
    }
    if from == to && lens.0 == lens.1 && matches!(call.kind, Kind::Allreduce | Kind::Scan) {
        call.input = None;
        return Ok(());
    }
    // By value, so that the fast path can keep its call in registers.
    *call = settle(call.clone(), roster, from, to)?;
    Ok(())
}

#[inline(never)]
fn settle<'a>(mut call: Call<'a>, roster: &Roster, from: usize, to: usize) -> Result<Call<'a>> {
    let (rank, size) = (roster.rank() as usize, roster.size() as usize);
    let uses_one = call.kind.is_rooted() && call.root != roster.rank();
    // The runtime has better words for a call that is wrong in another way.
    if uses_one || call.kind == Kind::Barrier || call.signature(rank, size).is_err() {
        return Ok(call);
    }
    let input = call.input.take().expect("it overlaps");
    let unit = call.element.map_or(call.item_bytes, |element| element.bytes());
    let own_block = |counts: Option<&[usize]>, each: usize| {
        counts.map_or(rank * each, |counts| counts[..rank].iter().sum::<usize>() * unit)
    };
    let is_in_place = from == to
        || match call.kind {
            Kind::Gather | Kind::Allgather => {
                from == to + own_block(call.output_counts, input.len())
            }
            Kind::Scatter => to == from + own_block(call.input_counts, call.output.len()),
            _ => false,
        };
    if !is_in_place {
        return Err(Noted::invalid(format_args!(
            "the input and the output of {} overlap; keep them apart, or pass one buffer as both",
            call.kind
        )));
    }
    if matches!(call.kind, Kind::Scatter | Kind::ReduceScatter) {
        call.output = input;
    }
    Ok(call)
}
