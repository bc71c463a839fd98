/* The traffic patterns. Every rank runs the same function; rank 0 holds the clock. */
#ifndef CASES_H
#define CASES_H

#include <stdbool.h>
#include <stddef.h>

/* The cases that count take the tags below these. */
enum { MAX_COUNT = 100000, DATA_TAG = MAX_COUNT, REPLY_TAG, CONTROL_TAG };

typedef struct {
    unsigned char *outgoing, *incoming;
    size_t size;  /* bytes in a message */
    size_t count; /* of receives, messages or ranks, where the case's size is that */
} workload;

typedef struct {
    const char *name;
    /* Runs the pattern `repeats` times and returns the number of messages that counts as. */
    size_t (*run)(const workload *work, size_t repeats);
    /* Untimed, and optional. */
    void (*before)(const workload *work), (*after)(const workload *work);
    bool size_is_count;
    bool is_for_all_ranks;
    bool has_percentiles;
} bench_case;

/* NULL if there is none. */
const bench_case *find_case(const char *name);
const bench_case *find_one_sided_case(const char *name);
const bench_case *find_strided_case(const char *name);
const bench_case *find_collective_case(const char *name);
const bench_case *find_heat_case(const char *name);

#endif
