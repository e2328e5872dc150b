#include "disk/readers.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/thread.h"
#include "disk/store.h"

static size_t first_unfinished(const struct gb_readers *all)
{
	size_t first = all->taken;

	for (size_t i = 0; i < all->count; i++)
		first = min_size(first, all->each[i].job);
	return first;
}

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
		reader->job = all->taken++;
		pthread_mutex_unlock(&all->lock);
		all->run(all->data, job, reader->buffer);
		pthread_mutex_lock(&all->lock);
		reader->job = SIZE_MAX;
		if (job < all->awaited && first_unfinished(all) >= all->awaited)
			pthread_cond_signal(&all->progress);
	}
	pthread_mutex_unlock(&all->lock);
	return NULL;
}

/*
 * A read into scattered small pages is a list of as many segments, which can more than halve a
 * disk's speed. Without huge pages it still works.
 */
static char *new_buffers(void)
{
	size_t size = round_up(GB_READERS * GB_READ_BUFFER, GB_HUGE_PAGE);
	char *buffers = aligned_alloc(GB_HUGE_PAGE, size);

	if (buffers)
		madvise(buffers, size, MADV_HUGEPAGE);
	return buffers;
}

static bool add_reader(struct gb_readers *readers)
{
	struct gb_reader *reader = &readers->each[readers->count];

	reader->all = readers;
	reader->job = SIZE_MAX;
	reader->buffer = readers->buffers + readers->count * GB_READ_BUFFER;
	return !gb_spawn(&reader->thread, serve, reader) && ++readers->count;
}

bool gb_readers_start(struct gb_readers *readers, void (*run)(void *data, size_t job, void *buffer),
		      void *data)
{
	*readers = (struct gb_readers){ run,
					data,
					new_buffers(),
					.lock = PTHREAD_MUTEX_INITIALIZER,
					.work = PTHREAD_COND_INITIALIZER,
					.progress = PTHREAD_COND_INITIALIZER };
	while (readers->buffers && readers->count < GB_READERS && add_reader(readers))
		;
	if (!readers->count)
		free(readers->buffers);
	return readers->count;
}

void gb_readers_stop(struct gb_readers *readers)
{
	pthread_mutex_lock(&readers->lock);
	readers->stopping = true;
	pthread_cond_broadcast(&readers->work);
	pthread_mutex_unlock(&readers->lock);
	for (size_t i = 0; i < readers->count; i++)
		pthread_join(readers->each[i].thread, NULL);
	free(readers->buffers);
}

void gb_readers_queue(struct gb_readers *readers, size_t end)
{
	pthread_mutex_lock(&readers->lock);
	for (size_t i = 0; i < min_size(end - readers->jobs, readers->count); i++)
		pthread_cond_signal(&readers->work);
	readers->jobs = end;
	pthread_mutex_unlock(&readers->lock);
}

size_t gb_readers_ended(struct gb_readers *readers)
{
	pthread_mutex_lock(&readers->lock);
	readers->ended = first_unfinished(readers);
	pthread_mutex_unlock(&readers->lock);
	return readers->ended;
}

void gb_readers_wait(struct gb_readers *readers, size_t end)
{
	if (readers->ended >= end)
		return;
	pthread_mutex_lock(&readers->lock);
	readers->awaited = end;
	while ((readers->ended = first_unfinished(readers)) < end)
		pthread_cond_wait(&readers->progress, &readers->lock);
	pthread_mutex_unlock(&readers->lock);
}
