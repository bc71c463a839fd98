/* Prints how many epoll sets can be stacked on a provider's wait descriptor, or -1 if it has none.
 * An event loop needs three: two of spinwire's, and its own. */
#include <assert.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

int main(int argc, char **argv) {
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;
    struct fid_av *av;
    struct fid_ep *ep;
    assert(argc == 2);
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(argv[1]);
    assert(!fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
    assert(!fi_fabric(info->fabric_attr, &fabric, NULL) && !fi_domain(fabric, info, &domain, NULL));
    assert(!fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &cq, NULL));
    assert(!fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    assert(!fi_endpoint(domain, info, &ep, NULL) && !fi_ep_bind(ep, &av->fid, 0));
    assert(!fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV) && !fi_enable(ep));

    int fd, depth = -1;
    for (int failed = fi_control(&cq->fid, FI_GETWAIT, &fd); !failed; depth++) {
        int outer = epoll_create1(0);
        failed = epoll_ctl(outer, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN});
        fd = outer;
    }
    printf("%d\n", depth);
}
