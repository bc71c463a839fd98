// Memory that peers may use.
#pragma once

#include <array>
#include <span>
#include <utility>

#include "error.hpp"
#include "message.hpp"

namespace spinwire {

/// What peers may do with a window. Atomics take both rights.
enum class Rights : std::uint32_t { Read = 1, Write = 2 };

constexpr Rights operator|(Rights left, Rights right) noexcept {
    return static_cast<Rights>(static_cast<std::uint32_t>(left) | static_cast<std::uint32_t>(right));
}

/// Names a window. Send it like any buffer: any peer that has it may use the window, and nobody can
/// guess it.
using Key = std::array<std::uint8_t, 32>;

/// Memory that peers may put to, get from and update. Destroying it closes it, so declare an exposed
/// buffer first. It may outlive its endpoint.
class [[nodiscard("destroying a window closes it")]] Window {
public:
    /// An empty one, as after a move.
    Window() noexcept = default;

    Window(Window &&other) noexcept
        : held_(std::exchange(other.held_, nullptr)), bytes_(std::exchange(other.bytes_, {})) {}

    Window &operator=(Window &&other) noexcept {
        Window replaced(std::move(other));
        std::swap(held_, replaced.held_);
        std::swap(bytes_, replaced.bytes_);
        return *this;
    }

    ~Window() { close(); }

    /// What a peer attaches it by.
    Key key() const {
        Key key;
        abi::window_key(held(), key.data());
        return key;
    }

    /// Its memory.
    std::span<std::byte> bytes() const noexcept { return bytes_; }

    /// Makes progress until the `uint64_t` at `offset` is `least` or more, and gives it. It fails if
    /// `source`, who is to set it, goes first; `ANY_SOURCE` names nobody.
    std::uint64_t wait(Rank source, std::size_t offset, std::uint64_t least, Timeout timeout = FOREVER) {
        std::uint64_t value = 0;
        detail::check(abi::window_wait(held(), source, offset, least, timeout.nanoseconds_, value));
        return value;
    }

    /// Leaves it empty. On return no peer writes its memory, and allocated memory is gone.
    void close() noexcept {
        bytes_ = {};
        if (held_) abi::window_close(std::exchange(held_, nullptr));
    }

private:
    friend class Endpoint;

    Window(detail::Core &core, bool allocates, std::uint8_t *data, std::size_t len, Rights rights)
        : held_(abi::window_open(core, allocates, &data, len, static_cast<std::uint32_t>(rights))) {
        detail::check(held_ != nullptr);
        bytes_ = {reinterpret_cast<std::byte *>(data), len};
    }

    detail::OwnWindow &held() const {
        if (!held_) detail::refuse(ErrorKind::Denied, "the window has been closed or moved");
        return *held_;
    }

    detail::OwnWindow *held_ = nullptr;
    std::span<std::byte> bytes_;
};

} // namespace spinwire
