/* What one process can show: requests, claims, settings and reports. */
#include "check.h"

/* The frozen spellings and numbers. */
static void frozen_interface(void) {
    struct {
        int (*init)(const spw_config *, spw_endpoint **);
        int (*finalize)(spw_endpoint *);
        uint32_t (*rank)(const spw_endpoint *);
        uint32_t (*size)(const spw_endpoint *);
        int (*send)(spw_endpoint *, uint32_t, uint64_t, const void *, size_t, int64_t);
        int (*recv)(spw_endpoint *, uint32_t, uint64_t, uint64_t, void *, size_t, int64_t,
                    spw_status *);
        int (*isend)(spw_endpoint *, uint32_t, uint64_t, const void *, size_t, uint64_t *);
        int (*irecv)(spw_endpoint *, uint32_t, uint64_t, uint64_t, void *, size_t, uint64_t *);
        int (*progress)(spw_endpoint *);
        int (*test)(spw_endpoint *, uint64_t, spw_status *);
        int (*wait)(spw_endpoint *, uint64_t, int64_t, spw_status *);
        int (*barrier)(spw_endpoint *, int64_t);
        const char *(*strerror)(int);
    } api = {spw_init,  spw_finalize, spw_rank, spw_size, spw_send,    spw_recv,    spw_isend,
             spw_irecv, spw_progress, spw_test, spw_wait, spw_barrier, spw_strerror};

    const int codes[] = {SPW_PENDING, SPW_OK, SPW_ERR_TRUNCATED, SPW_ERR_TIMEOUT, SPW_ERR_PEER_LOST,
                         SPW_ERR_CANCELLED, SPW_ERR_WITHDRAWN, SPW_ERR_NO_FREE_REQUEST,
                         SPW_ERR_STALE_REQUEST, SPW_ERR_INVALID_RANK, SPW_ERR_INVALID_ARGUMENT,
                         SPW_ERR_LIMIT, SPW_ERR_SETTINGS, SPW_ERR_STARTUP, SPW_ERR_CLOSED,
                         SPW_ERR_FORKED, SPW_ERR_SYSTEM, SPW_ERR_INTERNAL, SPW_ERR_DENIED,
                         SPW_ERR_MISMATCH, SPW_ERR_BROKEN};
    for (int i = 0; i < (int)COUNT(codes); i++) {
        CHECK(codes[i] == 1 - i);
        CHECK(strcmp(api.strerror(codes[i]), api.strerror(1000)) != 0);
        for (int j = 0; j < i; j++) CHECK(strcmp(api.strerror(codes[i]), api.strerror(codes[j])));
    }
    CHECK(strstr(spw_strerror(SPW_ERR_TIMEOUT), "time ran out") != NULL);

    char version[32];
    sprintf(version, "%d.%d.%d", SPW_VERSION_MAJOR, SPW_VERSION_MINOR, SPW_VERSION_PATCH);
    CHECK(strcmp(spw_version(), version) == 0);
}

static void settings_take_effect(void) {
    spw_config *config;
    size_t usual, small;
    OK(spw_config_footprint(NULL, 2, &usual));
    OK(spw_config_new(&config));
    OK(spw_config_set(config, "requests", "16"));
    OK(spw_config_footprint(config, 2, &small));
    CHECK(0 < small && small < usual);
    char listing[4096];
    OK(spw_config_settings(config, listing, sizeof listing, NULL));
    CHECK(strstr(listing, "\nrequests = 16 (") != NULL);

    spw_endpoint *ep;
    OK(spw_init(config, &ep));
    spw_config_free(config);
    CHECK(spw_rank(ep) == 0 && spw_size(ep) == 1);
    spw_request request;
    for (int i = 0; i < 16; i++) OK(spw_irecv(ep, 0, 0, 0, NULL, 0, &request));
    FAILS(SPW_ERR_NO_FREE_REQUEST, "requests", spw_irecv(ep, 0, 0, 0, NULL, 0, &request));
    OK(spw_finalize(ep));
}

