/* A libfabric provider that stands in for hardware. It passes traffic to a software provider,
 * but has the demands and bad habits of a real one, and aborts if a demand is not met.
 *
 * SPINWIRE_TEST_INNER names the provider behind it, and SPINWIRE_TEST_FAULT what goes wrong. It
 * leaves notes on the test's board. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "habits.h"

#define DEMAND(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "strict provider: not met: %s\n", #condition);                         \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

enum { FRAME = 16 << 10, PIECE = 64 << 10, SCRIBBLE = 0xA5, MOST_OPERATIONS = 4096 };

/* libfabric's own flag, with which a caller sees the providers that FI_PROVIDER hides. */
#define WITH_HIDDEN (1ULL << 60)

/* The inner provider counts from a region's start, so a key of ours holds that in these bits. */
#define START_BITS ((1ULL << 48) - 1)

static const struct habits *habits;
static bool has_monitor;

/* The inner provider's tables, and our changed copies. */
static struct fi_ops_fabric *real_fabric, fabric_ops;
static struct fi_ops_domain *real_domain, domain_ops;
static struct fi_ops_cq *real_cq, cq_ops;
static struct fi_ops_av *real_av, av_ops;
static struct fi_ops_tagged *real_tagged, tagged_ops;
static struct fi_ops *real_endpoint, endpoint_ops;
static struct fi_ops_rma *real_rma, rma_ops;
static struct fi_ops_mr *real_mr, mr_ops;
static struct fi_info *inner;

/* What the provider keeps in the room that each operation gives it. */
struct room {
    unsigned char scribbles[16];
    const struct iovec *vector;
    void *start;
};

/* A copy of a send that has been completed early. It does not start with a scribble. */
struct copy {
    uint64_t zero;
    struct copy *next;
    struct fi_msg_tagged message;
    struct iovec vector;
    double due;
    char bytes[];
};

