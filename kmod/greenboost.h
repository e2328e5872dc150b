/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Calls go one way:
 *
 *	device.c, sysfs.c  what user space sees
 *	buffer.c           a lease as a dma-buf
 *	lease.c            who has which pages, and when they may come back
 *	resize.c           memory from and to the kernel
 *	pool.c             the free pages, and zeroing them
 *
 * A "page" is one of the pool's compound pages of GREENBOOST_PAGE_SIZE. The kernel's own are
 * called small pages. From allocating a page to freeing it, the module holds one reference to it.
 */
#ifndef GB_GREENBOOST_H
#define GB_GREENBOOST_H

#undef pr_fmt
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/list.h>
#include <linux/mm.h>
#include <linux/sysfs.h>
#include <linux/types.h>

#include "greenboost_ioctl.h"

#define GB_PAGE_SHIFT 21
#define GB_PAGE_ORDER (GB_PAGE_SHIFT - PAGE_SHIFT)
#define GB_SMALL_PAGES BIT(GB_PAGE_ORDER)

static_assert(1ULL << GB_PAGE_SHIFT == GREENBOOST_PAGE_SIZE);
static_assert(BITS_PER_LONG == 64, "sizes in bytes are kept in longs");

/* For tables whose size user space chooses: these fail rather than wake the OOM killer. */
#define GB_GFP_TABLE (GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN)

static inline unsigned long gb_bytes(unsigned long pages)
{
	return pages << GB_PAGE_SHIFT;
}

/* size.c */

int gb_parse_size(const char *name, const char *text, unsigned long *bytes);

/* pool.c */

/* In pages. */
struct gb_pool_stats {
	unsigned long size;
	unsigned long used;
	unsigned long peak;
	unsigned long zeroed;
};

int gb_pool_init(void);
void gb_pool_exit(void);
struct gb_pool_stats gb_pool_stats(void);
void gb_pool_add(struct page *page);
int gb_pool_shrink_to(unsigned long size);
bool gb_pool_evict(void);
bool gb_pool_reserve(unsigned long count);
struct page *gb_pool_take(void);
void gb_pool_give_back(struct list_head *pages, unsigned long reserved);

/* resize.c */

int gb_resize_init(unsigned long bytes, int node, bool with_shrinker);
void gb_resize_exit(void);
int gb_resize(unsigned long bytes);
unsigned long gb_resize_regainable(void);
void gb_resize_refill(unsigned long count);
bool gb_resize_has_shrinker(void);

/* lease.c */

/* Pages that belong to one owner. Constant until gb_lease_end(). */
struct gb_lease {
	struct list_head link;
	struct gb_user *user;
	unsigned long count;
	struct page *pages[];
};

/* In bytes, 0 for none. It may change at any time. */
extern unsigned long gb_user_limit;

struct gb_lease *gb_lease_begin(unsigned long count);
void gb_lease_end(struct gb_lease *lease);
void gb_lease_reap(void);
unsigned long gb_lease_allowance(void);
unsigned long gb_lease_pinned(void);
void gb_lease_exit(void);

/* buffer.c */

struct dma_buf *gb_buffer_create(unsigned long count);
unsigned long gb_buffer_count(void);

/* device.c */

int gb_device_init(void);
void gb_device_exit(void);

/* sysfs.c */

extern const struct attribute_group *gb_sysfs_groups[];

#endif
