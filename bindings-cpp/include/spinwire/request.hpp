// Operations that run while their caller does other things.
#pragma once

#include <optional>
#include <utility>

#include "error.hpp"
#include "message.hpp"

namespace spinwire {

/// The number by which `Endpoint::drain` names a request. It is never 0.
using RequestId = std::uint64_t;

/// An operation that has been started. It keeps its result, and gives it again if asked.
///
/// Destroying or overwriting a pending request withdraws a send, and cancels or finishes a receive,
/// so declare the buffer first. One that outlives its endpoint fails as `ErrorKind::Closed`.
class [[nodiscard("destroying a request ends its operation")]] Request {
public:
    /// An empty request, as after a move. `wait_all` and `wait_any` skip it.
    Request() noexcept { operation_.state = State::Empty; }

    Request(Request &&other) noexcept { take(other); }

    Request &operator=(Request &&other) noexcept {
        if (this != &other) {
            end();
            take(other);
        }
        return *this;
    }

    ~Request() { end(); }

    /// Its number, or 0 if it is empty.
    RequestId id() const noexcept { return operation_.state == State::Empty ? 0 : operation_.id; }

    /// Whether it has been started and has yet to be given its result. It makes no progress.
    bool pending() const noexcept { return operation_.state == State::Pending; }

    /// Makes a round of progress, and gives or throws the result if there is one.
    std::optional<Status> test() {
        if (pending()) {
            const detail::Answer answer = abi::test(&operation_);
            if (answer == detail::Answer::No) return std::nullopt;
            if (answer == detail::Answer::Failed) [[unlikely]] keep_failure();
        }
        return result();
    }

    /// Waits for the result, and gives or throws it. A timeout leaves the request pending.
    Status wait(Timeout timeout = FOREVER) {
        if (pending() && !abi::wait(&operation_, timeout.nanoseconds_)) [[unlikely]] keep_failure();
        return result();
    }

    /// Cancels the operation if it has had no effect, and says whether it has now ended. Its
    /// result tells how: `ErrorKind::Cancelled`, or as it would have anyway.
    bool cancel() { return !pending() || detail::is_yes(abi::cancel(*core(), operation_.id)); }

private:
    friend class Claim;
    friend class Endpoint;
    friend class Group;
    friend class Remote;
    using State = detail::State;

    Request(detail::Core *core, RequestId id) noexcept {
        operation_.state = State::Pending;
        operation_.attachment = core;
        operation_.id = id;
    }

    detail::Core *core() const noexcept { return static_cast<detail::Core *>(operation_.attachment); }
    Error *error() const noexcept { return static_cast<Error *>(operation_.attachment); }

    /// Copies only the fields that are set, so that storing a new request takes three writes.
    void take(Request &other) noexcept {
        const State state = operation_.state = std::exchange(other.operation_.state, State::Empty);
        if (state == State::Empty) return;
        operation_.attachment = other.operation_.attachment;
        operation_.id = other.operation_.id;
        if (state == State::Done) operation_.status = other.operation_.status;
    }

    void end() noexcept {
        if (operation_.state >= State::Pending) [[unlikely]]
            let_go(operation_.state, operation_.attachment, operation_.id);
    }

    /// By value, so that a temporary request can stay in registers.
    [[gnu::cold]] static void let_go(State state, void *attachment, RequestId id) noexcept {
        if (state == State::Pending)
            abi::abandon(static_cast<detail::Core *>(attachment), id);
        else
            delete static_cast<Error *>(attachment);
    }

    Status result() const {
        if (operation_.state != State::Done) [[unlikely]] throw_result();
        return operation_.status;
    }

    [[noreturn, gnu::cold]] void throw_result() const {
        if (operation_.state == State::Failed) throw *error();
        detail::refuse(ErrorKind::StaleRequest,
                       "the request is empty; start one, or use the one that it was moved to");
    }

    /// Keeps the thread's last failure as the result, or throws it if the operation goes on.
    [[gnu::cold]] void keep_failure() {
        const Error failure = detail::last_error();
        const ErrorKind kind = failure.kind();
        if (!failure.status() && kind != ErrorKind::Closed && kind != ErrorKind::Forked)
            throw failure;
        void *const kept = new Error(failure);
        abi::release(core());
        operation_.state = State::Failed;
        operation_.attachment = kept;
    }

    detail::Operation operation_;
};

// The library walks an array of requests as one of operations.
static_assert(std::is_standard_layout_v<Request> && sizeof(Request) == 6 * sizeof(std::uint64_t));

} // namespace spinwire
