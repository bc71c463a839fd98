/* The C rank. See rank.rs. */
#include "../../bindings-c/tests/check.h"

#include <inttypes.h>

static const size_t SIZES[] = {0, 8, 300, 4000, 70000, 1 << 20, (4 << 20) + 1};
static unsigned char sent[(4 << 20) + 1], received[sizeof sent], expected[sizeof sent];

static void *fill(unsigned char *bytes, uint32_t source, uint32_t dest, uint64_t tag, size_t len) {
    for (size_t at = 0; at < len; at++) bytes[at] = (at + source * 64 + dest * 16 + tag) % 251;
    return bytes;
}

int main(void) {
    spw_endpoint *ep;
    OK(spw_init(NULL, &ep));
    const uint32_t rank = spw_rank(ep), size = spw_size(ep);
    for (uint32_t step = 1; step < size; step++) {
        const uint32_t dest = (rank + step) % size, source = (rank + size - step) % size;
        for (uint64_t tag = 0; tag < 3 * COUNT(SIZES); tag += 3) {
            const size_t len = SIZES[tag / 3];
            spw_request request;
            spw_claimed claim;
            spw_status status;
            OK(spw_irecv(ep, source, tag, 0, received, len, &request));
            OK(spw_barrier(ep, SPW_FOREVER));
            OK(spw_send(ep, dest, tag, fill(sent, rank, dest, tag, len), len, SPW_FOREVER));
            OK(spw_wait(ep, request, SPW_FOREVER, &status));
            CHECK(status.len == len && !memcmp(received, fill(expected, source, rank, tag, len), len));

            OK(spw_issend(ep, dest, tag + 1, fill(sent, rank, dest, tag + 1, len), len, &request));
            OK(spw_claim(ep, source, tag + 1, 0, SPW_FOREVER, &claim, &status));
            OK(spw_recv_claimed(ep, claim, received, len, NULL));
            CHECK(status.len == len && !memcmp(received, fill(expected, source, rank, tag + 1, len), len));
            OK(spw_wait(ep, request, SPW_FOREVER, NULL));

            spw_loaned loan, message;
            OK(spw_loan(ep, len, SPW_FOREVER, &loan));
            fill(loan.data, rank, dest, tag + 2, len);
            OK(spw_isend_loan(ep, dest, tag + 2, &loan, &request));
            OK(spw_recv_loan(ep, source, tag + 2, 0, SPW_FOREVER, &message, NULL));
            fill(expected, source, rank, tag + 2, len);
            CHECK(message.len == len && !memcmp(message.data, expected, len));
            OK(spw_give_back(&message));
            OK(spw_wait(ep, request, SPW_FOREVER, NULL));
        }
        uint64_t bytes, pulled, borrowed;
        OK(spw_peer_counter(ep, source, "borrowed", &borrowed));
        OK(spw_peer_counter(ep, source, "bytes_received", &bytes));
        OK(spw_peer_counter(ep, source, "pulled", &pulled));
        printf("c from %u: %" PRIu64 " bytes by %s, pulled %d, borrowed %" PRIu64 "\n", source,
               bytes, spw_transport(ep, source), pulled > 0, borrowed);
    }
    double own = rank + 0.5, total;
    uint32_t ranks[4];
    CHECK(size == COUNT(ranks));
    OK(spw_allreduce(spw_world(ep), &own, &total, 1, SPW_F64, SPW_SUM, SPW_FOREVER));
    OK(spw_allgather(spw_world(ep), &rank, ranks, sizeof rank, SPW_FOREVER));
    CHECK(total == 8 && ranks[0] == 0 && ranks[3] == 3);
    OK(spw_barrier(ep, SPW_FOREVER));
    OK(spw_finalize(ep));
    return 0;
}
