/* spinwire: fast tagged messages between processes.
 *
 * Results. A call returns SPW_OK, SPW_PENDING or a negative SPW_ERR_* code, and spw_last_error
 *   gives the cause and the remedy of a failure.
 * Pointers. A pointer that is not NULL must be valid and aligned for what the call says it does
 *   with it; text ends in a NUL. NULL is allowed for a spw_status, for a buffer or array of length
 *   0, and where a call says so. Any other NULL is SPW_ERR_INVALID_ARGUMENT.
 * Outputs come last and are written only on success, unless a call says otherwise. A status is
 *   also written for an operation that ended in failure: it holds the real length after
 *   SPW_ERR_TRUNCATED, and the peer as its source after SPW_ERR_PEER_LOST.
 * Timeouts are in nanoseconds, from 0 up, or SPW_FOREVER.
 * Buffers belong to the library until their operation's result has been taken, or the endpoint
 *   has been closed.
 * Threads. One thread at a time may use an endpoint, with its groups, windows and remotes, unless
 *   spw_config_set_shared was used.
 */

#ifndef SPINWIRE_H
#define SPINWIRE_H

/* Generated from bindings-c/src by `UPDATE_HEADER=1 cargo test -p spinwire-c`. Do not edit. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * Success.
 */
#define SPW_OK 0

/**
 * Not yet; nothing is wrong.
 */
#define SPW_PENDING 1

/**
 * The message or text was longer than the buffer, which holds its start.
 */
#define SPW_ERR_TRUNCATED -1

/**
 * The time ran out.
 */
#define SPW_ERR_TIMEOUT -2

/**
 * The peer has died, closed, or cannot be reached.
 */
#define SPW_ERR_PEER_LOST -3

/**
 * The operation was cancelled, and had no effect.
 */
#define SPW_ERR_CANCELLED -4

/**
 * The sender took back the message that this receive had matched.
 */
#define SPW_ERR_WITHDRAWN -5

/**
 * Every request is in use.
 */
#define SPW_ERR_NO_FREE_REQUEST -6

/**
 * The request was never made, or its result has been taken.
 */
#define SPW_ERR_STALE_REQUEST -7

/**
 * No peer has this rank.
 */
#define SPW_ERR_INVALID_RANK -8

/**
 * An argument makes no sense.
 */
#define SPW_ERR_INVALID_ARGUMENT -9

/**
 * A stated limit would be passed.
 */
#define SPW_ERR_LIMIT -10

/**
 * A setting is unknown or has a bad value.
 */
#define SPW_ERR_SETTINGS -11

/**
 * The job could not be joined.
 */
#define SPW_ERR_STARTUP -12

/**
 * The endpoint has been closed.
 */
#define SPW_ERR_CLOSED -13

/**
 * The endpoint was inherited through `fork`.
 */
#define SPW_ERR_FORKED -14

/**
 * The operating system refused something.
 */
#define SPW_ERR_SYSTEM -15

/**
 * A bug in spinwire. Use the endpoint for nothing but `spw_finalize`, and keep the failed
 * call's buffer until then.
 */
#define SPW_ERR_INTERNAL -16

/**
 * The key is not that of an open window, or the window lacks the right.
 */
#define SPW_ERR_DENIED -17

/**
 * The members of a group disagree on a collective.
 */
#define SPW_ERR_MISMATCH -18

/**
 * The group is broken, since a member has given up a collective. `spw_group_shrink` gives a new one.
 */
#define SPW_ERR_BROKEN -19

/**
 * The major version of this header. `spw_version` gives the library's.
 */
#define SPW_VERSION_MAJOR 0

/**
 * The minor version.
 */
#define SPW_VERSION_MINOR 1

/**
 * The patch version.
 */
#define SPW_VERSION_PATCH 0

/**
 * The source that matches every sender.
 */
#define SPW_ANY_SOURCE UINT32_MAX

/**
 * The `ignore` mask that ignores every bit of a tag.
 */
#define SPW_ANY_TAG UINT64_MAX

/**
 * The timeout that never passes.
 */
#define SPW_FOREVER -1

/**
 * Never a request. `spw_wait_all` and `spw_wait_any` skip it.
 */
#define SPW_REQUEST_NULL 0

/**
 * Room for the text of any address, with its NUL.
 */
#define SPW_ADDRESS_MAX 128

/**
 * The most axes of a `spw_layout`.
 */
#define SPW_MAX_AXES 4

/**
 * The right to get from a window.
 */
#define SPW_READ 1

/**
 * The right to put to a window. Atomics take both rights.
 */
#define SPW_WRITE 2

/**
 * The colour of a member that wants no group from `spw_group_split`.
 */
#define SPW_NO_COLOR UINT32_MAX

/**
 * `int8_t`.
 */
#define SPW_I8 1

/**
 * `uint8_t`.
 */
#define SPW_U8 2

/**
 * `int16_t`.
 */
#define SPW_I16 3

/**
 * `uint16_t`.
 */
#define SPW_U16 4

/**
 * `int32_t`.
 */
#define SPW_I32 5

/**
 * `uint32_t`.
 */
#define SPW_U32 6

/**
 * `int64_t`.
 */
#define SPW_I64 7

/**
 * `uint64_t`.
 */
#define SPW_U64 8

/**
 * IEEE 754's floating point of 16 bits.
 */
#define SPW_F16 9

/**
 * The upper 16 bits of a `float`.
 */
#define SPW_BF16 10

/**
 * `float`.
 */
#define SPW_F32 11

/**
 * `double`.
 */
#define SPW_F64 12

/**
 * Two `float`, the real part first.
 */
#define SPW_COMPLEX_F32 13

/**
 * Two `double`, the real part first.
 */
#define SPW_COMPLEX_F64 14

/**
 * The sum. Integers wrap.
 */
#define SPW_SUM 32

/**
 * The product. Integers wrap.
 */
#define SPW_PRODUCT 33

/**
 * The least. NaN wins, and -0 is below +0. Not for complex numbers.
 */
#define SPW_MIN 34

/**
 * The greatest, likewise.
 */
#define SPW_MAX 35

/**
 * The sum, divided by the number of its terms. Integers round towards 0.
 */
#define SPW_AVERAGE 36

/**
 * Bitwise and, for integers.
 */
#define SPW_AND 37

/**
 * Bitwise or, for integers.
 */
#define SPW_OR 38

/**
 * Bitwise exclusive or, for integers.
 */
#define SPW_XOR 39

/**
 * The `kind` of `spw_group_barrier`.
 */
#define SPW_BARRIER 64

