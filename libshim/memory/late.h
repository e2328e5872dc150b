/*
 * A model's experts get their RAM, and their contents, while the engine goes on. Such an extent is
 * late. It is charged, but nothing is mapped at its address, so work that came too early would
 * fault rather than read wrong bytes. It arrives when its backlog is done and the GPU is given its
 * pages, and is like any other extent from then on.
 *
 * Whatever could touch a late extent calls one of the waits below first. No earlier work can have
 * touched it, so an upload into it need not wait for its stream.
 *
 * These functions need gb_core_lock. A wait lasts as long as reading the file does, and depends on
 * no other thread's starting. It fails only if the GPU can be given no RAM, and may be repeated.
 */
#ifndef GB_LATE_H
#define GB_LATE_H

#include "budget/gate.h"
#include "memory/region.h"

/* How many regions have late extents. */
extern atomic_uint gb_late_regions;

/*
 * Whether a hook has to take gb_core_lock, and wait. One that is re-entered inside the gate cannot,
 * but that is a profiler's work, which has no use for weights. Takes no lock.
 */
static inline bool gb_any_late(void)
{
	return gb_late_regions && !gb_gate_is_held();
}

#define gb_for_each_late_region(region)             \
	gb_for_each_device(dev_)                    \
		gb_for_each_described(region, dev_) \
			if ((region)->backlog && !(region)->freed)

/* Before @region is placed: whether its experts may be late. */
bool gb_may_be_late(const struct gb_region *region);

/* After all its extents have been backed, and before they are released. */
CUresult gb_late_begin(struct gb_region *region);
void gb_late_end(struct gb_region *region);

CUresult gb_late_await_extent(struct gb_extent *extent);
/* For whatever of @region is in @range. */
CUresult gb_late_await(struct gb_region *region, struct gb_range range);
/* For the regions of @ctx. */
CUresult gb_late_await_all(CUcontext ctx);

/* For the watcher: lets some of the extents arrive whose work is done. It waits for none. */
void gb_late_collect(void);

#endif
