// SPDX-License-Identifier: GPL-2.0
/*
 * Who has which pages, and when they may go back to the pool.
 *
 * A buffer's pages can outlive it: a driver that pinned a mapping, or a pipe that was spliced from
 * one, holds the pages and not the dma-buf. Such a page stays in its lease, counted as used and
 * charged to its user, until ours is the only reference. Nothing announces that, so it is polled.
 * The count cannot rise again, because no mapping is left to reach the page through.
 */
#include "greenboost.h"

#include <linux/cred.h>
#include <linux/mutex.h>
#include <linux/overflow.h>
#include <linux/slab.h>
#include <linux/spinlock.h>
#include <linux/user_namespace.h>
#include <linux/workqueue.h>

#define REAP_INTERVAL (HZ / 4)

/* Exists while it has pages. */
struct gb_user {
	struct list_head link;
	kuid_t uid;
	unsigned long pages;
};

static void reap_later(struct work_struct *work);

unsigned long gb_user_limit;

/* Guards the list, and the count in each user. */
static DEFINE_SPINLOCK(users_lock);
static LIST_HEAD(users);

/* Guards the list, the leases on it and the count. Taken before the spinlocks. */
static DEFINE_MUTEX(ended_lock);
static LIST_HEAD(ended_leases);
static unsigned long pinned_pages;
static DECLARE_DELAYED_WORK(reap_work, reap_later);

/* A user namespace's maker pays for all its users, or subordinate ids would evade the limit. */
static kuid_t payer(void)
{
	kuid_t uid = current_uid();

	for (struct user_namespace *ns = current_user_ns(); ns->parent; ns = ns->parent) {
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			uid = ns->owner;
	}
	return uid;
}

static struct gb_user *lookup_user(kuid_t uid)
{
	struct gb_user *user;

	lockdep_assert_held(&users_lock);
	list_for_each_entry(user, &users, link) {
		if (uid_eq(user->uid, uid))
			return user;
	}
	return NULL;
}

/* NULL is a user with no pages. */
static unsigned long allowance(const struct gb_user *user)
{
	unsigned long limit = READ_ONCE(gb_user_limit);
	unsigned long pages = limit >> GB_PAGE_SHIFT;

	lockdep_assert_held(&users_lock);
	if (!limit)
		return ULONG_MAX;
	return pages - min(pages, user ? user->pages : 0);
}

static struct gb_user *charge(unsigned long count)
{
	struct gb_user *user, *spare = kzalloc(sizeof(*spare), GFP_KERNEL);

	if (!spare)
		return ERR_PTR(-ENOMEM);
	spare->uid = payer();

	spin_lock(&users_lock);
	user = lookup_user(spare->uid);
	if (count > allowance(user)) {
		user = ERR_PTR(-EDQUOT);
		goto unlock;
	}
	if (!user) {
		swap(user, spare);
		list_add(&user->link, &users);
	}
	user->pages += count;
unlock:
	spin_unlock(&users_lock);
	kfree(spare);
	return user;
}

static void uncharge(struct gb_user *user, unsigned long count)
{
	spin_lock(&users_lock);
	user->pages -= count;
	if (!user->pages) {
		list_del(&user->link);
		kfree(user);
	}
	spin_unlock(&users_lock);
}

/* Charges the caller and reserves in the pool, or does neither. */
static struct gb_user *try_claim(unsigned long count)
{
	struct gb_user *user;

	/* Checked first as well, so that a hopeless request does not briefly hold up others. */
	if (count > gb_lease_allowance())
		return ERR_PTR(-EDQUOT);
	if (!gb_pool_reserve(count))
		return ERR_PTR(-ENOSPC);
	user = charge(count);
	if (IS_ERR(user))
		gb_pool_give_back(NULL, count);
	return user;
}

static struct gb_user *claim(unsigned long count)
{
	struct gb_user *user = try_claim(count);

	if (IS_ERR(user)) {
		gb_lease_reap();
		if (count <= gb_lease_allowance())
			gb_resize_refill(count);
		user = try_claim(count);
	}
	return user;
}

