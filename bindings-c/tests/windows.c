/* Each of two ranks uses the other's windows, or a lone rank its own. */
#include "check.h"

#define BOTH (SPW_READ | SPW_WRITE)
#define REFUSES(words, call) FAILS(SPW_ERR_INVALID_ARGUMENT, words, call)

static spw_endpoint *ep;
static uint32_t rank, peer;
static bool allocates;
static spw_request request;

/* Our window, and the peer's like it. */
typedef struct {
    void *base;
    spw_window *window;
    spw_key peers_key;
    spw_remote *remote;
} Pair;

static void meet(void) { OK(spw_barrier(ep, PATIENCE)); }

static Pair open_pair(size_t len, unsigned rights) {
    Pair pair;
    spw_key key;
    if (allocates) {
        OK(spw_window_allocate(ep, len, rights, &pair.base, &pair.window));
        CHECK((uintptr_t)pair.base % 4096 == 0);
    } else {
        pair.base = len ? calloc(len, 1) : NULL;
        OK(spw_expose(ep, pair.base, len, rights, &pair.window));
    }
    OK(spw_window_key(pair.window, &key));
    OK(spw_sendrecv(ep, peer, 1, &key, sizeof key, peer, 1, 0, &pair.peers_key, sizeof key,
                    PATIENCE, NULL));
    OK(spw_attach(ep, peer, &pair.peers_key, PATIENCE, &pair.remote));
    CHECK(spw_remote_len(pair.remote) == len);
    meet();
    return pair;
}

static void close_window(Pair *pair) {
    spw_window_close(pair->window);
    if (!allocates) free(pair->base);
}

static void close_pair(Pair *pair) {
    meet();
    spw_detach(pair->remote);
    close_window(pair);
}

static bool is_zero(const void *bytes, size_t len) {
    for (size_t at = 0; at < len; at++)
        if (((const unsigned char *)bytes)[at]) return false;
    return true;
}

/* Waits for the request that a call has just started. */
static spw_status awaited(int code) {
    spw_status status;
    OK(code);
    OK(spw_wait(ep, request, PATIENCE, &status));
    CHECK(status.source == peer);
    return status;
}

static void put_and_get(size_t len) {
    Pair pair = open_pair(len + 3, BOTH);
    unsigned char *base = pair.base, *got = new_pattern(len, 99);
    unsigned char *first = new_pattern(len, rank), *second = new_pattern(len, rank + 5);
    OK(spw_put(pair.remote, 3, first, len, PATIENCE));
    OK(spw_flush(pair.remote, PATIENCE));
    CHECK(awaited(spw_iget(pair.remote, 3, got, len, &request)).len == len);
    meet();
    CHECK(is_zero(base, 3) && has_pattern(base + 3, len, peer) && has_pattern(got, len, rank));
    meet();

    spw_request requests[2];
    OK(spw_iput(pair.remote, 0, second, len, &requests[0]));
    OK(spw_iflush(pair.remote, &requests[1]));
    OK(spw_wait_all(ep, requests, 2, PATIENCE, NULL, NULL));
    OK(spw_get(pair.remote, 0, got, len, PATIENCE));
    meet();
    CHECK(has_pattern(base, len, peer + 5) && has_pattern(got, len, rank + 5));
    close_pair(&pair);
    free(first), free(second), free(got);
}

static void signals(void) {
    Pair pair = open_pair(32, SPW_WRITE);
    const char *base = pair.base;
    uint64_t value;
    OK(spw_put_signal(pair.remote, 16, "first", 6, 0, 7, PATIENCE));
    OK(spw_window_wait(pair.window, peer, 0, 5, PATIENCE, &value));
    CHECK(value == 7 && strcmp(base + 16, "first") == 0);
    awaited(spw_iput_signal(pair.remote, 24, "second", 7, 8, 1, &request));
    OK(spw_window_wait(pair.window, SPW_ANY_SOURCE, 8, 1, PATIENCE, NULL));
    CHECK(strcmp(base + 24, "second") == 0);
    FAILS(SPW_ERR_TIMEOUT, "signal", spw_window_wait(pair.window, peer, 0, 8, MILLISECOND, &value));
    close_pair(&pair);
}

