// Groups of ranks.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collective.hpp"
#include "request.hpp"

namespace spinwire {

/// Some of a job's ranks, numbered from 0, with collectives and messages of their own.
///
/// Every member must call the same collectives in the same order. If one dies, or its time runs out,
/// the group is broken: its collectives fail on every member, and `shrink` gives a new one. Copies
/// are the same group, which is freed with the last. Errors name ranks of the job.
///
/// Each collective has a form with `i` in front. Destroying its pending request breaks the group.
class Group {
public:
    /// This member's rank in the group.
    Rank rank() const { return abi::group_rank(held()); }

    /// The number of members.
    std::uint32_t size() const { return abi::group_size(held()); }

    /// The members' ranks in the job, in the order of their ranks in the group.
    std::vector<Rank> members() const {
        std::vector<Rank> ranks(size());
        abi::group_members(held(), ranks.data());
        return ranks;
    }

    /// Which way its collectives go, in one line.
    std::string explain() const {
        return detail::collect_text([&](auto &out) { return abi::group_explain(held(), out); });
    }

    /// Makes a group for each colour, of the members that give it, in the order of their keys and then
    /// of their ranks. It is a collective. A member that gives no colour gets no group.
    [[nodiscard]] std::optional<Group> split(std::optional<std::uint32_t> color, std::int64_t key = 0,
                                             Timeout timeout = FOREVER) {
        detail::Membership *made = nullptr;
        detail::check(abi::split(held(), color ? std::int64_t{*color} : -1, key, timeout.nanoseconds_, &made));
        if (!made) return std::nullopt;
        return Group(core_, made);
    }

    /// Makes a group of these members, in this order. Only they call it, all with the same list.
    [[nodiscard]] Group subgroup(std::span<const Rank> ranks, Timeout timeout = FOREVER) {
        return Group(core_, abi::subgroup(held(), ranks.data(), ranks.size(), timeout.nanoseconds_));
    }

    /// Makes a group of the members that are alive, all of which must call it. It breaks this group,
    /// if that is not broken yet. After a timeout, calling it again goes on.
    [[nodiscard]] Group shrink(Timeout timeout = FOREVER) {
        return Group(core_, abi::shrink(held(), timeout.nanoseconds_));
    }

    /// Waits until every member has called it.
    void barrier(Timeout timeout = FOREVER) { run(BARRIER, timeout); }
    Request ibarrier() { return start(BARRIER); }

    /// Gives every member the root's buffer.
    template <Output O> void broadcast(O &&buffer, Rank root, Timeout timeout = FOREVER) {
        run(detail::describe(Kind::Broadcast, IN_PLACE, buffer, {nullptr, root}), timeout);
    }
    template <Output O>
        requires detail::Lasting<O>
    Request ibroadcast(O &&buffer, Rank root) {
        return start(detail::describe(Kind::Broadcast, IN_PLACE, buffer, {nullptr, root}));
    }

// Defines `name(input, output, parameters..., timeout)` and `iname(input, output, parameters...)`.
#define SPINWIRE_LIST(...) __VA_OPT__(, ) __VA_ARGS__
#define SPINWIRE_COLLECTIVE(name, kind, Concept, parameters, ...)                                  \
    template <Concept O, Input<O> I>                                                               \
    void name(I &&input, O &&output SPINWIRE_LIST parameters, Timeout timeout = FOREVER) {         \
        run(detail::describe(Kind::kind, input, output, __VA_ARGS__), timeout);                    \
    }                                                                                              \
    template <Concept O, Input<O> I>                                                               \
        requires detail::Lasting<I> && detail::Lasting<O>                                          \
    Request i##name(I &&input, O &&output SPINWIRE_LIST parameters) {                              \
        return start(detail::describe(Kind::kind, input, output, __VA_ARGS__));                    \
    }

    /// Gives the root the members' inputs, combined element by element. Other outputs are not used.
    SPINWIRE_COLLECTIVE(reduce, Reduce, NumberOutput, (Op op, Rank root), {&op, root})

    /// Gives every member the members' inputs, combined element by element.
    SPINWIRE_COLLECTIVE(allreduce, Allreduce, NumberOutput, (Op op), {&op})

    /// Gives each member the inputs up to and with its own, combined element by element.
    SPINWIRE_COLLECTIVE(scan, Scan, NumberOutput, (Op op), {&op})

    /// Combines the inputs, and gives each member its one of their equal blocks.
    SPINWIRE_COLLECTIVE(reduce_scatter, ReduceScatter, NumberOutput, (Op op), {&op})

    /// The same with blocks of these many elements.
    SPINWIRE_COLLECTIVE(reduce_scatterv, ReduceScatter, NumberOutput, (Counts counts, Op op), {&op, 0, &counts})

    /// Gives the root every member's input, in the order of their ranks. Other outputs are not used.
    SPINWIRE_COLLECTIVE(gather, Gather, Output, (Rank root), {nullptr, root})

