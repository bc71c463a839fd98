/* Without a launcher: a server that sleeps in poll gains a client that leaves and one that dies. */
#include "check.h"

#include <poll.h>

static char address[SPW_ADDRESS_MAX];
static const char *transport = "shm";

static pid_t start_client(spw_endpoint *inherited, bool dies) {
    pid_t child = fork();
    if (child != 0) return child;
    OK(spw_finalize(inherited));
    spw_endpoint *ep = standalone(NULL, NULL);
    uint32_t server;
    OK(spw_connect(ep, address, PATIENCE, &server));
    CHECK(server != spw_rank(ep) && strcmp(spw_transport(ep, server), transport) == 0);
    OK(spw_send(ep, server, 1, "hello", 6, PATIENCE));
    OK(spw_recv(ep, server, 2, 0, NULL, 0, PATIENCE, NULL));
    if (dies) _exit(0);
    OK(spw_disconnect(ep, server));
    GIVES(SPW_ERR_PEER_LOST, spw_send(ep, server, 1, NULL, 0, PATIENCE));
    OK(spw_finalize(ep));
    _exit(0);
}

static int wait_in_poll(spw_endpoint *ep, spw_request request, spw_status *status) {
    struct pollfd watched = {.events = POLLIN};
    OK(spw_fd(ep, &watched.fd));
    int code;
    while ((code = spw_test(ep, request, status)) == SPW_PENDING) {
        int armed = spw_arm(ep);
        CHECK(armed >= 0);
        if (armed == SPW_OK) CHECK(poll(&watched, 1, PATIENCE / MILLISECOND) == 1);
    }
    return code;
}

static void serve(spw_endpoint *ep, bool dies) {
    spw_event event;
    spw_request request;
    spw_status status;
    char text[8];
    GIVES(SPW_PENDING, spw_try_peer_event(ep, &event));
    GIVES(SPW_ERR_TIMEOUT, spw_peer_event(ep, MILLISECOND, &event));

    pid_t child = start_client(ep, dies);
    OK(spw_peer_event(ep, PATIENCE, &event));
    CHECK(event.kind == SPW_PEER_CONNECTED);
    uint32_t client = event.rank;
    OK(spw_irecv(ep, client, 1, 0, text, sizeof text, &request));
    OK(wait_in_poll(ep, request, &status));
    CHECK(is_status(status, client, 1, 6) && strcmp(text, "hello") == 0);

    OK(spw_irecv(ep, client, 3, 0, NULL, 0, &request));
    OK(spw_send(ep, client, 2, NULL, 0, PATIENCE));
    status.source = 0;
    GIVES(SPW_ERR_PEER_LOST, wait_in_poll(ep, request, &status));
    CHECK(status.source == client);
    EVENTUALLY(SPW_OK, spw_try_peer_event(ep, &event));
    CHECK(event.rank == client && event.kind == (dies ? SPW_PEER_LOST : SPW_PEER_CLOSED));
    expect_clean_exit(child);
}

static void reach_by_host(void) {
    const char *key = "correct horse battery staple";
    GIVES(SPW_ERR_INVALID_ARGUMENT,
          spw_address_from_host("127.0.0.1:27454", "horse", address, sizeof address, NULL));
    OK(spw_address_from_host("127.0.0.1:27454", key, address, sizeof address, NULL));
    spw_config *config;
    spw_endpoint *ep;
    OK(spw_config_new(&config));
    OK(spw_config_set(config, "interface", "lo"));
    OK(spw_config_set(config, "port", "27454"));
    OK(spw_config_set(config, "key", key));
    OK(spw_init_standalone(config, &ep));
    spw_config_free(config);
    transport = "tcp";
    serve(ep, false);
    serve(ep, true);
    OK(spw_finalize(ep));
}

int main(void) {
    size_t len;
    spw_endpoint *ep = standalone(NULL, NULL);
    OK(spw_address(ep, address, sizeof address, &len));
    CHECK(len > 0 && len == strlen(address));
    serve(ep, false);
    serve(ep, true);
    OK(spw_finalize(ep));
    reach_by_host();
    return 0;
}
