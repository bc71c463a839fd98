// Each call, on an endpoint that talks to itself, and what must not compile.
#include "check.hpp"

#include <deque>
#include <spinwire.h>

struct Particle {
    double x, y;
    int id;
    friend bool operator==(const Particle &, const Particle &) = default;
};

template <class B> constexpr bool can_send = requires(Endpoint ep) {
    ep.send(0, 0, std::declval<B>());
};
template <class B> constexpr bool can_start_send = requires(Endpoint ep) {
    ep.isend(0, 0, std::declval<B>());
} || requires(Endpoint ep) { ep.issend(0, 0, std::declval<B>()); };
template <class B> constexpr bool can_receive =
    requires(Endpoint ep) { ep.recv(0, 0, std::declval<B>()); } ||
    requires(Endpoint ep) { ep.irecv(0, 0, std::declval<B>()); } ||
    requires(Claim claim) { claim.recv(std::declval<B>()); } ||
    requires(Claim claim) { claim.irecv(std::declval<B>()); };
template <class B> constexpr bool can_register = requires(Endpoint ep) {
    ep.register_buffer(std::declval<B>());
};

using Ints = std::vector<int>;
static_assert(can_send<Ints> && can_start_send<const Ints &> && can_receive<Ints &>);
static_assert(can_start_send<std::string_view> && can_receive<std::span<Particle>>);
// Temporaries that would dangle.
static_assert(!can_start_send<Ints> && !can_start_send<std::string> && !can_receive<Ints>);
static_assert(!can_start_send<std::array<int, 2>> && !can_start_send<std::initializer_list<int>>);
static_assert(can_register<const Ints &> && !can_register<Ints>);
// Read-only.
static_assert(!can_receive<const Ints &> && !can_receive<std::span<const int>>);
static_assert(!can_receive<std::string_view> && !can_receive<const char (&)[4]>);
// Not contiguous, not trivially copyable, or with no length.
static_assert(!can_send<std::deque<int> &> && !can_send<std::vector<bool> &>);
static_assert(!can_send<std::vector<std::string> &> && !can_send<const char *>);
static_assert(!std::is_convertible_v<int, Timeout>);

template <class T> constexpr bool is_move_only = std::is_nothrow_move_constructible_v<T> &&
    std::is_nothrow_move_assignable_v<T> && !std::is_copy_constructible_v<T>;
static_assert(is_move_only<Endpoint> && is_move_only<Request> && is_move_only<Claim>);
static_assert(is_move_only<Registration>);

template <class Kind> constexpr bool is(Kind kind, int code) { return static_cast<int>(kind) == code; }
using enum ErrorKind;
static_assert(is(Truncated, SPW_ERR_TRUNCATED) && is(ErrorKind::Timeout, SPW_ERR_TIMEOUT) &&
              is(PeerLost, SPW_ERR_PEER_LOST) && is(Cancelled, SPW_ERR_CANCELLED) &&
              is(Withdrawn, SPW_ERR_WITHDRAWN) && is(NoFreeRequest, SPW_ERR_NO_FREE_REQUEST) &&
              is(StaleRequest, SPW_ERR_STALE_REQUEST) && is(InvalidRank, SPW_ERR_INVALID_RANK) &&
              is(InvalidArgument, SPW_ERR_INVALID_ARGUMENT) && is(Limit, SPW_ERR_LIMIT) &&
              is(Settings, SPW_ERR_SETTINGS) && is(Startup, SPW_ERR_STARTUP) &&
              is(Closed, SPW_ERR_CLOSED) && is(Forked, SPW_ERR_FORKED) &&
              is(System, SPW_ERR_SYSTEM) && is(Internal, SPW_ERR_INTERNAL) &&
              is(Denied, SPW_ERR_DENIED));

TEST(ranges_of_any_plain_type_travel) {
    auto ep = Endpoint::init();
    check(ep.rank() == 0 && ep.size() == 1 && version() == spw_version());

    const std::vector<Particle> sent{{1.5, 2.5, 3}, {4.5, 5.5, 6}};
    Particle received[2];
    ep.send(0, 1, sent);
    check(ep.recv(0, 1, received) == Status{1, sizeof received, 0});
    check(received[0] == sent[0] && received[1] == sent[1]);

    int one = 0;
    check(ep.try_send(0, 2, std::array{42}));
    ep.recv(0, 2, std::span(&one, 1));
    check(one == 42);

    ep.send(0, 3, Ints());
    check(ep.recv(0, 3, std::span<char>()).len == 0);
    fails(Limit, [&] { return ep.try_send(0, 4, pattern(LARGE, 0)); });
    ep.barrier(PATIENCE);
}

