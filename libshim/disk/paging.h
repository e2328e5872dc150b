/* How a GPU kernel finds the bytes of a region that are on disk. */
#ifndef GB_PAGING_H
#define GB_PAGING_H

#include "base/kernel.h"

/* Small beside an expert, so that little is read in vain. */
#define GB_PAGE (64ULL << 10)

/*
 * Set in the shift of a page that only a kernel of the latest request may read: it is not in RAM,
 * or may still be on its way there. The table changes only while no kernel is reading it.
 */
#define GB_UNREADY 1ULL

struct gb_paging {
	/*
	 * By page: what to add to its address to reach its copy in RAM. With 0 the page is read in
	 * place, which faults if it is on disk. NULL for a region with nothing on disk.
	 */
	const u64 *shift;
	u64 base;
};

GB_DEVICE u64 gb_shift_at(struct gb_paging paging, u64 addr)
{
	return paging.shift[(addr - paging.base) / GB_PAGE];
}

GB_DEVICE u64 gb_copy_in_ram(struct gb_paging paging, u64 addr)
{
	return addr + (gb_shift_at(paging, addr) & ~GB_UNREADY);
}

#endif
