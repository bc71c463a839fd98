//! What a member asks of a collective, the checks that it can make alone, and what all must agree on.

use core::cell::Cell;
use core::fmt;
use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::element::named;
use super::{Element, Op};
use crate::layout::{Layout, Spread};

named! {
    /// A collective.
    Kind {
        /// It has no data.
        Barrier "barrier",
        /// The root's buffer goes to all.
        Broadcast "broadcast",
        /// The root gets the result.
        Reduce "reduce",
        /// All get it.
        Allreduce "allreduce",
        /// Each gets the result of the inputs up to its own.
        Scan "scan",
        /// Each gets its block of the result.
        ReduceScatter "reduce_scatter",
        /// The root gets a block from each.
        Gather "gather",
        /// All do.
        Allgather "allgather",
        /// Each gets a block from the root.
        Scatter "scatter",
        /// Each gets a block from each.
        Alltoall "alltoall",
    }
}

impl Kind {
    /// Whether it has an operation.
    #[inline(always)]
    pub const fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::Scan | Self::ReduceScatter)
    }

    /// Whether it has a root.
    #[inline(always)]
    pub const fn is_rooted(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }
}

/// One member's arguments. A buffer that only the root uses is ignored elsewhere.
#[derive(Clone, Debug)]
pub struct Call<'a> {
    /// Which collective.
    pub kind: Kind,
    /// A reduction needs it. Otherwise it is only compared with those that other members give.
    pub element: Option<Element>,
    /// For a reduction.
    pub op: Op,
    /// For a collective that has one.
    pub root: u32,
    /// Without it the call is in place, and `output` is the one buffer. Where that has a block for
    /// each member, our own is our input or our output, but a reduce-scatter leaves its result at
    /// the start. A broadcast is always in place.
    pub input: Option<Layout<'a>>,
    /// Only read by the root of a broadcast, and by a call in place that has no result.
    pub output: Layout<'a>,
    /// For a scatter, a reduce-scatter or an alltoall of varying lengths: each member's items in
    /// the input. A member that is not the root gives an empty list.
    pub input_counts: Option<&'a [usize]>,
    /// The same for the output of a gather, an allgather or an alltoall.
    pub output_counts: Option<&'a [usize]>,
    /// Without an element: the size of what counts count, and of what no block may cut.
    pub item_bytes: usize,
    /// It is the allgather that splits a group, which no call of a program's may be taken for.
    pub is_split: bool,
}

/// What is wrong with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "its words say that")]
pub enum Misuse {
    Root { root: u32, size: usize },
    Operation(Option<Element>, Op),
    Counts { given: usize, size: usize },
    Indivisible { len: usize, blocks: usize, unit: usize },
    Length { is_input: bool, len: usize, needed: usize },
    CountsInPlace,
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Root { root, size } => {
                write!(f, "the root is {root}, but the group's ranks are 0 to {}", size - 1)
            }
            Self::Operation(None, _) => write!(f, "a reduction needs a type of element"),
            Self::Operation(Some(element), op) => {
                let takes =
                    if matches!(op, Op::Min | Op::Max) { "real numbers" } else { "integers" };
                write!(f, "{op} is not defined for {element}; it takes {takes}")
            }
            Self::Counts { given, size } => {
                write!(f, "it has {given} counts; give one for each of the {size} ranks")
            }
            Self::Indivisible { len, blocks: 1, unit } => {
                write!(f, "{len} bytes are not a whole number of elements of {unit}")
            }
            Self::Indivisible { len, blocks, .. } => {
                write!(f, "{len} bytes do not make equal blocks for {blocks} ranks; give counts")
            }
            Self::Length { is_input, len, needed } => {
                let buffer = if is_input { "input" } else { "output" };
                write!(f, "its {buffer} has {len} bytes, and must have {needed}")
            }
            Self::CountsInPlace => write!(f, "in place, it must send and receive the same counts"),
        }
    }
}

/// What the members compare. Those of other members are untrusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Signature {
    kind: u8,
    element: u8,
    op: u8,
    is_uneven: u8,
    root: u32,
    /// The bytes of each block; or of all, if they vary and every member knows them.
    pub(super) len: u64,
    /// A hash of the counts, if every member knows them. If only the two ends of each block do, it
    /// is the hashes of those sent less those expected, so that all add up to 0.
    pub(super) digest: u64,
}

