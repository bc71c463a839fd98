/* The one program that drives every library in the comparison, as two ranks:
 *
 *     driver CPU0,CPU1 BATCHES BATCH_MICROSECONDS CASE:SIZE...
 *
 * Rank 0 prints "point JSON" for each CASE:SIZE, then "transport NAME". A driver in another language
 * joins the comparison by doing the same. The case "startup:2" must be the only one of its run. */
#define _GNU_SOURCE 1
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cases.h"
#include "conditions.h"
#include "messaging.h"
#include "placement.h"

enum { PAGE = 4096, MIN_SAMPLES = 10, MAX_SAMPLES = 200000 };

/* In hundredths of a percent. */
static const size_t PERCENTILES[] = {100, 1000, 2500, 5000, 7500, 9000, 9500, 9900, 9950, 9990};

int own_rank, job_size, peer;
#if defined(WITH_SPINWIRE_C)
spw_endpoint *endpoint;
spw_group *world;
spw_loaned loaned;
#elif defined(WITH_NO_LIBRARY)
bare_state bare;
#endif

/* Ranks from here on only sleep. */
static int active_ranks;

static size_t batches;
static double batch_ns;

/* Held until the end, so that the launcher never wakes to forward output during a case. */
static FILE *report;

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("driver: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void pin_to(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        fail("cannot run on CPU %d: %s", cpu, strerror(errno));
}

