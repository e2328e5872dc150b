#include "budget/gate.h"

#include "base/lock.h"

/* It prefers the writer, as threads that launch back to back would otherwise starve a move. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
/* A hook can be re-entered, by a profiler's callback for one, and this lock does not nest. */
static _Thread_local unsigned int depth;

void gb_gate_enter(void)
{
	if (depth++)
		return;
	gb_rank_awaited(GB_RANK_GATE);
	pthread_rwlock_rdlock(&gate);
	gb_rank_taken(GB_RANK_GATE);
}

void gb_gate_leave(void)
{
	if (--depth)
		return;
	gb_rank_dropped(GB_RANK_GATE);
	pthread_rwlock_unlock(&gate);
}

bool gb_gate_is_held(void)
{
	return depth;
}

bool gb_gate_close(struct timespec limit)
{
	gb_assert_held(GB_RANK_CORE);
	gb_rank_awaited(GB_RANK_GATE);
	if (pthread_rwlock_timedwrlock(&gate, &limit))
		return false;
	gb_rank_taken(GB_RANK_GATE);
	depth++;
	return true;
}

void gb_gate_open(void)
{
	gb_gate_leave();
}
