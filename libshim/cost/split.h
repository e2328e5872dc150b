/* Where a model would sit: under the shim, and under llama.cpp's own offload. Pure. */
#ifndef GB_SPLIT_H
#define GB_SPLIT_H

#include "cost/needs.h"

/* What llama.cpp's --fit leaves of the free memory that it is told, by default. */
#define GB_FIT_MARGIN GiB

struct gb_room {
	size_t vram, ram;   /* the shim's budgets */
	size_t engine_vram; /* what llama.cpp alone would fill */
	size_t engine_ram;  /* what it could keep in RAM */
	size_t kept_ram;    /* what @ram leaves to a server's prompt cache and checkpoints */
	size_t disk;	    /* the most weights that may stay in the model's file */
	size_t gpus;
	bool fast_path;
	bool paged; /* some weights will be on disk */
};

static inline size_t gb_room_all_ram(const struct gb_room *room)
{
	return room->ram + room->kept_ram;
}

struct gb_share {
	size_t vram, ram;
};

struct gb_split {
	bool fits;
	struct gb_share weights, experts, kv; /* @weights are those that are not routed */
	size_t scratch, buffers, cache;	      /* all in VRAM */

	size_t lent; /* what @cache gains while decoding, from @buffers and the slack */

	/* Of what is in RAM, the bytes that every step reads, by path. Experts come on top. */
	size_t staged, in_place;
	size_t staged_kv; /* part of the first */
	bool paged;	  /* RAM is a cache of the disk; see paging.h */
};

/* The shim's own placement, once @kv_in_use bytes of the KV cache are. False if memory ran out. */
bool gb_split_ours(const struct gb_needs *needs, const struct gb_room *room, size_t kv_in_use,
		   struct gb_split *split);

/* As --fit does: experts go to the CPU first, and then whole layers with their KV cache. */
struct gb_split gb_split_engine(const struct gb_needs *needs, const struct gb_room *room);

/* With llama.cpp's own expert cache, in all the VRAM that the shim would have. */
struct gb_split gb_split_engine_cache(const struct gb_needs *needs, const struct gb_room *room);

/* How much more memory the shim would need for the model to fit; at least a granule. */
size_t gb_split_shortfall(const struct gb_needs *needs, const struct gb_room *room);

static inline size_t gb_split_ram(const struct gb_split *split)
{
	return split->weights.ram + split->experts.ram + split->kv.ram;
}

static inline size_t gb_split_vram(const struct gb_split *split)
{
	return split->weights.vram + split->experts.vram + split->kv.vram + split->scratch +
	       split->buffers + split->cache;
}

#endif
