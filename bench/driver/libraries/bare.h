/* messaging.h with no library: no tags, no flow control, and at most 56 bytes. Blocking calls, which
 * the cases make in turns, bounce one cache line. Windows go through a ring of a line a message. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "forked.h"

enum { RING_LINES = 1024, LINES_AHEAD = 8 };

typedef struct {
    _Alignas(64) _Atomic uint64_t number;
    unsigned char bytes[56];
} line;

typedef struct {
    line *ring, *baton;
    uint64_t turns, streamed;
} bare_state;

extern bare_state bare;

typedef char request;

static inline void start_library(void) {
    size_t bytes = (RING_LINES + 4) * sizeof(line);
    bare.ring = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (bare.ring == MAP_FAILED) fail("no shared memory");
    bare.baton = &bare.ring[RING_LINES + 2];
    fork_pair();
}

static inline void stop_library(void) { join_pair(); }

static inline const char *transport_name(void) { return "shm"; }

static inline void copy_bytes(void *to, const void *from, size_t size) {
    if (size == sizeof(uint64_t))
        memcpy(to, from, sizeof(uint64_t));
    else if (size > sizeof bare.baton->bytes)
        fail("the bare loop carries at most 56 bytes");
    else if (size)
        memcpy(to, from, size);
}

static inline void write_line(line *to, uint64_t number, const void *data, size_t size) {
    copy_bytes(to->bytes, data, size);
    atomic_store_explicit(&to->number, number, memory_order_release);
}

static inline void read_line(line *from, uint64_t number, void *data, size_t size) {
    while (atomic_load_explicit(&from->number, memory_order_acquire) != number) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    copy_bytes(data, from->bytes, size);
}

static inline void send_now(int tag, const void *data, size_t size) {
    (void)tag;
    write_line(bare.baton, ++bare.turns, data, size);
}

static inline void receive_now(int tag, void *data, size_t size) {
    (void)tag;
    read_line(bare.baton, ++bare.turns, data, size);
}

static inline void post_send(int tag, const void *data, size_t size, request *out) {
    (void)tag, (void)out;
    uint64_t number = ++bare.streamed;
    write_line(&bare.ring[number % RING_LINES], number, data, size);
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(bare.ring[(number + LINES_AHEAD) % RING_LINES]));
#endif
}

static inline void post_receive(matching how, int tag, void *data, size_t size, request *out) {
    (void)how, (void)tag, (void)out;
    uint64_t number = ++bare.streamed;
    read_line(&bare.ring[number % RING_LINES], number, data, size);
}

static inline void wait_for_all(request *requests, size_t count) { (void)requests, (void)count; }
