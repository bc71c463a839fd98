//! Settings as people write them, in code, variables and files.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use super::value::Show;
use super::*;

const MANUAL: &str = include_str!("../../../../docs/settings.md");

fn with_variables(config: &Config, variables: &[(&str, &str)]) -> Result<Settings> {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    config.resolve_over(&source::from_environment(variables)?)
}

fn with_file(text: &str) -> Result<Settings> {
    Config::new().resolve_over(&source::parse_file(Path::new("site.toml"), text)?)
}

fn with(name: &str, value: &str) -> Result<Settings> {
    Config::new().set(name, value)?.resolve_over(&[])
}

fn values(settings: &Settings) -> Vec<String> {
    settings.list().into_iter().map(|setting| setting.value).collect()
}

#[track_caller]
fn assert_refused(result: Result<Settings>, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings);
    assert!(words.iter().all(|word| error.message().contains(word)), "{error}");
}

#[test]
fn the_manual_has_this_table() {
    let mut table = String::from("| name | default | meaning |\n| --- | --- | --- |\n");
    for row in TABLE {
        let default = match row.default {
            "" => "none".into(),
            default => format!("`{default}`"),
        };
        table += &format!("| `{}` | {default} | {} |\n", row.name, row.meaning);
    }
    assert!(MANUAL.contains(&format!("\n{table}\n")), "docs/settings.md should have:\n{table}");
}

#[test]
fn the_manuals_file_is_read() {
    let example = MANUAL.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let settings = with_file(example).unwrap();
    assert_eq!(settings.transports.show(), "shm,tcp");
    assert_eq!((settings.requests, settings.unmatched_bytes), (8192, 16 << 20));
    assert_eq!(settings.start_timeout, Duration::from_secs(300));
}

#[test]
fn defaults_are_the_engines() {
    let mut engines = spinwire_engine::Config::new(1, 2);
    engines.spare_requests = super::SPARE_REQUESTS;
    // An engine has no windows or layouts unless it is asked.
    (engines.windows, engines.defers_traffic, engines.has_layouts) = (1024, true, true);
    engines.quiet_channel = Some(crate::message::GROUP_CHANNEL);
    assert_eq!(Settings::default().engine(1, 2), engines);
}

#[test]
fn code_beats_variables_which_beat_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "requests = 1\nguests = 1\n\nunmatched_messages = 1\n").unwrap();
    let variables = [
        ("SPINWIRE_REQUESTS", "2"),
        ("SPINWIRE_GUESTS", "2"),
        ("SPINWIRE_CONFIG", file.path().to_str().unwrap()),
        ("SPINWIRE_UNMATCHED_MESSAGES", " "),
    ];
    let mut config = Config::new();
    config.set("requests", "9").unwrap().set("requests", "3").unwrap();
    config.set("guests", "3").unwrap().set("guests", "").unwrap();
    assert!(config.set("requests", "many").is_err());

    let settings = with_variables(&config, &variables).unwrap();
    assert_eq!((settings.requests, settings.guests, settings.unmatched_messages), (3, 2, 1));
    let origins = ["requests", "guests", "unmatched_messages", "wait"];
    let line = format!("{}:4", file.path().display());
    assert_eq!(
        origins.map(|name| settings.origin(name).to_string()),
        ["code", "SPINWIRE_GUESTS", &line, "default"]
    );
}

