/* The nbdkit process that holds the VRAM. A function that fails has said why. */
#ifndef GB_SWAP_SERVER_H
#define GB_SWAP_SERVER_H

#include "state.h"

#define GB_SWAP_SOCKET GB_SWAP_DIR "/socket"

/* Becomes the server of one device. Returns only if it cannot. @size may be GB_UNSET. */
void gb_swap_serve(const char *socket_path, size_t size, size_t gpu);

/* Starts the server of swap, and waits until it holds its VRAM. */
bool gb_swap_server_start(size_t size, size_t gpu);

bool gb_swap_server_runs(void);

/* Waits for it to free a part whose device has been disconnected. */
void gb_swap_server_await_release(int part);

/* Once no device is connected. */
void gb_swap_server_stop(void);

#endif
