/* ollama picks its default context by the total VRAM, which the shim enlarges. tools/ uses this. */
#ifndef GB_OLLAMA_H
#define GB_OLLAMA_H

#include "base/util.h"

#define GB_OLLAMA_CONTEXT "OLLAMA_CONTEXT_LENGTH"

/* What the user, or greenboost run, has chosen in its place; 0 if nothing. */
size_t gb_ollama_context(void);

/* Whether this command line starts its server, and the environment leaves it that choice. */
bool gb_ollama_picks_context(char *const *argv);

/* What it would pick with GPUs of these sizes, in tokens. */
unsigned int gb_ollama_context_for(const size_t *totals, size_t count);

#endif