#[test]
fn values_are_read_as_people_type_them_and_shown_so_that_they_read_back() {
    for (name, typed, standard) in [
        ("unmatched_bytes", "4M", "4194304"),
        ("unmatched_bytes", " 4 mib\r", "4194304"),
        ("Unmatched-Bytes", "1.5kB", "1536"),
        ("unmatched_bytes", "0", "0"),
        ("start_timeout", "10S", "10s"),
        ("start_timeout", "500 ms", "500ms"),
        ("start_timeout", "2.5", "2s 500ms"),
        ("start_timeout", "1.5 Minutes", "1m 30s"),
        ("start_timeout", "2M", "2m"),
        (" WAIT ", " Spin ", "spin"),
        ("SPINWIRE_SINGLE_COPY", "NEVER", "never"),
        ("cache_hints", "own=ON baton=16k", "baton=16384,own=on"),
        ("Cache-Hints", " AUTO ", "auto"),
        ("cache_hints", "Demote = 512 ;PREFETCH=4 KiB,", "prefetch=4096,demote=512"),
        ("cache_hints", "claim: Yes reply=0\u{a0}bypass=1.5k", "reply=off,claim=on,bypass=1536"),
        ("cache_hints", "stream=64K,\r\n bypass=Off, claim=0", "stream=65536,claim=off,bypass=off"),
        ("transports", "TCP, shm,", "shm,tcp"),
        ("transports", "^ofi, ^verbs", "^verbs,ofi"),
        ("transports", "All", "all"),
        ("shm_dir", "/Run/My Job", "/Run/My Job"),
        ("unmatched_bytes", "16\u{a0}MiB", "16777216"),
        ("start_timeout", "5\u{202f}min", "5m"),
        ("close_timeout", "0", "0s"),
        ("verbs_device", "mlx5_0 mlx5_1:2;", "mlx5_0,mlx5_1:2"),
        ("verbs_partition", " 0X8001 ", "0x0001"),
        ("verbs_partition", "0xFFFF", "0x7fff"),
        ("verbs_traffic_class", "0x6a", "106"),
        ("verbs_register_from", "128k", "131072"),
        ("rails", " Auto", "auto"),
        ("rails", "8", "8"),
        ("retry_time", "500 ms", "500ms"),
        ("interface", "eth0:1,6in4", "eth0:1,6in4"),
        ("rendezvous", "node7: 7000", "node7:7000"),
        ("rendezvous", "TCP://[fd00::7]:7000", "[fd00::7]:7000"),
        ("rendezvous", "/run/12:30", "/run/12:30"),
    ] {
        let row = source::row_named(name).unwrap();
        assert_eq!(values(&with(name, typed).unwrap())[row], standard, "{name} = {typed}");
        assert_eq!(values(&with(name, standard).unwrap())[row], standard);
    }
}

#[test]
fn bad_values_get_the_remedy() {
    for (name, value, remedy) in [
        ("wait", "spinn", "did you mean `spin`?"),
        ("cache_hints", "prefech=64", "did you mean `prefetch`?"),
        ("cache_hints", "prefetch 64", "a list such as"),
        ("cache_hints", "prefetch=demote=64", "a list such as"),
        ("cache_hints", "prefetch=4,096", "for `prefetch` write a size"),
        ("cache_hints", "reply=65537", "up to 64 KiB"),
        ("cache_hints", "reply=, claim=on", "for `reply` write a size"),
        ("cache_hints", "reply=64, claim", "for `reply` write a size"),
        ("cache_hints", "claim=512", "`on` or `off`"),
        ("cache_hints", "bypass=0", "from 1 to 64 KiB, or `off`"),
        ("cache_hints", "claim=on, Claim=off", "given twice"),
        ("wait", "0", "choose from adaptive, spin"),
        ("transports", "shm,tpc", "did you mean `tcp`?"),
        ("transports", "^verb", "did you mean `verbs`?"),
        ("transports", "shm,^tcp", "either allow"),
        ("transports", "^", "at least one"),
        ("requests", "0", "from 1 to 16777216"),
        ("requests", "4,096", "digits alone"),
        ("guests", "16777217", "from 0 to 16777216"),
        ("unmatched_bytes", "4G", "below 4 GiB"),
        ("unmatched_bytes", "-1", "such as"),
        ("unmatched_bytes", "1,5M", "such as"),
        ("close_timeout", "-1", "such as"),
        ("close_timeout", "nan", "such as"),
        ("close_timeout", "1e18", "up to 365 days"),
        ("shm_dir", "~/sockets", "in full"),
        ("rendezvous", "/scratch/$USER", "in full"),
        ("shm_dir", "'/run/job'", "leave out the quotes"),
        ("verbs_device", "None", "unset or empty"),
        ("verbs_partition", "0x8000", "such as `0x8001`"),
        ("verbs_partition", "ffff", "with its `0x`"),
        ("verbs_partition", "8001", "with its `0x`"),
        ("verbs_service_level", "16", "from 0 to 15"),
        ("verbs_traffic_class", "256", "from 0 to 255, or `auto`"),
        ("rails", "0", "from 1 to 8"),
        ("rails", "9", "from 1 to 8"),
        ("retry_time", "0", "from `1ms` to `1h`"),
        ("ofi_provider", "none", "unset or empty"),
        ("ofi_provider", "tcp;", "write one provider"),
        ("transports", "!verbs", "as in `^verbs,ofi`"),
        ("transports", "-verbs", "as in `^verbs,ofi`"),
        ("interface", "10.1.0.300", "nor a subnet"),
        ("interface", "10.1.0.3:7000", "nor a subnet"),
        ("interface", "[fd00::7]", "nor a subnet"),
        ("start_timeout", "0", "above 0"),
        ("connect_timeout", "0s", "above 0"),
        ("handshake_timeout", "0.0", "above 0"),
    ] {
        assert_refused(with(name, value), &[name, value, "from code", remedy]);
    }
}

