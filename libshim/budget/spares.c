#include "budget/spares.h"

#include <string.h>

#include "base/clock.h"
#include "budget/accounts.h"
#include "budget/backends.h"

#define MOST_SPARES 1024
/* With no move, they last so long in a program that works, as through an image, and one that rests.
 */
#define LIFE ((uint64_t)300 * GB_SECOND)
#define IDLE_LIFE ((uint64_t)30 * GB_SECOND)
/* With nothing in RAM, they last only from one step of training to the next. */
#define UNLOADED_LIFE ((uint64_t)3 * GB_SECOND)
/* For which a probe of the machine's RAM holds, in milliseconds. */
#define LATELY 200

struct spare {
	struct gb_backing backing;
	struct gb_twin twin;
};

static struct spares {
	struct spare list[MOST_SPARES]; /* the oldest first */
	size_t count;
	uint64_t changed, worked, probed; /* by gb_now() */
	uint64_t clock;			  /* the device's, when it had last @worked */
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
	struct gb_backing backing = spares->list[index].backing;

	gb_assert_held(GB_RANK_CORE);
	memmove(&spares->list[index], &spares->list[index + 1],
		(--spares->count - index) * sizeof(spares->list[0]));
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
		if (place_of(&spares->list[i].backing) == place) {
			drop_at(dev, i);
			return true;
		}
	}
	return false;
}

void gb_spare_put(struct gb_device *dev, const struct gb_backing *backing, struct gb_twin twin)
{
	struct spares *spares = &all[dev->ordinal];

	if (spares->count == MOST_SPARES)
		drop_at(dev, 0);
	for (size_t i = 0; twin.of && i < spares->count; i++)
		if (spares->list[i].twin.of == twin.of)
			spares->list[i].twin = (struct gb_twin){ 0 };
	spares->list[spares->count++] = (struct spare){ *backing, twin };
	spares->changed = spares->worked = gb_now();
	dev->spare_ram += ram_in(backing);
	gb_spare_ram += ram_in(backing);
	/* No more than all of the VRAM can have to leave. */
	while (dev->spare_ram > dev->budget)
		gb_spare_drop(dev, GB_RAM);
}

/* The higher, the better it meets the wish. 0 if it does not. */
static int merit(const struct spare *spare, struct gb_spare_wish wish)
{
	if (place_of(&spare->backing) != wish.place || spare->backing.size != wish.size ||
	    (wish.unregistered && spare->backing.tier->registered))
		return 0;
	if (!spare->twin.of)
		return 3;
	return spare->twin.of == wish.of ? 4 : 2 - spare->twin.weights;
}

static struct spare *best_for(struct spares *spares, struct gb_spare_wish wish)
{
	struct spare *best = NULL;
	int most = 0;

	for (struct spare *spare = spares->list; spare < spares->list + spares->count; spare++) {
		int found = merit(spare, wish);

		best = found > most ? spare : best;
		most = found > most ? found : most;
	}
	return best;
}

static struct gb_twin twin_in(const struct spare *spare, struct gb_spare_wish wish)
{
	return spare && spare->twin.of == wish.of ? spare->twin : (struct gb_twin){ 0 };
}

struct gb_twin gb_twin_of(struct gb_device *dev, struct gb_spare_wish wish)
{
	return twin_in(best_for(&all[dev->ordinal], wish), wish);
}

bool gb_spare_take(struct gb_device *dev, struct gb_spare_wish wish, struct gb_backing *backing,
		   struct gb_twin *twin)
{
	struct spares *spares = &all[dev->ordinal];
	const struct spare *best = best_for(spares, wish);

	*twin = twin_in(best, wish);
	if (!best)
		return false;
	*backing = take_at(dev, (size_t)(best - spares->list));
	backing->peers = gb_peer_mask(dev);
	return true;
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

void gb_ram_room_forget(const struct gb_device *dev)
{
	all[dev->ordinal].probed = 0;
}

void gb_spares_yield(struct gb_device *dev, size_t size)
{
	size_t room = dev->spare_ram ? dev->spare_ram + gb_ram_room_lately(dev) : 0;

	/* Where RAM is ample, a moment cannot have changed the answer. */
	if (size && dev->spare_ram > sub_floor(room, size) / 4)
		room = dev->spare_ram + gb_ram_room(dev);
	while (dev->spare_ram > sub_floor(room, size) / 2)
		gb_spare_drop(dev, GB_RAM);
}

void gb_spares_age(struct gb_device *dev)
{
	struct spares *spares = &all[dev->ordinal];
	uint64_t now = gb_now();
	bool old;

	if (spares->clock != dev->clock.now)
		spares->worked = now;
	spares->clock = dev->clock.now;
	old = now - spares->changed > (dev->ranking.held[GB_RAM] ? LIFE : UNLOADED_LIFE) ||
	      now - spares->worked > IDLE_LIFE;
	gb_spares_yield(dev, old ? SIZE_MAX : 0);
}
