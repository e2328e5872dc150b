/* What ggml's kernels of flash attention read and write. They all take the same parameters. */
#ifndef GB_GGML_ATTENTION_H
#define GB_GGML_ATTENTION_H

#include "engines/matmul.h"

/* In the letters of ggml_matmul.c: pointers, scalars, then the shapes of Q, K, V and the mask. */
#define GB_GGML_ATTENTION_PARAMS \
	"pppppppp"               \
	"iiiiii"                 \
	"iTiiiii"                \
	"iiiiiip"                \
	"iip"                    \
	"iiiiip"

/* Leaves a launch whose cells are not laid out as a KV cache's to run in place. */
void gb_ggml_describe_attention(struct gb_matmul *op);

#endif
