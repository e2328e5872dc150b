/* Ranks memory by its claim on VRAM. Pure: no driver and no state. */
#ifndef GB_HEAT_H
#define GB_HEAT_H

#include "policy/layout.h"

/* From first claim to last. The expert cache comes just before GB_HEAT_EXPERTS. */
enum gb_heat {
	GB_HEAT_SCRATCH,
	GB_HEAT_SMALL,
	GB_HEAT_KV,
	GB_HEAT_WEIGHTS,
	GB_HEAT_UNKNOWN,
	GB_HEAT_IDLE_SCRATCH, /* yields to what every step reads, but not to the cache */
	GB_HEAT_EXPERTS,
	GB_HEAT_KV_SPARSE,	/* read on every token, but only a little of each granule */
	GB_HEAT_UNUSED_SCRATCH, /* for long, or ever, as the room for a batch's logits is */
	GB_HEAT_KV_TAIL,
	GB_HEAT_DISK, /* no claim on any memory */
};

/* Lower is hotter. @order decides within one heat. */
static inline uint64_t gb_rank(enum gb_heat heat, uint32_t order)
{
	return (uint64_t)heat << 32 | order;
}

static inline enum gb_heat gb_heat_of(uint64_t rank)
{
	return (enum gb_heat)(rank >> 32);
}

/* The rank of an allocation that no adapter describes, on a card with @budget of VRAM. */
uint64_t gb_rank_unknown(size_t size, size_t budget);

/* For a layout's tensor number @index, unless that is a KV cache. */
uint64_t gb_rank_tensor(const struct gb_tensor *tensor, size_t index);

/* For granule @index of @count, of scratch whose use is followed. */
uint64_t gb_rank_scratch(size_t index, size_t count);

/* The rank of a part of a KV cache that had @rank, now that it has @heat. */
uint64_t gb_rerank_kv(uint64_t rank, enum gb_heat heat);

/* False for a KV cache that is small enough to be hot all the time. @paged: weights are on disk. */
bool gb_kv_has_tail(const struct gb_layout *layout, size_t budget, bool paged);

/* True for one that is small enough to be all hot until its use is known. */
bool gb_kv_starts_hot(const struct gb_layout *layout, size_t budget);

/* Gives each of @count granules the rank of the hottest tensor that touches it. */
void gb_rank_granules(const struct gb_layout *layout, size_t budget, size_t granule,
		      uint64_t *ranks, size_t count);

#endif
