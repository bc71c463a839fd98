/* The collectives, on floats. Every input is written before each call, and every output checked after. */
#define _GNU_SOURCE 1
#include <stdlib.h>
#include <string.h>

#include "cases.h"
#include "messaging.h"

#if defined(HAS_COLLECTIVES) || defined(HAS_SUMS)
/* A cache line at a time, so that these loops hide little of a library's time. */
typedef uint32_t lanes __attribute__((vector_size(16), aligned(4), may_alias));
enum { LINE = 4 * sizeof(lanes) / sizeof(float) };

/* Each has a block of `count` floats, or one for every rank. */
static float *input, *output;
static size_t count;
static int stamp;

static float *blocks(size_t ranks) {
    size_t bytes = ranks * count * sizeof(float);
    void *memory = aligned_alloc(4096, (bytes / 4096 + 1) * 4096);
    if (!memory) fail("no memory for %zu bytes", bytes);
    return (float *)memset(memory, 0xff, bytes);
}

static void begin(const workload *work) {
    count = work->size / sizeof(float);
    if (count * sizeof(float) != work->size) fail("%zu bytes are not whole floats", work->size);
    input = blocks((size_t)job_size);
    output = blocks((size_t)job_size);
}

static void end(const workload *work) {
    (void)work;
    free(input);
    free(output);
}

/* Small, so that every sum is exact in any order. */
static void next_stamp(void) { stamp = (stamp + 1) % 4096; }

static lanes in_every_lane(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    lanes all = {bits, bits, bits, bits};
    return all;
}

static void write_block(float *block, int value) {
    const lanes all = in_every_lane((float)value);
    const size_t length = count;
    size_t at = 0;
    for (; at + LINE <= length; at += LINE) {
        lanes *line = (lanes *)(block + at);
        line[0] = line[1] = line[2] = line[3] = all;
    }
    for (; at < length; at++) block[at] = (float)value;
}

static void check_block(const float *block, int value) {
    const lanes all = in_every_lane((float)value);
    lanes wrong = {0, 0, 0, 0};
    size_t at = 0;
    for (; at + LINE <= count; at += LINE) {
        const lanes *line = (const lanes *)(block + at);
        wrong |= (line[0] ^ all) | (line[1] ^ all) | (line[2] ^ all) | (line[3] ^ all);
    }
    bool is_right = !(wrong[0] | wrong[1] | wrong[2] | wrong[3]);
    for (; at < count; at++) is_right &= block[at] == (float)value;
    if (!is_right) fail("a collective of %zu floats gave a wrong result", count);
}

static size_t allreduce(const workload *work, size_t repeats) {
    (void)work;
    for (size_t i = 0; i < repeats; i++) {
        next_stamp();
        write_block(input, stamp + own_rank);
        sum_on_all(input, output, count);
        check_block(output, job_size * stamp + job_size * (job_size - 1) / 2);
    }
    return repeats;
}

#ifdef HAS_COLLECTIVES
/* With one root, the root could run ahead, and this would time a stream. */
static size_t broadcast(const workload *work, size_t repeats) {
    static int root;
    for (size_t i = 0; i < repeats; i++) {
        next_stamp();
        if (++root == job_size) root = 0;
        if (own_rank == root) write_block(output, stamp);
        broadcast_from(root, output, work->size);
        if (own_rank != root) check_block(output, stamp);
    }
    return repeats;
}

static size_t allgather(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        next_stamp();
        write_block(input, stamp + own_rank);
        gather_on_all(input, output, work->size);
        for (int from = 0; from < job_size; from++) check_block(output + from * count, stamp + from);
    }
    return repeats;
}

static size_t alltoall(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        next_stamp();
        for (int to = 0; to < job_size; to++)
            write_block(input + to * count, stamp + own_rank * job_size + to);
        exchange_with_all(input, output, work->size);
        for (int from = 0; from < job_size; from++)
            check_block(output + from * count, stamp + from * job_size + own_rank);
    }
    return repeats;
}
#endif

static size_t barrier(const workload *work, size_t repeats) {
    (void)work;
    for (size_t i = 0; i < repeats; i++) meet_all();
    return repeats;
}

#define COLLECTIVE(text, function, counts_ranks)                                                   \
    {.name = text, .run = function, .before = begin, .after = end, .size_is_count = counts_ranks,  \
     .is_for_all_ranks = true}

static const bench_case CASES[] = {
    COLLECTIVE("allreduce", allreduce, false),
    COLLECTIVE("allreduce-ranks", allreduce, true),
    COLLECTIVE("barrier", barrier, true),
#ifdef HAS_COLLECTIVES
    COLLECTIVE("broadcast", broadcast, false),
    COLLECTIVE("allgather", allgather, false),
    COLLECTIVE("alltoall", alltoall, false),
#endif
};

const bench_case *find_collective_case(const char *name) {
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++)
        if (strcmp(CASES[i].name, name) == 0) return &CASES[i];
    return NULL;
}
#else
const bench_case *find_collective_case(const char *name) {
    (void)name;
    return NULL;
}
#endif
