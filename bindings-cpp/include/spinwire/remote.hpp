// Putting to, getting from and updating a peer's window.
#pragma once

#include <concepts>
#include <span>
#include <utility>

#include "request.hpp"
#include "window.hpp"

namespace spinwire {

/// One of the spans that a list moves, in bytes.
struct Range {
    /// Where it starts in the window.
    std::size_t offset;
    /// Where it starts in the buffer.
    std::size_t start;
    std::size_t len;
};

/// What an atomic works on.
template <class W>
concept Word = std::integral<W> && (sizeof(W) == 4 || sizeof(W) == 8);

/// A peer's window. Offsets are in bytes. Destroying it detaches it, and its requests go on.
///
/// An access that is out of bounds, misaligned or not permitted is refused, and touches nothing.
/// After a timeout, or if its request is destroyed, any part of it may take effect, then or later.
class Remote {
public:
    /// An empty one, as after a move.
    Remote() noexcept = default;

    Remote(Remote &&other) noexcept { exchange(other); }

    Remote &operator=(Remote &&other) noexcept {
        Remote replaced(std::move(other));
        exchange(replaced);
        return *this;
    }

    ~Remote() {
        if (held_) abi::detach(held_);
    }

    /// The window's length in bytes.
    std::size_t len() const noexcept { return len_; }

    /// Writes `data` from `offset` on, and returns once that needs no further call here.
    template <SendBuffer B> void put(std::size_t offset, B &&data, Timeout timeout = FOREVER) {
        run(of(Kind::Put, offset, data), timeout);
    }

    /// A `put` that then sets the `uint64_t` at `signal_offset`. Whoever sees that value finds the
    /// data in place.
    template <SendBuffer B>
    void put_signal(std::size_t offset, B &&data, std::size_t signal_offset, std::uint64_t value,
                    Timeout timeout = FOREVER) {
        run(of(Kind::PutSignal, offset, data, value, signal_offset), timeout);
    }

    /// A `put` for each of some ranges of `data`.
    template <SendBuffer B>
    void put_ranges(std::span<const Range> ranges, B &&data, Timeout timeout = FOREVER) {
        run(of(Kind::PutRanges, ranges, data), timeout);
    }

    /// Fills `buffer` with the bytes from `offset` on.
    template <RecvBuffer B> void get(std::size_t offset, B &&buffer, Timeout timeout = FOREVER) {
        run(of(Kind::Get, offset, buffer), timeout);
    }

    /// A `get` for each of some ranges of `buffer`.
    template <RecvBuffer B>
    void get_ranges(std::span<const Range> ranges, B &&buffer, Timeout timeout = FOREVER) {
        run(of(Kind::GetRanges, ranges, buffer), timeout);
    }

    /// Waits until every put that was started before is in place.
    void flush(Timeout timeout = FOREVER) { run({Kind::Flush, 0, nullptr, 0, {}}, timeout); }

    /// Adds to the word at `offset`, wrapping, and gives its old value. Atomics work on 64 bits,
    /// unless a type is named, as in `fetch_add<std::uint32_t>`.
    template <Word W = std::uint64_t>
    W fetch_add(std::size_t offset, std::type_identity_t<W> value, Timeout timeout = FOREVER) {
        return static_cast<W>(run(atomic<W>(Kind::Add, offset, value, 0, nullptr), timeout));
    }

    /// Replaces the word at `offset`, and gives its old value.
    template <Word W = std::uint64_t>
    W swap(std::size_t offset, std::type_identity_t<W> value, Timeout timeout = FOREVER) {
        return static_cast<W>(run(atomic<W>(Kind::Swap, offset, value, 0, nullptr), timeout));
    }

    /// Replaces the word at `offset` if it is `expected`, and gives its old value.
    template <Word W = std::uint64_t>
    W compare_swap(std::size_t offset, std::type_identity_t<W> expected, std::type_identity_t<W> value,
                   Timeout timeout = FOREVER) {
        return static_cast<W>(run(atomic<W>(Kind::CompareSwap, offset, value, expected, nullptr), timeout));
    }

