// Two processes. It needs AddressSanitizer, whose hook counts the allocations of C++ and Rust.
#include "check.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>

extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, std::size_t),
                                                         void (*)(const volatile void *));

static std::size_t allocations;

static Endpoint ep = Endpoint::init();
static const Rank own = ep.rank(), other = 1 - own;
constexpr std::size_t SIZES[] = {0, 8, 300, 5000, 70000, LARGE + 1};

TEST(every_size_crosses_shared_memory) {
    check(ep.size() == 2);
    for (const std::size_t size : SIZES) {
        const auto sent = pattern(size, own);
        std::vector<unsigned char> received(size);
        std::array requests{ep.irecv(other, size, received), ep.isend(other, size, sent)};
        ep.wait_all(requests, PATIENCE);
        check(requests[0].wait() == Status{size, size, other} && received == pattern(size, other));
    }
    const Explanation why = ep.explain(other);
    check(why.transport() == "shm" && contains(why.to_string(), "shm"));
    const Counters counters = ep.peer_counters(other);
    check(counters.at("rendezvous_sent") > 0 && counters.at("bytes_sent") > LARGE);
    check(ep.counters().at("messages_received") >= std::size(SIZES));
}

TEST(both_ranks_call_sendrecv_at_once) {
    for (const std::size_t size : SIZES) {
        std::vector<unsigned char> received(size);
        const Status status =
            ep.sendrecv(other, own, pattern(size, own), other, other, received, PATIENCE);
        check(status == Status{other, size, other} && received == pattern(size, other));
    }
}

TEST(a_loan_is_read_in_place) {
    for (const std::size_t size : SIZES) {
        Loan loan = ep.loan(size, PATIENCE);
        std::ranges::copy(pattern(size, own), loan.as<unsigned char>().begin());
        ep.send_loan(other, 1, std::move(loan), PATIENCE);
        const LoanedMessage message = ep.recv_loan(other, 1, PATIENCE);
        check(!loan.data() && message.status() == Status{1, size, other});
        check(std::ranges::equal(message.as<unsigned char>(), pattern(size, other)));
    }
    check(ep.counters().at("borrowed") == std::size(SIZES));
}

TEST(no_message_allocates) {
    const auto sent = pattern(LARGE + 1, 0);
    auto received = sent;
    check(__sanitizer_install_malloc_and_free_hooks(
        [](const volatile void *, std::size_t) { allocations++; }, [](const volatile void *) {}));

    for (int round = 0; round < 5; round++)
        for (const std::size_t size : SIZES) {
            const auto data = std::span(sent).first(size);
            if (own == 0) ep.send(other, 1, data), ep.ssend(other, 2, data, PATIENCE);
            if (own == 1) ep.recv(other, 1, received), ep.claim(other, 2).recv(received);

            std::array requests{ep.irecv(other, 3, received), ep.isend(other, 3, data)};
            ep.wait_all(requests, round % 2 ? FOREVER : PATIENCE);
            requests = {ep.issend(other, 4, data), ep.claim(other, 4).irecv(received)};
            RequestId ended[2];
            check(ep.drain(ended) <= 2);
            while (ep.wait_any(requests)) {}

            Request unwanted = ep.irecv(other, 5, received);
            check(!unwanted.test() && !ep.try_probe(other, 5));
            while (!ep.try_send(other, 6, std::span<char>())) {}
            ep.probe(other, 6);
            ep.irecv(other, 6, std::span<char>()).wait();

            ep.send_loan(other, 7, ep.loan(size));
            requests = {ep.isend_loan(other, 7, ep.loan(size)), ep.isend(other, 7, data)};
            for (int count = 0; count < 3; count++) check(ep.recv_loan(other, 7).size() == size);
            ep.wait_all(requests);
            ep.barrier();
        }
    check(allocations == 0);
    // The hook does see the library's allocations.
    const Config config;
    check(allocations > 0);
}

