/* Each feature that the provider advertises, through libfabric's own headers. */
#include <netinet/in.h>
#include <unistd.h>

#include "rig.h"

#define LARGE (1 << 20)
static char out[LARGE], in[LARGE];
static const size_t sizes[] = {0, 1, 40, 41, 1024, 9000, 70000, LARGE};
#define EACH_SIZE(len)                                                                             \
    for (size_t at = 0, len; at < sizeof sizes / sizeof *sizes && (len = sizes[at], 1); at++)

static bool has_arrived(size_t len) {
    bool is_same = memcmp(in, out, len) == 0;
    memset(in, 0, len);
    return is_same;
}

static void messages_with_and_without_tags_and_data(void) {
    open_all((options){0});
    for (int way = 0; way < 8; way++) EACH_SIZE(len) {
        bool is_tagged = way & 1, has_data = way & 2;
        fi_addr_t dest = way & 4 ? A : B;
        node *to = &nodes[dest];
        uint64_t data = len ? 0xfedcba98 : 0, tag = 1ULL << 63 | len;
        OK(is_tagged ? has_data ? fi_tsenddata(a->ep, out, len, NULL, data, dest, tag, out)
                                : fi_tsend(a->ep, out, len, NULL, dest, tag, out)
           : has_data ? fi_senddata(a->ep, out, len, NULL, data, dest, out)
                      : fi_send(a->ep, out, len, NULL, dest, out));
        OK(is_tagged ? fi_trecv(to->ep, in, LARGE, NULL, A, tag, 0, in)
                     : fi_recv(to->ep, in, LARGE, NULL, ANY, in));
        struct fi_cq_err_entry first = next(a), second = next(to);
        struct fi_cq_err_entry sent = first.op_context == out ? first : second;
        struct fi_cq_err_entry got = first.op_context == out ? second : first;
        uint64_t kind = is_tagged ? FI_TAGGED : FI_MSG;
        CHECK(!sent.err && !got.err && sent.op_context == out && got.op_context == in);
        EQUAL(sent.flags, FI_SEND | kind);
        EQUAL(got.flags, FI_RECV | kind | (has_data ? FI_REMOTE_CQ_DATA : 0));
        EQUAL(got.len, len);
        EQUAL(got.data, has_data ? data : 0);
        EQUAL(got.tag, is_tagged ? tag : 0);
        CHECK(has_arrived(len));
    }
}

static void vectors(void) {
    open_all((options){0});
    struct iovec from[5] = {{out, 100}}, to = {in, 100};
    OK(fi_sendv(a->ep, from, NULL, 1, B, out));
    OK(fi_recvv(b->ep, &to, NULL, 1, A, in));
    CHECK(EXPECT(b, in, 0).len == 100 && has_arrived(100));
    OK(fi_tsendv(a->ep, from, NULL, 1, B, 5, out));
    OK(fi_trecvv(b->ep, &to, NULL, 1, A, 5, 0, in));
    CHECK(EXPECT(b, in, 0).len == 100 && has_arrived(100));
    OK(fi_sendmsg(a->ep, &(struct fi_msg){NULL, NULL, 0, B, out, 7}, FI_REMOTE_CQ_DATA));
    OK(fi_recvmsg(b->ep, &(struct fi_msg){&to, NULL, 1, A, in, 0}, 0));
    EQUAL(EXPECT(b, in, 0).data, 7);
    for (int sent = 0; sent < 3; sent++) EXPECT(a, out, 0);
    EQUAL(fi_sendv(a->ep, from, NULL, 5, B, out), -FI_EINVAL);
    EQUAL(fi_recvv(b->ep, from, NULL, 2, A, in), -FI_EINVAL);
    EACH_SIZE(len) {
        struct iovec parts[] = {{out, len / 3}, {NULL, 0}, {out + len / 3, len - len / 3}};
        OK(fi_sendv(a->ep, parts, NULL, 3, B, out));
        OK(fi_recv(b->ep, in, LARGE, NULL, A, in));
        CHECK(EXPECT(b, in, 0).len == len && has_arrived(len));
        EXPECT(a, out, 0);
    }
}

