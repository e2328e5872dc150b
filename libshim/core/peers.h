/* Peer access. The driver extends it to native memory only, so regions must be given it. */
#ifndef GB_PEERS_H
#define GB_PEERS_H

#include "core/device.h"

/* The current context has been given access to @owner's memory. Takes gb_core_lock. */
CUresult gb_peer_add(CUcontext owner);

void gb_peer_forget(CUcontext ctx);

/* As in struct gb_backing. */
unsigned int gb_peer_mask(const struct gb_device *dev);

#endif
