//! libfabric is loaded only when needed, leaves the process as it was, and is asked for by name.

use std::{env, fs};

use spinwire::{Config, Endpoint, ErrorKind};
use spinwire_tests::*;

use crate::faults::linking_fails;
use crate::{is_ofi, is_psm_family, is_strict, stand_in};

pub fn cases() -> Vec<Case> {
    let case = |name: &str, ranks, body| Case::processes(format!("guest::{name}"), ranks, body);
    vec![
        case("loaded_only_for_a_peer_that_needs_it", 2, loaded_only_when_needed),
        case("signals_environment_and_processors_are_kept", 2, process_is_kept).only(is_ofi),
        case("missing_provider_is_named", 2, |me| {
            is_refused(me, "psm", &["`psm`", "install libfabric 1.18 or older", "ofi_rxm"])
        })
        .only(is_ofi),
        case("own_provider_is_refused", 2, |me| is_refused(me, "spinwire", &["library itself"]))
            .only(is_ofi),
        case("our_own_filter_hides_no_fabric", 2, |me| greet(me, &me.join()))
            // The others are for the provider behind the stand-in.
            .wrapped_in(&["env", "FI_PROVIDER=spinwire,tcp,udp"])
            .only(|profile| stand_in(profile) == Some("efa")),
        case("a_users_filter_holds", 2, |me| linking_fails(me, "hides all others"))
            .wrapped_in(&["env", "FI_PROVIDER=tcp,udp"])
            .only(|profile| stand_in(profile) == Some("efa")),
        case("a_layer_needs_its_core_named", 2, |me| linking_fails(me, "needs its core named"))
            .wrapped_in(&["env", "FI_PROVIDER=spinwire"])
            .only(|profile| is_ofi(profile) && !is_strict(profile)),
        case("a_layer_works_with_its_core_named", 2, |me| greet(me, &me.join()))
            .wrapped_in(&["env", "FI_PROVIDER=spinwire,tcp,udp"])
            .only(|profile| is_ofi(profile) && !is_strict(profile)),
        case("one_context_with_the_jobs_uuid", 3, one_context).only(is_psm_family),
        case("each_job_has_its_own_uuid", 2, each_job_has_its_own_uuid).only(is_psm_family),
        case("a_later_mpi_inherits_nothing", 2, bequeaths_nothing).only(is_strict),
        case("ranks_take_the_devices_in_turn", 2, |me| uses_device(me, &format!("cxi{}", me.rank)))
            .wrapped_in(&["unshare", "--mount", "sh", "-ec", TWO_DEVICES, "sh"])
            .only(|profile| stand_in(profile) == Some("cxi")),
        case("a_device_can_be_named", 2, |me| uses_device(me, "efa_1-rdm"))
            .set("ofi_device", "efa_1")
            .only(|profile| stand_in(profile) == Some("efa")),
    ]
}

const TWO_DEVICES: &str = r#"mount -t tmpfs none /sys/class; mkdir -p /sys/class/cxi/cxi0 /sys/class/cxi/cxi1; exec "$@""#;

fn uses_device(me: &Member, domain: &str) {
    let ep = me.join();
    greet(me, &ep);
    let explanation = ep.explain(me.peer()).unwrap().to_string();
    assert!(explanation.contains(&format!(" on {domain},")), "{explanation}");
    me.meet();
}

fn bequeaths_nothing(me: &Member) {
    greet(me, &me.join());
    assert_eq!(me.heard(&format!("bequeathed-{}", me.rank)), None);
}

fn is_loaded() -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains("libfabric.so")
}

pub fn greet(me: &Member, ep: &Endpoint) {
    let sends: Vec<_> = me.others().map(|peer| ep.start(peer, Message::new(0, LARGE))).collect();
    me.others().for_each(|peer| ep.get(peer, Message::new(0, LARGE)));
    ep.finish(sends);
    me.others().for_each(|peer| me.prove(ep, peer));
    me.link(ep);
}

fn loaded_only_when_needed(me: &Member) {
    let ep = me.join();
    ep.put(me.rank, Message::new(1, 8));
    ep.get(me.rank, Message::new(1, 8));
    assert!(!is_loaded());
    me.meet();
    greet(me, &ep);
    assert_eq!(is_loaded(), is_ofi(&me.profile));
}

fn process_is_kept(me: &Member) {
    let state = || {
        let handler = |signal| {
            // SAFETY: zeroes are a valid action, and the call only reads the present one.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                (signal, action.sa_sigaction)
            }
        };
        let processors = rustix::thread::sched_getaffinity(None).unwrap();
        ((1..32).map(handler).collect::<Vec<_>>(), env::vars_os().collect::<Vec<_>>(), processors)
    };
    let before = state();
    let ep = me.join();
    greet(me, &ep);
    assert_eq!(state(), before);
    ep.close();
    assert_eq!(state(), before);
}

fn is_refused(me: &Member, provider: &str, words: &[&str]) {
    let mut config = Config::new();
    config.set("ofi_provider", provider).unwrap();
    let ep = Endpoint::standalone(&config).unwrap();
    if me.sends() {
        let address = me.hear("address").parse().unwrap();
        let error = assert_fails(ep.connect(&address, patience()), ErrorKind::PeerLost).to_string();
        assert!(words.iter().all(|words| error.contains(words)), "{error}");
        me.tell("refused", "");
    } else {
        me.tell("address", ep.address().unwrap());
        me.hear_progressing(&ep, "refused");
    }
    // The refusal has spoiled nothing.
    greet(me, &me.join());
}

/// The UUID of each context that a rank has opened.
pub fn contexts(me: &Member, rank: u32) -> Vec<String> {
    me.heard(&format!("contexts-{rank}")).unwrap_or_default().lines().map(Into::into).collect()
}

fn one_context(me: &Member) {
    let ep = me.join();
    assert!(contexts(me, me.rank).is_empty());
    greet(me, &ep);
    assert_eq!(contexts(me, me.rank).len(), 1);
    assert_eq!(contexts(me, me.rank), contexts(me, 0));
    // The key follows a byte that gives the format.
    let key = ep.address().unwrap().to_bytes()[1..17].to_vec();
    let key: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_ne!(contexts(me, 0)[0], key);
}

fn each_job_has_its_own_uuid(me: &Member) {
    for round in 0..2 {
        let (ep, topic) = (me.standalone(), format!("address-{round}"));
        if me.sends() {
            let server = ep.connect(&me.hear(&topic).parse().unwrap(), patience()).unwrap();
            ep.ssend(server, 1, &[0u8][..], patience()).unwrap();
            me.prove(&ep, server);
            me.tell(&format!("done-{round}"), "");
        } else {
            me.tell(&topic, ep.address().unwrap());
            let status = ep.recv(spinwire::ANY_SOURCE, 1, &mut [0u8][..], patience()).unwrap();
            me.prove(&ep, status.source);
            me.hear_progressing(&ep, &format!("done-{round}"));
        }
    }
    let uuids = contexts(me, me.rank);
    assert!(uuids.len() == 2 && uuids[0] != uuids[1] && uuids == contexts(me, 0), "{uuids:?}");
}
