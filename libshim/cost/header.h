/*
 * Estimates a model's needs from its header, for where llama.cpp does not show them itself. This
 * imitates the engine, and so can fall behind it. Pure: no driver and no state.
 */
#ifndef GB_HEADER_H
#define GB_HEADER_H

#include "cost/gguf.h"
#include "cost/types.h"

#define GB_MAX_SEQUENCES 256
/* The shortest context that llama.cpp chooses by itself, unless it is told another. */
#define GB_LEAST_CONTEXT 4096

/* The context that is asked for. */
struct gb_use {
	size_t context;	  /* in tokens, of all sequences together; up to GB_MAX_CONTEXT */
	size_t sequences; /* from 1 to GB_MAX_SEQUENCES */
	const struct gb_type *key_type, *value_type;
};

struct gb_use gb_usual_use(void);

/* False if memory ran out. */
bool gb_needs_of(const struct gb_gguf *model, const struct gb_use *use, struct gb_needs *needs);

#endif
