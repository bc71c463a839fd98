/* A whole program: heat spreads over a square plate from its top edge, by Jacobi steps until it has
 * nearly settled. The plate is cut into four blocks and each rank has two on a diagonal, so that every
 * step exchanges rows and columns both ways, and then sums a residual. */
#define _GNU_SOURCE 1
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cases.h"
#include "messaging.h"

#ifdef HAS_COLLECTIVES
static const double HOT = 100;

/* Squares of cells inside a border, which is the plate's edge or a halo. */
typedef struct {
    double *now, *next;
    size_t side;
} block;

/* The upper and the lower one. */
static block blocks[2];
static double *columns_out, *columns_in;
static size_t steps;
static float residual;

static double *doubles(size_t count) {
    double *memory = (double *)calloc(count, sizeof *memory);
    if (!memory) fail("no memory for %zu cells", count);
    return memory;
}

static block new_block(size_t side) {
    size_t cells = (side + 2) * (side + 2);
    block made = {doubles(cells), doubles(cells), side};
    return made;
}

static void free_block(block *it) {
    free(it->now);
    free(it->next);
}

static double *cell(const block *it, size_t row, size_t column) {
    return it->now + row * (it->side + 2) + column;
}

static void reset(block *it, double top) {
    size_t width = it->side + 2;
    for (size_t at = 0; at < width * width; at++) it->now[at] = it->next[at] = at < width ? top : 0;
}

/* Gives the sum of the changes. */
static double relax(block *it) {
    size_t width = it->side + 2;
    double *now = it->now, *next = it->next, change = 0;
    for (size_t row = 1; row <= it->side; row++)
        for (size_t at = row * width + 1; at < (row + 1) * width - 1; at++) {
            next[at] = (now[at - width] + now[at + width] + now[at - 1] + now[at + 1]) / 4;
            change += fabs(next[at] - now[at]);
        }
    it->now = next;
    it->next = now;
    return change;
}

static bool is_on_left(int level) { return level == own_rank; }

static void exchange_halos(size_t side) {
    enum { ROW_TAG = 0, COLUMN_TAG = 2 };
    request requests[8], *next = requests;
    size_t bytes = side * sizeof(double);
    for (int level = 0; level < 2; level++) {
        double *halo = cell(&blocks[level], level ? 0 : side + 1, 1);
        post_receive(EXACT, ROW_TAG + !level, halo, bytes, next++);
        post_receive(EXACT, COLUMN_TAG + level, columns_in + level * side, bytes, next++);
    }
    for (int level = 0; level < 2; level++) {
        double *packed = columns_out + level * side;
        for (size_t row = 0; row < side; row++)
            packed[row] = *cell(&blocks[level], row + 1, is_on_left(level) ? side : 1);
        post_send(ROW_TAG + level, cell(&blocks[level], level ? 1 : side, 1), bytes, next++);
        post_send(COLUMN_TAG + level, packed, bytes, next++);
    }
    wait_for_all(requests, 8);
    for (int level = 0; level < 2; level++)
        for (size_t row = 0; row < side; row++)
            *cell(&blocks[level], row + 1, is_on_left(level) ? side + 1 : 0) =
                columns_in[level * side + row];
}

/* The plate has settled once it takes in less than a degree for each cell of its hot edge. */
static size_t solve(const workload *work, size_t repeats) {
    for (size_t i = 0; i < repeats; i++) {
        reset(&blocks[0], HOT);
        reset(&blocks[1], 0);
        steps = 0;
        do {
            exchange_halos(work->count);
            float own = (float)(relax(&blocks[0]) + relax(&blocks[1]));
            sum_on_all(&own, &residual, 1);
            steps++;
        } while (residual > 2 * (float)work->count);
    }
    return repeats;
}

static void begin(const workload *work) {
    for (int level = 0; level < 2; level++) blocks[level] = new_block(work->count);
    columns_out = doubles(2 * work->count);
    columns_in = doubles(2 * work->count);
}

/* One process that has the whole plate must come to the very same cells. */
static void check(size_t side) {
    block plate = new_block(2 * side);
    reset(&plate, HOT);
    double change = 0;
    for (size_t step = 0; step < steps; step++) change = relax(&plate);
    if (!(fabs(change - residual) < 1e-5 * change)) fail("the residual is %g, not %g", residual, change);
    for (int level = 0; level < 2; level++)
        for (size_t row = 1; row <= side; row++) {
            double *right = cell(&plate, level * side + row, is_on_left(level) ? 1 : side + 1);
            if (memcmp(cell(&blocks[level], row, 1), right, side * sizeof *right) != 0)
                fail("the heat in row %zu is wrong", level * side + row);
        }
    free_block(&plate);
}

static void end(const workload *work) {
    check(work->count);
    for (int level = 0; level < 2; level++) free_block(&blocks[level]);
    free(columns_out);
    free(columns_in);
}

const bench_case *find_heat_case(const char *name) {
    static const bench_case HEAT = {
        .name = "heat", .run = solve, .before = begin, .after = end, .size_is_count = true};
    return strcmp(name, HEAT.name) == 0 ? &HEAT : NULL;
}
#else
const bench_case *find_heat_case(const char *name) {
    (void)name;
    return NULL;
}
#endif