/**
 * The `kind` of `spw_broadcast`.
 */
#define SPW_BROADCAST 65

/**
 * The `kind` of `spw_reduce`.
 */
#define SPW_REDUCE 66

/**
 * The `kind` of `spw_allreduce`.
 */
#define SPW_ALLREDUCE 67

/**
 * The `kind` of `spw_scan`.
 */
#define SPW_SCAN 68

/**
 * The `kind` of `spw_reduce_scatter`.
 */
#define SPW_REDUCE_SCATTER 69

/**
 * The `kind` of `spw_gather`.
 */
#define SPW_GATHER 70

/**
 * The `kind` of `spw_allgather`.
 */
#define SPW_ALLGATHER 71

/**
 * The `kind` of `spw_scatter`.
 */
#define SPW_SCATTER 72

/**
 * The `kind` of `spw_alltoall`.
 */
#define SPW_ALLTOALL 73

/**
 * A link to the peer has been made.
 */
#define SPW_PEER_CONNECTED 1

/**
 * The peer closed, or either end disconnected, in good order.
 */
#define SPW_PEER_CLOSED 2

/**
 * The peer died or cannot be reached.
 */
#define SPW_PEER_LOST 3

/**
 * Settings. They outrank `SPINWIRE_*` variables, the settings file and the defaults.
 */
typedef struct spw_config spw_config;

/**
 * One rank's end of every link.
 */
typedef struct spw_endpoint spw_endpoint;

/**
 * Some of a job's ranks, numbered from 0, with collectives and messages of their own.
 *
 * Every member must call the same collectives in the same order. If one dies, or its time runs out,
 * the group is broken: its collectives fail on every member, and `spw_group_shrink` gives a new
 * one. Ranks are the group's own, but the words of an error name ranks of the job.
 */
typedef struct spw_group spw_group;

/**
 * Memory that stays registered.
 */
typedef struct spw_registration spw_registration;

/**
 * A peer's window. Offsets are in bytes.
 *
 * An access that is out of bounds, misaligned or not permitted is refused, and touches nothing.
 * After `SPW_ERR_TIMEOUT` any part of an access may take effect, then or later.
 */
typedef struct spw_remote spw_remote;

/**
 * Memory that peers may use.
 */
typedef struct spw_window spw_window;

/**
 * Gathers `len` bytes from each rank: rank r's `own` goes to `all + r * len` on every rank.
 *
 * It returns 0 on success, and must not throw or jump out. The bytes carry the job's key.
 */
typedef int (*spw_all_gather_fn)(void *context, const void *own, void *all, size_t len);

/**
 * What a message said about itself.
 */
typedef struct {
    /**
     * The sender's tag.
     */
    uint64_t tag;
    /**
     * The bytes that were sent, even if the receive had less room.
     */
    size_t len;
    /**
     * The sender; for a send, the destination. Within a group it is always the sender's rank there.
     */
    uint32_t source;
} spw_status;

/**
 * An open operation. The call that gives its result frees it, and it is then stale: using it is
 * `SPW_ERR_STALE_REQUEST`. It means something only to the endpoint that made it.
 */
typedef uint64_t spw_request;

/**
 * One dimension of a strided buffer.
 */
typedef struct {
    /**
     * How many steps it has.
     */
    size_t count;
    /**
     * The bytes from the start of one to the start of the next, which may be negative.
     */
    ptrdiff_t stride;
} spw_axis;

/**
 * One of a list of buffers. It is laid out like a `struct iovec`.
 */
typedef struct {
    /**
     * Its first byte.
     */
    void *start;
    /**
     * Its length in bytes.
     */
    size_t len;
} spw_piece;

/**
 * Where the bytes of a buffer lie: in blocks along axes, or in a list of pieces. Leave the fields
 * of the other kind 0.
 *
 * A message is these bytes in order, so its two ends need not have the same layout, or both have
 * one. The bytes of a receive must not overlap. A call copies the struct, but not its `pieces`.
 */
typedef struct {
    /**
     * The first block.
     */
    void *start;
    /**
     * The bytes in each block.
     */
    size_t block;
    /**
     * How many of `axes` are used. With none there is one block.
     */
    size_t axis_count;
    /**
     * The last one changes fastest.
     */
    spw_axis axes[SPW_MAX_AXES];
    /**
     * The list, which like a buffer must stay as it is until the operation has given its result.
     */
    const spw_piece *pieces;
    /**
     * Its length.
     */
    size_t piece_count;
} spw_layout;

/**
 * An operation that has ended, from `spw_drain`.
 */
typedef struct {
    /**
     * The handle that it had, which is now stale.
     */
    spw_request request;
    /**
     * Its message.
     */
    spw_status status;
    /**
     * `SPW_OK`, or how it failed.
     */
    int code;
    /**
     * Zeroes, for later versions.
     */
    uint32_t reserved[3];
} spw_completion;

/**
 * A claimed message. It is a checked handle, and takes up a request until it is passed to
 * `spw_recv_claimed`, `spw_irecv_claimed` or `spw_discard`.
 */
typedef uint64_t spw_claimed;

/**
 * A buffer from `spw_loan`, or a message from `spw_recv_loan`. All zeroes is none.
 *
 * It may be moved to another struct. As with `free`, only one copy may be sent or given back.
 */
typedef struct {
    /**
     * The bytes, aligned to 64. Those of a message must not be written. Leave the pointer as it is.
     */
    void *data;
    /**
     * Their number. Lower it to send fewer.
     */
    size_t len;
    /**
     * The library's.
     */
    size_t seal;
    /**
     * The library's.
     */
    uint64_t reserved[8];
} spw_loaned;

/**
 * Names a window. Send it like any message: any peer that has it may use the window, and nobody
 * can guess it.
 */
typedef struct {
    /**
     * They mean nothing to the program.
     */
    uint8_t bytes[32];
} spw_key;

/**
 * One of the spans that a list moves, in bytes.
 */
typedef struct {
    /**
     * Where it starts in the window.
     */
    size_t offset;
    /**
     * Where it starts in the buffer.
     */
    size_t start;
    /**
     * Its length.
     */
    size_t len;
} spw_range;

/**
 * Any collective, on buffers of any layout. Leave 0 what the collective or this member does not use.
 */
