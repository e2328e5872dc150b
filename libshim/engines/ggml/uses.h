/* ggml's graph as the source of a step's uses. */
#ifndef GB_GGML_USES_H
#define GB_GGML_USES_H

#include "accel/step.h"
#include "engines/ggml/ggml.h"

/* A step that has yet to begin. @ggml and @graph must last until it ends. */
struct gb_step gb_ggml_step(const struct gb_ggml *ggml, void *graph);

#endif
