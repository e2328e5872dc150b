/* The role that a thread has given to its allocations. */
#ifndef GB_API_ROLE_H
#define GB_API_ROLE_H

#include "api/table.h"
#include "policy/layout.h"

int gb_role_set(enum greenboost_role role, struct gb_api_error *error);

/* Fills @hint for a request of @size and returns it, or returns NULL if the thread has no role. */
struct gb_hint *gb_role_hint(struct gb_hint *hint, size_t size);

#endif
