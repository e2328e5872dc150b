/*
 * A ring of VRAM through which copies pass on their way to the products of one stream. The host
 * runs ahead of the GPU, and a copy waits only for the last work that may have written its source
 * and for the last reader of its room. So it overlaps the products before its own, with no guess
 * at what comes next. The caller does the locking.
 */
#ifndef GB_RING_H
#define GB_RING_H

#include "base/rangemap.h"
#include "memory/arena.h"

/* A copy runs at most about so many products ahead. */
#define GB_MARKS 64

/* A point in the products' stream. */
struct gb_mark {
	CUevent event;
	uint64_t serial;      /* all work up to this number is before it; see memory/tensors.h */
	struct gb_range read; /* offsets that the product before it has read; or empty */
};

/* All zeros is closed. */
struct gb_ring {
	struct gb_arena buffer;
	CUstream side;
	CUevent filled;
	struct gb_mark marks[GB_MARKS];
	uint64_t count;	      /* of marks so far */
	struct gb_range slot; /* offsets of the last copy */
	bool broken;	      /* a mark is missing, so none of its room may be used again */
};

/* Makes all but the buffer. After a failure it has to be closed. */
CUresult gb_ring_open(struct gb_ring *ring);
/* Unless its context is @alive, the driver's objects have gone with that. */
void gb_ring_close(struct gb_ring *ring, bool alive);

/* Waits at most @milliseconds for its last reader. After that it can serve another stream. */
bool gb_ring_vacate(struct gb_ring *ring, uint64_t milliseconds);

size_t gb_ring_room_for(struct gb_range source);

/*
 * Copies the @count @sources, which must fit together, after the work numbered @written. Makes
 * @stream wait for that, and moves their starts to the copies. On failure they are left alone.
 */
CUresult gb_ring_fetch(struct gb_ring *ring, struct gb_range *const *sources, size_t count,
		       uint64_t written, CUstream stream);

/* After the product that reads those has been queued. */
void gb_ring_read(struct gb_ring *ring, CUstream stream);

/* Lets later copies start here, if the work numbered @written would hold them up for longer. */
void gb_ring_pass(struct gb_ring *ring, uint64_t written, CUstream stream);

#endif