/* Page-aligned and touched, as in the OSU tests. */
static void *allocate(size_t size) {
    size_t rounded = (size / PAGE + 1) * PAGE;
    void *memory = aligned_alloc(PAGE, rounded);
    if (!memory) fail("no memory for %zu bytes", size);
    return memset(memory, 0x5a, rounded);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* An order that only has the cores looked at. */
static const uint64_t ONLY_LOOK = UINT64_MAX;

/* Ranks that share a core cannot bounce a line. */
static bool was_placed(void) {
    int placed = active_ranks == 2 ? await_placement(own_rank) : 1;
    if (placed < 0) exit(1);
    return placed;
}

/* Has the others run the case `repeats` times, and returns once they are about to. 0 ends it. It says
 * whether the cores are still placed as they were for the last order. */
static bool order(uint64_t repeats) {
    for (peer = 1; peer < active_ranks; peer++) send_now(CONTROL_TAG, &repeats, sizeof repeats);
    for (peer = 1; peer < active_ranks; peer++) receive_now(CONTROL_TAG, NULL, 0);
    peer = 1;
    return repeats == 0 || was_placed();
}

static void follow(const bench_case *test, const workload *work) {
    for (;;) {
        uint64_t repeats;
        peer = 0;
        receive_now(CONTROL_TAG, &repeats, sizeof repeats);
        send_now(CONTROL_TAG, NULL, 0);
        if (repeats == 0) return;
        was_placed();
        if (repeats != ONLY_LOOK) test->run(work, repeats);
    }
}

/* The median time of a message. The first batch that is long enough only warms up. One that is too
 * short starts the series again, since dropping it alone would favour the slow ones. */
static double median_of_batches(const bench_case *test, const workload *work) {
    double *times = (double *)allocate((batches + 1) * sizeof *times);
    size_t repeats = 1;
    for (size_t done = 0; done <= batches;) {
        order(repeats);
        int64_t start = now_ns();
        size_t messages = test->run(work, repeats);
        double elapsed = (double)(now_ns() - start);
        if (!order(ONLY_LOOK)) continue;
        if (elapsed >= batch_ns) {
            times[done++] = elapsed / (double)messages;
        } else {
            double growth = 1.25 * batch_ns / (elapsed + 1);
            repeats = (size_t)((double)repeats * (growth < 10 ? growth : 10)) + 1;
            done = 0;
        }
    }
    qsort(times + 1, batches, sizeof *times, ascending);
    double median = times[1 + batches / 2];
    free(times);
    return median;
}

/* A pass of its own, because each sample also pays for one reading of the clock. */
static void print_percentiles(const bench_case *test, const workload *work, double typical_ns) {
    size_t count = (size_t)((double)batches * batch_ns / (2 * typical_ns));
    if (count < MIN_SAMPLES) count = MIN_SAMPLES;
    if (count > MAX_SAMPLES) count = MAX_SAMPLES;
    double *samples = (double *)allocate(count * sizeof *samples);
    do {
        order(count);
        int64_t before = now_ns();
        for (size_t i = 0; i < count; i++) {
            size_t messages = test->run(work, 1);
            int64_t after = now_ns();
            samples[i] = (double)(after - before) / (double)messages;
            before = after;
        }
    } while (!order(ONLY_LOOK));
    qsort(samples, count, sizeof *samples, ascending);

    fprintf(report, ", \"percentiles\": [");
    for (size_t i = 0; i < sizeof PERCENTILES / sizeof *PERCENTILES; i++) {
        size_t above = count * (10000 - PERCENTILES[i]) / 10000;
        if (above == 0) break; /* too few samples to tell */
        fprintf(report, "%s{\"percent\": %g, \"ns\": %.1f}", i ? ", " : "",
                (double)PERCENTILES[i] / 100, samples[count - 1 - above]);
    }
    fprintf(report, "]");
    free(samples);
}

static void lead(const bench_case *test, const workload *work) {
    double ns = median_of_batches(test, work);
    fprintf(report, "point {\"case\": \"%s\", \"size\": %zu, \"ns\": %.3f", test->name,
            test->size_is_count ? work->count : work->size, ns);
    if (test->has_percentiles) print_percentiles(test, work, ns);
    fprintf(report, "}\n");
    order(0);
}

static void measure(const char *argument) {
    char name[32];
    size_t size;
    if (sscanf(argument, "%31[^:]:%zu", name, &size) != 2) fail("'%s' is not CASE:SIZE", argument);
    const bench_case *test = find_case(name);
    if (!test) fail("no case is called '%s'", name);
    if (size > (test->size_is_count ? (size_t)MAX_COUNT : (size_t)INT_MAX))
        fail("the size in '%s' is out of range", argument);

    workload work;
    work.size = test->size_is_count ? sizeof(uint64_t) : size;
    work.count = test->size_is_count ? size : 0;
    work.outgoing = (unsigned char *)allocate(work.size);
    work.incoming = (unsigned char *)allocate(work.size);
    active_ranks = test->is_for_all_ranks ? job_size : 2;
    if (job_size > active_ranks) put_others_to_sleep();
    peer = own_rank == 0;
    /* Untimed, to prove that messages of this size arrive whole. */
    if (own_rank < 2) find_case("used")->run(&work, 2);
    if (own_rank < active_ranks) {
        if (test->before) test->before(&work);
        if (own_rank == 0)
            lead(test, &work);
        else
            follow(test, &work);
        if (test->after) test->after(&work);
    }
    if (job_size > active_ranks) wake_others();
    free(work.outgoing);
    free(work.incoming);
}

static int64_t started_ns;

static void print_startup(void) {
    if (own_rank != 0) return;
    printf("point {\"case\": \"startup\", \"size\": %d, \"ns\": %.0f}\n", job_size,
           (double)(now_ns() - started_ns));
}

/* The clock stops in the last exit handler, so what a library puts off until then is counted. */
static void measure_startup(void) {
    atexit(print_startup);
    started_ns = now_ns();
    start_library();
    stop_library();
}

int main(int argc, char **argv) {
    int cpus[2];
    if (argc < 5 || sscanf(argv[1], "%d,%d", &cpus[0], &cpus[1]) != 2 ||
        sscanf(argv[2], "%zu", &batches) != 1 || batches == 0 ||
        sscanf(argv[3], "%lf", &batch_ns) != 1)
        fail("usage: driver CPU0,CPU1 BATCHES BATCH_MICROSECONDS CASE:SIZE...");
    batch_ns *= 1000;
    if (argc == 5 && strcmp(argv[4], "startup:2") == 0) {
        measure_startup();
        return 0;
    }

    if (getenv("DRIVER_DENIES_SINGLE_COPY")) deny_single_copy();
    start_library();
    if (job_size < 2) fail("this needs 2 ranks or more");
    pin_to(cpus[own_rank % 2]);

    char *text;
    size_t length;
    report = open_memstream(&text, &length);
    if (!report) fail("no memory for the report");
    for (int i = 4; i < argc; i++) measure(argv[i]);
    if (own_rank == 0) fprintf(report, "transport %s\n", transport_name());
    fclose(report);
    fwrite(text, 1, length, stdout);
    fflush(stdout);
    free(text);
    stop_library();
    return 0;
}
