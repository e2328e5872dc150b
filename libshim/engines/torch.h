/*
 * PyTorch. Its allocator does not say what memory is for, so all of it is mixed. These functions
 * are called with no lock held.
 */
#ifndef GB_TORCH_H
#define GB_TORCH_H

#include "base/util.h"

bool gb_torch_loaded(void);

/* Whether @code is in the library that holds its allocator. */
bool gb_torch_allocator_has(const void *code);

/* Before its cache of blocks grows. May have Python empty that cache, a little later. */
void gb_torch_grows(void);

/* At each of its allocator's reports: the bytes of its tensors, and of those and its cache. */
void gb_torch_holds(size_t live, size_t reserved);

#endif
