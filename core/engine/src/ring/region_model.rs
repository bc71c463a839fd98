//! Stands in for `region.rs` under loom.
