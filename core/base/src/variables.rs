//! The `SPINWIRE_*` variables that launchers set, which are not settings.

pub const RANK: &str = "SPINWIRE_RANK";
pub const SIZE: &str = "SPINWIRE_SIZE";
/// Holds the ticket by which a rank finds `spinwire run`.
pub const TICKET: &str = "SPINWIRE_LAUNCHER";

pub const ALL: [&str; 3] = [RANK, SIZE, TICKET];
