//! Whether two arrays have bytes in common.

use spinwire::op::Axis;

/// Blocks of bytes from an address on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Places<'a> {
    pub first: usize,
    pub block: usize,
    pub axes: &'a [Axis],
}

impl Places<'_> {
    /// The lowest address and the length of what these of its axes cover.
    fn hull(self, counts: impl Fn(&Axis) -> bool) -> (usize, usize) {
        self.axes.iter().filter(|axis| counts(axis)).fold((self.first, self.block), |hull, axis| {
            let reach = axis.stride.unsigned_abs() * (axis.count - 1);
            (if axis.stride < 0 { hull.0 - reach } else { hull.0 }, hull.1 + reach)
        })
    }

    /// `false` is certain. It tells ranges of memory apart, and the columns of a matrix.
    pub fn may_overlap(self, other: Self) -> bool {
        let ((start, len), (other_start, other_len)) = (self.hull(|_| true), other.hull(|_| true));
        if len.min(other_len) == 0 || start + len <= other_start || other_start + other_len <= start
        {
            return false;
        }
        let periods = self.axes.iter().map(|axis| axis.stride.unsigned_abs());
        periods.filter(|&period| period > 0).all(|period| {
            // Steps of whole periods leave the remainder of an address as it is.
            let [(start, len), (other_start, other_len)] = [self, other]
                .map(|it| it.hull(|axis| !axis.stride.unsigned_abs().is_multiple_of(period)));
            let gap = (other_start % period + period - start % period) % period;
            gap < len || gap + other_len > period
        })
    }
}