/* A domain, which has one endpoint. Each of its objects has this as its context. */
struct site {
    struct fid_ep *endpoint;
    struct fid_av *addresses;
    int regions, sends, completed;
    uint64_t keys;
    /* An operation whose failure has yet to be read. */
    void *failed;
    bool has_rma, has_peer, is_connected[1 << 16];
    struct copy *copies;
    void *completions[MOST_OPERATIONS];
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static bool fault_is(const char *name) {
    const char *fault = getenv("SPINWIRE_TEST_FAULT");
    return fault && !strcmp(fault, name);
}

static bool is_rank(const char *rank) { return !strcmp(getenv("SPINWIRE_RANK"), rank); }

static const char *on_board(const char *topic, const char *suffix) {
    static _Thread_local char path[4096];
    snprintf(path, sizeof path, "%s/%s%s", getenv("SPINWIRE_TEST_BOARD"), topic, suffix);
    return path;
}

static void note(const char *topic, const char *text) {
    FILE *file = fopen(on_board(topic, getenv("SPINWIRE_RANK")), "a");
    DEMAND(file && fprintf(file, "%s\n", text) > 0 && fclose(file) == 0);
}

static bool is_noted(const char *topic, const char *suffix) {
    return !access(on_board(topic, suffix), F_OK);
}

struct region {
    struct fid_mr mr;
    /* The inner provider's, if peers may reach it. */
    struct fid_mr *exposed;
    const char *start, *end;
    uint64_t access;
    bool is_bound, is_enabled;
};

static int close_region(struct fid *fid) {
    struct fid_mr *exposed = ((struct region *)fid)->exposed;
    DEMAND(!exposed || fi_close(&exposed->fid) == 0);
    ((struct site *)fid->context)->regions--;
    memset(fid, 0, sizeof(struct region));
    free(fid);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags) {
    DEMAND(to == &((struct site *)fid->context)->endpoint->fid && !flags);
    ((struct region *)fid)->is_bound = true;
    return 0;
}

/* Until then it has no key. */
static void enable(struct region *region) {
    region->is_enabled = true;
    if (region->exposed) region->mr.key = fi_mr_key(region->exposed);
}

static int enable_region(struct fid *fid, int command, void *argument) {
    DEMAND(command == FI_ENABLE && !argument && ((struct region *)fid)->is_bound);
    enable((struct region *)fid);
    return 0;
}

static int open_region(struct fid *domain, const void *start, size_t len, uint64_t access, uint64_t,
                       uint64_t key, uint64_t, struct fid_mr **out, void *) {
    static struct fi_ops ops = {
        .size = sizeof ops, .close = close_region, .bind = bind_region, .control = enable_region};
    if (fault_is("unregistrable") && len > 2 << 20) return -FI_ENOMEM;
    struct site *site = domain->context;
    struct fid_mr *exposed = NULL;
    if (access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) {
        DEMAND(site->has_rma);
        /* Each context counts afresh, so a key of an earlier one may name other memory. */
        if (habits->mr_mode & FI_MR_PROV_KEY) key = ++site->keys << 48;
        if (habits->mr_mode & FI_MR_VIRT_ADDR) key |= (uintptr_t)start;
        int code = real_mr->reg(domain, start, len, access, 0, key, 0, &exposed, NULL);
        if (code) return code;
    }
    struct region *region = malloc(sizeof *region);
    *region = (struct region){.mr = {{.ops = &ops, .context = site}, region, FI_KEY_NOTAVAIL},
                              .exposed = exposed,
                              .start = start,
                              .end = (const char *)start + len,
                              .access = access};
    if (!(habits->mr_mode & FI_MR_ENDPOINT)) enable(region);
    site->regions++;
    *out = &region->mr;
    return 0;
}

static struct fi_msg_tagged checked(const struct fi_msg_tagged *message, uint64_t access) {
    const struct region *region = message->desc[0];
    const char *start = message->msg_iov->iov_base;
    if (habits->mr_mode & FI_MR_LOCAL) {
        DEMAND(region && region->is_enabled && region->access & access);
        DEMAND(region->start <= start && start + message->msg_iov->iov_len <= region->end);
    }
    struct room *room = memset(message->context, SCRIBBLE, sizeof(struct room));
    room->vector = message->msg_iov;
    room->start = message->msg_iov->iov_base;
    struct fi_msg_tagged plain = *message;
    plain.desc = NULL;
    return plain;
}

static const char *port_of(const struct sockaddr_in *name) {
    static _Thread_local char port[8];
    snprintf(port, sizeof port, "%u", ntohs(name->sin_port));
    return port;
}

/* Whether the process whose endpoint has this port is running, and not held by a fault. */
static bool answers(const char *port) {
    char rank[16], path[64], state = 'Z';
    int process = 0;
    FILE *file = fopen(on_board("port-", port), "r");
    DEMAND(file && fscanf(file, "%d %15s", &process, rank) == 2 && fclose(file) == 0);
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    if ((file = fopen(path, "r"))) {
        if (fscanf(file, "%*d (%*[^)]) %c", &state) != 1) state = 'Z';
        fclose(file);
    }
    return !strchr("TZX", state) && (!is_noted("stopped-", rank) || is_noted("go on", ""));
}

static void connect_or_abort(struct site *site, fi_addr_t address) {
    struct sockaddr_in name;
    size_t len = sizeof name;
    DEMAND(fi_av_lookup(site->addresses, address, &name, &len) == 0);
    if (site->is_connected[name.sin_port]) return;
    for (double start = now(); !answers(port_of(&name)); usleep(1000))
        DEMAND(now() - start < 5 && "a first send finds its peer");
    site->is_connected[name.sin_port] = true;
}

static void send_copies(struct site *site) {
    fi_addr_t blocked = FI_ADDR_NOTAVAIL;
    for (struct copy **at = &site->copies, *copy; (copy = *at);) {
        if (copy->message.addr == blocked || copy->due > now() ||
            real_tagged->sendmsg(site->endpoint, &copy->message, FI_COMPLETION) == -FI_EAGAIN) {
            blocked = copy->message.addr;
            at = &copy->next;
        } else {
            *at = copy->next;
        }
    }
}

static ssize_t complete_early(struct site *site, struct fi_msg_tagged message) {
    size_t len = message.msg_iov->iov_len;
    struct copy *copy = malloc(sizeof *copy + len), **last = &site->copies;
    double delay = fault_is("drops") ? 0.05 : ++site->sends % 50 == 0 ? 0.001 : 0;
    *copy = (struct copy){.message = message, .vector = {copy->bytes, len}, .due = now() + delay};
    memcpy(copy->bytes, message.msg_iov->iov_base, len);
    copy->message.msg_iov = &copy->vector;
    copy->message.context = copy;
    while (*last) last = &(*last)->next;
    *last = copy;
    site->completions[site->completed++] = message.context;
    send_copies(site);
    return 0;
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg_tagged *message, uint64_t flags) {
    struct fi_msg_tagged plain = checked(message, FI_SEND);
    size_t len = plain.msg_iov->iov_len;
    if (habits->aborts) connect_or_abort(ep->fid.context, plain.addr);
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
    if (habits->completes_early && len <= FRAME) return complete_early(ep->fid.context, plain);
    return real_tagged->sendmsg(ep, &plain, flags);
}

static ssize_t receive(struct fid_ep *ep, const struct fi_msg_tagged *message, uint64_t flags) {
    struct fi_msg_tagged plain = checked(message, FI_RECV);
    if (plain.msg_iov->iov_len > PIECE) {
        if (fault_is("taker-dies")) raise(SIGKILL);
        if (fault_is("taker-stops")) note("stopped-", "");
        while (fault_is("taker-stops") && !is_noted("go on", "")) usleep(1000);
    }
    return real_tagged->recvmsg(ep, &plain, flags);
}

static ssize_t reach(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags,
                     uint64_t access) {
    struct site *site = ep->fid.context;
    struct fi_rma_iov place = *message->rma_iov;
    DEMAND(site->has_rma && place.key != FI_KEY_NOTAVAIL && place.len == message->msg_iov->iov_len);
    checked(&(struct fi_msg_tagged){.msg_iov = message->msg_iov,
                                    .desc = message->desc,
                                    .context = message->context},
            access);
    if (habits->mr_mode & FI_MR_VIRT_ADDR) {
        DEMAND(place.addr >= (place.key & START_BITS));
        place.addr -= place.key & START_BITS;
    }
    if (fault_is("failing-rma")) {
        if (site->failed) return -FI_EAGAIN;
        site->failed = message->context;
        return 0;
    }
    /* It is held up somewhere, and might land at any time. */
    if (fault_is("stalled-rma")) return 0;
    struct fi_msg_rma plain = *message;
    plain.desc = NULL;
    plain.rma_iov = &place;
    return (access == FI_WRITE ? real_rma->writemsg : real_rma->readmsg)(ep, &plain, flags);
}

static ssize_t write_memory(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    /* Otherwise its completion would not say that the bytes are in place. */
    DEMAND(flags & FI_DELIVERY_COMPLETE);
    return reach(ep, message, flags, FI_WRITE);
}

static ssize_t read_memory(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return reach(ep, message, flags, FI_READ);
}

static ssize_t read_failure(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
    struct site *site = cq->fid.context;
    if (!site->failed) return real_cq->readerr(cq, entry, flags);
    *entry = (struct fi_cq_err_entry){.op_context = site->failed, .err = FI_EIO};
    site->failed = NULL;
    return 1;
}

static ssize_t read_completions(struct fid_cq *cq, void *buffer, size_t room) {
    /* Rank 1's provider takes messages in and confirms them, but gives them out late, and slowly. */
    static unsigned calls;
    struct site *site = cq->fid.context;
    if (fault_is("dies-in-trial") && site->has_peer && is_rank("1")) {
        note("dead-", "");
        raise(SIGKILL);
    }
    if (fault_is("slow-queue") && is_rank("1")) {
        bool is_held = is_noted("hold", "") && !is_noted("release", "");
        room = !is_held && ++calls % 4 == 0;
    }
    struct fi_cq_tagged_entry *entries = buffer;
    ssize_t count = 0, kept = 0;
    send_copies(site);
    if (site->failed) return -FI_EAVAIL;
    if (site->completed && room) {
        while (site->completed && (size_t)count < room)
            entries[count++] = (struct fi_cq_tagged_entry){.op_context = site->completions[--site->completed]};
    } else if ((count = real_cq->read(cq, buffer, room)) <= 0) {
        return count;
    }
    for (ssize_t index = 0; index < count; index++) {
        struct room *own = entries[index].op_context;
        if (!((struct copy *)own)->zero) {
            free(own);
            continue;
        }
        for (size_t at = 0; at < sizeof own->scribbles; at++) DEMAND(own->scribbles[at] == SCRIBBLE);
        DEMAND(!(habits->mode & FI_ASYNC_IOV) || own->vector->iov_base == own->start);
        memset(own, 1, sizeof *own);
        entries[kept++] = entries[index];
    }
    return kept ? kept : -FI_EAGAIN;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out,
                      void *) {
    if (attr->wait_obj != FI_WAIT_NONE) {
        if (habits->refuses_descriptor) return -FI_ENOSYS;
        DEMAND(habits->wakes_from && fi_version() >= habits->wakes_from);
    }
    DEMAND(real_domain->cq_open(domain, attr, out, domain->fid.context) == 0);
    if (!real_cq) cq_ops = *(real_cq = (*out)->ops);
    cq_ops.read = read_completions;
    cq_ops.readerr = read_failure;
    (*out)->ops = &cq_ops;
    return 0;
}

static int insert(struct fid_av *table, const void *names, size_t count, fi_addr_t *out,
                  uint64_t flags, void *context) {
    /* The peer dies between its last word and our first send. */
    while (fault_is("dies-in-trial") && is_rank("0") && !is_noted("dead-", "1")) usleep(1000);
    if (fault_is("dies-in-trial") && is_rank("0")) usleep(100000);
    ((struct site *)table->fid.context)->has_peer = true;
    return real_av->insert(table, names, count, out, flags, context);
}

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out,
                          void *) {
    DEMAND(real_domain->av_open(domain, attr, out, domain->fid.context) == 0);
    if (!real_av) av_ops = *(real_av = (*out)->ops);
    av_ops.insert = insert;
    (*out)->ops = &av_ops;
    (*out)->fid.context = domain->fid.context;
    ((struct site *)domain->fid.context)->addresses = *out;
    return 0;
}

