// Settings given in code.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "error.hpp"

namespace spinwire {

/// One setting as an endpoint would have it.
struct Setting {
    std::string name;
    /// In a form that `Config::set` accepts. It is empty if there is none.
    std::string value;
    /// Where the value came from, in words.
    std::string origin;
    /// The value that it has if nothing sets it.
    std::string default_value;
    /// What it does.
    std::string meaning;
};

/// Settings. They outrank `SPINWIRE_*` variables, the settings file and the defaults.
class Config {
public:
    Config() : choices_(abi::config_copy(nullptr)) {}
    Config(const Config &other) : choices_(abi::config_copy(other.choices_)) {}

    Config &operator=(Config other) noexcept {
        std::swap(choices_, other.choices_);
        return *this;
    }

    ~Config() { abi::config_free(choices_); }

    /// Sets one setting, spelled as in its variable: `config.set("transports", "shm")`.
    /// An unknown name or a bad value is refused at once, and changes nothing.
    Config &set(std::string_view name, std::string_view value) {
        detail::check(abi::config_set(*choices_, detail::text_of(name), detail::text_of(value)));
        return *this;
    }

    /// Chooses whether several threads may use the endpoint at once. It costs a lock in each call.
    Config &set_shared(bool shared = true) noexcept {
        abi::config_set_shared(*choices_, shared);
        return *this;
    }

    /// The bytes that an endpoint sets aside at start-up in a job of `size` ranks.
    std::size_t footprint(std::uint32_t size) const {
        std::size_t bytes = 0;
        detail::check(abi::config_footprint(*choices_, size, bytes));
        return bytes;
    }

    /// Every setting as an endpoint made now would have it, in a fixed order.
    std::vector<Setting> settings() const {
        const auto texts =
            detail::collect([&](auto &out) { return abi::config_settings(*choices_, out); });
        std::vector<Setting> all;
        for (std::size_t at = 0; at + 5 <= texts.size(); at += 5)
            all.push_back({texts[at].first, texts[at + 1].first, texts[at + 2].first,
                           texts[at + 3].first, texts[at + 4].first});
        return all;
    }

private:
    friend class Endpoint;

    detail::Choices *choices_;
};

/// The library's version, such as "1.2.3".
inline std::string version() {
    return detail::collect_text([](auto &out) { return abi::version(out), true; });
}

} // namespace spinwire
