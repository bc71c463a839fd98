//! The selector, fed with the facts of hosts that are made up here.

use super::facts::MAX_BYTES;
use super::*;
use crate::Config;
use crate::hardware::sample::{DEFAULT_PREFIX, Sysfs};
use crate::hardware::tests::survey_of;
use crate::transport::shm::Shm;

type Words<'a> = &'a [(&'a str, &'a str)];

fn node(name: &str, tree: Sysfs, subnets: Words<'_>, settings: Words<'_>) -> Facts {
    rank_on(name, &tree, subnets, settings, 0)
}

fn rank_on(name: &str, tree: &Sysfs, subnets: Words<'_>, settings: Words<'_>, turn: u32) -> Facts {
    let mut config = Config::new();
    for (setting, value) in settings {
        config.set(setting, value).unwrap();
    }
    let settings = config.resolve().unwrap();
    let shm = Shm::new(&settings.engine(0, 2), &settings, 0).unwrap().facts(true);
    let host =
        HostFacts::new(name.into(), Some(name.into()), &survey_of(tree, subnets), &settings, turn);
    // As the peer would get them.
    serde_json::from_slice(&serde_json::to_vec(&Facts::new(&settings, shm, host)).unwrap()).unwrap()
}

fn card(name: &str, module: &str) -> Sysfs {
    Sysfs::new().infiniband(name, module, DEFAULT_PREFIX, 7)
}

fn infiniband() -> Sysfs {
    card("mlx5_0", "mlx5_core")
}

fn two(one: Sysfs, other: Sysfs, settings: &[(&str, &str)]) -> [Facts; 2] {
    [node("a", one, &[], settings), node("b", other, &[], &[])]
}

fn candidates([ours, theirs]: &[Facts; 2]) -> Candidates {
    Candidates::new(true, ours.clone(), theirs.clone(), false)
}

/// Everything that would be tried, in order. The listener must think the same.
fn attempts(pair: &[Facts; 2]) -> Vec<String> {
    let mut dialer = candidates(pair);
    let mut listener = Candidates::new(false, pair[1].clone(), pair[0].clone(), false);
    let mut attempts = Vec::new();
    while let Some((transport, path)) = dialer.current() {
        assert_eq!(listener.current(), Some((transport, path)));
        let end = |end: &VerbsEnd| format!("{}:{}/{}", end.device, end.port, end.gid_index);
        attempts.push(match path {
            Path::Socket => transport.to_string(),
            Path::Verbs(rails) => rails[0].ends.each_ref().map(end).join(" "),
            Path::Ofi { provider } => format!("ofi {}", provider.as_deref().unwrap_or("any")),
        });
        dialer.fail(true, "no");
        listener.fail(false, "no");
    }
    assert_eq!(listener.current(), None);
    attempts
}

