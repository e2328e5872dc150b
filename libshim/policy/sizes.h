/* What the shim sets aside of a VRAM budget. Pure, so that the cost model can ask too. */
#ifndef GB_SIZES_H
#define GB_SIZES_H

#include "base/util.h"

/* A fused launch reads two while the next is on its way. */
#define GB_STAGE_BUFFERS 3
/*
 * The buffers for matrices take at most this fraction of the budget, and so does each of those for
 * experts. What is larger runs in place.
 */
#define GB_BUFFER_SHARE 4
/* The third buffer for experts only speeds up prompts, so it has to cost the cache less. */
#define GB_PREFETCH_SHARE 8

#define GB_LARGEST_EXTENT (32 * MiB)
/* A paged extent has twice the size, because a move's calls cost half as much as copying 32 MiB. */
#define GB_PAGED_EXTENTS 2
#define GB_LARGEST_PAGED (GB_PAGED_EXTENTS * GB_LARGEST_EXTENT)

/* Small enough to waste little at the boundary, large enough to keep handles few. */
static inline size_t gb_extent_size(size_t budget, size_t granule)
{
	return round_up(clamp_size(budget / 256, 1, GB_LARGEST_EXTENT), granule);
}

/* A few extents at least: half of it absorbs the rounding when both tiers are full. */
static inline size_t gb_slack_size(size_t budget, size_t granule)
{
	return max_size(min_size(budget / 32, 128 * MiB), 4 * gb_extent_size(budget, granule));
}

/* What is kept of @slack once an engine has run: its pools can still grow, in a capture too. */
static inline size_t gb_settled_slack(size_t slack)
{
	return slack / 4;
}

/* With two buffers for experts, a fused launch leaves none to prefetch into. */
static inline unsigned int gb_least_buffers(bool experts)
{
	return experts ? 2 : GB_STAGE_BUFFERS;
}

static inline size_t gb_largest_buffer(size_t budget, bool experts)
{
	return budget / GB_BUFFER_SHARE / (experts ? 1 : GB_STAGE_BUFFERS);
}

/* How many buffers of @size are wanted. */
static inline unsigned int gb_buffer_count(size_t budget, bool experts, size_t size)
{
	return GB_STAGE_BUFFERS * size <= budget / GB_PREFETCH_SHARE ? GB_STAGE_BUFFERS :
								       gb_least_buffers(experts);
}

/* Of a streamed input. A ring for a larger one would take more VRAM than that does itself. */
static inline size_t gb_largest_streamed(size_t budget)
{
	return budget / 16;
}

/* For copies of @size. Two can overlap their products, and four even out a layer. */
static inline size_t gb_ring_size(size_t budget, size_t size)
{
	return max_size(min_size(4 * size, gb_largest_streamed(budget)), 2 * size);
}

#endif
