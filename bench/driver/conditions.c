#define _GNU_SOURCE 1
#include "conditions.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cases.h"
#include "messaging.h"

static int latch;

static void lock_latch(int how) {
    /* A run has a /dev/shm of its own. */
    latch = open("/dev/shm/driver-latch", O_RDWR | O_CREAT, 0600);
    if (latch < 0 || flock(latch, how) != 0) fail("cannot lock a file: %s", strerror(errno));
}

void put_others_to_sleep(void) {
    if (own_rank == 0) lock_latch(LOCK_EX);
    if (own_rank < 2) {
        for (peer = 2; peer < job_size; peer++) {
            send_now(CONTROL_TAG, NULL, 0);
            receive_now(CONTROL_TAG, NULL, 0);
        }
        /* The last of them need a moment to lie down. */
        usleep(200000);
        return;
    }
    for (peer = 0; peer < 2; peer++) {
        receive_now(CONTROL_TAG, NULL, 0);
        send_now(CONTROL_TAG, NULL, 0);
    }
    lock_latch(LOCK_SH);
}

void wake_others(void) {
    if (own_rank != 1) close(latch);
}

void deny_single_copy(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        fail("cannot install a seccomp filter: %s", strerror(errno));
}
