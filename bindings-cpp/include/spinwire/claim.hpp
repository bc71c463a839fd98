// Messages that have been set aside.
#pragma once

#include <utility>

#include "error.hpp"
#include "message.hpp"
#include "request.hpp"

namespace spinwire {

/// A message that has been set aside, so that no other receive can take it. Destroying the claim
/// discards the message. One that outlives its endpoint fails as `ErrorKind::Closed`.
class [[nodiscard("destroying a claim discards its message")]] Claim {
public:
    Claim(Claim &&other) noexcept
        : core_(std::exchange(other.core_, nullptr)), id_(other.id_), status_(other.status_) {}

    Claim &operator=(Claim &&other) noexcept {
        if (this != &other) {
            discard();
            core_ = std::exchange(other.core_, nullptr);
            id_ = other.id_;
            status_ = other.status_;
        }
        return *this;
    }

    ~Claim() { discard(); }

    /// The message's source, tag and length.
    Status status() const noexcept { return status_; }

    /// Receives the message, which leaves the claim empty.
    template <RecvBuffer B> Status recv(B &&buffer) {
        check_unused();
        std::uint8_t *const room = detail::room_of(buffer);
        const std::size_t len = detail::len_of(buffer);
        Status status{};
        detail::check(abi::recv_claimed(std::exchange(core_, nullptr), id_, room, len, status));
        return status;
    }

    /// Starts receiving the message, which leaves the claim empty.
    template <RecvBuffer B> Request irecv(B &&buffer) {
        check_unused();
        detail::check(
            abi::irecv_claimed(*core_, id_, detail::room_of(buffer), detail::len_of(buffer)));
        return Request(std::exchange(core_, nullptr), id_);
    }

    /// Throws the message away, if the claim still has it. Its send ends as delivered.
    void discard() noexcept {
        if (core_) abi::discard(std::exchange(core_, nullptr), id_);
    }

private:
    friend class Endpoint;

    Claim(detail::Core *core, RequestId id, Status status) noexcept
        : core_(core), id_(id), status_(status) {}

    void check_unused() const {
        if (!core_)
            detail::refuse(ErrorKind::StaleRequest,
                           "the claim has been received, discarded or moved; claim another message");
    }

    detail::Core *core_;
    RequestId id_;
    Status status_;
};

} // namespace spinwire
