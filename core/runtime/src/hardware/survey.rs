//! Reads sysfs. Whatever cannot be read counts as absent.

use std::cell::LazyCell;
use std::fs;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use super::interfaces::{self, Interface};
use super::{Card, Device, Gid, GidKind, Netdev, Pkey, Port, topology};
use crate::sys::host::{allowed_cpus, read};

/// Every RDMA and Slingshot device, in the order of their names.
pub(crate) fn survey() -> Vec<Device> {
    survey_tree(Path::new("/sys"), interfaces::list, &allowed_cpus())
}

pub(super) fn survey_tree(
    root: &Path,
    interfaces: impl FnOnce() -> Vec<Interface>,
    cpus: &[usize],
) -> Vec<Device> {
    let interfaces = LazyCell::new(interfaces);
    let tree = || Tree { root, interfaces: &interfaces, cpus };
    let rdma = entries(&root.join("class/infiniband")).into_iter();
    let slingshot = entries(&root.join("class/cxi")).into_iter();
    rdma.map(|(name, path)| tree().rdma_device(name, &path))
        .chain(slingshot.map(|(name, path)| tree().device(name, "cxi".into(), &path)))
        .collect()
}

struct Tree<'a> {
    root: &'a Path,
    interfaces: &'a [Interface],
    cpus: &'a [usize],
}

impl Tree<'_> {
    fn device(&self, name: String, driver: String, path: &Path) -> Device {
        let function = path.join("device");
        let (card, distance) =
            (Card::of(&function), topology::distance(self.root, &function, self.cpus));
        Device { name, driver, is_iwarp: false, card, distance, ports: Vec::new() }
    }

    fn rdma_device(&self, name: String, path: &Path) -> Device {
        let driver = driver(path);
        let ports = numbered(&path.join("ports")).into_iter();
        let port = |(number, directory): (u8, PathBuf)| {
            // As in "Global tclass=106". Only NVIDIA's own build of the driver has the file.
            let forced = read(path.join(format!("tc/{number}/traffic_class")));
            let class = |text: String| {
                text.lines().find_map(|line| line.strip_prefix("Global tclass=")?.parse().ok())
            };
            Port { traffic_class: forced.and_then(class), ..self.port(number, &directory, &driver) }
        };
        Device {
            ports: ports.map(port).collect(),
            is_iwarp: is_iwarp(path),
            ..self.device(name, driver, path)
        }
    }

    fn port(&self, number: u8, path: &Path, driver: &str) -> Port {
        let link_layer = read(path.join("link_layer")).unwrap_or_else(|| "Unknown".into());
        // As in "2.5 Gb/sec (1X SDR)".
        let rate = read(path.join("rate")).and_then(|rate| rate.split(' ').next()?.parse().ok());
        let gid = |(index, file): (u8, PathBuf)| {
            let address: Ipv6Addr = read(file)?.parse().ok()?;
            let attribute = |name: &str| read(path.join(format!("gid_attrs/{name}/{index}")));
            // An unused entry is all zero, or on InfiniBand the subnet prefix alone.
            let is_unused = match link_layer.as_str() {
                "Ethernet" => address.is_unspecified(),
                _ => address.to_bits() as u64 == 0,
            };
            let kind = match link_layer.as_str() {
                _ if is_unused => return None,
                "Ethernet" if attribute("types").is_some_and(|kind| kind.ends_with("v2")) => {
                    GidKind::RoceV2
                }
                "Ethernet" => GidKind::RoceV1,
                _ if driver == "hfi1" => GidKind::OmniPath,
                _ => GidKind::InfiniBand,
            };
            let netdev = attribute("ndevs").filter(|_| kind.is_roce());
            Some(Gid {
                index,
                address,
                kind,
                netdev: netdev.map(|name| self.netdev(name, address)),
            })
        };
        let gids = numbered(&path.join("gids")).into_iter().filter_map(gid).collect();
        Port {
            number,
            state: labelled(path.join("state")).unwrap_or_else(|| "in an unknown state".into()),
            link_layer,
            rate: rate.map_or(0, |gigabits: f64| (gigabits * 1000.0) as u32),
            lid: hexadecimal(path.join("lid")).unwrap_or(0),
            gids,
            pkeys: pkeys(&path.join("pkeys")),
            traffic_class: None,
        }
    }

    fn netdev(&self, name: String, address: Ipv6Addr) -> Netdev {
        let entries = || self.interfaces.iter().filter(|interface| interface.name == name);
        let subnet = entries().filter_map(|entry| entry.subnet).find(|own| own.0 == address);
        let mtu = read(self.root.join("class/net").join(&name).join("mtu"));
        // Namespaces may each have an `eth0`. Only the default GID exists without its address.
        let is_foreign =
            subnet.is_none() && !(address.is_unicast_link_local() && entries().next().is_some());
        Netdev {
            is_foreign,
            mtu: mtu.filter(|_| !is_foreign).and_then(|mtu| mtu.parse().ok()),
            prefix_len: subnet.map(|(_, len)| len),
            name,
        }
    }
}

/// Devices are often renamed, so the name says nothing of the driver.
fn driver(device: &Path) -> String {
    // The software devices have no driver of their own on a bus.
    if read(device.join("parent")).is_some() {
        return if is_iwarp(device) { "siw" } else { "rxe" }.into();
    }
    let link = fs::read_link(device.join("device/driver")).unwrap_or_default();
    let module = link.file_name().map_or("unknown".into(), |name| name.to_string_lossy());
    module.trim_start_matches("ib_").trim_end_matches("_core").into()
}

/// A port that shows no table is in the default partition.
fn pkeys(directory: &Path) -> Vec<Pkey> {
    let pkey = |(index, file)| Some(Pkey { index, key: hexadecimal(file)?.try_into().ok()? });
    let table: Vec<_> = numbered(directory).into_iter().filter_map(pkey).collect();
    match table.is_empty() {
        true => vec![Pkey { index: 0, key: u16::MAX }],
        false => table.into_iter().filter(|pkey| pkey.partition() != 0).collect(),
    }
}

fn hexadecimal(file: PathBuf) -> Option<u32> {
    u32::from_str_radix(read(file)?.trim_start_matches("0x"), 16).ok()
}

fn is_iwarp(device: &Path) -> bool {
    labelled(device.join("node_type")).is_some_and(|kind| kind == "rnic")
}

/// The word of a file such as "4: ACTIVE", in small letters.
fn labelled(path: PathBuf) -> Option<String> {
    Some(read(path)?.split_once(':')?.1.trim().to_lowercase())
}

/// Sorted, with `mlx5_2` before `mlx5_10`.
pub(super) fn entries(directory: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries: Vec<(String, _)> =
        entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort_by_cached_key(|(name, _)| {
        (name.trim_end_matches(char::is_numeric).to_owned(), name.len(), name.clone())
    });
    entries
}

/// Verbs has one byte for the number of a port or a GID.
fn numbered(directory: &Path) -> Vec<(u8, PathBuf)> {
    let entries = entries(directory).into_iter();
    entries.filter_map(|(name, path)| Some((name.parse().ok()?, path))).collect()
}