static void test_wait_and_cancel(spw_endpoint *ep) {
    spw_request request;
    spw_status status = {7, 7, 7};
    char text[4] = "";
    OK(spw_irecv(ep, 0, 0x1200, 0xff, text, sizeof text, &request));
    GIVES(SPW_PENDING, spw_test(ep, request, &status));
    GIVES(SPW_ERR_TIMEOUT, spw_wait(ep, request, MILLISECOND, &status));
    CHECK(is_status(status, 7, 7, 7));
    EVENTUALLY(SPW_OK, spw_try_send(ep, 0, 0x1234, "abc", 4));
    OK(spw_progress(ep));
    EVENTUALLY(SPW_OK, spw_test(ep, request, &status));
    CHECK(is_status(status, 0, 0x1234, 4) && strcmp(text, "abc") == 0);

    OK(spw_irecv(ep, 0, 1, 0, text, sizeof text, &request));
    OK(spw_cancel(ep, request));
    GIVES(SPW_ERR_CANCELLED, spw_wait(ep, request, 0, NULL));

    GIVES(SPW_ERR_TIMEOUT, spw_ssend(ep, 0, 2, "no", 3, MILLISECOND));
    OK(spw_issend(ep, 0, 3, "yes", 4, &request));
    GIVES(SPW_ERR_TIMEOUT, spw_wait(ep, request, MILLISECOND, NULL));
    OK(spw_recv(ep, 0, 3, 0, text, sizeof text, PATIENCE, NULL));
    OK(spw_wait(ep, request, PATIENCE, &status));
    CHECK(is_status(status, 0, 3, 4) && strcmp(text, "yes") == 0);
}

static void wait_all_reports_each(spw_endpoint *ep) {
    spw_request requests[4] = {SPW_REQUEST_NULL};
    spw_status statuses[4] = {{7, 7, 7}};
    int codes[4] = {7};
    char text[4][2];
    for (int i = 1; i < 4; i++) OK(spw_irecv(ep, 0, i, 0, text[i], 2, &requests[i]));

    OK(spw_ssend(ep, 0, 1, "a", 2, PATIENCE));
    GIVES(SPW_ERR_TIMEOUT, spw_wait_all(ep, requests, 4, MILLISECOND, statuses, codes));
    CHECK(codes[1] == SPW_OK && codes[2] == SPW_PENDING && codes[3] == SPW_PENDING);
    CHECK(requests[1] == SPW_REQUEST_NULL && requests[2] != SPW_REQUEST_NULL);

    /* A failure outranks the timeout, or it could go unseen. */
    OK(spw_ssend(ep, 0, 2, "long", 5, PATIENCE));
    GIVES(SPW_ERR_TRUNCATED, spw_wait_all(ep, requests, 4, MILLISECOND, statuses, codes));
    CHECK(requests[2] == SPW_REQUEST_NULL && requests[3] != SPW_REQUEST_NULL);

    OK(spw_send(ep, 0, 3, "c", 2, PATIENCE));
    OK(spw_wait_all(ep, requests, 4, PATIENCE, statuses, codes));
    CHECK(codes[0] == 7 && is_status(statuses[0], 7, 7, 7));
    CHECK(codes[1] == SPW_OK && is_status(statuses[1], 0, 1, 2) && text[1][0] == 'a');
    CHECK(codes[2] == SPW_ERR_TRUNCATED && is_status(statuses[2], 0, 2, 5) && text[2][1] == 'o');
    CHECK(codes[3] == SPW_OK && is_status(statuses[3], 0, 3, 2) && text[3][0] == 'c');
    OK(spw_wait_all(ep, requests, 4, SPW_FOREVER, NULL, NULL));
    OK(spw_wait_all(ep, NULL, 0, SPW_FOREVER, NULL, NULL));
}

static void wait_all_for_ever_outlasts_a_failure(spw_endpoint *ep) {
    spw_request requests[3];
    spw_status statuses[3];
    int codes[3];
    for (int detailed = 0; detailed < 2; detailed++) {
        for (int i = 0; i < 3; i++) OK(spw_irecv(ep, 0, i, 0, NULL, 0, &requests[i]));
        for (int i = 0; i < 3; i++) OK(spw_send(ep, 0, i, "xx", i, PATIENCE));
        FAILS(SPW_ERR_TRUNCATED, "tag 1",
              spw_wait_all(ep, requests, 3, SPW_FOREVER, detailed ? statuses : NULL,
                           detailed ? codes : NULL));
        for (int i = 0; i < 3; i++) CHECK(requests[i] == SPW_REQUEST_NULL);
    }
    for (int i = 0; i < 3; i++)
        CHECK(codes[i] == (i ? SPW_ERR_TRUNCATED : SPW_OK) && is_status(statuses[i], 0, i, i));
}