typedef struct {
    /**
     * `SPW_ALLREDUCE` or another collective.
     */
    int kind;
    /**
     * `SPW_F32` or another type, which a reduction needs. With 0 the elements are bytes.
     */
    int type;
    /**
     * For a reduction.
     */
    int op;
    /**
     * For a collective that has one.
     */
    uint32_t root;
    /**
     * If it equals `out`, the call is in place. Otherwise the two must share no byte.
     */
    spw_layout in;
    /**
     * A broadcast uses only this.
     */
    spw_layout out;
    /**
     * If the lengths of a scatter, reduce-scatter or alltoall vary: each member's elements in `in`.
     * No member may leave it NULL then, though only the root of a scatter reads it.
     */
    const size_t *in_counts;
    /**
     * The same for `out` of a gather, allgather or alltoall.
     */
    const size_t *out_counts;
    /**
     * Zeroes, for later versions.
     */
    uint64_t reserved[4];
} spw_call;

/**
 * News of a peer.
 */
typedef struct {
    /**
     * Which peer.
     */
    uint32_t rank;
    /**
     * An `SPW_PEER_*` value. Ignore one that you do not know.
     */
    uint32_t kind;
    /**
     * Zeroes, for later versions.
     */
    uint64_t reserved[3];
} spw_event;



#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * What a code means in general. The text is static, and never NULL.
 */
const char *spw_strerror(int code);

/**
 * The cause and the remedy of this thread's latest failure, or "" if it has had none.
 *
 * The text lasts until the thread's next failure or its end. Success does not clear it.
 */
const char *spw_last_error(void);

/**
 * Makes a configuration with nothing set. Free it with `spw_config_free`.
 */
int spw_config_new(spw_config **out);

/**
 * Sets one setting, spelled as in its variable: `spw_config_set(config, "transports", "shm")`.
 *
 * An unknown name or a bad value is `SPW_ERR_SETTINGS`, and changes nothing.
 */
int spw_config_set(spw_config *config, const char *name, const char *value);

/**
 * Chooses whether several threads may use the endpoint at once. It costs a lock in each call.
 *
 * A thread that waits does not keep others from sending.
 */
int spw_config_set_shared(spw_config *config, bool shared);

/**
 * The bytes that an endpoint sets aside at start-up in a job of `size` ranks.
 *
 * `config` may be NULL for the defaults.
 */
int spw_config_footprint(const spw_config *config, uint32_t size, size_t *out);

/**
 * Every setting as an endpoint made now would have it, each on a line: `name = value (origin)`.
 *
 * `config` may be NULL for the defaults. It fills `buf` as `spw_explain` does.
 */
int spw_config_settings(const spw_config *config, char *buf, size_t capacity, size_t *len);

/**
 * Frees a configuration; endpoints made with it are not affected. NULL is ignored.
 */
void spw_config_free(spw_config *config);

/**
 * The library's version, such as "1.2.3". The text is static.
 */
const char *spw_version(void);

/**
 * Joins the launcher's job, or makes a job of one if there is no launcher.
 *
 * `config` may be NULL for the defaults. Free the endpoint with `spw_finalize`.
 */
int spw_init(const spw_config *config, spw_endpoint **out);

/**
 * Like `spw_init`, but makes a job of one even under a launcher. A process may hold many.
 */
int spw_init_standalone(const spw_config *config, spw_endpoint **out);

/**
 * Like `spw_init`, but makes a job of `size` processes that can already talk, as by MPI.
 *
 * Every rank must call it. `all_gather` is called with `context` a few times, equally often on
 * each rank, and only before this returns. If one rank cannot start, all get an error.
 */
int spw_init_from_all_gather(const spw_config *config,
                             uint32_t rank,
                             uint32_t size,
                             spw_all_gather_fn all_gather,
                             void *context,
                             spw_endpoint **out);

/**
 * Delivers every completed send, ends pending operations and closes the links.
 *
 * Later calls, and those that wait in other threads, give `SPW_ERR_CLOSED`. Closing again is
 * harmless. The endpoint must still be freed with `spw_finalize`.
 *
 * Over a network it may wait for a peer that computes. If the setting `close_timeout` cuts that
 * short it gives `SPW_ERR_TIMEOUT`, and `spw_last_error` says which peers may lack how much.
 */
int spw_close(spw_endpoint *ep);

/**
 * Like `spw_close`, for a program that has failed: peers get the completed sends, and then see a
 * loss, as if it had been killed. The process goes on.
 */
int spw_abort(spw_endpoint *ep);

/**
 * Closes an endpoint as `spw_close` does, and frees it whatever that gives. No other thread may
 * be using it.
 *
 * In a forked child it only lets go of the endpoint, and the parent is not disturbed.
 */
int spw_finalize(spw_endpoint *ep);

/**
 * This endpoint's rank in its job, or `SPW_ANY_SOURCE` if `ep` is NULL.
 */
uint32_t spw_rank(const spw_endpoint *ep);

/**
 * The number of ranks in the job, or 0 if `ep` is NULL.
 */
uint32_t spw_size(const spw_endpoint *ep);

/**
 * Does a bounded amount of work without waiting. It never returns `SPW_PENDING`.
 */
int spw_progress(spw_endpoint *ep);

/**
 * Waits until every rank of the job has called it.
 *
 * After `SPW_ERR_TIMEOUT`, calling again resumes the same barrier.
 */
int spw_barrier(spw_endpoint *ep, int64_t timeout_ns);

/**
 * The descriptor to give to `poll` or `epoll` after `spw_arm`. Do not read or close it.
 */
int spw_fd(spw_endpoint *ep, int *out);

/**
 * Prepares for sleeping on `spw_fd`.
 *
 * After `SPW_OK` the descriptor becomes readable when there is work. `SPW_PENDING` means that
 * it has made progress instead: look at your requests, and arm again.
 */
int spw_arm(spw_endpoint *ep);

/**
 * Sends `len` bytes, and returns once `buf` is free.
 *
 * After `SPW_ERR_TIMEOUT` the peer gets all of the message or none of it.
 */
int spw_send(spw_endpoint *ep,
             uint32_t dest,
             uint64_t tag,
             const void *buf,
             size_t len,
             int64_t timeout_ns);

/**
 * Like `spw_send`, but returns only once a receive has matched the message.
 */
int spw_ssend(spw_endpoint *ep,
              uint32_t dest,
              uint64_t tag,
              const void *buf,
              size_t len,
              int64_t timeout_ns);

/**
 * Sends a short message if that can be finished at once.
 *
 * `SPW_PENDING` means that nothing was sent: try again later. A message too long ever
 * to go at once is `SPW_ERR_LIMIT`.
 */
int spw_try_send(spw_endpoint *ep, uint32_t dest, uint64_t tag, const void *buf, size_t len);