static void matching_by_kind_source_and_mask(void) {
    open_all((options){0});
    char untagged = 0, from_c = 0, masked = 0;
    OK(fi_recv(b->ep, &untagged, 1, NULL, ANY, &untagged));
    OK(fi_trecv(b->ep, &from_c, 1, NULL, C, 0, ~0ULL, &from_c));
    OK(fi_trecv(b->ep, &masked, 1, NULL, ANY, 0x10, 0xf, &masked));
    RETRY(fi_tinject(a->ep, "x", 1, B, 0));
    RETRY(fi_tinjectdata(a->ep, "m", 1, 3, B, 0x1c));
    EQUAL(EXPECT(b, &masked, 0).tag, 0x1c);
    RETRY(fi_injectdata(c->ep, "u", 1, 4, B));
    EQUAL(EXPECT(b, &untagged, 0).data, 4);
    RETRY(fi_tinject(c->ep, "c", 1, B, 0));
    EXPECT(b, &from_c, 0);
    CHECK(untagged == 'u' && from_c == 'c' && masked == 'm');
    CHECK(is_quiet(a) && is_quiet(c));
}

static void the_source_is_ignored_without_directed_receive(void) {
    open_all((options){.caps = FI_TAGGED});
    EQUAL(a->info->caps & (FI_DIRECTED_RECV | FI_MSG), 0);
    OK(fi_trecv(b->ep, in, 1, NULL, C, 1, 0, in));
    RETRY(fi_tinject(a->ep, out, 1, B, 1));
    EXPECT(b, in, 0);
}

static void truncation(void) {
    memset(in, 0, sizeof in);
    open_all((options){0});
    EACH_SIZE(len) {
        if (len == 0) continue;
        OK(fi_trecv(b->ep, in, len / 2, NULL, A, 3, 0, in));
        OK(fi_tsenddata(a->ep, out, len, NULL, 9, B, 3, out));
        struct fi_cq_err_entry got = EXPECT(b, in, FI_ETRUNC);
        CHECK(got.len == len / 2 && got.olen == len - len / 2 && got.data == 9 && got.tag == 3);
        CHECK(in[len / 2] == 0 && has_arrived(len / 2));
        CHECK(strstr(fi_cq_strerror(b->cq, got.prov_errno, got.err_data, NULL, 0), "longer"));
        EXPECT(a, out, 0);
    }
}

/* Over a link that exists, and with no progress at the receiver. */
static void send_byte(char byte, uint64_t tag) {
    ssize_t code;
    while ((code = fi_tinjectdata(a->ep, &byte, 1, 7, B, tag)) == -FI_EAGAIN) fi_cq_read(a->cq, NULL, 0);
    OK(code);
}

static void post_byte(char *byte, uint64_t tag) { OK(fi_trecv(b->ep, byte, 1, NULL, A, tag, 0, byte)); }

