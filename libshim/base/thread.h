/* The shim's threads in someone else's process. */
#ifndef GB_THREAD_H
#define GB_THREAD_H

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "base/util.h"

/* A signal meant for the program must find one of its threads. A fault cannot be blocked. */
static inline int gb_spawn(pthread_t *thread, void *(*run)(void *), void *arg)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
	sigset_t blocked, before;
	int err;

	sigfillset(&blocked);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_BLOCK, &blocked, &before);
	err = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err;
}

/* How many processors this thread may run on. */
static inline size_t gb_processors(void)
{
	cpu_set_t set;

	if (sched_getaffinity(0, sizeof(set), &set))
		return (size_t)sysconf(_SC_NPROCESSORS_ONLN);
	return (size_t)CPU_COUNT(&set);
}

#endif
