/* Groups and collectives, in a job of any size up to MOST. */
#include "check.h"

enum { MOST = 8, ROOM = MOST * (MOST + 1) };

static spw_endpoint *ep;
static spw_group *world;
static uint32_t rank, size, last;

static bool as_request;
static spw_request request;
/* Calls a collective in one of its two forms. */
#define DO(name, ...)                                                                              \
    OK(!as_request ? spw_##name(world, __VA_ARGS__, PATIENCE) : finish(spw_i##name(world, __VA_ARGS__, &request)))

static int finish(int started) { return started == SPW_OK ? spw_wait(ep, request, PATIENCE, NULL) : started; }

static int32_t in[ROOM], out[ROOM];
/* Rank r has r + 1 elements, which start at before(r). */
static size_t counts[MOST], lens[MOST];
static uint32_t before(uint32_t member) { return member * (member + 1) / 2; }

static int32_t given(uint32_t member, uint32_t at) { return (int32_t)(1000 * member + at + 1); }
static int32_t sum(uint32_t members, uint32_t at) { return (int32_t)(1000 * before(members - 1) + members * (at + 1)); }

/* Gives the output, which in place is the input. */
static int32_t *fresh(bool in_place) {
    for (uint32_t at = 0; at < ROOM; at++) in[at] = given(rank, at), out[at] = -1;
    return in_place ? in : out;
}

static void reductions(bool in_place) {
    int32_t *to = fresh(in_place);
    DO(allreduce, in, to, 3, SPW_I32, SPW_SUM);
    CHECK(to[0] == sum(size, 0) && to[2] == sum(size, 2) && out[3] == -1);
    to = fresh(in_place);
    DO(reduce, in, rank == last || in_place ? to : NULL, 3, SPW_I32, SPW_MIN, last);
    CHECK(rank == last ? to[2] == given(0, 2) : in[2] == given(rank, 2));
    to = fresh(in_place);
    DO(scan, in, to, 3, SPW_I32, SPW_SUM);
    CHECK(to[2] == sum(rank + 1, 2));
    to = fresh(in_place);
    DO(reduce_scatter, in, to, 2, SPW_I32, SPW_SUM);
    CHECK(to[1] == sum(size, 2 * rank + 1) && out[2] == -1);
    to = fresh(in_place);
    DO(reduce_scatterv, in, to, counts, SPW_I32, SPW_MAX);
    CHECK(to[rank] == given(last, before(rank) + rank) && out[rank + 1] == -1);
}

static void movements(void) {
    const bool is_root = rank == last;
    fresh(false);
    DO(broadcast, in, 8, last);
    CHECK(in[1] == given(last, 1) && in[2] == given(rank, 2));
    fresh(false);
    DO(gather, in, is_root ? out : NULL, 8, last);
    for (uint32_t from = 0; is_root && from < size; from++) CHECK(out[2 * from + 1] == given(from, 1));
    fresh(false);
    DO(gatherv, in, lens[rank], is_root ? out : NULL, is_root ? lens : NULL, last);
    for (uint32_t from = 0; is_root && from < size; from++) CHECK(out[before(from)] == given(from, 0));
    fresh(false);
    DO(allgatherv, in, out, lens);
    for (uint32_t from = 0; from < size; from++) CHECK(out[before(from)] == given(from, 0));
    fresh(false);
    DO(scatter, is_root ? in : NULL, out, 8, last);
    CHECK(out[1] == given(last, 2 * rank + 1) && out[2] == -1);
    DO(scatterv, is_root ? in : NULL, is_root ? lens : NULL, out, lens[rank], last);
    CHECK(out[rank] == given(last, before(rank) + rank));
    size_t own[MOST];
    for (uint32_t from = 0; from < size; from++) own[from] = lens[rank];
    DO(alltoallv, in, lens, out, own);
    for (uint32_t from = 0; from < size; from++) CHECK(out[from * (rank + 1)] == given(from, before(rank)));
    DO(alltoall, in, in, 4);
    for (uint32_t from = 0; from < size; from++) CHECK(in[from] == given(from, rank));

    /* In place, by the buffer's start and by the member's own block. */
    for (uint32_t offset = 0; offset < 2; offset++) {
        fresh(true);
        DO(allgather, in + offset * rank, in, 4);
        for (uint32_t from = 0; from < size; from++) CHECK(in[from] == given(from, from));
        fresh(true);
        DO(scatter, in, in + offset * rank, 4, last);
        CHECK(in[is_root ? rank : offset * rank] == given(last, rank) && (!is_root || in[0] == given(last, 0)));
    }
}

static void layouts(void) {
    int32_t grid[4][3] = {{0}};
    for (uint32_t row = 0; row < 4; row++) grid[row][1] = given(rank, row);
    /* begin: the manual's example */
    spw_layout column = spw_layout_strided(&grid[0][1], 4, sizeof(int32_t), sizeof grid[0]);
    spw_call call = {.kind = SPW_ALLREDUCE, .type = SPW_I32, .op = SPW_SUM, .in = column, .out = column};
    int code = spw_collective(world, &call, SPW_FOREVER);
    /* end */
    OK(code);
    CHECK(grid[3][1] == sum(size, 3) && grid[3][0] == 0 && grid[2][2] == 0);

    spw_call gather = {.kind = SPW_GATHER, .type = SPW_I32, .out_counts = counts};
    gather.in = spw_layout_strided(in, rank + 1, 4, 8);
    if (rank == 0) gather.out = spw_layout_contiguous(out, 4 * before(size));
    fresh(false);
    DO(collective, &gather);
    CHECK(rank != 0 || out[before(size) - 1] == given(last, 2 * last));
}

static void types(void) {
#define REDUCES(type, T, op, one, expected)                                                           \
    do {                                                                                           \
        T value[2] = {one, one};                                                                   \
        OK(spw_allreduce(world, value, value, type >= SPW_COMPLEX_F32 ? 1 : 2, type, op, PATIENCE)); \
        CHECK(value[0] == (T)(expected) && value[1] == (T)(expected));                             \
    } while (0)
    REDUCES(SPW_I8, int8_t, SPW_MIN, rank == last ? -1 : 1, -1);
    REDUCES(SPW_U16, uint16_t, SPW_MAX, rank == last ? 65535 : 1, 65535);
    REDUCES(SPW_U64, uint64_t, SPW_XOR, UINT64_C(1) << rank, (1 << size) - 1);
    REDUCES(SPW_F16, uint16_t, SPW_PRODUCT, 0x3c00, 0x3c00);
    REDUCES(SPW_BF16, uint16_t, SPW_PRODUCT, 0x3f80, 0x3f80);
    REDUCES(SPW_F32, float, SPW_SUM, 0.5f, size / 2.0);
    REDUCES(SPW_F64, double, SPW_AVERAGE, rank, last / 2.0);
    REDUCES(SPW_COMPLEX_F64, double, SPW_SUM, 1, size);
}

static void mistakes(void) {
#define REFUSED(words, call) FAILS(SPW_ERR_INVALID_ARGUMENT, words, call)
    size_t huge[MOST] = {SIZE_MAX, 2};
    spw_call blank = {0}, later = {.kind = SPW_BARRIER, .reserved = {0, 1}};
    REFUSED("`group`", spw_group_barrier(NULL, 0));
    REFUSED("`request`", spw_group_ibarrier(world, NULL));
    REFUSED("`type`", spw_allreduce(world, in, out, 1, SPW_SUM, SPW_I32, 0));
    REFUSED("`op`", spw_allreduce(world, in, out, 1, SPW_I32, 0, 0));
    REFUSED("`kind`", spw_collective(world, &blank, 0));
    REFUSED("`reserved`", spw_collective(world, &later, 0));
    REFUSED("not defined", spw_allreduce(world, in, out, 1, SPW_F32, SPW_XOR, 0));
    REFUSED("`out`", spw_allreduce(world, in, NULL, 1, SPW_I32, SPW_SUM, 0));
    REFUSED("cannot exist", spw_allreduce(world, in, out, SIZE_MAX / 4 + 2, SPW_I32, SPW_SUM, 0));
    REFUSED("cannot exist", spw_allgather(world, in, out, SIZE_MAX / 2 + 2, 0));
    REFUSED("cannot exist", spw_allgatherv(world, in, out, huge, 0));
    REFUSED("`lens`", spw_allgatherv(world, in, out, NULL, 0));
    REFUSED("overlap", spw_allreduce(world, in, in + 1, 2, SPW_I32, SPW_SUM, 0));
    REFUSED("overlap", spw_allgather(world, in + 1, in, 8, 0));
    REFUSED("root", spw_gather(world, in, out, 4, size, 0));
    CHECK(!spw_world(NULL) && spw_group_size(NULL) == 0 && spw_group_rank(NULL) == SPW_ANY_SOURCE);
    spw_group_free(NULL);
    spw_group_free(world);
    OK(spw_group_barrier(world, PATIENCE));
    OK(finish(spw_group_ibarrier(world, &request)));
}

static void messages(spw_group *group) {
    const uint32_t own = spw_group_rank(group), right = (own + 1) % size, left = (own + last) % size;
    uint32_t got = MOST;
    spw_status status;
    spw_request send;
    OK(spw_group_send(group, right, 5, &own, 4, PATIENCE));
    OK(spw_group_probe(group, SPW_ANY_SOURCE, 5, 0, PATIENCE, &status));
    CHECK(is_status(status, left, 5, 4));
    GIVES(SPW_PENDING, spw_try_probe(ep, SPW_ANY_SOURCE, 0, SPW_ANY_TAG, NULL));
    OK(spw_group_recv(group, left, 0, SPW_ANY_TAG, &got, 4, PATIENCE, &status));
    CHECK(got == left && is_status(status, left, 5, 4));
    OK(spw_group_sendrecv(group, left, 6, &own, 4, right, 6, 0, &got, 4, PATIENCE, &status));
    CHECK(got == right && is_status(status, right, 6, 4));
    OK(spw_group_irecv(group, left, 7, 0, &got, 4, &request));
    OK(spw_group_isend(group, right, 7, &own, 4, &send));
    OK(spw_wait(ep, request, PATIENCE, &status));
    CHECK(got == left && is_status(status, left, 7, 4));
    OK(spw_wait(ep, send, PATIENCE, NULL));
    FAILS(SPW_ERR_INVALID_RANK, "no rank", spw_group_send(group, size, 0, NULL, 0, 0));
}

/* Gives a group, for use after the endpoint's end. */
static spw_group *groups(void) {
    spw_group *reversed, *some, *shrunk;
    uint32_t members[MOST];
    char text[400];
    OK(spw_group_split(world, 0, -(int64_t)rank, PATIENCE, &reversed));
    CHECK(spw_group_rank(reversed) == last - rank && spw_group_size(reversed) == size);
    REFUSED("room", spw_group_members(reversed, members, last));
    OK(spw_group_members(reversed, members, size));
    CHECK(members[0] == last && members[last] == 0);
    OK(spw_group_explain(reversed, text, sizeof text, NULL));
    CHECK(*text);
    messages(reversed);

    OK(spw_group_split(world, rank ? SPW_NO_COLOR : 9, 0, PATIENCE, &some));
    CHECK(rank ? !some : spw_group_size(some) == 1);
    spw_group_free(some);

    OK(spw_group_subgroup(world, members, size, PATIENCE, &some));
    CHECK(spw_group_rank(some) == last - rank);
    if (size > 1) GIVES(SPW_ERR_MISMATCH, spw_allreduce(some, in, out, 1 + !rank, SPW_I32, SPW_SUM, PATIENCE));
    OK(spw_group_barrier(world, PATIENCE));
    OK(spw_group_shrink(reversed, PATIENCE, &shrunk));
    GIVES(SPW_ERR_BROKEN, spw_group_barrier(reversed, PATIENCE));
    spw_group_free(reversed);
    spw_group_free(some);
    OK(spw_group_barrier(shrunk, PATIENCE));
    CHECK(spw_group_size(shrunk) == size);
    return shrunk;
}

int main(void) {
    OK(spw_init(NULL, &ep));
    world = spw_world(ep);
    rank = spw_group_rank(world), size = spw_group_size(world), last = size - 1;
    CHECK(rank == spw_rank(ep) && size == spw_size(ep) && size <= MOST);
    for (uint32_t member = 0; member < size; member++) counts[member] = member + 1, lens[member] = 4 * counts[member];
    for (int form = 0; form < 2; form++) {
        as_request = form;
        reductions(false);
        reductions(true);
        movements();
        layouts();
    }
    types();
    mistakes();
    spw_group *kept = groups();

    const pid_t child = fork();
    if (child == 0) {
        GIVES(SPW_ERR_FORKED, spw_group_barrier(world, 0));
        spw_group_free(kept);
        _exit(0);
    }
    expect_clean_exit(child);
    OK(spw_group_barrier(kept, PATIENCE));
    OK(spw_barrier(ep, PATIENCE));
    OK(spw_finalize(ep));
    GIVES(SPW_ERR_CLOSED, spw_group_barrier(kept, 0));
    spw_group_free(kept);
    return 0;
}
