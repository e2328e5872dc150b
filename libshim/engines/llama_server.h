/*
 * llama-server's own memory grows long after its model has loaded, so the RAM budget leaves room.
 */
#ifndef GB_LLAMA_SERVER_H
#define GB_LLAMA_SERVER_H

#include "cost/needs.h"
#include "engines/llama_flags.h"

/* Whether this command line starts it. ollama's runner is one too. */
bool gb_is_llama_server(char *const *argv);

/* How much it grows for its prompt cache; 0 for another program. */
size_t gb_llama_server_growth(const struct gb_settings *settings);

/* And for the checkpoints of so many @busy slots. */
size_t gb_llama_server_checkpoints(const struct gb_settings *settings, const struct gb_needs *needs,
				   size_t busy);

/* Has this process's RAM budget leave room for those too. No lock is held. */
void gb_llama_server_expect(size_t checkpoints);

#endif
