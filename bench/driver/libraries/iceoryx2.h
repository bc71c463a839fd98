/* messaging.h over iceoryx2's loaned slices, by way of ../../iceoryx2. It has no tags and no
 * requests, so it runs only the cases in which the ranks take turns. */
#include <string.h>

#include "forked.h"

void iceoryx2_start(int rank);
void iceoryx2_stop(void);
void *iceoryx2_loan(size_t size);
void iceoryx2_send(void);
const void *iceoryx2_receive(void);
void iceoryx2_release(void);

typedef char request;

static inline void start_library(void) {
    fork_pair();
    iceoryx2_start(own_rank);
}

static inline void stop_library(void) {
    iceoryx2_stop();
    join_pair();
}

static inline const char *transport_name(void) { return "shm"; }

#define begin_send(size) iceoryx2_loan(size)
#define end_send(tag) iceoryx2_send()
#define begin_receive(tag) iceoryx2_receive()
#define end_receive() iceoryx2_release()

static inline void send_now(int tag, const void *data, size_t size) {
    (void)tag;
    void *room = iceoryx2_loan(size);
    if (size) memcpy(room, data, size);
    iceoryx2_send();
}

static inline void receive_now(int tag, void *data, size_t size) {
    (void)tag;
    const void *bytes = iceoryx2_receive();
    if (size) memcpy(data, bytes, size);
    iceoryx2_release();
}

static inline void no_requests(int unused, ...) {
    (void)unused;
    fail("iceoryx2 has no requests; use the case `latency` or `used`");
}

#define post_send(...) no_requests(0, __VA_ARGS__)
#define post_receive(...) no_requests(0, __VA_ARGS__)
#define wait_for_all(...) no_requests(0, __VA_ARGS__)