static void short_receives_in_turn(void) {
    open_all((options){0});
    make_link(a, b);
    char got[200];
    for (int count = 1; count <= 200; count += count < 4 ? 1 : 49) {
        uint64_t before = fi_cntr_read(b->received);
        for (int i = 0; i < count; i++) post_byte(got + i, i);
        for (int i = 0; i < count; i++) send_byte((char)(count + i), i);
        for (int i = 0; i < count;) {
            struct fi_cq_tagged_entry entries[4] = {[3].len = 99};
            ssize_t taken = fi_cq_read(b->cq, entries, 3);
            CHECK(entries[3].len == 99 && (taken > 0 || taken == -FI_EAGAIN));
            for (struct fi_cq_tagged_entry *it = entries; it - entries < taken; it++, i++) {
                CHECK(it->op_context == got + i && it->buf == got + i && got[i] == (char)(count + i));
                CHECK(it->len == 1 && it->tag == (uint64_t)i && it->data == 7);
                EQUAL(it->flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
            }
        }
        EQUAL(fi_cntr_read(b->received) - before, count);
    }
}

static void a_short_receive_keeps_its_place(void) {
    open_all((options){0});
    make_link(a, b);
    char first, second;

    /* Before a long receive, and after one. */
    post_byte(&first, 1);
    OK(fi_trecv(b->ep, in, LARGE, NULL, A, 1, 0, in));
    post_byte(&second, 1);
    for (char byte = 1; byte <= 3; byte++) send_byte(byte, 1);
    EXPECT(b, &first, 0), EXPECT(b, in, 0), EXPECT(b, &second, 0);
    CHECK(first == 1 && in[0] == 2 && second == 3);

    /* Before a peek. */
    send_byte(4, 1);
    CHECK(is_quiet(b));
    post_byte(&first, 1);
    OK(tagged_call(fi_trecvmsg, b, NULL, 0, A, 1, in, FI_PEEK));
    struct fi_cq_err_entry one = next(b), other = next(b);
    CHECK((one.op_context == in ? one : other).err == FI_ENOMSG && first == 4);

    /* A message that is stored comes before one that is still on its way. */
    send_byte(5, 1);
    CHECK(is_quiet(b));
    send_byte(6, 1);
    post_byte(&first, 1), post_byte(&second, 1);
    EXPECT(b, &first, 0), EXPECT(b, &second, 0);
    CHECK(first == 5 && second == 6);

    /* It does not hold up a later one. */
    post_byte(&first, 1), post_byte(&second, 2);
    send_byte(7, 2);
    EXPECT(b, &second, 0);
    send_byte(8, 1);
    EXPECT(b, &first, 0);
    CHECK(first == 8 && second == 7);

    /* Cancelled, it leaves its message to the next. */
    post_byte(&first, 1), post_byte(&second, 1);
    OK(fi_cancel(&b->ep->fid, &first));
    send_byte(9, 1);
    EXPECT(b, &first, FI_ECANCELED), EXPECT(b, &second, 0);
    CHECK(first == 8 && second == 9);

    post_byte(&first, 1);
    RETRY(fi_tinjectdata(a->ep, "ab", 2, 7, B, 1));
    CHECK(EXPECT(b, &first, FI_ETRUNC).olen == 1 && first == 'a');
}

static struct fi_cq_err_entry peek_until_found(uint64_t tag, void *context, uint64_t flags) {
    for (;; progress()) {
        OK(tagged_call(fi_trecvmsg, b, NULL, 0, A, tag, context, FI_PEEK | flags));
        struct fi_cq_err_entry seen = next(b);
        CHECK(seen.op_context == context);
        if (!seen.err) return seen;
        EQUAL(seen.err, FI_ENOMSG);
    }
}

static void peek_claim_and_discard(void) {
    open_all((options){0});
    struct fi_context claim;
    EACH_SIZE(len) {
        for (int data = 0; data < 3; data++) OK(fi_tsenddata(a->ep, out, len, NULL, data, B, 8, out));
        struct fi_cq_err_entry seen = peek_until_found(8, &claim, 0);
        CHECK(seen.len == len && seen.tag == 8 && seen.data == 0 && seen.flags & FI_REMOTE_CQ_DATA);
        EQUAL(peek_until_found(8, &claim, FI_CLAIM).data, 0);
        EQUAL(peek_until_found(8, NULL, FI_DISCARD).data, 1);
        OK(tagged_call(fi_trecvmsg, b, in, LARGE, 12345, 0, &claim, FI_CLAIM));
        CHECK(EXPECT(b, &claim, 0).len == len && has_arrived(len));
        EQUAL(tagged_call(fi_trecvmsg, b, in, LARGE, A, 0, &claim, FI_CLAIM), -FI_EINVAL);
        EQUAL(peek_until_found(8, &claim, FI_CLAIM).data, 2);
        OK(tagged_call(fi_trecvmsg, b, NULL, 0, A, 0, &claim, FI_CLAIM | FI_DISCARD));
        seen = EXPECT(b, &claim, 0);
        CHECK(seen.len == len && seen.tag == 8 && seen.data == 2 && seen.flags & FI_REMOTE_CQ_DATA);
        for (int sent = 0; sent < 3; sent++) EXPECT(a, out, 0);
        OK(tagged_call(fi_trecvmsg, b, NULL, 0, ANY, 8, &claim, FI_PEEK));
        EXPECT(b, &claim, FI_ENOMSG);
    }
}

static void cancelling(void) {
    open_all((options){0});
    char first = 0, second = 0;
    OK(fi_trecv(b->ep, &first, 1, NULL, ANY, 1, 0, &first));
    OK(fi_trecv(b->ep, &second, 1, NULL, ANY, 1, 0, &second));
    OK(fi_cancel(&b->ep->fid, &first));
    EQUAL(EXPECT(b, &first, FI_ECANCELED).flags, FI_RECV | FI_TAGGED);
    OK(fi_tsend(a->ep, out, LARGE, NULL, B, 1, out));
    OK(fi_cancel(&a->ep->fid, out));
    EXPECT(a, out, FI_ECANCELED);
    RETRY(fi_tinject(a->ep, "s", 1, B, 1));
    EXPECT(b, &second, 0);
    OK(fi_cancel(&b->ep->fid, &second));
    CHECK(first == 0 && second == 's' && is_quiet(b));
}

static void post_multiple(char *buffer, size_t len) {
    struct iovec iov = {buffer, len};
    OK(fi_recvmsg(b->ep, &(struct fi_msg){&iov, NULL, 1, ANY, buffer, 0}, FI_MULTI_RECV));
}

static void multi_receive(void) {
    open_all((options){0});
    size_t least = 100, len = sizeof least;
    OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, len));
    least = 0;
    OK(fi_getopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, &len));
    EQUAL(least, 100);
    char first[350], plain[100], second[1000], unused[1000];
    post_multiple(first, sizeof first);
    OK(fi_recv(b->ep, plain, sizeof plain, NULL, ANY, plain));
    post_multiple(second, sizeof second);
    post_multiple(unused, sizeof unused);
    for (int i = 0; i < 6; i++) RETRY(fi_inject(a->ep, out + i, 100, B));
    char *owners[] = {first, first, first, plain, second, second};
    char *places[] = {first, first + 100, first + 200, plain, second, second + 100};
    for (int i = 0; i < 6; i++) {
        struct fi_cq_err_entry got = EXPECT(b, owners[i], 0);
        CHECK(got.buf == places[i] && got.len == 100 && !memcmp(places[i], out + i, 100));
        EQUAL(got.flags, FI_RECV | FI_MSG | (i == 2 ? FI_MULTI_RECV : 0));
    }
    OK(fi_cancel(&b->ep->fid, unused));
    CHECK(EXPECT(b, unused, FI_ECANCELED).flags & FI_MULTI_RECV);
    OK(fi_cancel(&b->ep->fid, second));
    CHECK(EXPECT(b, second, FI_ECANCELED).flags & FI_MULTI_RECV);
    RETRY(fi_inject(a->ep, out, 1, B));
    CHECK(is_quiet(b));
}

