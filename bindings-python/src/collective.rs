//! From a collective's arguments as Python writes them to the engine's call.

use pyo3::intern;
use pyo3::prelude::*;
use spinwire::op::groups::{Call, Kind, Roster};
use spinwire::op::{Layout, Readable};
use spinwire::{Element, ErrorKind, Op, Rank};

use crate::buffer::{Buffer, Plain, Use};
use crate::failure::{invalid, refuse};
use crate::item::Item;
use crate::operand::{Operand, Rows, Value, zeros};

pub type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[derive(Clone, Copy)]
pub struct Arguments<'a, 'py> {
    pub kind: Kind,
    pub array: Given<'a, 'py>,
    pub out: Given<'a, 'py>,
    pub op: &'a str,
    pub root: i64,
    pub counts: Given<'a, 'py>,
    pub recv_counts: Given<'a, 'py>,
}

/// A call's buffers and counts, which stay in place if this moves.
pub struct Collective {
    kind: Kind,
    item: Item,
    op: Op,
    root: Rank,
    input: Option<Buffer>,
    output: Option<Buffer>,
    /// Those of the input, and of the output.
    counts: [Option<Vec<usize>>; 2],
}

/// The name of an operation, and whether it is only for bools.
#[inline(always)]
fn operation(name: &str) -> Option<(Op, bool)> {
    Some(match name {
        "sum" | "add" | "+" => (Op::Sum, false),
        "prod" | "product" | "mul" | "multiply" | "*" => (Op::Product, false),
        "min" | "minimum" => (Op::Min, false),
        "max" | "maximum" => (Op::Max, false),
        "avg" | "average" | "mean" => (Op::Average, false),
        "and" | "band" | "bitwise_and" | "&" => (Op::And, false),
        "or" | "bor" | "bitwise_or" | "|" => (Op::Or, false),
        "xor" | "bxor" | "bitwise_xor" | "^" => (Op::Xor, false),
        "all" | "land" | "logical_and" => (Op::And, true),
        "any" | "lor" | "logical_or" => (Op::Or, true),
        "lxor" | "logical_xor" => (Op::Xor, true),
        _ => return None,
    })
}

