/* A host may move virtual CPUs between cores that share a cache and cores that do not, which changes
 * every library's times severalfold. With DRIVER_CORES set to "near" or "far", ranks 0 and 1 bounce
 * a cache line of their own to tell which it is, and so are timed in only one of the two. */
#ifndef PLACEMENT_H
#define PLACEMENT_H

#ifdef __cplusplus
extern "C"
#endif
/* Both ranks call it. It waits until the cores are as wanted. The result is 1 if they were already,
 * 0 if not, and -1, with a message, if they never are. */
int await_placement(int rank);

#endif