/**
 * Receives the oldest message from `source` whose tag equals `tag` outside the bits of `ignore`.
 *
 * A longer message fills `buf` and gives `SPW_ERR_TRUNCATED`. After `SPW_ERR_TIMEOUT` no message
 * has been consumed.
 */
int spw_recv(spw_endpoint *ep,
             uint32_t source,
             uint64_t tag,
             uint64_t ignore,
             void *buf,
             size_t capacity,
             int64_t timeout_ns,
             spw_status *out);

/**
 * A `spw_send` and a `spw_recv` that do not wait for each other, so ranks can all call it at once,
 * as in a ring. The buffers must not overlap. `out` gets the status of the receive.
 *
 * After a timeout or a lost peer, no message has been consumed, and `dest` gets all or none.
 */
int spw_sendrecv(spw_endpoint *ep,
                 uint32_t dest,
                 uint64_t send_tag,
                 const void *send_buf,
                 size_t len,
                 uint32_t source,
                 uint64_t recv_tag,
                 uint64_t ignore,
                 void *recv_buf,
                 size_t capacity,
                 int64_t timeout_ns,
                 spw_status *out);

/**
 * Starts a `spw_send`. Leave `buf` unchanged until the request has given its result.
 */
int spw_isend(spw_endpoint *ep,
              uint32_t dest,
              uint64_t tag,
              const void *buf,
              size_t len,
              spw_request *out);

/**
 * Starts a `spw_ssend`. Leave `buf` unchanged until the request has given its result.
 */
int spw_issend(spw_endpoint *ep,
               uint32_t dest,
               uint64_t tag,
               const void *buf,
               size_t len,
               spw_request *out);

/**
 * Starts a `spw_recv`. Leave `buf` alone until the request has given its result.
 */
int spw_irecv(spw_endpoint *ep,
              uint32_t source,
              uint64_t tag,
              uint64_t ignore,
              void *buf,
              size_t capacity,
              spw_request *out);

/**
 * The layout of `len` bytes that lie side by side.
 */
spw_layout spw_layout_contiguous(const void *buf, size_t len);

/**
 * The layout of `count` blocks of `block` bytes from `start` on, whose starts are `stride` bytes
 * apart, as of `MPI_Type_create_hvector`.
 */
spw_layout spw_layout_strided(const void *start, size_t count, size_t block, ptrdiff_t stride);

/**
 * The layout of `count` pieces, one after another.
 */
spw_layout spw_layout_pieces(const spw_piece *pieces, size_t count);

/**
 * `spw_send` from a layout.
 */
int spw_send_layout(spw_endpoint *ep,
                    uint32_t dest,
                    uint64_t tag,
                    const spw_layout *data,
                    int64_t timeout_ns);

/**
 * `spw_recv` into a layout. A shorter message fills its first bytes.
 */
int spw_recv_layout(spw_endpoint *ep,
                    uint32_t source,
                    uint64_t tag,
                    uint64_t ignore,
                    const spw_layout *room,
                    int64_t timeout_ns,
                    spw_status *out);

/**
 * `spw_sendrecv` between layouts. They may lie in one array, but must share no byte.
 */
int spw_sendrecv_layout(spw_endpoint *ep,
                        uint32_t dest,
                        uint64_t send_tag,
                        const spw_layout *data,
                        uint32_t source,
                        uint64_t recv_tag,
                        uint64_t ignore,
                        const spw_layout *room,
                        int64_t timeout_ns,
                        spw_status *out);

/**
 * Starts a `spw_send_layout`. Leave its bytes unchanged until the request has given its result.
 */
int spw_isend_layout(spw_endpoint *ep,
                     uint32_t dest,
                     uint64_t tag,
                     const spw_layout *data,
                     spw_request *out);

/**
 * Starts a `spw_recv_layout`. Leave its bytes alone until the request has given its result.
 */
int spw_irecv_layout(spw_endpoint *ep,
                     uint32_t source,
                     uint64_t tag,
                     uint64_t ignore,
                     const spw_layout *room,
                     spw_request *out);

/**
 * Makes progress if the request is pending, and gives its result or `SPW_PENDING`.
 *
 * A result, good or bad, frees the request.
 */
int spw_test(spw_endpoint *ep, spw_request request, spw_status *out);

/**
 * Waits for a request's result, which frees it. `SPW_ERR_TIMEOUT` leaves it pending.
 */
int spw_wait(spw_endpoint *ep, spw_request request, int64_t timeout_ns, spw_status *out);

/**
 * Waits for `count` requests. Each that has ended is freed and becomes `SPW_REQUEST_NULL`.
 *
 * Returns the first failure among them; failing that, `SPW_ERR_TIMEOUT` if some are still
 * pending. `statuses` and `codes` may each be NULL, or have `count` elements. An ended request
 * gets its own status and code there, and a pending one the code `SPW_PENDING`. The elements for
 * a handle that was `SPW_REQUEST_NULL` are left alone, so calling again after a timeout completes
 * the arrays. A stale handle gives `SPW_ERR_STALE_REQUEST`, stays as it is, and may end the call
 * early.
 */
int spw_wait_all(spw_endpoint *ep,
                 spw_request *requests,
                 size_t count,
                 int64_t timeout_ns,
                 spw_status *statuses,
                 int *codes);

/**
 * Waits for one of `count` requests, and gives its result. It is freed and becomes
 * `SPW_REQUEST_NULL`.
 *
 * `*index` is its place, whether it succeeded or failed. If none ended, `*index` is `count`: the
 * call then returns an error, or `SPW_OK` if every handle was `SPW_REQUEST_NULL`.
 */
int spw_wait_any(spw_endpoint *ep,
                 spw_request *requests,
                 size_t count,
                 int64_t timeout_ns,
                 size_t *index,
                 spw_status *out);

/**
 * Makes progress, and takes the results of up to `capacity` requests that have ended, oldest
 * first. They are freed.
 *
 * `*count` says how many, and may be 0; a failed operation shows in its own `code` only. On a
 * shared endpoint it takes the requests of every thread.
 */
int spw_drain(spw_endpoint *ep, spw_completion *completions, size_t capacity, size_t *count);

/**
 * Cancels an operation if it has had no effect. The request stays open.
 *
 * `SPW_OK` means that it has now ended, and `SPW_PENDING` that it is too far along and will end
 * in the usual way. Either way take its result, which is `SPW_ERR_CANCELLED` if this worked.
 */
int spw_cancel(spw_endpoint *ep, spw_request request);

/**
 * Waits for a message that `spw_recv` would get, and describes it without receiving it.
 */
