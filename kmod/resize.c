// SPDX-License-Identifier: GPL-2.0
/* How much memory the pool holds: growing, shrinking, and yielding under memory pressure. */
#include "greenboost.h"

#include <linux/gfp.h>
#include <linux/mutex.h>
#include <linux/nodemask.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/swap.h>

#include "compat.h"

/*
 * Not movable, so that a long-term pin need not migrate it. RETRY_MAYFAIL reclaims and compacts
 * for as long as that gets anywhere, and then fails without waking the OOM killer.
 */
#define GFP_POOL (GFP_HIGHUSER | __GFP_COMP | __GFP_RETRY_MAYFAIL | __GFP_NOMEMALLOC | __GFP_NOWARN)

/* Held for a whole resize, allocations included, so the shrinker must never take it. */
static DEFINE_MUTEX(resize_lock);
/* The size last set, under the lock. The pool is smaller by what the shrinker has taken. */
static unsigned long target;
/* Keeps the shrinker from feeding a growing pool with that pool's own pages. */
static bool growing;

/* Constant after loading. */
static int home_node;
static struct shrinker *pool_shrinker;

struct growth {
	unsigned long added;
	unsigned long off_node;
};

static unsigned long mib(unsigned long pages)
{
	return gb_bytes(pages) / SZ_1M;
}

/* What the system keeps for itself: a tenth of RAM, from 128 MiB to 8 GiB. */
static long reserve_pages(void)
{
	return clamp_t(u64, totalram_pages() * PAGE_SIZE / 10, SZ_128M, SZ_8G) >> GB_PAGE_SHIFT;
}

/* How many pages the pool may add. */
static unsigned long spare_pages(void)
{
	long available = si_mem_available() >> GB_PAGE_ORDER;
	/* ZONE_MOVABLE counts as available, but neither the pool nor the kernel can live there. */
	long unmovable = (nr_free_buffer_pages() >> GB_PAGE_ORDER) - gb_pool_stats().size;

	return max(min(available, unmovable) - reserve_pages(), 0L);
}

/* Once the home node has run out, it is not made to reclaim and compact again for every page. */
static struct page *new_page(struct growth *growth)
{
	struct page *page = NULL;

	if (home_node == NUMA_NO_NODE)
		return alloc_pages(GFP_POOL, GB_PAGE_ORDER);
	if (!growth->off_node)
		page = alloc_pages_node(home_node, GFP_POOL | __GFP_THISNODE, GB_PAGE_ORDER);
	if (!page)
		page = alloc_pages_node(home_node, GFP_POOL, GB_PAGE_ORDER);
	if (page && page_to_nid(page) != home_node)
		growth->off_node++;
	return page;
}

/* Adds up to @count pages. Others allocate meanwhile, so the reserve is checked for each. */
static struct growth grow(unsigned long count)
{
	struct growth growth = {};

	lockdep_assert_held(&resize_lock);
	WRITE_ONCE(growing, true);
	while (growth.added < count && !fatal_signal_pending(current) && spare_pages()) {
		struct page *page = new_page(&growth);

		if (!page)
			break;
		gb_pool_add(page);
		growth.added++;
		cond_resched();
	}
	WRITE_ONCE(growing, false);
	return growth;
}

/* -ENOMEM if it is refused outright. -EAGAIN and -EINTR keep the pages that were added. */
static int grow_to(unsigned long size, unsigned long from)
{
	unsigned long spare = spare_pages();
	struct growth growth;

	lockdep_assert_held(&resize_lock);
	if (size - from > spare) {
		pr_err("a pool of %lu MiB would leave the system short: at most %lu MiB is possible now, with %lu MiB kept back\n",
		       mib(size), mib(from + spare), mib(reserve_pages()));
		return -ENOMEM;
	}

	growth = grow(size - from);
	WRITE_ONCE(target, from + growth.added);
	if (growth.off_node)
		pr_warn("NUMA node %d is full: %lu MiB of the pool is on other nodes\n", home_node,
			mib(growth.off_node));
	if (target == size)
		return 0;
	if (fatal_signal_pending(current))
		return -EINTR;
	pr_warn("got only %lu MiB of %lu MiB: %s\n", mib(target), mib(size),
		spare_pages() ? "memory is too fragmented" : "the system ran short of memory");
	return -EAGAIN;
}