impl<'py> Arguments<'_, 'py> {
    #[inline(always)]
    pub const fn new(kind: Kind) -> Self {
        Self { kind, array: None, out: None, op: "sum", root: 0, counts: None, recv_counts: None }
    }

    /// The call, if it gives `out` and needs nothing but references to contiguous arrays of numbers.
    #[inline(always)]
    pub fn plain(&self) -> Option<Call<'_>> {
        let (Self { kind, array, out, .. }, mut call) = (*self, Call::new(self.kind));
        if kind == Kind::Barrier {
            return Some(call);
        }
        let has_one_form = kind == Kind::Broadcast || !kind.is_rooted();
        (has_one_form && self.counts.is_none() && self.recv_counts.is_none()).then_some(())?;
        let output = Plain::of(out?, Use::Write)?;
        if let Some(array) = array.filter(|array| out.is_some_and(|out| !out.is(array))) {
            let input = Plain::of(array, Use::Read)?;
            let is_apart = input.start.addr() + input.len <= output.start.addr()
                || output.start.addr() + output.len <= input.start.addr();
            (is_apart && input.element == output.element).then_some(())?;
            // SAFETY: the array has those bytes, and we borrow it.
            call.input = Some(unsafe { Layout::contiguous(input.start, input.len) });
        }
        // SAFETY: as above, and they are writable.
        call.output = unsafe { Layout::contiguous(output.start, output.len) };
        call.op = operation(self.op).filter(|&(_, is_logical)| !is_logical)?.0;
        (call.element, call.root) = (Some(output.element), self.root.try_into().ok()?);
        Some(call)
    }

    #[inline(never)]
    pub fn prepare(&self, py: Python<'py>, roster: &Roster) -> PyResult<(Collective, Value)> {
        let (kind, size) = (self.kind, roster.size() as usize);
        let named = operation(self.op).or_else(|| operation(&self.op.to_lowercase()));
        let (op, is_logical) = named.ok_or_else(|| {
            let known = Vec::from_iter(Op::ALL.iter().map(|op| op.name())).join(", ");
            invalid(format!("there is no operation {:?}; use one of {known}", self.op))
        })?;
        let root = Rank::try_from(self.root).ok().filter(|&root| root < roster.size());
        let root = root.ok_or_else(|| {
            let words = format!("the root is {}, but the group's ranks are 0 to", self.root);
            refuse(ErrorKind::InvalidRank, format!("{words} {}", size - 1))
        })?;
        let (item, counts) = (Item::Bytes, [None, None]);
        let mut made = Collective { kind, item, op, root, input: None, output: None, counts };
        let value = match kind {
            Kind::Barrier => None,
            Kind::Broadcast => {
                let buffer = Operand::of(self.out.ok_or_else(|| self.lacking("a buffer"))?, None)?;
                let usage = if root == roster.rank() { Use::Read } else { Use::Write };
                (made.output, made.item) = buffer.open(usage).map(|it| (Some(it.0), it.1))?;
                Some(buffer)
            }
            _ => self.fill(&mut made, (roster.rank() as usize, size))?,
        };
        if kind.reduces() {
            made.choose_reduction(is_logical)?;
        }
        Ok((made, value.map_or_else(|| Value::none(py), Value::from)))
    }

    /// For a collective that has an input and an output. It gives the latter, if this member has one.
    fn fill(
        &self,
        made: &mut Collective,
        (rank, size): (usize, usize),
    ) -> PyResult<Option<Operand<'py>>> {
        let (kind, is_root) = (self.kind, rank == made.root as usize);
        let gathers = matches!(kind, Kind::Gather | Kind::Allgather);
        let is_unused = |kinds: &[Kind]| !is_root && kinds.contains(&kind);
        let (has_input, has_output) =
            (!is_unused(&[Kind::Scatter]), !is_unused(&[Kind::Reduce, Kind::Gather]));
        let counts = self.counts.map(list_of_counts).transpose()?;
        let mut counts = match (kind, counts, self.recv_counts) {
            (Kind::Alltoall, None, Some(_)) | (Kind::Alltoall, Some(_), None) => {
                return Err(self.lacking(
                    "both counts and recv_counts; an alltoall of the counts gives the latter",
                ));
            }
            (_, counts, _) if gathers => [None, counts],
            (_, counts, received) => [counts, received.map(list_of_counts).transpose()?],
        };

        let array = self.array.map(|it| Operand::of(it, kind.reduces().then_some(made.op)));
        let (array, out) = (array.transpose()?, self.out.map(Operand::array));
        let is_in_place = self.out.is_some_and(|out| self.array.is_none_or(|array| array.is(out)));
        let array = array.or(out.clone()).ok_or_else(|| self.lacking("an array, or `out`"))?;
        let input = (has_input && !(is_in_place && has_output)).then(|| array.open(Use::Read));
        let input = input.transpose()?;
        let out = match out {
            _ if !has_output => None,
            Some(out) => Some(out),
            None => Some(array.like(self.new_rows(&array, &counts, (rank, size))?)?),
        };
        let output = out.as_ref().map(|out| out.open(Use::Write)).transpose()?;

        made.item = match (&input, &output, self.out) {
            (Some(input), Some(output), Some(out)) => common_item(input.1, output.1, &array, out)?,
            (input, output, _) => input.as_ref().or(output.as_ref()).expect("it has one").1,
        };
        (made.input, made.output) = (input.map(|it| it.0), output.map(|it| it.0));
        let divided = [
            has_input.then(|| (&array, made.input.as_ref().or(made.output.as_ref()))),
            out.as_ref().map(|out| (out, made.output.as_ref())),
        ];
        for (counts, divided) in counts.iter_mut().zip(divided) {
            match (counts, divided) {
                (Some(counts), Some((array, Some(buffer)))) => {
                    rows_to_items(counts, array.rows()?, buffer.layout().len() / made.item.size())?;
                }
                (counts, _) => counts.iter_mut().for_each(Vec::clear),
            }
        }
        made.counts = counts;
        made.separate(array.object.py(), (rank, size))?;
        Ok(out)
    }

    fn new_rows(
        &self,
        array: &Operand<'_>,
        counts: &[Option<Vec<usize>>; 2],
        (rank, size): (usize, usize),
    ) -> PyResult<Rows> {
        Ok(match (self.kind, counts) {
            (_, [_, Some(counts)]) => Rows::Instead(total(counts)),
            (Kind::Gather | Kind::Allgather, _) => Rows::InFront(size),
            (_, [Some(counts), _]) => {
                Rows::Instead(*counts.get(rank).ok_or_else(|| {
                    self.lacking(&format!("a count for each of the {size} ranks"))
                })?)
            }
            (Kind::Scatter | Kind::ReduceScatter, _) => match array.rows()? {
                rows if rows.is_multiple_of(size) => Rows::Instead(rows / size),
                rows => {
                    return Err(self.lacking(&format!(
                        "counts, since {rows} rows do not make equal blocks for {size} ranks"
                    )));
                }
            },
            _ => Rows::Same,
        })
    }

    fn lacking(&self, what: &str) -> PyErr {
        invalid(format!("{} needs {what}", self.kind))
    }
}