int spw_probe(spw_endpoint *ep,
              uint32_t source,
              uint64_t tag,
              uint64_t ignore,
              int64_t timeout_ns,
              spw_status *out);

/**
 * Like `spw_probe`, but gives `SPW_PENDING` instead of waiting.
 */
int spw_try_probe(spw_endpoint *ep,
                  uint32_t source,
                  uint64_t tag,
                  uint64_t ignore,
                  spw_status *out);

/**
 * Like `spw_probe`, but sets the message aside, so that no other receive can get it.
 */
int spw_claim(spw_endpoint *ep,
              uint32_t source,
              uint64_t tag,
              uint64_t ignore,
              int64_t timeout_ns,
              spw_claimed *message,
              spw_status *out);

/**
 * Like `spw_claim`, but gives `SPW_PENDING` instead of waiting.
 */
int spw_try_claim(spw_endpoint *ep,
                  uint32_t source,
                  uint64_t tag,
                  uint64_t ignore,
                  spw_claimed *message,
                  spw_status *out);

/**
 * Receives a claimed message.
 */
int spw_recv_claimed(spw_endpoint *ep,
                     spw_claimed message,
                     void *buf,
                     size_t capacity,
                     spw_status *out);

/**
 * Starts to receive a claimed message.
 */
int spw_irecv_claimed(spw_endpoint *ep,
                      spw_claimed message,
                      void *buf,
                      size_t capacity,
                      spw_request *out);

/**
 * Throws a claimed message away. Its send ends as delivered.
 */
int spw_discard(spw_endpoint *ep, spw_claimed message);

/**
 * Takes a buffer of `len` bytes from the endpoint's pool, to fill and send.
 *
 * If the pool has no room, it waits for earlier loans to come back.
 */
int spw_loan(spw_endpoint *ep, size_t len, int64_t timeout_ns, spw_loaned *out);

/**
 * Sends a buffer from `spw_loan`, and empties `loan`. After an error it is still yours.
 *
 * Over shared memory nothing is copied, and it does not wait for the receive. Elsewhere it is like
 * `spw_send`. Any receive can take the message.
 */
int spw_send_loan(spw_endpoint *ep,
                  uint32_t dest,
                  uint64_t tag,
                  spw_loaned *loan,
                  int64_t timeout_ns);

/**
 * Starts a `spw_send_loan`. However the request ends, the buffer goes back to the pool.
 */
int spw_isend_loan(spw_endpoint *ep,
                   uint32_t dest,
                   uint64_t tag,
                   spw_loaned *loan,
                   spw_request *out);

/**
 * Like `spw_recv`, but gives a message of any length where it lies. End with `spw_give_back`.
 *
 * That is in its sender's pool if it was lent over shared memory, and otherwise in ours.
 */
int spw_recv_loan(spw_endpoint *ep,
                  uint32_t source,
                  uint64_t tag,
                  uint64_t ignore,
                  int64_t timeout_ns,
                  spw_loaned *message,
                  spw_status *out);

/**
 * Gives back a message or an unsent buffer, and empties `loaned`. NULL and none are ignored.
 *
 * Any thread may call it, before or after the endpoint's end.
 */
int spw_give_back(spw_loaned *loaned);

/**
 * Keeps memory registered with the RDMA devices that the endpoint uses, now or later.
 *
 * Large messages within it then cost no registration each. Peers that have sent to it keep the
 * means to write it. Without verbs, or past the limit on locked memory, it stays ordinary memory.
 * It must not be freed or unmapped before `spw_deregister`.
 */
int spw_register(spw_endpoint *ep, const void *buf, size_t len, spw_registration **out);

/**
 * Ends a registration, before or after its endpoint's end. NULL is ignored.
 *
 * Operations on the memory that are pending go on, and all of it must then last until they end.
 */
void spw_deregister(spw_registration *registration);

/**
 * Makes a window of the program's memory, which must last until `spw_window_close` or the
 * endpoint's close. `rights` are `SPW_READ`, `SPW_WRITE` or both.
 */
int spw_expose(spw_endpoint *ep, void *base, size_t len, unsigned int rights, spw_window **out);

/**
 * Makes a window of `len` zero bytes, aligned to a page, which last until `spw_window_close`.
 *
 * Peers on this host reach it by loads and stores, which is the fastest way.
 */
int spw_window_allocate(spw_endpoint *ep,
                        size_t len,
                        unsigned int rights,
                        void **base,
                        spw_window **out);

/**
 * What a peer attaches a window by.
 */
int spw_window_key(const spw_window *window, spw_key *out);

/**
 * Makes progress until the `uint64_t` at `offset` is `least` or more. `value` gets it, or is NULL.
 *
 * It fails if `source`, who is to set it, goes first. `SPW_ANY_SOURCE` names nobody.
 */
int spw_window_wait(spw_window *window,
                    uint32_t source,
                    size_t offset,
                    uint64_t least,
                    int64_t timeout_ns,
                    uint64_t *value);

/**
 * Closes a window and frees it, before or after its endpoint's end. NULL is ignored.
 *
 * On return no peer writes its memory, and allocated memory is gone.
 */
void spw_window_close(spw_window *window);

/**
 * Attaches the window of `rank` that has this key. That peer must make some call meanwhile.
 */
int spw_attach(spw_endpoint *ep,
               uint32_t rank,
               const spw_key *key,
               int64_t timeout_ns,
               spw_remote **out);

/**
 * Frees a remote, before or after its endpoint's end. Its requests go on. NULL is ignored.
 */
void spw_detach(spw_remote *remote);

/**
 * The length of a peer's window in bytes, or 0 if `remote` is NULL.
 */
size_t spw_remote_len(const spw_remote *remote);

/**
 * Writes `len` bytes from `offset` on, and returns once `buf` is free and they need no further call.
 */
int spw_put(spw_remote *remote,
            size_t offset,
            const void *buf,
            size_t len,
            int64_t timeout_ns);

/**
 * Fills `buf` with the bytes from `offset` on.
 */
int spw_get(spw_remote *remote, size_t offset, void *buf, size_t len, int64_t timeout_ns);

/**
 * Waits until every put that was started before is in place.
 */
int spw_flush(spw_remote *remote, int64_t timeout_ns);

/**
 * A `spw_put` that then sets the `uint64_t` at `signal_offset`. Whoever sees that value finds the
 * bytes in place.
 */
int spw_put_signal(spw_remote *remote,
                   size_t offset,
                   const void *buf,
                   size_t len,
                   size_t signal_offset,
                   uint64_t value,
                   int64_t timeout_ns);

