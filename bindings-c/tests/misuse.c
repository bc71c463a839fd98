/* Every mistake is a code with a message, and leaves the endpoint working. */
#include "check.h"

#define REFUSES(words, call) FAILS(SPW_ERR_INVALID_ARGUMENT, words, call)

static char buf[64];
static spw_request request;
static spw_claimed message;
static spw_completion completion;
static spw_event event;
static size_t count;
static uint64_t value;
static uint32_t rank;
static int fd;

static void still_works(spw_endpoint *ep) {
    OK(spw_send(ep, 0, 1, "fine", 5, PATIENCE));
    OK(spw_recv(ep, SPW_ANY_SOURCE, 0, SPW_ANY_TAG, buf, sizeof buf, PATIENCE, NULL));
    CHECK(strcmp(buf, "fine") == 0);
}

static void calls_with_a_rank_fail(spw_endpoint *ep, uint32_t peer, int code, const char *words) {
    FAILS(code, words, spw_send(ep, peer, 0, buf, 1, 0));
    FAILS(code, words, spw_ssend(ep, peer, 0, buf, 1, 0));
    FAILS(code, words, spw_try_send(ep, peer, 0, buf, 1));
    FAILS(code, words, spw_recv(ep, peer, 0, 0, buf, 1, 0, NULL));
    FAILS(code, words, spw_isend(ep, peer, 0, buf, 1, &request));
    FAILS(code, words, spw_issend(ep, peer, 0, buf, 1, &request));
    FAILS(code, words, spw_irecv(ep, peer, 0, 0, buf, 1, &request));
    FAILS(code, words, spw_probe(ep, peer, 0, 0, 0, NULL));
    FAILS(code, words, spw_try_probe(ep, peer, 0, 0, NULL));
    FAILS(code, words, spw_claim(ep, peer, 0, 0, 0, &message, NULL));
    FAILS(code, words, spw_try_claim(ep, peer, 0, 0, &message, NULL));
    FAILS(code, words, spw_disconnect(ep, peer));
    FAILS(code, words, spw_explain(ep, peer, buf, sizeof buf, NULL));
    FAILS(code, words, spw_peer_counter(ep, peer, "bytes_sent", &value));
    FAILS(code, words, spw_peer_counters(ep, peer, &value, 1, &count));
    CHECK(spw_transport(ep, peer) == NULL && strstr(spw_last_error(), words));
}

static void calls_with_a_handle_fail(spw_endpoint *ep, uint64_t handle, int code,
                                     const char *words) {
    FAILS(code, words, spw_test(ep, handle, NULL));
    FAILS(code, words, spw_wait(ep, handle, SPW_FOREVER, NULL));
    FAILS(code, words, spw_cancel(ep, handle));
    FAILS(code, words, spw_recv_claimed(ep, handle, buf, 1, NULL));
    FAILS(code, words, spw_irecv_claimed(ep, handle, buf, 1, &request));
    FAILS(code, words, spw_discard(ep, handle));
    if (handle == SPW_REQUEST_NULL) return;
    FAILS(code, words, spw_wait_all(ep, &handle, 1, SPW_FOREVER, NULL, NULL));
    FAILS(code, words, spw_wait_any(ep, &handle, 1, SPW_FOREVER, &count, NULL));
    CHECK(count == 1 && handle != SPW_REQUEST_NULL);
}

static void every_call_fails(spw_endpoint *ep, spw_request open, int code, const char *words) {
    char address[4096];
    spw_endpoint *other = standalone(NULL, NULL);
    OK(spw_address(other, address, sizeof address, NULL));
    FAILS(code, words, spw_connect(ep, address, 0, &rank));
    OK(spw_finalize(other));

    calls_with_a_rank_fail(ep, 0, code, words);
    calls_with_a_handle_fail(ep, open, code, words);
    FAILS(code, words, spw_progress(ep));
    FAILS(code, words, spw_barrier(ep, 0));
    FAILS(code, words, spw_fd(ep, &fd));
    FAILS(code, words, spw_arm(ep));
    FAILS(code, words, spw_drain(ep, &completion, 1, &count));
    FAILS(code, words, spw_address(ep, buf, sizeof buf, NULL));
    FAILS(code, words, spw_peer_event(ep, 0, &event));
    FAILS(code, words, spw_try_peer_event(ep, &event));
    FAILS(code, words, spw_dump(ep, buf, sizeof buf, NULL));
    FAILS(code, words, spw_counter(ep, "bytes_sent", &value));
    FAILS(code, words, spw_counters(ep, &value, 1, &count));
}

