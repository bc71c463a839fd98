//! `spinwire info`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::sample::{DEFAULT_PREFIX, Sysfs};
use crate::site::{assert_has, run};

fn devices() -> Sysfs {
    Sysfs::new()
        .infiniband("mlx5_0", "mlx5_core", DEFAULT_PREFIX, 9)
        .state("mlx5_0", "2: INIT")
        .roce("mlx5_1", &[(3, 2, "127.0.0.1", "lo")])
        .state("mlx5_1", "1: DOWN")
        .file("class/net/lo/mtu", "9000")
}

#[test]
fn it_lists_devices_and_says_why_they_are_unusable() {
    let script = "echo 'wait = \"spin\"' >$SYSFS/site.toml; ulimit -n 321 -l 64
        SPINWIRE_CONFIG=$SYSFS/site.toml SPINWIRE_TRANSPORTS=^ofi spinwire info -n 64";
    let footprint = spinwire::Config::new().footprint(64).unwrap();
    assert_has(
        &run(&devices(), script).expect(0, &[]).stdout,
        &[
            "launcher: none (",
            "shm usable",
            "verbs unusable port mlx5_0:1 has a link but is not active",
            "ofi off the setting `transports` is \"^ofi\" (from SPINWIRE_TRANSPORTS)",
            "tcp usable",
            "mlx5_0: driver mlx5\n port 1: init, InfiniBand, 100 Gb/s, LID 9\n",
            "GID 0: InfiniBand, fe80::2:c903:0:9\n",
            "port 1: down, Ethernet, 100 Gb/s, MTU 4096\n unusable: port mlx5_1:1 is down",
            "GID 3: RoCE v2, 127.0.0.1/8 on lo\n",
            "wait spin (/",
            "site.toml:1)",
            "requests 4096 (default)",
            "locked memory 64 KiB\n descriptors 321\n",
            &format!("{footprint} bytes"),
        ],
    );
}

#[test]
fn it_asks_the_libraries_about_active_devices() {
    let devices = Sysfs::new().infiniband("qib0", "ib_qib", DEFAULT_PREFIX, 1);
    // The variable hides psm, which some builds of libfabric have.
    let page = run(&devices, "FI_PROVIDER=tcp spinwire info").expect(0, &[]).stdout;
    let needs = "ofi unusable qib0 (True Scale) needs libfabric's provider psm: libfabric";
    assert_has(&page, &["verbs unusable libibverbs", needs, "install libfabric 1.18 or older"]);
}

#[test]
fn it_is_stable_and_one_change_alters_one_line() {
    let script = "diff <(spinwire info --json) <(spinwire info --json)
        diff <(spinwire info) <(SPINWIRE_START_TIMEOUT='1h 2m 3s 4ms' spinwire info) | grep -c '^>' || :";
    assert_eq!(run(&devices(), script).expect(0, &[]).stdout, "1\n");
}

#[test]
fn the_json_has_the_same_facts_and_neither_form_has_the_key() {
    const KEY: &str = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3JldA";
    let info = |options| {
        let script = format!("SPINWIRE_KEY={KEY} ranks 1 \"$COMMAND\" info {options}");
        run(&devices(), &script).expect(0, &[]).stdout
    };
    let (text, json) = (info(""), info("--json"));
    assert!(!text.contains(KEY) && !json.contains(KEY));
    let info: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&info["format"], &info["launcher"]["name"]), (&json!(1), &json!("spinwire run")));
    assert_eq!(info["transports"][2]["state"], "unusable");
    assert_eq!(info["devices"][1]["ports"][0]["gids"][0]["kind"], "RoCE v2");
    let settings = info["settings"].as_array().unwrap();
    assert_eq!(settings.len(), spinwire::Config::new().settings().unwrap().len());
    assert!(
        settings.contains(&json!({"name": "key", "value": "(hidden)", "origin": "SPINWIRE_KEY"}))
    );
}

#[test]
fn the_manual_has_every_key_of_the_json() {
    /// A row of the table for each kind of object, with its keys in alphabetical order.
    fn rows(path: &str, value: &Value, found: &mut String) {
        match value {
            Value::Array(items) => {
                items.iter().take(1).for_each(|it| rows(&format!("{path}[]"), it, found))
            }
            Value::Object(fields) => {
                let keys: BTreeSet<_> = fields.keys().collect();
                let quoted: Vec<_> = keys.iter().map(|key| format!("`{key}`")).collect();
                let shown = if path.is_empty() { "." } else { path };
                *found += &format!("| `{shown}` | {} |\n", quoted.join(", "));
                keys.iter().for_each(|&key| rows(&format!("{path}.{key}"), &fields[key], found));
            }
            _ => {}
        }
    }
    let script = r#"cd "$SYSFS"; cp "$COMMAND" .; touch libspinwire-fi.so; ./spinwire info --json"#;
    let json = run(&devices(), script).expect(0, &[]).stdout;
    let mut table = String::new();
    rows("", &serde_json::from_str(&json).unwrap(), &mut table);
    let manual = include_str!("../../../../docs/troubleshooting.md");
    assert!(manual.contains(&format!("--- |\n{table}\n")), "the manual should have:\n{table}");
}

#[test]
fn the_lines_for_mpi_name_the_provider_where_it_is_installed() {
    let prefix = "my $HOME's";
    let script = r#"cd "$SYSFS"/my*; mkdir bin; cp "$COMMAND" bin
        line() { bin/spinwire info | sed -n "s/^  $1: //p"; }
        mpirun() { echo "$FI_PROVIDER_PATH $*"; }; mpiexec() { echo "$FI_PROVIDER_PATH $FI_PROVIDER"; }
        eval "$(line 'Open MPI')"; eval "$(line MPICH)"
        rm -r lib; bin/spinwire info | tail -1"#;
    let tree = Sysfs::new().file(&format!("{prefix}/lib/libfabric/libspinwire-fi.so"), "");
    let directory = format!("{}/{prefix}/lib/libfabric", tree.root().display());
    assert_has(
        &run(&tree, script).expect(0, &[]).stdout,
        &[
            &format!("{directory} -x FI_PROVIDER_PATH --mca pml cm --mca mtl ofi"),
            &format!("{directory} spinwire\n"),
            "libspinwire-fi.so is neither",
        ],
    );
}

#[test]
fn a_bad_setting_fails_both_commands() {
    for command in ["info", "doctor"] {
        run(&Sysfs::new(), &format!("SPINWIRE_TRANSPORT=tcp spinwire {command}"))
            .expect(1, &["did you mean SPINWIRE_TRANSPORTS?"]);
    }
}