#[test]
fn half_a_root_is_not_taken_for_a_directory() {
    let halves = ["node7", "10.0.0.7", "fd00::7", "node7:", ":7000", "tcp://node7"];
    for text in halves.into_iter().chain(["node7:70000", "node7:0", "file:///x"]) {
        assert_refused(with("rendezvous", text), &["`./meeting`", "`node7:7000`"]);
    }
    let here = std::env::current_dir().unwrap().join("meeting");
    assert_eq!(with("rendezvous", "./meeting").unwrap().rendezvous, Rendezvous::Directory(here));
}

#[test]
fn unknown_names_get_the_nearest() {
    assert_refused(with("transport", "tcp"), &["did you mean `transports`?"]);
    assert_refused(with("xyzzy", "1"), &["choose from transports, ", "requests"]);
    assert_refused(with_file("\nreqeusts = 1"), &["site.toml:2", "`requests`"]);
    for (typed, meant) in [
        ("SPINWIRE_WIAT", "SPINWIRE_WAIT"),
        ("SPINWIRE_CONF", "SPINWIRE_CONFIG"),
        ("SPINWIRE_RNAK", "SPINWIRE_RANK"),
    ] {
        assert_refused(with_variables(&Config::new(), &[(typed, "x")]), &[typed, meant]);
    }
}

#[test]
fn variables_that_are_not_settings_are_left_alone() {
    let names = ["SPINWIRE_RANK", "SPINWIRE_LAUNCHER", "SPINWIRE_ROOT", "SPINWIRE_TEST_X", "WAIT"];
    let mut variables = names.map(|name| (name, "x")).to_vec();
    variables.extend([("spinwire_build", "x"), ("SPINWIRE_CONFIG", ""), ("SPINWIRE_GONE", "")]);
    let settings = with_variables(&Config::new(), &variables).unwrap();
    assert_eq!(settings.list(), Settings::default().list());
}

#[test]
fn what_modulefiles_and_kubernetes_make_is_left_alone_but_near_misses_are_not() {
    let outcome = |line: &str| {
        let (name, value) = line.split_once('=').unwrap();
        with_variables(&Config::new(), &[(&format!("SPINWIRE_{name}"), value)])
    };
    let theirs = "BIN=/opt/bin LIB=x INC=x INCLUDE_DIR=x LIBS=-lspinwire EXAMPLES=/opt/examples \
                  SERVICE_HOST=10.0.0.1 SERVICE_PORT=80 SERVICE_PORT_HTTP=80 PORT=tcp://10.0.0.1:80 \
                  PORT_80_TCP=tcp://10.0.0.1:80 PORT_80_TCP_PROTO=tcp WORKERS_SERVICE_HOST=10.0.0.1 \
                  WORKERS_PORT=udp://10.0.0.1:53 WORKERS_PORT_53_UDP_ADDR=10.0.0.1";
    for line in theirs.split_whitespace() {
        assert_eq!(outcome(line).expect(line).list(), Settings::default().list(), "{line}");
    }
    let slips = "SHMDIR=/tmp SHM=/tmp SHMEM_DIR=/tmp CONFIG_PATH=/a.toml CONFIG_FILE=/a.toml \
                 CONF=/a KEYFILE=/a SHM_PATH=/a RENDEZVOUS_DIR=/tmp RENDEVOUS=/tmp PORTS=7000 INTERFACE_NAME=ib0 TRANSPORT=tcp";
    for line in slips.split_whitespace() {
        assert_refused(outcome(line), &["names no setting"]);
    }
    assert!(outcome("SHM_DIR=/tmp").unwrap().shm_dir.is_some());
}

#[test]
fn odd_variables_work_or_are_named() {
    let small = ("spinwire_wait", "spin");
    assert_eq!(with_variables(&Config::new(), &[small]).unwrap().wait, Wait::Spin);
    let both = with_variables(&Config::new(), &[small, ("SPINWIRE_WAIT", "adaptive")]);
    assert_refused(both, &["twice", "spinwire_wait", "SPINWIRE_WAIT"]);
    let binary = ("SPINWIRE_WAIT".into(), OsString::from_vec(vec![0xff]));
    let error = source::from_environment([binary].into_iter()).unwrap_err();
    assert!(error.message().contains("SPINWIRE_WAIT is not UTF-8"), "{error}");
}

