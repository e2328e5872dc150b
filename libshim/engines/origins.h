/* Finds where the tensors of a layout lie in the model's files, by their names and sizes. */
#ifndef GB_ORIGINS_H
#define GB_ORIGINS_H

#include "policy/layout.h"

/* Whether the files at @paths, which end with NULL, hold every tensor that could go to disk. */
bool gb_files_hold(const char *const *paths, struct gb_layout *layout);

#endif
