/*
 * How libgreenboost.so reaches the shim's library. The two may be of different releases, as when
 * a system's command runs a Python package's copy, so this table too grows only at the end.
 */
#ifndef GB_API_TABLE_H
#define GB_API_TABLE_H

#include "greenboost.h"

#define GB_API_SYMBOL "greenboost_shim_api"

struct gb_api_error {
	char text[512];
};

/* Each is the function of greenboost.h, and fills @error when it fails. */
struct gb_api {
	size_t size; /* of the table */
	int (*alloc)(const struct greenboost_buffer **buffer, int device, enum greenboost_tier tier,
		     size_t size, unsigned int flags, struct gb_api_error *error);
	int (*free)(const struct greenboost_buffer *buffer, struct gb_api_error *error);
	int (*set_role)(enum greenboost_role role, struct gb_api_error *error);
	int (*get_stats)(struct greenboost_stats *stats, size_t size, struct gb_api_error *error);
};

#endif
