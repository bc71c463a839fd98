//! The call that each collective's arguments stand for.
//!
//! Each function needs its pointers to be null, or valid as the header describes.

use std::ffi::{c_int, c_void};

use spinwire::op::Layout;
use spinwire::op::groups::{Call, Kind, Roster};

use crate::call::{buffer, counted, reduction};
use crate::failure::Result;

/// The input and the output.
type Buffers = (*const c_void, *const c_void);

/// How a buffer is divided among the members.
#[derive(Clone, Copy)]
pub(crate) enum Blocks {
    Even(usize),
    /// A count for each, and the name of that argument.
    Varying(*const usize, &'static str),
}

impl Blocks {
    /// The buffer that has them, in elements of `unit` bytes, and their counts if they vary.
    unsafe fn within(
        self,
        roster: &Roster,
        (start, name): (*const c_void, &str),
        unit: usize,
    ) -> Result<(Layout<'static>, Option<&'static [usize]>)> {
        // SAFETY: the caller's promise.
        unsafe {
            Ok(match self {
                Self::Even(each) => {
                    (buffer(start, each, roster.size() as usize * unit, name)?, None)
                }
                Self::Varying(counts, counts_name) => {
                    let (counts, sum) = counted(roster, counts, counts_name)?;
                    (buffer(start, sum, unit, name)?, Some(counts))
                }
            })
        }
    }

    /// The same for a member that has no such buffer.
    fn unused(self) -> (Layout<'static>, Option<&'static [usize]>) {
        (Layout::empty(), matches!(self, Self::Varying(..)).then_some(&[]))
    }
}

/// The count of this member's block, in a buffer that all members have.
fn own(roster: &Roster, whole: &Layout<'_>, counts: Option<&[usize]>, unit: usize) -> usize {
    let even = || whole.len() / unit / roster.size() as usize;
    counts.map_or_else(even, |counts| counts[roster.rank() as usize])
}

#[inline(always)]
pub(crate) unsafe fn broadcast(buf: *mut c_void, len: usize, root: u32) -> Result<Call<'static>> {
    // SAFETY: the caller's promise.
    Ok(Call { output: unsafe { buffer(buf, len, 1, "buf") }?, root, ..Call::new(Kind::Broadcast) })
}

/// A reduce, an allreduce or a scan.
#[inline(always)]
pub(crate) unsafe fn reduce(
    roster: &Roster,
    (kind, root): (Kind, u32),
    (input, output): Buffers,
    count: usize,
    (r#type, op): (c_int, c_int),
) -> Result<Call<'static>> {
    let (call, unit) = reduction(kind, r#type, op)?;
    let results = if kind.is_rooted() && root != roster.rank() { 0 } else { count };
    // SAFETY: the caller's promise.
    let (input, output) =
        unsafe { (buffer(input, count, unit, "in")?, buffer(output, results, unit, "out")?) };
    Ok(Call { input: Some(input), output, root, ..call })
}

pub(crate) unsafe fn reduce_scatter(
    roster: &Roster,
    (input, output): Buffers,
    blocks: Blocks,
    (r#type, op): (c_int, c_int),
) -> Result<Call<'static>> {
    let (call, unit) = reduction(Kind::ReduceScatter, r#type, op)?;
    // SAFETY: the caller's promise.
    unsafe {
        let (input, input_counts) = blocks.within(roster, (input, "in"), unit)?;
        let output = buffer(output, own(roster, &input, input_counts, unit), unit, "out")?;
        Ok(Call { input: Some(input), output, input_counts, ..call })
    }
}

/// A gather or a scatter, in which this member's own block has `len` bytes.
pub(crate) unsafe fn rooted(
    roster: &Roster,
    (kind, root): (Kind, u32),
    (input, output): Buffers,
    len: usize,
    blocks: Blocks,
) -> Result<Call<'static>> {
    let (input, output, gathers) = ((input, "in"), (output, "out"), kind == Kind::Gather);
    let ((start, name), whole) = if gathers { (input, output) } else { (output, input) };
    // SAFETY: the caller's promise.
    let (part, (whole, counts)) = unsafe {
        let is_root = root == roster.rank();
        let whole = if is_root { blocks.within(roster, whole, 1)? } else { blocks.unused() };
        (buffer(start, len, 1, name)?, whole)
    };
    let call = Call { root, ..Call::new(kind) };
    Ok(match gathers {
        true => Call { input: Some(part), output: whole, output_counts: counts, ..call },
        false => Call { input: Some(whole), output: part, input_counts: counts, ..call },
    })
}

pub(crate) unsafe fn allgather(
    roster: &Roster,
    (input, output): Buffers,
    blocks: Blocks,
) -> Result<Call<'static>> {
    // SAFETY: the caller's promise.
    unsafe {
        let (output, output_counts) = blocks.within(roster, (output, "out"), 1)?;
        let input = Some(buffer(input, own(roster, &output, output_counts, 1), 1, "in")?);
        Ok(Call { input, output, output_counts, ..Call::new(Kind::Allgather) })
    }
}

pub(crate) unsafe fn alltoall(
    roster: &Roster,
    (input, output): Buffers,
    [sent, received]: [Blocks; 2],
) -> Result<Call<'static>> {
    // SAFETY: the caller's promise.
    let ((input, input_counts), (output, output_counts)) = unsafe {
        (sent.within(roster, (input, "in"), 1)?, received.within(roster, (output, "out"), 1)?)
    };
    let input = Some(input);
    Ok(Call { input, output, input_counts, output_counts, ..Call::new(Kind::Alltoall) })
}
