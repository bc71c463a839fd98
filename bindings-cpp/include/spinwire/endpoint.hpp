// The endpoint.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "claim.hpp"
#include "config.hpp"
#include "error.hpp"
#include "group.hpp"
#include "loan.hpp"
#include "message.hpp"
#include "peers.hpp"
#include "registration.hpp"
#include "remote.hpp"
#include "request.hpp"
#include "view.hpp"

namespace spinwire {

/// One process's end of all its links. Destroying it closes it, or aborts it if an exception is the
/// reason.
///
/// Messages move only during its calls. One thread at a time may use it, its requests and its
/// claims, unless it was made with `Config::set_shared`. A process may have many.
class Endpoint {
public:
    /// Joins the job that started this process. With no launcher it is a job of one.
    [[nodiscard]] static Endpoint init(const Config &config = {}) {
        return Endpoint(abi::init(*config.choices_, false));
    }

    /// A job of one, even under a launcher. It gains peers by `connect`.
    [[nodiscard]] static Endpoint standalone(const Config &config = {}) {
        return Endpoint(abi::init(*config.choices_, true));
    }

    /// Fills `all` with every rank's `own`, in the order of the ranks, as `MPI_Allgather` does.
    using AllGather = std::function<void(std::span<const std::byte> own, std::span<std::byte> all)>;

    /// Makes a job of `size` processes that can already talk, as by MPI. Every rank must call it.
    ///
    /// `all_gather` is called a few times, equally often on each rank, and only before this returns.
    /// Its bytes carry the job's key. What it throws is thrown from here.
    [[nodiscard]] static Endpoint from_all_gather(const Config &config, Rank rank, std::uint32_t size,
                                                  const AllGather &all_gather) {
        struct By final : detail::Gatherer {
            const AllGather &call;
            std::size_t ranks;
            std::exception_ptr thrown;

            By(const AllGather &function, std::size_t count) : call(function), ranks(count) {}

            bool gather(const std::uint8_t *own, std::uint8_t *all, std::size_t len) noexcept override {
                try {
                    call(std::as_bytes(std::span(own, len)),
                         std::as_writable_bytes(std::span(all, len * ranks)));
                    return true;
                } catch (...) {
                    thrown = std::current_exception();
                    return false;
                }
            }
        } by(all_gather, size);
        detail::Core *const made = abi::from_all_gather(*config.choices_, rank, size, by);
        if (!made && by.thrown) std::rethrow_exception(by.thrown);
        return Endpoint(made);
    }

    /// Its requests and claims go with it.
    Endpoint(Endpoint &&other) noexcept : core_(std::exchange(other.core_, nullptr)) {}

    Endpoint &operator=(Endpoint &&other) noexcept {
        Endpoint replaced(std::move(other));
        std::swap(core_, replaced.core_);
        return *this;
    }

    ~Endpoint() {
        if (!core_) return;
        if (std::uncaught_exceptions() > exceptions_) abi::abort(*core_, false);
        else abi::close(*core_);
        abi::release(core_);
    }

    /// Ends every link and pending operation. Sends that have completed still arrive. Later calls,
    /// and those that other threads are in, fail as `ErrorKind::Closed`. Closing again is harmless.
    ///
    /// Over a network it may wait for a peer that computes. If the setting `close_timeout` cuts that
    /// short, the error says which peers may lack how much; the destructor prints it instead.
    void close() { detail::check(!core_ || abi::try_close(*core_)); }

    /// Like `close`, for a program that has failed: peers get the completed sends, and then see a
    /// loss, as if it had been killed. The process goes on.
    void abort() { detail::check(!core_ || abi::abort(*core_, true)); }

    /// This endpoint's rank in its job.
    Rank rank() const { return abi::rank(core()); }

    /// The number of ranks in its job.
    std::uint32_t size() const { return abi::size(core()); }

    /// Waits until every rank of the job has called it. After a timeout, calling it again goes on
    /// with the same barrier.
    void barrier(Timeout timeout = FOREVER) {
        detail::check(abi::barrier(core(), timeout.nanoseconds_));
    }

