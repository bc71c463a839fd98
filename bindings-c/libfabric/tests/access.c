/* Regions, reads, writes and atomics, through libfabric's own headers. */
#include <rdma/fi_atomic.h>

#include "rig.h"

#define LARGE (1 << 20)
#define KEY 0xfedcba9876543210
#define BOTH (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ALL_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)

static char out[LARGE], in[LARGE];
static _Alignas(8) char memory[LARGE + 8];
static const size_t sizes[] = {0, 1, 16, 17, 4096, 70000, LARGE};

static struct fid_mr *open_region(node *n, void *start, size_t len, uint64_t access, uint64_t key) {
    struct fid_mr *region;
    OK(fi_mr_reg(n->domain, start, len, access, 0, key, 0, &region, NULL));
    return region;
}

static struct fid_mr *open_all_with_region(options o) {
    o.caps = ALL_CAPS;
    open_all(o);
    memset(memory, 0, sizeof memory);
    return open_region(b, memory, sizeof memory, BOTH, KEY);
}

static bool is_zero(const char *bytes, size_t len) { return !bytes[0] && !memcmp(bytes, bytes + 1, len - 1); }

static void writes_and_reads(void) {
    struct fid_mr *region = open_all_with_region((options){0});
    EQUAL(fi_mr_key(region), KEY);
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++) {
        size_t len = sizes[at];
        OK(fi_write(a->ep, out, len, NULL, B, 3, KEY, out));
        EQUAL(EXPECT(a, out, 0).flags, FI_RMA | FI_WRITE);
        CHECK(!memcmp(memory + 3, out, len) && !memory[2] && !memory[3 + len]);
        memset(in, 0, len);
        OK(fi_read(c->ep, in, len, NULL, B, 3, KEY, in));
        EQUAL(EXPECT(c, in, 0).flags, FI_RMA | FI_READ);
        OK(memcmp(in, out, len));
    }
    CHECK(is_quiet(b) && fi_cntr_read(a->sent) == 0);
    OK(fi_close(&region->fid));
}

static void a_write_ends_only_once_it_is_in_place(void) {
    struct fid_mr *region = open_all_with_region((options){0});
    make_link(a, b);
    OK(fi_write(a->ep, out, 8, NULL, B, 0, KEY, out));
    for (int round = 0; round < 1000; round++) EQUAL(fi_cq_read(a->cq, NULL, 0), -FI_EAGAIN);
    EXPECT(a, out, 0);
    OK(memcmp(memory, out, 8));
    OK(fi_close(&region->fid));
}

static void vectors_and_messages(void) {
    struct fid_mr *region = open_all_with_region((options){0});
    struct iovec from[] = {{out + 90000, 70000}, {NULL, 0}, {out, 5}, {out + 7, 100}};
    struct iovec to[] = {{in + 200, 70001}, {in, 104}};
    OK(fi_writev(a->ep, from, NULL, 4, B, 0, KEY, out));
    struct fi_rma_iov place = {0, 70105, KEY};
    OK(fi_readmsg(a->ep, &(struct fi_msg_rma){to, NULL, 2, B, &place, 1, in, 0}, FI_COMPLETION));
    EXPECT(a, out, 0);
    EXPECT(a, in, 0);
    CHECK(!memcmp(in + 200, out + 90000, 70000) && in[70200] == out[0]);
    CHECK(!memcmp(in, out + 1, 4) && !memcmp(in + 4, out + 7, 100));
    place.len--;
    EQUAL(fi_writemsg(a->ep, &(struct fi_msg_rma){from, NULL, 4, B, &place, 1, in, 0}, 0), -FI_EINVAL);
    EQUAL(fi_readv(a->ep, to, NULL, 5, B, 0, KEY, in), -FI_EINVAL);
    OK(fi_close(&region->fid));
}

static void injects_and_counters(void) {
    struct fid_mr *region = open_all_with_region((options){.bind_flags = FI_SELECTIVE_COMPLETION});
    for (int i = 0; i < 1000; i++) RETRY(fi_inject_write(a->ep, &(int){i}, 4, B, 4 * i, KEY));
    OK(fi_read(a->ep, in, 4000, NULL, B, 0, KEY, NULL));
    while (fi_cntr_read(a->reads) < 1) progress();
    EQUAL(fi_cntr_read(a->writes), 1000);
    for (int i = 0; i < 1000; i++) OK(memcmp(in + 4 * i, &i, 4));
    CHECK(is_quiet(a));
    EQUAL(fi_inject_write(a->ep, out, 4097, B, 0, KEY), -FI_EMSGSIZE);
    EQUAL(fi_close(&a->writes->fid), -FI_EBUSY);
    OK(fi_close(&region->fid));
}

