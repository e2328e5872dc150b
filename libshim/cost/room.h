/* The memory that a model could have right now. */
#ifndef GB_ROOM_H
#define GB_ROOM_H

#include "cost/split.h"

/*
 * On the GPU of the current context; others, up to @gpus in all, count as more of it, because
 * llama.cpp gives each a run of layers. Takes gb_core_lock. False unless that GPU is a discrete one
 * which the shim serves. llama.cpp leaves a @margin on each, and its RAM grows by @later.
 */
bool gb_room_find(struct gb_room *room, size_t gpus, size_t margin, size_t later);

/* Whether that GPU can read RAM which the CPU fills, as the cache of the disk needs. */
bool gb_room_has_disk_cache(void);

#endif
