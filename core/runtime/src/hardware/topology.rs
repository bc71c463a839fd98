//! Where a device sits: on which card, behind how wide a slot, and how far from this thread.

use std::fs;
use std::path::Path;

use super::survey::entries;
use crate::sys::host::read;

/// What firmware states for a node and itself, and by default for any two.
const LOCAL: u8 = 10;
const REMOTE: u8 = 20;

/// A PCI card. Each of its ports and virtual functions may show as a device of its own.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Card {
    /// Its address, without the function.
    pub address: String,
    /// What its slot carries, in Mbit/s, if that is known.
    pub rate: Option<u32>,
}

impl Card {
    /// `function` is a device's directory on its bus.
    pub(super) fn of(function: &Path) -> Option<Self> {
        // A virtual function has no link of its own.
        let function = fs::canonicalize(function.join("physfn"))
            .or_else(|_| fs::canonicalize(function))
            .ok()?;
        let name = function.file_name()?.to_string_lossy();
        let address = name.split_once('.').filter(|(address, _)| address.contains(':'));
        // As in "16.0 GT/s PCIe".
        let figure = |file| read(function.join(file))?.split(' ').next()?.parse::<f64>().ok();
        let link = figure("current_link_speed").zip(figure("current_link_width"));
        let rate = link.map(|(transfers, lanes)| {
            let efficiency = if transfers < 8.0 { 8.0 / 10.0 } else { 128.0 / 130.0 };
            (transfers * lanes * efficiency * 1000.0) as u32
        });
        Some(Self {
            address: address.map_or(function.display().to_string(), |(address, _)| address.into()),
            rate: rate.filter(|&rate| rate > 0),
        })
    }
}

/// The NUMA distance to a device from the farthest of these processors. A thread that may run
/// anywhere is thus near no device.
pub(super) fn distance(root: &Path, function: &Path, cpus: &[usize]) -> Option<u8> {
    let home = format!("node{}", read(function.join("numa_node"))?.parse::<u32>().ok()?);
    let mut nodes = entries(&root.join("devices/system/node"));
    nodes.retain(|(name, _)| name.strip_prefix("node").is_some_and(|n| n.parse::<u32>().is_ok()));
    let column = nodes.iter().position(|(name, _)| *name == home);
    let is_ours = |path: &Path| {
        let mut members = entries(path).into_iter();
        members.any(|(name, _)| {
            name.strip_prefix("cpu")
                .and_then(|cpu| cpu.parse().ok())
                .is_some_and(|cpu| cpus.contains(&cpu))
        })
    };
    let from = |(name, path): &(String, std::path::PathBuf)| {
        let stated = || read(path.join("distance"))?.split(' ').nth(column?)?.parse().ok();
        stated().unwrap_or(if *name == home { LOCAL } else { REMOTE })
    };
    nodes.iter().filter(|(_, path)| is_ours(path)).map(from).max()
}
