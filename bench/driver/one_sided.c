/* The cases in which rank 0 uses a window of rank 1's. Rank 1 only counts, and so spends each batch
 * inside its library, waiting for the next order. */
#define _GNU_SOURCE 1
#include <string.h>

#include "cases.h"
#include "messaging.h"

#ifdef HAS_WINDOWS
static window target;
/* The window's bytes, on rank 1. */
static unsigned char *base;
/* The accesses so far. */
static uint64_t made;

/* A word and then a pattern, whose period is no power of two so that misplaced pieces show. */
static void fill(unsigned char *bytes, size_t size, uint64_t word) {
    memcpy(bytes, &word, sizeof word);
    for (size_t at = sizeof word; at < size; at++) bytes[at] = (unsigned char)(at % 251);
}

static void check(const unsigned char *bytes, size_t size, uint64_t word) {
    bool is_right = memcmp(bytes, &word, sizeof word) == 0;
    for (size_t at = sizeof word; at < size; at++) is_right &= bytes[at] == at % 251;
    if (!is_right) fail("an access of %zu bytes left wrong data", size);
}

/* Each rank then sees what the other has done to the window. */
static void meet(void) {
    sync_window(&target);
    if (own_rank == 0) send_now(REPLY_TAG, NULL, 0);
    receive_now(REPLY_TAG, NULL, 0);
    if (own_rank == 1) send_now(REPLY_TAG, NULL, 0);
    sync_window(&target);
}

static void begin(const workload *work, void *memory) {
    if (work->size < sizeof made) fail("a window needs %zu bytes or more", sizeof made);
    base = (unsigned char *)open_window(memory, work->size, &target);
    made = 0;
    /* The same pages are touched beforehand, whoever has allocated them. */
    if (own_rank == 1) memset(base, 0, work->size);
    meet();
}

static void allocated(const workload *work) { begin(work, NULL); }

static void ordinary(const workload *work) { begin(work, work->incoming); }

/* The last put's word is its number, and so is the sum of the additions. */
static void check_window(const workload *work) {
    meet();
    if (own_rank == 1) check(base, work->size, made);
    close_window(&target);
}

static void check_buffer(const workload *work) {
    if (own_rank == 0) check(work->incoming, work->size, work->size);
    meet();
    close_window(&target);
}

/* The first batch only warms up, so it can lay out the data. */
static size_t put(const workload *work, size_t repeats) {
    if (made == 0) fill(work->outgoing, work->size, 0);
    for (uint64_t number = made + 1; own_rank == 0 && number <= made + repeats; number++) {
        memcpy(work->outgoing, &number, sizeof number);
        put_and_flush(&target, work->outgoing, work->size);
    }
    made += repeats;
    return repeats;
}

static size_t get(const workload *work, size_t repeats) {
    if (made == 0) {
        if (own_rank == 1) fill(base, work->size, work->size);
        meet();
    }
    for (size_t i = 0; own_rank == 0 && i < repeats; i++) {
        memset(work->incoming, 0, sizeof made);
        get_now(&target, work->incoming, work->size);
        check(work->incoming, sizeof made, work->size);
    }
    made += repeats;
    return repeats;
}

static size_t fetch_add(const workload *work, size_t repeats) {
    (void)work;
    for (size_t i = 0; own_rank == 0 && i < repeats; i++)
        if (fetch_add_now(&target, 1) != made + i) fail("a fetch-add found a wrong value");
    made += repeats;
    return repeats;
}

#define ON_BOTH_KINDS(stem, pattern, last)                                                         \
    {.name = stem "-allocated", .run = pattern, .before = allocated, .after = last},               \
    {.name = stem "-ordinary", .run = pattern, .before = ordinary, .after = last}

static const bench_case CASES[] = {
    ON_BOTH_KINDS("put", put, check_window),
    ON_BOTH_KINDS("get", get, check_buffer),
    ON_BOTH_KINDS("fetch-add", fetch_add, check_window),
    ON_BOTH_KINDS("put-bandwidth", put, check_window),
    ON_BOTH_KINDS("get-bandwidth", get, check_buffer),
};

const bench_case *find_one_sided_case(const char *name) {
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++)
        if (strcmp(CASES[i].name, name) == 0) return &CASES[i];
    return NULL;
}
#else
const bench_case *find_one_sided_case(const char *name) {
    (void)name;
    return NULL;
}
#endif
