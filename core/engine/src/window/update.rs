//! What an atomic does to a word.

use super::{READ, WRITE};

macro_rules! verbs {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The new value of a word, given its old one and an operand.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Verb {
            $($(#[$doc])* $name,)*
        }

        const VERBS: &[Verb] = &[$(Verb::$name),*];
    };
}

verbs! {
    /// The old one.
    Load,
    /// Their sum, which wraps.
    Add,
    /// The operand.
    Swap,
    /// The operand, if the old one is the expected one.
    CompareSwap,
    /// Their product, which wraps.
    Multiply,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// The lesser, in two's complement.
    SignedMin,
    /// The greater, in two's complement.
    SignedMax,
    /// The bits of both.
    And,
    /// The bits of either.
    Or,
    /// The bits of just one.
    Xor,
    /// 1 if neither is 0, and otherwise 0.
    LogicalAnd,
    /// 1 unless both are 0.
    LogicalOr,
    /// 1 if just one is 0.
    LogicalXor,
}

/// One atomic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    /// What it does.
    pub verb: Verb,
    /// The word has 64 bits, and not 32.
    pub is_wide: bool,
    /// The origin gets the old value, which needs the right to read.
    pub fetches: bool,
    /// The operand.
    pub value: u64,
    /// For [`Verb::CompareSwap`].
    pub expected: u64,
}

impl Update {
    /// One that fetches, on a word of `bytes`, which is 4 or 8.
    #[inline(always)]
    pub const fn new(verb: Verb, bytes: usize, value: u64, expected: u64) -> Self {
        Self { verb, is_wide: bytes == 8, fetches: true, value, expected }
    }

    /// The word's length, and so its alignment.
    #[inline(always)]
    pub const fn bytes(&self) -> usize {
        if self.is_wide { 8 } else { 4 }
    }

    /// The rights that it takes.
    #[inline(always)]
    pub const fn needs(&self) -> u8 {
        match (self.verb, self.fetches) {
            (Verb::Load, _) => READ,
            (_, true) => READ | WRITE,
            (_, false) => WRITE,
        }
    }

    /// What it leaves in a word that held `old`.
    pub fn applied_to(&self, old: u64) -> u64 {
        let unused = if self.is_wide { 0 } else { 32 };
        let narrow = |word: u64| word << unused >> unused;
        let signed = |word: &u64| (word << unused) as i64;
        let value = narrow(self.value);
        narrow(match self.verb {
            Verb::Load => old,
            Verb::Add => old.wrapping_add(value),
            Verb::Swap => value,
            Verb::CompareSwap if old == narrow(self.expected) => value,
            Verb::CompareSwap => old,
            Verb::Multiply => old.wrapping_mul(value),
            Verb::Min => old.min(value),
            Verb::Max => old.max(value),
            Verb::SignedMin => core::cmp::min_by_key(old, value, signed),
            Verb::SignedMax => core::cmp::max_by_key(old, value, signed),
            Verb::And => old & value,
            Verb::Or => old | value,
            Verb::Xor => old ^ value,
            Verb::LogicalAnd => (old != 0 && value != 0).into(),
            Verb::LogicalOr => (old != 0 || value != 0).into(),
            Verb::LogicalXor => ((old != 0) != (value != 0)).into(),
        })
    }

    /// All but the two operands, for a frame.
    pub const fn code(&self) -> u32 {
        self.verb as u32 | (self.is_wide as u32) << 8 | (self.fetches as u32) << 9
    }

    /// The reverse of [`code`](Self::code), which may be a peer's.
    pub fn from_code(code: u32, [value, expected]: [u64; 2]) -> Option<Self> {
        let verb = *VERBS.get(code as usize & 0xff).filter(|_| code < 1 << 10)?;
        Some(Self {
            verb,
            is_wide: code & 1 << 8 != 0,
            fetches: code & 1 << 9 != 0,
            value,
            expected,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_word_wraps_and_has_its_own_sign() {
        let narrow = |verb, value, old| Update::new(verb, 4, value, 7).applied_to(old);
        assert_eq!(narrow(Verb::Add, 2, 0xffff_ffff), 1);
        assert_eq!(narrow(Verb::SignedMin, 0xffff_ffff, 5), 0xffff_ffff);
        assert_eq!(narrow(Verb::Min, 0xffff_ffff, 5), 5);
        assert_eq!([7, 8].map(|old| narrow(Verb::CompareSwap, 1, old)), [1, 8]);
        assert_eq!(Update::new(Verb::SignedMin, 8, 0xffff_ffff, 0).applied_to(5), 5);
    }

    #[test]
    fn every_update_survives_a_frame() {
        for (&verb, bytes) in VERBS.iter().zip([4, 8].into_iter().cycle()) {
            let update = Update::new(verb, bytes, 1, 2);
            assert_eq!(Update::from_code(update.code(), [1, 2]), Some(update));
        }
        assert_eq!(Update::from_code(VERBS.len() as u32, [0; 2]), None);
    }
}
