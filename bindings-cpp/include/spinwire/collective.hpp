// The arguments of collectives.
#pragma once

#include <bit>
#include <complex>
#include <span>

#include "view.hpp"

namespace spinwire {

/// How a reduction combines two elements. `Min` and `Max` take real numbers, and the last three
/// take integers.
enum class Op : std::uint8_t { Sum, Product, Min, Max, Average, And, Or, Xor };

/// The bits of IEEE 754's floating point of 16 bits.
struct F16 {
    std::uint16_t bits;
};

/// The upper 16 bits of a `float`.
struct BF16 {
    std::uint16_t bits;
};

/// The type of `IN_PLACE`.
struct InPlace {};

/// As the input of a collective: the output is the one buffer.
///
/// Where that has a block for each rank, the caller's own block is its input to a gather or an
/// allgather, or stays where it is in a scatter. A reduce-scatter leaves its result at the start.
inline constexpr InPlace IN_PLACE;

/// How many elements each member has. It must outlive a request.
using Counts = std::span<const std::size_t>;

namespace detail {

inline constexpr std::uint8_t UNTYPED = 255;

/// The library's number for a type of element.
template <class T> constexpr std::uint8_t element_of() {
    if constexpr (std::integral<T> && !std::same_as<T, bool> && sizeof(T) <= 8)
        return static_cast<std::uint8_t>(2 * std::countr_zero(sizeof(T)) + std::is_unsigned_v<T>);
    std::uint8_t number = 8;
    for (bool is_it : {std::same_as<T, F16>, std::same_as<T, BF16>, std::same_as<T, float>,
                       std::same_as<T, double>, std::same_as<T, std::complex<float>>,
                       std::same_as<T, std::complex<double>>}) {
        if (is_it) return number;
        number++;
    }
    return UNTYPED;
}

template <class B> struct ItemOf {};
template <SendBuffer B> struct ItemOf<B> : std::remove_cv<Element<B>> {};
template <SendView V> struct ItemOf<V> : std::remove_cv<typename std::remove_cvref_t<V>::element_type> {};
template <class B> using Item = typename ItemOf<B>::type;

} // namespace detail

/// What a collective writes: a contiguous range or a view.
template <class O>
concept Output = RecvBuffer<O> || RecvView<O>;

/// One of integers, `F16`, `BF16`, `float`, `double`, or `std::complex` of the last two.
template <class O>
concept NumberOutput = Output<O> && (detail::element_of<detail::Item<O>>() != detail::UNTYPED);

/// What it reads: a range or view of the output's type of element, or `IN_PLACE`.
template <class I, class O>
concept Input = std::same_as<std::remove_cvref_t<I>, InPlace> || std::same_as<detail::Item<I>, detail::Item<O>>;

namespace detail {

/// What a collective's request can refer to: not a temporary container, nor a temporary view.
template <class B>
concept Lasting = std::is_lvalue_reference_v<B> || LastingSendBuffer<B> || std::same_as<B, InPlace>;

template <class B> Collective::Buffer buffer_of(B &buffer) {
    if constexpr (SendView<B>) return {nullptr, 0, &buffer.layout_};
    else return {bytes_of(buffer), len_of(buffer), nullptr};
}

/// The arguments besides the buffers.
struct Extras {
    const Op *op = nullptr;
    Rank root = 0;
    const Counts *input_counts = nullptr, *output_counts = nullptr;
};

template <class I, class O> Collective describe(Collective::Kind kind, I &input, O &output, Extras extras) {
    Collective it{kind, UNTYPED, 0, false, {}, extras.root, sizeof(Item<O &>), {{}, buffer_of(output)}, {}};
    if constexpr (!std::same_as<std::remove_const_t<I>, InPlace>) {
        it.has_input = true;
        it.buffers[0] = buffer_of(input);
    }
    if (extras.op) {
        it.element = element_of<Item<O &>>();
        it.op = static_cast<std::uint8_t>(*extras.op);
    }
    if ((it.has_counts[0] = extras.input_counts)) it.counts[0] = buffer_of(*extras.input_counts);
    if ((it.has_counts[1] = extras.output_counts)) it.counts[1] = buffer_of(*extras.output_counts);
    return it;
}

} // namespace detail
} // namespace spinwire
