/* Ranks of a job pass messages round a ring over shared memory. Run it with 3 or more. */
#include "check.h"

static spw_endpoint *ep;
static uint32_t rank, size, next, previous;

static void exchange(size_t len, size_t capacity) {
    unsigned char *sent = new_pattern(len, rank), *got = new_pattern(capacity, 99);
    spw_request requests[2];
    spw_status statuses[2];
    OK(spw_irecv(ep, previous, len, 0, got, capacity, &requests[0]));
    OK(spw_isend(ep, next, len, sent, len, &requests[1]));
    GIVES(capacity < len ? SPW_ERR_TRUNCATED : SPW_OK,
          spw_wait_all(ep, requests, 2, PATIENCE, statuses, NULL));
    CHECK(is_status(statuses[0], previous, len, len) && is_status(statuses[1], next, len, len));
    CHECK(has_pattern(got, capacity, previous));
    free(sent);
    free(got);
}

/* Every rank calls it at once, which a large send followed by a receive would never survive. */
static void shift(size_t len) {
    unsigned char *sent = new_pattern(len, rank), *got = new_pattern(len, 99);
    spw_status status;
    OK(spw_sendrecv(ep, next, 0x100 + rank, sent, len, previous, 0x100, 0xff, got, len, PATIENCE,
                    &status));
    CHECK(is_status(status, previous, 0x100 + previous, len) && has_pattern(got, len, previous));
    free(sent);
    free(got);
}

/* Rank 0 learns each length before it has a buffer. */
static void gather_unknown_lengths(void) {
    if (rank != 0) {
        unsigned char *sent = new_pattern(rank * 70000, rank);
        GIVES(SPW_ERR_LIMIT, spw_try_send(ep, next, 1, sent, rank * 70000));
        OK(spw_ssend(ep, 0, 1, sent, rank * 70000, PATIENCE));
        free(sent);
        return;
    }
    for (uint32_t i = 1; i < size; i++) {
        spw_claimed message;
        spw_status status;
        OK(spw_claim(ep, SPW_ANY_SOURCE, 1, 0, PATIENCE, &message, &status));
        CHECK(status.len == status.source * 70000);
        unsigned char *got = new_pattern(status.len, 99);
        OK(spw_recv_claimed(ep, message, got, status.len, NULL));
        CHECK(has_pattern(got, status.len, status.source));
        free(got);
    }
}

/* Every rank sends first, so this ends only because a lent message does not wait for its receive. */
static void lend_round_the_ring(void) {
    const size_t len = 1 << 20;
    spw_loaned loan = loan_pattern(ep, len, rank), message;
    uint64_t borrowed;
    OK(spw_send_loan(ep, next, 3, &loan, PATIENCE));
    OK(spw_recv_loan(ep, previous, 3, 0, PATIENCE, &message, NULL));
    CHECK(message.len == len && has_pattern(message.data, len, previous));
    OK(spw_give_back(&message));
    OK(spw_counter(ep, "borrowed", &borrowed));
    CHECK(borrowed == 1);
}

static void stream_in_order(void) {
    for (uint64_t i = 0; i < 20000; i++) {
        uint64_t got;
        spw_status status;
        if (rank == 0) OK(spw_send(ep, 1, i, &i, sizeof i, SPW_FOREVER));
        if (rank != 1) continue;
        OK(spw_recv(ep, 0, 0, SPW_ANY_TAG, &got, sizeof got, SPW_FOREVER, &status));
        CHECK(got == i && is_status(status, 0, i, sizeof i));
    }
}

int main(void) {
    OK(spw_init(NULL, &ep));
    rank = spw_rank(ep), size = spw_size(ep);
    CHECK(size >= 3 && rank < size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;

    spw_endpoint *alone = standalone(NULL, NULL);
    CHECK(spw_rank(alone) == 0 && spw_size(alone) == 1);
    OK(spw_finalize(alone));

    const size_t lengths[] = {0, 1, 8, 40, 41, 256, 4096, 16384, 16385, 1 << 20, (4 << 20) + 1};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        exchange(lengths[i], lengths[i] / 2);
        exchange(lengths[i], lengths[i]);
        shift(lengths[i]);
    }
    CHECK(strcmp(spw_transport(ep, next), "shm") == 0);
    uint64_t sent;
    OK(spw_peer_counter(ep, next, "messages_sent", &sent));
    CHECK(sent == 3 * COUNT(lengths));

    OK(spw_barrier(ep, PATIENCE));
    gather_unknown_lengths();
    OK(spw_barrier(ep, PATIENCE));
    lend_round_the_ring();
    stream_in_order();

    /* Rank 1 enters only when told to, so rank 0 must time out and resume. */
    if (rank == 0) {
        GIVES(SPW_ERR_TIMEOUT, spw_barrier(ep, MILLISECOND));
        OK(spw_send(ep, 1, 2, NULL, 0, PATIENCE));
    }
    if (rank == 1) OK(spw_recv(ep, 0, 2, 0, NULL, 0, PATIENCE, NULL));
    OK(spw_barrier(ep, PATIENCE));
    OK(spw_finalize(ep));
    return 0;
}
