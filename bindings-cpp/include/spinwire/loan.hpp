// Buffers that are filled and read in a shared pool.
#pragma once

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "abi.hpp"

namespace spinwire {
namespace detail {

/// Owns loaned bytes.
class Holder {
public:
    Holder(Holder &&other) noexcept : parked_(std::exchange(other.parked_, {})) {}

    Holder &operator=(Holder &&other) noexcept {
        Holder replaced(std::move(other));
        std::swap(parked_, replaced.parked_);
        return *this;
    }

    /// Gives the bytes back to their pool, if it holds any. Any thread may, even after a close.
    void give_back() noexcept {
        if (!parked_.data) return;
        abi::give_back(parked_);
        parked_ = {};
    }

protected:
    Holder() noexcept = default;
    ~Holder() { give_back(); }

    Parked parked_{};
};

/// Shows them as a range. `Byte` is const for a message.
template <class Byte> class Loaned : public Holder {
    template <class T> using Like = std::conditional_t<std::is_const_v<Byte>, const T, T>;

public:
    /// The bytes, aligned to 64; null if it holds none.
    Byte *data() const noexcept { return parked_.data; }
    std::size_t size() const noexcept { return parked_.len; }
    Byte *begin() const noexcept { return data(); }
    Byte *end() const noexcept { return data() + size(); }

    /// The bytes as whole elements of a trivially copyable type.
    template <class T>
        requires(std::is_trivially_copyable_v<T> && alignof(T) <= 64)
    std::span<Like<T>> as() const & noexcept {
        return {reinterpret_cast<Like<T> *>(data()), size() / sizeof(T)};
    }

    /// A temporary would be given back before its span could be used.
    template <class T> void as() const && = delete;
};

} // namespace detail

/// Bytes to fill and send, from `Endpoint::loan`. They hold whatever an earlier loan left.
/// Destroying it gives them back unsent. It may outlive its endpoint.
class [[nodiscard("destroying a loan gives it back")]] Loan : public detail::Loaned<std::byte> {
public:
    /// An empty one, as after a move or a send.
    Loan() noexcept = default;

    /// Shortens it, so that only the first `len` bytes are sent.
    void truncate(std::size_t len) noexcept {
        if (len < parked_.len) parked_.len = len;
    }

private:
    friend class Endpoint;
};

/// A message to read where it lies, from `Endpoint::recv_loan`. Destroying it gives its bytes back.
/// It may outlive its endpoint and its sender.
class LoanedMessage : public detail::Loaned<const std::byte> {
public:
    /// An empty one, as after a move.
    LoanedMessage() noexcept = default;

    /// The message's source, tag and length.
    Status status() const noexcept { return status_; }

private:
    friend class Endpoint;

    Status status_{};
};

} // namespace spinwire
