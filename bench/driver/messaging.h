/* The few calls that the cases need, over MPI (-DWITH_MPI), spinwire.h or, when compiled as C++,
 * spinwire.hpp. Any failure is fatal. */
#ifndef MESSAGING_H
#define MESSAGING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* Which messages a posted receive takes. */
typedef enum { EXACT, FROM_ANY_SOURCE } matching;

extern int own_rank, job_size;
#define PEER (1 - own_rank)

#ifdef WITH_MPI
#include <mpi.h>

/* MPI's default error handler aborts, so no result needs a check. */
typedef MPI_Request request;

static inline void start_library(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job_size);
}

static inline void stop_library(void) { MPI_Finalize(); }

/* MPI has no call for this; the comparison reads each library's diagnostics instead. */
static inline const char *transport_name(void) { return "unknown"; }

static inline void send_now(int tag, const void *data, size_t size) {
    MPI_Send(data, (int)size, MPI_BYTE, PEER, tag, MPI_COMM_WORLD);
}

static inline void receive_now(int tag, void *data, size_t size) {
    MPI_Recv(data, (int)size, MPI_BYTE, PEER, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static inline void post_send(int tag, const void *data, size_t size, request *out) {
    MPI_Isend(data, (int)size, MPI_BYTE, PEER, tag, MPI_COMM_WORLD, out);
}

static inline void post_receive(matching how, int tag, void *data, size_t size, request *out) {
    MPI_Irecv(data, (int)size, MPI_BYTE, how == FROM_ANY_SOURCE ? MPI_ANY_SOURCE : PEER, tag,
              MPI_COMM_WORLD, out);
}

static inline void wait_for_all(request *requests, size_t count) {
    /* MPICH spells "ignore" as address 1, which GCC takes for an array that is too short. */
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE;
    MPI_Waitall((int)count, requests, ignore);
}

#elif defined(__cplusplus)
#include <spinwire.hpp>

typedef spinwire::Request request;

inline std::optional<spinwire::Endpoint> endpoint;

static inline void start_library(void) {
    endpoint = spinwire::Endpoint::init();
    own_rank = (int)endpoint->rank();
    job_size = (int)endpoint->size();
}

static inline void stop_library(void) { endpoint.reset(); }

static inline const char *transport_name(void) {
    static const std::string name = endpoint->transport(PEER);
    return name.c_str();
}

static inline void send_now(int tag, const void *data, size_t size) {
    endpoint->send(PEER, tag, std::span((const std::byte *)data, size));
}

static inline void receive_now(int tag, void *data, size_t size) {
    endpoint->recv(PEER, tag, std::span((std::byte *)data, size));
}

static inline void post_send(int tag, const void *data, size_t size, request *out) {
    *out = endpoint->isend(PEER, tag, std::span((const std::byte *)data, size));
}

static inline void post_receive(matching how, int tag, void *data, size_t size, request *out) {
    *out = endpoint->irecv(how == FROM_ANY_SOURCE ? spinwire::ANY_SOURCE : PEER, tag,
                           std::span((std::byte *)data, size));
}

static inline void wait_for_all(request *requests, size_t count) {
    endpoint->wait_all({requests, count});
}

#else
#include <spinwire.h>

typedef spw_request request;

extern spw_endpoint *endpoint;

#define MUST(call)                                                                                 \
    do {                                                                                           \
        int code = (call);                                                                         \
        if (code != SPW_OK) fail("%s: %s", __func__, spw_strerror(code));                          \
    } while (0)

static inline void start_library(void) {
    MUST(spw_init(NULL, &endpoint));
    own_rank = (int)spw_rank(endpoint);
    job_size = (int)spw_size(endpoint);
}

static inline void stop_library(void) { MUST(spw_finalize(endpoint)); }

static inline const char *transport_name(void) {
    const char *name = spw_transport(endpoint, PEER);
    return name ? name : "none";
}

static inline void send_now(int tag, const void *data, size_t size) {
    MUST(spw_send(endpoint, PEER, tag, data, size, SPW_FOREVER));
}

static inline void receive_now(int tag, void *data, size_t size) {
    MUST(spw_recv(endpoint, PEER, tag, 0, data, size, SPW_FOREVER, NULL));
}

static inline void post_send(int tag, const void *data, size_t size, request *out) {
    MUST(spw_isend(endpoint, PEER, tag, data, size, out));
}

static inline void post_receive(matching how, int tag, void *data, size_t size, request *out) {
    MUST(spw_irecv(endpoint, how == FROM_ANY_SOURCE ? SPW_ANY_SOURCE : (uint32_t)PEER, tag, 0,
                   data, size, out));
}

static inline void wait_for_all(request *requests, size_t count) {
    MUST(spw_wait_all(endpoint, requests, count, SPW_FOREVER, NULL, NULL));
}

#endif
#endif
