/* Assertions and payloads for the C tests. */
#ifndef CHECK_H
#define CHECK_H

#define _POSIX_C_SOURCE 200809L

#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(array)[0])
#define MILLISECOND INT64_C(1000000)
/* For what must happen: long enough for a loaded machine, and still not a hang. */
#define PATIENCE (60000 * MILLISECOND)

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define GIVES(code, call) gives(code, call, #call, __FILE__, __LINE__)
#define OK(call) GIVES(SPW_OK, call)
/* The call fails with this code, and its message has these words. */
#define FAILS(code, words, call)                                                                   \
    do {                                                                                           \
        GIVES(code, call);                                                                         \
        CHECK(strstr(spw_last_error(), words) != NULL);                                            \
    } while (0)
/* Repeats a call while it is pending. */
#define EVENTUALLY(code, call)                                                                     \
    do {                                                                                           \
        int result_;                                                                               \
        while ((result_ = (call)) == SPW_PENDING) {}                                               \
        gives(code, result_, #call, __FILE__, __LINE__);                                           \
    } while (0)

static inline void check(bool holds, const char *what, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: false: %s\n  last error: %s\n", file, line, what, spw_last_error());
    exit(1);
}

static inline void gives(int wanted, int got, const char *call, const char *file, int line) {
    if (got == wanted) return;
    fprintf(stderr, "%s:%d: %s gave %d, not %d\n  last error: %s\n", file, line, call, got, wanted,
            spw_last_error());
    exit(1);
}

static inline bool is_status(spw_status status, uint32_t source, uint64_t tag, size_t len) {
    return status.source == source && status.tag == tag && status.len == len;
}

static inline unsigned char pattern_byte(size_t at, uint64_t seed) {
    return (unsigned char)((at + seed) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

/* Exactly `len` bytes of heap, so that a sanitizer sees any overrun. */
static inline unsigned char *new_pattern(size_t len, uint64_t seed) {
    unsigned char *bytes = len ? malloc(len) : NULL;
    CHECK(bytes != NULL || len == 0);
    for (size_t at = 0; at < len; at++) bytes[at] = pattern_byte(at, seed);
    return bytes;
}

static inline bool has_pattern(const unsigned char *bytes, size_t len, uint64_t seed) {
    for (size_t at = 0; at < len; at++)
        if (bytes[at] != pattern_byte(at, seed)) return false;
    return true;
}

/* It is shortened, so that every user tests that too. */
static inline spw_loaned loan_pattern(spw_endpoint *ep, size_t len, uint64_t seed) {
    spw_loaned loan;
    OK(spw_loan(ep, len + 3, PATIENCE, &loan));
    CHECK(loan.len == len + 3 && (uintptr_t)loan.data % 64 == 0);
    loan.len = len;
    for (size_t at = 0; at < len; at++) ((unsigned char *)loan.data)[at] = pattern_byte(at, seed);
    return loan;
}

/* A job of one, with one setting unless `name` is NULL. */
static inline spw_endpoint *standalone(const char *name, const char *value) {
    spw_config *config;
    spw_endpoint *ep;
    OK(spw_config_new(&config));
    OK(spw_config_set(config, "interface", "lo"));
    if (name) OK(spw_config_set(config, name, value));
    OK(spw_init_standalone(config, &ep));
    spw_config_free(config);
    return ep;
}

static inline void expect_clean_exit(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

#endif
