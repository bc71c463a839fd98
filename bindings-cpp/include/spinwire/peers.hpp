// Addresses, news of peers, explanations and counters.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "error.hpp"
#include "message.hpp"

namespace spinwire {

/// What a process needs in order to connect to an endpoint. It is a secret: it carries the key.
class Address {
public:
    /// The reverse of `to_string`.
    static Address parse(std::string_view text) {
        return from([&](auto &out) { return abi::address_parse(detail::text_of(text), out); });
    }

    /// The address of whichever endpoint listens at `host:port` and has `key` as its setting `key`.
    /// The host is a name, which is looked up now, or an IP address: `10.0.0.1:7000`, `[::1]:7000`.
    static Address from_host(std::string_view host_and_port, std::string_view key) {
        return from([&](auto &out) {
            return abi::address_from_host(detail::text_of(host_and_port), detail::text_of(key), out);
        });
    }

    /// The reverse of `to_bytes`.
    static Address from_bytes(std::span<const std::byte> bytes) {
        const detail::Text text{reinterpret_cast<const char *>(bytes.data()), bytes.size()};
        return from([&](auto &out) { return abi::address_from_bytes(text, out); });
    }

    /// The printable form.
    std::string to_string() const { return text_; }

    /// The compact form.
    std::vector<std::byte> to_bytes() const {
        const std::string text = detail::collect_text(
            [&](auto &out) { return abi::address_to_bytes(detail::text_of(text_), out); });
        const auto bytes = std::as_bytes(std::span(text));
        return {bytes.begin(), bytes.end()};
    }

    friend bool operator==(const Address &, const Address &) = default;

private:
    friend class Endpoint;

    Address() = default;

    template <class Call> static Address from(Call call) {
        Address address;
        address.text_ = detail::collect_text(call);
        return address;
    }

    std::string text_;
};

/// Ignore a kind that you do not know.
enum class PeerEventKind : std::uint32_t {
    /// A link to the peer has been made.
    Connected = 1,
    /// The peer closed or disconnected in good order.
    Closed = 2,
    /// The peer died or cannot be reached.
    Lost = 3,
};

/// News of a peer.
struct PeerEvent {
    Rank rank;
    PeerEventKind kind;

    friend bool operator==(const PeerEvent &, const PeerEvent &) = default;
};

/// Which way a peer's messages travel, and why not another.
class Explanation {
public:
    /// The name of the transport that carries them, such as "shm"; nothing before there is a link.
    std::optional<std::string> transport() const { return transport_; }

    /// A few lines for people.
    std::string to_string() const { return text_; }

private:
    friend class Endpoint;

    explicit Explanation(const detail::Entries &texts) : text_(texts[0].first) {
        if (texts.size() > 1) transport_ = texts[1].first;
    }

    std::string text_;
    std::optional<std::string> transport_;
};

/// Running totals by name, such as "messages_sent", all read at one instant.
using Counters = std::map<std::string, std::uint64_t, std::less<>>;

} // namespace spinwire
