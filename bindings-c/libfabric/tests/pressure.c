/* The provider when peers are slow, full, many or dead, and under threads. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

/* Only the sender makes calls, as if its peer were computing. */
static void inject_alone(node *n, fi_addr_t dest, int value, uint64_t tag) {
    ssize_t code;
    while ((code = fi_tinject(n->ep, &value, sizeof value, dest, tag)) == -FI_EAGAIN)
        fi_cq_read(n->cq, NULL, 0);
    OK(code);
}

static void receive_value(node *n, int expected_value, uint64_t tag) {
    int value = -1;
    RETRY(fi_trecv(n->ep, &value, sizeof value, NULL, ANY, tag, 0, &value));
    EXPECT(n, &value, 0);
    EQUAL(value, expected_value);
}

static void injects_to_a_peer_that_is_computing(void) {
    open_all((options){0});
    /* First there is no link, and then the ring fills. */
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 10000; i++) inject_alone(a, B, i, 1);
        for (int i = 0; i < 10000; i++) receive_value(b, i, 1);
    }
    CHECK(is_quiet(a));
    EQUAL(fi_cntr_read(a->sent), 20000);
}

static void an_inject_passes_a_full_pool(void) {
    setenv("SPINWIRE_UNMATCHED_MESSAGES", "8", 1);
    open_all((options){0});
    unsetenv("SPINWIRE_UNMATCHED_MESSAGES");
    for (int i = 0; i < 100; i++) RETRY(fi_tinject(a->ep, &i, sizeof i, B, i));
    for (int i = 99; i >= 0; i--) receive_value(b, i, i);
}

static void *receive_ten(void *unused) {
    for (int i = 0; i < 10; i++) {
        int value;
        struct fi_cq_tagged_entry entry;
        OK(fi_trecv(b->ep, &value, sizeof value, NULL, A, 1, 0, NULL));
        EQUAL(fi_cq_sread(b->cq, &entry, 1, NULL, -1), 1);
        EQUAL(value, i);
    }
    return unused;
}

static void closing_delivers_what_was_injected(void) {
    open_all((options){0});
    for (int i = 0; i < 10; i++) inject_alone(a, B, i, 1);
    pthread_t receiver;
    OK(pthread_create(&receiver, NULL, receive_ten, NULL));
    close_node(a);
    OK(pthread_join(receiver, NULL));
}

static void running_out_of_requests_loses_nothing(void) {
    setenv("SPINWIRE_REQUESTS", "8", 1);
    open_all((options){0});
    unsetenv("SPINWIRE_REQUESTS");
    EQUAL(b->info->rx_attr->size, 4);
    int values[9];
    for (int i = 0; i < 9; i++)
        EQUAL(fi_trecv(b->ep, values + i, sizeof(int), NULL, ANY, 1, 0, values + i),
              i < 8 ? 0 : -FI_EAGAIN);
    for (int i = 0; i < 9; i++) RETRY(fi_tinject(a->ep, &i, sizeof i, B, 1));
    for (int i = 0; i < 8; i++) CHECK(EXPECT(b, values + i, 0).len == sizeof i && values[i] == i);
    receive_value(b, 8, 1);
}

static void a_queue_keeps_more_than_its_size(void) {
    open_all((options){0});
    for (long i = 0; i < 3000; i++) {
        OK(fi_trecv(b->ep, NULL, 0, NULL, A, 1, 0, (void *)i));
        RETRY(fi_tinject(a->ep, NULL, 0, B, 1));
    }
    while (fi_cntr_read(b->received) < 3000) progress();
    for (long i = 0; i < 3000; i++) EXPECT(b, i, 0);
}

static void ten_thousand_names_make_no_link(void) {
    open_all((options){0});
    int free_descriptor = dup(0);
    close(free_descriptor);
    for (int i = 1; i <= 10000; i++) {
        /* The endpoint's number follows the format byte and the key. Nothing is sent to these. */
        char name[FI_NAME_MAX];
        memcpy(name, b->name, sizeof name);
        memcpy(name + 17, &i, sizeof i);
        EQUAL(introduce(a, name), C + i);
    }
    CHECK(is_quiet(a));
    EQUAL(dup(0), free_descriptor);
    close(free_descriptor);
    make_link(a, b);
}

static void a_dead_peer_fails_alone(void) {
    int names[2];
    OK(pipe(names));
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        alarm(100);
        open_node(a, (options){0});
        EQUAL(write(names[1], a->name, FI_NAME_MAX), FI_NAME_MAX);
        for (struct fi_cq_tagged_entry entry;;) fi_cq_sread(a->cq, &entry, 1, NULL, -1);
    }
    open_all((options){0});
    char name[FI_NAME_MAX], byte;
    EQUAL(read(names[0], name, sizeof name), sizeof name);
    fi_addr_t doomed = introduce(a, name);
    OK(fi_tsend(a->ep, name, 1, NULL, doomed, 1, name));
    EXPECT(a, name, 0);
    OK(fi_trecv(a->ep, name, 1, NULL, doomed, 1, 0, name));
    OK(fi_trecv(a->ep, &byte, 1, NULL, B, 1, 0, &byte));
    OK(kill(child, SIGKILL));
    EQUAL(waitpid(child, NULL, 0), child);
    EXPECT(a, name, FI_ECONNRESET);
    EQUAL(fi_tinject(a->ep, name, 1, doomed, 1), -FI_ECONNRESET);
    RETRY(fi_tinject(b->ep, "b", 1, A, 1));
    EXPECT(a, &byte, 0);
}

enum { THREADS = 4, EACH = 2000 };
static int received[THREADS][EACH];

static void *exchange(void *argument) {
    long thread = (long)argument;
    for (int i = 0; i < EACH; i++) {
        RETRY(fi_trecv(b->ep, &received[thread][i], sizeof i, NULL, A, thread, 0, NULL));
        RETRY(fi_tinject(a->ep, &i, sizeof i, B, thread));
    }
    while (fi_cntr_read(b->received) < THREADS * EACH) progress(), sched_yield();
    return NULL;
}

static void threads_share_endpoints(void) {
    open_all((options){.threading = FI_THREAD_SAFE});
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) OK(pthread_create(threads + i, NULL, exchange, (void *)i));
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
    for (int i = 0; i < THREADS * EACH; i++) EQUAL(received[i / EACH][i % EACH], i % EACH);
}

static void *wait_for_signal(void *unused) {
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(a->cq, &entry, 1, NULL, 5), -FI_EAGAIN);
    EQUAL(fi_cq_sread(b->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    return unused;
}

static void a_timeout_or_signal_ends_a_wait(void) {
    open_all((options){.threading = FI_THREAD_SAFE});
    pthread_t waiter;
    OK(pthread_create(&waiter, NULL, wait_for_signal, NULL));
    OK(fi_cq_signal(b->cq));
    OK(pthread_join(waiter, NULL));
}

int main(void) {
    RUN(a_dead_peer_fails_alone);
    RUN(injects_to_a_peer_that_is_computing);
    RUN(an_inject_passes_a_full_pool);
    RUN(closing_delivers_what_was_injected);
    RUN(running_out_of_requests_loses_nothing);
    RUN(a_queue_keeps_more_than_its_size);
    RUN(ten_thousand_names_make_no_link);
    RUN(threads_share_endpoints);
    RUN(a_timeout_or_signal_ends_a_wait);
}
