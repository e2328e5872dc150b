/*
 * The pages are evicted in order of their last use. Those that VRAM has been given go first
 * instead, and come back when VRAM evicts them. So the two hold different experts, and add up to
 * one cache. Of those, the newest stay longest, because VRAM soon evicts most of what it takes in.
 */
#include "disk/pager.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/crew.h"
#include "base/log.h"
#include "base/stats.h"
#include "disk/readers.h"
#include "disk/store.h"

/* The bounds of what one request may read on a guess. */
#define LEAST_GUESSED (2 * GB_PAGE)
#define MOST_GUESSED (32 * MiB)

/* The first entries of @frames are the heads of circular lists. Each frame is in one of them. */
enum {
	FREE,
	HANDED, /* to VRAM; the oldest first */
	CACHED, /* the next to be evicted first */
	HELD,	/* by the latest request */
	FIRST_FRAME
};

/* In @frame_of, for a page that has no frame. */
enum {
	NOT_ON_DISK,
	NOT_CACHED
};

/* Room in RAM for one page. */
struct frame {
	u32 prev, next;
	size_t filled; /* once the jobs before this one have ended */
	u32 page;
	u8 list;
	bool kept, handed;
	bool promised; /* a kernel is to fill it, and may not have */
};

struct job {
	size_t offset, size;
	char *to; /* or NULL, for the pages' frames */
};

struct gb_pager {
	/*
	 * Guards all. The readers work without it, so a frame is not evicted before it is filled,
	 * and nothing else that they use is changed before they are idle.
	 */
	pthread_mutex_t lock;
	struct gb_store store;
	struct gb_readers readers;

	uint64_t base;
	size_t pages;
	size_t on_disk; /* in bytes */
	u64 *shift;
	u32 *frame_of; /* by page */
	struct frame *frames;
	u32 end;	   /* of the frames that have memory */
	size_t free, held; /* of those */
	/* A write has come after a request, so what VRAM evicts may be older than the store. */
	bool requested, rewritten;
	/* Where the last write ended, if that left a page's frame half filled; or 0. */
	size_t unfinished;

	/*
	 * A ring of @pages, which the largest request fits, so that none can fail for lack of room.
	 */
	struct job *jobs;
	size_t made, queued;
	size_t needed; /* by the request; the rest is read ahead */
	bool fetching; /* so what is wanted now is not needed */
	bool crowded;  /* something that was wanted has been left out */

	size_t allowance; /* for the guesses of one request */
	size_t guessed;	  /* of that, by the latest */
};

/* Going on would give wrong numbers, and exit handlers would wait for the stream that is here. */
void gb_pager_stop_program(const char *why)
{
	static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&first);
	gb_log(GB_LOG_ERROR, "%s; stopping the program", why);
	_exit(EX_IOERR);
}

/* Returns @err, which is the store's, unless it means that all of the spill file is lost. */
static int unless_lost(int err)
{
	if (err == EBADF)
		gb_pager_stop_program(
			"cannot write weights to the spill file: " GB_CLOSED_BY_PROGRAM);
	return err;
}

static char *cached_at(const struct gb_pager *pager, size_t offset)
{
	return (char *)gb_copy_in_ram(gb_pager_paging(pager), pager->base + offset);
}

/* Skips the pages that have no frame. */
static void copy_to_frames(const struct gb_pager *pager, size_t offset, const char *data,
			   size_t size)
{
	for (size_t done = 0, part; done < size; done += part) {
		size_t at = offset + done;

		part = min_size(size - done, GB_PAGE - at % GB_PAGE);
		if (pager->frame_of[at / GB_PAGE] >= FIRST_FRAME)
			memcpy(cached_at(pager, at), data + done, part);
	}
}

/* A model file's tensors are not aligned as direct I/O needs, hence the buffer. */
static void run_job(void *data, size_t index, void *buffer)
{
	const struct gb_pager *pager = data;
	const struct job *job = &pager->jobs[index % pager->pages];
	char error[GB_ERROR_MAX];

	for (size_t done = 0, part; done < job->size; done += part) {
		const void *bytes;

		part = job->size - done;
		bytes = gb_store_read(&pager->store, job->offset + done, &part, buffer, error);
		if (!bytes)
			gb_pager_stop_program(error);
		if (job->to)
			memcpy(job->to + done, bytes, part);
		else
			copy_to_frames(pager, job->offset + done, bytes, part);
	}
}

