/* Loaned buffers in a job of one, and their misuse. job.c lends them between processes. */
#include "check.h"

#define POOL (1 << 20)
#define REFUSES(words, call) FAILS(SPW_ERR_INVALID_ARGUMENT, words, call)

static spw_endpoint *ep;

static bool is_none(const spw_loaned *loaned) { return !loaned->data && !loaned->len; }

/* It times out if any loan has failed to come back. */
static void check_pool_is_free(void) {
    spw_loaned all;
    OK(spw_loan(ep, POOL, 0, &all));
    OK(spw_give_back(&all));
}

static void loans_match_ordinary_calls(void) {
    const size_t lengths[] = {0, 8, 5000, 300000};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        const size_t len = lengths[i];
        unsigned char *plain = new_pattern(len, 2);
        spw_loaned loan = loan_pattern(ep, len, 1), message;
        spw_request request;
        spw_status status;
        OK(spw_isend(ep, 0, 2, plain, len, &request));
        OK(spw_recv_loan(ep, SPW_ANY_SOURCE, 0, SPW_ANY_TAG, PATIENCE, &message, &status));
        CHECK(is_status(status, 0, 2, len) && message.len == len && has_pattern(message.data, len, 2));
        OK(spw_wait(ep, request, PATIENCE, NULL));
        OK(spw_give_back(&message));

        OK(spw_irecv(ep, 0, 1, 0, plain, len, &request));
        OK(spw_send_loan(ep, 0, 1, &loan, PATIENCE));
        OK(spw_wait(ep, request, PATIENCE, &status));
        CHECK(is_status(status, 0, 1, len) && has_pattern(plain, len, 1));
        CHECK(is_none(&loan) && is_none(&message));
        free(plain);
    }
}

static void a_spent_loan_is_refused(void) {
    spw_loaned sent = loan_pattern(ep, 8, 1), returned = loan_pattern(ep, 8, 2), zeroes = {0}, message;
    spw_request request;
    OK(spw_send_loan(ep, 0, 1, &sent, PATIENCE));
    OK(spw_give_back(&returned));
    spw_loaned *const spent[] = {&sent, &returned, &zeroes};
    for (size_t i = 0; i < COUNT(spent); i++) {
        REFUSES("sent or given back", spw_send_loan(ep, 0, 1, spent[i], 0));
        REFUSES("sent or given back", spw_isend_loan(ep, 0, 1, spent[i], &request));
        OK(spw_give_back(spent[i]));
    }
    OK(spw_recv_loan(ep, 0, 1, 0, PATIENCE, &message, NULL));
    REFUSES("a received message", spw_send_loan(ep, 0, 1, &message, 0));
    CHECK(has_pattern(message.data, 8, 1));
    OK(spw_give_back(&message));
    OK(spw_give_back(&message));
    OK(spw_give_back(NULL));
}

static void foreign_pointers_are_refused(void) {
    char own[8];
    spw_loaned made_up = {0}, garbage, advanced = loan_pattern(ep, 8, 1), cleared = advanced;
    made_up.data = own, made_up.len = sizeof own;
    memset(&garbage, 0xa5, sizeof garbage);
    advanced.data = (char *)advanced.data + 1;
    cleared.data = NULL;
    spw_loaned *const foreign[] = {&made_up, &garbage, &advanced, &cleared};
    for (size_t i = 0; i < COUNT(foreign); i++) {
        spw_request request;
        REFUSES("`data`", spw_send_loan(ep, 0, 1, foreign[i], 0));
        REFUSES("`data`", spw_isend_loan(ep, 0, 1, foreign[i], &request));
        REFUSES("`data`", spw_give_back(foreign[i]));
    }
    advanced.data = (char *)advanced.data - 1;
    OK(spw_give_back(&advanced));
}

static void a_failed_send_leaves_the_loan(void) {
    const size_t len = POOL / 2;
    spw_endpoint *other = standalone(NULL, NULL);
    spw_loaned loan = loan_pattern(ep, len, 1);
    spw_request request;
    REFUSES("another endpoint", spw_send_loan(other, 0, 1, &loan, 0));
    REFUSES("`ep`", spw_send_loan(NULL, 0, 1, &loan, 0));
    REFUSES("negative", spw_send_loan(ep, 0, 1, &loan, -2));
    REFUSES("`out`", spw_isend_loan(ep, 0, 1, &loan, NULL));
    GIVES(SPW_ERR_INVALID_RANK, spw_isend_loan(ep, 9, 1, &loan, &request));
    GIVES(SPW_ERR_TIMEOUT, spw_send_loan(ep, 0, 1, &loan, MILLISECOND));
    loan.len++;
    REFUSES("take a longer one", spw_send_loan(ep, 0, 1, &loan, 0));
    loan.len--;
    CHECK(has_pattern(loan.data, len, 1));

    OK(spw_isend_loan(ep, 0, 1, &loan, &request));
    CHECK(is_none(&loan) && spw_cancel(ep, request) >= 0);
    GIVES(SPW_ERR_CANCELLED, spw_wait(ep, request, PATIENCE, NULL));
    OK(spw_finalize(other));
}

static void a_full_pool_loses_nothing(void) {
    spw_loaned all, message;
    REFUSES("`out`", spw_loan(ep, 1, 0, NULL));
    REFUSES("`loan`", spw_send_loan(ep, 0, 1, NULL, 0));
    FAILS(SPW_ERR_LIMIT, "loan_bytes", spw_loan(ep, POOL + 1, 0, &all));
    FAILS(SPW_ERR_LIMIT, "loan_bytes", spw_loan(ep, SIZE_MAX, 0, &all));
    OK(spw_loan(ep, POOL, 0, &all));
    OK(spw_send(ep, 0, 1, "kept", 5, PATIENCE));
    REFUSES("`message`", spw_recv_loan(ep, 0, 1, 0, 0, NULL, NULL));
    FAILS(SPW_ERR_TIMEOUT, "room to loan", spw_recv_loan(ep, 0, 1, 0, MILLISECOND, &message, NULL));
    OK(spw_give_back(&all));
    OK(spw_recv_loan(ep, 0, 1, 0, PATIENCE, &message, NULL));
    CHECK(strcmp(message.data, "kept") == 0);
    OK(spw_give_back(&message));
}

int main(void) {
    void (*const tests[])(void) = {loans_match_ordinary_calls, a_spent_loan_is_refused,
                                   foreign_pointers_are_refused, a_failed_send_leaves_the_loan,
                                   a_full_pool_loses_nothing};
    ep = standalone("loan_bytes", "1 MiB");
    for (size_t i = 0; i < COUNT(tests); i++) tests[i](), check_pool_is_free();

    spw_loaned survivor = loan_pattern(ep, 100, 1);
    OK(spw_close(ep));
    GIVES(SPW_ERR_CLOSED, spw_send_loan(ep, 0, 1, &survivor, 0));
    OK(spw_finalize(ep));
    CHECK(has_pattern(survivor.data, 100, 1));
    OK(spw_give_back(&survivor));
    return 0;
}
