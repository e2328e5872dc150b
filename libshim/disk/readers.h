/* Threads that keep several reads in flight. One caller at a time, with one batch at a time. */
#ifndef GB_READERS_H
#define GB_READERS_H

#include <pthread.h>

#include "base/util.h"

#define GB_READERS 16

struct gb_reader {
	struct gb_readers *all;
	pthread_t thread;
	void *buffer; /* of GB_READ_BUFFER bytes */
};

struct gb_readers {
	void (*run)(void *data, size_t job, void *buffer);
	void *data;
	struct gb_reader each[GB_READERS];
	size_t count;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t work, idle;
	size_t jobs, taken, done;
	bool stopping;
};

/* On failure nothing is left to stop. */
bool gb_readers_start(struct gb_readers *readers, void (*run)(void *data, size_t job, void *buffer),
		      void *data);
void gb_readers_stop(struct gb_readers *readers);

/* Has each job from 0 up to @jobs run. The last batch has been waited for. */
void gb_readers_begin(struct gb_readers *readers, size_t jobs);
void gb_readers_wait(struct gb_readers *readers);

#endif
