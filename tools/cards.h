/* The real size of each GPU that a program would see. */
#ifndef GB_CARDS_H
#define GB_CARDS_H

#include "base/util.h"

/* Returns how many there are; 0 without a working driver. */
size_t gb_card_sizes(size_t totals[GB_MAX_DEVICES]);

#endif
