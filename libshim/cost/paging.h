/* The estimate for a model that is too large for memory, and is read from its file. Pure. */
#ifndef GB_COST_PAGING_H
#define GB_COST_PAGING_H

#include "cost/estimate.h"

struct gb_paged_estimate {
	bool fits;	       /* all that cannot be on disk; or else the rest is zeros */
	size_t context, offer; /* as in struct gb_estimate */
	size_t on_disk;	       /* the weights that are in neither VRAM nor RAM at any one time */

	/* At the usual fill. They are 0 unless the speeds are known, the disk's included. */
	struct gb_rates ours, engine;
	bool measured; /* by greenboost compare */
};

/* False if memory ran out. */
bool gb_estimate_paged(const struct gb_premises *given, struct gb_paged_estimate *estimate);

#endif
