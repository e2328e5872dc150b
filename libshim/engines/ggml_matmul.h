/* The kernels of ggml's CUDA backend that the shim knows. ggml_matmul.c implements matmul.h. */
#ifndef GB_GGML_MATMUL_H
#define GB_GGML_MATMUL_H

#include "engines/launch.h"

/*
 * Matches the name and the place and size of every parameter, because ggml has grown a struct
 * under an unchanged name. NULL for anything else.
 */
const struct gb_ggml_kernel *gb_ggml_recognise(const char *name, const struct gb_param *params,
					       size_t count);

/* Whether the name is that of a matrix kernel, recognised or not. */
bool gb_ggml_is_matmul(const char *name);

#endif