static int close_endpoint(struct fid *fid) {
    DEMAND(!(habits->mr_mode & FI_MR_ENDPOINT) || ((struct site *)fid->context)->regions == 0);
    return real_endpoint->close(fid);
}

/* Says on the board whose port this is. */
static int enable_endpoint(struct fid *fid, int command, void *argument) {
    struct sockaddr_in name;
    size_t len = sizeof name;
    DEMAND(real_endpoint->control(fid, command, argument) == 0 && fi_getname(fid, &name, &len) == 0);
    FILE *file = fopen(on_board("port-", port_of(&name)), "w");
    DEMAND(file && fprintf(file, "%d %s", getpid(), getenv("SPINWIRE_RANK")) > 0 && !fclose(file));
    return 0;
}

static void note_job(const struct fi_info *info) {
    char job[33] = "any";
    if (habits->takes_key) {
        DEMAND(info->ep_attr->auth_key_size == 16);
        for (int at = 0; at < 16; at++) sprintf(job + 2 * at, "%02x", info->ep_attr->auth_key[at]);
    }
    note("contexts-", habits->takes_hex_uuid ? getenv("FI_OPX_UUID") : job);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
                         void *) {
    note_job(info);
    if (habits->takes_key) {
        signal(SIGTERM, _exit);
        signal(SIGSEGV, _exit);
    }
    DEMAND(!habits->sets_multi_ep || getenv("PSM2_MULTI_EP"));
    if (habits->narrows_affinity) {
        cpu_set_t one = {0};
        CPU_SET(sched_getcpu(), &one);
        DEMAND(sched_setaffinity(0, sizeof one, &one) == 0);
    }

    DEMAND(real_domain->endpoint(domain, inner, out, domain->fid.context) == 0);
    struct fid_ep *endpoint = ((struct site *)domain->fid.context)->endpoint = *out;
    if (!real_tagged) tagged_ops = *(real_tagged = endpoint->tagged);
    tagged_ops.sendmsg = send_message;
    tagged_ops.recvmsg = receive;
    endpoint->tagged = &tagged_ops;
    if (!real_rma) rma_ops = *(real_rma = endpoint->rma);
    rma_ops.writemsg = write_memory;
    rma_ops.readmsg = read_memory;
    endpoint->rma = &rma_ops;
    if (!real_endpoint) endpoint_ops = *(real_endpoint = endpoint->fid.ops);
    endpoint_ops.close = close_endpoint;
    endpoint_ops.control = enable_endpoint;
    endpoint->fid.ops = &endpoint_ops;
    return 0;
}