static void add_job(struct gb_pager *pager, struct job job)
{
	gb_readers_wait(&pager->readers, sub_floor(pager->made + 1, pager->pages));
	pager->jobs[pager->made++ % pager->pages] = job;
}

/* There is something to flush only after a write, and so while the readers are idle. */
static void start_jobs(struct gb_pager *pager)
{
	char error[GB_ERROR_MAX];
	int err;

	if (pager->queued == pager->made)
		return;
	err = unless_lost(gb_store_flush(&pager->store));
	if (err) {
		snprintf(error, sizeof(error), "weights were lost on their way to the disk: %s",
			 strerror(err));
		gb_pager_stop_program(error);
	}
	pager->queued = pager->made;
	gb_readers_queue(&pager->readers, pager->queued);
}

static void lock_idle(struct gb_pager *pager)
{
	pthread_mutex_lock(&pager->lock);
	gb_readers_wait(&pager->readers, pager->queued);
}

static void unlink_frame(struct gb_pager *pager, u32 index)
{
	const struct frame *frame = &pager->frames[index];

	pager->free -= frame->list == FREE;
	pager->held -= frame->list == HELD;
	pager->frames[frame->prev].next = frame->next;
	pager->frames[frame->next].prev = frame->prev;
}

/* Puts a frame that is in no list at the @front or the back of one. */
static void link_frame(struct gb_pager *pager, u32 index, u8 list, bool front)
{
	struct frame *frames = pager->frames, *frame = &frames[index];

	pager->free += list == FREE;
	pager->held += list == HELD;
	frame->list = list;
	frame->prev = front ? list : frames[list].prev;
	frame->next = frames[frame->prev].next;
	frames[frame->prev].next = frames[frame->next].prev = index;
}

/* Leaves it empty, and in no list. */
static void evict(struct gb_pager *pager, u32 index)
{
	struct frame *frame = &pager->frames[index];

	gb_readers_wait(&pager->readers, frame->filled);
	unlink_frame(pager, index);
	if (frame->list != FREE) {
		pager->frame_of[frame->page] = NOT_CACHED;
		pager->shift[frame->page] = GB_UNREADY;
	}
	frame->kept = frame->handed = frame->promised = false;
}

static void make_free(struct gb_pager *pager, u32 index)
{
	evict(pager, index);
	link_frame(pager, index, FREE, true);
}

/* The receipt follows the shifts. */
size_t gb_pager_table_size(size_t size)
{
	return round_up((size / GB_PAGE + 1) * sizeof(u64), GB_PAGE);
}

static void free_tables(struct gb_pager *pager)
{
	free(pager->frame_of);
	free(pager->frames);
	free(pager->jobs);
	free(pager);
}

struct gb_pager *gb_pager_new(const char *dir, uint64_t base, size_t size, char error[GB_ERROR_MAX])
{
	struct gb_pager *pager = malloc(sizeof(*pager));
	size_t pages = size / GB_PAGE;

	snprintf(error, GB_ERROR_MAX, "there is no memory or no thread to read the disk with");
	if (!pager)
		return NULL;
	*pager = (struct gb_pager){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.base = base,
		.pages = pages,
		.frame_of = calloc(pages, sizeof(u32)),
		.frames = calloc(FIRST_FRAME + pages, sizeof(struct frame)),
		.end = FIRST_FRAME,
		.allowance = LEAST_GUESSED,
		.jobs = calloc(pages, sizeof(struct job)),
	};
	if (!pager->frame_of || !pager->frames || !pager->jobs ||
	    !gb_store_open(&pager->store, dir, error))
		goto fail;
	for (u32 list = 0; list < FIRST_FRAME; list++)
		pager->frames[list].prev = pager->frames[list].next = list;
	if (gb_readers_start(&pager->readers, run_job, pager))
		return pager;
	gb_store_close(&pager->store);
fail:
	free_tables(pager);
	return NULL;
}

void gb_pager_free(struct gb_pager *pager)
{
	gb_readers_stop(&pager->readers);
	gb_store_close(&pager->store);
	free_tables(pager);
}

