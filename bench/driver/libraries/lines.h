/* The quickest ways that we know to wait for a cache line, and to get one ready for writing. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline bool are_cores_far(void) {
    const char *cores = getenv("DRIVER_CORES");
    return cores && strcmp(cores, "far") == 0;
}

static inline void claim_line(const void *line) {
#ifdef __x86_64__
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

static inline void pause_briefly(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* Between two looks at a line that is to carry the answer. Claiming it saves the answer a trip
 * between far cores; between near ones it only gets in the writer's way. */
static inline void pause_to_answer(const void *line, bool is_far) {
    pause_briefly();
    if (is_far) claim_line(line);
}
