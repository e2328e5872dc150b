/* Programs whose own memory is known to grow long after their model has loaded. */
#ifndef GB_LLAMA_SERVER_H
#define GB_LLAMA_SERVER_H

#include "base/util.h"

/* How much, for the program with these arguments and the caller's environment. */
size_t gb_llama_server_growth(char *const *argv);

#endif
