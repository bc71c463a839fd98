/* messaging.h over spinwire.h. */
#include <spinwire.h>

typedef spw_request request;

extern spw_endpoint *endpoint;
extern spw_group *world;

#define MUST(call)                                                                                 \
    do {                                                                                           \
        int code = (call);                                                                         \
        if (code != SPW_OK) fail("%s: %s", __func__, spw_strerror(code));                          \
    } while (0)

static inline void start_library(void) {
    MUST(spw_init(NULL, &endpoint));
    world = spw_world(endpoint);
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

#define HAS_COLUMNS
typedef spw_layout column;

static inline void describe_column(size_t rows, size_t columns, column *out) {
    *out = spw_layout_strided(NULL, rows, sizeof(double), (ptrdiff_t)(columns * sizeof(double)));
}

static inline void forget_column(column *it) { (void)it; }

static inline void send_column(int tag, double *top, column *it) {
    it->start = top;
    MUST(spw_send_layout(endpoint, peer, tag, it, SPW_FOREVER));
}

static inline void receive_column(int tag, double *top, column *it) {
    it->start = top;
    MUST(spw_recv_layout(endpoint, peer, tag, 0, it, SPW_FOREVER, NULL));
}

#define HAS_COLLECTIVES
static inline void meet_all(void) { MUST(spw_group_barrier(world, SPW_FOREVER)); }

static inline void sum_on_all(const float *input, float *output, size_t count) {
    MUST(spw_allreduce(world, input, output, count, SPW_F32, SPW_SUM, SPW_FOREVER));
}

static inline void broadcast_from(int root, void *data, size_t size) {
    MUST(spw_broadcast(world, data, size, (uint32_t)root, SPW_FOREVER));
}

static inline void gather_on_all(const void *input, void *output, size_t each) {
    MUST(spw_allgather(world, input, output, each, SPW_FOREVER));
}

static inline void exchange_with_all(const void *input, void *output, size_t each) {
    MUST(spw_alltoall(world, input, output, each, SPW_FOREVER));
}

#define HAS_WINDOWS
typedef struct {
    spw_window *own;
    spw_remote *remote;
} window;

static inline void *open_window(void *memory, size_t size, window *out) {
    enum { KEY_TAG = 0 };
    spw_key key;
    *out = (window){NULL, NULL};
    if (own_rank == 0) {
        receive_now(KEY_TAG, &key, sizeof key);
        MUST(spw_attach(endpoint, peer, &key, SPW_FOREVER, &out->remote));
        return NULL;
    }
    if (memory)
        MUST(spw_expose(endpoint, memory, size, SPW_READ | SPW_WRITE, &out->own));
    else
        MUST(spw_window_allocate(endpoint, size, SPW_READ | SPW_WRITE, &memory, &out->own));
    MUST(spw_window_key(out->own, &key));
    send_now(KEY_TAG, &key, sizeof key);
    return memory;
}

static inline void close_window(window *it) {
    spw_detach(it->remote);
    spw_window_close(it->own);
}

/* A message orders the window's bytes by itself. */
static inline void sync_window(window *it) { (void)it; }

static inline void put_and_flush(window *it, const void *data, size_t size) {
    MUST(spw_put(it->remote, 0, data, size, SPW_FOREVER));
    MUST(spw_flush(it->remote, SPW_FOREVER));
}

static inline void get_now(window *it, void *data, size_t size) {
    MUST(spw_get(it->remote, 0, data, size, SPW_FOREVER));
}

static inline uint64_t fetch_add_now(window *it, uint64_t value) {
    uint64_t old;
    MUST(spw_fetch_add(it->remote, 0, value, SPW_FOREVER, &old));
    return old;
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
