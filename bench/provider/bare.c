/* A libfabric provider that only passes cache lines between two ranks, to show what Open MPI's own
 * layers cost. It serves the driver's `latency` and `rate` up to 16 bytes, and nothing else: messages
 * must be received in the order of their sending, and there is no flow control and no lock. */
#define _GNU_SOURCE 1
#include <fcntl.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../driver/libraries/lines.h"

enum { SLOTS = 1024, SLOTS_AHEAD = 64, MOST_POSTED = 128, SPINS = 256 };

typedef struct {
    _Alignas(32) _Atomic uint32_t number;
    uint16_t size;
    /* Open MPI's is the sender's rank. */
    uint16_t data;
    uint64_t tag;
    unsigned char bytes[16];
} slot;

/* Whoever last received from the baton sends its next message there, so turns bounce one line. */
static struct {
    _Atomic int joined;
    _Alignas(128) slot baton;
    _Alignas(128) slot rings[2][SLOTS];
} *shared;

static struct receive {
    void *buffer, *context;
    size_t room;
    uint64_t tag, ignore;
} receives[MOST_POSTED];

static int side;
static bool has_baton, is_far;
static uint32_t sent, posted, received;

static _Noreturn void die(const char *why) {
    fprintf(stderr, "bare provider: %s\n", why);
    abort();
}

static inline void copy_short(void *to, const void *from, size_t size) {
    if (size == sizeof(uint64_t))
        memcpy(to, from, sizeof(uint64_t));
    else if (size)
        memcpy(to, from, size);
}

/* Tells the baton's two writers apart, in one word with the count. */
static inline uint32_t stamp(uint32_t count, int sender) { return 2 * (count + 1) + (uint32_t)sender; }

static ssize_t inject(struct fid_ep *ep, const void *bytes, size_t size, uint64_t data, fi_addr_t to,
                      uint64_t tag) {
    (void)ep, (void)to;
    slot *ring = shared->rings[side], *it = has_baton ? &shared->baton : &ring[sent % SLOTS];
    it->size = (uint16_t)size, it->data = (uint16_t)data, it->tag = tag;
    copy_short(it->bytes, bytes, size);
    atomic_store_explicit(&it->number, stamp(sent++, side), memory_order_release);
    if (!has_baton) claim_line(&ring[(sent + SLOTS_AHEAD) % SLOTS]);
    has_baton = false;
    return 0;
}

static ssize_t post(struct fid_ep *ep, void *buffer, size_t room, void *descriptor, fi_addr_t from,
                    uint64_t tag, uint64_t ignore, void *context) {
    (void)ep, (void)descriptor, (void)from;
    if (posted - received == MOST_POSTED) die("too many receives");
    receives[posted++ % MOST_POSTED] = (struct receive){buffer, context, room, tag, ignore};
    return 0;
}

static inline slot *next_message(void) {
    uint32_t wanted = stamp(received, !side);
    slot *it = &shared->rings[!side][received % SLOTS];
    if (atomic_load_explicit(&it->number, memory_order_acquire) == wanted) return it;
    if (atomic_load_explicit(&shared->baton.number, memory_order_acquire) != wanted) return NULL;
    has_baton = true;
    return &shared->baton;
}

static ssize_t read_queue(struct fid_cq *queue, void *out, size_t room) {
    (void)queue;
    struct fi_cq_tagged_entry *entries = out;
    size_t taken = 0;
    for (int spins = SPINS; received != posted && taken < room;) {
        slot *it = next_message();
        if (!it) {
            if (taken || spins-- == 0) break;
            pause_to_answer(&shared->baton, is_far && !has_baton);
            continue;
        }
        struct receive *to = &receives[received++ % MOST_POSTED];
        if ((it->tag ^ to->tag) & ~to->ignore || it->size > to->room) die("a message is out of turn");
        copy_short(to->buffer, it->bytes, it->size);
        entries[taken++] = (struct fi_cq_tagged_entry){
            to->context, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, it->size, to->buffer, it->data, it->tag};
    }
    return taken ? (ssize_t)taken : -FI_EAGAIN;
}