    /// The group of all the job's ranks. Keep it, since each call allocates a handle.
    [[nodiscard]] Group world() { return Group(core_, abi::world(&core())); }

    /// Sends a message, and returns once `data` is free. After a timeout the peer gets all of the
    /// message or none of it.
    template <SendBuffer B>
    void send(Rank dest, std::uint64_t tag, B &&data, Timeout timeout = FOREVER) {
        detail::check(abi::send(core(), dest, tag, detail::bytes_of(data), detail::len_of(data),
                                timeout.nanoseconds_));
    }

    /// Like `send`, but returns only once a receive has matched the message.
    template <SendBuffer B>
    void ssend(Rank dest, std::uint64_t tag, B &&data, Timeout timeout = FOREVER) {
        detail::check(abi::ssend(core(), dest, tag, detail::bytes_of(data), detail::len_of(data),
                                 timeout.nanoseconds_));
    }

    /// Sends a short message if that can be finished at once, and says whether it did.
    template <SendBuffer B> [[nodiscard]] bool try_send(Rank dest, std::uint64_t tag, B &&data) {
        return detail::is_yes(
            abi::try_send(core(), dest, tag, detail::bytes_of(data), detail::len_of(data)));
    }

    /// Receives the oldest message that matches. A longer one fills `buffer` and is
    /// `ErrorKind::Truncated`. After a timeout no message has been consumed.
    template <RecvBuffer B> Status recv(Rank source, Tag tag, B &&buffer, Timeout timeout = FOREVER) {
        Status status;
        detail::check(abi::recv(core(), source, tag.value_, tag.ignore_, detail::room_of(buffer),
                                detail::len_of(buffer), timeout.nanoseconds_, &status));
        return status;
    }

    /// A `send` and a `recv` that do not wait for each other, so ranks can all call it at once, as
    /// in a ring. After a timeout or a lost peer, no message has been consumed, and `dest` gets all
    /// or none.
    template <SendBuffer S, RecvBuffer R>
    Status sendrecv(Rank dest, std::uint64_t send_tag, S &&data, Rank source, Tag recv_tag,
                    R &&buffer, Timeout timeout = FOREVER) {
        Status status;
        detail::check(abi::sendrecv(core(), dest, send_tag, detail::bytes_of(data),
                                    detail::len_of(data), source, recv_tag.value_, recv_tag.ignore_,
                                    detail::room_of(buffer), detail::len_of(buffer),
                                    timeout.nanoseconds_, status));
        return status;
    }

    /// Starts a `send`. Leave `data` unchanged while the request is pending.
    template <LastingSendBuffer B> Request isend(Rank dest, std::uint64_t tag, B &&data) {
        detail::Core &owner = core();
        return started(owner,
                       abi::isend(owner, dest, tag, detail::bytes_of(data), detail::len_of(data)));
    }

    /// Starts an `ssend`. Leave `data` unchanged while the request is pending.
    template <LastingSendBuffer B> Request issend(Rank dest, std::uint64_t tag, B &&data) {
        detail::Core &owner = core();
        return started(owner,
                       abi::issend(owner, dest, tag, detail::bytes_of(data), detail::len_of(data)));
    }

    /// Starts a `recv`. Leave `buffer` alone while the request is pending.
    template <RecvBuffer B> Request irecv(Rank source, Tag tag, B &&buffer) {
        detail::Core &owner = core();
        return started(owner, abi::irecv(owner, source, tag.value_, tag.ignore_,
                                         detail::room_of(buffer), detail::len_of(buffer)));
    }

    /// `send` from a view.
    template <SendView V> void send(Rank dest, std::uint64_t tag, V &&data, Timeout timeout = FOREVER) {
        detail::check(abi::send_view(core(), dest, tag, data.layout_, timeout.nanoseconds_));
    }

