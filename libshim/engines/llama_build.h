/* What the llama.cpp in this process can do. These ask the loader, so no lock may be held. */
#ifndef GB_LLAMA_BUILD_H
#define GB_LLAMA_BUILD_H

#include "base/util.h"

struct gb_llama_build {
	bool hidden;  /* it is static, and its CUDA backend was not found or not understood */
	bool foreign; /* its ggml has other tensors, as ik_llama.cpp's has */
	bool failed;  /* the fast path has, on this build */
	bool has_fit, has_cache, has_load_mode;
};

/* The second fills in the last two fields, for which it has to read a library. */
struct gb_llama_build gb_llama_build(void);
void gb_llama_find_flags(struct gb_llama_build *build);

/* Whether a dry run would pass through the shim's hooks. */
bool gb_llama_shows_dry_run(void);

#endif
