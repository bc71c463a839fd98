// Ranks, tags, timeouts and buffers.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <type_traits>

namespace spinwire {

using Rank = std::uint32_t;

/// The source that matches every sender.
inline constexpr Rank ANY_SOURCE = UINT32_MAX;

/// The tags that a receive accepts. A plain number converts to exactly that tag.
class Tag {
public:
    constexpr Tag(std::uint64_t value) noexcept : value_(value), ignore_(0) {}

    /// Tags that equal `value` outside the bits of `ignore`.
    static constexpr Tag masked(std::uint64_t value, std::uint64_t ignore) noexcept {
        Tag tag(value);
        tag.ignore_ = ignore;
        return tag;
    }

private:
    friend class Endpoint;
    friend class Group;

    std::uint64_t value_, ignore_;
};

/// Matches every tag.
inline constexpr Tag ANY_TAG = Tag::masked(0, UINT64_MAX);

/// How long a call may wait: any `std::chrono` duration, or `FOREVER`. One below zero has already
/// passed, and one above 285 years never does.
class Timeout {
public:
    template <class Rep, class Period>
    constexpr Timeout(std::chrono::duration<Rep, Period> duration) noexcept {
        // Floating point, since `hours::max()` and its like overflow as whole nanoseconds.
        const double count = std::chrono::duration<double, std::nano>(duration).count();
        if (count >= 9e18) return;
        nanoseconds_ = count > 0 ? static_cast<std::int64_t>(count) : 0;
        if (static_cast<double>(nanoseconds_) < count) nanoseconds_++;
    }

private:
    friend class Endpoint;
    friend class Group;
    friend class Remote;
    friend class Request;
    friend class Window;

    std::int64_t nanoseconds_ = -1;
};

/// The timeout that never passes.
inline constexpr Timeout FOREVER = std::chrono::hours::max();

namespace detail {

template <class R> using Element = std::remove_reference_t<std::ranges::range_reference_t<R>>;

} // namespace detail

/// What a blocking call can send: a span, array, vector, string or any other contiguous range of a
/// trivially copyable type.
template <class R>
concept SendBuffer = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
                     std::is_trivially_copyable_v<detail::Element<R>>;

/// What a request can send: not a temporary that would take its elements with it.
template <class R>
concept LastingSendBuffer = SendBuffer<R> && std::ranges::borrowed_range<R>;

/// What can be received into: neither such a temporary, nor read-only.
template <class R>
concept RecvBuffer = LastingSendBuffer<R> && !std::is_const_v<detail::Element<R>>;

namespace detail {

template <class R> const std::uint8_t *bytes_of(R &range) {
    return reinterpret_cast<const std::uint8_t *>(std::ranges::data(range));
}

template <class R> std::uint8_t *room_of(R &range) {
    return reinterpret_cast<std::uint8_t *>(std::ranges::data(range));
}

template <class R> std::size_t len_of(R &range) {
    return static_cast<std::size_t>(std::ranges::size(range)) * sizeof(Element<R>);
}

} // namespace detail
} // namespace spinwire
