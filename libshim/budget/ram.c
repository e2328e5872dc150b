#include "budget/ram.h"

#include <string.h>

#include "base/log.h"
#include "base/shim.h"
#include "base/shortage.h"
#include "budget/accounts.h"
#include "host/hostmem.h"
#include "host/ledger.h"
#include "host/pinning.h"
#include "tiers/pool.h"

const struct gb_habits *gb_habits;

/* What the request in hand will bring this process's RAM to, or 0. */
static size_t promised;
/* What the program has pinned itself. */
static size_t pinned;

static const char *ledger(void)
{
	static bool joined;

	if (!joined) {
		unsigned int shortages = gb_shortages;

		gb_ledger_join(gb_host_cgroup("").id);
		joined = shortages == gb_shortages;
	}
	return gb_ledger_path(&gb_options);
}

/*
 * A cgroup's usage leaves out the driver's pages, so only the ledger shows other members'. The
 * others are counted first, because the host's figure goes by that count.
 */
static size_t host_supply(size_t later)
{
	size_t pinnable =
		sub_floor(gb_pinning_limit(""), gb_ram_others() + gb_accounts.ram.now + pinned);
	size_t unused = gb_host_spare_leaving("", gb_accounts.unseen, later);
	size_t spare = min_size(sub_floor(unused, gb_accounts.untouched), pinnable);
	size_t fellows = gb_ledger_fellows(ledger());

	if (!fellows)
		return spare;
	return min_size(spare, sub_floor(gb_host_cgroup("").usable, fellows + gb_accounts.ram.now));
}

/* Asked each time, and also under --ram: other programs take memory while a model loads. */
static size_t supply_leaving(bool from_pool, bool from_host, size_t later)
{
	struct gb_pool_supply pool = from_pool ? gb_pool_supply() : (struct gb_pool_supply){ 0 };

	return pool.set_aside + max_size(pool.regainable, from_host ? host_supply(later) : 0);
}

size_t gb_ram_supply(bool from_pool, bool from_host)
{
	return supply_leaving(from_pool, from_host, 0);
}

size_t gb_ram_others(void)
{
	return gb_ledger_others(ledger());
}

/* The pool's RAM is set aside, so what the program pins is not taken from it. */
static size_t pinned_of_budget(void)
{
	return gb_options.backend == GB_BACKEND_POOL ? 0 : pinned;
}

void gb_ram_tell_ledger(void)
{
	int err = gb_ledger_set(ledger(),
				max_size(gb_accounts.ram.now, promised) + pinned_of_budget());

	if (err)
		gb_log_limited(1, gb_options.ledger[0] ? GB_LOG_ERROR : GB_LOG_INFO,
			       "cannot use the ledger %s: %s; other processes will not count this "
			       "one's RAM",
			       ledger(), strerror(err));
}

static bool leaves_room_to_grow, cache_gives_way;
static size_t kept_budget;

/* 0 if it cannot be known just now. */
static size_t default_budget(void)
{
	unsigned int shortages = gb_shortages;
	size_t later = gb_habits && !cache_gives_way ? gb_habits->growth() : 0, budget;

	leaves_room_to_grow = later;
	budget = supply_leaving(gb_backend_is_allowed(GB_BACKEND_POOL),
				gb_options.backend != GB_BACKEND_POOL, later) +
		 gb_ram_others();
	return shortages == gb_shortages ? budget : 0;
}

/* The default is kept, so that the total stays as the program was told it, unless it is nothing. */
size_t gb_ram_budget(void)
{
	if (gb_options.ram != GB_UNSET)
		return gb_options.ram;
	if (!kept_budget)
		kept_budget = default_budget();
	return kept_budget;
}

void gb_ram_budget_forget(void)
{
	if (!gb_accounts.ram.now)
		kept_budget = 0;
}

void gb_ram_leave_no_room(void)
{
	cache_gives_way = true;
	gb_ram_budget_forget();
}

const char *gb_ram_advice(void)
{
	return leaves_room_to_grow ? gb_habits->against_growth : "free some RAM";
}

size_t gb_ram_budget_left(void)
{
	return sub_floor(gb_ram_budget(),
			 gb_accounts.ram.now + pinned_of_budget() + gb_ram_others());
}

/*
 * Without a spill the program is as it would be without the shim, and is never refused. With one,
 * it may overdraw a little: a cache takes all the budget, and libraries pin small buffers late.
 */
bool gb_ram_pin(size_t size)
{
	size_t budget = gb_ram_budget(), overdraft = min_size(budget / 16, GiB);

	if (size && gb_accounts.ram.now && gb_options.backend != GB_BACKEND_POOL &&
	    gb_accounts.ram.now + pinned + size + gb_ram_others() > budget + overdraft)
		return false;
	pinned += size;
	gb_ram_tell_ledger();
	return true;
}

void gb_ram_unpin(size_t size)
{
	pinned -= size;
	gb_ram_tell_ledger();
}

/* Publishes first and looks second, so of two processes that race, one at least sees the other. */
bool gb_ram_promise(size_t size)
{
	size_t before = promised;

	promised = max_size(promised, gb_accounts.ram.now + size);
	gb_ram_tell_ledger();
	if (size <= gb_ram_budget_left())
		return true;
	promised = before;
	gb_ram_tell_ledger();
	return false;
}

void gb_ram_end_promise(void)
{
	promised = 0;
	gb_ram_tell_ledger();
}
