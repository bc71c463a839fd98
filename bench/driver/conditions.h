/* Conditions that a case is measured under. */
#ifndef CONDITIONS_H
#define CONDITIONS_H

/* Every rank calls both. Ranks from 2 on link to ranks 0 and 1, and then sleep outside the library
 * until rank 0 wakes them. */
void put_others_to_sleep(void);
void wake_others(void);

/* Has process_vm_readv and process_vm_writev fail, as a container's seccomp filter may. */
void deny_single_copy(void);

#endif