int gb_pager_take(struct gb_pager *pager, size_t offset, size_t size)
{
	int err;

	lock_idle(pager);
	err = gb_store_reserve(&pager->store, offset, size);
	for (size_t page = offset / GB_PAGE; !err && page < (offset + size) / GB_PAGE; page++)
		pager->frame_of[page] = NOT_CACHED;
	pager->on_disk += err ? 0 : size;
	pthread_mutex_unlock(&pager->lock);
	return err;
}

int gb_pager_expect(struct gb_pager *pager, struct gb_range tensor, int fd, size_t at)
{
	int err;

	lock_idle(pager);
	err = gb_store_expect(&pager->store, tensor, fd, at);
	pthread_mutex_unlock(&pager->lock);
	return err;
}

void gb_pager_give_up(struct gb_pager *pager, size_t offset, size_t size)
{
	lock_idle(pager);
	for (size_t page = offset / GB_PAGE; page < (offset + size) / GB_PAGE; page++) {
		u32 index = pager->frame_of[page];

		if (index >= FIRST_FRAME)
			make_free(pager, index);
		pager->frame_of[page] = NOT_ON_DISK;
		if (pager->shift)
			pager->shift[page] = 0;
	}
	pager->on_disk -= size;
	pthread_mutex_unlock(&pager->lock);
}

static size_t table_size(const struct gb_pager *pager)
{
	return gb_pager_table_size(pager->pages * GB_PAGE);
}

void gb_pager_set_memory(struct gb_pager *pager, void *memory, size_t size)
{
	size_t end = FIRST_FRAME + min_size((size - table_size(pager)) / GB_PAGE, pager->pages);

	lock_idle(pager);
	for (size_t page = 0; !pager->shift && page < pager->pages; page++)
		((u64 *)memory)[page] = pager->frame_of[page] == NOT_CACHED ? GB_UNREADY : 0;
	pager->shift = memory;
	while (pager->end > end)
		evict(pager, --pager->end);
	while (pager->end < end)
		link_frame(pager, pager->end++, FREE, false);
	pthread_mutex_unlock(&pager->lock);
}

struct gb_paging gb_pager_paging(const struct gb_pager *pager)
{
	return (struct gb_paging){ pager->shift, pager->base };
}

u64 *gb_pager_receipt(const struct gb_pager *pager)
{
	return pager->shift + pager->pages;
}

size_t gb_pager_capacity(const struct gb_pager *pager)
{
	return (pager->end - FIRST_FRAME) * GB_PAGE;
}

size_t gb_pager_shortfall(const struct gb_pager *pager)
{
	return sub_floor(pager->on_disk, gb_pager_capacity(pager));
}

void gb_pager_read(struct gb_pager *pager, size_t offset, void *data, size_t size)
{
	lock_idle(pager);
	for (size_t done = 0; done < size; done += GB_READ_SIZE)
		add_job(pager, (struct job){ offset + done, min_size(size - done, GB_READ_SIZE),
					     (char *)data + done });
	start_jobs(pager);
	gb_readers_wait(&pager->readers, pager->queued);
	pthread_mutex_unlock(&pager->lock);
}

/* Returns the frame, in no list and not yet filled, that @page gets; or 0 if all are held. */
static u32 assign(struct gb_pager *pager, size_t page)
{
	u64 frames = (u64)pager->shift + table_size(pager);
	u32 index = 0;

	for (u32 list = FREE; list < HELD && index < FIRST_FRAME; list++)
		index = pager->frames[list].next;
	if (index < FIRST_FRAME)
		return 0;
	evict(pager, index);
	pager->frames[index].page = (u32)page;
	pager->frame_of[page] = index;
	pager->shift[page] =
		(frames + (index - FIRST_FRAME) * GB_PAGE - (pager->base + page * GB_PAGE)) |
		GB_UNREADY;
	return index;
}

static void drop_unfinished(struct gb_pager *pager)
{
	u32 index = pager->frame_of[pager->unfinished / GB_PAGE];

	if (pager->unfinished && index >= FIRST_FRAME)
		make_free(pager, index);
	pager->unfinished = 0;
}

/*
 * Gives free frames to the pages that a write fills from their start, or goes on filling. No kernel
 * reads the table before the first request.
 */
