/* Memory that the program puts in RAM on purpose. It is one piece, and never moves. */
#ifndef GB_FIXED_H
#define GB_FIXED_H

#include "memory/region.h"

/*
 * In a program that uses the API without the shim. Its launches, captures and resets go unseen, so
 * nothing may move, and the GPU may be waited for only when the program frees.
 */
extern atomic_bool gb_unhooked;

/* gb_holdings_changed() for what the API can reach. It starts no watcher in such a program. */
void gb_fixed_changed(struct gb_device *dev);

/*
 * Needs a context on @dev. With @fd, the memory is of a registered tier, and the caller gets what
 * gb_ram_back_shared() gives. The caller ends the request with gb_fixed_changed().
 */
CUresult gb_fixed_place(struct gb_device *dev, size_t size, int *fd, struct gb_region **region);

/* A whole request from a hook. */
CUresult gb_fixed_serve(struct gb_device *dev, size_t size, CUdeviceptr *addr);

/* Says why @size bytes of RAM could not be had, and what to change. */
void gb_fixed_explain(const struct gb_device *dev, size_t size, char *text, size_t room);

/* Counts the refusal, and logs that. */
void gb_fixed_refuse(const struct gb_device *dev, size_t size);

#endif