static int close_freed(struct fid *) { abort(); }

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
                       void *) {
    if (habits->needs_monitor && !has_monitor) return -FI_ENOMEM;
    const char *uuid = getenv("FI_OPX_UUID");
    if (habits->takes_hex_uuid && (!uuid || strlen(uuid) > 32 || uuid[strspn(uuid, "0123456789abcdef")]))
        return -FI_EINVAL;
    if (fault_is("no-domain")) {
        /* Like ofi_rxm, it fails after it has given out a pointer. */
        static struct fi_ops ops = {.size = sizeof ops, .close = close_freed};
        static struct fid_domain freed = {.fid.ops = &ops};
        *out = &freed;
        return -FI_ENOMEM;
    }
    struct site *site = calloc(1, sizeof *site);
    site->has_rma = info->caps & FI_RMA;
    DEMAND(!site->has_rma || !habits->has_unsafe_rma);
    DEMAND(real_fabric->domain(fabric, inner, out, site) == 0);
    if (!real_domain) domain_ops = *(real_domain = (*out)->ops);
    domain_ops.cq_open = open_queue;
    domain_ops.av_open = open_addresses;
    domain_ops.endpoint = open_endpoint;
    (*out)->ops = &domain_ops;
    if (!real_mr) mr_ops = *(real_mr = (*out)->mr);
    mr_ops.reg = open_region;
    (*out)->mr = &mr_ops;
    return 0;
}

