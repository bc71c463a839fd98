/* The traffic patterns. Both ranks run the same function; rank 0 holds the clock. */
#ifndef CASES_H
#define CASES_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_DEPTH = 4000, DATA_TAG = MAX_DEPTH, REPLY_TAG, CONTROL_TAG };

typedef struct {
    unsigned char *outgoing, *incoming;
    size_t size; /* bytes in a message, or the number of posted receives */
} workload;

typedef struct {
    const char *name;
    /* Runs the pattern `repeats` times and returns the number of messages that counts as. */
    size_t (*run)(const workload *work, size_t repeats);
    bool size_is_depth;
    bool has_percentiles;
} bench_case;

/* NULL if there is none. */
const bench_case *find_case(const char *name);

#endif