    /// The same with inputs of these many elements, which only the root needs to know.
    SPINWIRE_COLLECTIVE(gatherv, Gather, Output, (Counts counts, Rank root), {nullptr, root, nullptr, &counts})

    /// Gives every member every member's input, in the order of their ranks.
    SPINWIRE_COLLECTIVE(allgather, Allgather, Output, (), {})

    /// The same with inputs of these many elements.
    SPINWIRE_COLLECTIVE(allgatherv, Allgather, Output, (Counts counts), {nullptr, 0, nullptr, &counts})

    /// Gives each member its one of the equal blocks of the root's input. Other inputs are not used.
    SPINWIRE_COLLECTIVE(scatter, Scatter, Output, (Rank root), {nullptr, root})

    /// The same with blocks of these many elements, which only the root needs to know.
    SPINWIRE_COLLECTIVE(scatterv, Scatter, Output, (Counts counts, Rank root), {nullptr, root, &counts})

    /// Gives each member its one of the equal blocks of every member's input.
    SPINWIRE_COLLECTIVE(alltoall, Alltoall, Output, (), {})

    /// The same with blocks of these many elements.
    SPINWIRE_COLLECTIVE(alltoallv, Alltoall, Output, (Counts input_counts, Counts output_counts),
                        {nullptr, 0, &input_counts, &output_counts})
#undef SPINWIRE_COLLECTIVE
#undef SPINWIRE_LIST

    /// `Endpoint::send` to a member. Within a group tags have 32 bits, and a message matches no receive
    /// of the endpoint or of another group.
    template <class B>
        requires SendBuffer<B> || SendView<B>
    void send(Rank dest, std::uint64_t tag, B &&data, Timeout timeout = FOREVER) {
        detail::check(abi::group_send(held(), dest, tag, detail::layout_of(data), timeout.nanoseconds_));
    }

    /// `Endpoint::recv` from a member. One from any source fails while a member is dead and no message
    /// matches.
    template <Output B> Status recv(Rank source, Tag tag, B &&buffer, Timeout timeout = FOREVER) {
        Status status{};
        detail::check(abi::group_recv(held(), source, tag.value_, tag.ignore_, detail::layout_of(buffer),
                                      timeout.nanoseconds_, status));
        return status;
    }

    /// Sends one message and receives another, so that neither waits for the other.
    template <class S, Output R>
        requires SendBuffer<S> || SendView<S>
    Status sendrecv(Rank dest, std::uint64_t send_tag, S &&data, Rank source, Tag recv_tag,
                    R &&buffer, Timeout timeout = FOREVER) {
        Status status{};
        detail::check(abi::group_sendrecv(held(), dest, send_tag, detail::layout_of(data), source,
                                          recv_tag.value_, recv_tag.ignore_, detail::layout_of(buffer),
                                          timeout.nanoseconds_, status));
        return status;
    }

    /// Waits for a message, and describes it without receiving it.
    Status probe(Rank source, Tag tag, Timeout timeout = FOREVER) {
        Status status{};
        detail::check(abi::group_probe(held(), source, tag.value_, tag.ignore_, timeout.nanoseconds_, status));
        return status;
    }

    /// Starts a `send`. Leave `data` unchanged while the request is pending.
    template <class B>
        requires LastingSendBuffer<B> || SendView<B>
    Request isend(Rank dest, std::uint64_t tag, B &&data) {
        return started(abi::group_isend(held(), dest, tag, detail::layout_of(data)));
    }

    /// Starts a `recv`. Leave `buffer` alone while the request is pending.
    template <Output B> Request irecv(Rank source, Tag tag, B &&buffer) {
        return started(abi::group_irecv(held(), source, tag.value_, tag.ignore_, detail::layout_of(buffer)));
    }

private:
    friend class Endpoint;
    using Kind = detail::Collective::Kind;

    static constexpr detail::Collective BARRIER{Kind::Barrier, detail::UNTYPED, 0, false, {}, 0, 1, {}, {}};

    Group(detail::Core *core, detail::Membership *made) : core_(core) {
        detail::check(made != nullptr);
        held_.reset(made, abi::group_free);
    }

    detail::Membership &held() const {
        if (!held_) [[unlikely]]
            detail::refuse(ErrorKind::Closed, "the group has been moved; use its new owner");
        return *held_;
    }

    void run(const detail::Collective &it, Timeout timeout) {
        detail::check(abi::collective(held(), it, timeout.nanoseconds_));
    }

    Request start(const detail::Collective &it) { return started(abi::start_collective(held(), it)); }

    Request started(RequestId id) {
        detail::check(id != 0);
        return Request(core_, id);
    }

    /// `held_` keeps it.
    detail::Core *core_;
    std::shared_ptr<detail::Membership> held_;
};

} // namespace spinwire
