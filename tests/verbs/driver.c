/* A libibverbs that passes everything to Soft-RoCE, but answers as one driver of rdma-core does.
 * SPINWIRE_TEST_DRIVER names that, and SPINWIRE_TEST_FAULT what else is amiss.
 *
 *   mlx5     promises that a write lands in order, but only of a queue pair that is ready to send.
 *            Soft-RoCE keeps that promise only where the kernel copies upwards, as in the guest.
 *   irdma    as on an E810: no shared receive queue, and 101 bytes inline.
 *   bnxt_re  96 bytes inline.
 *
 * Tests read what it has seen from `seen`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

struct {
    uint64_t doorbells, relaxed_regions, pkey_index, service_level, traffic_class, timeout;
} seen;

static struct ibv_context_ops real;

static bool is(const char *variable, const char *value) {
    const char *text = getenv(variable);
    return text && !strcmp(text, value);
}

static bool driver_is(const char *name) { return is("SPINWIRE_TEST_DRIVER", name); }
static bool fault_is(const char *name) { return is("SPINWIRE_TEST_FAULT", name); }

static void *refuse(int code) {
    errno = code;
    return NULL;
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **bad) {
    seen.doorbells++;
    return real.post_send(pair, first, bad);
}

static int post_recv(struct ibv_qp *pair, struct ibv_recv_wr *first, struct ibv_recv_wr **bad) {
    seen.doorbells++;
    return pair->state == IBV_QPS_RESET ? EINVAL : real.post_recv(pair, first, bad);
}

static int post_shared(struct ibv_srq *queue, struct ibv_recv_wr *first, struct ibv_recv_wr **bad) {
    seen.doorbells++;
    return real.post_srq_recv(queue, first, bad);
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (context) {
        real = context->ops;
        context->ops.post_send = post_send;
        context->ops.post_recv = post_recv;
        context->ops.post_srq_recv = post_shared;
    }
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits) {
    int code = REAL(ibv_query_device)(context, limits);
    if (driver_is("irdma")) limits->max_srq = limits->max_srq_wr = limits->max_srq_sge = 0;
    if (fault_is("no-atomics")) limits->atomic_cap = IBV_ATOMIC_NONE;
    return code;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted) {
    return driver_is("irdma") ? refuse(EOPNOTSUPP) : REAL(ibv_create_srq)(domain, wanted);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    uint32_t most = driver_is("irdma") ? 101 : driver_is("bnxt_re") ? 96 : 828;
    if (wanted->cap.max_inline_data > most) return refuse(EINVAL);
    return REAL(ibv_create_qp)(domain, wanted);
}

int ibv_query_qp_data_in_order(struct ibv_qp *pair, enum ibv_wr_opcode, uint32_t flags) {
    return driver_is("mlx5") && !flags && pair->state == IBV_QPS_RTS;
}

/* Tests give both ends the same table. */
static bool is_full_member(struct ibv_qp *pair, unsigned index) {
    char path[200];
    unsigned key = 0;
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/1/pkeys/%u",
             pair->context->device->name, index);
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%x", &key) != 1 || fclose(file)) abort();
    return key & 0x8000;
}

int ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *wanted, int mask) {
    struct ibv_qp_attr given = *wanted;
    if (mask & IBV_QP_PKEY_INDEX) seen.pkey_index = wanted->pkey_index;
    if (mask & IBV_QP_TIMEOUT) seen.timeout = wanted->timeout;
    if (mask & IBV_QP_AV) {
        if (fault_is("unroutable")) return ETIMEDOUT;
        seen.service_level = wanted->ah_attr.sl;
        seen.traffic_class = wanted->ah_attr.grh.traffic_class;
        /* A switch drops what one limited member sends to another. */
        if (fault_is("partitioned") && !is_full_member(pair, seen.pkey_index))
            given.dest_qp_num = 0xfffff;
    }
    /* Soft-RoCE itself has only the default partition. */
    given.pkey_index = 0;
    return REAL(ibv_modify_qp)(pair, &given, mask);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *start, size_t len, uint64_t address,
                                unsigned access) {
    if (access & IBV_ACCESS_RELAXED_ORDERING) {
        /* Only mailboxes can be read by the peer, and their writes must keep their order. */
        if (access & IBV_ACCESS_REMOTE_READ) abort();
        seen.relaxed_regions++;
    }
    if (fault_is("dear-registration")) usleep(50000);
    return REAL(ibv_reg_mr_iova2)(domain, start, len, address, access);
}

#undef ibv_reg_mr
struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t len, int access) {
    if (fault_is("dear-registration")) usleep(50000);
    return REAL(ibv_reg_mr)(domain, start, len, access);
}

int ibv_dereg_mr(struct ibv_mr *region) {
    /* As if the same memory had been registered again, and had got the same key. */
    return fault_is("reused-keys") ? 0 : REAL(ibv_dereg_mr)(region);
}
