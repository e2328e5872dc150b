/* The buffers of greenboost.h. These functions take gb_core_lock themselves. */
#ifndef GB_API_BUFFER_H
#define GB_API_BUFFER_H

#include "api/table.h"

int gb_buffer_alloc(const struct greenboost_buffer **out, int device, enum greenboost_tier tier,
		    size_t size, unsigned int flags, struct gb_api_error *error);
int gb_buffer_free(const struct greenboost_buffer *shown, struct gb_api_error *error);

#endif
