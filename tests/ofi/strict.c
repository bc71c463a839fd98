/* A libfabric provider that stands in for hardware. It passes traffic to a software provider,
 * but has every demand and bad habit of the real ones, and aborts if a demand is not met.
 *
 * It takes the name psm3, so that it is given a job's UUID. SPINWIRE_TEST_INNER names the provider
 * behind it, and SPINWIRE_TEST_FAULT what goes wrong. It leaves notes on the test's board. */
#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEMAND(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "strict provider: not met: %s\n", #condition);                         \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

enum { PIECE = 64 << 10, SCRIBBLE = 0xA5 };
static const int MR_MODE =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

/* The inner provider's tables, and our changed copies. There is one endpoint at a time. */
static struct fi_ops_fabric *real_fabric, fabric_ops;
static struct fi_ops_domain *real_domain, domain_ops;
static struct fi_ops_cq *real_cq, cq_ops;
static struct fi_ops_tagged *real_tagged, tagged_ops;
static struct fi_ops *real_endpoint, endpoint_ops;
static struct fi_ops_mr mr_ops;
static struct fi_info *inner;
static struct fid_ep *endpoint;
static int regions;

static bool fault_is(const char *name) {
    const char *fault = getenv("SPINWIRE_TEST_FAULT");
    return fault && !strcmp(fault, name);
}

static const char *on_board(const char *topic, const char *suffix) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s%s", getenv("SPINWIRE_TEST_BOARD"), topic, suffix);
    return path;
}