TEST(wildcards_and_masks_match) {
    auto ep = Endpoint::standalone();
    char byte[1];
    for (const std::uint64_t tag : {0x21, 0x12, 0x13}) ep.send(0, tag, "");
    check(ep.recv(0, Tag::masked(0x1f, 0xf), byte).tag == 0x12);
    check(ep.recv(ANY_SOURCE, ANY_TAG, byte) == Status{0x21, 1, 0});
}

TEST(errors_carry_code_words_and_status) {
    auto ep = Endpoint::standalone();
    std::string start(2, ' ');
    ep.send(0, 5, std::string_view("truncated"));
    const Error cut = fails(Truncated, [&] { return ep.recv(0, 5, start); });
    check(cut.code() == SPW_ERR_TRUNCATED && cut.status() == Status{5, 9, 0} && start == "tr");

    const Error nobody = fails(InvalidRank, [&] { ep.send(77, 0, start); });
    check(contains(nobody.what(), "77") && !nobody.status());
    fails(InvalidRank, [&] { return ep.irecv(77, 0, start); });
    fails(InvalidArgument, [&] { return Address::parse("nonsense"); });
    fails(InvalidArgument, [&] { return Address::parse("\xff"); });
    fails(InvalidArgument, [&] { return Address::from_bytes({}); });
}

TEST(every_duration_is_a_timeout) {
    auto ep = Endpoint::standalone();
    char byte[1] = {};
    const auto before = std::chrono::steady_clock::now();
    fails(ErrorKind::Timeout, [&] { return ep.recv(0, 0, byte, 0.02s); });
    check(std::chrono::steady_clock::now() - before >= 20ms);
    for (const spinwire::Timeout passed :
         std::array<spinwire::Timeout, 4>{0s, -1ns, 0.1ns, std::chrono::hours::min()})
        fails(ErrorKind::Timeout, [&] { return ep.probe(0, 0, passed); });
    fails(ErrorKind::Timeout, [&] { ep.ssend(0, 1, byte, 1ms); });
    fails(ErrorKind::Timeout, [&] { return ep.claim(0, 0, 1us); });
    fails(ErrorKind::Timeout, [&] { return ep.peer_event(1ms); });
}

TEST(a_request_keeps_its_result) {
    auto ep = Endpoint::standalone();
    std::array<int, 1> value{};
    const std::array two{1, 2};
    Request receive = ep.irecv(0, 1, value);
    fails(ErrorKind::Timeout, [&] { return receive.wait(1ms); });
    check(receive.pending() && !receive.test());
    Request send = ep.issend(0, 1, std::span(two).first(1));
    check(receive.wait(PATIENCE) == Status{1, 4, 0} && value[0] == 1);
    while (!send.test()) {}
    Request moved = std::move(receive);
    check(!moved.pending() && moved.test() == moved.wait() && moved.wait().len == 4 && moved.cancel());
    check(receive.id() == 0);
    fails(StaleRequest, [&] { return receive.wait(); });

    receive = ep.irecv(0, 2, value);
    check(receive.cancel());
    fails(Cancelled, [&] { return receive.test(); });
    moved = std::move(receive);
    fails(Cancelled, [&] { return moved.wait(); });
}

TEST(wait_all_gives_each_its_own_result) {
    for (const spinwire::Timeout timeout : {FOREVER, spinwire::Timeout(PATIENCE)}) {
        auto ep = Endpoint::standalone();
        char bytes[4][1];
        std::vector<Request> requests;
        for (unsigned tag = 0; tag < 4; tag++) requests.push_back(ep.irecv(0, tag, bytes[tag]));
        requests.emplace_back();
        ep.send(0, 0, "");
        ep.send(0, 1, "long");
        requests[2].cancel();
        fails(ErrorKind::Timeout, [&] { ep.wait_all(requests, 1ms); });
        ep.send(0, 3, "");
        for (int again = 0; again < 2; again++)
            check(fails(Truncated, [&] { ep.wait_all(requests, timeout); }).status()->len == 5);
        for (const Request &request : requests) check(!request.pending());
        check(requests[0].wait().tag == 0 && requests[3].wait().tag == 3);
        fails(Cancelled, [&] { return requests[2].wait(); });
        ep.wait_all({}, timeout);
    }
}

