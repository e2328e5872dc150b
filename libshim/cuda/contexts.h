/*
 * The contexts that the program has made with cuCtxCreate. A green context is part of its primary
 * one, and neither of those is listed. These functions take no lock.
 */
#ifndef GB_CONTEXTS_H
#define GB_CONTEXTS_H

#include "cuda/driver.h"

/* Each takes some hundred MiB of VRAM. */
#define GB_MAX_CONTEXTS 1024

/* Before the program is given @ctx. False if there are too many. */
bool gb_context_add(CUcontext ctx);

/* After @ctx has been destroyed. */
void gb_context_remove(CUcontext ctx);

bool gb_context_is_listed(CUcontext ctx);

/* The one at @index, which is below GB_MAX_CONTEXTS, or NULL. */
CUcontext gb_context_at(size_t index);

#endif