static void note(const char *topic, const char *text) {
    FILE *file = fopen(on_board(topic, getenv("SPINWIRE_RANK")), "a");
    DEMAND(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}

struct region {
    struct fid_mr mr;
    const char *start, *end;
    uint64_t access;
    bool is_bound, is_enabled;
};

static int close_region(struct fid *fid) {
    regions--;
    memset(fid, 0, sizeof(struct region));
    free(fid);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags) {
    DEMAND(to == &endpoint->fid && !flags);
    ((struct region *)fid)->is_bound = true;
    return 0;
}

static int enable_region(struct fid *fid, int command, void *argument) {
    DEMAND(command == FI_ENABLE && !argument && ((struct region *)fid)->is_bound);
    ((struct region *)fid)->is_enabled = true;
    return 0;
}

static int open_region(struct fid *, const void *start, size_t len, uint64_t access, uint64_t,
                       uint64_t, uint64_t, struct fid_mr **out, void *) {
    static struct fi_ops ops = {
        .size = sizeof ops, .close = close_region, .bind = bind_region, .control = enable_region};
    if (fault_is("unregistrable") && len > 2 << 20) return -FI_ENOMEM;
    struct region *region = malloc(sizeof *region);
    *region = (struct region){.mr = {.fid.ops = &ops, .mem_desc = region},
                              .start = start,
                              .end = (const char *)start + len,
                              .access = access};
    regions++;
    *out = &region->mr;
    return 0;
}

static struct fi_msg_tagged checked(const struct fi_msg_tagged *message, uint64_t access) {
    const struct region *region = message->desc[0];
    const char *start = message->msg_iov->iov_base;
    DEMAND(region && region->is_enabled && region->access & access);
    DEMAND(region->start <= start && start + message->msg_iov->iov_len <= region->end);
    memset(message->context, SCRIBBLE, sizeof(struct fi_context2));
    struct fi_msg_tagged plain = *message;
    plain.desc = NULL;
    return plain;
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg_tagged *message, uint64_t flags) {
    struct fi_msg_tagged plain = checked(message, FI_SEND);
    size_t len = plain.msg_iov->iov_len;
    if (fault_is("unreachable")) return -FI_EHOSTUNREACH;
    if (fault_is("silent")) return 0;
    if (fault_is("giver-dies") && len > PIECE) raise(SIGKILL);
    if (fault_is("forgeries") && len <= inner->tx_attr->inject_size) {
        /* The same frame comes first with other contents, from somebody who lacks the secret. */
        char forged[len];
        memcpy(forged, plain.msg_iov->iov_base, len);
        forged[0] ^= 1;
        forged[len - 1] ^= 1;
        if (!fi_tinject(ep, forged, len, plain.addr, plain.tag) &&
            !fi_tinject(ep, forged, 3, plain.addr, plain.tag))
            note("forged-", "");
    }
    return real_tagged->sendmsg(ep, &plain, flags);
}

static ssize_t receive(struct fid_ep *ep, const struct fi_msg_tagged *message, uint64_t flags) {
    struct fi_msg_tagged plain = checked(message, FI_RECV);
    if (plain.msg_iov->iov_len > PIECE) {
        if (fault_is("taker-dies")) raise(SIGKILL);
        if (fault_is("taker-stops")) note("stopped-", "");
        while (fault_is("taker-stops") && access(on_board("go on", ""), F_OK)) usleep(1000);
    }
    return real_tagged->recvmsg(ep, &plain, flags);
}

static ssize_t read_completions(struct fid_cq *cq, void *buffer, size_t room) {
    /* Rank 1's provider takes messages in and confirms them, but gives them out late, and slowly. */
    static unsigned calls;
    if (fault_is("slow-queue") && !strcmp(getenv("SPINWIRE_RANK"), "1")) {
        bool is_held = !access(on_board("hold", ""), F_OK) && access(on_board("release", ""), F_OK);
        room = !is_held && ++calls % 4 == 0;
    }
    ssize_t count = real_cq->read(cq, buffer, room);
    for (ssize_t index = 0; index < count; index++) {
        unsigned char *context = ((struct fi_cq_tagged_entry *)buffer)[index].op_context;
        for (size_t at = 0; at < sizeof(struct fi_context2); at++) DEMAND(context[at] == SCRIBBLE);
        memset(context, 0, sizeof(struct fi_context2));
    }
    return count;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out,
                      void *context) {
    DEMAND(attr->wait_obj == FI_WAIT_NONE);
    DEMAND(real_domain->cq_open(domain, attr, out, context) == 0);
    cq_ops = *(real_cq = (*out)->ops);
    cq_ops.read = read_completions;
    (*out)->ops = &cq_ops;
    return 0;
}

static int close_endpoint(struct fid *fid) {
    DEMAND(regions == 0);
    endpoint = NULL;
    return real_endpoint->close(fid);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
                         void *context) {
    DEMAND(!endpoint && info->ep_attr->auth_key_size == 16);
    char key[37], *end = key;
    for (int at = 0; at < 16; at++) {
        bool has_dash = at == 4 || at == 6 || at == 8 || at == 10;
        end += sprintf(end, has_dash ? "-%02x" : "%02x", info->ep_attr->auth_key[at]);
    }
    DEMAND(!strcmp(key, getenv("FI_PSM3_UUID")));
    note("contexts-", key);
    signal(SIGTERM, _exit);
    signal(SIGSEGV, _exit);

    DEMAND(real_domain->endpoint(domain, inner, out, context) == 0);
    endpoint = *out;
    tagged_ops = *(real_tagged = endpoint->tagged);
    tagged_ops.sendmsg = send_message;
    tagged_ops.recvmsg = receive;
    endpoint->tagged = &tagged_ops;
    endpoint_ops = *(real_endpoint = endpoint->fid.ops);
    endpoint_ops.close = close_endpoint;
    endpoint->fid.ops = &endpoint_ops;
    return 0;
}

static int close_freed(struct fid *) { abort(); }

static int open_domain(struct fid_fabric *fabric, struct fi_info *, struct fid_domain **out,
                       void *context) {
    if (fault_is("no-domain")) {
        /* Like ofi_rxm, it fails after it has given out a pointer. */
        static struct fi_ops ops = {.size = sizeof ops, .close = close_freed};
        static struct fid_domain freed = {.fid.ops = &ops};
        *out = &freed;
        return -FI_ENOMEM;
    }
    DEMAND(real_fabric->domain(fabric, inner, out, context) == 0);
    domain_ops = *(real_domain = (*out)->ops);
    domain_ops.cq_open = open_queue;
    domain_ops.endpoint = open_endpoint;
    (*out)->ops = &domain_ops;
    mr_ops = *(*out)->mr;
    mr_ops.reg = open_region;
    (*out)->mr = &mr_ops;
    return 0;
}

static int open_fabric(struct fi_fabric_attr *, struct fid_fabric **out, void *context) {
    DEMAND(fi_fabric(inner->fabric_attr, out, context) == 0);
    fabric_ops = *(real_fabric = (*out)->ops);
    fabric_ops.domain = open_domain;
    (*out)->ops = &fabric_ops;
    return 0;
}

static int get_info(uint32_t version, const char *, const char *, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **out) {
    /* Like psm, it refuses hints that name a reach. */
    if (flags || !hints || !(hints->mode & FI_CONTEXT2) ||
        hints->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM) ||
        (hints->domain_attr->mr_mode & MR_MODE) != MR_MODE)
        return -FI_ENODATA;
    if (!inner) {
        struct fi_info *plain = fi_dupinfo(hints);
        plain->mode = plain->domain_attr->mr_mode = 0;
        plain->addr_format = FI_SOCKADDR_IN;
        free(plain->fabric_attr->prov_name);
        plain->fabric_attr->prov_name = strdup(getenv("SPINWIRE_TEST_INNER"));
        DEMAND(fi_getinfo(version, NULL, NULL, 0, plain, &inner) == 0);
        fi_freeinfo(plain);
    }
    *out = fi_dupinfo(inner);
    (*out)->mode = FI_CONTEXT2;
    (*out)->domain_attr->mr_mode = MR_MODE;
    free((*out)->fabric_attr->prov_name);
    (*out)->fabric_attr->prov_name = NULL;
    return 0;
}

FI_EXT_INI {
    static struct fi_provider provider = {
        .fi_version = FI_VERSION(2, 99), .name = "psm3", .getinfo = get_info, .fabric = open_fabric};
    return &provider;
}