TEST(a_receive_destroyed_midway_leaves_its_buffer_alone) {
    const auto sent = pattern(8 * LARGE, 3);
    if (own == 0) {
        ep.send(other, 1, sent, PATIENCE);
    } else {
        std::vector<unsigned char> received(sent.size());
        ep.probe(other, 1, PATIENCE);
        {
            Request request = ep.irecv(other, 1, received);
            ep.progress();
        }
        // It has either finished, or given the message back whole.
        const auto left = received;
        std::vector<unsigned char> again(sent.size());
        if (left != sent) ep.recv(other, 1, again, PATIENCE);
        check((left == sent || again == sent) && received == left);
    }
    ep.barrier(PATIENCE);
}

TEST(a_server_sleeps_on_its_descriptor_and_hears_of_its_client) {
    auto lone = Endpoint::standalone();
    char byte[1];
    if (own == 0) {
        const Address address = lone.address();
        check(Address::parse(address.to_string()) == address && !lone.try_peer_event());
        ep.send(other, 1, address.to_bytes());

        Request request = lone.irecv(ANY_SOURCE, 2, byte);
        pollfd watched{lone.fd(), POLLIN, 0};
        while (!request.test())
            if (lone.arm()) check(poll(&watched, 1, 60000) == 1);
        const Rank client = request.wait().source;
        check(lone.try_peer_event() == PeerEvent{client, PeerEventKind::Connected});
        const Error lost = fails(ErrorKind::PeerLost, [&] { return lone.recv(client, 3, byte); });
        check(lost.status()->source == client);
        check(lone.peer_event(PATIENCE) == PeerEvent{client, PeerEventKind::Closed});
    } else {
        std::vector<std::byte> bytes(ep.probe(other, 1, PATIENCE).len);
        ep.recv(other, 1, bytes);
        const Rank server = lone.connect(Address::from_bytes(bytes), PATIENCE);
        lone.ssend(server, 2, "", PATIENCE);
        lone.disconnect(server);
    }
    ep.barrier(PATIENCE);
}

TEST(an_all_gather_makes_a_job) {
    // The ranks are swapped, so they cannot have come from the launcher.
    auto swapped = Endpoint::from_all_gather({}, other, 2, [](auto mine, auto all) {
        std::ranges::copy(mine, all.subspan(other * mine.size()).begin());
        Request request = ep.isend(other, 1, mine);
        ep.recv(other, 1, all.subspan(own * mine.size(), mine.size()), PATIENCE);
        request.wait(PATIENCE);
    });
    check(swapped.rank() == other && swapped.size() == 2);
    swapped.barrier(PATIENCE);

    const auto refuse = [](auto, auto) { throw Error(ErrorKind::Limit, "the caller's own"); };
    fails(ErrorKind::Limit, [&] { return Endpoint::from_all_gather({}, 0, 1, refuse); });
    fails(ErrorKind::InvalidArgument, [&] { return Endpoint::from_all_gather({}, 1, 1, refuse); });
}

static std::string free_port() {
    sockaddr_in place{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t len = sizeof place;
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(probe, reinterpret_cast<sockaddr *>(&place), len) == 0);
    check(getsockname(probe, reinterpret_cast<sockaddr *>(&place), &len) == 0 && close(probe) == 0);
    return std::to_string(ntohs(place.sin_port));
}

TEST(a_host_and_a_key_make_an_address) {
    constexpr std::string_view key = "a long secret that both ranks know";
    const Config config = Config().set("transports", "tcp").set("interface", "lo");
    if (own == 0) {
        const std::string port = free_port();
        auto server = Endpoint::standalone(Config(config).set("key", key).set("port", port));
        server.address();
        ep.send(other, 1, "127.0.0.1:" + port);
        char byte[1];
        const Rank client = server.recv(ANY_SOURCE, 2, byte, PATIENCE).source;
        check(server.explain(client).transport() == "tcp");
    } else {
        std::string place(ep.probe(other, 1, PATIENCE).len, ' ');
        ep.recv(other, 1, place);
        auto client = Endpoint::standalone(config);
        client.send(client.connect(Address::from_host(place, key), PATIENCE), 2, "");
        fails(ErrorKind::InvalidArgument, [&] { return Address::from_host("127.0.0.1", key); });
    }
    ep.barrier(PATIENCE);
}
