/* The one program that every launcher starts. Its argument names what the ranks do. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const int64_t PATIENCE = INT64_C(100000000000);

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n", __LINE__, spw_last_error());                          \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static spw_endpoint *join(void) {
    spw_endpoint *ep;
    CHECK(spw_init(NULL, &ep) == SPW_OK);
    return ep;
}

static uint32_t neighbour(spw_endpoint *ep, int step) {
    return (spw_rank(ep) + spw_size(ep) + step) % spw_size(ep);
}

/* Each rank adds one to a token that starts as `first`. */
static void pass_token(spw_endpoint *ep, uint64_t first) {
    uint32_t rank = spw_rank(ep), previous = neighbour(ep, -1);
    uint64_t token = first;
    if (rank != 0) CHECK(spw_recv(ep, previous, 0, 0, &token, 8, PATIENCE, NULL) == SPW_OK);
    CHECK(token++ == first + rank);
    CHECK(spw_send(ep, neighbour(ep, 1), 0, &token, 8, PATIENCE) == SPW_OK);
    if (rank == 0) CHECK(spw_recv(ep, previous, 0, 0, &token, 8, PATIENCE, NULL) == SPW_OK);
    CHECK(rank != 0 || token == first + spw_size(ep));
}

typedef struct {
    int connected;
    const char *listens;
} sockets;

/* The kernel's view of this process's sockets. */
static sockets survey(void) {
    sockets found = {0, "nowhere"};
    for (int fd = 3; fd < 1024; fd++) {
        union {
            struct sockaddr any;
            struct sockaddr_in ipv4;
            struct sockaddr_storage room;
        } address;
        int listens;
        socklen_t len = sizeof listens;
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &len) != 0) continue;
        len = sizeof address;
        CHECK(getsockname(fd, &address.any, &len) == 0);
        found.connected += !listens;
        if (!listens || address.any.sa_family == AF_UNIX) continue;
        bool is_loopback = address.any.sa_family == AF_INET &&
                           address.ipv4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
        found.listens = is_loopback ? "loopback" : "outside";
    }
    return found;
}

static size_t heap_bytes(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

static void ring(void) {
    size_t heap = heap_bytes(), pools;
    int inherited = survey().connected;
    spw_endpoint *ep = join();
    heap = heap_bytes() - heap;
    CHECK(spw_config_footprint(NULL, spw_size(ep), &pools) == SPW_OK);
    sockets at_start = survey();

    pass_token(ep, 100);
    uint32_t next = neighbour(ep, 1), previous = neighbour(ep, -1);
    bool starts_linked = spw_size(ep) <= 64 && strcmp(at_start.listens, "loopback") == 0;
    for (uint32_t rank = 0; rank < spw_size(ep); rank++) {
        bool is_linked = rank == next || rank == previous || (starts_linked && rank != spw_rank(ep));
        CHECK((strcmp(spw_transport(ep, rank), "none") != 0) == is_linked);
    }
    printf("{\"rank\": %" PRIu32 ", \"size\": %" PRIu32 ", \"next\": \"%s\", \"listens\": \"%s\", "
           "\"connections\": %d, \"bytes\": %zu}\n",
           spw_rank(ep), spw_size(ep), spw_transport(ep, next), at_start.listens,
           at_start.connected - inherited, heap + pools);
    CHECK(spw_finalize(ep) == SPW_OK);
}

/* Two jobs at once, and a third after both have closed. */
static void several(void) {
    spw_endpoint *first = join(), *second = join();
    pass_token(second, 200);
    pass_token(first, 100);
    CHECK(spw_finalize(first) == SPW_OK && spw_finalize(second) == SPW_OK);
    /* A child's exit must not end the parent's dealings with the launcher. */
    if (fork() == 0) exit(0);
    CHECK(wait(NULL) > 0);
    ring();
}

/* Rank 1 ends after joining, with no link. Rank 0 then waits for `source`. */
static void lose_a_rank(uint32_t source) {
    spw_endpoint *ep = join();
    if (spw_rank(ep) == 1 && source == SPW_ANY_SOURCE) exit(3);
    if (spw_rank(ep) == 1) raise(SIGKILL);
    CHECK(spw_recv(ep, source, 0, 0, NULL, 0, PATIENCE, NULL) == SPW_ERR_PEER_LOST);
    CHECK(spw_barrier(ep, PATIENCE) == SPW_ERR_PEER_LOST);
    puts("rank 1 is lost");
}

/* Makes no call until the file that AFTER names is there, and then does as `deed` says. */
static void act(const char *deed, int losses) {
    spw_endpoint *ep = join();
    puts("joined");
    fflush(stdout);
    while (getenv("AFTER") && access(getenv("AFTER"), F_OK) != 0) usleep(20000);
    if (strcmp(deed, "die") == 0) raise(SIGKILL);
    if (strcmp(deed, "abort") == 0) exit(spw_abort(ep));
    for (spw_status status; strcmp(deed, "hear") == 0; losses--) {
        /* After the last, for longer than a rank that is absent stays under suspicion. */
        int64_t timeout = losses > 0 ? PATIENCE : INT64_C(7000000000);
        int outcome = spw_recv(ep, SPW_ANY_SOURCE, 0, 0, NULL, 0, timeout, &status);
        if (outcome == SPW_ERR_TIMEOUT) break;
        CHECK(outcome == SPW_ERR_PEER_LOST);
        printf("lost %" PRIu32 "\n", status.source);
        fflush(stdout);
    }
    CHECK(spw_finalize(ep) == SPW_OK);
}

int main(int argc, char **argv) {
    const char *task = argc > 1 ? argv[1] : "ring";
    if (strcmp(task, "several") == 0)
        several();
    else if (strcmp(task, "lose-named") == 0)
        lose_a_rank(1);
    else if (strcmp(task, "lose-any") == 0)
        lose_a_rank(SPW_ANY_SOURCE);
    else if (strcmp(task, "act") == 0)
        act(argv[2], argc > 3 ? atoi(argv[3]) : 0);
    else
        ring();
    return 0;
}
