// Each of two ranks uses the other's windows, or a lone rank its own.
#include "check.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

constexpr Rights BOTH = Rights::Read | Rights::Write;

static Endpoint ep = Endpoint::init();
static const Rank own = ep.rank(), other = ep.size() - 1 - own;

static_assert(!std::is_copy_constructible_v<Window> && std::is_nothrow_move_assignable_v<Window>);
static_assert(!std::is_copy_constructible_v<Remote> && std::is_nothrow_move_assignable_v<Remote>);
template <class B> constexpr bool is_exposed = requires { ep.expose(std::declval<B>(), BOTH); };
template <class B> constexpr bool is_started = requires { Remote().iput(0, std::declval<B>()); };
template <class R>
constexpr bool is_listed = requires { Remote().iput_ranges(std::declval<R>(), "bytes"); };
static_assert(is_exposed<std::vector<int> &> && !is_exposed<std::vector<int>>);
static_assert(is_started<const std::vector<int> &> && !is_started<std::vector<int>>);
static_assert(is_listed<std::vector<Range> &> && !is_listed<std::vector<Range>>);

/// Our window, and the peer's like it.
struct Pair {
    std::vector<std::byte> memory;
    Window window;
    Key peers_key;
    Remote remote;

    Pair(bool allocates, std::size_t len, Rights rights = BOTH) : memory(allocates ? 0 : len) {
        window = allocates ? ep.window_allocate(len, rights) : ep.expose(memory, rights);
        ep.sendrecv(other, 1, window.key(), other, 1, peers_key, PATIENCE);
        remote = ep.attach(other, peers_key, PATIENCE);
        check(remote.len() == len && window.bytes().size() == len);
        ep.barrier(PATIENCE);
    }

    ~Pair() { ep.barrier(PATIENCE); }

    /// Whether our window has these bytes, once both ranks have flushed.
    template <class B> bool holds(const B &bytes) {
        remote.flush(PATIENCE);
        ep.barrier(PATIENCE);
        const bool is_so = std::ranges::equal(window.bytes(), std::as_bytes(std::span(bytes)));
        ep.barrier(PATIENCE);
        return is_so;
    }
};