    /// `recv` into a view. A shorter message fills its first elements.
    template <RecvView V> Status recv(Rank source, Tag tag, V &&buffer, Timeout timeout = FOREVER) {
        Status status{};
        detail::check(abi::recv_view(core(), source, tag.value_, tag.ignore_, buffer.layout_,
                                     timeout.nanoseconds_, status));
        return status;
    }

    /// `sendrecv` with one view or two. They may lie in one range, but must share no element.
    template <class S, class R>
        requires(SendView<S> && (RecvView<R> || RecvBuffer<R>)) || (SendBuffer<S> && RecvView<R>)
    Status sendrecv(Rank dest, std::uint64_t send_tag, S &&data, Rank source, Tag recv_tag,
                    R &&buffer, Timeout timeout = FOREVER) {
        Status status{};
        detail::check(abi::sendrecv_view(core(), dest, send_tag, detail::layout_of(data), source,
                                         recv_tag.value_, recv_tag.ignore_, detail::layout_of(buffer),
                                         timeout.nanoseconds_, status));
        return status;
    }

    /// `isend` from a view.
    template <SendView V> Request isend(Rank dest, std::uint64_t tag, V &&data) {
        detail::Core &owner = core();
        return started(owner, abi::isend_view(owner, dest, tag, data.layout_));
    }

    /// `irecv` into a view.
    template <RecvView V> Request irecv(Rank source, Tag tag, V &&buffer) {
        detail::Core &owner = core();
        return started(owner, abi::irecv_view(owner, source, tag.value_, tag.ignore_, buffer.layout_));
    }

    /// Waits for every request, then throws the first failure, if any. Each keeps its own result.
    /// A timeout leaves the requests as they were.
    void wait_all(std::span<Request> requests, Timeout timeout = FOREVER) {
        detail::Core &owner = core();
        if (requests.empty()) return;
        if (timeout.nanoseconds_ >= 0)
            detail::check(abi::await_all(owner, &requests[0].operation_, requests.size(),
                                         timeout.nanoseconds_));
        const std::size_t passed = abi::wait_in_turn(owner, &requests[0].operation_, requests.size());
        if (passed < requests.size()) [[unlikely]] wait_past_failure(requests.subspan(passed));
    }

    /// Waits for one of the pending requests, and gives its index; nothing if none is pending.
    /// That request then has its result, which its `wait` gives or throws.
    std::optional<std::size_t> wait_any(std::span<Request> requests, Timeout timeout = FOREVER) {
        detail::Core &owner = core();
        if (requests.empty()) return std::nullopt;
        std::size_t index = 0;
        detail::check(abi::await_any(owner, &requests[0].operation_, requests.size(),
                                     timeout.nanoseconds_, index));
        if (index == requests.size()) return std::nullopt;
        if (!abi::wait(&requests[index].operation_, 0)) [[unlikely]] requests[index].keep_failure();
        return index;
    }

    /// Makes a round of progress, then names requests that have ended and whose results have not
    /// been asked for, oldest first and each once. Gives how many it wrote to `ended`.
    [[nodiscard]] std::size_t drain(std::span<RequestId> ended) {
        std::size_t count = 0;
        detail::check(abi::drain(core(), ended.data(), ended.size(), count));
        return count;
    }

    /// Waits for a message, and describes it without receiving it.
    Status probe(Rank source, Tag tag, Timeout timeout = FOREVER) {
        Status status{};
        detail::check(
            abi::probe(core(), source, tag.value_, tag.ignore_, timeout.nanoseconds_, status));
        return status;
    }

    /// Describes the message that a receive would get now, if any.
    std::optional<Status> try_probe(Rank source, Tag tag) {
        Status status{};
        if (!detail::is_yes(abi::try_probe(core(), source, tag.value_, tag.ignore_, status)))
            return std::nullopt;
        return status;
    }

    /// Waits for a message, and sets it aside, so that a buffer of the right size can be made.
    Claim claim(Rank source, Tag tag, Timeout timeout = FOREVER) {
        RequestId id = 0;
        Status status{};
        detail::check(
            abi::claim(core(), source, tag.value_, tag.ignore_, timeout.nanoseconds_, id, status));
        return Claim(core_, id, status);
    }

