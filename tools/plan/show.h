/* Prints a plan. docs/planning.md describes both forms. */
#ifndef GB_SHOW_H
#define GB_SHOW_H

#include "cost/estimate.h"

struct gb_outlook {
	const struct gb_gguf *model;
	struct gb_use use;
	struct gb_room room;
	struct gb_speeds speeds;
	struct gb_estimate empty, full; /* by how much of the context is in use */
};

void gb_show_text(const struct gb_outlook *outlook);
void gb_show_json(const struct gb_outlook *outlook);

#endif