#[test]
fn transports_allow_or_exclude() {
    let allowed = |value| {
        let settings = with("transports", value).unwrap();
        let kinds = TransportKind::ALL.into_iter();
        kinds
            .filter(|&kind| settings.exclusion(kind).is_none())
            .map(|k| k.name())
            .collect::<Vec<_>>()
    };
    assert_eq!(allowed("all"), ["self", "shm", "verbs", "ofi", "tcp"]);
    assert_eq!(allowed("shm,tcp"), ["self", "shm", "tcp"]);
    assert_eq!(allowed("^verbs,ofi"), ["self", "shm", "tcp"]);
    assert_eq!(allowed("^self"), ["shm", "verbs", "ofi", "tcp"]);

    let settings = with_variables(&Config::new(), &[("SPINWIRE_TRANSPORTS", "tcp")]).unwrap();
    assert_eq!(
        settings.exclusion(TransportKind::Shm).unwrap(),
        "the setting `transports` is \"tcp\" (from SPINWIRE_TRANSPORTS)"
    );
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let plain = with_file("wait = 'spin'\ntransports = 'shm,tcp'\nclose_timeout = '2.5s'").unwrap();
    let windows = "\u{feff}VERSION = 1\r\n\r\n  Wait = \" SPIN \" \r\n\
                   transports = [\"shm\", \"tcp\"]\r\nclose-timeout = 2.5\r\n\r\n";
    assert_eq!(values(&with_file(windows).unwrap()), values(&plain));
    assert_ne!(values(&plain), values(&Settings::default()));
}

#[test]
fn bad_files_are_explained() {
    assert_refused(with_file("new_thing = 1\nversion = 2"), &["format version 2", "upgrade"]);
    assert_refused(with_file("version = 'one'"), &["version = 1"]);
    assert_refused(with_file("\nwait = spin"), &["site.toml", "line 2", "wait = \"spin\""]);
    assert_refused(with_file("[spinwire]\nwait = 'spin'"), &["site.toml:1", "[section]"]);
    assert_refused(with_file("wait = 'spin'\nWait = 'spin'"), &["twice", ":1", ":2"]);
    assert_refused(with_file("requests = 1.5"), &["site.toml:1", "whole number"]);
    for (path, cause) in [
        ("/no/such.toml", "No such file"),
        ("/dev/zero", "larger than 1 MiB"),
        ("~/site.toml", "in full"),
    ] {
        let result = with_variables(&Config::new(), &[("SPINWIRE_CONFIG", path)]);
        assert_refused(result, &[path, cause, "SPINWIRE_CONFIG"]);
    }
}

#[test]
fn the_footprint_follows_the_settings_and_the_size() {
    let footprint = |bytes, size| Config::new().set("unmatched_bytes", bytes)?.footprint(size);
    let base = footprint("1M", 2).unwrap();
    assert!(footprint("9M", 2).unwrap() >= base + (8 << 20));
    assert!(footprint("1M", 1000).unwrap() > base);
    assert_eq!(footprint("1M", 0).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn network_settings_are_read_as_people_write_them() {
    let shown = |name, value| with(name, value).unwrap().cite(name);
    assert!(shown("interface", "ib0; 10.1.2.3/16 ::1").contains("ib0,10.1.2.3/16,::1/128"));
    assert!(shown("port", " 7000 - 7063 ").contains("7000-7063"));
    for port in ["65536", "9-8", "0-9", "http"] {
        assert_refused(with("port", port), &["`7000-7063`"]);
    }
    assert_refused(with("interface", "10.1.0.0/33"), &["`10.1.0.0/16`"]);
    assert_refused(with("peer_timeout", "1s"), &["at least `2s`"]);
}

#[test]
fn the_key_is_never_shown() {
    let mut config = Config::new();
    let settings = config.set("key", "correct horse battery").unwrap().resolve_over(&[]).unwrap();
    assert_eq!(settings.key, with_file("key = ' correct horse battery '").unwrap().key);
    assert_ne!(settings.key, with("key", "Correct horse battery").unwrap().key);
    let refusals = [
        with("key", "horse"),
        with("key", "horsehorsehorsehorse"),
        with_variables(&Config::new(), &[("SPINWIRE_KEY", "horse")]),
        with_file("KEY = correct horse battery"),
    ];
    let refusals = refusals.map(Result::unwrap_err);
    let all = format!("{config:?} {settings:?} {:?} {refusals:?}", settings.list());
    assert!(all.contains("16 characters") && all.contains("site.toml:1"), "{all}");
    assert!(!all.contains("horse"), "{all}");
}
