#include "base/crew.h"

#include "base/clock.h"
#include "base/thread.h"

/* With the caller. The RAM's speed is the limit, so a large machine needs no more. */
#define MOST_THREADS 8
/* In milliseconds. It spans the gaps in a load, which has some thousands of tasks. */
#define LINGER 200

/* It is on its caller's stack. */
struct task {
	void (*work)(void *data, size_t offset, size_t size);
	void *data;
	size_t size, piece;
	size_t taken, done; /* in bytes */
};

/*
 * This guards the rest, and a task's counts. It is never held during work, and no lock is taken
 * under it. A forked child does not come here, because its calls go straight to the driver.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER, finished = PTHREAD_COND_INITIALIZER;
static struct task *current;
static size_t members;
static bool (*chore)(void);
static unsigned long assignments;

/* False if every piece has been taken. */
static bool do_piece(struct task *task)
{
	size_t offset = task->taken, size = min_size(task->piece, task->size - offset);

	if (!size)
		return false;
	task->taken += size;
	pthread_mutex_unlock(&lock);
	task->work(task->data, offset, size);
	pthread_mutex_lock(&lock);
	task->done += size;
	if (task->done == task->size)
		pthread_cond_signal(&finished);
	return true;
}

/* False if there was none to do, and none has been assigned meanwhile. */
static bool do_chore(void)
{
	bool (*assigned)(void) = chore;
	unsigned long before = assignments;
	bool done;

	if (!assigned)
		return false;
	pthread_mutex_unlock(&lock);
	done = assigned();
	pthread_mutex_lock(&lock);
	return done || assignments != before;
}

static bool work_or_wait(void)
{
	unsigned long before = assignments;
	struct timespec limit;

	if ((current && do_piece(current)) || do_chore() || (current && do_piece(current)))
		return true;
	limit = gb_from_now(LINGER);
	return !pthread_cond_timedwait(&posted, &lock, &limit) || assignments != before;
}

static void *serve(void *unused)
{
	pthread_setname_np(pthread_self(), GB_CREW_NAME);
	pthread_mutex_lock(&lock);
	while (work_or_wait())
		;
	members--;
	pthread_mutex_unlock(&lock);
	return unused;
}

/* The caller is one of the @threads. */
static void call_up(size_t threads)
{
	pthread_t thread;

	threads = min_size(min_size(threads, gb_processors()), MOST_THREADS);
	pthread_cond_broadcast(&posted);
	for (; members + 1 < threads && !gb_spawn(&thread, serve, NULL); members++)
		pthread_detach(thread);
}

bool gb_crew_assign(bool (*work)(void))
{
	bool any;

	pthread_mutex_lock(&lock);
	chore = work;
	assignments++;
	call_up(MOST_THREADS);
	any = members;
	pthread_mutex_unlock(&lock);
	return any;
}

void gb_crew_share(void (*work)(void *data, size_t offset, size_t size), void *data, size_t size,
		   size_t piece)
{
	struct task task = { work, data, size, piece, 0, 0 };
	int cancellation;

	/* The wait is a cancellation point, and the crew would be left with a dead stack. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	if (!current && size > piece) {
		current = &task;
		call_up(round_up(size, piece) / piece);
	}
	while (do_piece(&task))
		;
	while (task.done < size)
		pthread_cond_wait(&finished, &lock);
	if (current == &task)
		current = NULL;
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
}