    /// `claim` without waiting.
    [[nodiscard]] std::optional<Claim> try_claim(Rank source, Tag tag) {
        RequestId id = 0;
        Status status{};
        if (!detail::is_yes(abi::try_claim(core(), source, tag.value_, tag.ignore_, id, status)))
            return std::nullopt;
        return Claim(core_, id, status);
    }

    /// Takes `len` bytes from this endpoint's pool, waiting for earlier loans to come back if it must.
    Loan loan(std::size_t len, Timeout timeout = FOREVER) {
        Loan taken;
        detail::check(abi::loan(core(), len, timeout.nanoseconds_, &taken.parked_));
        return taken;
    }

    /// Sends a loan, which leaves it empty unless this throws. Over shared memory nothing is copied,
    /// and it does not wait for the receive; elsewhere it is like `send`. Any receive can take it.
    /// If another thread closes the endpoint meanwhile, the loan comes back with a size of 0.
    void send_loan(Rank dest, std::uint64_t tag, Loan &&filled, Timeout timeout = FOREVER) {
        detail::check(abi::send_loan(core(), dest, tag, filled.parked_, timeout.nanoseconds_));
    }

    /// Starts a `send_loan`. However the request ends, the buffer goes back to the pool.
    Request isend_loan(Rank dest, std::uint64_t tag, Loan &&filled) {
        detail::Core &owner = core();
        return started(owner, abi::isend_loan(owner, dest, tag, filled.parked_));
    }

    /// Receives a message of any length, to be read where it lies: in its sender's pool if it was
    /// lent over shared memory, and otherwise in ours. After a timeout nothing has been consumed.
    LoanedMessage recv_loan(Rank source, Tag tag, Timeout timeout = FOREVER) {
        LoanedMessage message;
        detail::check(abi::recv_loan(core(), source, tag.value_, tag.ignore_, timeout.nanoseconds_,
                                     &message.parked_, message.status_));
        return message;
    }

    /// Keeps a buffer registered with the RDMA devices that this endpoint uses, now or later. Large
    /// messages in any part of it then cost no registration each. Peers that have sent to it keep the
    /// means to write it. Without verbs, or past the limit on locked memory, it stays ordinary.
    template <LastingSendBuffer B> Registration register_buffer(B &&buffer) {
        detail::Registered *const held =
            abi::register_buffer(core(), detail::bytes_of(buffer), detail::len_of(buffer));
        detail::check(held != nullptr);
        return Registration(held);
    }

    /// Makes a window of a buffer, which must outlive it.
    template <RecvBuffer B> Window expose(B &&buffer, Rights rights) {
        return Window(core(), false, detail::room_of(buffer), detail::len_of(buffer), rights);
    }

    /// Makes a window of `len` zero bytes, aligned to a page. Peers on this host reach it by loads and
    /// stores, which is the fastest way.
    Window window_allocate(std::size_t len, Rights rights) {
        return Window(core(), true, nullptr, len, rights);
    }

    /// Attaches the window of `rank` that has this key. That peer must make some call meanwhile.
    [[nodiscard]] Remote attach(Rank rank, const Key &key, Timeout timeout = FOREVER) {
        return Remote(core(), rank, key, timeout);
    }

    /// Does a bounded amount of work, and says whether there was any.
    bool progress() { return detail::is_yes(abi::progress(core())); }

    /// A descriptor for `epoll` or `poll`. After `arm` has said true, it becomes readable when there
    /// is progress to make. Do not read or close it.
    int fd() {
        std::int32_t descriptor = -1;
        detail::check(abi::fd(core(), descriptor));
        return descriptor;
    }

    /// Says whether it is safe to sleep on `fd`. Call it last before each sleep, having found no
    /// result. If it says false, it has made progress: look for results again.
    [[nodiscard]] bool arm() { return detail::is_yes(abi::arm(core())); }

