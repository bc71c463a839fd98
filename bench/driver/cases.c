#define _GNU_SOURCE 1
#include "cases.h"

#include <string.h>

#include "messaging.h"

enum { WINDOW = 64 };

static request requests[MAX_COUNT];
static uint64_t slots[MAX_COUNT];

static size_t latency(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        if (own_rank == 0) send_now(DATA_TAG, work->outgoing, work->size);
        receive_now(DATA_TAG, work->incoming, work->size);
        if (own_rank == 1) send_now(DATA_TAG, work->outgoing, work->size);
    }
    return 2 * repeats;
}

static void read_all(const unsigned char *bytes, size_t size, unsigned char stamp) {
    /* Equal to itself one byte on means all equal; libc's memcmp reads at the CPU's full width. */
    if (size && (bytes[0] != stamp || memcmp(bytes, bytes + 1, size - 1) != 0))
        fail("a message of %zu bytes arrived damaged", size);
}

#ifdef WITH_LOANS
static void write_and_send(const workload *work, unsigned char stamp) {
    memset(begin_send(work->size), stamp, work->size);
    end_send(DATA_TAG);
}

static void receive_and_read(const workload *work, unsigned char stamp) {
    read_all((const unsigned char *)begin_receive(DATA_TAG), work->size, stamp);
    end_receive();
}
#else
static void write_and_send(const workload *work, unsigned char stamp) {
    memset(work->outgoing, stamp, work->size);
    send_now(DATA_TAG, work->outgoing, work->size);
}

static void receive_and_read(const workload *work, unsigned char stamp) {
    receive_now(DATA_TAG, work->incoming, work->size);
    read_all(work->incoming, work->size, stamp);
}
#endif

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
    return match_at_depth(work->count, repeats, false);
}

static size_t deep_wild(const workload *work, size_t repeats) {
    return match_at_depth(work->count, repeats, true);
}

static void post_bystanders(const workload *work) {
    for (size_t tag = 0; tag < work->count; tag++)
        post_receive(EXACT, (int)tag, &slots[tag], sizeof slots[tag], &requests[tag]);
}

static void match_bystanders(const workload *work) {
    for (uint64_t tag = 0; tag < work->count; tag++) send_now((int)tag, &tag, sizeof tag);
    wait_for_all(requests, work->count);
}

static void send_backlog(const workload *work) {
    for (size_t tag = 0; tag < work->count; tag++) {
        slots[tag] = tag;
        post_send((int)tag, &slots[tag], sizeof slots[tag], &requests[tag]);
    }
}

static void receive_backlog(const workload *work) {
    for (uint64_t tag = 0, got; tag < work->count; tag++) {
        receive_now((int)tag, &got, sizeof got);
        if (got != tag) fail("receive %zu matched the wrong message", (size_t)tag);
    }
}

static void clear_backlogs(const workload *work) {
    receive_backlog(work);
    wait_for_all(requests, work->count);
}

/* The receiver first wants a message that is sent last, so the whole backlog builds up. */
static size_t drain(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        if (own_rank == 0) {
            send_backlog(work);
            send_now(DATA_TAG, NULL, 0);
            wait_for_all(requests, work->count);
        } else {
            receive_now(DATA_TAG, NULL, 0);
            receive_backlog(work);
        }
        acknowledge();
    }
    return work->count * repeats;
}

static size_t fan_in(const workload *work, size_t repeats) {
    size_t window = WINDOW * (size_t)(job_size - 1);
    for (size_t i = 0; i < repeats; i++) {
        if (own_rank == 0) {
            for (size_t at = 0; at < window; at++)
                post_receive(FROM_ANY_SOURCE, DATA_TAG, &slots[at], work->size, &requests[at]);
            wait_for_all(requests, window);
            for (peer = 1; peer < job_size; peer++) send_now(REPLY_TAG, NULL, 0);
        } else {
            post_sends(work, requests);
            wait_for_all(requests, WINDOW);
            receive_now(REPLY_TAG, NULL, 0);
        }
    }
    return window * repeats;
}

static void pass_token(const workload *work) {
    peer = (own_rank + 1) % job_size;
    send_now(DATA_TAG, work->outgoing, work->size);
}

static size_t ring(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        if (own_rank == 0) pass_token(work);
        peer = (own_rank + job_size - 1) % job_size;
        receive_now(DATA_TAG, work->incoming, work->size);
        if (own_rank != 0) pass_token(work);
    }
    return (size_t)job_size * repeats;
}

static const bench_case CASES[] = {
    {.name = "latency", .run = latency, .has_percentiles = true},
    {.name = "used", .run = used},
    {.name = "rate", .run = stream},
    {.name = "bandwidth", .run = stream},
    {.name = "bidirectional", .run = bidirectional},
    {.name = "deep", .run = deep, .size_is_count = true},
    {.name = "deep-wild", .run = deep_wild, .size_is_count = true},
    {.name = "idle", .run = latency, .size_is_count = true},
    {.name = "posted", .run = latency, .before = post_bystanders, .after = match_bystanders,
     .size_is_count = true},
    {.name = "unmatched", .run = latency, .before = send_backlog, .after = clear_backlogs,
     .size_is_count = true},
    {.name = "drain", .run = drain, .size_is_count = true},
    {.name = "fan-in", .run = fan_in, .size_is_count = true, .is_for_all_ranks = true},
    {.name = "ring", .run = ring, .size_is_count = true, .is_for_all_ranks = true},
};

const bench_case *find_case(const char *name) {
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++)
        if (strcmp(CASES[i].name, name) == 0) return &CASES[i];
    const bench_case *found = find_strided_case(name);
    if (!found) found = find_collective_case(name);
    if (!found) found = find_heat_case(name);
    return found ? found : find_one_sided_case(name);
}
