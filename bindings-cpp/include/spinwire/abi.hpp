// What the library exports, for spinwire.hpp alone. Programs use none of it but `Status`.
//
// No type of the standard library crosses here, so a program may use any. A call that fails gives
// false, null, 0 or `Answer::Failed`, and leaves the reason in `last_failure`. A timeout is in
// nanoseconds, and a negative one never passes.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)

namespace spinwire {

/// What a message said about itself.
struct Status {
    /// The sender's tag.
    std::uint64_t tag;
    /// The bytes that were sent, even if the receive had less room.
    std::size_t len;
    /// The sender; for a send, the destination. Within a group it is always the sender's rank there.
    std::uint32_t source;

    friend bool operator==(const Status &, const Status &) = default;
};

namespace detail {

struct Core;
struct Choices;
struct Registered;
struct OwnWindow;
struct PeerWindow;
struct Membership;

enum class Answer : std::uint8_t { Failed, No, Yes };

enum class State : std::uint32_t { Empty, Done, Pending, Failed };

/// The inside of a request.
struct Operation {
    State state;
    /// While pending, a hold on its `Core`. After a failure, its `Error`.
    void *attachment;
    std::uint64_t id;
    /// Set once it is done.
    Status status;
};

/// The inside of a loan or a loaned message. All zeroes is none.
struct Parked {
    std::byte *data;
    std::size_t len;
    std::uint64_t held[8];
};

/// Any access to a window.
struct Access {
    enum class Kind : std::uint32_t {
        Put, PutSignal, PutRanges, Get, GetRanges, Flush, Add, Swap, CompareSwap
    } kind;
    std::size_t offset;
    /// The buffer; for an atomic, the word's length and perhaps a place for its old value.
    const std::uint8_t *data;
    std::size_t len;
    /// An atomic's value and expected value; a signal's value and offset; or a list and its length.
    std::uint64_t operands[2];
};

/// The inside of a view, in bytes: blocks along axes, or else a list of pieces.
struct Layout {
    /// The range that a strided view lies in, and the offset of its first block there.
    const std::uint8_t *data;
    std::size_t len, first, block, axis_count;
    struct {
        std::size_t count;
        std::ptrdiff_t stride;
    } axes[4];
    /// Each is laid out like an `iovec`.
    const void *pieces;
    std::size_t piece_count;
};

/// Any collective. Each pair has the input's first.
struct Collective {
    enum class Kind : std::uint8_t {
        Barrier, Broadcast, Reduce, Allreduce, Scan, ReduceScatter, Gather, Allgather, Scatter, Alltoall
    } kind;
    std::uint8_t element, op;
    bool has_input, has_counts[2];
    std::uint32_t root;
    std::size_t item_bytes;
    /// A contiguous range in bytes, or else a view.
    struct Buffer {
        const std::uint8_t *data;
        std::size_t len;
        const Layout *view;
    } buffers[2], counts[2];
};

struct Failure {
    std::int32_t code;
    bool has_status;
    Status status;
    std::size_t len;
    char words[2048];
};

struct Text {
    const char *data;
    std::size_t len;
};

/// Takes the texts that a call gives, each with a number.
struct Collector {
    virtual void add(const Text &text, std::uint64_t number) noexcept = 0;

protected:
    ~Collector() = default;
};

/// The caller's all-gather. `all` has `len` bytes for each rank.
struct Gatherer {
    virtual bool gather(const std::uint8_t *own, std::uint8_t *all, std::size_t len) noexcept = 0;

protected:
    ~Gatherer() = default;
};

} // namespace detail

namespace abi {

using detail::Answer, detail::Choices, detail::Collector, detail::Core, detail::Failure,
    detail::Gatherer, detail::Operation, detail::Parked, detail::Registered, detail::Text;
using detail::Access, detail::Collective, detail::Layout, detail::Membership, detail::OwnWindow,
    detail::PeerWindow;
using std::int32_t, std::int64_t, std::size_t, std::uint32_t, std::uint64_t, std::uint8_t;

const Failure *last_failure() noexcept;
void version(Collector &out) noexcept;

Choices *config_copy(const Choices *original) noexcept;
void config_free(Choices *config) noexcept;
bool config_set(Choices &config, const Text &name, const Text &value) noexcept;
void config_set_shared(Choices &config, bool shared) noexcept;
bool config_footprint(const Choices &config, uint32_t size, size_t &out) noexcept;
bool config_settings(const Choices &config, Collector &out) noexcept;

Core *init(const Choices &config, bool standalone) noexcept;
Core *from_all_gather(const Choices &config, uint32_t rank, uint32_t size, Gatherer &by) noexcept;
bool close(const Core &core) noexcept;
bool try_close(const Core &core) noexcept;
bool abort(const Core &core, bool can_throw) noexcept;
void release(Core *core) noexcept;
uint32_t rank(const Core &core) noexcept;
uint32_t size(const Core &core) noexcept;
Answer progress(const Core &core) noexcept;
bool barrier(const Core &core, int64_t timeout) noexcept;
bool fd(const Core &core, int32_t &out) noexcept;
Answer arm(const Core &core) noexcept;

bool send(const Core &core, uint32_t dest, uint64_t tag, const uint8_t *data, size_t len,
          int64_t timeout) noexcept;
bool ssend(const Core &core, uint32_t dest, uint64_t tag, const uint8_t *data, size_t len,
           int64_t timeout) noexcept;
Answer try_send(const Core &core, uint32_t dest, uint64_t tag, const uint8_t *data,
                size_t len) noexcept;
bool recv(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore, uint8_t *data,
          size_t len, int64_t timeout, Status *out) noexcept;
bool sendrecv(const Core &core, uint32_t dest, uint64_t send_tag, const uint8_t *data, size_t len,
              uint32_t source, uint64_t tag, uint64_t ignore, uint8_t *room, size_t capacity,
              int64_t timeout, Status &out) noexcept;
uint64_t isend(const Core &core, uint32_t dest, uint64_t tag, const uint8_t *data,
               size_t len) noexcept;
uint64_t issend(const Core &core, uint32_t dest, uint64_t tag, const uint8_t *data,
                size_t len) noexcept;
uint64_t irecv(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore, uint8_t *data,
               size_t len) noexcept;

bool send_view(const Core &core, uint32_t dest, uint64_t tag, const Layout &data,
               int64_t timeout) noexcept;
bool recv_view(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore, const Layout &room,
               int64_t timeout, Status &out) noexcept;
bool sendrecv_view(const Core &core, uint32_t dest, uint64_t send_tag, const Layout &data,
                   uint32_t source, uint64_t tag, uint64_t ignore, const Layout &room,
                   int64_t timeout, Status &out) noexcept;
uint64_t isend_view(const Core &core, uint32_t dest, uint64_t tag, const Layout &data) noexcept;
uint64_t irecv_view(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore,
                    const Layout &room) noexcept;

Answer test(Operation *operation) noexcept;
bool wait(Operation *operation, int64_t timeout) noexcept;
Answer cancel(const Core &core, uint64_t id) noexcept;
void abandon(Core *core, uint64_t id) noexcept;
size_t wait_in_turn(const Core &core, Operation *operations, size_t count) noexcept;
bool await_all(const Core &core, const Operation *operations, size_t count,
               int64_t timeout) noexcept;
bool await_any(const Core &core, const Operation *operations, size_t count, int64_t timeout,
               size_t &index) noexcept;
bool drain(const Core &core, uint64_t *ids, size_t capacity, size_t &count) noexcept;

bool probe(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore, int64_t timeout,
           Status &out) noexcept;
Answer try_probe(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore,
                 Status &out) noexcept;
bool claim(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore, int64_t timeout,
           uint64_t &id, Status &out) noexcept;
Answer try_claim(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore, uint64_t &id,
                 Status &out) noexcept;
bool recv_claimed(Core *core, uint64_t id, uint8_t *data, size_t len, Status &out) noexcept;
bool irecv_claimed(const Core &core, uint64_t id, uint8_t *data, size_t len) noexcept;
void discard(Core *core, uint64_t id) noexcept;

bool loan(const Core &core, size_t len, int64_t timeout, Parked *out) noexcept;
bool send_loan(const Core &core, uint32_t dest, uint64_t tag, Parked &loan,
               int64_t timeout) noexcept;
uint64_t isend_loan(const Core &core, uint32_t dest, uint64_t tag, Parked &loan) noexcept;
bool recv_loan(const Core &core, uint32_t source, uint64_t tag, uint64_t ignore, int64_t timeout,
               Parked *message, Status &out) noexcept;
void give_back(Parked &loaned) noexcept;

Registered *register_buffer(const Core &core, const uint8_t *data, size_t len) noexcept;
void deregister(Registered *registered) noexcept;

OwnWindow *window_open(const Core &core, bool allocates, uint8_t **data, size_t len,
                       uint32_t rights) noexcept;
void window_key(const OwnWindow &window, uint8_t *out) noexcept;
bool window_wait(const OwnWindow &window, uint32_t source, size_t offset, uint64_t least,
                 int64_t timeout, uint64_t &out) noexcept;
void window_close(OwnWindow *window) noexcept;
PeerWindow *attach(Core *core, uint32_t rank, const uint8_t *key, int64_t timeout,
                   size_t &len) noexcept;
void detach(PeerWindow *remote) noexcept;
bool access(const PeerWindow &remote, const Access &access, int64_t timeout, uint64_t &old) noexcept;
uint64_t start_access(const PeerWindow &remote, const Access &access) noexcept;

Membership *world(Core *core) noexcept;
void group_free(Membership *group) noexcept;
uint32_t group_rank(const Membership &group) noexcept;
uint32_t group_size(const Membership &group) noexcept;
void group_members(const Membership &group, uint32_t *out) noexcept;
bool group_explain(const Membership &group, Collector &out) noexcept;
bool split(const Membership &group, int64_t color, int64_t key, int64_t timeout,
           Membership **out) noexcept;
Membership *subgroup(const Membership &group, const uint32_t *ranks, size_t count,
                     int64_t timeout) noexcept;
Membership *shrink(const Membership &group, int64_t timeout) noexcept;
bool collective(const Membership &group, const Collective &it, int64_t timeout) noexcept;
uint64_t start_collective(const Membership &group, const Collective &it) noexcept;
bool group_send(const Membership &group, uint32_t dest, uint64_t tag, const Layout &data,
                int64_t timeout) noexcept;
bool group_recv(const Membership &group, uint32_t source, uint64_t tag, uint64_t ignore,
                const Layout &room, int64_t timeout, Status &out) noexcept;
bool group_sendrecv(const Membership &group, uint32_t dest, uint64_t send_tag, const Layout &data,
                    uint32_t source, uint64_t tag, uint64_t ignore, const Layout &room,
                    int64_t timeout, Status &out) noexcept;
bool group_probe(const Membership &group, uint32_t source, uint64_t tag, uint64_t ignore,
                 int64_t timeout, Status &out) noexcept;
uint64_t group_isend(const Membership &group, uint32_t dest, uint64_t tag,
                     const Layout &data) noexcept;
uint64_t group_irecv(const Membership &group, uint32_t source, uint64_t tag, uint64_t ignore,
                     const Layout &room) noexcept;

bool address(const Core &core, Collector &out) noexcept;
bool address_parse(const Text &text, Collector &out) noexcept;
bool address_from_host(const Text &host_and_port, const Text &key, Collector &out) noexcept;
bool address_from_bytes(const Text &bytes, Collector &out) noexcept;
bool address_to_bytes(const Text &text, Collector &out) noexcept;
bool connect(const Core &core, const Text &address, int64_t timeout, uint32_t &out) noexcept;
bool connect_when_up(const Core &core, const Text &address, int64_t timeout, uint32_t &out) noexcept;
bool link(const Core &core, const uint32_t *ranks, size_t count, int64_t timeout) noexcept;
bool disconnect(const Core &core, uint32_t rank) noexcept;
bool peer_event(const Core &core, int64_t timeout, uint32_t &rank, uint32_t &kind) noexcept;
Answer try_peer_event(const Core &core, uint32_t &rank, uint32_t &kind) noexcept;

bool explain(const Core &core, uint32_t rank, Collector &out) noexcept;
bool dump(const Core &core, Collector &out) noexcept;
bool counters(const Core &core, Collector &out) noexcept;
bool peer_counters(const Core &core, uint32_t rank, Collector &out) noexcept;

} // namespace abi
} // namespace spinwire

#pragma GCC visibility pop
