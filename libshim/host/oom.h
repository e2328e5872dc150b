/* The kernel's choice of a victim when RAM runs out. */
#ifndef GB_OOM_H
#define GB_OOM_H

#include "base/util.h"

/*
 * The kernel charges the driver's pages to no process, and would kill the largest that it can see.
 * This raises oom_score_adj by what @unseen bytes would have scored, and lowers it as they go. The
 * caller does the locking.
 */
void gb_oom_account(size_t unseen);

/*
 * Around the start of another program, which inherits the score but not the pages. The second
 * undoes the first, if that has returned true. They take no lock and change no variable, so they
 * are safe in a signal handler and after vfork.
 */
bool gb_oom_lower(void);
void gb_oom_raise_again(void);

#endif