static void remote_data_comes_after_its_bytes(void) {
    struct fid_mr *region = open_all_with_region((options){0});
    OK(fi_writedata(a->ep, out, LARGE, NULL, 0xf0000001, B, 0, KEY, out));
    struct fi_cq_err_entry got = EXPECT(b, NULL, 0);
    CHECK(got.data == 0xf0000001 && got.len == LARGE && !memcmp(memory, out, LARGE));
    EQUAL(got.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    EQUAL(EXPECT(a, out, 0).flags, FI_RMA | FI_WRITE);
    RETRY(fi_inject_writedata(a->ep, "x", 1, 2, B, 0, KEY));
    CHECK(EXPECT(b, NULL, 0).data == 2 && memory[0] == 'x' && is_quiet(a));
    OK(fi_writedata(a->ep, out, 1, NULL, 3, B, 0, KEY + 1, out));
    EXPECT(a, out, FI_EKEYREJECTED);
    CHECK(is_quiet(b));
    OK(fi_close(&region->fid));
}

static void every_atomic(void) {
    struct fid_mr *region = open_all_with_region((options){0});
    /* From 6, with an operand of -3. */
    const struct { enum fi_op op; int64_t as_signed, as_unsigned; } cases[] = {
        {FI_MIN, -3, 6},    {FI_MAX, 6, -3},       {FI_SUM, 3, 3},           {FI_PROD, -18, -18},
        {FI_LOR, 1, 1},     {FI_LAND, 1, 1},       {FI_BOR, -1, -1},         {FI_BAND, 4, 4},
        {FI_LXOR, 0, 0},    {FI_BXOR, -5, -5},     {FI_ATOMIC_WRITE, -3, -3}, {FI_ATOMIC_READ, 6, 6}};
    const int64_t operand = -3, six = 6;
    for (int type = FI_INT32; type <= FI_UINT64; type++) {
        size_t len = type < FI_INT64 ? 4 : 8, count;
        for (size_t at = 0; at < sizeof cases / sizeof *cases; at++) {
            enum fi_op op = cases[at].op;
            const int64_t *wanted = type % 2 ? &cases[at].as_unsigned : &cases[at].as_signed;
            OK(fi_fetch_atomicvalid(a->ep, type, op, &count));
            EQUAL(count, 1);
            memcpy(memory + 8, &six, 8);
            memset(in, 9, 9);
            const void *value = op == FI_ATOMIC_READ ? NULL : &operand;
            OK(fi_fetch_atomic(a->ep, value, 1, NULL, in, NULL, B, 8, KEY, type, op, in));
            EQUAL(EXPECT(a, in, 0).flags, FI_ATOMIC | FI_READ);
            CHECK(!memcmp(in, &six, len) && in[len] == 9);
            CHECK(!memcmp(memory + 8, wanted, len) && !memory[8 + len]);
            if (op == FI_ATOMIC_READ) continue;
            memcpy(memory + 8, &six, 8);
            OK(fi_atomic(a->ep, &operand, 1, NULL, B, 8, KEY, type, op, out));
            EQUAL(EXPECT(a, out, 0).flags, FI_ATOMIC | FI_WRITE);
            OK(memcmp(memory + 8, wanted, len));
        }
    }
    OK(fi_close(&region->fid));
}

static void the_other_forms_of_atomics(void) {
    struct fid_mr *region = open_all_with_region((options){0});
    uint64_t one = 1, expected = 4, old[5], *word = (uint64_t *)memory;
    struct fi_ioc value = {&one, 1}, compare = {&expected, 1};
    struct fi_rma_ioc place = {0, 1, KEY};
    struct fi_msg_atomic message = {&value, NULL, 1, B, &place, 1, FI_UINT64, FI_SUM, NULL, 0};
#define RESULT(at) &(struct fi_ioc){old + at, 1}, NULL, 1
    OK(fi_inject_atomic(a->ep, &one, 1, B, 0, KEY, FI_UINT64, FI_SUM));
    OK(fi_atomicv(a->ep, &value, NULL, 1, B, 0, KEY, FI_UINT64, FI_SUM, NULL));
    OK(fi_atomicmsg(a->ep, &message, 0));
    OK(fi_fetch_atomicmsg(a->ep, &message, RESULT(0), 0));
    message.op = FI_CSWAP;
    OK(fi_compare_atomicmsg(a->ep, &message, &compare, NULL, 1, RESULT(1), 0));
    OK(fi_fetch_atomicv(a->ep, &value, NULL, 1, RESULT(2), B, 0, KEY, FI_UINT64, FI_SUM, NULL));
    OK(fi_compare_atomicv(a->ep, &value, NULL, 1, &compare, NULL, 1, RESULT(3), B, 0, KEY, FI_UINT64,
                          FI_CSWAP, NULL));
    OK(fi_compare_atomic(a->ep, &expected, 1, NULL, &(uint64_t){2}, NULL, old + 4, NULL, B, 0, KEY,
                         FI_UINT64, FI_CSWAP, NULL));
    for (int i = 0; i < 7; i++) EXPECT(a, NULL, 0);
    CHECK(old[0] == 3 && old[1] == 4 && old[2] == 1 && old[3] == 2 && old[4] == 2 && *word == 4);
    CHECK(fi_cntr_read(a->writes) == 3 && fi_cntr_read(a->reads) == 5);

    struct fi_atomic_attr attr;
    size_t count;
    OK(fi_query_atomic(a->domain, FI_INT32, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
    CHECK(attr.count == 1 && attr.size == 4);
    EQUAL(fi_query_atomic(a->domain, FI_INT32, FI_ATOMIC_READ, &attr, 0), -FI_EOPNOTSUPP);
    EQUAL(fi_atomicvalid(a->ep, FI_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_compare_atomicvalid(a->ep, FI_INT64, FI_MSWAP, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_atomic(a->ep, old, 2, NULL, B, 0, KEY, FI_UINT64, FI_SUM, NULL), -FI_EMSGSIZE);
    OK(fi_close(&region->fid));
}

static void refused_accesses_touch_nothing(void) {
    struct fid_mr *region = open_all_with_region((options){0}), *other;
    struct fid_mr *read_only = open_region(b, memory, 64, FI_REMOTE_READ, 1);
    struct fid_mr *local = open_region(b, memory, 64, FI_SEND | FI_WRITE, 2);
    EQUAL(fi_mr_reg(b->domain, in, 1, BOTH, 0, KEY, 0, &other, NULL), -FI_ENOKEY);
    OK(fi_write(a->ep, out, 9, NULL, B, LARGE, KEY, out));
    struct fi_cq_err_entry got = EXPECT(a, out, FI_EACCES);
    CHECK(strstr(fi_cq_strerror(a->cq, got.prov_errno, NULL, NULL, 0), "bounds"));
    OK(fi_write(a->ep, out, 8, NULL, B, 0, 1, out));
    EXPECT(a, out, FI_EACCES);
    OK(fi_read(a->ep, in, 8, NULL, B, 0, 2, in));
    EXPECT(a, in, FI_EKEYREJECTED);
    OK(fi_atomic(a->ep, out, 1, NULL, B, 4, KEY, FI_UINT64, FI_SUM, out));
    EXPECT(a, out, FI_EINVAL);
    OK(fi_write(a->ep, out, LARGE, NULL, B, 0, KEY, out));
    OK(fi_close(&region->fid));
    EXPECT(a, out, FI_EKEYREJECTED);
    CHECK(is_zero(memory, sizeof memory));
    CHECK(fi_cntr_readerr(a->writes) == 4 && fi_cntr_readerr(a->reads) == 1);
    OK(fi_close(&read_only->fid));
    OK(fi_close(&local->fid));
    close_node(b);
    OK(fi_read(a->ep, in, 8, NULL, B, 0, KEY, in));
    EXPECT(a, in, FI_ECONNRESET);
}

static void basic_regions_have_addresses_and_our_keys(void) {
    struct fid_mr *first = open_all_with_region((options){.mr_mode = FI_MR_BASIC});
    struct fid_mr *second = open_region(b, memory, 16, BOTH, KEY);
    CHECK(fi_mr_key(first) != fi_mr_key(second));
    OK(fi_write(a->ep, out, 8, NULL, B, (uintptr_t)memory + 8, fi_mr_key(second), out));
    EXPECT(a, out, 0);
    OK(memcmp(memory + 8, out, 8));
    OK(fi_read(a->ep, in, 8, NULL, B, (uintptr_t)memory - 1, fi_mr_key(first), in));
    EXPECT(a, in, FI_EACCES);
    OK(fi_close(&first->fid));
    OK(fi_close(&second->fid));
}

static void a_region_is_open_on_a_later_endpoint(void) {
    struct fid_mr *region = open_all_with_region((options){0});
    OK(fi_close(&b->ep->fid));
    open_endpoint(b, (options){0});
    OK(fi_write(a->ep, out, 8, NULL, introduce(a, b->name), 0, KEY, out));
    EXPECT(a, out, 0);
    OK(memcmp(memory, out, 8));
    OK(fi_close(&region->fid));
}

/* MPICH makes that the default, for the sake of its writes. */
static void delivery_by_default_needs_no_receive(void) {
    open_all((options){.caps = ALL_CAPS, .op_flags = FI_DELIVERY_COMPLETE});
    OK(fi_tsend(a->ep, out, 5000, NULL, B, 1, out));
    EXPECT(a, out, 0);
    OK(fi_trecv(b->ep, in, LARGE, NULL, A, 1, 0, in));
    EQUAL(EXPECT(b, in, 0).len, 5000);
}

int main(void) {
    for (size_t i = 0; i < LARGE; i++) out[i] = (char)(1 + i * 31 % 251);
    RUN(writes_and_reads);
    RUN(a_write_ends_only_once_it_is_in_place);
    RUN(vectors_and_messages);
    RUN(injects_and_counters);
    RUN(remote_data_comes_after_its_bytes);
    RUN(every_atomic);
    RUN(the_other_forms_of_atomics);
    RUN(refused_accesses_touch_nothing);
    RUN(basic_regions_have_addresses_and_our_keys);
    RUN(a_region_is_open_on_a_later_endpoint);
    RUN(delivery_by_default_needs_no_receive);
}
