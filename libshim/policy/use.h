/*
 * Ranks a framework's memory by how it has been used. Pure: no driver and no state of its own.
 *
 * Time is counted in bytes: the clock advances by the memory that launches name, each extent being
 * counted only once in a window. So it runs alike on a fast card and a slow one, and stands
 * still while the program pauses. A wrong verdict costs speed and nothing else.
 */
#ifndef GB_USE_H
#define GB_USE_H

#include <stdatomic.h>

#include "policy/heat.h"

/* A step of training comes to a weight forwards, backwards, and for the optimiser. */
#define GB_VISITS_A_STEP 3

/* One device's. */
struct gb_use_clock {
	_Atomic uint64_t now; /* a new tensor reads it with no lock */
	size_t window; /* what has not been used for longer than this is absent, and can return */
	size_t total;  /* all the memory that can move */
	/* The latest pass that is known to have been completed: a lasting tensor's two visits. */
	uint64_t cycle_start, cycle_end;
	uint64_t step;	   /* the mean time of so many visits, so no step is longer */
	uint64_t replayed; /* when a graph was last launched */
	uint32_t lasting;  /* tensors that have been found to be */
};

/* From the first claim on VRAM to the last. */
enum gb_use_kind {
	GB_USE_WORK,  /* it is paged in for each use; the least recently used leaves first */
	GB_USE_DENSE, /* products read all of it; what spills is spread evenly, and streamed */
	GB_USE_OTHER, /* it is read in place, and nothing is gained by trading one for another */
	GB_USE_IDLE,
};

struct gb_tensor_use {
	size_t size;
	uint64_t born;
	uint64_t used, previous; /* the second is the last use before its latest return */
	uint64_t returned[GB_VISITS_A_STEP]; /* when it did so last, the latest first */
	unsigned int returns;
	bool multiplied;	     /* a product has read it */
	enum gb_use_kind by_product; /* what the last one made of it */
	uint32_t number; /* from 1, once it is lasting, as weights and an optimiser's state are */
};

/* What a launch does with a tensor, as far as that is known. */
enum gb_access {
	GB_ACCESS_ANY,
	GB_ACCESS_ONCE,	    /* it goes through it once, which costs less in place than a move */
	GB_ACCESS_INPUT,    /* a product reads it, and can be given a copy */
	GB_ACCESS_LARGE,    /* a product reads it once, and cannot be given a copy */
	GB_ACCESS_REPEATED, /* a product reads it many times, and cannot be given a copy */
};

struct gb_extent_use {
	enum gb_use_kind kind; /* never idle */
	uint64_t used, worked;
	uint64_t counted;  /* when it last advanced the clock */
	uint64_t returned; /* from its last absence */
	uint64_t gap;	   /* about the longest of its recent absences; 0 if there was none */
	uint32_t spread;
	bool in_graph; /* so every graph's launch counts as a use */
};

/* Notes a use. Returns whether the tensor has been absent. */
bool gb_use_tensor(struct gb_use_clock *clock, struct gb_tensor_use *tensor, enum gb_access access);

/* Whether it has just been allocated, and so is one of the activations at hand. */
bool gb_use_is_fresh(const struct gb_use_clock *clock, const struct gb_tensor_use *tensor);

/*
 * Whether a word of a launch that lies inside a tensor, but not at its start, is taken for a
 * pointer. A GPU's addresses can be as low as 0x302000000, which is also the integers 3 and 2^25
 * side by side.
 */
bool gb_use_believes(uint64_t word);

/*
 * For a tensor of which @part is accessed, in a launch that also names @fresh bytes of
 * fresh tensors.
 */
enum gb_use_kind gb_use_kind_of(const struct gb_use_clock *clock, struct gb_tensor_use *tensor,
				enum gb_access access, size_t part, size_t fresh);

/* Whether a launch that names those bytes probably reads only a little of a tensor of @size. */
bool gb_use_is_sparse(size_t size, size_t fresh);

/* An extent of @size has been allocated. */
void gb_use_begin(struct gb_use_clock *clock, struct gb_extent_use *extent, size_t size);

/* Notes that @tensor's use, of @kind, includes the extent. */
void gb_use_extent(struct gb_use_clock *clock, struct gb_extent_use *extent, size_t size,
		   bool spilled, const struct gb_tensor_use *tensor, enum gb_use_kind kind);

/* Puts it ahead of the other dense ones. */
static inline void gb_use_keep_longest(struct gb_extent_use *extent)
{
	extent->spread = 1;
}

/* After a tensor's use, of which @spilled bytes were outside VRAM, and which began at @before. */
void gb_use_done(struct gb_use_clock *clock, struct gb_tensor_use *tensor, size_t spilled,
		 uint64_t before);

struct gb_standing {
	uint64_t rank, age; /* as in struct gb_piece */
};

/* Whether it matters to gb_use_standing() if the extent holds no tensor. */
bool gb_use_is_resting(const struct gb_use_clock *clock, const struct gb_extent_use *extent);

struct gb_situation {
	bool spilled, vacant;
	bool waits; /* it has spilled, and is not to displace anything just now */
};

/* After all else that no adapter describes. */
static inline uint64_t gb_use_rank(enum gb_use_kind kind, bool waits)
{
	return gb_rank(GB_HEAT_UNKNOWN,
		       UINT32_MAX - (waits ? 0 : GB_USE_IDLE + 1) - GB_USE_IDLE + kind);
}

struct gb_standing gb_use_standing(const struct gb_use_clock *clock,
				   const struct gb_extent_use *extent,
				   struct gb_situation situation);

#endif
