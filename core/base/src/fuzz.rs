//! What each crate tells the fuzzer about its parsers.

/// One parser, and what must hold of it for any input.
#[derive(Clone, Copy)]
pub struct Target {
    /// Its name for `tests/long/fuzz`.
    pub name: &'static str,
    /// Valid inputs.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Panics at a fault, and otherwise says whether the input was taken as valid.
    pub run: fn(&[u8]) -> bool,
}