/* Undoes claim() for @count pages. @pages has those of them that were taken, or is NULL. */
static void unclaim(struct gb_user *user, struct list_head *pages, unsigned long count)
{
	if (!count)
		return;
	uncharge(user, count);
	gb_pool_give_back(pages, count);
}

/* @count zeroed pages for the caller, or one of the errors of GREENBOOST_IOC_ALLOC. */
struct gb_lease *gb_lease_begin(unsigned long count)
{
	struct gb_user *user = claim(count);
	struct gb_lease *lease;
	int err;

	if (IS_ERR(user))
		return ERR_CAST(user);

	lease = kvzalloc(struct_size(lease, pages, count), GB_GFP_TABLE | __GFP_ACCOUNT);
	if (!lease) {
		err = -ENOMEM;
		goto unclaim;
	}
	lease->user = user;

	for (; lease->count < count; lease->count++) {
		lease->pages[lease->count] = gb_pool_take();
		if (!lease->pages[lease->count]) {
			err = -EINTR;
			goto end_lease;
		}
	}
	return lease;

end_lease:
	count -= lease->count;
	gb_lease_end(lease);
unclaim:
	unclaim(user, NULL, count);
	return ERR_PTR(err);
}

/* Gives back the pages that nobody else refers to, and frees the lease if that was all of them. */
static void reap(struct gb_lease *lease)
{
	unsigned long kept = 0;
	LIST_HEAD(idle);

	lockdep_assert_held(&ended_lock);
	for (unsigned long i = 0; i < lease->count; i++) {
		struct page *page = lease->pages[i];

		if (page_ref_count(page) == 1)
			list_add(&page->lru, &idle);
		else
			lease->pages[kept++] = page;
	}
	/* Pairs with the last holder's put_page(): all its accesses come before the zeroing. */
	smp_mb();
	unclaim(lease->user, &idle, lease->count - kept);
	lease->count = kept;

	if (kept) {
		list_add(&lease->link, &ended_leases);
		pinned_pages += kept;
		schedule_delayed_work(&reap_work, REAP_INTERVAL);
	} else {
		kvfree(lease);
	}
}

/* Takes over the lease, of which no mapping may be left. */
void gb_lease_end(struct gb_lease *lease)
{
	mutex_lock(&ended_lock);
	reap(lease);
	mutex_unlock(&ended_lock);
}

/* Looks now for pinned pages that have been let go. */
void gb_lease_reap(void)
{
	struct gb_lease *lease, *next;
	LIST_HEAD(leases);

	mutex_lock(&ended_lock);
	list_splice_init(&ended_leases, &leases);
	pinned_pages = 0;
	list_for_each_entry_safe(lease, next, &leases, link) {
		list_del(&lease->link);
		reap(lease);
		cond_resched();
	}
	mutex_unlock(&ended_lock);
}

static void reap_later(struct work_struct *work)
{
	gb_lease_reap();
}

/* How many more pages the per-user limit leaves the caller. */
unsigned long gb_lease_allowance(void)
{
	kuid_t uid = payer();
	unsigned long pages;

	spin_lock(&users_lock);
	pages = allowance(lookup_user(uid));
	spin_unlock(&users_lock);
	return pages;
}

/* Pages whose buffer is gone, and that someone still refers to. */
unsigned long gb_lease_pinned(void)
{
	unsigned long pages;

	mutex_lock(&ended_lock);
	pages = pinned_pages;
	mutex_unlock(&ended_lock);
	return pages;
}

/* Pages that are still pinned are left to their holders, the last of which frees them. */
void gb_lease_exit(void)
{
	struct gb_lease *lease, *next;

	cancel_delayed_work_sync(&reap_work);
	list_for_each_entry_safe(lease, next, &ended_leases, link) {
		for (unsigned long i = 0; i < lease->count; i++) {
			put_page(lease->pages[i]);
			cond_resched();
		}
		uncharge(lease->user, lease->count);
		kvfree(lease);
	}
	WARN_ON(!list_empty(&users));
}
