/* Shows what the buffers hold of a program that has ggml linked in. */
#ifndef GB_GGML_BUFFERS_H
#define GB_GGML_BUFFERS_H

#include "engines/ggml/ggml.h"
#include "engines/ggml/tables.h"

/* Once, before the program has allocated one. @ggml must last. */
void gb_watch_ggml_buffers(const struct gb_ggml *ggml, const struct gb_ggml_tables *tables);

/* Whether the program has asked about many tensors, and not one had a name where it is expected. */
bool gb_ggml_tensors_are_nameless(void);

#endif