static void wait_any_names_one(spw_endpoint *ep) {
    spw_request requests[2];
    spw_status status;
    size_t index;
    for (int i = 0; i < 2; i++) OK(spw_irecv(ep, 0, i, 0, NULL, 0, &requests[i]));
    GIVES(SPW_ERR_TIMEOUT, spw_wait_any(ep, requests, 2, 0, &index, &status));
    CHECK(index == 2);
    OK(spw_send(ep, 0, 1, NULL, 0, PATIENCE));
    OK(spw_wait_any(ep, requests, 2, PATIENCE, &index, &status));
    CHECK(index == 1 && requests[1] == SPW_REQUEST_NULL && is_status(status, 0, 1, 0));
    OK(spw_send(ep, 0, 0, "x", 1, PATIENCE));
    GIVES(SPW_ERR_TRUNCATED, spw_wait_any(ep, requests, 2, PATIENCE, &index, &status));
    CHECK(index == 0 && requests[0] == SPW_REQUEST_NULL && is_status(status, 0, 0, 1));
    OK(spw_wait_any(ep, requests, 2, SPW_FOREVER, &index, NULL));
    CHECK(index == 2);
}

static void drain_gives_each_once(spw_endpoint *ep) {
    enum { TOTAL = 200, FIRST = 130 };
    spw_request requests[TOTAL];
    spw_completion done[TOTAL + 1];
    size_t count;
    for (int i = 0; i < TOTAL; i++) OK(spw_irecv(ep, 0, i, 0, NULL, 0, &requests[i]));
    OK(spw_drain(ep, done, TOTAL, &count));
    CHECK(count == 0);
    for (int i = 0; i < TOTAL; i++) OK(spw_ssend(ep, 0, i, "x", i % 2, PATIENCE));
    OK(spw_drain(ep, NULL, 0, &count));
    CHECK(count == 0);
    OK(spw_drain(ep, done, FIRST, &count));
    CHECK(count == FIRST);
    OK(spw_drain(ep, done + FIRST, COUNT(done) - FIRST, &count));
    CHECK(count == TOTAL - FIRST);
    for (int i = 0; i < TOTAL; i++) {
        CHECK(done[i].request == requests[i] && is_status(done[i].status, 0, i, i % 2));
        CHECK(done[i].code == (i % 2 ? SPW_ERR_TRUNCATED : SPW_OK));
        GIVES(SPW_ERR_STALE_REQUEST, spw_test(ep, requests[i], NULL));
    }
}

static void probe_and_claim(spw_endpoint *ep) {
    spw_claimed first, second, third;
    spw_request request;
    spw_status status;
    char text[8];
    GIVES(SPW_PENDING, spw_try_probe(ep, 0, 5, 0, &status));
    GIVES(SPW_PENDING, spw_try_claim(ep, 0, 5, 0, &first, &status));
    GIVES(SPW_ERR_TIMEOUT, spw_probe(ep, 0, 5, 0, 0, &status));
    GIVES(SPW_ERR_TIMEOUT, spw_claim(ep, 0, 5, 0, 0, &first, &status));
    for (size_t len = 1; len <= 3; len++) OK(spw_send(ep, 0, 5, "abc", len, PATIENCE));

    OK(spw_probe(ep, SPW_ANY_SOURCE, 0, SPW_ANY_TAG, PATIENCE, &status));
    CHECK(is_status(status, 0, 5, 1));
    OK(spw_claim(ep, 0, 5, 0, PATIENCE, &first, NULL));
    EVENTUALLY(SPW_OK, spw_try_probe(ep, 0, 5, 0, &status));
    CHECK(is_status(status, 0, 5, 2));
    OK(spw_try_claim(ep, 0, 5, 0, &second, NULL));
    OK(spw_claim(ep, 0, 5, 0, PATIENCE, &third, &status));
    CHECK(is_status(status, 0, 5, 3));

    OK(spw_recv_claimed(ep, third, text, sizeof text, &status));
    CHECK(is_status(status, 0, 5, 3) && memcmp(text, "abc", 3) == 0);
    OK(spw_discard(ep, first));
    OK(spw_irecv_claimed(ep, second, text + 1, 2, &request));
    OK(spw_wait(ep, request, PATIENCE, &status));
    CHECK(is_status(status, 0, 5, 2) && memcmp(text, "aab", 3) == 0);
    GIVES(SPW_PENDING, spw_try_probe(ep, 0, 5, 0, NULL));
}