    // Each of these starts the call of that name. Its buffer, its ranges and `old` must outlive the
    // request.

    template <LastingSendBuffer B> Request iput(std::size_t offset, B &&data) {
        return start(of(Kind::Put, offset, data));
    }

    template <LastingSendBuffer B>
    Request iput_signal(std::size_t offset, B &&data, std::size_t signal_offset, std::uint64_t value) {
        return start(of(Kind::PutSignal, offset, data, value, signal_offset));
    }

    template <std::ranges::borrowed_range R, LastingSendBuffer B> Request iput_ranges(R &&ranges, B &&data) {
        return start(of(Kind::PutRanges, std::span<const Range>(ranges), data));
    }

    template <RecvBuffer B> Request iget(std::size_t offset, B &&buffer) {
        return start(of(Kind::Get, offset, buffer));
    }

    template <std::ranges::borrowed_range R, RecvBuffer B> Request iget_ranges(R &&ranges, B &&buffer) {
        return start(of(Kind::GetRanges, std::span<const Range>(ranges), buffer));
    }

    Request iflush() { return start({Kind::Flush, 0, nullptr, 0, {}}); }

    template <Word W> Request ifetch_add(std::size_t offset, std::type_identity_t<W> value, W &old) {
        return start(atomic<W>(Kind::Add, offset, value, 0, &old));
    }

    template <Word W> Request iswap(std::size_t offset, std::type_identity_t<W> value, W &old) {
        return start(atomic<W>(Kind::Swap, offset, value, 0, &old));
    }

    template <Word W>
    Request icompare_swap(std::size_t offset, std::type_identity_t<W> expected,
                          std::type_identity_t<W> value, W &old) {
        return start(atomic<W>(Kind::CompareSwap, offset, value, expected, &old));
    }

private:
    friend class Endpoint;

    using Access = detail::Access;
    using Kind = Access::Kind;

    Remote(detail::Core &core, Rank rank, const Key &key, Timeout timeout) : core_(&core) {
        held_ = abi::attach(core_, rank, key.data(), timeout.nanoseconds_, len_);
        detail::check(held_ != nullptr);
    }

    void exchange(Remote &other) noexcept {
        std::swap(held_, other.held_);
        std::swap(core_, other.core_);
        std::swap(len_, other.len_);
    }

    template <class B>
    static Access of(Kind kind, std::size_t offset, B &buffer, std::uint64_t first = 0, std::uint64_t second = 0) {
        return {kind, offset, detail::bytes_of(buffer), detail::len_of(buffer), {first, second}};
    }

    template <class B> static Access of(Kind kind, std::span<const Range> ranges, B &buffer) {
        return of(kind, 0, buffer, reinterpret_cast<std::uintptr_t>(ranges.data()), ranges.size());
    }

    template <class W> static Access atomic(Kind kind, std::size_t offset, W value, W expected, W *old) {
        return {kind, offset, reinterpret_cast<const std::uint8_t *>(old), sizeof(W),
                {static_cast<std::uint64_t>(value), static_cast<std::uint64_t>(expected)}};
    }

    detail::PeerWindow &held() const {
        if (!held_) [[unlikely]]
            detail::refuse(ErrorKind::Denied, "the remote is empty; attach one, or use its new owner");
        return *held_;
    }

    std::uint64_t run(const Access &access, Timeout timeout) {
        std::uint64_t old = 0;
        detail::check(abi::access(held(), access, timeout.nanoseconds_, old));
        return old;
    }

    Request start(const Access &access) {
        const RequestId id = abi::start_access(held(), access);
        detail::check(id != 0);
        return Request(core_, id);
    }

    detail::PeerWindow *held_ = nullptr;
    detail::Core *core_ = nullptr;
    std::size_t len_ = 0;
};

} // namespace spinwire
