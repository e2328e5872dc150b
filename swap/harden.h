/* A server that needs memory in order to free memory hangs the machine. These see that it does not.
 */
#ifndef GB_SWAP_HARDEN_H
#define GB_SWAP_HARDEN_H

/*
 * Before CUDA starts its threads, which inherit this. Each returns NULL, or the step that failed,
 * with errno set.
 */
const char *gb_harden_threads(void);

/* Once all that is needed is mapped. */
const char *gb_harden_memory(void);

/* For a server whose end would lose pages: only its last device's going, or SIGKILL, ends it. */
void gb_outlive_the_caller(void);

#endif
