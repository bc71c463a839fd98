/* Asks for one thing after another that is not offered, and prints what the log must name. */
#include "rig.h"

#define REFUSED(attribute, value)                                                                  \
    do {                                                                                           \
        struct fi_info *hints = new_hints(), *info;                                                \
        hints->attribute = value;                                                                  \
        EQUAL(fi_getinfo(API, NULL, NULL, 0, hints, &info), -FI_ENODATA);                          \
        fi_freeinfo(hints);                                                                        \
        puts(#attribute);                                                                          \
    } while (0)

int main(void) {
    REFUSED(caps, FI_RMA | FI_RMA_EVENT);
    REFUSED(addr_format, FI_SOCKADDR_IN);
    REFUSED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
    REFUSED(tx_attr->msg_order, FI_ORDER_SAS | FI_ORDER_SAW);
    REFUSED(tx_attr->inject_size, 4097);
    REFUSED(tx_attr->size, 1 << 20);
    REFUSED(tx_attr->iov_limit, 5);
    REFUSED(rx_attr->caps, FI_SOURCE);
    REFUSED(rx_attr->comp_order, FI_ORDER_STRICT);
    REFUSED(rx_attr->iov_limit, 2);
    REFUSED(ep_attr->type, FI_EP_MSG);
    REFUSED(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
    REFUSED(domain_attr->cq_data_size, 8);
    REFUSED(domain_attr->data_progress, FI_PROGRESS_AUTO);
    REFUSED(domain_attr->name, strdup("other"));
}