/// In place of an element, which then agrees with any.
const UNTYPED: u8 = u8::MAX;

impl Signature {
    /// In one word, if it is that of a call with at most 8 bytes among two members.
    #[inline(always)]
    pub(super) fn to_word(self) -> Option<u32> {
        let Self { kind, element, op, is_uneven, root, len, digest } = self;
        (is_uneven == 0 && digest == 0 && root < 2 && len <= 8)
            .then(|| u32::from_le_bytes([kind, element, op, (len as u8) << 1 | root as u8]))
    }

    #[inline(always)]
    pub(super) fn from_word(word: u32) -> Self {
        let [kind, element, op, rest] = word.to_le_bytes();
        let (root, len) = ((rest & 1).into(), (rest >> 1).into());
        Self { kind, element, op, root, len, ..Self::default() }
    }

    /// Whether the lengths are known only in pairs.
    #[inline(always)]
    pub(super) fn is_pairwise(&self) -> bool {
        self.is_uneven != 0
            && self.kind != Kind::Allgather as u8
            && self.kind != Kind::ReduceScatter as u8
    }

    pub(super) fn is_untyped(&self) -> bool {
        self.element == UNTYPED
    }

    /// What two calls disagree on, if anything.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let is_typed = !self.is_untyped() && !other.is_untyped();
        [
            (
                self.kind != other.kind || self.is_uneven != other.is_uneven,
                "which collective this is",
            ),
            (self.root != other.root, "the root"),
            (self.element != other.element && is_typed, "the type"),
            (self.op != other.op, "the operation"),
            (self.len != other.len, "the length"),
            (self.digest != other.digest && !self.is_pairwise(), "the counts"),
        ]
        .into_iter()
        .find_map(|(differs, what)| differs.then_some(what))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(&kind) = Kind::ALL.get(usize::from(self.kind)) else {
            return write!(f, "a collective of a later version");
        };
        if !kind.reduces() && self.op != 0 {
            return write!(f, "split");
        }
        write!(f, "{kind}")?;
        if let Some(op) = Op::ALL.get(usize::from(self.op)).filter(|_| kind.reduces()) {
            write!(f, " ({op})")?;
        }
        let element = Element::ALL.get(usize::from(self.element));
        let (unit, name) = element.map_or((1, "bytes"), |it| (it.bytes() as u64, it.name()));
        match (kind, self.is_uneven != 0) {
            (Kind::Barrier, _) => {}
            _ if self.is_pairwise() => write!(f, " of varying counts of {name}")?,
            (_, true) => write!(f, " of {} {name} in varying counts", self.len / unit)?,
            (Kind::Broadcast | Kind::Reduce | Kind::Allreduce | Kind::Scan, _) => {
                write!(f, " of {} {name}", self.len / unit)?;
            }
            _ => write!(f, " of {} {name} for each rank", self.len / unit)?,
        }
        if kind.is_rooted() { write!(f, " with root {}", self.root) } else { Ok(()) }
    }
}

/// How a buffer is divided among members.
#[derive(Clone, Copy)]
pub(super) enum Blocks<'a> {
    Even(usize),
    /// Where each starts, and where the last ends.
    Bounded(&'a [Cell<usize>]),
}

impl<'a> Blocks<'a> {
    /// `counts` have passed their checks.
    pub fn of(
        counts: Option<&[usize]>,
        unit: usize,
        even: usize,
        table: &'a [Cell<usize>],
    ) -> Self {
        let Some(counts) = counts else { return Self::Even(even) };
        Self::from_lengths(counts.iter().map(|count| count * unit), table)
    }

    pub fn from_lengths(lengths: impl Iterator<Item = usize>, table: &'a [Cell<usize>]) -> Self {
        table[0].set(0);
        let count =
            lengths.enumerate().map(|(at, len)| table[at + 1].set(table[at].get() + len)).count();
        Self::Bounded(&table[..=count])
    }

    #[inline(always)]
    pub fn start(&self, index: usize) -> usize {
        match self {
            Self::Even(len) => index * len,
            Self::Bounded(bounds) => bounds[index].get(),
        }
    }

