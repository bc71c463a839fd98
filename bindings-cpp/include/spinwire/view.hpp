// Buffers whose elements do not lie side by side.
#pragma once

#include <concepts>
#include <cstdint>

#include "abi.hpp"
#include "message.hpp"

namespace spinwire {

/// One dimension of a strided view.
struct Axis {
    template <std::integral Count, std::integral Stride>
    constexpr Axis(Count steps, Stride elements) noexcept
        : count(static_cast<std::size_t>(steps)), stride(static_cast<std::ptrdiff_t>(elements)) {}

    /// How many steps it has.
    std::size_t count;
    /// The elements from one step to the next, which may be negative.
    std::ptrdiff_t stride;
};

/// One of a list of buffers to receive into, or to send.
struct Piece {
    template <RecvBuffer B>
    Piece(B &&buffer) : start(detail::room_of(buffer)), len(detail::len_of(buffer)) {}

    void *start;
    std::size_t len;
};

/// One of a list of buffers to send.
struct ConstPiece {
    template <LastingSendBuffer B>
    ConstPiece(B &&data) : start(detail::bytes_of(data)), len(detail::len_of(data)) {}

    const void *start;
    std::size_t len;
};

/// Elements of type `T` that a message is gathered from or scattered to, from `strided` or `pieces`.
/// Like a span it owns nothing, and only a collective's request needs it to last.
///
/// A message is its bytes in order, so the two ends need not have the same view, or both have one.
/// The elements of a receive must not overlap.
template <class T> struct View {
    using element_type = T;

    detail::Layout layout_;
};

/// The elements of `range` from index `first` on, along up to four axes, of which the last changes
/// fastest. Column `c` of a matrix in row order is `strided(matrix, c, {{rows, columns}})`. A call
/// refuses a view that reaches outside its range.
template <LastingSendBuffer B, std::size_t N>
View<detail::Element<B>> strided(B &&range, std::size_t first, const Axis (&axes)[N]) {
    static_assert(N <= 4, "a view has up to four axes; merge some, or list its pieces");
    constexpr std::size_t size = sizeof(detail::Element<B>);
    detail::Layout layout{detail::bytes_of(range), detail::len_of(range), 0, size, N, {}, nullptr, 0};
    // What overflows is left too large for any range.
    if (__builtin_mul_overflow(first, size, &layout.first)) layout.first = SIZE_MAX;
    for (std::size_t at = 0; at < N; at++) {
        layout.axes[at].count = axes[at].count;
        if (__builtin_mul_overflow(axes[at].stride, size, &layout.axes[at].stride))
            layout.axes[at].stride = PTRDIFF_MAX;
    }
    return {layout};
}

/// An array, vector or span of `Piece` or `ConstPiece`, one after another. Like its buffers, the list
/// must outlive a request, unchanged.
template <LastingSendBuffer L>
    requires std::same_as<std::ranges::range_value_t<L>, Piece> ||
             std::same_as<std::ranges::range_value_t<L>, ConstPiece>
auto pieces(L &&list) {
    constexpr bool is_writable = std::same_as<std::ranges::range_value_t<L>, Piece>;
    detail::Layout layout{};
    layout.pieces = std::ranges::data(list);
    layout.piece_count = static_cast<std::size_t>(std::ranges::size(list));
    return View<std::conditional_t<is_writable, std::byte, const std::byte>>{layout};
}

/// Any `View`.
template <class V>
concept SendView = std::same_as<std::remove_cvref_t<V>, View<typename std::remove_cvref_t<V>::element_type>>;

/// One that is not read-only.
template <class V>
concept RecvView = SendView<V> && !std::is_const_v<typename std::remove_cvref_t<V>::element_type>;

namespace detail {

/// The layout of a view, or of a contiguous range.
template <class B> Layout layout_of(B &buffer) {
    if constexpr (SendView<B>) return buffer.layout_;
    else return {bytes_of(buffer), len_of(buffer), 0, len_of(buffer), 0, {}, nullptr, 0};
}

} // namespace detail
} // namespace spinwire