static void ranges(void) {
    Pair pair = open_pair(8, BOTH);
    const spw_range even[] = {{.offset = 0, .start = 6, .len = 2}, {4, 2, 2}};
    const spw_range odd[] = {{2, 4, 2}, {6, 0, 2}};
    char got[] = "........";
    OK(spw_put_ranges(pair.remote, even, 2, "abcdefgh", 8, PATIENCE));
    CHECK(awaited(spw_iput_ranges(pair.remote, odd, 2, "ABCDEFGH", 8, &request)).len == 4);
    OK(spw_put_ranges(pair.remote, NULL, 0, NULL, 0, PATIENCE));
    OK(spw_flush(pair.remote, PATIENCE));
    OK(spw_get_ranges(pair.remote, even, 2, got, 8, PATIENCE));
    CHECK(strcmp(got, "..cd..gh") == 0);
    awaited(spw_iget_ranges(pair.remote, odd, 2, got, 8, &request));
    CHECK(strcmp(got, "ABcdEFgh") == 0);
    meet();
    CHECK(memcmp(pair.base, "ghEFcdAB", 8) == 0);
    close_pair(&pair);
}

/* Each gives the old value at its own width. */
static void atomics(void) {
    Pair pair = open_pair(16, BOTH);
    spw_remote *remote = pair.remote;
    const uint64_t high = UINT64_C(1) << 40;
    uint64_t wide;
    OK(spw_fetch_add(remote, 0, high, PATIENCE, NULL));
    OK(spw_fetch_add(remote, 0, 1, PATIENCE, &wide));
    CHECK(wide == high);
    OK(spw_swap(remote, 0, high + 2, PATIENCE, &wide));
    CHECK(wide == high + 1);
    OK(spw_compare_swap(remote, 0, 2, 9, PATIENCE, NULL));
    OK(spw_compare_swap(remote, 0, high + 2, high + 3, PATIENCE, &wide));
    CHECK(wide == high + 2);
    awaited(spw_ifetch_add(remote, 0, 1, &wide, &request));
    CHECK(wide == high + 3);
    awaited(spw_iswap(remote, 0, high + 5, &wide, &request));
    CHECK(wide == high + 4);
    awaited(spw_icompare_swap(remote, 0, high + 5, high + 6, &wide, &request));
    CHECK(wide == high + 5);

    uint32_t *narrow = malloc(sizeof *narrow);
    OK(spw_swap32(remote, 8, UINT32_MAX, PATIENCE, narrow));
    CHECK(*narrow == 0);
    OK(spw_fetch_add32(remote, 8, 2, PATIENCE, narrow));
    CHECK(*narrow == UINT32_MAX);
    OK(spw_compare_swap32(remote, 8, 1, 2, PATIENCE, narrow));
    CHECK(*narrow == 1);
    awaited(spw_ifetch_add32(remote, 8, 1, NULL, &request));
    awaited(spw_iswap32(remote, 8, 4, narrow, &request));
    CHECK(*narrow == 3);
    awaited(spw_icompare_swap32(remote, 8, 4, 5, narrow, &request));
    CHECK(*narrow == 4);
    free(narrow);
    meet();
    const uint32_t *halves = pair.base;
    CHECK(*(uint64_t *)pair.base == high + 6 && halves[2] == 5 && halves[3] == 0);
    close_pair(&pair);
}

/* Some are carried out at once, and some wait for the target, but each is reported once. */
static void requests_are_drained(void) {
    Pair pair = open_pair(16, BOTH);
    spw_request started[3];
    spw_completion ended[4];
    size_t total = 0, count;
    OK(spw_iput(pair.remote, 8, "x", 1, &started[0]));
    OK(spw_ifetch_add(pair.remote, 0, 1, NULL, &started[1]));
    OK(spw_iflush(pair.remote, &started[2]));
    /* It is too late. */
    CHECK(spw_cancel(ep, started[1]) >= 0);
    spw_detach(pair.remote);
    pair.remote = NULL;
    for (; total < 3; total += count) CHECK(spw_drain(ep, ended + total, 4 - total, &count) >= 0);
    CHECK(total == 3);
    for (size_t i = 0; i < 3; i++) {
        CHECK(ended[i].code == SPW_OK);
        GIVES(SPW_ERR_STALE_REQUEST, spw_test(ep, started[i], NULL));
    }
    close_pair(&pair);
}

