/*
 * What runs of a model have shown, in the user's cache directory. A dry run names no file, so a
 * model is known by its shape and sizes.
 */
#ifndef GB_HISTORY_H
#define GB_HISTORY_H

#include "cost/estimate.h"

/* For the needs, the work and the room of @given. What is old or damaged is left out. */
struct gb_history gb_history_read(const struct gb_premises *given);

/* These return false, with errno set, if they could not write. */
bool gb_history_note_locality(const struct gb_needs *needs, double locality);
/* The speeds of given->history, the paged ones if it has those, and whether the output differed. */
bool gb_history_note_speeds(const struct gb_premises *given);

#endif
