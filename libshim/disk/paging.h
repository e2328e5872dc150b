/* How a GPU kernel finds the bytes of a region that are on disk. */
#ifndef GB_PAGING_H
#define GB_PAGING_H

#include "base/kernel.h"

/* Small beside an expert, so that little is read in vain. */
#define GB_PAGE (64ULL << 10)

struct gb_paging {
	/*
	 * By page: what to add to its address to reach its copy in RAM. With 0 the page is read in
	 * place, which faults if it is on disk. NULL for a region with nothing on disk.
	 */
	const u64 *shift;
	u64 base;
};

#endif
