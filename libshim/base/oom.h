/* The kernel's choice of a victim when RAM runs out. The caller does the locking. */
#ifndef GB_OOM_H
#define GB_OOM_H

#include "base/util.h"

/*
 * The kernel charges the driver's pages to no process, and would kill the largest that it can see.
 * This raises oom_score_adj by what @unseen bytes would have scored, and lowers it as they go.
 */
void gb_oom_account(size_t unseen);

#endif
