/* messaging.h over spinwire.hpp. */
#include <spinwire.hpp>

typedef spinwire::Request request;

inline std::optional<spinwire::Endpoint> endpoint;

static inline void start_library(void) {
    endpoint = spinwire::Endpoint::init();
    own_rank = (int)endpoint->rank();
    job_size = (int)endpoint->size();
}

static inline void stop_library(void) { endpoint.reset(); }

static inline const char *transport_name(void) {
    static const std::string name = endpoint->explain(peer).transport().value_or("none");
    return name.c_str();
}

static inline void send_now(int tag, const void *data, size_t size) {
    endpoint->send(peer, tag, std::span((const std::byte *)data, size));
}

static inline void receive_now(int tag, void *data, size_t size) {
    endpoint->recv(peer, tag, std::span((std::byte *)data, size));
}

static inline void post_send(int tag, const void *data, size_t size, request *out) {
    *out = endpoint->isend(peer, tag, std::span((const std::byte *)data, size));
}

static inline void post_receive(matching how, int tag, void *data, size_t size, request *out) {
    *out = endpoint->irecv(how == FROM_ANY_SOURCE ? spinwire::ANY_SOURCE : peer, tag,
                           std::span((std::byte *)data, size));
}

static inline void wait_for_all(request *requests, size_t count) {
    endpoint->wait_all({requests, count});
}
