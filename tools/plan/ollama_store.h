/* Finds a model that ollama has pulled. */
#ifndef GB_OLLAMA_STORE_H
#define GB_OLLAMA_STORE_H

#include "base/options.h"

/* @name is as ollama takes it, such as "qwen3:30b". False with @error if it has no GGUF file. */
bool gb_ollama_find(const char *name, char path[PATH_MAX], char error[GB_ERROR_MAX]);

#endif
