#include "balance/state.h"

/* Freed VRAM stays empty for at most 1,024 launches. */
#define MOST_REGRETS 5

struct gb_balance gb_balances[GB_MAX_DEVICES];
atomic_int gb_balances_used;

static unsigned int launches_after(unsigned int regrets)
{
	return 1U << 2 * regrets;
}

/* Threads inside the gate come here with no lock. Of two that race, the earlier launch counts. */
static void make_due(const struct gb_device *dev, unsigned int launches)
{
	struct gb_balance *balance = &gb_balances[dev->ordinal];
	unsigned int left = balance->countdown;
	enum gb_state steady = GB_STEADY;
	int used = gb_balances_used;

	while ((!left || left > launches) &&
	       !atomic_compare_exchange_weak(&balance->countdown, &left, launches))
		;
	atomic_compare_exchange_strong(&balance->state, &steady, GB_DUE);
	while (used <= dev->ordinal &&
	       !atomic_compare_exchange_weak(&gb_balances_used, &used, dev->ordinal + 1))
		;
}

void gb_rebalance_soon(const struct gb_device *dev)
{
	make_due(dev, 1);
}

void gb_rebalance_in_time(const struct gb_device *dev)
{
	make_due(dev, launches_after(gb_balances[dev->ordinal].regrets));
}

/* The last rebalance has filled VRAM that the program wanted back, so the next waits longer. */
void gb_program_took_vram(const struct gb_device *dev)
{
	struct gb_balance *balance = &gb_balances[dev->ordinal];

	balance->regrets += balance->grew && balance->regrets < MOST_REGRETS;
	balance->grew = false;
}

void gb_set_urgent(const struct gb_device *dev, bool urgent)
{
	struct gb_balance *balance = &gb_balances[dev->ordinal];

	gb_assert_held(GB_RANK_CORE);
	if (urgent) {
		make_due(dev, 1);
		balance->state = GB_URGENT;
	} else if (balance->state == GB_URGENT) {
		balance->state = GB_DUE;
	}
}

/* The count stops at 1, so the rebalance stays due until there has been one. */
bool gb_launch_should_rebalance(CUdevice ordinal)
{
	struct gb_balance *balance = &gb_balances[ordinal];
	unsigned int left;

	if (balance->state == GB_STEADY)
		return false;
	left = balance->countdown;
	if (left > 1)
		atomic_compare_exchange_strong(&balance->countdown, &left, left - 1);
	return left <= 1;
}

/* Staging and the caches grow only once kernels are running, so a launch has to follow. */
void gb_rebalance_begins(const struct gb_device *dev, bool at_launch)
{
	struct gb_balance *balance = &gb_balances[dev->ordinal];

	gb_assert_held(GB_RANK_CORE);
	balance->state = at_launch ? GB_STEADY : GB_DUE;
	balance->countdown = !at_launch;
	balance->releasing = false;
}

void gb_rebalance_failed(const struct gb_device *dev)
{
	gb_balances[dev->ordinal].countdown = launches_after(MOST_REGRETS);
}
