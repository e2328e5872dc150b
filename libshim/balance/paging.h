/*
 * Places a framework's memory by use. Each launch and copy says which tensors it names. Those that
 * it should have in VRAM are ranked first, and a rebalance is made due, which the launch then
 * makes. So memory moves only in a pause and every address stays valid, whatever a kernel really
 * touches.
 *
 * Nothing is followed until something has spilled. These functions are called outside the gate, and
 * take gb_core_lock themselves.
 */
#ifndef GB_PAGING_H
#define GB_PAGING_H

#include "budget/accounts.h"
#include "memory/region.h"
#include "memory/tensors.h"

/* Those who rely on all work being announced, whether or not anything has spilled. */
extern atomic_uint gb_paging_followers;

static inline bool gb_paging_is_on(void)
{
	return gb_paging_followers ||
	       (gb_paged_regions && gb_has_spilled() && gb_driver_version() >= GB_PARAM_INFO_SINCE);
}

/*
 * After any work has been given to the driver. If that was not @announced, it is a barrier for
 * those who follow, and they may have begun to only just now.
 */
static inline void gb_paging_submitted(bool announced)
{
	if (announced)
		gb_submission_end();
	else if (gb_paging_followers)
		gb_submitted_unseen();
}

struct gb_operand {
	struct gb_range range; /* a size of 0 if only the pointer is known */
	bool reread;	       /* the product is too large to read it only once */

	/* What gb_paging_announce() has found. */
	enum gb_access access; /* GB_ACCESS_ANY if it is in no tensor */
	bool may_spill;	       /* before the graph that is being captured is launched */
	size_t outside;	       /* its bytes that have spilled, and will not be paged in */
	/* The serial numbers of the last barrier, and of the last work that may have written it. */
	uint64_t barrier, written;
};

struct gb_work {
	CUstream stream; /* explicit */
	bool closed;	 /* see memory/tensors.h */
	/* Words that may be pointers, and what is done with the tensors that they name. */
	const CUdeviceptr *words;
	size_t word_count;
	enum gb_access access;
	struct gb_range output; /* it is written too; or empty */
	/* What is only read, and known better. If @known, its use has been announced before. */
	struct gb_operand *inputs;
	size_t input_count;
	bool known;
};

/* The caller then calls gb_rebalance_if_due(), submits it, and calls gb_paging_submitted(). */
void gb_paging_announce(const struct gb_work *work);

/* Ranks what may have to make way for a new allocation. This one needs gb_core_lock. */
void gb_paging_before_allocating(struct gb_device *dev);

/* Before a graph's launch, which uses all that captures have named. */
void gb_paging_replay(void);

#endif
