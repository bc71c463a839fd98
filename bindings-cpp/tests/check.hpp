// Assertions, payloads and a `main` for the C++ tests.
#pragma once

#include <spinwire.hpp>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string_view>
#include <vector>

using namespace spinwire;
using namespace std::chrono_literals;

/// For what must happen: long enough for a loaded machine, and still not a hang.
constexpr auto PATIENCE = 60s;
/// Long enough to wait for its receive.
constexpr std::size_t LARGE = 1 << 20;

inline void check(bool holds, std::source_location at = std::source_location::current()) {
    if (holds) return;
    std::fprintf(stderr, "%s:%u: the check failed\n", at.file_name(), at.line());
    std::abort();
}

inline bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != text.npos;
}

/// The error that `call` must throw.
template <class Call>
Error fails(ErrorKind kind, Call call, std::source_location at = std::source_location::current()) {
    try {
        static_cast<void>(call());
    } catch (const Error &error) {
        if (error.kind() != kind) std::fprintf(stderr, "another error: %s\n", error.what());
        check(error.kind() == kind && *error.what(), at);
        return error;
    }
    check(false, at);
    std::abort();
}

/// Exactly `len` bytes of heap, so that a sanitizer sees any overrun.
inline std::vector<unsigned char> pattern(std::size_t len, std::uint64_t seed) {
    std::vector<unsigned char> bytes(len);
    unsigned char *const first = bytes.data();
    for (std::size_t at = 0; at < len; at++)
        first[at] = static_cast<unsigned char>((at + seed) * 0x9e3779b97f4a7c15 >> 56);
    return bytes;
}

struct Test {
    const char *name;
    void (*run)();
};

inline std::vector<Test> tests;

#define TEST(name)                                                                                 \
    static void name();                                                                            \
    static const bool name##_is_listed = (tests.push_back({#name, name}), true);                   \
    static void name()

/// In a job, only rank 0 reports. The launcher fails if any rank does.
int main() {
    const char *const rank = std::getenv("SPINWIRE_RANK");
    for (const Test &test : tests) {
        test.run();
        if (!rank || *rank == '0') std::printf("test cpp::%s ... ok\n", test.name);
        std::fflush(stdout);
    }
}
