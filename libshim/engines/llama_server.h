/*
 * llama-server's own memory grows long after its model has loaded, so the RAM budget leaves room.
 */
#ifndef GB_LLAMA_SERVER_H
#define GB_LLAMA_SERVER_H

#include "base/util.h"

/* How much, for the program with these arguments and the caller's environment. */
size_t gb_llama_server_growth(char *const *argv);

#endif
