/*
 * The shim's locks, and the order in which a thread may take them. A build with GB_CHECK_LOCKS, as
 * each sanitizer build is, aborts at the first lock that is taken out of order, and in a function
 * whose caller lacks the lock that it needs. The check costs other builds nothing.
 */
#ifndef GB_LOCK_H
#define GB_LOCK_H

#include <pthread.h>

#include "base/util.h"

/* A thread may wait only for a lock that comes after all those that it holds. */
enum gb_lock_rank {
	GB_RANK_OPERANDS, /* the buffer for a library call's inputs, for the whole of that call */
	GB_RANK_CORE,	  /* gb_core_lock */
	GB_RANK_GATE,	  /* the gate, whether the thread is inside it or has closed it */
	GB_RANK_ACCEL,	  /* the fast path's state on one GPU */
	GB_RANK_LEAF,	  /* one table each, with no other lock taken under it */
};

struct gb_lock {
	pthread_mutex_t mutex;
	enum gb_lock_rank rank;
};

#define GB_LOCK_INIT(rank)                      \
	{                                       \
		PTHREAD_MUTEX_INITIALIZER, rank \
	}

#ifndef GB_CHECK_LOCKS
#define GB_CHECK_LOCKS 0
#endif

/* A bit for each rank that this thread holds. It stays 0 unless locks are checked. */
extern _Thread_local unsigned int gb_ranks_held;

/* Says on stderr that the lock of @rank @is_wrong in some way, and aborts. */
__attribute__((noreturn)) void gb_lock_misused(enum gb_lock_rank rank, const char *is_wrong);

static inline void gb_rank_awaited(enum gb_lock_rank rank)
{
	if (GB_CHECK_LOCKS && gb_ranks_held >> rank)
		gb_lock_misused(rank, "is taken out of order");
}

static inline void gb_rank_taken(enum gb_lock_rank rank)
{
	if (GB_CHECK_LOCKS)
		gb_ranks_held |= 1U << rank;
}

static inline void gb_rank_dropped(enum gb_lock_rank rank)
{
	if (GB_CHECK_LOCKS)
		gb_ranks_held &= ~(1U << rank);
}

static inline void gb_assert_held(enum gb_lock_rank rank)
{
	if (GB_CHECK_LOCKS && !(gb_ranks_held >> rank & 1))
		gb_lock_misused(rank, "is not held");
}

static inline void gb_lock(struct gb_lock *lock)
{
	gb_rank_awaited(lock->rank);
	pthread_mutex_lock(&lock->mutex);
	gb_rank_taken(lock->rank);
}

/* This never waits, so it may be called out of order. */
static inline bool gb_trylock(struct gb_lock *lock)
{
	if (pthread_mutex_trylock(&lock->mutex))
		return false;
	gb_rank_taken(lock->rank);
	return true;
}

static inline void gb_unlock(struct gb_lock *lock)
{
	gb_rank_dropped(lock->rank);
	pthread_mutex_unlock(&lock->mutex);
}

#endif
