// SPDX-License-Identifier: GPL-2.0
/*
 * The free pages. Each is on the dirty list, on the clean list, or being zeroed by the worker.
 *
 * Pages leave in two steps. A claim changes the counters, all at once or not at all; then the
 * pages are taken one by one, with the lock dropped in between. So there are always
 * size - used + (claimed and not yet taken) free pages, and a claimant who finds both lists empty
 * has only to wait for the one page that the worker holds.
 */
#include "greenboost.h"

#include <linux/highmem.h>
#include <linux/sched/signal.h>
#include <linux/spinlock.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

/* Pages zeroed by one run of the worker. Suspending and unloading wait for a run to end. */
#define ZERO_BATCH 32

static void zero_some(struct work_struct *work);

/* Guards the lists and the counters. The shrinker takes it, so nothing allocates under it. */
static DEFINE_SPINLOCK(pool_lock);
/* Through page->lru, which is ours while nobody else has a reference. */
static LIST_HEAD(dirty_pages);
static LIST_HEAD(clean_pages);
static struct gb_pool_stats stats;

static DECLARE_WAIT_QUEUE_HEAD(page_listed);
static DECLARE_WORK(zero_work, zero_some);
static struct workqueue_struct *zero_queue;

static void wipe(struct page *page)
{
	for (unsigned long i = 0; i < GB_SMALL_PAGES; i++) {
		clear_highpage(page + i);
		cond_resched();
	}
}

static struct page *pop(struct list_head *list)
{
	struct page *page;

	lockdep_assert_held(&pool_lock);
	page = list_first_entry_or_null(list, struct page, lru);
	if (!page)
		return NULL;
	list_del(&page->lru);
	if (list == &clean_pages)
		stats.zeroed--;
	return page;
}

static struct page *try_take(struct list_head *list)
{
	struct page *page;

	spin_lock(&pool_lock);
	page = pop(list);
	spin_unlock(&pool_lock);
	return page;
}

static bool any_listed(void)
{
	bool any;

	spin_lock(&pool_lock);
	any = !list_empty(&dirty_pages) || !list_empty(&clean_pages);
	spin_unlock(&pool_lock);
	return any;
}

/* Takes a claimed page, if it can from the list *@from, which it updates. NULL if killed. */
static struct page *take_claimed(struct list_head **from)
{
	while (!fatal_signal_pending(current)) {
		struct page *page = try_take(*from);

		if (page)
			return page;
		*from = *from == &clean_pages ? &dirty_pages : &clean_pages;
		if (wait_event_killable(page_listed, any_listed()))
			break;
	}
	return NULL;
}

static void zero_some(struct work_struct *work)
{
	for (int i = 0; i < ZERO_BATCH; i++) {
		struct page *page = try_take(&dirty_pages);

		if (!page)
			return;
		wipe(page);

		spin_lock(&pool_lock);
		list_add(&page->lru, &clean_pages);
		stats.zeroed++;
		spin_unlock(&pool_lock);
		wake_up_all(&page_listed);
	}
	queue_work(zero_queue, work);
}

static void announce_dirty(void)
{
	wake_up_all(&page_listed);
	queue_work(zero_queue, &zero_work);
}

struct gb_pool_stats gb_pool_stats(void)
{
	struct gb_pool_stats copy;

	spin_lock(&pool_lock);
	copy = stats;
	spin_unlock(&pool_lock);
	return copy;
}

/* Takes over the caller's reference to a new page. */
void gb_pool_add(struct page *page)
{
	spin_lock(&pool_lock);
	list_add(&page->lru, &dirty_pages);
	stats.size++;
	spin_unlock(&pool_lock);
	announce_dirty();
}

/* -EBUSY, with nothing changed, if more than @size is in use; -EINTR if killed on the way. */
int gb_pool_shrink_to(unsigned long size)
{
	unsigned long excess;

	spin_lock(&pool_lock);
	if (stats.used > size) {
		spin_unlock(&pool_lock);
		return -EBUSY;
	}
	excess = stats.size - min(size, stats.size);
	stats.size -= excess;
	spin_unlock(&pool_lock);

	for (; excess; excess--) {
		struct list_head *from = &dirty_pages;
		struct page *page = take_claimed(&from);

		if (!page)
			break;
		put_page(page);
		cond_resched();
	}

	spin_lock(&pool_lock);
	stats.size += excess;
	spin_unlock(&pool_lock);
	return excess ? -EINTR : 0;
}

/* Frees one unclaimed page, if that can be done without waiting. */
bool gb_pool_evict(void)
{
	struct page *page = NULL;

	spin_lock(&pool_lock);
	if (stats.size > stats.used)
		page = pop(list_empty(&dirty_pages) ? &clean_pages : &dirty_pages);
	if (page)
		stats.size--;
	spin_unlock(&pool_lock);

	if (page)
		put_page(page);
	return page;
}

/* Claims @count pages for gb_pool_take(). They count as used until gb_pool_give_back(). */
bool gb_pool_reserve(unsigned long count)
{
	bool fits;

	spin_lock(&pool_lock);
	fits = count <= stats.size - stats.used;
	if (fits) {
		stats.used += count;
		stats.peak = max(stats.peak, stats.used);
	}
	spin_unlock(&pool_lock);
	return fits;
}

/* One of the reserved pages, zeroed. NULL if a fatal signal is pending. */
struct page *gb_pool_take(void)
{
	struct list_head *from = &clean_pages;
	struct page *page = take_claimed(&from);

	if (page && from == &dirty_pages)
		wipe(page);
	cond_resched();
	return page;
}

/*
 * Ends @reserved reservations. @pages, or NULL, has those of them that were taken, to which nobody
 * else may have a reference.
 */
void gb_pool_give_back(struct list_head *pages, unsigned long reserved)
{
	spin_lock(&pool_lock);
	if (pages)
		list_splice_init(pages, &dirty_pages);
	stats.used -= reserved;
	spin_unlock(&pool_lock);
	announce_dirty();
}

int gb_pool_init(void)
{
	zero_queue = alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND | WQ_FREEZABLE, 1);
	return zero_queue ? 0 : -ENOMEM;
}

/* Every other user of the pool must be gone. No signal ends this: it would leak the pages. */
void gb_pool_exit(void)
{
	cancel_work_sync(&zero_work);
	destroy_workqueue(zero_queue);
	while (gb_pool_evict())
		cond_resched();
	WARN_ON(stats.size != stats.used || any_listed());
}
