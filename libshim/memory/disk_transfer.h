/* Which copies and memsets touch weights on disk. Called as those of transfer.h are. */
#ifndef GB_DISK_TRANSFER_H
#define GB_DISK_TRANSFER_H

#include "memory/transfer.h"

bool gb_disk_touched(struct gb_range range);

/* Says that @what cannot be done to such weights, and returns the error for it. */
CUresult gb_disk_refuse(const char *what);

#endif