fn notes(candidates: &Candidates) -> String {
    candidates.notes().collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[test]
fn a_local_socket_leads_only_to_shared_memory() {
    let [a, b] = two(infiniband(), infiniband(), &[("require", "verbs")]);
    let mut candidates = Candidates::new(true, a, b, true);
    assert_eq!(candidates.current(), Some((TransportKind::Shm, &Path::Socket)));
    candidates.fail(true, "no");
    assert_eq!(candidates.current(), None);
}

#[test]
fn missing_hardware_is_explained_but_no_notice() {
    for other in [Sysfs::new(), infiniband(), infiniband().state("mlx5_0", "1: DOWN")] {
        let pair = two(Sysfs::new(), other, &[]);
        assert_eq!((attempts(&pair), candidates(&pair).downgrade()), (vec!["tcp".into()], None));
        assert_eq!(
            notes(&candidates(&pair)),
            "shm: the two are on different hosts\n\
             verbs: there is no InfiniBand or RoCE device\n\
             ofi: no device needs it, and no setting asks for it"
        );
    }
}

#[test]
fn infiniband_takes_verbs_and_a_failure_is_a_notice() {
    let pair = two(infiniband(), card("mlx4_0", "mlx4_core"), &[]);
    assert_eq!(attempts(&pair), ["mlx5_0:1/0 mlx4_0:1/0", "tcp"]);
    let mut candidates = candidates(&pair);
    assert_eq!(candidates.downgrade(), None);
    candidates.fail(false, "libibverbs is missing");
    let notice = "by tcp, not by verbs: at the peer's end, libibverbs is missing";
    assert_eq!(candidates.downgrade().unwrap(), notice);
}

#[test]
fn infiniband_ports_are_paired_within_a_subnet_by_speed_and_nearness() {
    let other_prefix = "fec0:0000:0000:0001";
    let rails = |prefixes: [&str; 2]| {
        let tree = Sysfs::new().infiniband("a", "mlx5_core", prefixes[0], 1);
        tree.infiniband("b", "mlx5_core", prefixes[1], 2)
    };
    let crossed =
        two(rails([DEFAULT_PREFIX, other_prefix]), rails([other_prefix, DEFAULT_PREFIX]), &[]);
    assert_eq!(attempts(&crossed), ["a:1/0 b:1/0", "b:1/0 a:1/0", "tcp"]);

    let alike = || rails([DEFAULT_PREFIX; 2]);
    let slow = alike().set("a", "ports/1/rate", "25 Gb/sec (1X EDR)");
    let near = alike().set("b", "device/numa_node", "0").file("devices/system/node/node0/cpu0", "");
    for tree in [slow, near] {
        let pair = two(tree, alike(), &[]);
        assert_eq!(attempts(&pair)[0], "b:1/0 b:1/0");
        let mut candidates = candidates(&pair);
        candidates.fail(true, "no");
        assert_eq!(candidates.downgrade(), None, "another path of verbs is no downgrade");
    }
}

/// Devices `a`, `b` and so on, on one subnet.
fn adapters(count: u8, module: &str) -> Sysfs {
    (0..count).fold(Sysfs::new(), |tree, index| {
        tree.infiniband(&char::from(b'a' + index).to_string(), module, DEFAULT_PREFIX, 1)
    })
}

/// The first path's rails, between the ranks with this turn on two like hosts.
fn rails(tree: &Sysfs, settings: Words<'_>, turn: u32) -> Vec<PortPair> {
    let pair = [rank_on("x", tree, &[], settings, turn), rank_on("y", tree, &[], &[], turn)];
    let Some((_, Path::Verbs(rails))) = candidates(&pair).current().map(|it| (it.0, it.1.clone()))
    else {
        panic!()
    };
    rails
}

fn devices(tree: &Sysfs, settings: Words<'_>, turn: u32) -> String {
    rails(tree, settings, turn).iter().map(|rail| &*rail.ends[0].device).collect()
}

#[test]
fn equally_good_ports_are_rails_and_ranks_take_turns_to_lead() {
    let tree = adapters(3, "mlx5_core");
    assert_eq!([0, 1, 2, 3].map(|turn| devices(&tree, &[], turn)), ["abc", "bca", "cab", "abc"]);
    assert_eq!([0, 1].map(|turn| devices(&tree, &[("rails", "1")], turn)), ["a", "b"]);
    assert_eq!(devices(&tree, &[("rails", "2")], 2), "ca");
}

#[test]
fn a_narrow_far_or_second_port_is_a_rail_only_if_more_are_asked_for() {
    let wide = |tree: Sysfs, name, address| tree.slot(name, address, "16.0 GT/s PCIe", 16);
    let two = || wide(adapters(2, "mlx5_core"), "b", "0000:5e:00.0");
    let narrow = two().slot("a", "0000:3b:00.0", "8.0 GT/s PCIe", 8);
    let far = two().numa(&["10 21", "21 10"]).set("a", "device/numa_node", "1").set(
        "b",
        "device/numa_node",
        "0",
    );
    for tree in [narrow, far] {
        assert_eq!([devices(&tree, &[], 0), devices(&tree, &[], 1)], ["b", "b"]);
        assert_eq!(devices(&tree, &[("rails", "4")], 0), "ba");
    }
    let one_card = wide(wide(adapters(3, "mlx5_core"), "a", "0000:3b:00.0"), "b", "0000:3b:00.1");
    assert_eq!([devices(&one_card, &[], 0), devices(&one_card, &[], 1)], ["ac", "ca"]);
    assert_eq!(devices(&one_card, &[("rails", "4")], 0), "acb");
    let crawling = two().set("a", "ports/1/rate", "10 Gb/sec (1X QDR)");
    assert_eq!(devices(&crawling, &[("rails", "4")], 0), "b");
}

#[test]
fn fast_routed_ports_come_before_a_slow_one_on_the_same_subnet_which_still_gets_a_try() {
    let host = |number: u8| {
        let addresses: Vec<_> = (0..3).map(|rail| format!("10.{rail}.{number}.1")).collect();
        let (names, front) = (["a", "b", "c"], format!("192.0.2.{number}"));
        let tree = names
            .iter()
            .zip(&addresses)
            .fold(Sysfs::new(), |tree, (name, address)| tree.roce(name, &[(0, 2, address, name)]));
        let tree = tree.roce("z", &[(0, 2, &front, "z")]).set("z", "ports/1/rate", "25 Gb/sec");
        let subnets: Vec<_> =
            addresses.iter().chain([&front]).map(|it| format!("{it}/24")).collect();
        let subnets: Vec<_> =
            ["a", "b", "c", "z"].into_iter().zip(subnets.iter().map(|it| &**it)).collect();
        node("h", tree, &subnets, &[])
    };
    let tried = attempts(&[host(1), host(2)]);
    assert_eq!(tried, ["a:1/0 a:1/0", "b:1/0 b:1/0", "c:1/0 c:1/0", "z:1/0 z:1/0", "tcp"]);
}

#[test]
fn the_partition_is_one_in_which_the_two_can_talk() {
    let pair = |ours: &[u16], theirs: &[u16], setting| {
        let end = |keys| infiniband().pkeys("mlx5_0", keys);
        candidates(&two(end(ours), end(theirs), &[("verbs_partition", setting)]))
    };
    let indices = |ours, theirs, setting| match pair(ours, theirs, setting).current() {
        Some((_, Path::Verbs(rails))) => rails[0].pkeys.map(|pkey| pkey.index),
        other => panic!("{other:?}"),
    };
    assert_eq!(indices(&[0x7fff, 0, 0x8005], &[0x7fff, 0x8005], "auto"), [2, 1]);
    assert_eq!(indices(&[0xffff, 0x8005], &[0x7fff, 0x8005], "auto"), [1, 1]);
    assert_eq!(indices(&[0x7fff], &[0x8005, 0xffff], "auto"), [0, 1]);
    assert_eq!(indices(&[0xffff, 0x8005], &[0xffff, 0x8005], "0x5"), [1, 1]);
    let notice = pair(&[0x7fff], &[0x7fff, 0x8005], "auto").downgrade().unwrap();
    assert_has(&notice, &["share no partition", "mlx5_0:1 has 0x7fff", "has 0x8005, 0x7fff"]);
    let notice = pair(&[0xffff], &[0xffff], "0x8005").downgrade().unwrap();
    assert_has(&notice, &["`verbs_partition` is \"0x0005\"", "has only 0xffff"]);
}

#[test]
fn a_ports_own_traffic_class_is_found() {
    let tree = |text| {
        Sysfs::new().roce("a", &[(0, 2, "10.0.0.1", "e")]).set("a", "tc/1/traffic_class", text)
    };
    let class = |text| rails(&tree(text), &[], 0)[0].ends[0].traffic_class;
    assert_eq!([class("Global tclass=160"), class("")], [Some(160), None]);
}

#[test]
fn ranks_share_out_the_best_devices_of_a_native_fabric() {
    let shares = |tree: Sysfs, settings| -> String {
        let share =
            |turn| rank_on("x", &tree, &[], settings, turn).host.ofi.natives.remove(0).device;
        (0..4).map(share).collect()
    };
    let omni_path = || adapters(3, "hfi1");
    assert_eq!(shares(omni_path(), &[]), "abca");
    assert_eq!(shares(omni_path().state("a", "1: DOWN"), &[]), "bcbc");
    assert_eq!(shares(omni_path().slot("b", "0000:3b:00.0", "8.0 GT/s PCIe", 4), &[]), "acac");
    assert_eq!(shares(omni_path(), &[("ofi_device", "C")]), "cccc");
    let other_plane = "fec0:0000:0000:0001:0002:c903:0000:0001";
    assert_eq!(shares(omni_path().set("c", "ports/1/gids/0", other_plane), &[]), "abab");
    let slingshot = Sysfs::new().numa(&["10 21", "21 10"]);
    let slingshot = [1, 0, 0].iter().enumerate().fold(slingshot, |tree, (index, node)| {
        tree.file(&format!("class/cxi/cxi{index}/device/numa_node"), &node.to_string())
    });
    assert_eq!(shares(slingshot, &[]), "cxi1cxi2cxi1cxi2");

    let apart =
        two(card("a", "hfi1"), card("a", "hfi1").set("a", "ports/1/gids/0", other_plane), &[]);
    assert_eq!(attempts(&apart), ["tcp"]);
    assert_has(&candidates(&apart).downgrade().unwrap(), &["different subnets of Omni-Path"]);
    let misnamed = candidates(&two(omni_path(), omni_path(), &[("ofi_device", "d")]));
    assert_has(&misnamed.downgrade().unwrap(), &["names no device; choose from a, b, c"]);
}

#[test]
fn roce_gids_are_chosen_by_type_and_subnet_and_not_by_index() {
    let ours = [
        (0, 1, "fe80::1", "eth0"),
        (1, 2, "fe80::1", "eth0"),
        (2, 1, "10.0.0.1", "eth0"),
        (3, 2, "10.0.0.1", "eth0"),
    ];
    let with = |gids: &[(u8, u8, &str, &str)]| {
        let subnets = [("eth0", "10.0.0.2/24"), ("vlan", "10.5.0.2/24")];
        attempts(&[
            node("a", Sysfs::new().roce("a", &ours), &[("eth0", "10.0.0.1/24")], &[]),
            node("b", Sysfs::new().roce("b", gids), &subnets, &[]),
        ])
    };
    let (routed, local) = ((3, 2, "10.5.0.2", "vlan"), (1, 2, "fe80::2", "eth0"));
    let (v1, v2) = ((6, 1, "10.0.0.2", "eth0"), (7, 2, "10.0.0.2", "eth0"));
    assert_eq!(with(&[local, routed, v1, v2]), ["a:1/3 b:1/7", "a:1/2 b:1/6", "tcp"]);
    assert_eq!(with(&[v1]), ["a:1/2 b:1/6", "tcp"]);
    assert_eq!(with(&[local, routed]), ["a:1/3 b:1/3", "tcp"]);
    assert_eq!(with(&[local]), ["a:1/1 b:1/1", "tcp"]);
}

#[test]
fn roce_versions_that_differ_show_both_ends() {
    let end = |name, version| {
        node(name, Sysfs::new().roce(name, &[(0, version, "10.0.0.1", "e")]), &[], &[])
    };
    let notice = candidates(&[end("a", 1), end("b", 2)]).downgrade().unwrap();
    assert_has(&notice, &["a:1 (RoCE v1, GID 0, 10.0.0.1)", "b:1 (RoCE v2, GID 0, 10.0.0.1)"]);
}

#[test]
fn each_namespace_uses_its_own_device_unless_one_is_pinned() {
    let end = |subnet, pin| {
        let tree = Sysfs::new().roce("rxe0", &[(1, 2, "192.0.2.1", "veth0")]);
        let tree = tree.roce("rxe1", &[(1, 2, "192.0.2.2", "veth1")]);
        node("a", tree, &[subnet], &[("verbs_device", pin)])
    };
    let (first, second) = (("veth0", "192.0.2.1/24"), ("veth1", "192.0.2.2/24"));
    assert_eq!(attempts(&[end(first, ""), end(second, "")])[0], "rxe0:1/1 rxe1:1/1");
    assert_eq!(
        attempts(&[end(first, " RXE1:1 "), end(first, "rxe0")]),
        ["rxe1:1/1 rxe0:1/1", "tcp"]
    );
    assert_has(
        &candidates(&[end(first, "rxe0:2"), end(first, "")]).downgrade().unwrap(),
        &[
            "`verbs_device` is \"rxe0:2\" (from code), which names no port; choose from rxe0:1, rxe1:1",
        ],
    );
}

#[test]
fn a_port_that_is_down_is_a_notice_only_if_no_other_serves() {
    let down = || infiniband().state("mlx5_0", "1: DOWN");
    assert_eq!(
        candidates(&two(infiniband(), down(), &[])).downgrade().unwrap(),
        "by tcp, not by verbs: at the peer's end, port mlx5_0:1 is down; check its cable and its \
         switch port"
    );
    let pair = two(down().infiniband("mlx5_1", "mlx5_core", DEFAULT_PREFIX, 3), infiniband(), &[]);
    assert_eq!(attempts(&pair), ["mlx5_1:1/0 mlx5_0:1/0", "tcp"]);
    assert_eq!(candidates(&pair).downgrade(), None);
}

#[test]
fn a_setting_is_explained_with_its_origin_but_is_no_notice() {
    let down = infiniband().state("mlx5_0", "1: DOWN");
    let candidates = candidates(&two(infiniband(), down, &[("transports", "^verbs")]));
    assert_eq!(candidates.downgrade(), None);
    assert_has(&notes(&candidates), &["verbs: the setting `transports` is \"^verbs\" (from code)"]);
}

#[test]
fn require_leaves_no_fallback() {
    let pair = two(infiniband(), infiniband(), &[("require", "verbs")]);
    assert_eq!(attempts(&pair), ["mlx5_0:1/0 mlx5_0:1/0"]);
    let mut candidates = candidates(&pair);
    candidates.fail(true, "it broke");
    assert_has(
        &notes(&candidates),
        &["verbs: it broke", "tcp: the setting `require` is \"verbs\""],
    );
}

#[test]
fn native_providers_come_first() {
    let attempts = |tree: fn() -> Sysfs| attempts(&two(tree(), tree(), &[]));
    assert_eq!(attempts(|| card("a", "hfi1")), ["ofi psm2", "ofi opx", "a:1/0 a:1/0", "tcp"]);
    assert_eq!(attempts(|| card("a", "ib_qib")), ["ofi psm", "a:1/0 a:1/0", "tcp"]);
    assert_eq!(attempts(|| Sysfs::new().efa("a")), ["ofi efa", "tcp"]);
    assert_eq!(attempts(|| Sysfs::new().file("class/cxi/cxi0/dev", "")), ["ofi cxi", "tcp"]);
}

#[test]
fn a_missing_native_provider_names_the_device() {
    let notice = |tree: fn() -> Sysfs, failures| {
        let mut candidates = candidates(&two(tree(), tree(), &[]));
        (0..failures).for_each(|_| candidates.fail(true, "it is missing"));
        candidates.downgrade().unwrap_or_default()
    };
    let (true_scale, omni_path) = (|| card("qib0", "ib_qib"), || card("hfi1_0", "hfi1"));
    assert_eq!([notice(true_scale, 0), notice(omni_path, 0), notice(omni_path, 1)], [""; 3]);
    assert_eq!(
        notice(true_scale, 1),
        "by verbs, not by ofi: qib0 (True Scale) needs libfabric's provider psm: it is missing"
    );
    assert_eq!(
        notice(omni_path, 2),
        "by verbs, not by ofi: hfi1_0 (Omni-Path) needs libfabric's provider psm2 or opx: it is missing"
    );
    assert_eq!(
        notice(|| Sysfs::new().efa("efa_0"), 1),
        "by tcp, not by ofi: efa_0 (EFA) needs libfabric's provider efa: it is missing"
    );
    let notice = notice(|| card("hfi1_0", "hfi1").state("hfi1_0", "2: INIT"), 0);
    assert_eq!(notice.matches("subnet manager").count(), 1, "{notice}");
}

#[test]
fn infiniband_reaches_omni_path_by_tcp_and_true_scale_by_verbs() {
    let pair = two(infiniband(), card("hfi1_0", "hfi1"), &[]);
    assert_eq!(attempts(&pair), ["tcp"]);
    assert_has(&notes(&candidates(&pair)), &["ofi: only one of the two is on Omni-Path"]);
    let words = ["share no fabric", "hfi1_0:1 (Omni-Path, LID 7", "mlx5_0:1 (InfiniBand", "^verbs"];
    assert_has(&candidates(&pair).downgrade().unwrap(), &words);
    assert_eq!(attempts(&two(infiniband(), card("a", "ib_qib"), &[])), ["mlx5_0:1/0 a:1/0", "tcp"]);
}

#[test]
fn libfabric_is_tried_elsewhere_only_when_asked_for() {
    let verbs = "mlx5_0:1/0 mlx5_0:1/0";
    for (setting, expected) in [
        (("transports", "shm,verbs,ofi,tcp"), &[verbs, "tcp"][..]),
        (("transports", "^verbs"), &["tcp"]),
        (("transports", "^tcp"), &[verbs]),
        (("transports", "^verbs,tcp"), &["ofi any"]),
        (("transports", "ofi,tcp"), &["ofi any", "tcp"]),
        (("transports", "verbs,ofi"), &[verbs, "ofi any"]),
        (("require", "ofi"), &["ofi any"]),
        (("ofi_provider", " TCP; ofi_rxm"), &["ofi tcp;ofi_rxm", verbs, "tcp"]),
    ] {
        assert_eq!(attempts(&two(infiniband(), infiniband(), &[setting])), expected, "{setting:?}");
    }
    let end = |provider| node(provider, Sysfs::new(), &[], &[("ofi_provider", provider)]);
    assert_has(&candidates(&[end("psm3"), end("udp")]).downgrade().unwrap(), &["make them agree"]);
}

#[test]
fn tcp_within_a_host_is_a_notice_unless_a_setting_chose_it() {
    let end = |transports| node("a", Sysfs::new(), &[], &[("transports", transports)]);
    let mut unmeant = candidates(&[end("all"), end("all")]);
    assert_has(&unmeant.downgrade().unwrap(), &["by tcp, not by shm", "set `shm_dir`"]);
    unmeant.recall(&["shm: another user".into()]);
    assert_eq!(unmeant.downgrade().unwrap(), "by tcp, not by shm: another user");
    assert_eq!(candidates(&[end("all"), end("tcp")]).downgrade(), None);
}

#[test]
fn the_facts_of_a_large_host_fit_a_message_and_keep_every_device() {
    let addresses: Vec<_> =
        (1..=16).map(|n| format!("2001:db8:aaaa:bbbb:cccc:dddd:eeee:{n}")).collect();
    let gids: Vec<_> = (0..).zip(&addresses).map(|(index, one)| (index, 2, &**one, "e")).collect();
    let names: Vec<_> = (0..8).map(|index| format!("{}{index}", "x".repeat(62))).collect();
    let tree = names.iter().fold(Sysfs::new(), |tree, name| tree.roce(name, &gids));
    let facts = node(&"h".repeat(64), tree, &[], &[("transports", "verbs")]);
    assert!(facts.bytes() <= MAX_BYTES);
    assert!(names.iter().all(|name| facts.host.verbs.ends.iter().any(|end| &end.device == name)));
    assert_eq!(attempts(&[facts.clone(), facts]).len(), 4);
}
