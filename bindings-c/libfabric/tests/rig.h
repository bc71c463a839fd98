/* Endpoints on the provider, and checks that end the program when they fail. */
#ifndef RIG_H
#define RIG_H

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define EQUAL(found, expected)                                                                     \
    do {                                                                                           \
        long long is = (long long)(found), wanted = (long long)(expected);                         \
        if (is != wanted) {                                                                        \
            fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", __FILE__, __LINE__, #found, is,       \
                    wanted);                                                                       \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define CHECK(claim) EQUAL(!!(claim), 1)
#define OK(call) EQUAL(call, 0)

/* Repeats a call while it says to try again, with progress everywhere. */
#define RETRY(call)                                                                                \
    do {                                                                                           \
        ssize_t code;                                                                              \
        while ((code = (call)) == -FI_EAGAIN) progress();                                          \
        OK(code);                                                                                  \
    } while (0)

#define RUN(test) (test(), close_all(), printf("test provider::%s ... ok\n", #test))

#define API FI_VERSION(1, 17)
#define ANY FI_ADDR_UNSPEC

/* One endpoint with a domain of its own, so that it moves only when asked to. */
typedef struct {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *sent, *received, *reads, *writes;
    struct fid_ep *ep;
    char name[FI_NAME_MAX];
} node;

typedef struct {
    uint64_t caps, bind_flags, op_flags;
    int mr_mode;
    /* Where it listens. */
    const char *host, *port;
    enum fi_threading threading;
    enum fi_av_type av_type;
    enum fi_cq_format format;
} options;

#define NODES 3
static node nodes[NODES], *const a = nodes, *const b = nodes + 1, *const c = nodes + 2;
enum { A, B, C };

static inline struct fi_info *new_hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("spinwire");
    return hints;
}

static inline void open_endpoint(node *n, options o) {
    OK(fi_endpoint(n->domain, n->info, &n->ep, NULL));
    EQUAL(fi_enable(n->ep), -FI_ENOCQ);
    OK(fi_ep_bind(n->ep, &n->cq->fid, FI_TRANSMIT | FI_RECV | o.bind_flags));
    OK(fi_ep_bind(n->ep, &n->sent->fid, FI_SEND));
    OK(fi_ep_bind(n->ep, &n->received->fid, FI_RECV));
    OK(fi_ep_bind(n->ep, &n->reads->fid, FI_READ));
    OK(fi_ep_bind(n->ep, &n->writes->fid, FI_WRITE));
    EQUAL(fi_enable(n->ep), -FI_ENOAV);
    OK(fi_ep_bind(n->ep, &n->av->fid, 0));
    OK(fi_enable(n->ep));
    size_t len = sizeof n->name;
    OK(fi_getname(&n->ep->fid, n->name, &len));
}

static inline void open_node(node *n, options o) {
    struct fi_info *hints = new_hints();
    hints->caps = o.caps ? o.caps : FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV;
    hints->tx_attr->op_flags = o.op_flags;
    hints->domain_attr->threading = o.threading ? o.threading : FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = o.mr_mode;
    OK(fi_getinfo(API, o.host, o.port, o.port ? FI_SOURCE : 0, hints, &n->info));
    EQUAL(n->info->domain_attr->threading, hints->domain_attr->threading);
    fi_freeinfo(hints);
    struct fi_av_attr av = {.type = o.av_type};
    struct fi_cq_attr cq = {.format = o.format ? o.format : FI_CQ_FORMAT_TAGGED,
                            .wait_obj = FI_WAIT_UNSPEC};
    struct fi_cntr_attr counter = {.wait_obj = FI_WAIT_UNSPEC};
    OK(fi_fabric(n->info->fabric_attr, &n->fabric, NULL));
    OK(fi_domain(n->fabric, n->info, &n->domain, NULL));
    OK(fi_av_open(n->domain, &av, &n->av, NULL));
    OK(fi_cq_open(n->domain, &cq, &n->cq, NULL));
    OK(fi_cntr_open(n->domain, &counter, &n->sent, NULL));
    OK(fi_cntr_open(n->domain, &counter, &n->received, NULL));
    OK(fi_cntr_open(n->domain, &counter, &n->reads, NULL));
    OK(fi_cntr_open(n->domain, &counter, &n->writes, NULL));
    open_endpoint(n, o);
}

static inline fi_addr_t introduce(node *n, const char *name) {
    fi_addr_t address;
    EQUAL(fi_av_insert(n->av, name, 1, &address, 0, NULL), 1);
    return address;
}

/* Every node knows the three as A, B and C. */
static inline void open_all(options o) {
    for (int i = 0; i < NODES; i++) open_node(&nodes[i], o);
    for (int i = 0; i < NODES * NODES; i++)
        EQUAL(introduce(&nodes[i / NODES], nodes[i % NODES].name), i % NODES);
}

static inline void close_node(node *n) {
    if (!n->info) return;
    struct fid *objects[] = {&n->ep->fid,    &n->sent->fid,   &n->received->fid,
                             &n->reads->fid, &n->writes->fid, &n->cq->fid,
                             &n->av->fid,    &n->domain->fid, &n->fabric->fid};
    for (size_t i = 0; i < sizeof objects / sizeof *objects; i++) OK(fi_close(objects[i]));
    fi_freeinfo(n->info);
    *n = (node){0};
}

static inline void close_all(void) {
    for (int i = 0; i < NODES; i++) close_node(&nodes[i]);
}

static inline void progress(void) {
    for (int i = 0; i < NODES; i++)
        if (nodes[i].info) fi_cq_read(nodes[i].cq, NULL, 0);
}

/* The next entry, of either sort. */
static inline struct fi_cq_err_entry next(node *n) {
    struct fi_cq_err_entry entry = {0};
    ssize_t got;
    while ((got = fi_cq_read(n->cq, &entry, 1)) == -FI_EAGAIN) progress();
    EQUAL(got == -FI_EAVAIL ? fi_cq_readerr(n->cq, &entry, 0) : got, 1);
    EQUAL(got == -FI_EAVAIL, entry.err != 0);
    return entry;
}

#define EXPECT(n, context, error)                                                                  \
    ({                                                                                             \
        struct fi_cq_err_entry expected = next(n);                                                 \
        EQUAL(expected.err, error);                                                                \
        CHECK(expected.op_context == (void *)(context));                                           \
        expected;                                                                                  \
    })

static inline bool is_quiet(node *n) {
    for (int round = 0; round < 1000; round++) progress();
    return fi_cq_read(n->cq, NULL, 0) == -FI_EAGAIN;
}

static inline ssize_t tagged_call(ssize_t (*call)(struct fid_ep *, const struct fi_msg_tagged *,
                                                  uint64_t),
                                  node *n, void *buffer, size_t len, fi_addr_t peer, uint64_t tag,
                                  void *context, uint64_t flags) {
    struct iovec iov = {buffer, len};
    struct fi_msg_tagged message = {&iov, NULL, 1, peer, tag, 0, context, 0};
    return call(n->ep, &message, flags);
}

static inline void make_link(node *from, node *to) {
    RETRY(fi_tinject(from->ep, NULL, 0, (fi_addr_t)(to - nodes), 999));
    OK(tagged_call(fi_trecvmsg, to, NULL, 0, ANY, 999, to, FI_COMPLETION));
    EXPECT(to, to, 0);
    CHECK(is_quiet(from));
}

#endif
