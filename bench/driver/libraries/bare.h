/* messaging.h with no library, and no tags: messages must be received in the order of their sending.
 * Short blocking calls, which the cases make in turns, bounce one cache line. Short messages of a
 * window go two to a line, with no flow control. All others are copied through a ring. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "forked.h"
#include "lines.h"

enum { LINE_BYTES = 64, SLOTS = 1024, SLOTS_AHEAD = 64 };

/* Middling messages are quickest through a ring that stays in the cache, and long ones through a roomy one. */
enum { MIDDLING_BYTES = 64 << 10, LONG_RING_BYTES = 1 << 20 };
static const size_t RING_BYTES[] = {128 << 10, LONG_RING_BYTES}, PIECE_BYTES[] = {16 << 10, 32 << 10};

typedef _Atomic uint64_t counter;

typedef struct {
    _Alignas(32) counter number;
    unsigned char bytes[24];
} slot;

/* Positions count bytes, and move by whole lines. Processors fetch lines in pairs. */
typedef struct {
    _Alignas(128) counter written;
    _Alignas(128) counter read;
    _Alignas(4096) unsigned char bytes[LONG_RING_BYTES];
} byte_ring;

typedef struct {
    _Alignas(128) counter turn;
    unsigned char baton[56];
    /* By rank, and by the parity of the meeting, since a rank may be one ahead. */
    _Alignas(128) struct {
        counter number;
        float terms[2];
    } meetings[2][2];
    _Alignas(128) slot slots[SLOTS];
    /* By sender, and by kind of message. */
    byte_ring rings[2][2];
} bare_memory;

/* Our position in a ring, and the peer's when we last looked. */
typedef struct {
    uint64_t own, peer;
} ring_end;

typedef struct {
    bare_memory *shared;
    uint64_t turns, streamed, meetings;
    ring_end writing[2], reading[2];
    bool is_far;
} bare_state;

extern bare_state bare;

typedef char request;

static inline void start_library(void) {
    int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE;
    bare.shared = mmap(NULL, sizeof *bare.shared, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (bare.shared == MAP_FAILED) fail("no shared memory");
    bare.is_far = are_cores_far();
    fork_pair();
}

static inline void stop_library(void) { join_pair(); }

static inline const char *transport_name(void) { return "shm"; }

static inline uint64_t look_at(counter *it) { return atomic_load_explicit(it, memory_order_acquire); }

static inline void publish(counter *it, uint64_t value) {
    atomic_store_explicit(it, value, memory_order_release);
}

static inline uint64_t await_at_least(counter *it, uint64_t least) {
    uint64_t seen;
    while ((seen = look_at(it)) < least) pause_briefly();
    return seen;
}

static inline void copy_short(void *to, const void *from, size_t size) {
    if (size == sizeof(uint64_t))
        memcpy(to, from, sizeof(uint64_t));
    else if (size)
        memcpy(to, from, size);
}

/* Both ends cut a message at the same places, so that one copies a piece while the other does the next. */
static inline size_t next_piece(int kind, uint64_t position, size_t left) {
    size_t room = RING_BYTES[kind] - (position & (RING_BYTES[kind] - 1));
    size_t most = room < PIECE_BYTES[kind] ? room : PIECE_BYTES[kind];
    return left < most ? left : most;
}

static inline size_t whole_lines(size_t size) {
    return (size + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

static inline void write_ring(const unsigned char *data, size_t size) {
    int kind = size > MIDDLING_BYTES;
    byte_ring *ring = &bare.shared->rings[own_rank][kind];
    ring_end *at = &bare.writing[kind];
    for (size_t piece; size; data += piece, size -= piece) {
        piece = next_piece(kind, at->own, size);
        uint64_t end = at->own + whole_lines(piece);
        if (end > at->peer + RING_BYTES[kind])
            at->peer = await_at_least(&ring->read, end - RING_BYTES[kind]);
        memcpy(ring->bytes + (at->own & (RING_BYTES[kind] - 1)), data, piece);
        publish(&ring->written, at->own = end);
    }
}

static inline void read_ring(unsigned char *data, size_t size) {
    int kind = size > MIDDLING_BYTES;
    byte_ring *ring = &bare.shared->rings[!own_rank][kind];
    ring_end *at = &bare.reading[kind];
    for (size_t piece; size; data += piece, size -= piece) {
        piece = next_piece(kind, at->own, size);
        uint64_t end = at->own + whole_lines(piece);
        if (end > at->peer) at->peer = await_at_least(&ring->written, end);
        memcpy(data, ring->bytes + (at->own & (RING_BYTES[kind] - 1)), piece);
        publish(&ring->read, at->own = end);
    }
}

static inline void send_now(int tag, const void *data, size_t size) {
    (void)tag;
    if (size <= sizeof bare.shared->baton) {
        copy_short(bare.shared->baton, data, size);
        publish(&bare.shared->turn, ++bare.turns);
        return;
    }
    write_ring(data, size);
}

static inline void receive_now(int tag, void *data, size_t size) {
    (void)tag;
    if (size > sizeof bare.shared->baton) {
        read_ring(data, size);
        return;
    }
    counter *turn = &bare.shared->turn;
    for (uint64_t next = ++bare.turns; look_at(turn) != next;) pause_to_answer(turn, bare.is_far);
    copy_short(data, bare.shared->baton, size);
}

static inline void post_send(int tag, const void *data, size_t size, request *out) {
    (void)tag, (void)out;
    slot *slots = bare.shared->slots;
    if (size > sizeof slots->bytes) {
        write_ring(data, size);
        return;
    }
    uint64_t index = bare.streamed++;
    copy_short(slots[index % SLOTS].bytes, data, size);
    publish(&slots[index % SLOTS].number, index + 1);
    claim_line(&slots[(index + SLOTS_AHEAD) % SLOTS]);
}

static inline void post_receive(matching how, int tag, void *data, size_t size, request *out) {
    (void)how, (void)tag, (void)out;
    slot *slots = bare.shared->slots;
    if (size > sizeof slots->bytes) {
        read_ring(data, size);
        return;
    }
    uint64_t index = bare.streamed++;
    await_at_least(&slots[index % SLOTS].number, index + 1);
    copy_short(data, slots[index % SLOTS].bytes, size);
}

static inline void wait_for_all(request *requests, size_t count) { (void)requests, (void)count; }

#define HAS_SUMS
static inline void sum_on_all(const float *input, float *output, size_t count) {
    if (count > 2) fail("the bare loop sums at most 8 bytes");
    uint64_t number = ++bare.meetings;
    __auto_type own = &bare.shared->meetings[own_rank][number % 2];
    __auto_type other = &bare.shared->meetings[!own_rank][number % 2];
    for (size_t at = 0; at < count; at++) own->terms[at] = input[at];
    publish(&own->number, number);
    while (look_at(&other->number) != number) pause_to_answer(other, bare.is_far);
    for (size_t at = 0; at < count; at++) output[at] = input[at] + other->terms[at];
}

static inline void meet_all(void) { sum_on_all(NULL, NULL, 0); }
