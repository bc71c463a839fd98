//! Every collective, in its four forms: blocking, as a request, as a request in a scope, and as a future.
#![allow(unsafe_code)]

use std::time::Duration;

use spinwire_engine::layout::Layout;

use super::{AsyncGroup, Group, Request, ScopedGroup};
use crate::arrays::{Array, ArrayMut};
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::message::Rank;
use crate::numbers::Number;
use crate::op::groups::{Call, Kind, Op};

/// As the input of a collective: the output is the one buffer.
///
/// Where that has a block for each rank, the caller's own block is its input to a gather or an
/// allgather, or stays where it is in a scatter. A reduce-scatter leaves its result at the start.
#[derive(Clone, Copy, Debug)]
pub struct InPlace;

/// What a collective reads: an [`Array`] of `T`, or [`InPlace`].
///
/// # Safety
/// As for [`Array`].
pub unsafe trait Input<T> {
    #[doc(hidden)]
    fn separate_layout(&self) -> Option<Layout<'_>>;
}

// SAFETY: an array promises the same.
unsafe impl<A: Array> Input<A::Item> for A {
    #[inline(always)]
    fn separate_layout(&self) -> Option<Layout<'_>> {
        Some(self.layout())
    }
}

// SAFETY: it has no bytes.
unsafe impl<T> Input<T> for InPlace {
    #[inline(always)]
    fn separate_layout(&self) -> Option<Layout<'_>> {
        None
    }
}

/// Fills in what one argument says of a call.
macro_rules! argument {
    ($call:ident, input, $value:ident) => {
        $call.input = I::separate_layout($value)
    };
    ($call:ident, output, $value:ident) => {
        ($call.output, $call.item_bytes) = (O::layout_mut($value), size_of::<O::Item>())
    };
    ($call:ident, op, $value:ident) => {{
        const { assert!(size_of::<O::Item>() == <O::Item as Number>::ELEMENT.bytes()) };
        ($call.op, $call.element) = ($value, Some(<O::Item as Number>::ELEMENT))
    }};
    ($call:ident, root, $value:ident) => {
        $call.root = $value
    };
    ($call:ident, $counts:ident, $value:ident) => {
        $call.$counts = Some(counts_in(&*$value)?)
    };
}

fn counts_in<C: Array<Item = usize>>(counts: &C) -> Result<&[usize]> {
    let layout = counts.layout();
    let words = "counts must lie side by side; pass a slice or a Vec";
    let start =
        layout.spread().start().ok_or_else(|| Error::new(ErrorKind::InvalidArgument, words))?;
    Ok(if layout.is_empty() {
        &[]
    } else {
        // SAFETY: the array has that many, which last as long as it does.
        unsafe { std::slice::from_raw_parts(start.cast(), layout.len() / size_of::<usize>()) }
    })
}

