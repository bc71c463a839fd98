// Failures.
#pragma once

#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "abi.hpp"

namespace spinwire {

/// What went wrong, for programs. The numbers are those of C's `SPW_ERR_*`. More may be added.
enum class ErrorKind : int {
    /// The message was longer than the buffer, which holds its start.
    Truncated = -1,
    /// The time ran out.
    Timeout = -2,
    /// The peer has died, closed, or cannot be reached.
    PeerLost = -3,
    /// The operation was cancelled, and had no effect.
    Cancelled = -4,
    /// The sender took back the message that this receive had matched.
    Withdrawn = -5,
    /// Every request is in use.
    NoFreeRequest = -6,
    /// The request or claim is empty: it was never started, or has been moved from.
    StaleRequest = -7,
    /// No peer has this rank.
    InvalidRank = -8,
    /// An argument makes no sense.
    InvalidArgument = -9,
    /// A stated limit would be passed.
    Limit = -10,
    /// A setting is unknown or has a bad value.
    Settings = -11,
    /// The job could not be joined.
    Startup = -12,
    /// The endpoint has been closed, destroyed or moved from.
    Closed = -13,
    /// The endpoint was inherited through `fork`.
    Forked = -14,
    /// The operating system refused something.
    System = -15,
    /// A bug in spinwire. Do nothing more with the endpoint than destroy it.
    Internal = -16,
    /// The key is not that of an open window, or the window lacks the right.
    Denied = -17,
    /// The members of a group disagree on a collective.
    Mismatch = -18,
    /// The group is broken, since a member has given up a collective. `Group::shrink` gives a new one.
    Broken = -19,
};

/// What every failure throws. `what()` gives the cause and the remedy.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
public:
    Error(ErrorKind kind, const std::string &message, std::optional<Status> status = {})
        : std::runtime_error(message), kind_(kind), status_(status) {}

    ErrorKind kind() const noexcept { return kind_; }

    /// The kind as a number.
    int code() const noexcept { return static_cast<int>(kind_); }

    /// The message of an operation that failed: its real length after a truncation, or the rank
    /// of a lost peer as its source. It is empty if no operation ended.
    std::optional<Status> status() const noexcept { return status_; }

private:
    ErrorKind kind_;
    std::optional<Status> status_;
};

namespace detail {

inline Error last_error() {
    const Failure &last = *abi::last_failure();
    return Error(static_cast<ErrorKind>(last.code), std::string(last.words, last.len),
                 last.has_status ? std::optional(last.status) : std::nullopt);
}

[[noreturn, gnu::cold]] inline void throw_last() { throw last_error(); }

[[noreturn, gnu::cold]] inline void refuse(ErrorKind kind, const char *message) {
    throw Error(kind, message);
}

inline void check(bool succeeded) {
    if (!succeeded) [[unlikely]] throw_last();
}

inline bool is_yes(Answer answer) {
    check(answer != Answer::Failed);
    return answer == Answer::Yes;
}

inline Text text_of(std::string_view text) noexcept { return {text.data(), text.size()}; }

using Entries = std::vector<std::pair<std::string, std::uint64_t>>;

/// Everything that `call` gives to its collector. No exception may unwind through the library.
template <class Call> Entries collect(Call call) {
    struct Into final : Collector {
        Entries entries;
        std::exception_ptr thrown;

        void add(const Text &text, std::uint64_t number) noexcept override {
            try {
                entries.emplace_back(std::string(text.data, text.len), number);
            } catch (...) {
                thrown = std::current_exception();
            }
        }
    } into;
    check(call(into));
    if (into.thrown) std::rethrow_exception(into.thrown);
    return std::move(into.entries);
}

template <class Call> std::string collect_text(Call call) {
    return std::move(collect(call).front().first);
}

} // namespace detail
} // namespace spinwire
