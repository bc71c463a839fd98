/* Threads share an endpoint, and each has its own last error. Run it with 2 ranks. */
#include "check.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 300, NEVER_SENT = 99 };

static spw_endpoint *ep;

static void *ping_pong(void *argument) {
    uint64_t tag = (uintptr_t)argument;
    uint32_t rank = spw_rank(ep), peer = 1 - rank;
    char name[16];
    uint64_t value;
    CHECK(strcmp(spw_last_error(), "") == 0);
    sprintf(name, "thread%d", (int)tag);
    GIVES(SPW_ERR_INVALID_ARGUMENT, spw_counter(ep, name, &value));

    for (uint64_t round = 0; round < ROUNDS; round++) {
        size_t len = round % 50 ? 24 : 100000;
        unsigned char *sent = new_pattern(len, tag + round), *got = new_pattern(len, UINT32_MAX);
        spw_request request;
        OK(spw_irecv(ep, peer, tag, 0, got, len, &request));
        if (rank == 0) OK(spw_send(ep, peer, tag, sent, len, PATIENCE));
        OK(spw_wait_all(ep, &request, 1, round % 2 ? PATIENCE : SPW_FOREVER, NULL, NULL));
        if (rank == 1) OK(spw_send(ep, peer, tag, sent, len, PATIENCE));
        CHECK(has_pattern(got, len, tag + round));
        free(sent);
        free(got);
    }
    CHECK(strstr(spw_last_error(), name) != NULL);
    return NULL;
}

/* It waits throughout, which must hold up nobody, until closing releases it. */
static void *wait_for_close(void *unused) {
    GIVES(SPW_ERR_CLOSED, spw_recv(ep, spw_rank(ep), NEVER_SENT, 0, NULL, 0, SPW_FOREVER, NULL));
    return unused;
}

int main(void) {
    spw_config *config;
    OK(spw_config_new(&config));
    OK(spw_config_set_shared(config, true));
    OK(spw_init(config, &ep));
    spw_config_free(config);
    CHECK(spw_size(ep) == 2);

    pthread_t waiter, threads[THREADS];
    CHECK(pthread_create(&waiter, NULL, wait_for_close, NULL) == 0);
    for (uintptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, ping_pong, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    OK(spw_barrier(ep, PATIENCE));
    OK(spw_close(ep));
    CHECK(pthread_join(waiter, NULL) == 0);
    OK(spw_finalize(ep));
    return 0;
}
