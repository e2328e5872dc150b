#include "base/lock.h"

#include <stdio.h>
#include <stdlib.h>

_Thread_local unsigned int gb_ranks_held;

void gb_lock_misused(enum gb_lock_rank rank, const char *is_wrong)
{
	fprintf(stderr, "greenboost: the lock of rank %d %s; the thread holds the ranks %#x\n",
		rank, is_wrong, gb_ranks_held);
	abort();
}
