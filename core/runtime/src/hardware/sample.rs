//! Makes sysfs trees like the kernel's, for tests.

#![allow(dead_code, reason = "each crate's tests use a part")]

use std::fs;
use std::path::Path;

pub struct Sysfs(tempfile::TempDir);

impl Sysfs {
    pub fn new() -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        fs::create_dir(tree.root().join("class")).unwrap();
        tree
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn file(self, path: &str, text: &str) -> Self {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
        self
    }

    /// A file of a device.
    pub fn set(self, device: &str, path: &str, text: &str) -> Self {
        self.file(&format!("class/infiniband/{device}/{path}"), text)
    }

    /// A device with one active port, and no GID yet.
    pub fn device(self, name: &str, module: &str, link_layer: &str) -> Self {
        let tree = self.set(name, "node_type", "1: CA").set(name, "device/numa_node", "-1");
        let link = tree.root().join(format!("class/infiniband/{name}/device/driver"));
        std::os::unix::fs::symlink(format!("../../bus/pci/drivers/{module}"), link).unwrap();
        tree.set(name, "ports/1/state", "4: ACTIVE")
            .set(name, "ports/1/link_layer", link_layer)
            .set(name, "ports/1/rate", "100 Gb/sec (4X EDR)")
            .set(name, "ports/1/lid", "0x0")
    }

    /// Omni-Path and True Scale look like this too.
    pub fn infiniband(self, name: &str, module: &str, prefix: &str, lid: u16) -> Self {
        self.device(name, module, "InfiniBand")
            .set(name, "ports/1/lid", &format!("{lid:#x}"))
            .set(name, "ports/1/gids/0", &format!("{prefix}:0002:c903:0000:{lid:04x}"))
            .set(name, "ports/1/gids/1", &format!("{prefix}:0000:0000:0000:0000"))
            .set(name, "ports/1/gid_attrs/types/0", "IB/RoCE v1")
    }

    /// Each GID is an index, a version, an address and an interface.
    pub fn roce(self, name: &str, gids: &[(u8, u8, &str, &str)]) -> Self {
        let unused = ["0000"; 8].join(":");
        let tree =
            self.device(name, "mlx5_core", "Ethernet").set(name, "ports/1/gids/255", &unused);
        gids.iter().fold(tree, |tree, &(index, version, address, interface)| {
            let address = match address.parse().unwrap() {
                std::net::IpAddr::V4(address) => address.to_ipv6_mapped(),
                std::net::IpAddr::V6(address) => address,
            };
            let address = address.segments().map(|part| format!("{part:04x}")).join(":");
            let kind = if version == 2 { "RoCE v2" } else { "IB/RoCE v1" };
            tree.set(name, &format!("ports/1/gids/{index}"), &address)
                .set(name, &format!("ports/1/gid_attrs/types/{index}"), kind)
                .set(name, &format!("ports/1/gid_attrs/ndevs/{index}"), interface)
        })
    }

    pub fn efa(self, name: &str) -> Self {
        self.device(name, "efa", "Unknown").set(name, "node_type", "7: unspecified").set(
            name,
            "ports/1/gids/0",
            "fe80:0000:0000:0000:0411:22ff:fe33:4455",
        )
    }

    /// Moves a device to a PCI address.
    pub fn slot(self, name: &str, address: &str, speed: &str, lanes: u8) -> Self {
        let link = self.root().join(format!("class/infiniband/{name}/device"));
        let function = self.root().join("devices/pci0000:00").join(address);
        fs::create_dir_all(function.parent().unwrap()).unwrap();
        fs::rename(&link, &function).unwrap();
        std::os::unix::fs::symlink(function, link).unwrap();
        self.set(name, "device/current_link_speed", speed).set(
            name,
            "device/current_link_width",
            &lanes.to_string(),
        )
    }

    /// Node N has processor N, and this row of distances.
    pub fn numa(self, distances: &[&str]) -> Self {
        distances.iter().enumerate().fold(self, |tree, (node, row)| {
            tree.file(&format!("devices/system/node/node{node}/cpu{node}/online"), "1")
                .file(&format!("devices/system/node/node{node}/distance"), row)
        })
    }

    pub fn pkeys(self, name: &str, keys: &[u16]) -> Self {
        keys.iter().enumerate().fold(self, |tree, (index, key)| {
            tree.set(name, &format!("ports/1/pkeys/{index}"), &format!("{key:#06x}"))
        })
    }

    pub fn state(self, name: &str, state: &str) -> Self {
        self.set(name, "ports/1/state", state)
    }
}

/// The subnet prefix that a fabric has unless it is given another.
pub const DEFAULT_PREFIX: &str = "fe80:0000:0000:0000";
