// The C++ rank. See rank.rs.
#include <spinwire.hpp>

#include <algorithm>
#include <cassert>
#include <iostream>

using Bytes = std::vector<unsigned char>;
using spinwire::Rank;

constexpr std::size_t SIZES[] = {0, 8, 300, 4000, 70000, 1 << 20, (4 << 20) + 1};

static Bytes pattern(Rank source, Rank dest, std::uint64_t tag, std::size_t len) {
    Bytes bytes(len);
    for (std::size_t at = 0; at < len; at++) bytes[at] = (at + source * 64 + dest * 16 + tag) % 251;
    return bytes;
}

int main() {
    auto ep = spinwire::Endpoint::init();
    const Rank rank = ep.rank(), size = ep.size();
    for (Rank step = 1; step < size; step++) {
        const Rank dest = (rank + step) % size, source = (rank + size - step) % size;
        for (std::uint64_t tag = 0; tag < 3 * std::size(SIZES); tag += 3) {
            const std::size_t len = SIZES[tag / 3];
            Bytes received(len);
            auto receive = ep.irecv(source, tag, received);
            ep.barrier();
            ep.send(dest, tag, pattern(rank, dest, tag, len));
            const spinwire::Status status = receive.wait();
            assert(status.len == len && received == pattern(source, rank, tag, len));

            const Bytes sent = pattern(rank, dest, tag + 1, len);
            auto send = ep.issend(dest, tag + 1, sent);
            auto claim = ep.claim(source, tag + 1);
            claim.recv(received);
            assert(claim.status().len == len && received == pattern(source, rank, tag + 1, len));
            send.wait();

            auto loan = ep.loan(len);
            std::ranges::copy(pattern(rank, dest, tag + 2, len), loan.as<unsigned char>().begin());
            send = ep.isend_loan(dest, tag + 2, std::move(loan));
            const auto message = ep.recv_loan(source, tag + 2);
            assert(std::ranges::equal(message.as<unsigned char>(), pattern(source, rank, tag + 2, len)));
            send.wait();
        }
        const auto counters = ep.peer_counters(source);
        std::cout << "cpp from " << source << ": " << counters.at("bytes_received") << " bytes by "
                  << ep.explain(source).transport().value() << ", pulled "
                  << (counters.at("pulled") > 0) << ", borrowed " << counters.at("borrowed") << '\n';
    }
    std::vector<double> total{rank + 0.5};
    std::vector<Rank> ranks(size);
    auto world = ep.world();
    world.allreduce(spinwire::IN_PLACE, total, spinwire::Op::Sum);
    world.allgather(std::span(&rank, 1), ranks);
    assert(total[0] == 8 && ranks == world.members());
    ep.barrier();
}