    /// What another process needs in order to `connect` to this endpoint.
    Address address() {
        return Address::from([&](auto &out) { return abi::address(core(), out); });
    }

    /// Connects to an endpoint, which must make some call meanwhile, and gives the rank by which it
    /// is known here. After a timeout the attempt goes on, and calling again waits for it.
    Rank connect(const Address &address, Timeout timeout = FOREVER) {
        Rank peer = 0;
        detail::check(
            abi::connect(core(), detail::text_of(address.text_), timeout.nanoseconds_, peer));
        return peer;
    }

    /// Like `connect`, but calls again for as long as nothing answers, as before a server is up.
    Rank connect_when_up(const Address &address, Timeout timeout = FOREVER) {
        Rank peer = 0;
        detail::check(
            abi::connect_when_up(core(), detail::text_of(address.text_), timeout.nanoseconds_, peer));
        return peer;
    }

    /// Makes the links to these peers now, so that no later small send waits for one. Each peer must
    /// make some call meanwhile.
    void link(std::span<const Rank> peers, Timeout timeout = FOREVER) {
        detail::check(abi::link(core(), peers.data(), peers.size(), timeout.nanoseconds_));
    }

    /// Ends the link to a peer for good. Sends that have completed still arrive.
    void disconnect(Rank peer) { detail::check(abi::disconnect(core(), peer)); }

    /// Waits for a peer to connect or go.
    PeerEvent peer_event(Timeout timeout = FOREVER) {
        std::uint32_t peer = 0, kind = 0;
        detail::check(abi::peer_event(core(), timeout.nanoseconds_, peer, kind));
        return {peer, static_cast<PeerEventKind>(kind)};
    }

    /// `peer_event` without waiting.
    std::optional<PeerEvent> try_peer_event() {
        std::uint32_t peer = 0, kind = 0;
        if (!detail::is_yes(abi::try_peer_event(core(), peer, kind))) return std::nullopt;
        return PeerEvent{peer, static_cast<PeerEventKind>(kind)};
    }

    /// Which transport carries a peer's messages, and why no other does.
    Explanation explain(Rank peer) const {
        return Explanation(detail::collect([&](auto &out) { return abi::explain(core(), peer, out); }));
    }

    /// Lists the posted receives, unmatched messages, unfinished sends and starved peers.
    std::string dump() const {
        return detail::collect_text([&](auto &out) { return abi::dump(core(), out); });
    }

    /// Totals over all peers, past and present.
    Counters counters() const {
        const auto all = detail::collect([&](auto &out) { return abi::counters(core(), out); });
        return Counters(all.begin(), all.end());
    }

    /// Totals for one peer.
    Counters peer_counters(Rank peer) const {
        const auto all =
            detail::collect([&](auto &out) { return abi::peer_counters(core(), peer, out); });
        return Counters(all.begin(), all.end());
    }

private:
    explicit Endpoint(detail::Core *core) : core_(core) { detail::check(core != nullptr); }

    detail::Core &core() const {
        if (!core_) [[unlikely]]
            detail::refuse(ErrorKind::Closed, "the endpoint has been moved; use its new owner");
        return *core_;
    }

    static Request started(detail::Core &owner, RequestId id) {
        detail::check(id != 0);
        return Request(&owner, id);
    }

    /// Goes on from a request at which `wait_in_turn` has stopped, and throws its failure.
    [[noreturn, gnu::cold]] void wait_past_failure(std::span<Request> requests) {
        const Request &first = requests[0];
        while (!requests.empty()) {
            if (requests[0].pending()) requests[0].keep_failure();
            requests = requests.subspan(1);
            if (requests.empty()) break;
            requests = requests.subspan(
                abi::wait_in_turn(*core_, &requests[0].operation_, requests.size()));
        }
        first.throw_result();
    }

    detail::Core *core_;
    /// Those that were in flight when this object was made are not its failure.
    int exceptions_ = std::uncaught_exceptions();
};

} // namespace spinwire