static void puts_fail(spw_remote *remote, size_t offset, int code, const char *words) {
    const spw_range list[] = {{0, 0, 8}, {offset, 0, 8}};
    FAILS(code, words, spw_put(remote, offset, "12345678", 8, PATIENCE));
    FAILS(code, words, spw_iput(remote, offset, "12345678", 8, &request));
    FAILS(code, words, spw_put_signal(remote, offset, "12345678", 8, 0, 1, PATIENCE));
    FAILS(code, words, spw_iput_signal(remote, offset, "12345678", 8, 0, 1, &request));
    FAILS(code, words, spw_put_ranges(remote, list, 2, "12345678", 8, PATIENCE));
    FAILS(code, words, spw_iput_ranges(remote, list, 2, "12345678", 8, &request));
}

static void gets_fail(spw_remote *remote, size_t offset, int code, const char *words) {
    const spw_range list[] = {{0, 0, 8}, {offset, 0, 8}};
    char room[] = "12345678";
    FAILS(code, words, spw_get(remote, offset, room, 8, PATIENCE));
    FAILS(code, words, spw_iget(remote, offset, room, 8, &request));
    FAILS(code, words, spw_get_ranges(remote, list, 2, room, 8, PATIENCE));
    FAILS(code, words, spw_iget_ranges(remote, list, 2, room, 8, &request));
    CHECK(strcmp(room, "12345678") == 0);
}

static void atomics_fail(spw_remote *remote, size_t offset, int code, const char *words) {
    uint64_t wide = 7;
    uint32_t narrow = 7;
    FAILS(code, words, spw_fetch_add(remote, offset, 1, PATIENCE, &wide));
    FAILS(code, words, spw_swap(remote, offset, 1, PATIENCE, &wide));
    FAILS(code, words, spw_compare_swap(remote, offset, 0, 1, PATIENCE, &wide));
    FAILS(code, words, spw_ifetch_add(remote, offset, 1, &wide, &request));
    FAILS(code, words, spw_iswap(remote, offset, 1, &wide, &request));
    FAILS(code, words, spw_icompare_swap(remote, offset, 0, 1, &wide, &request));
    FAILS(code, words, spw_fetch_add32(remote, offset, 1, PATIENCE, &narrow));
    FAILS(code, words, spw_swap32(remote, offset, 1, PATIENCE, &narrow));
    FAILS(code, words, spw_compare_swap32(remote, offset, 0, 1, PATIENCE, &narrow));
    FAILS(code, words, spw_ifetch_add32(remote, offset, 1, &narrow, &request));
    FAILS(code, words, spw_iswap32(remote, offset, 1, &narrow, &request));
    FAILS(code, words, spw_icompare_swap32(remote, offset, 0, 1, &narrow, &request));
    CHECK(wide == 7 && narrow == 7);
}

static void accesses_fail(spw_remote *remote, size_t offset, int code, const char *words) {
    puts_fail(remote, offset, code, words);
    gets_fail(remote, offset, code, words);
    atomics_fail(remote, offset, code, words);
}

static void remote_is_dead(spw_remote *remote, int code, const char *words) {
    accesses_fail(remote, 0, code, words);
    FAILS(code, words, spw_flush(remote, PATIENCE));
    FAILS(code, words, spw_iflush(remote, &request));
}

