/*
 * The cache of the disk grows as a model is uploaded, and keeps what passes through, which would
 * otherwise be read twice. To grow sooner would push the rest of the file out of the page cache.
 */
#ifndef GB_PRELOAD_H
#define GB_PRELOAD_H

#include "memory/transfer.h"

/* Before any copy or memset, with no lock held. */
void gb_make_room_to_preload(const struct gb_transfer *t);

#endif