static void preload(struct gb_pager *pager, size_t offset, size_t end)
{
	if (offset != pager->unfinished)
		drop_unfinished(pager);
	for (size_t at = round_down(offset, GB_PAGE); at < end; at += GB_PAGE) {
		size_t page = at / GB_PAGE;

		if (at >= offset && pager->free && pager->frame_of[page] == NOT_CACHED)
			link_frame(pager, assign(pager, page), CACHED, true);
		else if (at >= offset || !pager->unfinished)
			continue;
		pager->unfinished = end < at + GB_PAGE ? end : 0;
		if (!pager->unfinished && pager->frame_of[page] >= FIRST_FRAME)
			pager->shift[page] &= ~GB_UNREADY;
	}
}

size_t gb_pager_lacks(struct gb_pager *pager, size_t size)
{
	size_t lacking;

	pthread_mutex_lock(&pager->lock);
	lacking = pager->requested ? 0 : sub_floor(size, pager->free * GB_PAGE);
	pthread_mutex_unlock(&pager->lock);
	return lacking;
}

struct write {
	const struct gb_pager *pager;
	size_t offset;
	const char *data;
};

static void copy_piece(void *data, size_t before, size_t size)
{
	const struct write *write = data;

	copy_to_frames(write->pager, write->offset + before, write->data + before, size);
}

/* The frames are updated and not dropped: a kernel may be reading the rest of a page. */
int gb_pager_write(struct gb_pager *pager, size_t offset, const void *data, size_t size)
{
	int err;

	lock_idle(pager);
	pager->rewritten = pager->requested;
	err = unless_lost(gb_store_write(&pager->store, offset, data, size));
	if (!err && !pager->requested)
		preload(pager, offset, offset + size);
	if (!err)
		gb_crew_share(copy_piece, &(struct write){ pager, offset, data }, size,
			      GB_CREW_PIECE);
	pthread_mutex_unlock(&pager->lock);
	return err;
}

/* A guess is to use only the time in which the disk would be idle, which is found by trying. */
static void pace_guesses(struct gb_pager *pager, bool finished)
{
	if (pager->guessed && !finished)
		pager->allowance -= pager->allowance / 4;
	else if (pager->guessed >= pager->allowance)
		pager->allowance += pager->allowance / 4;
	pager->allowance = clamp_size(pager->allowance, LEAST_GUESSED, MOST_GUESSED);
	pager->guessed = 0;
}

/* A reader that is filling the frame reads its shift, which is then left as it is. */
static void let_go(struct gb_pager *pager, u32 index, size_t ended)
{
	struct frame *frame = &pager->frames[index];

	if (frame->promised && (pager->rewritten || !*gb_pager_receipt(pager))) {
		make_free(pager, index);
		return;
	}
	if (frame->filled <= ended)
		pager->shift[frame->page] &= ~GB_UNREADY;
	frame->promised = false;
	unlink_frame(pager, index);
	if (frame->handed)
		link_frame(pager, index, HANDED, false);
	else
		link_frame(pager, index, CACHED, !frame->kept);
}

void gb_pager_begin(struct gb_pager *pager)
{
	size_t ended;

	pthread_mutex_lock(&pager->lock);
	pager->needed = 0;
	pager->crowded = pager->fetching = false;
	pager->requested = true;
	drop_unfinished(pager);
	ended = gb_readers_ended(&pager->readers);
	pace_guesses(pager, ended >= pager->queued);
	/* From the back, so that what is being read ahead is evicted after what has been used. */
	for (u32 index; (index = pager->frames[HELD].prev) != HELD;)
		let_go(pager, index, ended);
}

static void read_page(struct gb_pager *pager, size_t offset)
{
	struct job *last = &pager->jobs[sub_floor(pager->made, 1) % pager->pages];

	if (pager->made > pager->queued && last->offset + last->size == offset &&
	    last->size < GB_READ_SIZE)
		last->size += GB_PAGE;
	else
		add_job(pager, (struct job){ offset, GB_PAGE, NULL });
}

static void hold(struct gb_pager *pager, u32 index, bool keep)
{
	if (!pager->fetching)
		pager->needed = max_size(pager->needed, pager->frames[index].filled);
	pager->frames[index].kept |= keep;
	pager->frames[index].handed &= !keep;
	link_frame(pager, index, HELD, false);
}

struct pages {
	size_t first, end;
};

static struct pages pages_touched(const struct gb_pager *pager, size_t offset, size_t size)
{
	size_t end = size ? round_up(offset + size, GB_PAGE) / GB_PAGE : 0;

