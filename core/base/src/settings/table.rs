//! The table of settings. A new setting is one row here, and the same row in `docs/settings.md`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::Origin;
use super::devices::Devices;
use super::fabric::{self, Auto, Partition};
use super::hints::HintOverrides;
use super::network::{self, Interfaces};
use super::rendezvous::Rendezvous;
use super::transports::Transports;
use super::value::{self, Parsed, Progress, ReductionOrder, Show, SingleCopy, Wait};
use crate::key::Key;

/// One setting.
pub(super) struct Row {
    pub name: &'static str,
    pub default: &'static str,
    pub meaning: &'static str,
    pub store: fn(&mut Settings, &str) -> Parsed<()>,
    pub show: fn(&Settings) -> String,
}

macro_rules! settings {
    ($($(#[doc = $meaning:literal])+ $name:ident: $type:ty = $default:literal, $parse:expr;)+) => {
        /// Every setting's final value.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[doc = $meaning])+ pub $name: $type,)+
            /// In the order of [`TABLE`].
            pub(super) origins: Vec<Origin>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($name: $parse($default).expect("a default is valid"),)+
                    origins: vec![Origin::Default; TABLE.len()],
                }
            }
        }

        pub(super) const TABLE: &[Row] = &[$(Row {
            name: stringify!($name),
            default: $default,
            meaning: concat!($($meaning),+).trim_ascii(),
            store: |settings, text| $parse(text).map(|value| settings.$name = value),
            show: |settings| settings.$name.show(),
        }),+];
    };
}

settings! {
    /// The transports that may be used: `shm,tcp` allows only these, and `^verbs` allows all
    /// others. The names are `self`, `shm`, `verbs`, `ofi` and `tcp`.
    transports: Transports = "all", Transports::parse;

    /// The transports that may be used between hosts, written like `transports`. With `verbs`, a
    /// peer that verbs cannot reach is an error instead of a fallback.
    require: Option<Transports> = "", Transports::parse_unless_empty;

    /// The RDMA devices or ports that verbs may use, such as `mlx5_0` or `mlx5_0:1,mlx5_1:1`.
    verbs_device: Devices = "", Devices::parse;

    /// The P_Key of the InfiniBand partition to use, such as `0x8001`. `auto` takes the first of
    /// which both ends are full members, or else one end.
    verbs_partition: Auto<Partition> = "auto", fabric::partition;

    /// The service level of the packets that verbs sends, from 0 to 15.
    verbs_service_level: u32 = "0", fabric::service_level;

    /// Their traffic class, from 0 to 255: on RoCE v2, four times the DSCP plus the ECN bits.
    /// `auto` takes the port's own, or else 106 on RoCE v2 and 0 elsewhere.
    verbs_traffic_class: Auto<u32> = "auto", fabric::traffic_class;

    /// The size from which verbs registers a buffer for one transfer instead of copying it. `auto`
    /// measures both ways on the device.
    verbs_register_from: Auto<u32> = "auto", fabric::size;

    /// A libfabric provider, such as `psm3` or `tcp;ofi_rxm`, to try before verbs and TCP, in place of the fabric's own.
    ofi_provider: Option<String> = "", value::provider;

    /// The devices that libfabric may use, such as `cxi1` or `hfi1_0,hfi1_1`. With none, the ranks
    /// of a host share out the best.
    ofi_device: Devices = "", Devices::parse;

    /// The most paths that carry one peer's large messages, up to 8. `auto` takes equally good RDMA
    /// ports, and one TCP link.
    rails: Auto<u32> = "auto", fabric::rails;

    /// How long a verbs path, or an extra TCP rail, may deliver nothing before it is given up.
    /// `auto` is about 4 seconds, or more if an InfiniBand subnet's own timeout calls for it.
    retry_time: Auto<Duration> = "auto", fabric::retry_time;

    /// How many operations may be open at once.
    requests: u32 = "4096", value::count::<1>;

    /// How many peers from outside the job may be connected at once.
    guests: u32 = "256", value::count::<0>;

    /// How many windows this endpoint may have open at once.
    windows: u32 = "1024", value::count::<1>;

    /// How many messages may wait at this endpoint for a receive. Further ones wait at their
    /// senders.
    unmatched_messages: u32 = "16384", value::count::<0>;

    /// Room for the payloads of those messages.
    unmatched_bytes: u32 = "4 MiB", value::size;

    /// The size of the pool of loaned buffers. Its memory is taken as loans first use it.
    loan_bytes: u32 = "64 MiB", value::size;

    /// How a call waits: `adaptive` polls, then yields, then sleeps; `spin` only polls.
    wait: Wait = "adaptive", value::choice;

    /// Who moves transfers and makes links: with `manual`, the program's own calls; with
    /// `background`, also a thread, while the program computes.
    progress: Progress = "manual", value::choice;

    /// The order in which a reduction combines its operands: with `hosts`, those of each host first;
    /// with `ranks`, one that no placement of ranks changes, which may be slower.
    reduction_order: ReductionOrder = "hosts", value::choice;

    /// Whether large messages on one host are copied straight between the processes: `always`,
    /// `never`, or `auto` for whichever way measures faster.
    single_copy: SingleCopy = "auto", value::choice;

    /// How shared-memory links steer the caches: `auto` for what suits the processor, or changes to
    /// that, such as `prefetch=4096, claim=off`. `spinwire tune` finds them.
    cache_hints: HintOverrides = "auto", HintOverrides::parse;

    /// A directory for the socket by which local peers meet, where they share no network
    /// namespace.
    shm_dir: Option<PathBuf> = "", value::path;

    /// The network interfaces at which to listen for TCP, best first, as names or subnets:
    /// `ib0,10.1.0.0/16`. With none, all are used, or only loopback in a job on one host.
    interface: Interfaces = "", Interfaces::parse;

    /// The TCP port to listen on, or a range such as `7000-7063` of which the first free one is
    /// taken. With none, the kernel chooses.
    port: Option<RangeInclusive<u16>> = "", network::ports;

    /// A secret text, of at least 16 characters, that admits peers from outside the job. With none,
    /// the key is random.
    key: Option<Key> = "", network::key;

    /// How long each of a peer's addresses gets to answer before the next is tried.
    connect_timeout: Duration = "5s", value::patience;

    /// How long a peer's host may be silent before the peer counts as lost. It is at least 2
    /// seconds.
    peer_timeout: Duration = "1m", network::peer_timeout;

    /// Where ranks meet if their launcher only numbers them: a directory that all see, or rank 0's
    /// `host:port`. With none, it is `.spinwire` in the home directory.
    rendezvous: Rendezvous = "", Rendezvous::parse;

    /// How long `init` waits for the other ranks of the job.
    start_timeout: Duration = "2m", value::patience;

    /// How long a peer that connects may take to prove that it holds the key.
    handshake_timeout: Duration = "10s", value::patience;

    /// How long closing an endpoint waits to deliver what was sent. With none, it waits for as long
    /// as the peer lives.
    close_timeout: Option<Duration> = "", value::duration_unless_empty;
}