static void selective_completion_and_counters(void) {
    open_all((options){.bind_flags = FI_SELECTIVE_COMPLETION});
    EACH_SIZE(len) {
        OK(fi_tsend(a->ep, out, len, NULL, B, 1, out));
        OK(fi_trecv(b->ep, in, len, NULL, A, 1, 0, in));
        while (fi_cntr_read(a->sent) <= at || fi_cntr_read(b->received) <= at) progress();
        CHECK(has_arrived(len) && is_quiet(a) && is_quiet(b));
    }
    OK(fi_cntr_set(a->sent, 10));
    OK(fi_cntr_add(a->sent, 5));
    OK(tagged_call(fi_tsendmsg, a, out, 2, B, 1, out, FI_COMPLETION));
    EXPECT(a, out, 0);
    RETRY(fi_tinject(a->ep, out, 2, B, 2));
    OK(fi_cntr_wait(a->sent, 17, -1));
    EQUAL(fi_cntr_wait(a->sent, 18, 5), -FI_ETIMEDOUT);
    /* A failure has an entry, though none was asked for. */
    OK(fi_trecv(b->ep, in, 1, NULL, A, 1, 0, in));
    EQUAL(fi_cntr_wait(b->received, 100, -1), -FI_EAVAIL);
    EXPECT(b, in, FI_ETRUNC);
    EQUAL(fi_cntr_readerr(b->received), 1);
    uint64_t flags = FI_RECV | FI_COMPLETION;
    OK(fi_control(&b->ep->fid, FI_SETOPSFLAG, &flags));
    OK(fi_trecv(b->ep, in, 2, NULL, A, 2, 0, in));
    EXPECT(b, in, 0);
}

static void delivery_complete_waits_for_the_peer(void) {
    open_all((options){0});
    make_link(a, b);
    char byte = 'd';
    OK(tagged_call(fi_tsendmsg, a, &byte, 1, B, 1, out, FI_DELIVERY_COMPLETE | FI_INJECT));
    byte = 0;
    CHECK(is_quiet(a));
    OK(fi_trecv(b->ep, in, 1, NULL, A, 1, 0, in));
    EXPECT(a, out, 0);
    EQUAL(in[0], 'd');
}