static void counters_agree(spw_endpoint *ep) {
    uint64_t all[64], peer[64], value;
    size_t count;
    OK(spw_send(ep, 0, 0, "12345", 5, PATIENCE));
    OK(spw_counter(ep, "bytes_sent", &value));
    CHECK(value == 5);
    OK(spw_peer_counter(ep, 0, " Messages_Sent ", &value));
    CHECK(value == 1);
    OK(spw_counters(ep, all, 1, &count));
    CHECK(count == 1);
    OK(spw_peer_counters(ep, 0, peer, COUNT(peer), &count));
    OK(spw_counters(ep, all, COUNT(all), &count));
    CHECK(count >= 10 && spw_counter_name(count) == NULL && spw_counter_name(SIZE_MAX) == NULL);
    for (size_t i = 0; i < count; i++) {
        OK(spw_counter(ep, spw_counter_name(i), &value));
        CHECK(value == all[i] && value == peer[i]);
    }
}

static void text_fits_or_says_so(spw_endpoint *ep) {
    spw_request request;
    size_t len, again;
    char explanation[4096];
    OK(spw_send(ep, 0, 0, NULL, 0, PATIENCE));
    CHECK(strcmp(spw_transport(ep, 0), "self") == 0);
    OK(spw_explain(ep, 0, explanation, sizeof explanation, &len));
    CHECK(len == strlen(explanation) && strstr(explanation, "self"));

    OK(spw_irecv(ep, 0, 31337, 0, NULL, 0, &request));
    OK(spw_probe(ep, 0, 0, 0, PATIENCE, NULL));
    GIVES(SPW_ERR_TRUNCATED, spw_dump(ep, NULL, 0, &len));
    char *dump = malloc(len + 1);
    FAILS(SPW_ERR_TRUNCATED, "does not fit", spw_dump(ep, dump, len, &again));
    CHECK(again == len && strlen(dump) == len - 1);
    OK(spw_dump(ep, dump, len + 1, NULL));
    CHECK(strlen(dump) == len && strstr(dump, "tag 31337"));
    free(dump);
}

static void registered_memory_is_ordinary_without_verbs(spw_endpoint *ep) {
    static char buffer[1 << 17];
    spw_registration *whole, *empty;
    OK(spw_register(ep, buffer, sizeof buffer, &whole));
    OK(spw_register(ep, NULL, 0, &empty));
    GIVES(SPW_ERR_INVALID_ARGUMENT, spw_register(ep, NULL, 1, &empty));
    GIVES(SPW_ERR_INVALID_ARGUMENT, spw_register(ep, buffer, 1, NULL));
    OK(spw_send(ep, 0, 1, "pinned", 7, PATIENCE));
    OK(spw_recv(ep, 0, 1, 0, buffer, sizeof buffer, PATIENCE, NULL));
    CHECK(strcmp(buffer, "pinned") == 0);
    spw_deregister(empty);
    spw_deregister(NULL);
    OK(spw_close(ep));
    spw_deregister(whole);
}

static int gather_alone(void *result, const void *own, void *all, size_t len) {
    memcpy(all, own, len);
    return *(int *)result;
}

static void an_all_gather_makes_a_job(void) {
    spw_endpoint *ep;
    int result = 0;
    OK(spw_init_from_all_gather(NULL, 0, 1, gather_alone, &result, &ep));
    CHECK(spw_size(ep) == 1);
    OK(spw_finalize(ep));
    FAILS(SPW_ERR_STARTUP, "rank 1", spw_init_from_all_gather(NULL, 0, 2, gather_alone, &result, &ep));
    FAILS(SPW_ERR_INVALID_ARGUMENT, "`all_gather`",
          spw_init_from_all_gather(NULL, 0, 1, NULL, NULL, &ep));
    result = 7;
    FAILS(SPW_ERR_STARTUP, "returned 7",
          spw_init_from_all_gather(NULL, 0, 1, gather_alone, &result, &ep));
}

int main(void) {
    frozen_interface();
    an_all_gather_makes_a_job();
    settings_take_effect();
    void (*const cases[])(spw_endpoint *) = {
        test_wait_and_cancel, wait_all_reports_each, wait_any_names_one,   drain_gives_each_once,
        probe_and_claim,      counters_agree,        text_fits_or_says_so,
        wait_all_for_ever_outlasts_a_failure, registered_memory_is_ordinary_without_verbs,
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        spw_endpoint *ep = standalone(NULL, NULL);
        cases[i](ep);
        OK(spw_finalize(ep));
    }
    return 0;
}
