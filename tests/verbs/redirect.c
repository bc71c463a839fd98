/* Preloaded, it gives whoever loads libibverbs the stand-in of driver.c, if SPINWIRE_TEST_DRIVER
 * is set. The stand-in cannot take that name itself, since the real drivers link to it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void *dlopen(const char *name, int flags) {
    void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    const char *driver = getenv("SPINWIRE_TEST_DRIVER");
    int is_wanted = driver && *driver && name && !strcmp(name, "libibverbs.so.1");
    return real(is_wanted ? "/tmp/driver.so" : name, flags);
}
