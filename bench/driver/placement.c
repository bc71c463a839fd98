#define _GNU_SOURCE 1
#include "placement.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const double NEAR_NS = 100, PATIENCE_SECONDS = 120;

enum { TRIES = 5, BOUNCES = 40 };
enum { PLACED = 1, MISPLACED, HOPELESS };

/* A count of turns, and above it what the last turn said. */
static uint64_t *line;
static uint32_t turns;

static double seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Rank 0 says a word and rank 1 repeats it, so both return it. */
static uint64_t bounce(int rank, uint64_t word) {
    for (int speaker = 0; speaker < 2; speaker++) {
        uint64_t seen;
        turns++;
        if (rank == speaker) {
            __atomic_store_n(line, word << 32 | turns, __ATOMIC_RELAXED);
            continue;
        }
        while ((uint32_t)(seen = __atomic_load_n(line, __ATOMIC_RELAXED)) != turns) {}
        word = seen >> 32;
    }
    return word;
}

/* The best of several tries, since an interrupt only ever adds. */
static double one_way_ns(int rank) {
    double best = 1;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        double start = seconds();
        for (int i = 0; i < BOUNCES; i++) bounce(rank, 0);
        double took = seconds() - start;
        if (took < best) best = took;
    }
    return best * 1e9 / (2 * BOUNCES);
}

int await_placement(int rank) {
    const char *wanted = getenv("DRIVER_CORES");
    if (!wanted) return 1;
    if (!line) {
        /* A run has a /dev/shm of its own. */
        int file = open("/dev/shm/driver-placement", O_RDWR | O_CREAT, 0600);
        line = (uint64_t *)mmap(NULL, sizeof *line, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (line == MAP_FAILED || ftruncate(file, sizeof *line) != 0) {
            perror("driver: cannot share a cache line");
            return -1;
        }
    }
    double start = seconds();
    for (int was_placed = 1;; was_placed = 0) {
        double ns = one_way_ns(rank);
        int otherwise = seconds() - start < PATIENCE_SECONDS ? MISPLACED : HOPELESS;
        int is_placed = (ns < NEAR_NS) == (strcmp(wanted, "near") == 0);
        uint64_t verdict = bounce(rank, is_placed ? PLACED : otherwise);
        if (verdict == PLACED) return was_placed;
        if (verdict == HOPELESS) {
            fprintf(stderr, "driver: the cores stay %.0f ns apart, which is not %s; choose other "
                    "--cpus, or leave out --cores\n", ns, wanted);
            return -1;
        }
        /* A host moves a virtual CPU as it wakes. */
        usleep(300);
    }
}
