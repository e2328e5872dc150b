#include "core/gate.h"

#include <pthread.h>
#include <stdatomic.h>

/* Prefers the writer: threads that launch back to back would otherwise starve a move. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
/* A hook can be re-entered, by a profiler's callback for one, and this lock does not nest. */
static _Thread_local unsigned int depth;

static atomic_uint captures;
static atomic_ulong epoch;

void gb_gate_enter(void)
{
	if (!depth++)
		pthread_rwlock_rdlock(&gate);
}

void gb_gate_leave(void)
{
	if (!--depth)
		pthread_rwlock_unlock(&gate);
}

void gb_gate_close(void)
{
	pthread_rwlock_wrlock(&gate);
	depth++;
}

void gb_gate_open(void)
{
	gb_gate_leave();
}

void gb_capture_began(void)
{
	captures++;
}

void gb_capture_ended(void)
{
	unsigned int open = captures;

	/* The capture may have begun through an entry point that is not hooked. */
	while (open && !atomic_compare_exchange_weak(&captures, &open, open - 1))
		;
	if (open <= 1)
		epoch++;
}

bool gb_any_capture_open(void)
{
	return captures;
}

unsigned long gb_capture_epoch(void)
{
	return epoch;
}
