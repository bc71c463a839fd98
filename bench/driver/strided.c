/* The case in which a column of a square array of doubles goes back and forth. */
#define _GNU_SOURCE 1
#include <stdlib.h>
#include <string.h>

#include "cases.h"
#include "messaging.h"

#ifdef HAS_COLUMNS
/* As in a halo exchange, the column that is sent is not the one that is received into. */
static double *grid, *edge, *halo;
static column shape;
static double stamp;

static void begin(const workload *work) {
    size_t side = work->count, bytes = side * side * sizeof *grid;
    grid = (double *)aligned_alloc(4096, (bytes / 4096 + 1) * 4096);
    if (!grid) fail("no memory for %zu bytes", bytes);
    memset(grid, 0, bytes);
    halo = grid;
    edge = grid + side - 1;
    describe_column(side, side, &shape);
}

static void end(const workload *work) {
    for (size_t at = 0; at < work->count * work->count; at++)
        if (grid[at] != 0 && at % work->count != 0 && at % work->count != work->count - 1)
            fail("a column was written beside its place");
    forget_column(&shape);
    free(grid);
}

static void write_and_send(size_t side) {
    for (size_t row = 0; row < side; row++) edge[row * side] = stamp + (double)row;
    send_column(DATA_TAG, edge, &shape);
}

static void receive_and_read(size_t side) {
    receive_column(DATA_TAG, halo, &shape);
    bool is_right = true;
    for (size_t row = 0; row < side; row++) is_right &= halo[row * side] == stamp + (double)row;
    if (!is_right) fail("a column of %zu arrived damaged", side);
}

static size_t bounce(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        stamp++;
        if (own_rank == 0) write_and_send(work->count);
        receive_and_read(work->count);
        if (own_rank == 1) write_and_send(work->count);
    }
    return 2 * repeats;
}

const bench_case *find_strided_case(const char *name) {
    static const bench_case COLUMN = {
        .name = "column", .run = bounce, .before = begin, .after = end, .size_is_count = true};
    return strcmp(name, COLUMN.name) == 0 ? &COLUMN : NULL;
}
#else
const bench_case *find_strided_case(const char *name) {
    (void)name;
    return NULL;
}
#endif