/* The rest only gets Open MPI as far as those three calls. Each object exists once, and has no state. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static int close_object(struct fid *object) { return 0; }
static int bind_object(struct fid *object, struct fid *other, uint64_t flags) { return 0; }
static int control(struct fid *object, int command, void *argument) { return 0; }

static struct fi_ops BASE = {
    .size = sizeof BASE, .close = close_object, .bind = bind_object, .control = control};

static int name_endpoint(fid_t endpoint, void *name, size_t *size) {
    if (*size >= sizeof side) memcpy(name, &side, sizeof side);
    int result = *size >= sizeof side ? 0 : -FI_ETOOSMALL;
    *size = sizeof side;
    return result;
}

static int set_option(fid_t endpoint, int level, int name, const void *value, size_t size) {
    return -FI_ENOPROTOOPT;
}

static ssize_t send_long(struct fid_ep *ep, const void *bytes, size_t size, void *descriptor,
                         uint64_t data, fi_addr_t to, uint64_t tag, void *context) {
    die("it only injects, and at most 16 bytes");
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
                         void *context) {
    static struct fi_ops_ep options = {.size = sizeof options, .setopt = set_option};
    static struct fi_ops_cm naming = {.size = sizeof naming, .getname = name_endpoint};
    static struct fi_ops_tagged tagged = {
        .size = sizeof tagged, .recv = post, .senddata = send_long, .injectdata = inject};
    static struct fid_ep endpoint = {
        .fid = {FI_CLASS_EP, NULL, &BASE}, .ops = &options, .cm = &naming, .tagged = &tagged};
    /* A run has a /dev/shm of its own. */
    int file = open("/dev/shm/bare-provider", O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *shared) != 0) die("no shared memory");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) die("no shared memory");
    close(file);
    side = atomic_fetch_add(&shared->joined, 1);
    if (side > 1) die("it joins only two endpoints");
    has_baton = side == 0, is_far = are_cores_far();
    *out = &endpoint;
    return 0;
}

static int insert_names(struct fid_av *book, const void *names, size_t count, fi_addr_t *out,
                        uint64_t flags, void *context) {
    memset(out, 0, count * sizeof *out);
    return (int)count;
}

static int remove_names(struct fid_av *book, fi_addr_t *names, size_t count, uint64_t flags) { return 0; }

static int open_book(struct fid_domain *domain, struct fi_av_attr *wanted, struct fid_av **out,
                     void *context) {
    static struct fi_ops_av calls = {.size = sizeof calls, .insert = insert_names, .remove = remove_names};
    static struct fid_av book = {{FI_CLASS_AV, NULL, &BASE}, &calls};
    *out = &book;
    return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *wanted, struct fid_cq **out,
                      void *context) {
    static struct fi_ops_cq calls = {.size = sizeof calls, .read = read_queue};
    static struct fid_cq queue = {{FI_CLASS_CQ, NULL, &BASE}, &calls};
    *out = &queue;
    return wanted->format == FI_CQ_FORMAT_TAGGED ? 0 : -FI_ENOSYS;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
                       void *context) {
    static struct fi_ops_domain calls = {
        .size = sizeof calls, .av_open = open_book, .cq_open = open_queue, .endpoint = open_endpoint};
    static struct fid_domain domain = {.fid = {FI_CLASS_DOMAIN, NULL, &BASE}, .ops = &calls};
    *out = &domain;
    return 0;
}

static int open_fabric(struct fi_fabric_attr *wanted, struct fid_fabric **out, void *context) {
    static struct fi_ops_fabric calls = {.size = sizeof calls, .domain = open_domain};
    static struct fid_fabric fabric = {.fid = {FI_CLASS_FABRIC, NULL, &BASE}, .ops = &calls};
    *out = &fabric;
    return 0;
}

/* It agrees to whatever leads Open MPI down the same path as spinwire's provider does. */
static int describe(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **out) {
    if (!hints || !(hints->caps & FI_TAGGED) || hints->caps & (FI_HMEM | FI_RMA)) return -FI_ENODATA;
    struct fi_info *info = *out = fi_allocinfo();
    if (!info) return -FI_ENOMEM;
    info->caps = hints->caps;
    info->tx_attr->inject_size = sizeof shared->baton.bytes;
    info->ep_attr->type = FI_EP_RDM;
    info->ep_attr->max_msg_size = sizeof shared->baton.bytes;
    info->ep_attr->mem_tag_format = 0xaaaaaaaaaaaaaaaa;
    info->domain_attr->threading = hints->domain_attr->threading;
    info->domain_attr->cq_data_size = sizeof(uint32_t);
    info->domain_attr->name = strdup("bare");
    info->fabric_attr->name = strdup("bare");
    return 0;
}

static void clean_up(void) {
    if (shared) fprintf(stderr, "bare provider: received %u\n", received);
}

struct fi_provider *fi_prov_ini(void) {
    static struct fi_provider provider = {
        .version = FI_VERSION(1, 0),
        /* Callers that ask for a later version would not see it. */
        .fi_version = FI_VERSION(2, 99),
        .name = "bare",
        .getinfo = describe,
        .fabric = open_fabric,
        .cleanup = clean_up,
    };
    return &provider;
}