static void bad_accesses_touch_nothing(void) {
    Pair pair = open_pair(32, BOTH), empty = open_pair(0, BOTH);
    Pair readable = open_pair(32, SPW_READ), writable = open_pair(32, SPW_WRITE);
    const spw_range past_the_buffer = {0, 1, 8};
    accesses_fail(pair.remote, 32, SPW_ERR_INVALID_ARGUMENT, "which has 32");
    accesses_fail(pair.remote, SIZE_MAX - 7, SPW_ERR_INVALID_ARGUMENT, "which has 32");
    accesses_fail(empty.remote, 0, SPW_ERR_INVALID_ARGUMENT, "which has 0");
    puts_fail(pair.remote, 25, SPW_ERR_INVALID_ARGUMENT, "which has 32");
    atomics_fail(pair.remote, 2, SPW_ERR_INVALID_ARGUMENT, "not aligned");
    REFUSES("not aligned", spw_put_signal(pair.remote, 0, "x", 1, 12, 1, PATIENCE));
    REFUSES("buffer", spw_put_ranges(pair.remote, &past_the_buffer, 1, "12345678", 8, PATIENCE));
    puts_fail(readable.remote, 0, SPW_ERR_DENIED, "right");
    gets_fail(writable.remote, 0, SPW_ERR_DENIED, "right");
    atomics_fail(readable.remote, 0, SPW_ERR_DENIED, "right");
    atomics_fail(writable.remote, 0, SPW_ERR_DENIED, "right");

    REFUSES("is NULL", spw_put(pair.remote, 0, NULL, 1, PATIENCE));
    REFUSES("is NULL", spw_get(pair.remote, 0, NULL, 1, PATIENCE));
    REFUSES("`ranges`", spw_put_ranges(pair.remote, NULL, 1, "x", 1, PATIENCE));
    REFUSES("cannot exist", spw_get_ranges(pair.remote, &past_the_buffer, SIZE_MAX / 8, NULL, 0, 0));
    REFUSES("negative", spw_put(pair.remote, 0, "x", 1, -2));
    REFUSES("negative", spw_fetch_add(pair.remote, 0, 1, -2, NULL));
    REFUSES("`out`", spw_iput(pair.remote, 0, "x", 1, NULL));
    REFUSES("`out`", spw_ifetch_add(pair.remote, 0, 1, NULL, NULL));
    REFUSES("`out`", spw_window_key(pair.window, NULL));
    REFUSES("not aligned", spw_window_wait(pair.window, peer, 4, 0, 0, NULL));
    REFUSES("which has 32", spw_window_wait(pair.window, peer, 32, 0, 0, NULL));
    GIVES(SPW_ERR_INVALID_RANK, spw_window_wait(pair.window, 2, 0, 0, 0, NULL));
    OK(spw_flush(pair.remote, PATIENCE));
    meet();
    CHECK(is_zero(pair.base, 32) && is_zero(readable.base, 32) && is_zero(writable.base, 32));
    close_pair(&pair), close_pair(&empty), close_pair(&readable), close_pair(&writable);
}

static void forged_and_stale_keys(void) {
    Pair pair = open_pair(8, BOTH);
    spw_remote *remote = NULL;
    uint64_t word;
    for (size_t at = 0; at < sizeof(spw_key); at++) {
        spw_key forged = pair.peers_key;
        forged.bytes[at] ^= 1;
        FAILS(SPW_ERR_DENIED, "key", spw_attach(ep, peer, &forged, PATIENCE, &remote));
    }
    GIVES(SPW_ERR_INVALID_RANK, spw_attach(ep, 2, &pair.peers_key, PATIENCE, &remote));
    meet();
    close_window(&pair);
    meet();
    FAILS(SPW_ERR_DENIED, "closed", spw_attach(ep, peer, &pair.peers_key, PATIENCE, &remote));
    FAILS(SPW_ERR_DENIED, "closed", spw_get(pair.remote, 0, &word, 8, PATIENCE));
    remote_is_dead(pair.remote, SPW_ERR_DENIED, "closed");
    CHECK(remote == NULL);
    spw_detach(pair.remote);
}

static void opening_fails(spw_endpoint *owner, unsigned rights, int code, const char *words) {
    spw_window *window = NULL;
    void *base = NULL;
    FAILS(code, words, spw_expose(owner, &request, sizeof request, rights, &window));
    FAILS(code, words, spw_window_allocate(owner, 8, rights, &base, &window));
    CHECK(window == NULL && base == NULL);
}

