/* What sets each provider apart, as its source in libfabric has it. NAME chooses the one that
 * strict.c stands in for. */

#define BASIC_MR (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

static const struct habits {
    const char *name, *domains[2];
    uint64_t mode;
    int mr_mode;
    /* It takes its job's UUID as an authorisation key, or else from FI_OPX_UUID. */
    bool takes_key, takes_hex_uuid;
    /* It completes a short send at once, whatever it is asked, and repeats a dropped one only
     * within a later call. */
    bool completes_early;
    /* Its first send to a peer waits for that, and aborts if no answer comes. */
    bool aborts;
    /* It crashes if a peer's RMA arrives while its endpoint closes. */
    bool has_unsafe_rma;
    /* Its domain fails, or is slow, if libfabric started with its memory monitor disabled. */
    bool needs_monitor;
    /* Its wait descriptor works from this version of libfabric; 0 if it never wakes a sleeper. */
    uint32_t wakes_from;
    bool refuses_descriptor, narrows_affinity, sets_multi_ep;
    /* Asked for an older interface, it does without the device's RDMA. */
    uint32_t least_api;
} ALL[] = {
    /* It is also given the strictest rules for memory that any provider has. */
    {"psm3", {"irdma0", "irdma1"}, FI_CONTEXT2, BASIC_MR | FI_MR_LOCAL | FI_MR_ENDPOINT,
     .takes_key = true, .completes_early = true, .aborts = true, .narrows_affinity = true,
     .has_unsafe_rma = true},
    {"psm2", {"hfi1_0", "hfi1_1"}, FI_CONTEXT, 0,
     .takes_key = true, .completes_early = true, .aborts = true, .sets_multi_ep = true,
     .has_unsafe_rma = true},
    {"opx", {"hfi1_0", "hfi1_1"}, FI_CONTEXT2 | FI_ASYNC_IOV, 0,
     .takes_hex_uuid = true, .completes_early = true, .needs_monitor = true},
    {"efa", {"efa_0-rdm", "efa_1-rdm"}, FI_CONTEXT2, BASIC_MR | FI_MR_LOCAL,
     .refuses_descriptor = true, .least_api = FI_VERSION(1, 18)},
    {"cxi", {"cxi0", "cxi1"}, 0, FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT,
     .needs_monitor = true, .wakes_from = FI_VERSION(2, 1)},
};
