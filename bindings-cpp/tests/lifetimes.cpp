// Requests, claims, loans and endpoints that die in every order.
#include "check.hpp"

#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

static int open_descriptors() {
    DIR *const directory = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

TEST(a_destroyed_receive_consumes_nothing) {
    auto ep = Endpoint::standalone();
    std::vector<char> first(4), second(4);
    {
        std::vector<char> doomed(4);
        Request request = ep.irecv(0, 1, doomed);
    }
    Request request = ep.irecv(0, 1, first);
    request = ep.irecv(0, 1, second);
    ep.send(0, 1, "abc");
    check(request.wait(PATIENCE).len == 4 && second[0] == 'a' && first[0] == 0);
}

TEST(a_destroyed_send_is_withdrawn) {
    auto ep = Endpoint::standalone();
    {
        const auto doomed = pattern(LARGE, 1);
        Request request = ep.issend(0, 1, doomed);
        ep.probe(0, 1, PATIENCE);
    }
    std::vector<char> room(LARGE);
    fails(ErrorKind::Timeout, [&] { return ep.recv(0, 1, room, 5ms); });
}

TEST(unwinding_frees_every_request) {
    auto ep = Endpoint::standalone(Config().set("requests", "3"));
    for (int round = 0; round < 10; round++) {
        ep.send(0, 2, "claimed");
        fails(ErrorKind::InvalidRank, [&] {
            std::vector<char> doomed(8);
            Request request = ep.irecv(0, 1, doomed);
            Claim claim = ep.claim(0, 2, PATIENCE);
            ep.send(9, 0, doomed);
        });
    }
    check(!ep.try_probe(0, ANY_TAG));
}

TEST(requests_and_claims_outlive_their_endpoint) {
    const int descriptors = open_descriptors();
    for (const bool shared : {false, true}) {
        char bytes[4][1];
        std::array<Request, 4> requests;
        std::vector<Claim> claims;
        {
            auto ep = Endpoint::standalone(Config().set_shared(shared));
            for (unsigned tag = 0; tag < 4; tag++) requests[tag] = ep.irecv(0, tag, bytes[tag]);
            for (const unsigned tag : {0, 9, 9, 9}) ep.send(0, tag, "");
            ep.wait_all(std::span(requests).first(1));
            while (claims.size() < 3) claims.push_back(ep.claim(0, 9));
        }
        check(requests[0].wait().len == 1);
        fails(ErrorKind::Closed, [&] { return requests[1].wait(); });
        fails(ErrorKind::Closed, [&] { return requests[2].test(); });
        fails(ErrorKind::Closed, [&] { return requests[3].cancel(); });
        fails(ErrorKind::Closed, [&] { return claims[0].recv(bytes[0]); });
        fails(ErrorKind::Closed, [&] { return claims[1].irecv(bytes[0]); });
    }
    check(open_descriptors() == descriptors);
}

TEST(registrations_end_before_or_after_requests_and_endpoints) {
    const auto sent = pattern(LARGE, 2);
    std::vector<unsigned char> room(LARGE);
    Registration outliving;
    auto ep = Endpoint::standalone();
    outliving = ep.register_buffer(room);
    Registration first = ep.register_buffer(sent), moved = std::move(first);
    Request receive = ep.irecv(0, 1, room), send = ep.isend(0, 1, sent);
    first.deregister();
    moved.deregister();
    outliving = ep.register_buffer(std::span(room).first(0));
    check(receive.wait(PATIENCE).len == LARGE && room == sent);
    ep.close();
    fails(ErrorKind::Closed, [&] { return ep.register_buffer(room); });
}

TEST(requests_follow_a_moved_endpoint) {
    char byte[1];
    auto ep = Endpoint::standalone(), heir = Endpoint::standalone();
    std::array requests{ep.irecv(0, 0, byte)};
    Request orphan = heir.irecv(0, 0, byte);
    heir = std::move(ep);
    fails(ErrorKind::Closed, [&] { return orphan.wait(); });
    check(contains(fails(ErrorKind::Closed, [&] { ep.send(0, 0, ""); }).what(), "moved"));
    ep.close();
    heir.send(0, 0, "");
    heir.wait_all(requests);

    requests[0] = heir.irecv(0, 0, byte);
    heir.close();
    heir.close();
    fails(ErrorKind::Closed, [&] { heir.wait_all(requests); });
}

TEST(threads_share_an_endpoint_and_outlive_it) {
    const int descriptors = open_descriptors();
    {
        std::optional ep = Endpoint::standalone(Config().set_shared());
        char bytes[3][1];
        std::vector<std::jthread> threads;
        for (unsigned tag = 0; tag < 3; tag++)
            threads.emplace_back([&, tag] {
                for (unsigned round = 0; round < 200; round++) {
                    std::array sent{round}, received{~0u};
                    std::array requests{ep->irecv(0, tag, received), ep->isend(0, tag, sent)};
                    ep->wait_all(requests);
                    check(received == sent);
                }
            });
        threads.clear();
        for (auto &byte : bytes)
            threads.emplace_back([request = ep->irecv(0, 0, byte)]() mutable {
                fails(ErrorKind::Closed, [&] { return request.wait(); });
            });
        ep.reset();
    }
    check(open_descriptors() == descriptors);
}

TEST(a_loan_comes_back_empty_if_its_endpoint_closes_in_mid_send) {
    auto ep = Endpoint::standalone(Config().set_shared()), idle = Endpoint::standalone();
    const auto address = idle.address();
    std::jthread linking([&] { static_cast<void>(idle.peer_event(PATIENCE)); });
    const Rank peer = ep.connect(address, PATIENCE);
    linking.join();
    Loan loan = ep.loan(100);
    // The first loan waits for a call of the peer's, which never comes.
    std::jthread sending([&] {
        fails(ErrorKind::Closed, [&] { ep.send_loan(peer, 1, std::move(loan)); });
    });
    while (!contains(ep.dump(), "unfinished sends")) std::this_thread::yield();
    ep.close();
    sending.join();
    check(loan.size() == 0);
}

/// What a server sees of a client that sends a word, and then ends as `leave` has it.
template <class Leave> static PeerEventKind seen_after(Leave leave) {
    auto server = Endpoint::standalone();
    std::jthread client([&, address = server.address()] {
        try {
            auto ep = Endpoint::standalone();
            const std::array peers{ep.connect_when_up(address, PATIENCE)};
            ep.link(peers, PATIENCE);
            ep.send(peers[0], 1, std::array{7});
            leave(ep);
        } catch (int) {
        }
    });
    std::array<int, 1> word{};
    server.recv(ANY_SOURCE, 1, word, PATIENCE);
    check(word[0] == 7 && server.peer_event(PATIENCE).kind == PeerEventKind::Connected);
    return server.peer_event(PATIENCE).kind;
}

TEST(an_exception_or_an_abort_is_a_loss) {
    check(seen_after([](Endpoint &) { throw 1; }) == PeerEventKind::Lost);
    check(seen_after([](Endpoint &ep) { ep.abort(); }) == PeerEventKind::Lost);
    check(seen_after([](Endpoint &) {}) == PeerEventKind::Closed);
}

TEST(a_forked_child_leaves_the_parent_alone) {
    char byte[1];
    std::optional ep = Endpoint::standalone();
    Request request = ep->irecv(0, 0, byte);
    const pid_t child = fork();
    if (child == 0) {
        fails(ErrorKind::Forked, [&] { ep->send(0, 0, ""); });
        ep.reset();
        request = {};
        _exit(0);
    }
    int status;
    check(waitpid(child, &status, 0) == child && status == 0);
    ep->send(0, 0, "");
    check(request.wait(PATIENCE).len == 1);
}

TEST(statics_end_after_main) {
    static char byte[1];
    static Request request;
    static auto ep = Endpoint::standalone();
    request = ep.irecv(0, 0, byte);
    check(request.pending());
}

static_assert(!std::is_copy_constructible_v<Loan> && std::is_nothrow_move_assignable_v<Loan>);
static_assert(RecvBuffer<Loan &> && SendBuffer<LoanedMessage> && !RecvBuffer<LoanedMessage &>);
template <class T> constexpr bool gives_spans = requires { std::declval<T>().template as<int>(); };
static_assert(gives_spans<LoanedMessage &> && !gives_spans<LoanedMessage>);

TEST(a_loan_goes_back_once_however_it_ends) {
    auto ep = Endpoint::standalone(Config().set("loan_bytes", "1 MiB"));
    fails(ErrorKind::Limit, [&] { return ep.loan(LARGE + 1); });
    Loan first = ep.loan(LARGE), second = std::move(first);
    check(!first.data() && second.size() == LARGE);
    fails(ErrorKind::Timeout, [&] { return ep.loan(1, 1ms); });
    fails(ErrorKind::InvalidArgument, [&] { ep.send_loan(0, 1, std::move(first)); });
    second = Loan();
    static_cast<void>(ep.loan(LARGE, 0s));
    static_cast<void>(ep.isend_loan(0, 1, ep.loan(LARGE, 0s)));

    ep.send(0, 2, "abc");
    LoanedMessage message = ep.recv_loan(ANY_SOURCE, 2, PATIENCE), moved = std::move(message);
    check(!message.data() && moved.status() == Status{2, 4, 0} && moved.as<char>()[2] == 'c');
    moved.give_back();
    moved.give_back();
    check(moved.size() == 0 && ep.loan(LARGE, 0s).size() == LARGE);
}

TEST(a_loan_outlives_failed_sends_and_its_endpoint) {
    const auto bytes = pattern(LARGE, 1);
    Loan loan;
    {
        auto ep = Endpoint::standalone(), stranger = Endpoint::standalone();
        loan = ep.loan(LARGE + 9);
        loan.truncate(LARGE);
        loan.truncate(LARGE + 1);
        std::ranges::copy(bytes, loan.as<unsigned char>().begin());
        fails(ErrorKind::InvalidRank, [&] { return ep.isend_loan(9, 1, std::move(loan)); });
        fails(ErrorKind::InvalidArgument, [&] { stranger.send_loan(0, 1, std::move(loan)); });
        fails(ErrorKind::Timeout, [&] { ep.send_loan(0, 1, std::move(loan), 1ms); });
        fails(ErrorKind::Timeout, [&] { return ep.recv_loan(0, 2, 1ms); });
    }
    check(std::ranges::equal(loan.as<unsigned char>(), bytes));
}