static int open_fabric(struct fi_fabric_attr *, struct fid_fabric **out, void *context) {
    DEMAND(fi_fabric(inner->fabric_attr, out, context) == 0);
    if (!real_fabric) fabric_ops = *(real_fabric = (*out)->ops);
    fabric_ops.domain = open_domain;
    (*out)->ops = &fabric_ops;
    return 0;
}

static int get_info(uint32_t version, const char *, const char *, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **out) {
    /* Like psm, it refuses hints that name a reach. */
    if (flags & ~WITH_HIDDEN || !hints || hints->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM) ||
        habits->mode & ~(hints->mode | FI_ASYNC_IOV) || habits->mr_mode & ~hints->domain_attr->mr_mode)
        return -FI_ENODATA;
    if (hints->caps & FI_RMA && fault_is("no-rma")) return -FI_ENODATA;
    DEMAND(version >= habits->least_api || version == fi_version());
    if (habits->sets_multi_ep && !inner) setenv("PSM2_MULTI_EP", "1", 0);
    if (!inner) {
        struct fi_info *plain = fi_dupinfo(hints);
        plain->caps |= FI_RMA;
        plain->mode = plain->domain_attr->mr_mode = 0;
        plain->addr_format = FI_SOCKADDR_IN;
        free(plain->fabric_attr->prov_name);
        plain->fabric_attr->prov_name = strdup(getenv("SPINWIRE_TEST_INNER"));
        DEMAND(fi_getinfo(version, NULL, NULL, 0, plain, &inner) == 0);
        fi_freeinfo(plain);
    }
    for (int at = 0; at < 2; at++, out = &(*out)->next) {
        *out = fi_dupinfo(inner);
        (*out)->caps &= hints->caps | ~FI_RMA;
        (*out)->mode = habits->mode;
        (*out)->domain_attr->mr_mode = habits->mr_mode;
        free((*out)->domain_attr->name);
        (*out)->domain_attr->name = strdup(habits->domains[at]);
        free((*out)->fabric_attr->prov_name);
        (*out)->fabric_attr->prov_name = NULL;
    }
    return 0;
}

FI_EXT_INI {
    /* The version lets it displace a real provider of that name. */
    static struct fi_provider provider = {.version = FI_VERSION(999, 0),
                                          .fi_version = FI_VERSION(2, 99),
                                          .name = NAME,
                                          .getinfo = get_info,
                                          .fabric = open_fabric};
    for (habits = ALL; strcmp(habits->name, NAME);) habits++;
    /* libfabric reads these now, and keeps them for an MPI that starts later. */
    const char *monitor = getenv("FI_MR_CACHE_MONITOR");
    has_monitor = !monitor || strcmp(monitor, "disabled");
    if (!has_monitor || getenv("FI_UNIVERSE_SIZE") || getenv("FI_PSM2_UUID") || getenv("FI_PSM3_UUID"))
        note("bequeathed-", "");
    return &provider;
}
