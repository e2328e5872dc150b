/* How much of the weights that an engine has allocated it has uploaded, for greenboost status. */
#ifndef GB_PROGRESS_H
#define GB_PROGRESS_H

#include "host/record.h"

/* Takes no lock. */
struct gb_progress gb_progress_now(void);

/* Under gb_core_lock: so many more bytes are to come. */
void gb_progress_expect(size_t bytes);

/* So many have come. Takes no lock. */
void gb_progress_advance(size_t bytes);

/* No more will come, because the weights have been freed or are in use. Takes no lock. */
void gb_progress_end(void);

#endif