/**
 * A `spw_put` for each of `count` ranges of `buf`.
 */
int spw_put_ranges(spw_remote *remote,
                   const spw_range *ranges,
                   size_t count,
                   const void *buf,
                   size_t len,
                   int64_t timeout_ns);

/**
 * A `spw_get` for each of `count` ranges of `buf`.
 */
int spw_get_ranges(spw_remote *remote,
                   const spw_range *ranges,
                   size_t count,
                   void *buf,
                   size_t len,
                   int64_t timeout_ns);

/**
 * Starts a `spw_put`. Leave `buf` unchanged until the request has given its result.
 */
int spw_iput(spw_remote *remote, size_t offset, const void *buf, size_t len, spw_request *out);

/**
 * Starts a `spw_get`. Leave `buf` alone until the request has given its result.
 */
int spw_iget(spw_remote *remote, size_t offset, void *buf, size_t len, spw_request *out);

/**
 * Starts a `spw_flush`.
 */
int spw_iflush(spw_remote *remote, spw_request *out);

/**
 * Starts a `spw_put_signal`.
 */
int spw_iput_signal(spw_remote *remote,
                    size_t offset,
                    const void *buf,
                    size_t len,
                    size_t signal_offset,
                    uint64_t value,
                    spw_request *out);

/**
 * Starts a `spw_put_ranges`. Leave `ranges` unchanged until the request has given its result.
 */
int spw_iput_ranges(spw_remote *remote,
                    const spw_range *ranges,
                    size_t count,
                    const void *buf,
                    size_t len,
                    spw_request *out);

/**
 * Starts a `spw_get_ranges`. Leave `ranges` unchanged until the request has given its result.
 */
int spw_iget_ranges(spw_remote *remote,
                    const spw_range *ranges,
                    size_t count,
                    void *buf,
                    size_t len,
                    spw_request *out);

/**
 * Adds to the word at `offset`, wrapping. `old` gets what it held, or is NULL.
 */
int spw_fetch_add(spw_remote *remote,
                  size_t offset,
                  uint64_t value,
                  int64_t timeout_ns,
                  uint64_t *old);

/**
 * Starts a `spw_fetch_add`. Leave `*old` alone until the request has given its result.
 */
int spw_ifetch_add(spw_remote *remote,
                   size_t offset,
                   uint64_t value,
                   uint64_t *old,
                   spw_request *out);

/**
 * `spw_fetch_add` for a word of 32 bits.
 */
int spw_fetch_add32(spw_remote *remote,
                    size_t offset,
                    uint32_t value,
                    int64_t timeout_ns,
                    uint32_t *old);

/**
 * Starts a `spw_fetch_add32`. Leave `*old` alone until the request has given its result.
 */
int spw_ifetch_add32(spw_remote *remote,
                     size_t offset,
                     uint32_t value,
                     uint32_t *old,
                     spw_request *out);

/**
 * Replaces the word at `offset`. `old` gets what it held, or is NULL.
 */
int spw_swap(spw_remote *remote, size_t offset, uint64_t value, int64_t timeout_ns, uint64_t *old);

/**
 * Starts a `spw_swap`. Leave `*old` alone until the request has given its result.
 */
int spw_iswap(spw_remote *remote, size_t offset, uint64_t value, uint64_t *old, spw_request *out);

/**
 * `spw_swap` for a word of 32 bits.
 */
int spw_swap32(spw_remote *remote,
               size_t offset,
               uint32_t value,
               int64_t timeout_ns,
               uint32_t *old);

/**
 * Starts a `spw_swap32`. Leave `*old` alone until the request has given its result.
 */
int spw_iswap32(spw_remote *remote, size_t offset, uint32_t value, uint32_t *old, spw_request *out);

/**
 * Replaces the word at `offset` if it is `expected`. `old` gets what it held, or is NULL.
 */
int spw_compare_swap(spw_remote *remote,
                     size_t offset,
                     uint64_t expected,
                     uint64_t value,
                     int64_t timeout_ns,
                     uint64_t *old);

/**
 * Starts a `spw_compare_swap`. Leave `*old` alone until the request has given its result.
 */
int spw_icompare_swap(spw_remote *remote,
                      size_t offset,
                      uint64_t expected,
                      uint64_t value,
                      uint64_t *old,
                      spw_request *out);

/**
 * `spw_compare_swap` for a word of 32 bits.
 */
int spw_compare_swap32(spw_remote *remote,
                       size_t offset,
                       uint32_t expected,
                       uint32_t value,
                       int64_t timeout_ns,
                       uint32_t *old);

/**
 * Starts a `spw_compare_swap32`. Leave `*old` alone until the request has given its result.
 */
int spw_icompare_swap32(spw_remote *remote,
                        size_t offset,
                        uint32_t expected,
                        uint32_t value,
                        uint32_t *old,
                        spw_request *out);

/**
 * The group of all the job's ranks, or NULL if `ep` is NULL. It is freed with the endpoint.
 */
spw_group *spw_world(spw_endpoint *ep);

/**
 * This member's rank in the group, or `SPW_ANY_SOURCE` if `group` is NULL.
 */
uint32_t spw_group_rank(const spw_group *group);

/**
 * The number of members, or 0 if `group` is NULL.
 */
uint32_t spw_group_size(const spw_group *group);

/**
 * Writes each member's rank in the job. `capacity` must be `spw_group_size` or more.
 */
int spw_group_members(const spw_group *group, uint32_t *ranks, size_t capacity);

/**
 * Says in one line which way the group's collectives go. It fills `buf` as `spw_explain` does.
 */
int spw_group_explain(const spw_group *group, char *buf, size_t capacity, size_t *len);

/**
 * Makes a group for each colour, of the members that give it, in the order of their keys and then
 * of their ranks. It is a collective. A member that gives `SPW_NO_COLOR` gets NULL.
 */
int spw_group_split(spw_group *group,
                    uint32_t color,
                    int64_t key,
                    int64_t timeout_ns,
                    spw_group **out);

/**
 * Makes a group of these `count` members, in this order. Only they call it, all with the same list.
 */
int spw_group_subgroup(spw_group *group,
                       const uint32_t *ranks,
                       size_t count,
                       int64_t timeout_ns,
                       spw_group **out);

/**
 * Makes a group of the members that are alive, all of which must call it. They get the same group,
 * also if more die meanwhile; such a member may then be in it, and break it at once.
 *
 * It breaks `group`, if that is not broken yet. After `SPW_ERR_TIMEOUT`, calling again goes on.
 */
int spw_group_shrink(spw_group *group, int64_t timeout_ns, spw_group **out);