TEST(wait_any_and_drain_name_what_ended) {
    auto ep = Endpoint::standalone();
    char bytes[3][1];
    std::array requests{ep.irecv(0, 0, bytes[0]), ep.irecv(0, 1, bytes[1]), ep.irecv(0, 2, bytes[2])};
    fails(ErrorKind::Timeout, [&] { return ep.wait_any(requests, 0s); });
    ep.send(0, 2, "long");
    check(ep.wait_any(requests) == 2u && !requests[2].pending());
    fails(Truncated, [&] { return requests[2].wait(); });

    ep.send(0, 1, "");
    ep.send(0, 0, "");
    while (ep.progress()) {}
    RequestId ended[4];
    check(ep.drain({}) == 0 && ep.drain(ended) == 2);
    check(ended[0] == requests[1].id() && ended[1] == requests[0].id() && ep.drain(ended) == 0);
    check(ep.wait_any(requests) == 0u && ep.wait_any(requests) == 1u);
    check(!ep.wait_any(requests) && !ep.wait_any({}));
}

TEST(a_request_of_another_endpoint_is_refused) {
    auto ep = Endpoint::standalone(), other = Endpoint::standalone();
    char byte[1];
    std::array requests{other.irecv(0, 0, byte)};
    fails(InvalidArgument, [&] { ep.wait_all(requests); });
    fails(InvalidArgument, [&] { ep.wait_all(requests, 0s); });
    fails(InvalidArgument, [&] { return ep.wait_any(requests); });
    other.send(0, 0, "");
    check(requests[0].wait(PATIENCE).len == 1);
}

TEST(probes_look_and_claims_take) {
    auto ep = Endpoint::standalone();
    check(!ep.try_probe(0, ANY_TAG) && !ep.try_claim(0, ANY_TAG));
    for (const char *text : {"one", "two", "six"}) ep.send(0, 8, std::string_view(text));
    check(ep.probe(0, 8) == Status{8, 3, 0} && ep.try_probe(0, 8) == ep.probe(0, 8));

    Claim first = ep.claim(0, 8), second = *ep.try_claim(0, 8);
    std::string text(first.status().len, ' ');
    check(second.irecv(text).wait() == Status{8, 3, 0} && text == "two");
    check(first.recv(text).len == 3 && text == "one");
    fails(StaleRequest, [&] { return first.recv(text); });
    fails(StaleRequest, [&] { return second.irecv(text); });
    first = ep.claim(0, 8);
    fails(Truncated, [&] { return first.recv(std::span(text).first(1)); });
}

TEST(settings_reach_the_endpoint) {
    Config config;
    check(contains(fails(Settings, [&] { config.set("reqests", "2"); }).what(), "reqests"));
    fails(Settings, [&] { config.set({}, {}); });
    const Config untouched = config;
    check(config.set(" Requests", "2").footprint(1) < untouched.footprint(1));
    int listed = 0;
    for (const Setting &setting : config.settings())
        listed += setting.name == "requests" && setting.value == "2" && contains(setting.origin, "code") &&
                  setting.default_value == "4096" && !setting.meaning.empty();
    check(listed == 1);

    auto ep = Endpoint::standalone(config);
    char bytes[3][1];
    std::array requests{ep.irecv(0, 1234, bytes[0]), ep.irecv(0, 0, bytes[1])};
    fails(NoFreeRequest, [&] { return ep.irecv(0, 0, bytes[2]); });
    check(contains(ep.dump(), "1234"));
}

TEST(the_c_library_works_beside_it) {
    spw_endpoint *c;
    check(spw_init_standalone(nullptr, &c) == SPW_OK);
    char address[1024], text[3];
    check(spw_address(c, address, sizeof address, nullptr) == SPW_OK);
    auto ep = Endpoint::standalone();
    std::optional<Rank> peer;
    while (!peer) try {
        peer = ep.connect(Address::parse(address), 1ms);
    } catch (const Error &error) {
        check(error.kind() == ErrorKind::Timeout && spw_progress(c) == SPW_OK);
    }
    Request request = ep.isend(*peer, 9, "hi");
    while (!request.test()) check(spw_progress(c) == SPW_OK);
    check(spw_recv(c, SPW_ANY_SOURCE, 9, 0, text, sizeof text, SPW_FOREVER, nullptr) == SPW_OK);
    check(std::string_view(text) == "hi" && spw_finalize(c) == SPW_OK);
}