static void bad_arguments(void) {
    spw_window *window;
    spw_remote *remote;
    spw_key key = {{0}};
    void *base;
    opening_fails(NULL, BOTH, SPW_ERR_INVALID_ARGUMENT, "`ep`");
    opening_fails(ep, 0, SPW_ERR_INVALID_ARGUMENT, "rights");
    opening_fails(ep, SPW_READ | 4, SPW_ERR_INVALID_ARGUMENT, "rights");
    opening_fails(ep, SPW_READ | 256, SPW_ERR_INVALID_ARGUMENT, "rights");
    REFUSES("`base`", spw_expose(ep, NULL, 1, BOTH, &window));
    REFUSES("cannot exist", spw_expose(ep, &key, SIZE_MAX, BOTH, &window));
    REFUSES("`out`", spw_expose(ep, &key, 1, BOTH, NULL));
    REFUSES("`base`", spw_window_allocate(ep, 1, BOTH, NULL, &window));
    REFUSES("`out`", spw_window_allocate(ep, 1, BOTH, &base, NULL));
    FAILS(SPW_ERR_SYSTEM, "allocate", spw_window_allocate(ep, SIZE_MAX, BOTH, &base, &window));
    REFUSES("`window`", spw_window_key(NULL, &key));
    REFUSES("`window`", spw_window_wait(NULL, peer, 0, 0, 0, NULL));
    REFUSES("`ep`", spw_attach(NULL, peer, &key, 0, &remote));
    REFUSES("`key`", spw_attach(ep, peer, NULL, 0, &remote));
    REFUSES("`out`", spw_attach(ep, peer, &key, 0, NULL));
    remote_is_dead(NULL, SPW_ERR_INVALID_ARGUMENT, "`remote`");
    CHECK(spw_remote_len(NULL) == 0);
    spw_detach(NULL);
    spw_window_close(NULL);

    spw_endpoint *small = standalone("windows", "1");
    OK(spw_expose(small, &key, 1, BOTH, &window));
    opening_fails(small, BOTH, SPW_ERR_LIMIT, "`windows`");
    spw_window_close(window);
    OK(spw_finalize(small));
}

static void endpoint_is_dead(Pair *pair, int code, const char *words) {
    spw_remote *remote;
    opening_fails(ep, BOTH, code, words);
    FAILS(code, words, spw_attach(ep, peer, &pair->peers_key, PATIENCE, &remote));
    FAILS(code, words, spw_window_wait(pair->window, peer, 0, 0, PATIENCE, NULL));
    remote_is_dead(pair->remote, code, words);
}

static void after_a_fork(void) {
    Pair pair = open_pair(16, BOTH);
    uint64_t old;
    pid_t child = fork();
    if (child == 0) {
        endpoint_is_dead(&pair, SPW_ERR_FORKED, "fork");
        memset(pair.base, 1, 16);
        spw_detach(pair.remote);
        close_window(&pair);
        _exit(0);
    }
    expect_clean_exit(child);
    meet();
    OK(spw_fetch_add(pair.remote, 8, 1, PATIENCE, &old));
    CHECK(old == 0);
    close_pair(&pair);
}

static void outliving_the_endpoint(void) {
    Pair pair = open_pair(16, BOTH);
    if (rank == 1) {
        GIVES(SPW_ERR_PEER_LOST, spw_window_wait(pair.window, peer, 0, 1, PATIENCE, NULL));
        GIVES(SPW_ERR_PEER_LOST, spw_flush(pair.remote, PATIENCE));
    }
    OK(spw_close(ep));
    endpoint_is_dead(&pair, SPW_ERR_CLOSED, "closed");
    OK(spw_finalize(ep));
    remote_is_dead(pair.remote, SPW_ERR_CLOSED, "closed");
    CHECK(is_zero(pair.base, 16));
    spw_detach(pair.remote);
    close_window(&pair);
}

int main(void) {
    OK(spw_init(NULL, &ep));
    rank = spw_rank(ep), peer = spw_size(ep) - 1 - rank;
    bad_arguments();
    for (int round = 0; round < 2; round++) {
        const size_t lengths[] = {0, 8, 5000, 200001};
        allocates = round == 1;
        for (size_t i = 0; i < COUNT(lengths); i++) put_and_get(lengths[i]);
        signals();
        ranges();
        atomics();
        requests_are_drained();
        bad_accesses_touch_nothing();
        forged_and_stale_keys();
        after_a_fork();
    }
    outliving_the_endpoint();
    return 0;
}