    /// The blocks with these indices.
    #[inline(always)]
    pub fn span<'b>(&self, whole: Spread<'b>, indices: Range<usize>) -> Spread<'b> {
        whole.part(self.start(indices.start), self.start(indices.end) - self.start(indices.start))
    }

    #[inline(always)]
    pub fn get<'b>(&self, whole: Spread<'b>, index: usize) -> Spread<'b> {
        self.span(whole, index..index + 1)
    }

    pub fn len(&self, index: usize) -> usize {
        self.start(index + 1) - self.start(index)
    }

    #[inline(always)]
    pub fn longest(&self) -> usize {
        match self {
            Self::Even(len) => *len,
            Self::Bounded(bounds) => {
                (1..bounds.len()).map(|end| self.len(end - 1)).max().unwrap_or(0)
            }
        }
    }
}

/// A call that has passed its checks. A buffer that this member does not use is empty.
#[derive(Clone, Copy)]
pub(super) struct Checked<'c> {
    pub signature: Signature,
    pub input: Spread<'c>,
    pub output: Spread<'c>,
}

fn hash(words: [usize; 3]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(words.map(|word| word as u64).as_bytes())
}

impl<'a> Call<'a> {
    /// One with no buffers yet.
    #[inline(always)]
    pub const fn new(kind: Kind) -> Self {
        Self {
            kind,
            element: None,
            op: Op::Sum,
            root: 0,
            input: None,
            output: Layout::empty(),
            input_counts: None,
            output_counts: None,
            item_bytes: 1,
            is_split: false,
        }
    }

    /// The size of what it counts.
    #[inline(always)]
    pub(super) fn unit(&self) -> usize {
        match self.element {
            Some(element) => element.bytes(),
            None => self.item_bytes.max(1),
        }
    }

    /// Checks it for a member of a group, and gives what the others must agree with.
    pub fn signature(&self, rank: usize, size: usize) -> Result<Signature, Misuse> {
        self.check(rank, size).map(|checked| checked.signature)
    }

    /// The signature of a call of its own `kind` that has no counts.
    #[inline(always)]
    pub(super) fn plain(&self, kind: Kind, root: u32, len: usize) -> Signature {
        let op = if kind.reduces() { self.op as u8 } else { self.is_split.into() };
        let element = self.element.map_or(UNTYPED, |it| it as u8);
        Signature { kind: kind as u8, element, op, root, len: len as u64, ..Signature::default() }
    }

