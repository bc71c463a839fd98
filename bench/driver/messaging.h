/* The few calls that the cases need. A header in libraries/ supplies them, and any failure is fatal.
 * With -DWITH_LOANS it also supplies begin_send, end_send, begin_receive and end_receive. One that defines
 * HAS_WINDOWS supplies what one_sided.c needs, HAS_COLUMNS what strided.c does, and HAS_COLLECTIVES what
 * collectives.c and heat.c do. HAS_SUMS stands for meet_all and sum_on_all alone. */
#ifndef MESSAGING_H
#define MESSAGING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* Which messages a posted receive takes. */
typedef enum { EXACT, FROM_ANY_SOURCE } matching;

/* Every call is to or from `peer`. */
extern int own_rank, job_size, peer;

#if defined(WITH_MPI)
#include "libraries/mpi.h"
#elif defined(WITH_ICEORYX2)
#include "libraries/iceoryx2.h"
#elif defined(WITH_NO_LIBRARY)
#include "libraries/bare.h"
#elif defined(__cplusplus)
#include "libraries/spinwire_cpp.h"
#else
#define WITH_SPINWIRE_C
#include "libraries/spinwire_c.h"
#endif

#endif
