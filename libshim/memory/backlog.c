#include "memory/backlog.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/crew.h"
#include "base/log.h"
#include "budget/accounts.h"
#include "disk/pager.h"
#include "disk/source.h"
#include "host/hostmem.h"

/*
 * In milliseconds. After so long without an upload, the engine has left the rest out. The first can
 * be long in coming, as other buffers may be loaded before it.
 */
#define LONGEST_LULL 2000
#define LONGEST_START 60000
#define SMALLEST_PAGE (4 * KiB)

/* The part of an upload, or of a memset to zero, that goes to one extent. */
struct part {
	struct part *next;
	const struct gb_disk_source *file; /* NULL for zeros */
	size_t at, size;
	char *to;
};

/* The work for one extent. One thread does it at a time, so parts arrive in their order. */
struct job {
	char *untouched; /* its pages, until a thread sets out to get them */
	struct part *parts;
	bool busy;
	size_t unannounced; /* bytes of its tensors for which there has been no part */

	/* Of the first part that failed. They belong to the thread that is busy with it. */
	const struct gb_disk_source *bad_file;
	const char *problem;
};

struct gb_backlog {
	LIST_ENTRY(gb_backlog) link;
	struct gb_region *region;
	struct gb_disk_source *files;
	size_t needed; /* the job that was last waited for */
	struct job jobs[];
};

/*
 * This guards the list and the jobs. It is never held during work, and no lock is taken under it.
 * A forked child does not come here, because its calls go straight to the driver.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t job_ended = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, gb_backlog) backlogs;

static struct job *job_of(const struct gb_extent *extent)
{
	return &extent->region->backlog->jobs[extent - extent->region->extents];
}

static bool has_work(const struct job *job)
{
	return job->untouched || job->parts;
}

/* By faults, as madvise would hold a lock that the engine's every mmap has to wait for. */
static void touch(volatile char *pages, size_t size)
{
	for (size_t at = 0; at < size; at += SMALLEST_PAGE)
		pages[at] = 0;
}

static void read_part(struct gb_backlog *backlog, struct job *job, const struct part *part)
{
	job->problem = gb_source_copy(part->file, part->at, part->to, part->size);
	job->bad_file = part->file;
	/* Otherwise the kernel would evict the oldest pages, which are the next to be read. */
	if (!backlog->region->roomy)
		gb_source_forget(part->file, part->at, part->size);
	gb_progress_advance(&backlog->region->tally, part->size);
}

/* Under the lock, which it drops meanwhile. */
static void work_on(struct gb_backlog *backlog, struct job *job)
{
	size_t size = backlog->region->extents[job - backlog->jobs].size;
	struct job taken = *job;

	job->untouched = NULL;
	job->parts = NULL;
	job->busy = true;
	pthread_mutex_unlock(&lock);

	if (taken.untouched) {
		gb_accounts.untouched -= size;
		touch(taken.untouched, size);
	}
	for (struct part *part; (part = taken.parts); free(part)) {
		taken.parts = part->next;
		if (!part->file)
			memset(part->to, 0, part->size);
		else if (!job->problem)
			read_part(backlog, job, part);
	}

	pthread_mutex_lock(&lock);
	job->busy = false;
	pthread_cond_broadcast(&job_ended);
}

/* Layers are in the order of their addresses, so what follows the last wait is needed next. */
static struct job *next_job(struct gb_backlog *backlog)
{
	size_t count = backlog->region->count;

	for (size_t i = 0; i < count; i++) {
		struct job *job = &backlog->jobs[(backlog->needed + i) % count];

		if (has_work(job) && !job->busy)
			return job;
	}
	return NULL;
}

static bool chore(void)
{
	struct gb_backlog *backlog;
	struct job *job = NULL;

	pthread_mutex_lock(&lock);
	for (backlog = LIST_FIRST(&backlogs); backlog && !(job = next_job(backlog));)
		backlog = LIST_NEXT(backlog, link);
	if (job)
		work_on(backlog, job);
	pthread_mutex_unlock(&lock);
	return job;
}

