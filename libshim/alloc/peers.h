/* Peer access. The driver extends it to native memory only, so regions must be given it. */
#ifndef GB_PEERS_H
#define GB_PEERS_H

#include "budget/device.h"

/* The current context has been given access to @owner's memory. Takes gb_core_lock. */
CUresult gb_peer_add(CUcontext owner);

/* GPUs have been given access to a pool, for which regions stand in. Takes gb_core_lock. */
CUresult gb_peer_add_to_pool(CUmemoryPool pool, const CUmemAccessDesc *desc, size_t count);

void gb_peer_forget(CUcontext ctx);

#endif
