/* For libraries that have no launcher: rank 0 forks rank 1. */
#include <sys/wait.h>
#include <unistd.h>

static inline void fork_pair(void) {
    pid_t child = fork();
    if (child < 0) fail("cannot fork");
    own_rank = child == 0;
    job_size = 2;
}

static inline void join_pair(void) {
    int status;
    if (own_rank == 0 && (wait(&status) < 0 || status != 0)) fail("rank 1 failed");
}
