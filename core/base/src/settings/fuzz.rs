//! The input is a settings file, and also a list of `name=value` for [`Config::set`].

use std::path::Path;

use super::{Config, Settings, source};
use crate::fuzz::Target;

pub const SETTINGS: Target = Target { name: "settings", samples, run };

fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let file = source::parse_file(Path::new("site.toml"), &text);
    let from_file = file.and_then(|file| Config::new().resolve_over(&file));
    let mut config = Config::new();
    let mut pairs = text.lines().map(|line| line.split_once('=').unwrap_or((line, "")));
    let set = pairs.try_for_each(|(name, value)| config.set(name, value).map(drop));
    let from_code = set.and_then(|()| config.resolve_over(&[]));
    [from_file, from_code].iter().flatten().map(check).count() > 0
}

/// What is shown can be set again, to the same effect.
fn check(settings: &Settings) {
    let engine = settings.engine(0, 2);
    assert!(engine.validate().is_ok() && engine.arena_bytes() > 0);
    let is_changed = |(_, it): &(usize, super::Setting)| it.origin != super::Origin::Default;
    for (row, shown) in settings.list().into_iter().enumerate().filter(is_changed) {
        if shown.name != "key" {
            let mut config = Config::new();
            let again = config.set(shown.name, &shown.value).unwrap().resolve_over(&[]).unwrap();
            assert_eq!(again.list()[row].value, shown.value.trim());
        }
    }
}

fn samples() -> Vec<Vec<u8>> {
    let samples = [
        "version = 1\ntransports = [\"shm\", \"tcp\"]\nrequests = 8192\nstart_timeout = 2.5\n",
        "# A site\nunmatched-bytes = \"1.5 MiB\"\nWAIT = 'spin'\nport = \"7000-7063\"\n",
        "transports=^verbs,ofi\nrequire=tcp\nverbs_device=mlx5_0:1,mlx5_1",
        "interface=ib0,10.1.0.0/16,fd00::/8\nofi_provider=tcp;ofi_rxm",
        "rails=2\nverbs_partition=0x8001\nverbs_traffic_class=106\nretry_time=auto",
        "peer_timeout=1h 30m 2s 5ms 7ns\nconnect_timeout=0.25",
        "rendezvous=[fd00::7]:7000\nguests=16\nsingle_copy=never",
        "rendezvous=/scratch/me\nshm_dir=run/job\nkey=correct horse battery staple",
        "cache_hints=prefetch = 4 KiB, claim=off bypass:1536",
        "unmatched_bytes=1.5e3K\nunmatched_messages=0",
    ];
    samples.map(Vec::from).into()
}
