#include "disk/readers.h"

#include <stdlib.h>

#include "base/thread.h"
#include "disk/store.h"

static void *serve(void *data)
{
	struct gb_reader *reader = data;
	struct gb_readers *all = reader->all;

	pthread_setname_np(pthread_self(), "greenboost-disk");
	pthread_mutex_lock(&all->lock);
	while (!all->stopping) {
		size_t job = all->taken;

		if (job == all->jobs) {
			pthread_cond_wait(&all->work, &all->lock);
			continue;
		}
		all->taken++;
		pthread_mutex_unlock(&all->lock);
		all->run(all->data, job, reader->buffer);
		pthread_mutex_lock(&all->lock);
		if (++all->done == all->jobs)
			pthread_cond_signal(&all->idle);
	}
	pthread_mutex_unlock(&all->lock);
	return NULL;
}

static bool add_reader(struct gb_readers *readers)
{
	struct gb_reader *reader = &readers->each[readers->count];

	reader->all = readers;
	reader->buffer = aligned_alloc(GB_SECTOR, GB_READ_BUFFER);
	if (reader->buffer && !gb_spawn(&reader->thread, serve, reader))
		return ++readers->count;
	free(reader->buffer);
	return false;
}

bool gb_readers_start(struct gb_readers *readers, void (*run)(void *data, size_t job, void *buffer),
		      void *data)
{
	*readers = (struct gb_readers){ run, data, .lock = PTHREAD_MUTEX_INITIALIZER,
					.work = PTHREAD_COND_INITIALIZER,
					.idle = PTHREAD_COND_INITIALIZER };
	while (readers->count < GB_READERS && add_reader(readers))
		;
	return readers->count;
}

void gb_readers_stop(struct gb_readers *readers)
{
	pthread_mutex_lock(&readers->lock);
	readers->stopping = true;
	pthread_cond_broadcast(&readers->work);
	pthread_mutex_unlock(&readers->lock);
	for (size_t i = 0; i < readers->count; i++) {
		pthread_join(readers->each[i].thread, NULL);
		free(readers->each[i].buffer);
	}
}

void gb_readers_begin(struct gb_readers *readers, size_t jobs)
{
	pthread_mutex_lock(&readers->lock);
	readers->jobs = jobs;
	readers->taken = readers->done = 0;
	for (size_t i = 0; i < min_size(jobs, readers->count); i++)
		pthread_cond_signal(&readers->work);
	pthread_mutex_unlock(&readers->lock);
}

void gb_readers_wait(struct gb_readers *readers)
{
	pthread_mutex_lock(&readers->lock);
	while (readers->done != readers->jobs)
		pthread_cond_wait(&readers->idle, &readers->lock);
	pthread_mutex_unlock(&readers->lock);
}
