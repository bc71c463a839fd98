/* Runs each fast path between two endpoints of one thread, so that nothing ever waits, and has
 * callgrind write one count for each. A count covers MESSAGES sends and their receives. */
#include "../../bindings-c/tests/check.h"

#include <pthread.h>
#include <valgrind/callgrind.h>

enum { MESSAGES = 64 * 1024, WINDOW = 64, DEPTH = 1024 };

typedef struct {
    spw_endpoint *ep;
    uint32_t peer;
} end;

static end left, right;
static spw_request sends[DEPTH], receives[DEPTH];
static uint64_t arrived[DEPTH];

static void *accept_call(void *unused) {
    spw_event event;
    OK(spw_peer_event(right.ep, PATIENCE, &event));
    right.peer = event.rank;
    return unused;
}

static void link_ends(void) {
    char address[4096];
    pthread_t thread;
    left.ep = standalone(NULL, NULL);
    right.ep = standalone(NULL, NULL);
    OK(spw_address(right.ep, address, sizeof address, NULL));
    CHECK(pthread_create(&thread, NULL, accept_call, NULL) == 0);
    OK(spw_connect(left.ep, address, PATIENCE, &left.peer));
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(strcmp(spw_transport(left.ep, left.peer), "shm") == 0);
    /* Each takes its first credit. */
    OK(spw_progress(left.ep));
    OK(spw_progress(right.ep));
}

static void blocking(void) {
    for (uint64_t number = 0; number < MESSAGES; number++) {
        end from = number % 2 ? right : left, to = number % 2 ? left : right;
        OK(spw_send(from.ep, from.peer, 1, &number, sizeof number, SPW_FOREVER));
        OK(spw_recv(to.ep, to.peer, 1, 0, arrived, sizeof number, SPW_FOREVER, NULL));
        CHECK(arrived[0] == number);
    }
}

static void acknowledge(void) {
    OK(spw_send(right.ep, right.peer, DEPTH, NULL, 0, SPW_FOREVER));
    OK(spw_recv(left.ep, left.peer, DEPTH, 0, NULL, 0, SPW_FOREVER, NULL));
}

static void post_receives(size_t count) {
    for (size_t at = 0; at < count; at++)
        OK(spw_irecv(right.ep, right.peer, at, 0, &arrived[at], sizeof *arrived, &receives[at]));
}

static void windows(void) {
    for (uint64_t number = 0; number < MESSAGES / WINDOW; number++) {
        post_receives(WINDOW);
        for (size_t at = 0; at < WINDOW; at++)
            OK(spw_isend(left.ep, left.peer, at, &number, sizeof number, &sends[at]));
        OK(spw_wait_all(left.ep, sends, WINDOW, SPW_FOREVER, NULL, NULL));
        OK(spw_wait_all(right.ep, receives, WINDOW, SPW_FOREVER, NULL, NULL));
        CHECK(arrived[WINDOW - 1] == number);
        acknowledge();
    }
}

/* Tags come in a scattered order, so that only the hash table finds them. */
static void deep(void) {
    for (uint64_t number = 0; number < MESSAGES / DEPTH; number++) {
        post_receives(DEPTH);
        for (size_t sent = 1; sent <= DEPTH; sent++) {
            OK(spw_send(left.ep, left.peer, sent * 389 % DEPTH, &number, sizeof number, SPW_FOREVER));
            if (sent % 16 == 0) {
                OK(spw_progress(right.ep));
                OK(spw_progress(left.ep));
            }
        }
        OK(spw_wait_all(right.ep, receives, DEPTH, SPW_FOREVER, NULL, NULL));
        CHECK(arrived[0] == number && arrived[DEPTH - 1] == number);
    }
}

static void count(const char *name, void (*path)(void)) {
    /* The first run widens the windows of credit. */
    path();
    CALLGRIND_ZERO_STATS;
    path();
    CALLGRIND_DUMP_STATS_AT(name);
}

int main(void) {
    link_ends();
    count("blocking", blocking);
    count("windows", windows);
    count("deep", deep);
    OK(spw_finalize(left.ep));
    OK(spw_finalize(right.ep));
    printf("%d\n", MESSAGES);
}