/**
 * Frees a group, before or after its endpoint's end. Its requests go on. NULL is ignored, and so is
 * the world of an endpoint that has not been freed.
 */
void spw_group_free(spw_group *group);

/**
 * `spw_send` to a member. Within a group tags have 32 bits, and a message matches no receive of the
 * endpoint or of another group.
 */
int spw_group_send(spw_group *group,
                   uint32_t dest,
                   uint64_t tag,
                   const void *buf,
                   size_t len,
                   int64_t timeout_ns);

/**
 * `spw_recv` from a member. One from `SPW_ANY_SOURCE` fails while a member is dead and no message
 * matches.
 */
int spw_group_recv(spw_group *group,
                   uint32_t source,
                   uint64_t tag,
                   uint64_t ignore,
                   void *buf,
                   size_t capacity,
                   int64_t timeout_ns,
                   spw_status *out);

/**
 * `spw_sendrecv` within a group.
 */
int spw_group_sendrecv(spw_group *group,
                       uint32_t dest,
                       uint64_t send_tag,
                       const void *send_buf,
                       size_t len,
                       uint32_t source,
                       uint64_t recv_tag,
                       uint64_t ignore,
                       void *recv_buf,
                       size_t capacity,
                       int64_t timeout_ns,
                       spw_status *out);

/**
 * `spw_probe` within a group.
 */
int spw_group_probe(spw_group *group,
                    uint32_t source,
                    uint64_t tag,
                    uint64_t ignore,
                    int64_t timeout_ns,
                    spw_status *out);

/**
 * Starts a `spw_group_send`. Leave `buf` unchanged until the request has given its result.
 */
int spw_group_isend(spw_group *group,
                    uint32_t dest,
                    uint64_t tag,
                    const void *buf,
                    size_t len,
                    spw_request *out);

/**
 * Starts a `spw_group_recv`. Leave `buf` alone until the request has given its result.
 */
int spw_group_irecv(spw_group *group,
                    uint32_t source,
                    uint64_t tag,
                    uint64_t ignore,
                    void *buf,
                    size_t capacity,
                    spw_request *out);

/**
 * Waits until every member has called it.
 */
int spw_group_barrier(spw_group *group, int64_t timeout_ns);

/**
 * Starts a `spw_group_barrier`. A collective's request is finished on the endpoint, like any
 * other. Until then its buffers, counts and lengths belong to the library.
 */
int spw_group_ibarrier(spw_group *group, spw_request *request);

/**
 * Gives every member the root's `len` bytes.
 */
int spw_broadcast(spw_group *group, void *buf, size_t len, uint32_t root, int64_t timeout_ns);

/**
 * Starts a `spw_broadcast`.
 */
int spw_ibroadcast(spw_group *group, void *buf, size_t len, uint32_t root, spw_request *request);

/**
 * Like `spw_allreduce`, but only the root gets the result. Elsewhere `out` may be NULL.
 */
int spw_reduce(spw_group *group,
               const void *in,
               void *out,
               size_t count,
               int type,
               int op,
               uint32_t root,
               int64_t timeout_ns);

/**
 * Starts a `spw_reduce`.
 */
int spw_ireduce(spw_group *group,
                const void *in,
                void *out,
                size_t count,
                int type,
                int op,
                uint32_t root,
                spw_request *request);

/**
 * Gives every member the members' `count` elements, combined one by one. `in` may equal `out`.
 */
int spw_allreduce(spw_group *group,
                  const void *in,
                  void *out,
                  size_t count,
                  int type,
                  int op,
                  int64_t timeout_ns);

/**
 * Starts a `spw_allreduce`.
 */
int spw_iallreduce(spw_group *group,
                   const void *in,
                   void *out,
                   size_t count,
                   int type,
                   int op,
                   spw_request *request);

/**
 * Like `spw_allreduce`, but each member gets the result of the inputs up to and with its own.
 */
int spw_scan(spw_group *group,
             const void *in,
             void *out,
             size_t count,
             int type,
             int op,
             int64_t timeout_ns);

/**
 * Starts a `spw_scan`.
 */
int spw_iscan(spw_group *group,
              const void *in,
              void *out,
              size_t count,
              int type,
              int op,
              spw_request *request);

/**
 * Combines inputs of `count_each` elements for each member, and gives each its block. If `in`
 * equals `out`, the result is at the start.
 */
int spw_reduce_scatter(spw_group *group,
                       const void *in,
                       void *out,
                       size_t count_each,
                       int type,
                       int op,
                       int64_t timeout_ns);

/**
 * Starts a `spw_reduce_scatter`.
 */
int spw_ireduce_scatter(spw_group *group,
                        const void *in,
                        void *out,
                        size_t count_each,
                        int type,
                        int op,
                        spw_request *request);

/**
 * `spw_reduce_scatter` with a count of elements for each member.
 */
int spw_reduce_scatterv(spw_group *group,
                        const void *in,
                        void *out,
                        const size_t *counts,
                        int type,
                        int op,
                        int64_t timeout_ns);

/**
 * Starts a `spw_reduce_scatterv`.
 */
int spw_ireduce_scatterv(spw_group *group,
                         const void *in,
                         void *out,
                         const size_t *counts,
                         int type,
                         int op,
                         spw_request *request);

/**
 * Like `spw_allgather`, but only the root gets the blocks. Elsewhere `out` may be NULL.
 */
int spw_gather(spw_group *group,
               const void *in,
               void *out,
               size_t len_each,
               uint32_t root,
               int64_t timeout_ns);

/**
 * Starts a `spw_gather`.
 */
int spw_igather(spw_group *group,
                const void *in,
                void *out,
                size_t len_each,
                uint32_t root,
                spw_request *request);

/**
 * `spw_gather` of `len` bytes from this member. The root gives each member's length in `lens`,
 * which may be NULL elsewhere.
 */
int spw_gatherv(spw_group *group,
                const void *in,
                size_t len,
                void *out,
                const size_t *lens,
                uint32_t root,
                int64_t timeout_ns);

/**
 * Starts a `spw_gatherv`.
 */
int spw_igatherv(spw_group *group,
                 const void *in,
                 size_t len,
                 void *out,
                 const size_t *lens,
                 uint32_t root,
                 spw_request *request);

/**
 * Gives every member every member's `len_each` bytes, in the order of their ranks. If this
 * member's are at their place in `out` already, `in` may point there, or equal `out`.
 */
int spw_allgather(spw_group *group, const void *in, void *out, size_t len_each, int64_t timeout_ns);

/**
 * Starts a `spw_allgather`.
 */