static int shrink_to(unsigned long size)
{
	int err = gb_pool_shrink_to(size);

	lockdep_assert_held(&resize_lock);
	if (err == -EBUSY)
		pr_err("cannot shrink the pool to %lu MiB: %lu MiB is in use\n", mib(size),
		       mib(gb_pool_stats().used));
	else
		WRITE_ONCE(target, err ? gb_pool_stats().size : size);
	return err;
}

/* Sets the pool's size, rounded up to whole pages. Every failure but -EINTR is logged. */
int gb_resize(unsigned long bytes)
{
	unsigned long size = DIV_ROUND_UP(bytes, GREENBOOST_PAGE_SIZE), now;
	int err;

	if (mutex_lock_killable(&resize_lock))
		return -EINTR;
	now = gb_pool_stats().size;
	err = size > now ? grow_to(size, now) : shrink_to(size);
	mutex_unlock(&resize_lock);
	return err;
}

/* How many of the pages that the shrinker took the system could spare again. */
unsigned long gb_resize_regainable(void)
{
	unsigned long size = gb_pool_stats().size, wanted = READ_ONCE(target);

	return pool_shrinker && wanted > size ? min(wanted - size, spare_pages()) : 0;
}

/* Tries to win back enough of what the shrinker took for @count pages to be free. Never logs. */
void gb_resize_refill(unsigned long count)
{
	struct gb_pool_stats stats;
	unsigned long needed;

	if (!pool_shrinker || mutex_lock_killable(&resize_lock))
		return;
	stats = gb_pool_stats();
	needed = stats.used + count;
	if (needed > stats.size && needed - stats.size <= gb_resize_regainable())
		grow(needed - stats.size);
	mutex_unlock(&resize_lock);
}

/* In small pages, so that the pool feels the same pressure as a cache of its size. */
static unsigned long shrinker_count(struct shrinker *shrinker, struct shrink_control *control)
{
	struct gb_pool_stats stats = gb_pool_stats();

	return READ_ONCE(growing) ? 0 : (stats.size - stats.used) * GB_SMALL_PAGES;
}

static unsigned long shrinker_scan(struct shrinker *shrinker, struct shrink_control *control)
{
	unsigned long freed = 0;

	while (freed < control->nr_to_scan && !READ_ONCE(growing) && gb_pool_evict())
		freed += GB_SMALL_PAGES;
	control->nr_scanned = freed;
	return freed ? freed : SHRINK_STOP;
}

bool gb_resize_has_shrinker(void)
{
	return pool_shrinker;
}

/* On failure, the caller's gb_pool_exit() frees the pages that were added. */
int gb_resize_init(unsigned long bytes, int node, bool with_shrinker)
{
	int err;

	if (node != NUMA_NO_NODE &&
	    (node < 0 || node >= MAX_NUMNODES || !node_state(node, N_MEMORY))) {
		pr_err("numa_node: %d is not a node with memory: expected %*pbl, or -1 for any\n",
		       node, nodemask_pr_args(&node_states[N_MEMORY]));
		return -EINVAL;
	}
	home_node = node;

	/* A smaller pool is of more use than none, and can be grown later. */
	err = gb_resize(bytes);
	if (err && err != -EAGAIN)
		return err;

	if (with_shrinker) {
		pool_shrinker = gb_shrinker_create(shrinker_count, shrinker_scan, GB_SMALL_PAGES);
		if (!pool_shrinker)
			return -ENOMEM;
	}
	pr_info("%lu MiB set aside\n", mib(gb_pool_stats().size));
	return 0;
}

void gb_resize_exit(void)
{
	if (pool_shrinker)
		gb_shrinker_destroy(pool_shrinker);
}