static size_t tensor_bytes_in(const struct gb_layout *layout, const struct gb_extent *extent)
{
	size_t bytes = 0;

	for (const struct gb_tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
		bytes += sub_floor(min_size(t->offset + t->size, extent->offset + extent->size),
				   max_size(t->offset, extent->offset));
	return bytes;
}

struct gb_backlog *gb_backlog_new(struct gb_region *region)
{
	struct gb_backlog *backlog =
		calloc(1, sizeof(*backlog) + region->count * sizeof(backlog->jobs[0]));

	if (!backlog)
		return NULL;
	backlog->region = region;
	gb_for_each_extent(extent, region) {
		if (!extent->backing.late)
			continue;
		backlog->jobs[extent - region->extents] =
			(struct job){ .untouched = extent->backing.home,
				      .unannounced = tensor_bytes_in(region->layout, extent) };
		gb_accounts.untouched += extent->size;
	}
	region->roomy =
		gb_host_spare("", gb_accounts.unseen) >= gb_accounts.untouched + region->weights;

	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&backlogs, backlog, link);
	pthread_mutex_unlock(&lock);
	return backlog;
}

bool gb_backlog_start(void)
{
	return gb_crew_assign(chore);
}

/* It ends when one extent has been read. A thread that was cancelled here would keep its locks. */
static void await_worker(const struct job *job)
{
	while (job->busy)
		pthread_cond_wait(&job_ended, &lock);
}

static int enter(void)
{
	int cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	return cancellation;
}

static void leave(int cancellation)
{
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
}

void gb_backlog_free(struct gb_backlog *backlog)
{
	int cancellation = enter();

	LIST_REMOVE(backlog, link);
	for (size_t i = 0; i < backlog->region->count; i++) {
		struct job *job = &backlog->jobs[i];

		await_worker(job);
		if (job->untouched)
			gb_accounts.untouched -= backlog->region->extents[i].size;
		for (struct part *part; (part = job->parts); free(part))
			job->parts = part->next;
	}
	leave(cancellation);
	gb_sources_close(&backlog->files);
	free(backlog);
}

bool gb_backlog_add(const struct gb_extent *extent, size_t offset, const struct gb_mapped *source,
		    size_t size)
{
	struct gb_backlog *backlog = extent->region->backlog;
	const struct gb_disk_source *file =
		source ? gb_source_behind(&backlog->files, source, size) : NULL;
	struct job *job = job_of(extent);
	struct part **end = &job->parts, *part;

	if (source && (!file || !gb_source_is_settled(file)))
		return false;
	part = malloc(sizeof(*part));
	if (!part)
		return false;
	*part = (struct part){ NULL, file, source ? source->at : 0, size,
			       (char *)extent->backing.home + (offset - extent->offset) };
	pthread_mutex_lock(&lock);
	while (*end)
		end = &(*end)->next;
	*end = part;
	job->unannounced = sub_floor(job->unannounced, source ? size : 0);
	pthread_mutex_unlock(&lock);
	gb_crew_assign(chore);
	return true;
}

bool gb_backlog_is_idle(struct gb_backlog *backlog)
{
	bool idle = true;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < backlog->region->count; i++)
		idle &= !has_work(&backlog->jobs[i]) && !backlog->jobs[i].busy;
	pthread_mutex_unlock(&lock);
	return idle;
}

bool gb_backlog_expects_more(const struct gb_extent *extent)
{
	const struct gb_load_part *tally = &extent->region->tally;
	uint64_t stirred = tally->stirred;

	return job_of(extent)->unannounced &&
	       gb_now() - stirred < (tally->done ? LONGEST_LULL : LONGEST_START);
}

/* The upload has returned long ago, so there is no call that could fail instead. */
static void give_up(const struct job *job)
{
	char *why;

	if (asprintf(&why, "cannot read weights from %.300s: %s", job->bad_file->name,
		     job->problem) < 0)
		why = NULL;
	gb_pager_stop_program(why ? why : job->problem);
}

void gb_backlog_finish(const struct gb_extent *extent)
{
	struct gb_backlog *backlog = extent->region->backlog;
	struct job *job = job_of(extent);
	int cancellation = enter();

	if (job->busy || has_work(job))
		backlog->needed = (size_t)(job - backlog->jobs);
	for (await_worker(job); has_work(job); await_worker(job))
		work_on(backlog, job);
	leave(cancellation);
	if (job->problem)
		give_up(job);
}