static void null_endpoint(void) {
    every_call_fails(NULL, 1, SPW_ERR_INVALID_ARGUMENT, "`ep`");
    REFUSES("`ep`", spw_close(NULL));
    REFUSES("`ep`", spw_finalize(NULL));
    CHECK(spw_rank(NULL) == SPW_ANY_SOURCE && spw_size(NULL) == 0);
}

static void bad_buffer(spw_endpoint *ep, void *start, size_t len, const char *words) {
    REFUSES(words, spw_send(ep, 0, 0, start, len, 0));
    REFUSES(words, spw_ssend(ep, 0, 0, start, len, 0));
    REFUSES(words, spw_try_send(ep, 0, 0, start, len));
    REFUSES(words, spw_isend(ep, 0, 0, start, len, &request));
    REFUSES(words, spw_issend(ep, 0, 0, start, len, &request));
    REFUSES(words, spw_recv(ep, 0, 0, 0, start, len, 0, NULL));
    REFUSES(words, spw_irecv(ep, 0, 0, 0, start, len, &request));
    REFUSES(words, spw_wait_all(ep, start, len, 0, NULL, NULL));
    REFUSES(words, spw_wait_any(ep, start, len, 0, &count, NULL));
    REFUSES(words, spw_drain(ep, start, len, &count));
    REFUSES(words, spw_address(ep, start, len, NULL));
    REFUSES(words, spw_explain(ep, 0, start, len, NULL));
    REFUSES(words, spw_dump(ep, start, len, NULL));
    REFUSES(words, spw_counters(ep, start, len, &count));
    REFUSES(words, spw_peer_counters(ep, 0, start, len, &count));

    OK(spw_send(ep, 0, 0, NULL, 0, PATIENCE));
    OK(spw_claim(ep, 0, 0, 0, PATIENCE, &message, NULL));
    REFUSES(words, spw_recv_claimed(ep, message, start, len, NULL));
    REFUSES(words, spw_irecv_claimed(ep, message, start, len, &request));
    REFUSES("`out`", spw_irecv_claimed(ep, message, buf, 1, NULL));
    OK(spw_recv_claimed(ep, message, NULL, 0, NULL));
}

static void null_outputs(spw_endpoint *ep) {
    REFUSES("`out`", spw_init(NULL, NULL));
    REFUSES("`out`", spw_init_standalone(NULL, NULL));
    REFUSES("`out`", spw_isend(ep, 0, 0, buf, 1, NULL));
    REFUSES("`out`", spw_issend(ep, 0, 0, buf, 1, NULL));
    REFUSES("`out`", spw_irecv(ep, 0, 0, 0, buf, 1, NULL));
    REFUSES("`out`", spw_fd(ep, NULL));
    REFUSES("`out`", spw_connect(ep, "", 0, NULL));
    REFUSES("`out`", spw_peer_event(ep, 0, NULL));
    REFUSES("`out`", spw_try_peer_event(ep, NULL));
    REFUSES("`out`", spw_counter(ep, "bytes_sent", NULL));
    REFUSES("`out`", spw_peer_counter(ep, 0, "bytes_sent", NULL));
    REFUSES("`count`", spw_counters(ep, &value, 1, NULL));
    REFUSES("`count`", spw_drain(ep, &completion, 1, NULL));
    REFUSES("`index`", spw_wait_any(ep, &request, 1, 0, NULL, NULL));
    REFUSES("`message`", spw_claim(ep, 0, 0, 0, 0, NULL, NULL));
    REFUSES("`message`", spw_try_claim(ep, 0, 0, 0, NULL, NULL));
}

