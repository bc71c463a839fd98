/* Every rank greets rank 0. */
#include <spinwire.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int code) {
    if (code < 0) {
        fprintf(stderr, "hello: %s\n", spw_last_error());
        exit(1);
    }
}

int main(void) {
    const uint64_t tag = 7;
    char text[64];
    spw_endpoint *ep;
    check(spw_init(NULL, &ep));

    if (spw_rank(ep) != 0) {
        int len = snprintf(text, sizeof text, "hello from rank %u", spw_rank(ep));
        check(spw_send(ep, 0, tag, text, (size_t)len, SPW_FOREVER));
    } else {
        for (uint32_t source = 1; source < spw_size(ep); source++) {
            spw_status status;
            check(spw_recv(ep, source, tag, 0, text, sizeof text, SPW_FOREVER, &status));
            printf("%.*s\n", (int)status.len, text);
        }
    }
    check(spw_finalize(ep));
    return 0;
}