int spw_iallgather(spw_group *group,
                   const void *in,
                   void *out,
                   size_t len_each,
                   spw_request *request);

/**
 * `spw_allgather` with a length in bytes for each member.
 */
int spw_allgatherv(spw_group *group,
                   const void *in,
                   void *out,
                   const size_t *lens,
                   int64_t timeout_ns);

/**
 * Starts a `spw_allgatherv`.
 */
int spw_iallgatherv(spw_group *group,
                    const void *in,
                    void *out,
                    const size_t *lens,
                    spw_request *request);

/**
 * Gives each member its `len_each` bytes of the root's `in`, which may be NULL elsewhere. The
 * root's own stay where they are if `out` points there, or equals `in`.
 */
int spw_scatter(spw_group *group,
                const void *in,
                void *out,
                size_t len_each,
                uint32_t root,
                int64_t timeout_ns);

/**
 * Starts a `spw_scatter`.
 */
int spw_iscatter(spw_group *group,
                 const void *in,
                 void *out,
                 size_t len_each,
                 uint32_t root,
                 spw_request *request);

/**
 * `spw_scatter` of `len` bytes to this member. The root gives each member's length in `lens`,
 * which may be NULL elsewhere.
 */
int spw_scatterv(spw_group *group,
                 const void *in,
                 const size_t *lens,
                 void *out,
                 size_t len,
                 uint32_t root,
                 int64_t timeout_ns);

/**
 * Starts a `spw_scatterv`.
 */
int spw_iscatterv(spw_group *group,
                  const void *in,
                  const size_t *lens,
                  void *out,
                  size_t len,
                  uint32_t root,
                  spw_request *request);

/**
 * Gives each member its `len_each` bytes of every member's input. `in` may equal `out`.
 */
int spw_alltoall(spw_group *group, const void *in, void *out, size_t len_each, int64_t timeout_ns);

/**
 * Starts a `spw_alltoall`.
 */
int spw_ialltoall(spw_group *group,
                  const void *in,
                  void *out,
                  size_t len_each,
                  spw_request *request);

/**
 * `spw_alltoall` with the bytes for each member, and those from each. `in` may equal `out` if the
 * two lists are the same.
 */
int spw_alltoallv(spw_group *group,
                  const void *in,
                  const size_t *in_lens,
                  void *out,
                  const size_t *out_lens,
                  int64_t timeout_ns);

/**
 * Starts a `spw_alltoallv`.
 */
int spw_ialltoallv(spw_group *group,
                   const void *in,
                   const size_t *in_lens,
                   void *out,
                   const size_t *out_lens,
                   spw_request *request);

/**
 * Carries out any collective. It matches the same collective by its own name on other members.
 */
int spw_collective(spw_group *group, const spw_call *call, int64_t timeout_ns);

/**
 * Starts a `spw_collective`. Like its buffers, `*call` itself must stay as it is, and where it is,
 * until the request has given its result.
 */
int spw_icollective(spw_group *group, const spw_call *call, spw_request *request);

/**
 * Writes the text by which other processes can connect. It is a secret: it carries the key.
 *
 * As with `snprintf`, `buf` gets what fits and a NUL, and `*len` the full length without the NUL;
 * `len` may be NULL. Text that does not fit gives `SPW_ERR_TRUNCATED`.
 */
int spw_address(spw_endpoint *ep, char *buf, size_t capacity, size_t *len);

/**
 * Writes the address of whichever endpoint listens at `host:port` and has `key` as its setting
 * `key`. A host name is looked up now. The outputs are those of `spw_address`.
 */
int spw_address_from_host(const char *host_and_port,
                          const char *key,
                          char *buf,
                          size_t capacity,
                          size_t *len);

/**
 * Connects to the endpoint whose `spw_address` this is, and gives the rank to call it by.
 */
int spw_connect(spw_endpoint *ep, const char *address, int64_t timeout_ns, uint32_t *out);

/**
 * Like `spw_connect`, but calls again for as long as nothing answers, as before a server is up.
 */
int spw_connect_when_up(spw_endpoint *ep, const char *address, int64_t timeout_ns, uint32_t *out);

/**
 * Makes the links to `count` peers now, so that no later small send waits for one. Each peer must
 * make some call meanwhile.
 */
int spw_link(spw_endpoint *ep, const uint32_t *ranks, size_t count, int64_t timeout_ns);

/**
 * Closes the link to a peer, after delivering the sends to it that have completed.
 */
int spw_disconnect(spw_endpoint *ep, uint32_t rank);

/**
 * Waits for the next news of a peer.
 */
int spw_peer_event(spw_endpoint *ep, int64_t timeout_ns, spw_event *out);

/**
 * Like `spw_peer_event`, but gives `SPW_PENDING` instead of waiting.
 */
int spw_try_peer_event(spw_endpoint *ep, spw_event *out);

/**
 * The name of the transport that links this endpoint to `rank`, such as "shm".
 *
 * It is "none" until there is a link; see `spw_link`. The text is static. On
 * failure it is NULL, and `spw_last_error` says why.
 */
const char *spw_transport(spw_endpoint *ep, uint32_t rank);

/**
 * Writes which transport is used for `rank`, and why. The outputs are those of `spw_address`.
 */
int spw_explain(spw_endpoint *ep, uint32_t rank, char *buf, size_t capacity, size_t *len);

/**
 * Writes the posted receives, the unmatched messages and the starved peers, for finding out why
 * a program hangs. The outputs are those of `spw_address`.
 */
int spw_dump(spw_endpoint *ep, char *buf, size_t capacity, size_t *len);

/**
 * The name of counter number `index`, or NULL past the last. The text is static.
 *
 * A later version may have more counters, in another order.
 */
const char *spw_counter_name(size_t index);

/**
 * One counter, such as "messages_sent", summed over all peers.
 */
int spw_counter(spw_endpoint *ep, const char *name, uint64_t *out);

/**
 * Like `spw_counter`, for one peer.
 */
int spw_peer_counter(spw_endpoint *ep, uint32_t rank, const char *name, uint64_t *out);

/**
 * Reads the first `capacity` counters at one instant, in the order of `spw_counter_name`.
 *
 * `*count` says how many were written.
 */
int spw_counters(spw_endpoint *ep, uint64_t *values, size_t capacity, size_t *count);

/**
 * Like `spw_counters`, for one peer.
 */
int spw_peer_counters(spw_endpoint *ep,
                      uint32_t rank,
                      uint64_t *values,
                      size_t capacity,
                      size_t *count);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPINWIRE_H */
