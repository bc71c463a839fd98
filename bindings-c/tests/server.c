/* Without a launcher: a server that sleeps in poll gains clients that leave, die and abort. */
#include "check.h"

#include <poll.h>

typedef enum { LEAVES, DIES, ABORTS } ending;

static char address[SPW_ADDRESS_MAX];
static const char *transport = "shm";

static pid_t start_client(spw_endpoint *inherited, ending how) {
    pid_t child = fork();
    if (child != 0) return child;
    OK(spw_finalize(inherited));
    spw_endpoint *ep = standalone(NULL, NULL);
    uint32_t server;
    OK((how == ABORTS ? spw_connect_when_up : spw_connect)(ep, address, PATIENCE, &server));
    GIVES(SPW_ERR_INVALID_ARGUMENT, spw_link(ep, NULL, 1, PATIENCE));
    OK(spw_link(ep, &server, 1, PATIENCE));
    CHECK(server != spw_rank(ep) && strcmp(spw_transport(ep, server), transport) == 0);
    OK(spw_send(ep, server, 1, "hello", 6, PATIENCE));
    OK(spw_recv(ep, server, 2, 0, NULL, 0, PATIENCE, NULL));
    if (how == ABORTS) {
        OK(spw_abort(ep));
        GIVES(SPW_ERR_CLOSED, spw_progress(ep));
        OK(spw_finalize(ep));
    }
    if (how != LEAVES) _exit(0);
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

static void serve(spw_endpoint *ep, ending how) {
    spw_event event;
    spw_request request;
    spw_status status;
    char text[8];
    GIVES(SPW_PENDING, spw_try_peer_event(ep, &event));
    GIVES(SPW_ERR_TIMEOUT, spw_peer_event(ep, MILLISECOND, &event));

    pid_t child = start_client(ep, how);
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
    CHECK(event.rank == client && event.kind == (how == LEAVES ? SPW_PEER_CLOSED : SPW_PEER_LOST));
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
    for (ending how = LEAVES; how <= ABORTS; how++) serve(ep, how);
    OK(spw_finalize(ep));
}

/* One thread drives both ends, and the peer then makes no call. */
static void close_too_soon(void) {
    static char bytes[8000];
    spw_config *config;
    spw_endpoint *ep, *peer;
    uint32_t rank;
    OK(spw_config_new(&config));
    OK(spw_config_set(config, "interface", "lo"));
    OK(spw_config_set(config, "transports", "tcp"));
    OK(spw_config_set(config, "close_timeout", "100ms"));
    OK(spw_init_standalone(config, &ep));
    OK(spw_init_standalone(config, &peer));
    spw_config_free(config);
    OK(spw_address(peer, address, sizeof address, NULL));
    while (spw_connect(ep, address, MILLISECOND, &rank) != SPW_OK) OK(spw_progress(peer));
    while (spw_link(ep, &rank, 1, MILLISECOND) != SPW_OK) OK(spw_progress(peer));
    for (int sent = 0; sent < 30; sent++) OK(spw_send(ep, rank, 1, bytes, sizeof bytes, PATIENCE));
    GIVES(SPW_ERR_TIMEOUT, spw_finalize(ep));
    CHECK(strstr(spw_last_error(), "rank 1 has yet to take") != NULL);
    OK(spw_finalize(peer));
}

int main(void) {
    size_t len;
    spw_endpoint *ep = standalone(NULL, NULL);
    OK(spw_address(ep, address, sizeof address, &len));
    CHECK(len > 0 && len == strlen(address));
    for (ending how = LEAVES; how <= ABORTS; how++) serve(ep, how);
    OK(spw_finalize(ep));
    reach_by_host();
    close_too_soon();
    return 0;
}
