/* For an allocation that was taken for scratch, and has turned out to hold weights. */
#ifndef GB_AFTERWARDS_H
#define GB_AFTERWARDS_H

#include "policy/layout.h"

/*
 * Makes the followed scratch that starts at @addr certified weights, and takes @layout. False if
 * there is no such scratch or no pause, and the layout is then the caller's. No lock is held.
 */
bool gb_describe_afterwards(uint64_t addr, struct gb_layout *layout);

#endif
