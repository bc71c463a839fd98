#include "cases.h"

#include <string.h>

#include "messaging.h"

enum { WINDOW = 64 };

static request requests[MAX_DEPTH];

static size_t latency(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        if (own_rank == 0) send_now(DATA_TAG, work->outgoing, work->size);
        receive_now(DATA_TAG, work->incoming, work->size);
        if (own_rank == 1) send_now(DATA_TAG, work->outgoing, work->size);
    }
    return 2 * repeats;
}

static void write_and_send(const workload *work, unsigned char stamp) {
    memset(work->outgoing, stamp, work->size);
    send_now(DATA_TAG, work->outgoing, work->size);
}

static void receive_and_read(const workload *work, unsigned char stamp) {
    receive_now(DATA_TAG, work->incoming, work->size);
    /* Equal to itself one byte on means all equal; libc's memcmp reads at the CPU's full width. */
    if (work->size && (work->incoming[0] != stamp ||
                       memcmp(work->incoming, work->incoming + 1, work->size - 1) != 0))
        fail("a message of %zu bytes arrived damaged", work->size);
}

static size_t used(const workload *work, size_t repeats) {
    static unsigned char stamp;
    for (size_t i = 0; i < repeats; i++) {
        stamp++;
        if (own_rank == 0) write_and_send(work, stamp);
        receive_and_read(work, stamp);
        if (own_rank == 1) write_and_send(work, stamp);
    }
    return 2 * repeats;
}

/* As in the OSU tests, all the messages of a window share one buffer. */
static void post_sends(const workload *work, request *out) {
    for (size_t i = 0; i < WINDOW; i++) post_send(DATA_TAG, work->outgoing, work->size, &out[i]);
}

static void post_receives(const workload *work, request *out) {
    for (size_t i = 0; i < WINDOW; i++)
        post_receive(EXACT, DATA_TAG, work->incoming, work->size, &out[i]);
}

static void acknowledge(void) {
    if (own_rank == 0)
        receive_now(REPLY_TAG, NULL, 0);
    else
        send_now(REPLY_TAG, NULL, 0);
}

static size_t stream(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        if (own_rank == 0)
            post_sends(work, requests);
        else
            post_receives(work, requests);
        wait_for_all(requests, WINDOW);
        acknowledge();
    }
    return WINDOW * repeats;
}

static size_t bidirectional(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        post_receives(work, requests);
        post_sends(work, requests + WINDOW);
        wait_for_all(requests, 2 * WINDOW);
    }
    acknowledge();
    return 2 * WINDOW * repeats;
}

static void send_last_first(size_t depth) {
    acknowledge();
    for (uint64_t tag = depth; tag-- > 0;) send_now((int)tag, &tag, sizeof tag);
}

/* With wildcards, every other receive takes any source. */
static void receive_at_depth(size_t depth, bool wildcards) {
    static uint64_t slots[MAX_DEPTH];
    for (size_t tag = 0; tag < depth; tag++) {
        matching how = wildcards && tag % 2 ? FROM_ANY_SOURCE : EXACT;
        slots[tag] = UINT64_MAX;
        post_receive(how, (int)tag, &slots[tag], sizeof slots[tag], &requests[tag]);
    }
    acknowledge();
    wait_for_all(requests, depth);
    for (size_t tag = 0; tag < depth; tag++)
        if (slots[tag] != tag) fail("receive %zu of %zu matched the wrong message", tag, depth);
}

static size_t match_at_depth(size_t depth, size_t repeats, bool wildcards) {
    for (size_t i = 0; i < repeats; i++) {
        if (own_rank == 0)
            send_last_first(depth);
        else
            receive_at_depth(depth, wildcards);
    }
    acknowledge();
    return depth * repeats;
}

static size_t deep(const workload *work, size_t repeats) {
    return match_at_depth(work->size, repeats, false);
}

static size_t deep_wild(const workload *work, size_t repeats) {
    return match_at_depth(work->size, repeats, true);
}

static const bench_case CASES[] = {
    {.name = "latency", .run = latency, .has_percentiles = true},
    {.name = "used", .run = used},
    {.name = "rate", .run = stream},
    {.name = "bandwidth", .run = stream},
    {.name = "bidirectional", .run = bidirectional},
    {.name = "deep", .run = deep, .size_is_depth = true},
    {.name = "deep-wild", .run = deep_wild, .size_is_depth = true},
};

const bench_case *find_case(const char *name) {
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++)
        if (strcmp(CASES[i].name, name) == 0) return &CASES[i];
    return NULL;
}
