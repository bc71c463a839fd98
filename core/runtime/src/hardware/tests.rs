//! The survey, on sysfs trees that are made here.

use super::interfaces::{self, Interface};
use super::sample::{DEFAULT_PREFIX, Sysfs};
use super::survey::survey_tree;
use super::*;

/// What a thread on CPU 0 sees, whose namespace has these interfaces and subnets.
pub(crate) fn survey_of(tree: &Sysfs, subnets: &[(&str, &str)]) -> Vec<Device> {
    let interface = |&(name, subnet): &(&str, &str)| Interface {
        name: name.into(),
        subnet: Some(match subnet.parse().unwrap() {
            ipnet::IpNet::V4(net) => (net.addr().to_ipv6_mapped(), 96 + net.prefix_len()),
            ipnet::IpNet::V6(net) => (net.addr(), net.prefix_len()),
        }),
    };
    survey_tree(tree.root(), || subnets.iter().map(interface).collect(), &[0])
}

fn trouble(tree: Sysfs) -> Option<String> {
    let device = survey_of(&tree, &[]).remove(0);
    device.trouble(&device.ports[0])
}

#[test]
fn a_host_without_devices_is_not_asked_for_its_interfaces() {
    assert!(survey_tree(Sysfs::new().root(), || panic!("it was asked"), &[0]).is_empty());
}

#[test]
fn an_infiniband_port_is_read() {
    let tree = Sysfs::new().infiniband("ibp5s0", "mlx5_core", "fec0:0000:0000:0007", 0x2a).set(
        "ibp5s0",
        "ports/1/rate",
        "2.5 Gb/sec (1X SDR)",
    );
    let [device] = &survey_of(&tree, &[])[..] else { panic!() };
    let [port] = &device.ports[..] else { panic!() };
    let [gid] = &port.gids[..] else { panic!("{port:?}") };
    assert_eq!((&*device.name, &*device.driver, device.fabric()), ("ibp5s0", "mlx5", None));
    assert_eq!((port.number, &*port.state, port.rate, port.lid), (1, "active", 2500, 42));
    assert_eq!(
        (gid.kind, gid.address),
        (GidKind::InfiniBand, "fec0::7:2:c903:0:2a".parse().unwrap())
    );
    assert_eq!(device.trouble(port), None);
}

#[test]
fn roce_gids_have_their_type_interface_and_subnet() {
    let gids = [
        (0, 1, "fe80::1", "eth0"),
        (3, 2, "10.0.0.1", "eth0"),
        (10, 2, "10.9.0.1", "eth0"),
        (11, 2, "fe80::2", "eth7"),
    ];
    let tree = Sysfs::new().roce("mlx5_0", &gids).file("class/net/eth0/mtu", "1500");
    let port = survey_of(&tree, &[("eth0", "10.0.0.1/24")]).remove(0).ports.remove(0);
    let seen = port.gids.iter().map(|gid| {
        let netdev = gid.netdev.as_ref().unwrap();
        (gid.index, gid.kind, netdev.prefix_len, netdev.is_foreign)
    });
    use GidKind::*;
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            (0, RoceV1, None, false),
            (3, RoceV2, Some(120), false),
            (10, RoceV2, None, true),
            (11, RoceV2, None, true)
        ]
    );
    assert_eq!(port.roce_mtu(), Some(1024));
}

#[test]
fn devices_are_known_by_their_drivers_and_listed_in_order() {
    let tree = Sysfs::new()
        .infiniband("dev10", "ib_qib", DEFAULT_PREFIX, 1)
        .infiniband("dev2", "hfi1", DEFAULT_PREFIX, 2)
        .efa("rdmap16s27")
        .roce("soft", &[])
        .set("soft", "parent", "eth0")
        .file("class/cxi/cxi0/device/numa_node", "1")
        .file("devices/system/node/node1/cpu0/online", "1");
    let devices = survey_of(&tree, &[]);
    let seen = devices
        .iter()
        .map(|one| (&*one.name, &*one.driver, one.fabric(), one.distance == Some(10)));
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            ("dev2", "hfi1", Some(Fabric::OmniPath), false),
            ("dev10", "qib", Some(Fabric::TrueScale), false),
            ("rdmap16s27", "efa", Some(Fabric::Efa), false),
            ("soft", "rxe", None, false),
            ("cxi0", "cxi", Some(Fabric::Slingshot), true),
        ]
    );
}

#[test]
fn a_device_is_as_far_as_the_farthest_processor_that_the_thread_may_use() {
    let tree = Sysfs::new().infiniband("a", "mlx5_core", DEFAULT_PREFIX, 1);
    let tree = tree.set("a", "device/numa_node", "2").numa(&["10 12 32", "12 10 21", "32 21 10"]);
    let distance = |cpus| survey_tree(tree.root(), Vec::new, cpus)[0].distance;
    assert_eq!([&[2][..], &[1], &[0, 1, 2]].map(distance), [Some(10), Some(21), Some(32)]);
}

#[test]
fn a_slot_bounds_its_ports_and_a_virtual_function_is_on_its_parents_card() {
    let tree = ["a", "b", "c"]
        .iter()
        .fold(Sysfs::new(), |tree, name| tree.infiniband(name, "mlx5_core", DEFAULT_PREFIX, 1));
    let tree =
        tree.slot("a", "0000:3b:00.0", "8.0 GT/s PCIe", 8).slot("b", "0000:3b:01.2", "Unknown", 0);
    let tree = tree.slot("c", "0000:5e:00.0", "16.0 GT/s PCIe", 16);
    let function = tree.root().join("class/infiniband/b/device/physfn");
    std::os::unix::fs::symlink("../0000:3b:00.0", function).unwrap();
    let [a, b, c] = &survey_of(&tree, &[])[..] else { panic!() };
    assert_eq!([a, b, c].map(|it| it.rate_of(&it.ports[0])), [63_015, 63_015, 100_000]);
    assert!(a.shares_card_with(b) && !a.shares_card_with(c));
}

#[test]
fn hardware_providers_are_told_from_those_that_need_a_layer() {
    assert!(["psm", "psm2", "psm3", "opx", "efa", "cxi"].into_iter().all(Fabric::is_native));
    assert!(!["verbs", "tcp", "udp"].into_iter().any(Fabric::is_native));
}

#[test]
fn each_trouble_has_its_remedy() {
    let infiniband = || Sysfs::new().infiniband("a", "mlx4_core", DEFAULT_PREFIX, 1);
    let roce = || Sysfs::new().roce("a", &[]);
    for (tree, words) in [
        (infiniband().state("a", "1: DOWN"), "port a:1 is down; check its cable and its switch"),
        (infiniband().state("a", "2: INIT"), "start the fabric's subnet manager"),
        (infiniband().state("a", "junk"), "is in an unknown state"),
        (roce().state("a", "1: DOWN"), "bring its network interface up"),
        (roce(), "has no GID; give its network interface an IP address"),
        (roce().set("a", "node_type", "4: RNIC"), "is iWARP"),
    ] {
        let trouble = trouble(tree).unwrap();
        assert!(trouble.contains(words), "{trouble}");
    }
}

#[test]
fn the_loopback_interface_is_listed_with_its_subnet() {
    let subnets: Vec<_> = interfaces::list().into_iter().filter(|one| one.name == "lo").collect();
    let subnets: Vec<_> = subnets.into_iter().map(|one| one.subnet).collect();
    assert!(subnets.contains(&None));
    assert!(subnets.contains(&Some(("::ffff:127.0.0.1".parse().unwrap(), 104))), "{subnets:?}");
}
