// Buffers that are not contiguous, in a job of one.
#include "check.hpp"

#include <numeric>

template <class B>
concept Receivable = requires(Endpoint ep, B buffer) { ep.recv(0, 0, buffer); };
template <class B>
concept Viewable = requires(B &&range) { strided(std::forward<B>(range), 0, {{1, 1}}); };

static_assert(Receivable<View<int>> && !Receivable<View<const int>>);
static_assert(Viewable<std::vector<int> &> && !Viewable<std::vector<int>>);

static std::vector<int> numbers(std::size_t count) {
    std::vector<int> made(count);
    std::iota(made.begin(), made.end(), 0);
    return made;
}

TEST(a_column_goes_to_a_halo) {
    auto ep = Endpoint::standalone();
    const Rank left = 0, right = 0;
    const std::size_t rows = 2, columns = 4;
    auto grid = numbers(rows * columns);
    // begin
    auto column = [&](std::size_t at) { return spinwire::strided(grid, at, {{rows, columns}}); };
    ep.sendrecv(right, 7, column(columns - 2), left, 7, column(0));
    // end
    check(grid == std::vector{2, 1, 2, 3, 6, 5, 6, 7});

    std::array<int, 2> row{};
    ep.sendrecv(0, 7, column(1), 0, 7, row);
    ep.sendrecv(0, 7, row, 0, 7, column(3));
    check(grid == std::vector{2, 1, 2, 1, 6, 5, 6, 5});
}

TEST(requests_outlive_their_views) {
    auto ep = Endpoint::standalone();
    for (const std::size_t rows : {5u, 30000u}) {
        const auto sent = numbers(3 * rows);
        std::vector<int> received(sent.size());
        Request receive = ep.irecv(0, 1, strided(received, sent.size() - 1, {{sent.size(), -1}}));
        Request send = ep.isend(0, 1, strided(sent, 0, {{3, 1}, {rows, 3}}));
        check(receive.wait(PATIENCE) == send.wait(PATIENCE));
        for (std::size_t at = 0; at < sent.size(); at++)
            check(received[sent.size() - 1 - at] == sent[at / rows + at % rows * 3]);
    }
}

TEST(pieces_may_have_any_types) {
    auto ep = Endpoint::standalone();
    const std::array<char, 4> name{'s', 'p', 'i', 'n'};
    const std::vector<int> values{1, 2};
    const ConstPiece sent[] = {name, values};
    ep.send(0, 1, pieces(sent));

    std::array<char, 4> head{};
    std::array<int, 1> body{};
    const std::vector<Piece> room{head, body};
    const Error error = fails(ErrorKind::Truncated, [&] { return ep.recv(0, 1, pieces(room)); });
    check(error.status()->len == 12 && head == name && body[0] == 1);
}

TEST(no_view_reaches_outside_its_range) {
    auto ep = Endpoint::standalone();
    auto grid = numbers(12);
    for (const auto &view : {strided(grid, 0, {{4, 4}}), strided(grid, 7, {{3, -4}}),
                             strided(grid, SIZE_MAX / 2 + 1, {{1, 1}}), strided(grid, 0, {{-1, 0}}),
                             strided(grid, 0, {{2, PTRDIFF_MIN}})}) {
        const Error error = fails(ErrorKind::InvalidArgument, [&] { ep.send(0, 1, view); });
        check(contains(error.what(), "12 elements"));
        fails(ErrorKind::InvalidArgument, [&] { return ep.irecv(0, 1, view); });
    }
    check(ep.sendrecv(0, 1, strided(grid, 99, {{0, 1}}), 0, 1, grid).len == 0);
}