	return (struct pages){ offset / GB_PAGE, min_size(end, pager->pages) };
}

static struct pages pages_within(size_t offset, size_t size)
{
	return (struct pages){ round_up(offset, GB_PAGE) / GB_PAGE, (offset + size) / GB_PAGE };
}

#define for_each_page(page, pages) for (size_t page = (pages).first; (page) < (pages).end; (page)++)

static void hold_cached(struct gb_pager *pager, struct pages pages, bool keep)
{
	for_each_page(page, pages) {
		if (pager->frame_of[page] >= FIRST_FRAME) {
			unlink_frame(pager, pager->frame_of[page]);
			hold(pager, pager->frame_of[page], keep);
		}
	}
}

/* The hits first, so that no miss evicts one. */
size_t gb_pager_want(struct gb_pager *pager, size_t offset, size_t size, bool keep)
{
	struct pages pages = pages_touched(pager, offset, size);
	size_t bytes = 0;

	hold_cached(pager, pages, keep);
	for_each_page(page, pages) {
		u32 index;

		if (pager->frame_of[page] != NOT_CACHED)
			continue;
		index = assign(pager, page);
		if (!index) {
			pager->crowded = true;
			break;
		}
		read_page(pager, page * GB_PAGE);
		pager->frames[index].filled = pager->made;
		hold(pager, index, keep);
		bytes += GB_PAGE;
	}
	gb_stats.disk_read_ahead += pager->fetching ? bytes : 0;
	return bytes;
}

/* A page that is partly another expert's stays, as VRAM could not give it back whole. */
void gb_pager_hand_over(struct gb_pager *pager, size_t offset, size_t size)
{
	struct pages pages = pages_within(offset, size);

	for_each_page(page, pages)
		if (pager->frame_of[page] >= FIRST_FRAME && !pager->rewritten)
			pager->frames[pager->frame_of[page]].handed = true;
}

static size_t count_pages(const struct gb_pager *pager, struct pages pages, u32 state)
{
	size_t count = 0;

	for_each_page(page, pages)
		count += pager->frame_of[page] == state;
	return count;
}

/* What is in RAM is left alone, as most guesses are, and the GPU is waiting for this. */
bool gb_pager_guess(struct gb_pager *pager, size_t offset, size_t size)
{
	struct pages pages = pages_touched(pager, offset, size);

	for_each_page(page, pages) {
		if (pager->frame_of[page] != NOT_CACHED)
			continue;
		if (pager->guessed >= pager->allowance)
			return false;
		pager->guessed += gb_pager_want(pager, page * GB_PAGE, GB_PAGE, true);
	}
	return true;
}

bool gb_pager_has_room(const struct gb_pager *pager)
{
	return pager->free || pager->frames[HANDED].next != HANDED;
}

bool gb_pager_take_back(struct gb_pager *pager, size_t offset, size_t size)
{
	struct pages pages = pages_within(offset, size);
	size_t missing = count_pages(pager, pages, NOT_CACHED);

	if (pager->rewritten)
		return false;
	hold_cached(pager, pages_touched(pager, offset, size), true);
	if (!missing || missing > pager->end - FIRST_FRAME - pager->held ||
	    count_pages(pager, pages, NOT_ON_DISK))
		return false;

	/* The kernel writes them all, so none may be still in a reader's hands. */
	for_each_page(page, pages) {
		struct frame *frame;

		if (pager->frame_of[page] == NOT_CACHED)
			hold(pager, assign(pager, page), true);
		frame = &pager->frames[pager->frame_of[page]];
		frame->promised = true;
		gb_readers_wait(&pager->readers, frame->filled);
		pager->shift[page] |= GB_UNREADY;
	}
	*gb_pager_receipt(pager) = 0;
	gb_stats.disk_returned += (pages.end - pages.first) * GB_PAGE;
	return true;
}

void gb_pager_fetch(struct gb_pager *pager)
{
	if (pager->crowded)
		gb_pager_stop_program(
			"one launch needs more weights from disk than their cache holds");
	pager->fetching = true;
	start_jobs(pager);
}

void gb_pager_end(struct gb_pager *pager)
{
	start_jobs(pager);
	gb_readers_wait(&pager->readers, pager->needed);
	pthread_mutex_unlock(&pager->lock);
}