    #[inline(always)]
    pub(super) fn check(&self, rank: usize, size: usize) -> Result<Checked<'_>, Misuse> {
        let Self { kind, element, op, .. } = *self;
        let root = if kind.is_rooted() { self.root } else { 0 };
        if root as usize >= size {
            return Err(Misuse::Root { root, size });
        }
        if kind.reduces() && !element.is_some_and(|element| element.allows(op)) {
            return Err(Misuse::Operation(element, op));
        }
        let signature = self.plain(kind, root, 0);
        let output = self.output.spread();
        let input = self.input.as_ref().map_or(output, Layout::spread);
        let (mut checked, is_root) = (Checked { signature, input, output }, rank == root as usize);
        match kind {
            Kind::Barrier => (checked.input, checked.output) = (Spread::EMPTY, Spread::EMPTY),
            Kind::Broadcast if is_root => (checked.input, checked.output) = (output, Spread::EMPTY),
            Kind::Broadcast => checked.input = Spread::EMPTY,
            Kind::Reduce if !is_root => checked.output = Spread::EMPTY,
            Kind::Reduce | Kind::Allreduce | Kind::Scan => expect(false, output, input.len())?,
            _ => return self.check_blocks(checked, rank, size),
        }
        checked.signature.len =
            self.each_of(checked.input.len().max(checked.output.len()), 1)? as u64;
        Ok(checked)
    }

    /// The length of each of so many equal blocks.
    #[inline(always)]
    fn each_of(&self, len: usize, blocks: usize) -> Result<usize, Misuse> {
        let (unit, each) = (self.unit(), if blocks == 1 { len } else { len / blocks });
        let is_whole = each * blocks == len
            && if unit.is_power_of_two() {
                each & (unit - 1) == 0
            } else {
                each.is_multiple_of(unit)
            };
        if is_whole { Ok(each) } else { Err(Misuse::Indivisible { len, blocks, unit }) }
    }

    /// Where a member's block lies in a buffer that has one for each.
    fn place_in(
        &self,
        (is_input, whole): (bool, Spread<'_>),
        counts: Option<&[usize]>,
        (rank, size): (usize, usize),
    ) -> Result<(usize, usize), Misuse> {
        let Some(counts) = counts else {
            return self.each_of(whole.len(), size).map(|each| (rank * each, each));
        };
        if counts.len() != size {
            return Err(Misuse::Counts { given: counts.len(), size });
        }
        let bytes = |counts: &[usize]| {
            counts
                .iter()
                .fold(0, |sum: usize, &count| sum.saturating_add(count))
                .saturating_mul(self.unit())
        };
        expect(is_input, whole, bytes(counts))?;
        Ok((bytes(&counts[..rank]), counts[rank] * self.unit()))
    }

    #[inline(never)]
    fn check_blocks<'c>(
        &'c self,
        Checked { mut signature, mut input, mut output }: Checked<'c>,
        rank: usize,
        size: usize,
    ) -> Result<Checked<'c>, Misuse> {
        let (is_in_place, root, place) =
            (self.input.is_none(), signature.root as usize, (rank, size));
        let gathers = matches!(self.kind, Kind::Gather | Kind::Allgather);
        let counts = if gathers { self.output_counts } else { self.input_counts };
        let each = match self.kind {
            Kind::Gather if rank != root => {
                output = Spread::EMPTY;
                self.each_of(input.len(), 1)?
            }
            Kind::Scatter if rank != root => {
                input = Spread::EMPTY;
                self.each_of(output.len(), 1)?
            }
            _ if gathers => {
                let (at, len) = self.place_in((false, output), counts, place)?;
                input = if is_in_place { output.part(at, len) } else { input };
                expect(true, input, len).map(|()| len)?
            }
            Kind::Alltoall => {
                let (_, len) = self.place_in((true, input), counts, place)?;
                match (counts, self.output_counts) {
                    (None, None) => expect(false, output, input.len())?,
                    (None, _) | (_, None) => return Err(Misuse::Counts { given: 0, size }),
                    (sent, expected) if is_in_place && sent != expected => {
                        return Err(Misuse::CountsInPlace);
                    }
                    (_, expected) => _ = self.place_in((false, output), expected, place)?,
                }
                len
            }
            _ => {
                let (at, len) = self.place_in((true, input), counts, place)?;
                if is_in_place {
                    output = input.part(if self.kind == Kind::Scatter { at } else { 0 }, len);
                }
                expect(false, output, len).map(|()| len)?
            }
        };
        signature.is_uneven = counts.is_some().into();
        match counts {
            None => signature.len = each as u64,
            Some(_) if signature.is_pairwise() => signature.digest = self.balance(rank, root, each),
            Some(counts) => {
                signature.len = input.len().max(output.len()) as u64;
                signature.digest = self.sum_over(counts, |other| (other, other));
            }
        }
        Ok(Checked { signature, input, output })
    }

    /// Adds up the hashes of blocks, each with its sender and its receiver.
    fn sum_over(&self, counts: &[usize], ends: impl Fn(usize) -> (usize, usize)) -> u64 {
        counts.iter().enumerate().fold(0, |sum, (other, count)| {
            let (from, to) = ends(other);
            sum.wrapping_add(hash([from, to, count * self.unit()]))
        })
    }

    /// The blocks that a member sends, less those that it expects. Its own has `len` bytes.
    fn balance(&self, rank: usize, root: usize, len: usize) -> u64 {
        let has_counts = self.kind == Kind::Alltoall || rank == root;
        let sum = |counts: Option<&[usize]>, ends: &dyn Fn(usize) -> (usize, usize)| {
            self.sum_over(counts.filter(|_| has_counts).unwrap_or_default(), ends)
        };
        let sent = match self.kind {
            Kind::Gather => hash([rank, root, len]),
            _ => sum(self.input_counts, &|other| (rank, other)),
        };
        sent.wrapping_sub(match self.kind {
            Kind::Scatter => hash([root, rank, len]),
            _ => sum(self.output_counts, &|other| (other, rank)),
        })
    }
}

#[inline(always)]
fn expect(is_input: bool, buffer: Spread<'_>, needed: usize) -> Result<(), Misuse> {
    let len = buffer.len();
    if len == needed { Ok(()) } else { Err(Misuse::Length { is_input, len, needed }) }
}