static void bad_values(spw_endpoint *ep) {
    REFUSES("negative", spw_send(ep, 0, 0, buf, 1, -2));
    REFUSES("negative", spw_recv(ep, 0, 0, 0, buf, 1, INT64_MIN, NULL));
    OK(spw_barrier(ep, INT64_MAX));
    REFUSES("`address`", spw_connect(ep, NULL, 0, &rank));
    REFUSES("UTF-8", spw_connect(ep, "\xff", 0, &rank));
    REFUSES("address", spw_connect(ep, "nonsense", 0, &rank));
    REFUSES("`name`", spw_counter(ep, NULL, &value));
    REFUSES("\"bogus\"", spw_counter(ep, "bogus", &value));
    GIVES(SPW_ERR_INVALID_RANK, spw_send(ep, SPW_ANY_SOURCE, 0, buf, 1, 0));
    calls_with_a_rank_fail(ep, 1, SPW_ERR_INVALID_RANK, "rank");
    calls_with_a_rank_fail(ep, SPW_ANY_SOURCE - 1, SPW_ERR_INVALID_RANK, "rank");
}

static void stale_handles(spw_endpoint *ep) {
    spw_request taken, pair[2];
    OK(spw_isend(ep, 0, 0, NULL, 0, &taken));
    OK(spw_wait(ep, taken, PATIENCE, NULL));
    /* This takes the same slot. */
    OK(spw_irecv(ep, 0, 0, 0, NULL, 0, &pair[0]));
    const uint64_t stale[] = {taken, SPW_REQUEST_NULL, 1, UINT64_MAX};
    for (size_t i = 0; i < COUNT(stale); i++)
        calls_with_a_handle_fail(ep, stale[i], SPW_ERR_STALE_REQUEST, "request");
    GIVES(SPW_ERR_STALE_REQUEST, spw_discard(ep, pair[0]));

    pair[1] = taken;
    GIVES(SPW_ERR_STALE_REQUEST, spw_wait_all(ep, pair, 2, PATIENCE, NULL, NULL));
    int codes[2];
    pair[1] = pair[0];
    GIVES(SPW_ERR_STALE_REQUEST, spw_wait_all(ep, pair, 2, PATIENCE, NULL, codes));
    CHECK(codes[0] == SPW_OK && codes[1] == SPW_ERR_STALE_REQUEST);
}

static void after_fork_and_close(spw_endpoint *ep) {
    spw_request open;
    OK(spw_irecv(ep, 0, 99, 0, NULL, 0, &open));
    pid_t child = fork();
    if (child == 0) {
        every_call_fails(ep, open, SPW_ERR_FORKED, "fork");
        OK(spw_finalize(ep));
        _exit(0);
    }
    expect_clean_exit(child);
    still_works(ep);

    OK(spw_close(ep));
    OK(spw_close(ep));
    every_call_fails(ep, open, SPW_ERR_CLOSED, "closed");
    CHECK(spw_rank(ep) == 0 && spw_size(ep) == 1);
}

static void bad_settings(void) {
    spw_config *config;
    REFUSES("`out`", spw_config_new(NULL));
    OK(spw_config_new(&config));
    REFUSES("`config`", spw_config_set(NULL, "requests", "8"));
    REFUSES("`config`", spw_config_set_shared(NULL, true));
    REFUSES("`name`", spw_config_set(config, NULL, "8"));
    REFUSES("`value`", spw_config_set(config, "requests", NULL));
    REFUSES("`out`", spw_config_footprint(config, 1, NULL));
    FAILS(SPW_ERR_SETTINGS, "colour", spw_config_set(config, "colour", "red"));
    FAILS(SPW_ERR_SETTINGS, "plenty", spw_config_set(config, "requests", "plenty"));
    spw_config_free(config);
    spw_config_free(NULL);
}

int main(void) {
    CHECK(strcmp(spw_last_error(), "") == 0);
    null_endpoint();
    bad_settings();
    spw_endpoint *ep = standalone(NULL, NULL);
    bad_buffer(ep, NULL, 1, "is NULL");
    bad_buffer(ep, &completion, SIZE_MAX, "cannot exist");
    bad_buffer(ep, &completion, SIZE_MAX / 2 + 1, "cannot exist");
    REFUSES("cannot exist", spw_wait_all(ep, &request, SIZE_MAX / 8, 0, NULL, NULL));
    null_outputs(ep);
    bad_values(ep);
    still_works(ep);
    stale_handles(ep);
    after_fork_and_close(ep);
    OK(spw_finalize(ep));
    return 0;
}
