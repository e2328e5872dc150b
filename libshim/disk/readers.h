/* Threads that keep several reads in flight. Jobs count up from 0. One caller at a time. */
#ifndef GB_READERS_H
#define GB_READERS_H

#include <pthread.h>

#include "base/util.h"

#define GB_READERS 16

struct gb_reader {
	struct gb_readers *all;
	pthread_t thread;
	void *buffer; /* of GB_READ_BUFFER bytes */
	size_t job;   /* that it runs, or SIZE_MAX; under the lock */
};

struct gb_readers {
	void (*run)(void *data, size_t job, void *buffer);
	void *data;
	char *buffers; /* of them all */
	struct gb_reader each[GB_READERS];
	size_t count;
	size_t ended; /* the caller's own: all jobs before this one are known to have ended */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t work, progress;
	size_t jobs, taken, awaited;
	bool stopping;
};

/* On failure nothing is left to stop. */
bool gb_readers_start(struct gb_readers *readers, void (*run)(void *data, size_t job, void *buffer),
		      void *data);
void gb_readers_stop(struct gb_readers *readers);

/* Has the jobs before @end run. */
void gb_readers_queue(struct gb_readers *readers, size_t end);
/* The jobs before this one have ended. */
size_t gb_readers_ended(struct gb_readers *readers);
/* Returns when those before @end, which are queued, have ended. Later ones go on. */
void gb_readers_wait(struct gb_readers *readers, size_t end);

#endif