/* Shared memory is the peer's at once. Over a network, the peer has to say that it has it. */
static void transmit_complete_waits_for_a_network(void) {
    open_all((options){0});
    make_link(a, b);
    for (int round = 0; round < 3; round++) {
        uint64_t flags = FI_TRANSMIT_COMPLETE | (round == 1 ? FI_INJECT : 0);
        OK(tagged_call(fi_tsendmsg, a, out, 100, B, 1, out, flags));
        for (int poll = 0; poll < 1000; poll++) fi_cq_read(a->cq, NULL, 0);
        EQUAL(fi_cq_read(a->cq, NULL, 0), getenv("SPINWIRE_TRANSPORTS") ? -FI_EAGAIN : 0);
        if (round == 2) close_node(b);
        EQUAL(EXPECT(a, out, 0).flags, FI_SEND | FI_TAGGED);
    }
}

static void events_that_the_caller_writes(void) {
    open_node(a, (options){0});
    struct fid_eq *queue;
    uint32_t event = 0;
    OK(fi_eq_open(a->fabric, &(struct fi_eq_attr){.flags = FI_WRITE}, &queue, NULL));
    OK(fi_domain_bind(a->domain, &queue->fid, 0));
    EQUAL(fi_eq_sread(queue, &event, in, 100, 1, 0), -FI_EAGAIN);
    EQUAL(fi_eq_write(queue, FI_NOTIFY + 7, out, 24, 0), 24);
    EQUAL(fi_eq_write(queue, FI_NOTIFY, out, 8, 0), 8);
    EQUAL(fi_eq_read(queue, &event, in, 23, 0), -FI_ETOOSMALL);
    EQUAL(fi_eq_read(queue, &event, in, 100, FI_PEEK), 24);
    EQUAL(fi_eq_sread(queue, &event, in, 100, -1, 0), 24);
    CHECK(event == FI_NOTIFY + 7 && has_arrived(24));
    EQUAL(fi_eq_read(queue, &event, in, 100, 0), 8);
    EQUAL(fi_eq_read(queue, &event, in, 100, 0), -FI_EAGAIN);
    OK(fi_close(&queue->fid));
}

/* Intel MPI starts with this. */
static void any_version_is_answered(void) {
    struct fi_info *info, *again;
    OK(fi_getinfo(FI_VERSION(0, 0), NULL, NULL, 0, NULL, &info));
    CHECK(info->caps & FI_RMA && info->domain_attr->mr_mode == FI_MR_SCALABLE);
    CHECK(info->src_addr && info->src_addrlen == FI_NAME_MAX);
    OK(fi_getinfo(API, NULL, NULL, 0, info, &again));
    fi_freeinfo(info);
    fi_freeinfo(again);
}

static void a_node_and_a_service_name_a_peer(void) {
    struct sockaddr_in free = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    OK(bind(probe, (struct sockaddr *)&free, sizeof free));
    OK(getsockname(probe, (struct sockaddr *)&free, &(socklen_t){sizeof free}));
    close(probe);
    char port[8];
    snprintf(port, sizeof port, "%d", ntohs(free.sin_port));
    struct fi_info *hints = new_hints(), *info;
    EQUAL(fi_getinfo(API, "127.0.0.1", port, 0, hints, &info), -FI_ENODATA);
    setenv("SPINWIRE_KEY", "sixteen letters or more", 1);
    open_node(b, (options){.host = "127.0.0.1", .port = port});
    open_node(a, (options){0});
    open_node(c, (options){0});
    OK(fi_getinfo(API, "127.0.0.1", port, 0, hints, &info));
    fi_addr_t server = introduce(a, info->dest_addr);
    RETRY(fi_tinject(a->ep, out, 10, server, 1));
    EQUAL(fi_av_insertsvc(c->av, "127.0.0.1", "no port", &server, 0, NULL), 0);
    EQUAL(fi_av_insertsvc(c->av, "127.0.0.1", port, &server, 0, NULL), 1);
    RETRY(fi_tinject(c->ep, out, 10, server, 1));
    for (int client = 0; client < 2; client++) {
        OK(fi_trecv(b->ep, in, 10, NULL, ANY, 1, 0, in));
        CHECK(EXPECT(b, in, 0).len == 10 && has_arrived(10));
    }
    unsetenv("SPINWIRE_KEY");
    fi_freeinfo(hints);
    fi_freeinfo(info);
}

