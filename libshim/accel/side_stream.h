/* A side stream that forks from a turn's stream and joins a later one's, in a capture or not. */
#ifndef GB_SIDE_STREAM_H
#define GB_SIDE_STREAM_H

#include "cuda/driver.h"

/* All zeros is stopped; forking starts it. */
struct gb_side_stream {
	CUstream side;
	CUevent mark;
	bool loose; /* the side stream may have work that no turn has waited for */
};

void gb_side_stream_stop(struct gb_side_stream *side_stream, bool alive);

/* Makes the side stream follow @stream. */
CUresult gb_side_stream_fork(struct gb_side_stream *side_stream, CUstream stream);

/* Makes @stream follow the side stream, if that is loose. A capture cannot end while it is. */
CUresult gb_side_stream_join(struct gb_side_stream *side_stream, CUstream stream);

/* The same, but it stays loose, for another stream to join. */
CUresult gb_side_stream_await(const struct gb_side_stream *side_stream, CUstream stream);

#endif