/// Each entry has the names, the kind, the bounds, the buffers with their roles, and the other arguments.
macro_rules! collectives {
    ($(
        $(#[$doc:meta])*
        $name:ident $request:ident $kind:ident [$($bound:tt)*]
        ($($buffer:ident $role:ident: $type:ident),*) ($($plain:ident: $plain_type:ty),*);
    )*) => {$(
        #[inline(always)]
        #[allow(unused_mut, unused_parens, clippy::extra_unused_lifetimes)]
        fn $name<'c, $($type),*>(buffers: &'c mut ($($type),*), $($plain: $plain_type),*) -> Result<Call<'c>>
        where $($bound)*
        {
            let (mut call, ($($buffer),*)) = (Call::new(Kind::$kind), buffers);
            $(argument!(call, $role, $buffer);)*
            $(argument!(call, $plain, $plain);)*
            Ok(call)
        }

        #[allow(unused_parens)]
        impl<'a> Group<'a> {
            $(#[$doc])*
            #[inline]
            pub fn $name<$($type),*>(&self, $($buffer: $type,)* $($plain: $plain_type,)* timeout: Option<Duration>) -> Result<()>
            where $($bound)*
            {
                let mut buffers = ($($buffer),*);
                self.joined.perform($name(&mut buffers, $($plain),*)?, timeout)
            }

            #[doc = concat!("Starts [`", stringify!($name), "`](Self::", stringify!($name), "). Dropping the request before its end breaks the group.")]
            pub fn $request<$($type),*>(
                &self, $($buffer: $type,)* $($plain: $plain_type),*
            ) -> Result<Request<'a, ($($type),*)>, Refused<($($type),*)>>
            where $($type: 'static,)* $($bound)*
            {
                // SAFETY: `'static` buffers that are leaked last for ever.
                unsafe { self.start(($($buffer),*), |buffers| $name(buffers, $($plain),*)) }
            }
        }

        #[allow(unused_parens)]
        impl<'scope> ScopedGroup<'scope, '_> {
            #[doc = concat!("Starts [`Group::", stringify!($name), "`].")]
            pub fn $request<$($type),*>(
                &self, $($buffer: $type,)* $($plain: $plain_type),*
            ) -> Result<Request<'scope, ($($type),*)>>
            where $($type: 'scope,)* $($bound)*
            {
                // SAFETY: the scope ends the collective before the borrows end.
                self.scope.adopt(unsafe { self.group.start(($($buffer),*), |buffers| $name(buffers, $($plain),*)) })
            }
        }

        #[allow(unused_parens)]
        impl AsyncGroup {
            #[doc = concat!("See [`Group::", stringify!($name), "`]. It gives its buffers back.")]
            pub fn $name<$($type),*>(
                &self, $($buffer: $type,)* $($plain: $plain_type),*
            ) -> impl Future<Output = Result<($($type),*), Refused<($($type),*)>>> + Send + use<$($type),*>
            where $($type: Send + 'static,)* $($bound)*
            {
                self.start(($($buffer),*), |buffers| $name(buffers, $($plain),*))
            }
        }
    )*};
}

collectives! {
    /// Waits until every member has called it.
    barrier ibarrier Barrier [] () ();

    /// Gives every member the root's buffer.
    broadcast ibroadcast Broadcast [O: ArrayMut] (buffer output: O) (root: Rank);

    /// Gives the root the members' inputs, combined element by element. Other outputs are not used.
    reduce ireduce Reduce [O: ArrayMut, O::Item: Number, I: Input<O::Item>]
        (input input: I, output output: O) (op: Op, root: Rank);

    /// Gives every member the members' inputs, combined element by element.
    allreduce iallreduce Allreduce [O: ArrayMut, O::Item: Number, I: Input<O::Item>]
        (input input: I, output output: O) (op: Op);

    /// Gives each member the inputs up to and with its own, combined element by element.
    scan iscan Scan [O: ArrayMut, O::Item: Number, I: Input<O::Item>]
        (input input: I, output output: O) (op: Op);

    /// Combines the inputs, and gives each member its one of their equal blocks.
    reduce_scatter ireduce_scatter ReduceScatter [O: ArrayMut, O::Item: Number, I: Input<O::Item>]
        (input input: I, output output: O) (op: Op);

    /// The same with blocks of these many elements.
    reduce_scatterv ireduce_scatterv ReduceScatter [O: ArrayMut, O::Item: Number, I: Input<O::Item>, C: Array<Item = usize>]
        (input input: I, output output: O, counts input_counts: C) (op: Op);

    /// Gives the root every member's input, in the order of their ranks. Other outputs are not used.
    gather igather Gather [O: ArrayMut, I: Input<O::Item>] (input input: I, output output: O) (root: Rank);

    /// The same with inputs of these many elements, which only the root needs to know.
    gatherv igatherv Gather [O: ArrayMut, I: Input<O::Item>, C: Array<Item = usize>]
        (input input: I, output output: O, counts output_counts: C) (root: Rank);

    /// Gives every member every member's input, in the order of their ranks.
    allgather iallgather Allgather [O: ArrayMut, I: Input<O::Item>] (input input: I, output output: O) ();

    /// The same with inputs of these many elements.
    allgatherv iallgatherv Allgather [O: ArrayMut, I: Input<O::Item>, C: Array<Item = usize>]
        (input input: I, output output: O, counts output_counts: C) ();

    /// Gives each member its one of the equal blocks of the root's input. Other inputs are not used.
    scatter iscatter Scatter [O: ArrayMut, I: Input<O::Item>] (input input: I, output output: O) (root: Rank);

    /// The same with blocks of these many elements, which only the root needs to know.
    scatterv iscatterv Scatter [O: ArrayMut, I: Input<O::Item>, C: Array<Item = usize>]
        (input input: I, output output: O, counts input_counts: C) (root: Rank);

    /// Gives each member its one of the equal blocks of every member's input.
    alltoall ialltoall Alltoall [O: ArrayMut, I: Input<O::Item>] (input input: I, output output: O) ();

    /// The same with blocks of these many elements.
    alltoallv ialltoallv Alltoall [O: ArrayMut, I: Input<O::Item>, C: Array<Item = usize>, D: Array<Item = usize>]
        (input input: I, output output: O, input_counts input_counts: C, output_counts output_counts: D) ();
}