static void shorter_formats(void) {
    const size_t words[] = {[FI_CQ_FORMAT_CONTEXT] = 1, [FI_CQ_FORMAT_MSG] = 3, [FI_CQ_FORMAT_DATA] = 5};
    for (int format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_DATA; format++) {
        open_all((options){.format = format});
        for (int i = 0; i < 2; i++) {
            OK(fi_recv(b->ep, in + i, 1, NULL, ANY, in + i));
            RETRY(fi_inject(a->ep, out, 1, B));
        }
        while (fi_cntr_read(b->received) < 2) progress();
        void *entries[12] = {0};
        EQUAL(fi_cq_read(b->cq, entries, 2), 2);
        CHECK(entries[0] == in && entries[words[format]] == in + 1 && !entries[2 * words[format]]);
        close_all();
    }
}

static void address_vectors(void) {
    for (int type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
        open_all((options){.av_type = type});
        char name[2][FI_NAME_MAX] = {"no name"}, text[200];
        size_t len = 0;
        EQUAL(fi_getname(&a->ep->fid, NULL, &len), -FI_ETOOSMALL);
        EQUAL(len, FI_NAME_MAX);
        OK(fi_av_lookup(a->av, B, name[1], &len));
        OK(memcmp(name[1], b->name, len));
        len = sizeof text;
        CHECK(strstr(fi_av_straddr(a->av, b->name, text, &len), "key hidden"));
        fi_addr_t found[2] = {B};
        OK(fi_av_remove(a->av, found, 1, 0));
        EQUAL(fi_tinject(a->ep, out, 1, B, 0), -FI_EINVAL);
        int errors[2];
        EQUAL(fi_av_insert(a->av, name, 2, found, FI_SYNC_ERR, errors), 1);
        CHECK(found[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL && found[1] == B && !errors[1]);
        make_link(a, b);
        close_all();
    }
}

static void what_is_not_offered_is_refused(void) {
    open_all((options){0});
    struct fid_cq *queue;
    struct fid_ep *scalable;
    EQUAL(fi_write(a->ep, out, 1, NULL, B, 0, 0, NULL), -FI_ENOSYS);
    EQUAL(fi_scalable_ep(a->domain, a->info, &scalable, NULL), -FI_ENOSYS);
    EQUAL(fi_cq_open(a->domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &queue, NULL),
          -FI_ENOSYS);
    EQUAL(tagged_call(fi_tsendmsg, a, out, 1, B, 1, out, FI_FENCE), -FI_EBADFLAGS);
    EQUAL(fi_tinject(a->ep, out, a->info->tx_attr->inject_size + 1, B, 0), -FI_EMSGSIZE);
    EQUAL(fi_trecv(a->ep, in, 1, NULL, 77, 0, 0, in), -FI_EINVAL);
    struct fid *in_use[] = {&a->cq->fid, &a->av->fid, &a->sent->fid, &a->domain->fid};
    for (int i = 0; i < 4; i++) EQUAL(fi_close(in_use[i]), -FI_EBUSY);
    struct fid_mr *region;
    OK(fi_mr_reg(a->domain, out, LARGE, FI_SEND, 0, 7, 0, &region, NULL));
    EQUAL(fi_mr_key(region), 7);
    OK(fi_close(&region->fid));
}

int main(void) {
    for (size_t i = 0; i < LARGE; i++) out[i] = (char)(1 + i * 31 % 251);
    RUN(messages_with_and_without_tags_and_data);
    RUN(vectors);
    RUN(matching_by_kind_source_and_mask);
    RUN(the_source_is_ignored_without_directed_receive);
    RUN(truncation);
    RUN(short_receives_in_turn);
    RUN(a_short_receive_keeps_its_place);
    RUN(peek_claim_and_discard);
    RUN(cancelling);
    RUN(multi_receive);
    RUN(selective_completion_and_counters);
    RUN(delivery_complete_waits_for_the_peer);
    RUN(transmit_complete_waits_for_a_network);
    RUN(events_that_the_caller_writes);
    RUN(any_version_is_answered);
    RUN(a_node_and_a_service_name_a_peer);
    RUN(shorter_formats);
    RUN(address_vectors);
    RUN(what_is_not_offered_is_refused);
}
