/* The real GPUs, as a program would see them. */
#ifndef GB_CARDS_H
#define GB_CARDS_H

#include "base/util.h"

/* Returns how many there are; 0 without a working driver. */
size_t gb_card_sizes(size_t totals[GB_MAX_DEVICES]);

/*
 * Loads the driver into this process, binds gb_cu, and makes a context on the first GPU current.
 * False without a working driver of 525 or later.
 */
bool gb_card_open(void);

#endif
