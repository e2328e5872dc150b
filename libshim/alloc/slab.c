#include "alloc/slab.h"

#include <stdlib.h>

#include "balance/holdings.h"

/* The driver aligns its own small allocations to this. */
#define SMALLEST_SLOT 512
/* Sizes of slot, from that up. The largest is half of any granule that a GPU has. */
#define ORDERS 16

struct slot {
	uint64_t id; /* 0 once the program has freed it */
	uint32_t size;
	uint32_t next_free;
};

struct gb_slab {
	struct gb_region *region;
	LIST_ENTRY(gb_slab) link; /* while it has a free slot */
	enum gb_claim claim;
	unsigned int order;
	uint32_t count, used, first_free;
	struct slot slots[];
};

/* Work that was queued before the free may still use the slot, so it is given out only later. */
struct freed_slot {
	struct gb_garbage garbage;
	struct gb_slab *slab;
	uint32_t index;
};

/* Those with a free slot. gb_core_lock guards them all. */
static LIST_HEAD(slab_list, gb_slab) open_slabs[GB_MAX_DEVICES][ORDERS];

/* Until then, copies have nothing to check. */
static atomic_bool ever_used;

static size_t slot_size(unsigned int order)
{
	return (size_t)SMALLEST_SLOT << order;
}

static unsigned int order_of(size_t size)
{
	unsigned int order = 0;

	while (slot_size(order) < size)
		order++;
	return order;
}

static void open_slab(struct gb_slab *slab)
{
	LIST_INSERT_HEAD(&open_slabs[slab->region->dev->ordinal][slab->order], slab, link);
}

/* An engine names the regions that it describes, and so needs each to itself. */
bool gb_slab_suits(const struct gb_device *dev, size_t size, const struct gb_hint *hint)
{
	return size <= min_size(dev->granule / 2, slot_size(ORDERS - 1)) &&
	       !(hint && (hint->layout || hint->stepped));
}

static CUdeviceptr take_slot(struct gb_slab *slab, size_t size)
{
	uint32_t index = slab->first_free;

	slab->first_free = slab->slots[index].next_free;
	slab->slots[index] = (struct slot){ .id = gb_new_id(), .size = (uint32_t)size };
	if (++slab->used == slab->count)
		LIST_REMOVE(slab, link);
	return slab->region->range.start + index * slot_size(slab->order);
}

bool gb_slab_alloc(struct gb_device *dev, size_t size, enum gb_claim claim, bool ordered,
		   CUdeviceptr *addr)
{
	struct gb_slab *slab;

	LIST_FOREACH(slab, &open_slabs[dev->ordinal][order_of(size)], link) {
		if (slab->claim == claim && slab->region->outlives == ordered &&
		    slab->region->ctx == gb_current_context()) {
			*addr = take_slot(slab, size);
			return true;
		}
	}
	return false;
}

void gb_slab_start(struct gb_region *region, enum gb_claim claim)
{
	unsigned int order = order_of(region->size);
	uint32_t count = (uint32_t)(region->range.size / slot_size(order));
	struct gb_slab *slab = malloc(sizeof(*slab) + count * sizeof(slab->slots[0]));

	if (!slab)
		return;
	*slab = (struct gb_slab){
		.region = region, .claim = claim, .order = order, .count = count
	};
	for (uint32_t i = 0; i < count; i++)
		slab->slots[i] = (struct slot){ .next_free = i + 1 };
	open_slab(slab);
	take_slot(slab, region->size);
	ever_used = true;
	region->slab = slab;
	region->size = region->range.size;
}

static uint32_t index_of(const struct gb_region *region, CUdeviceptr addr)
{
	return (uint32_t)((addr - region->range.start) / slot_size(region->slab->order));
}

bool gb_slab_describe(const struct gb_region *region, CUdeviceptr addr, struct gb_allocation *out)
{
	uint32_t index = index_of(region, addr);
	const struct slot *slot = &region->slab->slots[index];

	*out = (struct gb_allocation){ region->range.start + index * slot_size(region->slab->order),
				       slot->size, slot->id, region->ctx, region->dev->ordinal };
	return slot->id;
}

bool gb_slab_is_overrun(struct gb_range range)
{
	const struct gb_region *region =
		ever_used && range.size ? gb_region_find(range.start) : NULL;
	size_t size;

	if (!region || !region->slab)
		return false;
	size = slot_size(region->slab->order);
	return range.size > size - (range.start - region->range.start) % size;
}

static void give_back_slot(struct gb_slab *slab, uint32_t index)
{
	slab->slots[index].next_free = slab->first_free;
	slab->first_free = index;
	if (slab->used-- == slab->count)
		open_slab(slab);
	if (slab->used)
		return;
	LIST_REMOVE(slab, link);
	gb_region_release(slab->region, true);
}

/* If the context has gone, the whole slab is about to. */
static void release_slot(struct gb_garbage *garbage, bool alive)
{
	struct freed_slot *freed = container_of(garbage, struct freed_slot, garbage);

	if (alive)
		give_back_slot(freed->slab, freed->index);
	free(freed);
}

CUresult gb_slab_free(struct gb_region *region, CUdeviceptr addr, CUcontext user,
		      enum gb_patience patience)
{
	struct gb_slab *slab = region->slab;
	uint32_t index = index_of(region, addr);
	uint64_t id = slab->slots[index].id;
	struct freed_slot *freed = malloc(sizeof(*freed));
	CUresult err;

	if (!freed)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*freed = (struct freed_slot){ { .ctx = region->garbage.ctx, .release = release_slot },
				      slab,
				      index };
	slab->slots[index].id = 0;
	err = gb_discard(region->dev, &freed->garbage, user, patience);
	if (err) {
		slab->slots[index].id = id;
		free(freed);
	}
	return err;
}

void gb_slabs_forget_context(CUcontext ctx)
{
	gb_for_each_device(dev)
		gb_for_each_region(region, dev)
			if (region->slab && region->ctx == ctx && !region->outlives &&
			    region->slab->used < region->slab->count)
				LIST_REMOVE(region->slab, link);
}
