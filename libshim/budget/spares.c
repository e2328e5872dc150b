#include "budget/spares.h"

#include <string.h>

#include "base/clock.h"
#include "budget/accounts.h"
#include "budget/backends.h"

#define MOST_SPARES 256
/* Of the budget of VRAM, at most. Tensors of other sizes need them when the phase changes. */
#define SPARE_SHARE 4
#define LIFE ((uint64_t)30 * GB_SECOND)
/* For which a probe of the machine's RAM holds, in milliseconds. */
#define LATELY 200

static struct spares {
	struct gb_backing list[MOST_SPARES]; /* the oldest first */
	size_t count;
	uint64_t changed; /* by gb_now() */
	uint64_t probed;
	size_t reach; /* the RAM that the process held then, and the room that was left */
} all[GB_MAX_DEVICES];

atomic_size_t gb_spare_ram;

static enum gb_place place_of(const struct gb_backing *backing)
{
	return backing->tier == &gb_tier_vram ? GB_VRAM : GB_RAM;
}

static size_t ram_in(const struct gb_backing *backing)
{
	return place_of(backing) == GB_RAM ? backing->size : 0;
}

static struct gb_backing take_at(struct gb_device *dev, size_t index)
{
	struct spares *spares = &all[dev->ordinal];
	struct gb_backing backing = spares->list[index];

	gb_assert_held(GB_RANK_CORE);
	memmove(&spares->list[index], &spares->list[index + 1],
		(--spares->count - index) * sizeof(backing));
	dev->spare_ram -= ram_in(&backing);
	gb_spare_ram -= ram_in(&backing);
	return backing;
}

static void drop_at(struct gb_device *dev, size_t index)
{
	struct gb_backing backing = take_at(dev, index);

	gb_uncharge(dev, &backing);
	backing.tier->destroy(&backing);
}

bool gb_spare_drop(struct gb_device *dev, enum gb_place place)
{
	const struct spares *spares = &all[dev->ordinal];

	for (size_t i = 0; i < spares->count; i++) {
		if (place_of(&spares->list[i]) == place) {
			drop_at(dev, i);
			return true;
		}
	}
	return false;
}

void gb_spare_put(struct gb_device *dev, const struct gb_backing *backing)
{
	struct spares *spares = &all[dev->ordinal];

	if (spares->count == MOST_SPARES)
		drop_at(dev, 0);
	spares->list[spares->count++] = *backing;
	spares->changed = gb_now();
	dev->spare_ram += ram_in(backing);
	gb_spare_ram += ram_in(backing);
	while (dev->spare_ram > dev->budget / SPARE_SHARE)
		gb_spare_drop(dev, GB_RAM);
}

bool gb_spare_take(struct gb_device *dev, enum gb_place place, size_t size, bool may_be_registered,
		   struct gb_backing *backing)
{
	const struct spares *spares = &all[dev->ordinal];

	for (size_t i = spares->count; i--;) {
		const struct gb_backing *spare = &spares->list[i];

		if (place_of(spare) == place && spare->size == size &&
		    (may_be_registered || !spare->tier->registered)) {
			*backing = take_at(dev, i);
			backing->peers = gb_peer_mask(dev);
			return true;
		}
	}
	return false;
}

size_t gb_ram_room_lately(const struct gb_device *dev)
{
	struct spares *spares = &all[dev->ordinal];

	if (!spares->probed || gb_now() - spares->probed > LATELY) {
		spares->reach = gb_accounts.ram.now + gb_ram_room(dev);
		spares->probed = gb_now();
	}
	return sub_floor(spares->reach, gb_accounts.ram.now);
}

/* With nothing left in RAM, nothing will be paged in either. */
void gb_spares_yield(struct gb_device *dev, size_t size)
{
	size_t room = 0;

	if (dev->spare_ram && dev->ranking.held[GB_RAM])
		room = dev->spare_ram + (size ? gb_ram_room(dev) : gb_ram_room_lately(dev));
	while (dev->spare_ram > sub_floor(room, size) / 2)
		gb_spare_drop(dev, GB_RAM);
}

void gb_spares_age(struct gb_device *dev)
{
	gb_spares_yield(dev, gb_now() - all[dev->ordinal].changed > LIFE ? SIZE_MAX : 0);
}
