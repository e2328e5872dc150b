/* Memory that the program puts in RAM on purpose. It is one piece, and never moves. */
#ifndef GB_FIXED_H
#define GB_FIXED_H

#include "memory/region.h"

/*
 * Needs a context on @dev. With @fd, the memory is of a registered tier, and the caller gets what
 * gb_ram_back_shared() gives. The caller ends the request with gb_holdings_changed().
 */
CUresult gb_fixed_place(struct gb_device *dev, size_t size, int *fd, struct gb_region **region);

/* Says why @size bytes of RAM could not be had, and what to change. */
void gb_fixed_explain(const struct gb_device *dev, size_t size, char *text, size_t room);

/* Counts the refusal, and logs that. */
void gb_fixed_refuse(const struct gb_device *dev, size_t size);

#endif
