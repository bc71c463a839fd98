/* messaging.h over spinwire.h. */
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
    const char *name = spw_transport(endpoint, peer);
    return name ? name : "none";
}

static inline void send_now(int tag, const void *data, size_t size) {
    MUST(spw_send(endpoint, peer, tag, data, size, SPW_FOREVER));
}

static inline void receive_now(int tag, void *data, size_t size) {
    MUST(spw_recv(endpoint, peer, tag, 0, data, size, SPW_FOREVER, NULL));
}

static inline void post_send(int tag, const void *data, size_t size, request *out) {
    MUST(spw_isend(endpoint, peer, tag, data, size, out));
}

static inline void post_receive(matching how, int tag, void *data, size_t size, request *out) {
    MUST(spw_irecv(endpoint, how == FROM_ANY_SOURCE ? SPW_ANY_SOURCE : (uint32_t)peer, tag, 0,
                   data, size, out));
}

static inline void wait_for_all(request *requests, size_t count) {
    MUST(spw_wait_all(endpoint, requests, count, SPW_FOREVER, NULL, NULL));
}

#ifdef WITH_LOANS
extern spw_loaned loaned;

static inline void *begin_send(size_t size) {
    MUST(spw_loan(endpoint, size, SPW_FOREVER, &loaned));
    return loaned.data;
}

static inline void end_send(int tag) {
    MUST(spw_send_loan(endpoint, peer, tag, &loaned, SPW_FOREVER));
}

static inline const void *begin_receive(int tag) {
    MUST(spw_recv_loan(endpoint, peer, tag, 0, SPW_FOREVER, &loaned, NULL));
    return loaned.data;
}

static inline void end_receive(void) { spw_give_back(&loaned); }
#endif
