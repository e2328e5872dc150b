/* A side stream that forks from a turn's stream and joins a later one's, in a capture or not. */
#ifndef GB_DETOUR_H
#define GB_DETOUR_H

#include "base/driver.h"

/* All zeros is stopped; forking starts it. */
struct gb_detour {
	CUstream side;
	CUevent mark;
	bool loose; /* the side stream may have work that no turn has waited for */
};

void gb_detour_stop(struct gb_detour *detour, bool alive);

/* Makes the side stream follow @stream. */
CUresult gb_detour_fork(struct gb_detour *detour, CUstream stream);

/* Makes @stream follow the side stream, if that is loose. A capture cannot end while it is. */
CUresult gb_detour_join(struct gb_detour *detour, CUstream stream);

#endif
