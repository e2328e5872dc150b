/* Follows one of ollama's manifests to the model's weights. */
#ifndef GB_OLLAMA_MANIFEST_H
#define GB_OLLAMA_MANIFEST_H

#include <limits.h>

#include "base/options.h"

/* Gives the @path of the GGUF file that @manifest names in @store, or is false with @error. */
bool gb_ollama_follow(const char *store, const char *manifest, char path[PATH_MAX],
		      char error[GB_ERROR_MAX]);

#endif
