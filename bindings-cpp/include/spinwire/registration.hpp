// Buffers that stay registered with RDMA devices.
#pragma once

#include <utility>

#include "abi.hpp"

namespace spinwire {

/// Keeps a buffer registered until it is destroyed, so declare the buffer first. It may outlive its
/// endpoint.
class [[nodiscard("destroying a registration ends it")]] Registration {
public:
    /// An empty one, as after a move.
    Registration() noexcept = default;

    Registration(Registration &&other) noexcept : held_(std::exchange(other.held_, nullptr)) {}

    Registration &operator=(Registration &&other) noexcept {
        Registration replaced(std::move(other));
        std::swap(held_, replaced.held_);
        return *this;
    }

    ~Registration() { deregister(); }

    /// Ends it, which leaves it empty. Pending requests on the buffer are not disturbed.
    void deregister() noexcept {
        if (held_) abi::deregister(std::exchange(held_, nullptr));
    }

private:
    friend class Endpoint;

    explicit Registration(detail::Registered *held) noexcept : held_(held) {}

    detail::Registered *held_ = nullptr;
};

} // namespace spinwire
