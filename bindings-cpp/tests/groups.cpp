// Groups and collectives, in a job of any size.
#include "check.hpp"

#include <numeric>

using Ints = std::vector<int>;

static Endpoint ep = Endpoint::init();
static Group world = ep.world();
static const Rank own = world.rank(), size = world.size(), last = size - 1;

template <class I, class O> concept Reduces = requires(I in, O out) { world.allreduce(in, out, Op::Sum); };
template <class O> concept Starts = requires { world.ibroadcast(std::declval<O>(), 0); };
static_assert(Reduces<const Ints, Ints> && !Reduces<Ints, const Ints> && !Reduces<std::vector<float>, Ints>);
static_assert(!Reduces<InPlace, std::vector<Status>> && Reduces<InPlace, std::vector<BF16>>);
static_assert(Starts<Ints &> && Starts<View<int> &> && !Starts<Ints> && !Starts<View<int>>);

static Ints from(std::size_t first, std::size_t count) {
    Ints values(count);
    std::iota(values.begin(), values.end(), static_cast<int>(first));
    return values;
}

TEST(reductions) {
    Ints out(2), none, one(1), all = from(own, size);
    world.allreduce(from(own, 2), out, Op::Max);
    check(out == from(last, 2));
    world.reduce(from(own, 2), own == last ? out : none, Op::Min, last);
    check(own != last || out == from(0, 2));
    world.scan(Ints{1}, one, Op::Sum);
    check(one == from(own + 1, 1));
    world.ireduce_scatter(all, one, Op::Max).wait();
    check(one == from(last + own, 1));
    const std::vector<std::size_t> counts(size, 1);
    world.reduce_scatterv(IN_PLACE, all, counts, Op::Min);
    check(all[0] == static_cast<int>(own));

    std::array<std::complex<double>, 1> turn{{{0, 1}}};
    std::array<float, 1> half{0.5f};
    std::array<std::uint8_t, 1> high{own == last ? std::uint8_t{200} : std::uint8_t{1}};
    std::array<F16, 1> unit{{{0x3c00}}};
    std::array requests{world.iallreduce(IN_PLACE, turn, Op::Sum), world.iallreduce(half, half, Op::Sum),
                        world.iallreduce(IN_PLACE, high, Op::Max),
                        world.iallreduce(IN_PLACE, unit, Op::Product), world.ibarrier()};
    ep.wait_all(requests);
    check(turn[0].imag() == size && half[0] == size / 2.0 && high[0] == 200 && unit[0].bits == 0x3c00);
}

TEST(movements) {
    std::vector<std::size_t> counts(size), same(size, own + 1);
    std::iota(counts.begin(), counts.end(), 1);
    const std::size_t first = own * (own + 1) / 2, total = size * (size + 1) / 2;
    Ints one = from(own, 1), all(size), part(own + 1), whole(total), blocks(size * (own + 1));
    world.allgather(one, all);
    check(all == from(0, size));
    world.gather(from(own + 1, 1), all, 0);
    check(all == from(own == 0, size));
    world.scatter(all, one, 0);
    check(one == from(own + 1, 1));
    world.broadcast(one, last);
    check(one == from(size, 1));
    world.alltoall(Ints(size, static_cast<int>(own + 5)), all);
    check(all == from(5, size));
    world.gatherv(from(first + 1, own + 1), whole, own == 0 ? Counts(counts) : Counts(), 0);
    check(own != 0 || whole == from(1, total));
    world.scatterv(whole, part, counts, 0);
    check(part == from(first + 1, own + 1));
    world.allgatherv(from(first, own + 1), whole, counts);
    check(whole == from(0, total));
    world.alltoallv(whole, blocks, counts, same);
    check(blocks.back() == static_cast<int>(first + own));
}

TEST(views) {
    constexpr std::size_t rows = 3, columns = 2;
    std::vector<double> grid(rows * columns, 1);
    // begin: the manual's example
    spinwire::Group all = ep.world();
    auto column = spinwire::strided(grid, 1, {{rows, columns}});
    all.allreduce(spinwire::IN_PLACE, column, spinwire::Op::Sum);
    // end
    check(grid[5] == size && grid[4] == 1);
    all.iallreduce(column, column, Op::Sum).wait();
    check(grid[1] == size * size && grid[2] == 1);
}

TEST(mistakes) {
    Ints values(3), other(2);
    const std::span span(values);
    const auto refused = [](auto call) { return std::string(fails(ErrorKind::InvalidArgument, call).what()); };
    check(contains(refused([&] { world.allreduce(span.first(2), span.last(2), Op::Sum); }), "overlap"));
    check(contains(refused([&] { world.allreduce(values, other, Op::Sum); }), "must have"));
    check(contains(refused([&] { return world.ibroadcast(values, size); }), "root"));
}

TEST(messages_use_the_ranks_of_the_group) {
    Group reversed = world.split(0, -std::int64_t{own}).value();
    const Rank rank = reversed.rank(), right = (rank + 1) % size, left = (rank + last) % size;
    check(rank == last - own && reversed.members().front() == last && !reversed.explain().empty());
    const Ints sent = from(rank, 1);
    Ints got(1);
    reversed.send(right, 5, sent);
    check(reversed.probe(ANY_SOURCE, 5) == Status{5, 4, left} && !ep.try_probe(ANY_SOURCE, ANY_TAG));
    check(reversed.recv(left, ANY_TAG, got).tag == 5 && got == from(left, 1));
    check(reversed.sendrecv(left, 6, sent, right, 6, got).source == right && got == from(right, 1));
    std::array requests{reversed.irecv(left, 7, got), reversed.isend(right, 7, sent)};
    ep.wait_all(requests);
    check(got == from(left, 1) && world.split(std::nullopt) == std::nullopt);
}

TEST(a_broken_group_shrinks) {
    Group group = world.subgroup(world.members()), copy = group;
    Ints values(1 + !own);
    if (size > 1) fails(ErrorKind::Mismatch, [&] { world.subgroup(world.members()).allreduce(IN_PLACE, values, Op::Sum); });
    Group shrunk = group.shrink();
    fails(ErrorKind::Broken, [&] { copy.barrier(); });
    shrunk.barrier();
    check(shrunk.size() == size);
    ep.barrier();
}

TEST(a_group_outlives_its_endpoint) {
    Group kept = Endpoint::standalone().world();
    fails(ErrorKind::Closed, [&] { kept.barrier(); });
    const Group moved = std::move(kept);
    check(contains(fails(ErrorKind::Closed, [&] { return kept.size(); }).what(), "moved") && moved.size() == 1);
}