fn list_of_counts(counts: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    let count = |count: PyResult<Bound<'_, PyAny>>| {
        let count: i64 = count?.extract()?;
        count.try_into().map_err(|_| invalid(format!("counts are 0 or more, not {count}")))
    };
    counts.try_iter()?.map(count).collect()
}

fn total(counts: &[usize]) -> usize {
    counts.iter().fold(0, |sum, &count| sum.saturating_add(count))
}

fn rows_to_items(counts: &mut [usize], rows: usize, items: usize) -> PyResult<()> {
    if total(counts) != rows {
        return Err(invalid(format!(
            "the counts add up to {}, but the first axis of the array that they divide has {rows}",
            total(counts)
        )));
    }
    counts.iter_mut().for_each(|count| *count *= items / rows.max(1));
    Ok(())
}

fn common_item(
    input: Item,
    output: Item,
    array: &Operand<'_>,
    out: &Bound<'_, PyAny>,
) -> PyResult<Item> {
    let dtype = |object: &Bound<'_, PyAny>| {
        object.getattr_opt(intern!(out.py(), "dtype"))?.map(|it| it.str()?.extract()).transpose()
    };
    let names: [String; 2] = match (input, output) {
        (Item::Bytes, item) | (item, Item::Bytes) => return Ok(item),
        (Item::Other(_), _) if input == output => match (dtype(&array.object)?, dtype(out)?) {
            (Some(ours), Some(theirs)) if ours != theirs => [ours, theirs],
            _ => return Ok(input),
        },
        _ if input == output => return Ok(input),
        _ => [input, output].map(|item| item.to_string()),
    };
    let [input, output] = names;
    Err(invalid(format!("the input has {input}, and `out` has {output}; give both the same type")))
}

impl Collective {
    pub fn call(&self) -> Call<'_> {
        Call {
            element: self.item.element(),
            item_bytes: self.item.size(),
            op: self.op,
            root: self.root,
            input: self.input.as_ref().map(Buffer::layout),
            output: self.output.as_ref().map_or(Layout::empty(), Buffer::layout),
            input_counts: self.counts[0].as_deref(),
            output_counts: self.counts[1].as_deref(),
            ..Call::new(self.kind)
        }
    }

    fn choose_reduction(&mut self, is_logical: bool) -> PyResult<()> {
        let words = match (self.item, self.op) {
            (Item::Bool, Op::Sum | Op::Average) => {
                "bools have no sum of their own type; use \"any\" or \"all\", or count them as integers"
                    .into()
            }
            (Item::Bool, _) => return Ok(()),
            (item, _) if is_logical => {
                format!("a logical operation takes bools, not {item}; pass `array != 0`")
            }
            (Item::Number(_), _) => return Ok(()),
            (Item::Bytes, _) => {
                self.item = Item::Number(Element::U8);
                return Ok(());
            }
            (item, _) => format!(
                "{} takes integers, float16 to float64, bfloat16 and complex numbers, not {item}; \
                 convert the array to one of those",
                self.kind
            ),
        };
        Err(invalid(words))
    }

    /// An input that overlaps the output is either where a call in place has it, or is copied.
    fn separate(&mut self, py: Python<'_>, (rank, size): (usize, usize)) -> PyResult<()> {
        let (Some(input), Some(output)) = (&self.input, &self.output) else { return Ok(()) };
        if !input.places().may_overlap(output.places()) {
            return Ok(());
        }
        let is_in_place = match (self.kind, &self.counts) {
            (Kind::Gather | Kind::Allgather, [_, None]) => {
                let (own, whole) = (input.source(), output.source());
                !own.is_empty()
                    && own.len() * size == whole.len()
                    && own.as_ptr() == whole.as_ptr().wrapping_add(rank * own.len())
            }
            (Kind::Reduce | Kind::Allreduce | Kind::Scan | Kind::Alltoall, [None, None]) => {
                input.places() == output.places()
            }
            _ => false,
        };
        let copy = || {
            let copy = Buffer::of(&zeros(py, input.layout().len())?, Use::Write)?;
            copy.layout().spread().fill(input.layout().spread());
            PyResult::Ok(copy)
        };
        self.input = (!is_in_place).then(copy).transpose()?;
        Ok(())
    }
}