/// A test that runs with exposed memory, and then with allocated.
#define TEST_BOTH(name)                                                                            \
    static void name##_with(bool allocates);                                                       \
    TEST(name) { name##_with(false), name##_with(true); }                                          \
    static void name##_with(bool allocates)

TEST_BOTH(what_is_put_is_got) {
    for (const std::size_t len : {0, 8, 70'001}) {
        Pair pair(allocates, len);
        const auto second = pattern(len, own + 5);
        std::vector<unsigned char> got(len);
        pair.remote.put(0, pattern(len, own), PATIENCE);
        check(pair.holds(pattern(len, other)));
        const Status status = pair.remote.iget(0, got).wait(PATIENCE);
        check(status.source == other && status.len == len && got == pattern(len, own));

        std::array requests{pair.remote.iput(0, second), pair.remote.iflush()};
        ep.wait_all(requests, PATIENCE);
        pair.remote.get(0, got, PATIENCE);
        check(got == second && pair.holds(pattern(len, other + 5)));
    }
}

TEST_BOTH(a_signal_follows_its_data) {
    Pair pair(allocates, 32, Rights::Write);
    const auto text = reinterpret_cast<const char *>(pair.window.bytes().data());
    pair.remote.put_signal(16, "first", 0, 7, PATIENCE);
    check(pair.window.wait(other, 0, 5, PATIENCE) == 7 && std::strcmp(text + 16, "first") == 0);
    pair.remote.iput_signal(24, "second", 8, 1).wait(PATIENCE);
    check(pair.window.wait(ANY_SOURCE, 8, 1) == 1 && std::strcmp(text + 24, "second") == 0);
    fails(ErrorKind::Timeout, [&] { return pair.window.wait(other, 0, 8, 1ms); });
}

TEST_BOTH(lists_of_ranges_scatter_and_gather) {
    Pair pair(allocates, 8);
    const Range even[] = {{.offset = 0, .start = 6, .len = 2}, {4, 2, 2}};
    const std::vector<Range> odd{{2, 4, 2}, {6, 0, 2}};
    pair.remote.put_ranges(even, "abcdefgh", PATIENCE);
    check(pair.remote.iput_ranges(odd, "ABCDEFGH").wait(PATIENCE).len == 4);
    pair.remote.put_ranges({}, "", PATIENCE);
    check(pair.holds(std::string_view("ghEFcdAB")));
    std::string got(8, '.');
    pair.remote.get_ranges(odd, got, PATIENCE);
    check(got == "AB..EF..");
    pair.remote.iget_ranges(even, got).wait(PATIENCE);
    check(got == "ABcdEFgh");
}

/// Starts with 0 in the word, and leaves 4.
template <class W> static void count_up(Remote &remote, std::size_t offset) {
    const W less = static_cast<W>(-2);
    const auto old = std::make_unique<W>();
    check(remote.swap<W>(offset, less, PATIENCE) == 0);
    check(remote.compare_swap<W>(offset, 0, 9) == less);
    check(remote.compare_swap<W>(offset, less, less + 1) == less);
    check(remote.fetch_add<W>(offset, 2, PATIENCE) == less + 1);
    remote.ifetch_add(offset, 1, *old).wait(PATIENCE);
    check(*old == 1);
    remote.iswap(offset, 3, *old).wait(PATIENCE);
    check(*old == 2);
    remote.icompare_swap(offset, 3, 4, *old).wait(PATIENCE);
    check(*old == 3);
}

TEST_BOTH(atomics_work_on_any_word) {
    Pair pair(allocates, 40);
    count_up<std::uint64_t>(pair.remote, 0);
    count_up<std::int64_t>(pair.remote, 8);
    count_up<std::uint32_t>(pair.remote, 16);
    count_up<std::int32_t>(pair.remote, 24);
    check(pair.remote.fetch_add(32, 1ull << 32) == 0);
    check(pair.holds(std::array<std::uint64_t, 5>{4, 4, 4, 4, 1ull << 32}));
}

TEST_BOTH(a_bad_access_throws_and_touches_nothing) {
    Pair pair(allocates, 16), readable(allocates, 16, Rights::Read);
    const Range list[] = {{0, 0, 2}, {15, 0, 2}};
    std::uint64_t old = 7;
    fails(ErrorKind::InvalidArgument, [&] { pair.remote.put(15, "x"); });
    fails(ErrorKind::InvalidArgument, [&] { return pair.remote.iput_ranges(list, "x"); });
    fails(ErrorKind::InvalidArgument, [&] { return pair.remote.ifetch_add(4, 1, old); });
    fails(ErrorKind::Denied, [&] { readable.remote.put(0, "x"); });
    fails(ErrorKind::Denied, [&] { return readable.remote.swap(0, 1); });
    fails(ErrorKind::Denied, [&] { return ep.attach(other, Key{}); });
    fails(ErrorKind::InvalidRank, [&] { return ep.attach(2, pair.peers_key); });
    fails(ErrorKind::InvalidArgument, [&] { return ep.window_allocate(8, Rights{}); });
    check(old == 7 && pair.holds(std::array<char, 16>{}) && readable.holds(std::array<char, 16>{}));

    pair.window.close();
    pair.window.close();
    ep.barrier(PATIENCE);
    check(pair.window.bytes().empty());
    fails(ErrorKind::Denied, [&] { return pair.window.key(); });
    fails(ErrorKind::Denied, [&] { return ep.attach(other, pair.peers_key); });
    fails(ErrorKind::Denied, [&] { return pair.remote.fetch_add(0, 1); });
}

TEST_BOTH(requests_outlive_their_remote_and_let_go_when_destroyed) {
    Pair pair(allocates, LARGE);
    for (int round = 0; round < 3; round++) {
        std::vector<char> doomed(LARGE);
        auto old = std::make_unique<std::uint64_t>();
        std::array requests{pair.remote.iput(0, doomed), pair.remote.ifetch_add(0, 0, *old),
                            pair.remote.iget(0, doomed)};
        for (int count = 0; count < round; count++) ep.progress();
    }
    std::vector<char> got(LARGE, 1);
    Request get = ep.attach(other, pair.peers_key, PATIENCE).iget(0, got);
    check(get.wait(PATIENCE).len == LARGE && got == std::vector<char>(LARGE));
    ep.barrier(PATIENCE);
    check(contains(ep.dump(), ": 0 of"));
}

TEST(windows_and_remotes_move_and_outlive_their_endpoint) {
    for (const bool shared : {false, true}) {
        Window window;
        Remote remote;
        {
            auto lone = Endpoint::standalone(Config().set_shared(shared).set("windows", "2"));
            for (int round = 0; round < 3; round++) window = lone.window_allocate(8, BOTH);
            Window first = std::move(window);
            fails(ErrorKind::Denied, [&] { return window.wait(0, 0, 0); });
            fails(ErrorKind::Denied, [&] { remote.flush(); });
            for (int round = 0; round < 3; round++) remote = lone.attach(0, first.key());
            Remote moved = std::move(remote);
            check(remote.len() == 0 && window.bytes().empty() && moved.swap(0, 5) == 0);
            window = std::move(first);
            remote = std::move(moved);
        }
        check(window.bytes()[0] == std::byte{5} && remote.len() == 8);
        fails(ErrorKind::Closed, [&] { return window.wait(0, 0, 0); });
        fails(ErrorKind::Closed, [&] { remote.put(0, "x"); });
        fails(ErrorKind::Closed, [&] { return remote.iflush(); });
    }
}
