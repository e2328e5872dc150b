/* What the command and the nbdkit plugin agree on. */
#ifndef GB_SWAP_CONTRACT_H
#define GB_SWAP_CONTRACT_H

#define GB_SWAP_PLUGIN "nbdkit-greenboost-plugin.so"

/* Swap is cut into this many devices, the exports "0" and up, so that some can be given back. */
#define GB_SWAP_PARTS 4

/* The largest request to each of them. Its buffer is set aside at the start. */
#define GB_SWAP_REQUEST_KIB 128

/*
 * The server holds a POSIX lock on these bytes of its `locks` file: on the first once it is ready,
 * and on one for each part while that has VRAM. The kernel drops them if it dies.
 */
#define GB_SWAP_LOCK_READY 0
#define GB_SWAP_LOCK_PART(part) (1 + (part))

#endif
