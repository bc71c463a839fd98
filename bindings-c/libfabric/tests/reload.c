/* MPI libraries load and unload libfabric with their components, and the provider may outlast it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>

#include "rig.h"

int main(int argc, char **argv) {
    CHECK(argc == 2 && dlopen(argv[1], RTLD_NOW));
    for (int round = 0; round < 2; round++) {
        void *library = dlopen("libfabric.so.1", RTLD_NOW);
        CHECK(library);
        typeof(fi_getinfo) *getinfo = dlsym(library, "fi_getinfo");
        typeof(fi_freeinfo) *freeinfo = dlsym(library, "fi_freeinfo");
        struct fi_info *info;
        OK(getinfo(API, NULL, NULL, 0, NULL, &info));
        OK(strcmp(info->fabric_attr->prov_name, "spinwire"));
        freeinfo(info);
        OK(dlclose(library));
        /* Take its place, which proves that it has gone, and makes it come back elsewhere. */
        void *page = (void *)((uintptr_t)getinfo & ~(uintptr_t)0xffff);
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
        CHECK(round > 0 || mmap(page, 0x10000, PROT_NONE, flags, -1, 0) == page);
    }
}
